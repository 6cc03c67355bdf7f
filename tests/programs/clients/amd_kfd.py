"""A raw client of AMD's compute driver, in the kernel's struct layouts. Failures are OSError."""

import ctypes
import itertools
import mmap
import os
import struct
import time
from ctypes import c_int32, c_uint32, c_uint64
from pathlib import Path

PAGE, MIB, GIB = 4096, 1 << 20, 1 << 30
TOPOLOGY = Path("/sys/devices/virtual/kfd/kfd/topology")
VRAM, GTT, USERPTR, DOORBELL, MMIO_REMAP = (1 << bit for bit in range(5))
WRITABLE, PUBLIC = 1 << 31, 1 << 29
FOR_EVER = 0xFFFFFFFF
COMPLETE, TIMED_OUT = 0, 1
WRITE, READ = 1, 2

# By gfx_target_version: what the driver wants after each die's save area.
DEBUG_MEMORY = {90010: 0x20000, 90402: 0xBE00}


def request_of(direction, nr, size, letter="K"):
    return direction << 30 | size << 16 | ord(letter) << 8 | nr


def ioctl_of(direction, nr, wide="", narrow=""):
    """The class of an argument whose 64-bit fields come before its 32-bit ones."""
    fields = [(name, c_uint64) for name in wide.split()]
    fields += [(name, c_uint32) for name in narrow.split()]
    kind = type("Argument", (ctypes.Structure,), {"_fields_": fields})
    kind.request = request_of(direction, nr, ctypes.sizeof(kind))
    return kind


GetVersion = ioctl_of(READ, 0x01, "", "major_version minor_version")
DestroyQueue = ioctl_of(READ | WRITE, 0x03, "", "queue_id pad")
GetClockCounters = ioctl_of(READ | WRITE, 0x05, "gpu cpu system system_clock_freq", "gpu_id pad")
UpdateQueue = ioctl_of(
    WRITE, 0x07, "ring_base_address", "queue_id ring_size queue_percentage queue_priority"
)
CreateEvent = ioctl_of(
    READ | WRITE,
    0x08,
    "event_page_offset",
    "event_trigger_data event_type auto_reset node_id event_id event_slot_index",
)
DestroyEvent = ioctl_of(WRITE, 0x09, "", "event_id pad")
SetEvent = ioctl_of(WRITE, 0x0A, "", "event_id pad")
WaitEvents = ioctl_of(READ | WRITE, 0x0C, "events_ptr", "num_events for_all timeout wait_result")
GetApertures = ioctl_of(READ | WRITE, 0x14, "apertures_ptr", "num_of_nodes pad")
AcquireVm = ioctl_of(WRITE, 0x15, "", "drm_fd gpu_id")
AllocMemory = ioctl_of(READ | WRITE, 0x16, "va_addr size handle mmap_offset", "gpu_id flags")
FreeMemory = ioctl_of(WRITE, 0x17, "handle")
MapMemory = ioctl_of(READ | WRITE, 0x18, "handle device_ids_array_ptr", "n_devices n_success")
UnmapMemory = ioctl_of(READ | WRITE, 0x19, "handle device_ids_array_ptr", "n_devices n_success")
AvailableMemory = ioctl_of(READ | WRITE, 0x23, "available", "gpu_id pad")


class SetCuMask(ctypes.Structure):
    request = request_of(WRITE, 0x1A, 16)
    _fields_ = (("queue_id", c_uint32), ("num_cu_mask", c_uint32), ("cu_mask_ptr", c_uint64))


class SetXnackMode(ctypes.Structure):
    request = request_of(READ | WRITE, 0x21, 4)
    _fields_ = (("xnack_enabled", c_int32),)


class CreateQueue(ctypes.Structure):
    request = request_of(READ | WRITE, 0x02, 88)  # as before ABI 1.17
    _fields_ = (
        ("ring_base_address", c_uint64),
        ("write_pointer_address", c_uint64),
        ("read_pointer_address", c_uint64),
        ("doorbell_offset", c_uint64),
        ("ring_size", c_uint32),
        ("gpu_id", c_uint32),
        ("queue_type", c_uint32),
        ("queue_percentage", c_uint32),
        ("queue_priority", c_uint32),
        ("queue_id", c_uint32),
        ("eop_buffer_address", c_uint64),
        ("eop_buffer_size", c_uint64),
        ("ctx_save_restore_address", c_uint64),
        ("ctx_save_restore_size", c_uint32),
        ("ctl_stack_size", c_uint32),
    )


