"""What a CUDA program does with its descriptors and mappings, in raw calls on sim:h100.

usage: nvidia_cases.py CASE
"""

import ctypes
import errno
import mmap
import os
import select
import signal
import socket
import struct
import sys
import threading

SYS_POLL = 7
libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.restype = ctypes.c_long
libc.mmap.argtypes = [ctypes.c_long, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
libc.ioctl.argtypes = [ctypes.c_int, ctypes.c_ulong, ctypes.c_void_p]

PAGE = 4096
MAP_FIXED_NOREPLACE = 0x100000
EPOLL_CTL_MOD = 3
DEVICE, SUBDEVICE, MEMORY, EVENT = range(0x5C000002, 0x5C000006)


def packed(size, form="", *values):
    return ctypes.create_string_buffer(struct.pack("<" + form, *values), size)


def word(buffer, offset):
    return struct.unpack_from("<I", buffer, offset)[0]


def call(fd, request, argument, status=None):
    if libc.ioctl(fd, request, argument) != 0:
        raise OSError(ctypes.get_errno(), "ioctl")
    return 0 if status is None else word(argument, status)


def escape(fd, number, argument, status=None):
    return call(fd, 0xC0004600 | len(argument) << 16 | number, argument, status)


def node(name):
    return os.open(f"/dev/nvidia{name}", os.O_RDWR)


class Client:
    def __init__(self):
        self.fd = node("ctl")
        root = packed(48, "4I", 0, 0, 0, 0x41)
        assert escape(self.fd, 0x2B, root, 40) == 0
        self.handle = word(root, 8)
        self.alloc(self.handle, DEVICE, 0x80, packed(56))
        self.alloc(DEVICE, SUBDEVICE, 0x2080, packed(4))

    def alloc(self, parent, handle, kind, params):
        argument = packed(48, "4IQ", self.handle, parent, handle, kind, ctypes.addressof(params))
        assert escape(self.fd, 0x2B, argument, 40) == 0

    def control(self, target, command, params=None, address=None):
        size = len(params) if params else 0
        address = address or (ctypes.addressof(params) if params else 0)
        argument = packed(32, "4IQI", self.handle, target, command, 0, address, size)
        return escape(self.fd, 0x2A, argument, 28)

    def gpu_file(self):
        fd = node("0")
        escape(fd, 0xC9, packed(4, "I", self.fd))
        return fd

    def event_file(self):
        fd = self.gpu_file()
        assert escape(fd, 0xCE, packed(16, "3I", self.handle, SUBDEVICE, fd), 12) == 0
        self.alloc(SUBDEVICE, EVENT, 0x79, packed(24, "4IQ", self.handle, 0, 0x79, 0, fd))
        return os.dup(fd)

    def fire(self):
        assert self.control(SUBDEVICE, 0x20800302) == 0

    def host_memory(self):
        self.alloc(DEVICE, MEMORY, 0x3E, packed(128, "64xQ", PAGE))

    def armed_file(self, memory=MEMORY):
        fd = node("ctl")
        argument = packed(56, "3I4x2Q16xI", self.handle, DEVICE, memory, 0, PAGE, fd)
        assert escape(self.fd, 0x4E, argument, 40) == 0
        return fd

    def pin(self, address):
        argument = packed(
            56, "5I4x2Q8xi", self.handle, DEVICE, MEMORY, 0x71, 0, address, PAGE - 1, -1
        )
        assert escape(self.gpu_file(), 0x27, argument, 40) == 0


def waits_with(is_ready):
    client = Client()
    fd = client.event_file()
    assert not is_ready(fd, 0.05)
    for _ in range(400):  # More than a socket can queue.
        client.fire()
        assert is_ready(fd, 30)
        assert not is_ready(fd, 0)
    threading.Timer(0.05, client.fire).start()
    assert is_ready(fd, 30)


def poll():
    def is_ready(fd, seconds):
        poller = select.poll()
        poller.register(fd, select.POLLIN)
        return poller.poll(seconds * 1000)

    waits_with(is_ready)


def select_():
    waits_with(lambda fd, seconds: select.select([fd], [], [], seconds)[0])


def epoll():
    pollers = {}

    def is_ready(fd, seconds):
        if fd not in pollers:
            pollers[fd] = select.epoll()
            pollers[fd].register(fd, select.EPOLLIN)
            # Each registration has another word, and there are more than the library can hold.
            for word in range(300):
                event = struct.pack("=IQ", select.EPOLLIN, word << 32 | fd)
                assert libc.epoll_ctl(pollers[fd].fileno(), EPOLL_CTL_MOD, fd, event) == 0
        return pollers[fd].poll(seconds)

    waits_with(is_ready)


def reads():
    """The driver has no read, so each fails, and leaves the event alone."""
    client = Client()
    fd = client.event_file()
    libc.fdopen.restype = ctypes.c_void_p
    stream = ctypes.c_void_p(libc.fdopen(fd, b"r"))
    room = ctypes.create_string_buffer(8)
    vector = struct.pack("2Q", ctypes.addressof(room), 8)
    for read in (
        lambda: libc.read(fd, room, 8),
        lambda: libc.readv(fd, vector, 1),
        lambda: libc.fgetc(stream),
    ):
        assert (read(), ctypes.get_errno()) == (-1, errno.EINVAL)
        client.fire()
        entry = ctypes.create_string_buffer(struct.pack("ihh", fd, select.POLLIN, 0))
        assert libc.syscall(SYS_POLL, entry, 1, 30_000) == 1  # libc's would take the event
        assert (read(), ctypes.get_errno()) == (-1, errno.EINVAL)
        assert select.select([fd], [], [], 0)[0]
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
    errors = {(libc.read(fd, room, 8), ctypes.get_errno()) for _ in range(10)}
    signal.setitimer(signal.ITIMER_REAL, 0)
    assert errors == {(-1, errno.EINVAL)}


def other_sockets():
    near, far = socket.socketpair()
    far.send(b"kept")
    assert select.select([near], [], [], 30)[0]
    assert near.recv(4, socket.MSG_DONTWAIT) == b"kept"


def many_descriptors():
    clients = [Client() for _ in range(100)]
    for client in clients:
        client.fd = os.dup(client.fd)
    for client in clients:
        assert client.control(client.handle, 0x201, packed(128)) == 0
    # A number that was one file's is now another's, and then no device's.
    first, second = clients[:2]
    os.dup2(second.fd, first.fd)
    assert first.control(first.handle, 0x201, packed(128)) == 0x23
    for other in (os.open("/dev/null", os.O_RDONLY), socket.socket(socket.AF_UNIX).detach()):
        os.dup2(other, first.fd)
        assert libc.ioctl(first.fd, 0xC020462A, packed(32)) == -1


def threads():
    client = Client()
    answers = []

    def ask():
        for _ in range(300):
            ids = packed(128)
            answers.append((client.control(client.handle, 0x201, ids), word(ids, 0)))

    workers = [threading.Thread(target=ask) for _ in range(8)]
    for action in ("start", "join"):
        for worker in workers:
            getattr(worker, action)()
    assert answers == [(0, 6)] * 2400


def bad_pointers():
    client = Client()
    assert client.control(client.handle, 0x201, packed(128), address=PAGE) == 0x1E
    assert client.control(SUBDEVICE, 0x20801201, packed(32, "I4xQ", 1, PAGE)) == 0x1E
    assert client.control(client.handle, 0x3D08, packed(80, "I", 999)) == 0x1F
    assert client.control(client.handle, 0x201, packed(128)) == 0


def export():
    near, far = socket.socketpair()
    if os.fork() == 0:
        client = Client()
        [fd] = socket.recv_fds(far, 1, 1)[1]
        assert (
            client.control(client.handle, 0x3D06, packed(20, "5I", fd, 1, DEVICE, DEVICE, MEMORY))
            == 0
        )
        far.send(mmap.mmap(client.armed_file(), PAGE)[:6])
        os._exit(0)
    far.close()
    client = Client()
    client.host_memory()
    mmap.mmap(client.armed_file(), PAGE)[:6] = b"shared"
    fd = node("ctl")
    assert (
        client.control(client.handle, 0x3D05, packed(24, "5I", 1, DEVICE, DEVICE, MEMORY, fd)) == 0
    )
    socket.send_fds(near, [b"f"], [fd])
    assert near.recv(6) == b"shared"


def pinned_heap():
    memory = mmap.mmap(-1, PAGE, flags=mmap.MAP_PRIVATE)
    Client().pin(ctypes.addressof(ctypes.c_char.from_buffer(memory)))
    with open(__file__, "rb", buffering=0) as file:
        assert file.readinto(memory) == PAGE
    before = memory[:4]
    near, far = socket.socketpair()
    if os.fork() == 0:
        far.recv(1)
        far.send(memory[:4])
        os._exit(0)
    memory[:4] = b"late"
    near.send(b"!")
    assert near.recv(4) == before


def managed():
    uvm = node("-uvm")
    assert call(uvm, 0x30000001, packed(16), 8) == 0
    start, flags = 1 << 33, mmap.MAP_SHARED | MAP_FIXED_NOREPLACE
    for address in (start, start + 2 * PAGE):
        assert libc.mmap(address, 2 * PAGE, 3, flags, uvm, address) == address
        assert call(uvm, 72, packed(24, "2Q", address, 2 * PAGE), 16) == 0
    with open("/proc/self/maps") as maps:
        ours = [line.split()[0] for line in maps if line.startswith("20000")]
    assert ours == ["200000000-200002000", "200002000-200004000"]

    data = (ctypes.c_char * (2 * PAGE)).from_address(start)
    data.value = b"kept"
    assert libc.mmap(start, PAGE, 3, flags, uvm, start) == -1
    assert ctypes.get_errno() == errno.EEXIST
    assert os.write(os.memfd_create("copy"), data) == 2 * PAGE
    assert data.value == b"kept"


def processes():
    client = Client()
    pids = packed(3812, "2I", 0, 0x2080)
    assert client.control(SUBDEVICE, 0x2080018D, pids) == 0
    assert (word(pids, 8), word(pids, 12)) == (1, os.getpid())


def refusals():
    client = Client()
    assert client.control(SUBDEVICE, 0x2080200A, packed(8)) == 0x56
    if sys.argv[2:] == ["unexpected"]:
        assert client.control(SUBDEVICE, 0x20800130, packed(8)) == 0x56


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    print("done")
