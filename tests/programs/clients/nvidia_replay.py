"""Makes the calls of a recording, and compares the answers: nvidia_replay.py ring|seccomp STEPS

tests/nvidia/replay.py prepares the steps.
"""

import ctypes
import errno
import json
import mmap
import os
import struct
import sys
from ctypes import c_int, c_long, c_ulong

SYS_IOCTL = 16
MAP_FIXED, MAP_FIXED_NOREPLACE = 0x10, 0x100000
READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE
BORROW, OPEN_RING, STUB, FORWARD, PIN = 0xDE01, 0xDE02, 0xDE03, 0xDE04, 0xC0384627

libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.restype = c_long
libc.mmap.argtypes = [c_ulong, c_ulong, c_int, c_int, c_int, c_long]
libc.munmap.argtypes = [c_ulong, c_ulong]
libc.ioctl.argtypes = [c_int, c_ulong, c_ulong]
libc.syscall.argtypes = [c_long, c_long, c_ulong, c_ulong]


class Mismatch(Exception):
    pass


def checked(result):
    if result == -1:
        raise Mismatch(f"failed with {errno.errorcode[ctypes.get_errno()]}")
    return result


def shut_seccomp_frontend():
    """Fails with EXDEV each ioctl that enters the kernel, but for those that have to."""
    load, jump_if_equal, give = 0x20, 0x15, 0x06
    allow, fail = 0x7FFF0000, 0x50000
    program = [
        (load, 0, 0, 0),  # the system call's number
        (jump_if_equal, 0, 7, SYS_IOCTL),
        (load, 0, 0, 24),  # its second argument
        (jump_if_equal, 5, 0, BORROW),  # the helper thread of an mmap sends it
        (jump_if_equal, 4, 0, FORWARD),  # an open
        (jump_if_equal, 3, 0, STUB),
        (jump_if_equal, 2, 0, OPEN_RING),
        (jump_if_equal, 1, 0, PIN),
        (give, 0, 0, fail | errno.EXDEV),
        (give, 0, 0, allow),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    set_seccomp, mode_filter = 22, 2
    described = struct.pack("HP", len(program), ctypes.addressof(code))
    checked(libc.prctl(set_seccomp, c_ulong(mode_filter), described))


def map_at(address, length, flags=mmap.MAP_PRIVATE, file=-1, prot=READ_WRITE):
    flags |= MAP_FIXED_NOREPLACE | (mmap.MAP_ANONYMOUS if file == -1 else 0)
    checked(libc.mmap(address, length, prot, flags, file, 0))


def ends(address, length):
    return [ctypes.c_uint64.from_address(at) for at in (address, address + length - 8)]


def prepare_pin(marker, address, length, shared, in_shm):
    if in_shm:
        with open(f"/dev/shm/replay-{address:x}", "x+b") as file:
            file.truncate(length)
            map_at(address, length, mmap.MAP_SHARED, file.fileno())
            os.unlink(file.name)
    else:
        map_at(address, length, mmap.MAP_SHARED if shared else mmap.MAP_PRIVATE)
    for word in ends(address, length):
        word.value = marker


def padded(text, size):
    return bytes.fromhex(text).ljust(size, b"\0")


def replay_open(step):
    opened = checked(libc.open(step["path"].encode(), step["flags"]))
    os.dup2(opened, step["fd"])
    os.close(opened)


def replay_close(step):
    os.close(step["fd"])


def replay_mmap(step):
    address, length = step["address"], step["length"]
    if step["flags"] & MAP_FIXED:
        map_at(address, length, prot=0)  # libcuda maps over its own reservations
    rest = (step[key] for key in ("prot", "flags", "fd", "offset"))
    mapped = checked(libc.mmap(address, length, *rest))
    if step["flags"] & MAP_FIXED and mapped != address:
        raise Mismatch(f"was mapped at {mapped:#x}")
    if any(word.value != step["marker"] for word in ends(mapped, length)):
        raise Mismatch("does not show the driver's memory")
    checked(libc.munmap(mapped, length))


def replay_ioctl(step, ioctl):
    if step["pin"]:
        prepare_pin(step["marker"], **step["pin"])
    buffers = step["buffers"]
    for address, size, text in buffers:
        ctypes.memmove(address, padded(text, size), size)
    if result := checked(ioctl(step["fd"], step["request"], buffers[0][0] if buffers else 0)):
        raise Mismatch(f"returned {result}")
    for index, text in enumerate(step["answers"]):
        address, size, _ = buffers[index]
        got, wanted = ctypes.string_at(address, size), padded(text, size)
        if got != wanted:
            at = next(at for at in range(size) if got[at] != wanted[at])
            found, recorded = (data[at : at + 8].hex() for data in (got, wanted))
            raise Mismatch(f"buffer {index} at {at} came back as {found}, not {recorded}")


def main(frontend, path):
    with open(path) as file:
        plan = json.load(file)
    map_at(*plan["arena"])
    if frontend == "ring":
        shut_seccomp_frontend()
    ioctl = {"ring": libc.ioctl, "seccomp": lambda *words: libc.syscall(SYS_IOCTL, *words)}[
        frontend
    ]
    replay = {
        "open": replay_open,
        "close": replay_close,
        "mmap": replay_mmap,
        "ioctl": lambda step: replay_ioctl(step, ioctl),
    }
    for step in plan["steps"]:
        try:
            replay[step["call"]](step)
        except Mismatch as mismatch:
            print(f"{step['name']}: {mismatch}")
            return 1
    print(f"replayed {len(plan['steps'])} calls")
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
