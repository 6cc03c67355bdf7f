"""Raw calls on a Tenstorrent node. usage: tenstorrent_raw.py SCENARIO [ARGUMENT]"""

import ctypes
import errno
import fcntl
import mmap
import os
import signal
import struct
import sys

PIN_PAGES, LOCK_CTL, ALLOCATE_TLB, CONFIGURE_TLB = 0xFA07, 0xFA08, 0xFA0B, 0xFA0D
NOC_DMA = 2
PAGE = 4096
WINDOW = 2 << 20


def open_card():
    return os.open("/dev/tenstorrent/0", os.O_RDWR)


def allocate(card):
    """A window's id, and where to map it."""
    answer = fcntl.ioctl(card, ALLOCATE_TLB, struct.pack("Q40x", WINDOW))
    return struct.unpack("16xI4xQ16x", answer)


def error_of(call):
    try:
        call()
    except OSError as error:
        return errno.errorcode[error.errno]
    return "ok"


def hoard():
    cards = [open_card() for _ in range(3)]
    count = 0
    while (error := error_of(lambda: allocate(cards[count % 3]))) == "ok":  # noqa: B023
        count += 1
    print(count, error, flush=True)
    sys.stdin.read()


def pins(disk_file):
    """Prints what the card sees of each kind of page."""
    card = open_card()
    window, offset = allocate(card)
    view = mmap.mmap(card, WINDOW, offset=offset)

    def pin(address):
        answer = fcntl.ioctl(card, PIN_PAGES, struct.pack("IIQQ16x", 16, NOC_DMA, address, PAGE))
        [noc_address] = struct.unpack("32xQ", answer)
        start = noc_address % WINDOW
        pcie_tile = (2, 0)
        aim = struct.pack("I4xQHH28x", window, noc_address - start, *pcie_tile)
        fcntl.ioctl(card, CONFIGURE_TLB, aim)
        print(bytes(view[start + index] for index in range(6)).decode(), end=" ")

    def address_of(memory):
        return ctypes.addressof(ctypes.c_char.from_buffer(memory))

    memfd = os.memfd_create("shared")
    os.ftruncate(memfd, PAGE)
    shared = mmap.mmap(memfd, PAGE)
    shared[:6] = b"shared"
    heap = bytearray(2 * PAGE)
    skip = -address_of(heap) % PAGE
    heap[skip : skip + 6] = b"heaped"
    on_disk = mmap.mmap(os.open(disk_file, os.O_RDWR), PAGE)
    for address in (address_of(on_disk), 1 << 16, address_of(shared), address_of(heap) + skip):
        print(error_of(lambda: pin(address)))  # noqa: B023


def locks():
    def control(card, operation):
        return fcntl.ioctl(card, LOCK_CTL, struct.pack("IIB7x", 4, operation, 5))[12]

    def interrupt(*_):
        raise OSError(errno.EINTR, "a signal")

    holder, waiter = open_card(), open_card()
    print(control(holder, 0), control(waiter, 0))
    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    print(error_of(lambda: control(waiter, 3)))
    os.close(holder)
    print(control(waiter, 3))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
