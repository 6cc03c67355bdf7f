"""Drivers for the gasket and VFIO models that show a transfer's status and the whole journal."""

import ctypes
import mmap
import os
import struct
import time
from collections import namedtuple
from errno import ENOMEM
from pathlib import Path

import tpu
import tpu_function
from tpu import PAGE, words

from tpu_gaps.harness import refused

# The quotas in gaps.policy.toml.
QUOTA_PAGES, QUOTA_MAPPINGS = 16, 4

CHIP_MEMORY = 0xA0_0000  # within BAR 2
TO_CHIP, FROM_CHIP = range(2)

GET_API_VERSION, CHECK_EXTENSION, GET_STATUS, UNSET_CONTAINER = 0x3B64, 0x3B65, 0x3B67, 0x3B69
DEVICE_GET_INFO, IOMMU_GET_INFO, MAP_DMA, UNMAP_DMA = 0x3B6B, 0x3B70, 0x3B71, 0x3B72
DMA_READ, DMA_WRITE = 1, 2
ROM, CONFIG = 6 << 40, 7 << 40
COMMAND, MEMORY_AND_BUS_MASTER = 4, b"\x06\x00"

Journal = namedtuple("Journal", "ioctls last_request maps harm resets pages")
libc = ctypes.CDLL(None, use_errno=True)


def address_of(memory):
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def ioctl(fd, request, argument=0):
    """Passes a number as it is and a buffer in place, where fcntl.ioctl would pass a copy."""
    if isinstance(argument, bytes):
        argument = bytearray(argument)
    value = argument if isinstance(argument, int) else address_of(argument)
    result = libc.ioctl(fd, ctypes.c_ulong(request), ctypes.c_ulong(value))
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def buffer(pages=1, text=b""):
    memory = mmap.mmap(-1, pages * PAGE, flags=mmap.MAP_PRIVATE)
    memory[: len(text)] = text
    return memory


class Chip:
    """What the two models share: the journal in BAR 0, and the DMA engine in BAR 2."""

    def map_bars(self, fd, bar0, bar2):
        self.bar0 = mmap.mmap(fd, PAGE, prot=mmap.PROT_READ, offset=bar0)
        self.engine = mmap.mmap(fd, PAGE, offset=bar2)
        self.memory = mmap.mmap(fd, PAGE, offset=bar2 + CHIP_MEMORY)

    def journal(self):
        return Journal(*struct.unpack_from("<6Q", self.bar0))

    def transfer(self, device, length, direction, chip_offset=0, source=0):
        """Gives the engine's status."""
        with memoryview(self.engine).cast("Q") as registers:
            self.engine[:40] = words(device, chip_offset, length, direction, source)
            registers[5] += 1
            deadline = time.monotonic() + 60
            while registers[6] != registers[5]:
                assert time.monotonic() < deadline, "the transfer did not finish"
                os.sched_yield()
            return registers[7]

    def reads(self, device, text):
        """Whether the chip finds this text at this device address."""
        self.memory[: len(text)] = bytes(len(text))
        return self.transfer(device, len(text), TO_CHIP) == 0 and self.memory[: len(text)] == text

    def assert_charged(self, pages):
        """Finds the gate's own count of pinned pages, by filling the rest of the quota."""
        spare, room = 0x1000_0000, QUOTA_PAGES - pages
        with refused(self, ENOMEM, "quota.pinned-bytes"):
            self.map(buffer(room + 1), spare)
        self.map(buffer(room), spare)
        self.unmap(spare, room * PAGE)

    def assert_mapped(self, pages):
        """The driver and the gate must both count this many."""
        assert self.journal().pages == pages, self.journal()
        self.assert_charged(pages)


class Gasket(Chip):
    def __init__(self, number=0):
        self.fd = os.open(f"/dev/accel{number}", os.O_RDWR)
        self.map_bars(self.fd, 0, tpu.BAR2)

    def map(self, memory, device, table=0):
        ioctl(self.fd, tpu.MAP_BUFFER, words(table, len(memory), address_of(memory), device))

    def unmap(self, device, size):
        ioctl(self.fd, tpu.UNMAP_BUFFER, words(0, size, 0, device))

    def reset(self, kind=1):
        ioctl(self.fd, tpu.RESET, kind)

    def register(self, vector, source, bar=2):
        """Gives the new eventfd."""
        event = os.eventfd(0)
        ioctl(self.fd, tpu.REGISTER_INTERRUPT, words(vector, event, bar, source))
        return event

    def unregister(self, vector):
        ioctl(self.fd, tpu.UNREGISTER_INTERRUPT, vector)


class Vfio(Chip):
    """The sandbox's Nth function, in a container of its own."""

    def __init__(self, number=0):
        function = sorted(Path("/sys/bus/pci/devices").iterdir())[number]
        self.name = function.name.encode()
        self.container = os.open("/dev/vfio/vfio", os.O_RDWR)
        self.group = os.open(f"/dev/vfio/{(function / 'iommu_group').resolve().name}", os.O_RDWR)
        self.attach()

    def attach(self):
        ioctl(self.group, tpu_function.SET_CONTAINER, struct.pack("i", self.container))
        ioctl(self.container, tpu_function.SET_IOMMU, tpu_function.TYPE1V2_IOMMU)
        self.fd = ioctl(self.group, tpu_function.GET_DEVICE_FD, self.name + b"\0")
        self.bar2_size, self.bar2 = tpu_function.region(self.fd, 2)
        os.pwrite(self.fd, MEMORY_AND_BUS_MASTER, CONFIG + COMMAND)
        self.map_bars(self.fd, tpu_function.region(self.fd, 0)[1], self.bar2)

    def detach(self):
        for mapping in (self.bar0, self.engine, self.memory):
            mapping.close()
        os.close(self.fd)
        ioctl(self.group, UNSET_CONTAINER)

    def map(self, memory, device, flags=DMA_READ | DMA_WRITE):
        argument = struct.pack("2I3Q", 32, flags, address_of(memory), device, len(memory))
        ioctl(self.container, MAP_DMA, argument)

    def unmap(self, device, size, flags=0):
        """Gives the bytes that were removed."""
        argument = bytearray(struct.pack("2I2Q", 24, flags, device, size))
        ioctl(self.container, UNMAP_DMA, argument)
        return struct.unpack("16xQ", argument)[0]