def properties(path):
    return {key: int(value) for key, value in map(str.split, path.read_text().splitlines())}


def gpus():
    """The properties of each GPU in the topology, with its gpu_id and its folder."""
    nodes = sorted((TOPOLOGY / "nodes").iterdir())
    found = [{"gpu_id": int((node / "gpu_id").read_text()), "folder": node} for node in nodes]
    return [gpu | properties(gpu["folder"] / "properties") for gpu in found if gpu["gpu_id"]]


def wait_until(condition, what):
    deadline = time.monotonic() + 30
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.002)
    return value


class SystemCalls:
    """How an ordinary program reaches the driver. amd_api.py has the other ways."""

    libc = ctypes.CDLL(None, use_errno=True)

    def open(self, path):
        return os.open(path, os.O_RDWR)

    def ioctl(self, file, request, argument, nested=None):
        if self.libc.ioctl(file, ctypes.c_ulong(request), ctypes.byref(argument)) == -1:
            raise OSError(ctypes.get_errno(), f"ioctl {request:#x}")

    def map(self, file, offset, size):
        """With no descriptor of its own, which Python's mmap would keep."""
        self.libc.mmap.restype = ctypes.c_long
        rights = mmap.PROT_READ | mmap.PROT_WRITE
        at = self.libc.mmap(None, c_uint64(size), rights, mmap.MAP_SHARED, file, c_uint64(offset))
        if at == -1:
            raise OSError(ctypes.get_errno(), f"mmap {offset:#x}")
        return Mapped(at, size)

    def own_memory(self, file, size):
        """Memory for USERPTR, and its address."""
        pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        memory = Mapped(ctypes.addressof(ctypes.c_char.from_buffer(pages)), size, pages)
        return memory, memory.address


class Mapped:
    def __init__(self, address, size, owner=None):
        self.address, self.size, self.owner = address, size, owner

    def read(self, offset, length):
        return ctypes.string_at(self.address + offset, length)

    def write(self, offset, data):
        if len(data) == 8:  # in one store, as a doorbell needs
            c_uint64.from_address(self.address + offset).value = int.from_bytes(data, "little")
        else:
            ctypes.memmove(self.address + offset, data, len(data))

    def unmap(self):
        assert SystemCalls.libc.munmap(c_uint64(self.address), c_uint64(self.size)) == 0


class Kfd:
    """A context on one GPU, ready to allocate."""

    def __init__(self, way=None, gpu=None):
        self.way = way or SystemCalls()
        self.gpu = gpu or gpus()[0]
        self.gpu_id = self.gpu["gpu_id"]
        self.file = self.way.open("/dev/kfd")
        self.render = self.way.open(f"/dev/dri/renderD{self.gpu['drm_render_minor']}")
        self.addresses = itertools.count(1 << 40, 1 << 34)
        self.call(AcquireVm(self.render, self.gpu_id))

    def call(self, argument, nested=None):
        self.way.ioctl(self.file, argument.request, argument, nested)
        return argument

    def apertures(self):
        """The gpu_id of each."""
        count = self.call(GetApertures()).num_of_nodes
        records = ctypes.create_string_buffer(56 * count)
        self.call(GetApertures(ctypes.addressof(records), count), records)
        return [gpu_id for (gpu_id,) in struct.iter_unpack("48xI4x", records.raw)]

    def available(self):
        return self.call(AvailableMemory(gpu_id=self.gpu_id)).available

    def allocate(self, size, kind, address=None, gpu_id=None):
        flags = kind | WRITABLE | (PUBLIC if kind == VRAM else 0)
        at = address or next(self.addresses)
        return self.call(AllocMemory(at, size, 0, address or 0, gpu_id or self.gpu_id, flags))

    def free(self, buffer):
        self.call(FreeMemory(buffer.handle))

    def map_to_gpu(self, buffer, *gpu_ids, request=MapMemory):
        ids = (c_uint32 * max(1, len(gpu_ids)))(*gpu_ids or [self.gpu_id])
        self.call(request(buffer.handle, ctypes.addressof(ids), len(ids)), ids)
        return buffer

    def view(self, buffer):
        return self.way.map(self.render, buffer.mmap_offset, buffer.size)

    def shared(self, size, kind):
        """Memory that both sides can reach: the CPU's view, and the GPU's address."""
        if kind == USERPTR:
            view, address = self.way.own_memory(self.file, size)
            return view, self.map_to_gpu(self.allocate(size, kind, address)).va_addr
        buffer = self.map_to_gpu(self.allocate(size, kind))
        return self.view(buffer), buffer.va_addr

    def first_event(self):
        """It brings the page that holds all events' slots."""
        page = self.map_to_gpu(self.allocate(8 * PAGE, GTT))
        return self.call(CreateEvent(page.handle)).event_id

    def wait(self, event, timeout=FOR_EVER):
        record = ctypes.create_string_buffer(struct.pack("40xI4x", event), 48)
        return self.call(WaitEvents(ctypes.addressof(record), 1, 1, timeout), record).wait_result


