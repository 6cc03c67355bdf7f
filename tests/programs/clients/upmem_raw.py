"""What a program does with an UPMEM rank. usage: upmem_raw.py SCENARIO [ARGUMENT]"""

import ctypes
import errno
import glob
import json
import mmap
import os
import random
import sys
import time
from pathlib import Path

import upmem_rank as upmem
from upmem_rank import CIS, DPUS, MRAM_SIZE, READ_FROM_RANK, SLOTS, WRITE_TO_RANK, address_of

PAGE = 4096
ENDLESS_PROGRAM = 0xFFFFFFFFDE01  # the model's
IDLE = ([0] * 8, [0] * 8)
seeded = random.Random(1)


def noise(size):
    return bytearray(seeded.randbytes(size))


def error_of(call, *arguments):
    try:
        call(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]
    return "ok"


def everywhere(buffer):
    return dict.fromkeys(SLOTS, buffer)


def discover():
    """Prints what the SDK reads before it opens a rank."""
    version = Path("/sys/module/dpu/version")
    ranks = upmem.list_ranks()
    for node, attributes in ranks.items():
        vpd = Path("/sys/class/dpu_rank", os.path.basename(node), "dimm_vpd")
        attributes["dimm_vpd"] = vpd.read_bytes()[:4].decode()
    dax = glob.glob("/dev/dax*") + glob.glob("/sys/class/dpu_dax/*")
    print(json.dumps([ranks, version.exists() and version.read_text(), dax]))


def load(rank):
    program = [seeded.getrandbits(47) for _ in range(289)]
    rank.select_all()
    rank.write_iram(program)
    for index in range(115):
        rank.write_wram(index, [index + 1] * 8)
    rank.select(5)
    for index in (0, 255, 256, 288):
        assert rank.read_iram(index) == [program[index]] * 8
    assert rank.read_wram(114) == [115] * 8


def wram_round_trip(rank):
    places = [(dpu, index) for dpu in DPUS for index in (0x1234, rank.wram_words - 1)]
    written = {place: [seeded.getrandbits(32) for _ in CIS] for place in places}
    for (dpu, index), values in written.items():
        rank.select(dpu)
        rank.write_wram(index, values)
    for (dpu, index), values in written.items():
        rank.select(dpu)
        assert rank.read_wram(index) == values


def sequence(number=0):
    """Allocate, load, transfer, launch, free. Prints the number of ioctls that allocation took."""
    rank = upmem.allocate(number)
    calls = rank.calls
    load(rank)
    wram_round_trip(rank)
    offset = MRAM_SIZE - PAGE
    for data in (everywhere(noise(PAGE)), {slot: noise(PAGE) for slot in SLOTS}):
        rank.write_mram(offset, data)
        assert rank.read_mram(offset, PAGE) == data
    data[17] = noise(PAGE)
    rank.write_mram(offset, {17: data[17]})
    assert rank.read_mram(offset, PAGE, [17]) == {17: data[17]}
    assert rank.launch() == IDLE
    assert rank.read_mram(offset, PAGE) == data
    rank.close()
    print(calls, flush=True)


def replay():
    """Prints how many ioctls of the SDK's trace it made."""
    rank = upmem.Rank()
    version, *lines = Path(__file__).with_name("upmem_sdk.trace").read_text().splitlines()
    assert version == "version 1"
    banks = {}
    for kind, *words in (line.split() for line in lines if line and line[0] != "#"):
        if kind == "commit":
            commands = [0] * 8
            for word, _, mask in (word.partition("/") for word in words):
                for ci in CIS:
                    if int(mask or "FF", 16) >> ci & 1:
                        commands[ci] = int(word, 16)
            rank.commit(commands)
        elif kind == "update":
            for _ in range(int(words[0])):
                rank.update()
        elif kind == "slices":
            rank.ioctl(upmem.SLICE_INFO, upmem.slice_info(int(word, 16) for word in words))
        else:
            request = {"write": WRITE_TO_RANK, "read": READ_FROM_RANK}[kind]
            offset, size, mask = (int(word, 16) for word in words)
            buffers = {slot: noise(size) for slot in SLOTS if mask >> slot & 1}
            addresses = {slot: address_of(buffer) for slot, buffer in buffers.items()}
            rank.ioctl(request, upmem.matrix(addresses, offset, size))
            for slot, buffer in buffers.items():
                if request == WRITE_TO_RANK:
                    banks[slot, offset] = buffer
                assert buffer == banks[slot, offset]
    print(rank.calls)


def open_twice():
    first = upmem.Rank()
    print(error_of(upmem.Rank))
    first.close()
    print(error_of(upmem.allocate))


def open_rank(number):
    print(error_of(upmem.Rank, f"/dev/dpu_rank{number}"))


def debug_mode():
    rank = upmem.Rank()
    print(error_of(rank.ioctl, upmem.DEBUG_MODE, 1), error_of(upmem.Rank))


def map_node():
    print(error_of(mmap.mmap, upmem.Rank().fd, PAGE))


def memories(rank):
    """Whether anything is left at the ends of MRAM, WRAM and IRAM."""
    ends = [rank.read_mram(offset, 8) for offset in (0, MRAM_SIZE - 8)]
    found = {"mram": any(any(data) for end in ends for data in end.values())}
    words, instructions = [], []
    for dpu in DPUS:
        rank.select(dpu)
        words += rank.read_wram(0) + rank.read_wram(rank.wram_words - 1)
        instructions += rank.read_iram(7)  # allocation overwrites those before it
    return found | {"wram": any(words), "iram": any(instructions)}


