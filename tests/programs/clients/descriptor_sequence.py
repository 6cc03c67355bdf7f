"""Makes a seeded sequence of calls on a device's descriptors, and prints what each gives.

usage: descriptor_sequence.py DEVICE NODE STEPS SEED...

The same lines must come natively and through the gate. No call in it can wait for long.
"""

import ctypes
import errno
import fcntl
import mmap
import os
import random
import select
import stat
import struct
import sys
import termios
import zlib

libc = ctypes.CDLL(None, use_errno=True)
libc.fopen.restype = ctypes.c_void_p
libc.ftell.restype = ctypes.c_long

SYS_FCNTL = 72
MODES = (os.O_RDONLY, os.O_WRONLY, os.O_RDWR, os.O_RDWR, os.O_RDWR, os.O_ACCMODE)
FLAGS = (
    *(os.O_CREAT, os.O_EXCL, os.O_NONBLOCK, os.O_NONBLOCK, os.O_APPEND, os.O_TRUNC, os.O_SYNC),
    *(os.O_CLOEXEC, os.O_NOCTTY, os.O_NOFOLLOW, os.O_DIRECT, os.O_DIRECTORY),
)
EVENTS = (select.POLLIN, select.POLLOUT, select.POLLPRI, select.POLLRDNORM, select.POLLWRNORM)
AT_EMPTY_PATH, SYS_STATX, STATX_BASIC_STATS = 0x1000, 332, 0x7FF
LOCK = struct.Struct("hhqqi4x")


def checked(result):
    if result in (-1, None):
        raise OSError(ctypes.get_errno(), "")
    return result