class Queue:
    """An AQL queue. Its control page is an amd_queue_t, followed by one amd_signal_t."""

    WRITE_INDEX, READ_INDEX, SIGNAL = 56, 128, 1024
    PACKETS = PAGE // 64

    def __init__(self, kfd, kind=GTT, priority=3):
        gpu = kfd.gpu
        self.ring, self.ring_address = kfd.shared(PAGE, kind)
        self.ring.write(0, struct.pack("H62x", 1) * self.PACKETS)  # all invalid
        self.control, self.address = kfd.shared(PAGE, kind)
        self.control.write(self.READ_INDEX + 8, struct.pack("I", self.READ_INDEX))
        saved = (gpu["cwsr_size"] + DEBUG_MEMORY[gpu["gfx_target_version"]]) * gpu["num_xcc"]
        request = CreateQueue(
            ring_base_address=self.ring_address,
            write_pointer_address=self.address + self.WRITE_INDEX,
            read_pointer_address=self.address + self.READ_INDEX,
            ring_size=PAGE,
            gpu_id=kfd.gpu_id,
            queue_type=2,
            queue_percentage=100,
            queue_priority=priority,
            eop_buffer_address=kfd.map_to_gpu(kfd.allocate(PAGE, VRAM)).va_addr,
            eop_buffer_size=PAGE,
            ctx_save_restore_address=kfd.map_to_gpu(
                kfd.allocate(saved + -saved % PAGE, GTT)
            ).va_addr,
            ctx_save_restore_size=gpu["cwsr_size"],
            ctl_stack_size=gpu["ctl_stack_size"],
        )
        self.id = kfd.call(request).queue_id
        self.slot = request.doorbell_offset % (2 * PAGE)
        self.doorbells = kfd.way.map(kfd.file, request.doorbell_offset - self.slot, 2 * PAGE)
        self.submitted = 0

    def word(self, offset):
        return int.from_bytes(self.control.read(offset, 8), "little")

    def run_barrier(self):
        """Submits one, and waits until it has lowered its signal."""
        self.control.write(self.SIGNAL, struct.pack("qq", 1, 7))  # its kind, and its value
        packet = struct.pack("H54xQ", 3, self.address + self.SIGNAL)
        at = 64 * (self.submitted % self.PACKETS)
        self.ring.write(at + 8, packet[8:])
        self.ring.write(at, packet[:8])
        self.control.write(self.WRITE_INDEX, struct.pack("Q", self.submitted + 1))
        self.doorbells.write(self.slot, struct.pack("Q", self.submitted))
        self.submitted += 1
        wait_until(lambda: self.word(self.READ_INDEX) == self.submitted, "the read index")
        wait_until(lambda: self.word(self.SIGNAL + 8) == 6, "the signal")