def leave_secrets():
    """Fills the memories, starts threads that never end, and waits."""
    rank = upmem.allocate()
    for offset in (0, MRAM_SIZE - 8):
        rank.write_mram(offset, everywhere(noise(8)))
    rank.select_all()
    for index in (0, rank.wram_words - 1):
        rank.write_wram(index, [0x5EC2E7] * 8)
    rank.write_iram([ENDLESS_PROGRAM] * 8)
    assert all(memories(rank).values())
    assert rank.launch() == ([0xFF] * 8, [0] * 8)
    print("running", flush=True)
    sys.stdin.read()


def find_secrets():
    # Allocation would stop the threads itself.
    rank = upmem.Rank()
    rank.soft_reset(upmem.RESET_OVER_2)
    rank.send(upmem.BIT_ORDER)
    rank.select_all()
    running = any(rank.get(upmem.RUNNING))
    rank.close()
    print(json.dumps({"running": running, **memories(upmem.allocate())}))


def ranges(*pairs):
    """For each OFFSET:SIZE, prints the errors of a write and of a read."""
    rank = upmem.allocate()
    memory = mmap.mmap(-1, 1 << 32, flags=mmap.MAP_PRIVATE, prot=mmap.PROT_READ | mmap.PROT_WRITE)
    for pair in pairs:
        offset, size = (int(number, 0) for number in pair.split(":"))
        arguments = everywhere(address_of(memory)), offset, size
        print(*(error_of(rank.transfer, r, *arguments) for r in (WRITE_TO_RANK, READ_FROM_RANK)))


def alignment():
    rank = upmem.allocate()
    size = 2 * PAGE
    memory = noise(size + 8)
    for offset, length in ((4, 8), (0, 12)):
        print(error_of(rank.write_mram, offset, everywhere(memory[:length])))
    assert rank.read_mram(0, 16) == everywhere(bytes(16))

    assert address_of(memory) % 8 == 0
    rank.transfer(WRITE_TO_RANK, everywhere(address_of(memory) + 4), 8, size)
    assert rank.read_mram(0, size + 16) == everywhere(bytes(8) + memory[4:-4] + bytes(8))
    back = bytearray(b"\xee") * (size + 8)
    rank.transfer(READ_FROM_RANK, {9: address_of(back) + 4}, 8, size)
    assert back == b"\xee" * 4 + memory[4:-4] + b"\xee" * 4


def bad_buffers():
    """Prints the errors of writes, and then of reads."""
    rank = upmem.allocate()
    size = 3 * PAGE
    good, pages = noise(size), mmap.mmap(-1, 2 * size, flags=mmap.MAP_PRIVATE)
    others = everywhere(address_of(good))
    hole = address_of(pages) + size
    assert ctypes.CDLL(None).munmap(ctypes.c_void_p(hole), PAGE) == 0
    for request in (WRITE_TO_RANK, READ_FROM_RANK):
        errors = [error_of(rank.ioctl, request, 8)]
        for address in (8, 2**64 - 8, hole - 2 * PAGE, hole - PAGE):
            errors.append(error_of(rank.transfer, request, others | {63: address}, 0, size))
        print(*errors)
    # Each was of one piece, so none has written anything.
    assert rank.read_mram(0, size) == everywhere(bytes(size))


def bad_word(word):
    """Sends `word` to the last control interface, and a WRAM write to the others."""
    rank = upmem.allocate()
    rank.select(0)
    rank.write_wram(0, [0] * 8)
    rank.send(write := 0x33607C0000000001)
    before = rank.update()
    print(error_of(rank.commit, [write + 1] * 7 + [int(word, 16)]))
    assert rank.update() == before
    assert rank.read_wram(0) == [1] * 8


def long_transfers():
    rank = upmem.allocate()
    for slots, size, distinct in (
        (SLOTS, (96 << 10) + 8, True),
        ((8, 13), (5 << 20) + 8, True),
        ((56, 57, 63), (5 << 20) + 8, False),
    ):
        shared = noise(size)
        data = {slot: noise(size) if distinct else shared for slot in slots}
        offset = MRAM_SIZE - size - 8
        rank.write_mram(offset, data)
        back = rank.read_mram(offset - 8, size + 16, slots)
        assert all(back[slot] == bytes(8) + data[slot] + bytes(8) for slot in slots)


def small_calls():
    """Keeps rank 0 busy with small calls, for at least as long as another process uses rank 1."""
    rank = upmem.allocate()
    if (other := os.fork()) == 0:
        sequence(1)
        sys.exit()

    def timed(name, call, arguments):
        start, calls = time.perf_counter(), rank.calls
        for each in arguments:
            call(*each)
        calls = rank.calls - calls
        print(f"{name}: {calls} ioctls, {(time.perf_counter() - start) / calls * 1e6:.1f} us each")

    data = noise(10000 * 128)
    rank.give_to_host([0])
    pieces = [(at, {0: data[at : at + 128]}) for at in range(0, len(data), 128)]
    timed("MRAM", rank.write_mram, pieces)
    assert rank.read_mram(0, len(data), [0]) == {0: data}

    words = [[seeded.getrandbits(32)] * 8 for _ in range(rank.wram_words)]
    rank.select(0)
    timed("WRAM", rank.write_wram, enumerate(words))
    assert [rank.read_wram(index) for index in range(rank.wram_words)] == words

    while (ended := os.waitpid(other, os.WNOHANG))[0] == 0:
        rank.read_wram(0)
    assert ended[1] == 0


if __name__ == "__main__":
    globals()[sys.argv[1].replace("-", "_")](*sys.argv[2:])