class Sequence:
    """Each method whose name starts with `do_` is one kind of step."""

    has_fixed_data = True

    def __init__(self, node, seed):
        self.node = node
        self.random = random.Random(seed)
        self.open = []
        self.epoll = select.epoll()
        self.buffer = memoryview(mmap.mmap(-1, 3 << 20))  # It is aligned, for O_DIRECT.

    def some(self, choices, chance):
        mask = 0
        for choice in choices:
            mask |= choice if self.random.random() < chance else 0
        return mask

    def any(self):
        return self.random.choice(self.open)

    def size(self):
        return self.random.choice((0, 1, 4, 8, 100, 512, 512, 4096))

    def offset(self):
        return self.random.choice((0, 0, 1, 512, 4096, (3 << 20) - 512, 3 << 20, 5 << 20))

    def keep(self, fd):
        self.open.append(fd)
        return fd, fcntl.fcntl(fd, fcntl.F_GETFD)

    def may_sleep(self, fd):
        return False

    def digest(self, count):
        return count, zlib.crc32(self.buffer[:count]) if self.has_fixed_data else None

    def data(self):
        size = self.size()
        self.buffer[:size] = bytes([self.random.randrange(32, 127)]) * size
        return self.buffer[:size]

    def do_open(self):
        flags = self.random.choice(MODES) | self.some(FLAGS, 0.12)
        if flags & os.O_CREAT:
            flags &= ~os.O_DIRECTORY
        folder, name = os.path.split(self.node)
        os.chdir(folder)
        path = self.random.choice((self.node, self.node, name, f"{folder}/./{name}"))
        return oct(flags), self.keep(checked(libc.open(path.encode(), flags, 0o600)))

    def do_reopen(self):
        return self.keep(os.open(f"/proc/self/fd/{self.any()}", os.O_RDWR))

    def do_dup(self):
        return self.keep(os.dup(self.any()))

    def do_close(self):
        os.close(self.open.pop(self.random.randrange(len(self.open))))

    def do_stat(self):
        fd = self.any()
        found = os.fstat(fd)
        old = ctypes.create_string_buffer(144)
        checked(libc.fstatat(fd, b"", old, AT_EMPTY_PATH))
        new, raw = (ctypes.create_string_buffer(256) for _ in range(2))
        checked(libc.statx(fd, b"", AT_EMPTY_PATH, STATX_BASIC_STATS, new))
        checked(libc.syscall(SYS_STATX, fd, b"", AT_EMPTY_PATH, STATX_BASIC_STATS, raw))
        return (
            *(stat.S_IFMT(found.st_mode), found.st_rdev, found.st_size, found.st_nlink),
            found[:6] == os.stat(self.node)[:6],
            os.path.samestat(found, os.stat(f"/proc/self/fd/{fd}")),
            struct.unpack_from("QQ", old) == (found.st_dev, found.st_ino),
            [struct.unpack_from("H", each, 28)[0] == found.st_mode for each in (new, raw)],
            [struct.unpack_from("II", each, 128) for each in (new, raw)],
        )

    def do_readlink(self):
        path = f"/proc/self/fd/{self.any()}"
        short = ctypes.create_string_buffer(8)
        return os.readlink(path), libc.readlink(path.encode(), short, 5), short.value

    def do_get_flags(self):
        return oct(fcntl.fcntl(self.any(), fcntl.F_GETFL))

    def do_set_flags(self):
        fd = self.any()
        way = self.random.random()
        if way < 0.3:
            fcntl.ioctl(fd, termios.FIONBIO, struct.pack("i", self.random.randrange(2)))
        elif way < 0.5:
            # As a static program would. It can change no other flag.
            flags = fcntl.fcntl(fd, fcntl.F_GETFL)
            if flags & os.O_DIRECT == 0:
                libc.syscall(SYS_FCNTL, fd, fcntl.F_SETFL, flags ^ os.O_NONBLOCK)
        else:
            flags = self.some(
                (os.O_NONBLOCK, os.O_APPEND, os.O_SYNC, os.O_WRONLY, os.O_DIRECT), 0.3
            )
            fcntl.fcntl(fd, fcntl.F_SETFL, flags)
        return oct(fcntl.fcntl(fd, fcntl.F_GETFL))

    def do_read(self):
        fd, size = self.any(), self.size()
        if self.may_sleep(fd):
            return "would sleep"
        to = (ctypes.c_char * len(self.buffer)).from_buffer(self.buffer)
        return size, self.digest(checked(libc.read(fd, to, size)))

    def do_write(self):
        return os.write(self.any(), self.data())

    def do_seek(self):
        offset = self.offset() * self.random.choice((1, 1, -1))
        return offset, os.lseek(self.any(), offset, self.random.randrange(3))

    def do_sync(self):
        self.random.choice((os.fsync, os.fdatasync))(self.any())

    def do_poll(self):
        fds = [self.any() for _ in range(self.random.randrange(1, 4))] + [1]
        words = [word for fd in fds for word in (fd, self.some(EVENTS, 0.4), 0)]
        if self.random.random() < 0.7:
            words[-2] = 0  # Standard output is always ready, and would hide a wait.
        entries = ctypes.create_string_buffer(struct.pack("ihh" * len(fds), *words))
        ready = checked(libc.poll(entries, len(fds), self.random.randrange(2)))
        return ready, struct.unpack_from("ihh" * len(fds), entries)

    def do_select(self):
        sets = [[fd for fd in self.open if self.random.random() < 0.4] for _ in range(3)]
        return sets, select.select(*sets, self.random.choice((0, 0.001)))

    def do_epoll_ctl(self):
        fd = self.any()
        events = self.some(EVENTS, 0.5) | self.some((select.EPOLLONESHOT,), 0.2)
        change = self.random.choice(("register", "register", "modify", "unregister"))
        getattr(self.epoll, change)(*((fd,) if change == "unregister" else (fd, events)))
        return change, fd, events

    def do_epoll_wait(self):
        return sorted(self.epoll.poll(0))

    def do_flock(self):
        operation = self.random.choice((fcntl.LOCK_SH, fcntl.LOCK_EX, fcntl.LOCK_UN, 0))
        fcntl.flock(self.any(), operation | fcntl.LOCK_NB)
        return operation

    def do_record_lock(self):
        commands = (fcntl.F_SETLK, fcntl.F_GETLK, fcntl.F_OFD_SETLK, fcntl.F_OFD_GETLK)
        command = self.random.choice(commands)
        types = (fcntl.F_RDLCK, fcntl.F_WRLCK, fcntl.F_UNLCK)
        tests = command in (fcntl.F_GETLK, fcntl.F_OFD_GETLK)
        kind = self.random.choice(types[:2] if tests else types)
        asked = LOCK.pack(kind, 0, self.random.randrange(8), self.random.randrange(-2, 6), 0)
        # Which of several conflicts is reported is not defined.
        return LOCK.unpack(fcntl.fcntl(self.any(), command, asked))[0] == fcntl.F_UNLCK

    def run(self, steps):
        names = sorted(name for name in dir(self) if name.startswith("do_"))
        for _ in range(steps):
            name = self.random.choice([*names, "do_open"]) if self.open else "do_open"
            if len(self.open) > 6:
                name = "do_close"
            try:
                print(name, getattr(self, name)())
            except OSError as error:
                print(name, errno.errorcode[error.errno])
        for fd in self.open:
            os.close(fd)
        self.epoll.close()


class Seekable(Sequence):
    def __init__(self, node, seed):
        super().__init__(node, seed)
        with open(node, "wb", buffering=0) as device:
            device.write(bytes(self.extent))

    def do_vectors(self):
        parts = [self.buffer[:512], self.buffer[512:512], self.buffer[512:1536]]
        if self.random.random() < 0.5:
            return self.digest(os.readv(self.any(), parts))
        self.buffer[:1536] = b"v" * 1536
        return os.writev(self.any(), parts)

    def do_stdio(self):
        mode = self.random.choice((b"r", b"r+", b"w", b"w+e"))
        stream = ctypes.c_void_p(checked(libc.fopen(self.node.encode(), mode)))
        text = ctypes.create_string_buffer(8)
        steps = (
            *(libc.fseek(stream, 100, os.SEEK_SET), libc.fwrite(mode, 1, len(mode), stream)),
            *(libc.fflush(stream), libc.ftell(stream), libc.fseek(stream, 98, os.SEEK_SET)),
            *(libc.fread(text, 1, 8, stream), text.raw, libc.ferror(stream)),
        )
        return mode, steps, libc.fclose(stream)


class Disk(Seekable):
    """A loop device on a file of 3 MiB."""

    extent = 3 << 20

    def do_pread(self):
        size = self.random.choice((self.size(), self.size(), self.extent))
        return self.digest(os.preadv(self.any(), [self.buffer[:size]], self.offset()))

    def do_pwrite(self):
        return os.pwrite(self.any(), self.data(), self.offset())


class Screen(Seekable):
    """A console's text. A write raises POLLPRI for each file, until that file is read."""

    extent = 2000


class Clock(Sequence):
    """It can be open only once, and is readable from an interrupt until the next read."""

    has_fixed_data = False

    def may_sleep(self, fd):
        return os.get_blocking(fd) and not select.select([fd], [], [], 0)[0]

    def do_tick(self):
        fd = self.any()
        fcntl.ioctl(fd, 0x4008700C, 64)  # RTC_IRQP_SET
        fcntl.ioctl(fd, 0x7005)  # RTC_PIE_ON
        ready = select.select([fd], [], [], 60)
        fcntl.ioctl(fd, 0x7006)  # RTC_PIE_OFF
        return ready


class Graphics(Sequence):
    """A DRM node, which never has an event, and the dma-bufs that it exports."""

    def may_sleep(self, fd):
        return os.get_blocking(fd) and stat.S_ISCHR(os.fstat(fd).st_mode)

    def do_export(self):
        fd = self.any()
        create = bytearray(struct.pack("6IQ", 16, 1024, 32, 0, 0, 0, 0))
        fcntl.ioctl(fd, 0xC02064B2, create)  # DRM_IOCTL_MODE_CREATE_DUMB
        flags = self.some((os.O_CLOEXEC, os.O_RDWR), 0.5)
        prime = bytearray(create[16:20] + struct.pack("Ii", flags, -1))
        fcntl.ioctl(fd, 0xC00C642D, prime)  # DRM_IOCTL_PRIME_HANDLE_TO_FD
        return self.keep(struct.unpack_from("i", prime, 8)[0])


class Group(Sequence):
    """A VFIO group, which can be open only once, and has no read, write, seek or poll."""


if __name__ == "__main__":
    kind, node, steps, *seeds = sys.argv[1:]
    for seed in seeds:
        print("seed", seed)
        globals()[kind](node, int(seed)).run(int(steps))
