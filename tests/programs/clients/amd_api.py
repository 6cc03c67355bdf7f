"""Drives an AMD GPU through gRPC or the client library's ring, and prints JSON."""

import ctypes
import json
import os
import sys
from ctypes import c_int64, c_size_t, c_uint32, c_uint64, c_void_p

import amd_kfd as k
import library_frontend
from amd_kfd import GIB, PAGE, Kfd, Queue, wait_until
from amd_raw import outcome


class Span:
    """Part of a file or a buffer, reached by Read and Write."""

    def __init__(self, frontend, handle, start=0):
        self.frontend, self.handle, self.start = frontend, handle, start

    def read(self, offset, length):
        return self.frontend.read(self.handle, self.start + offset, length)

    def write(self, offset, data):
        self.frontend.write(self.handle, self.start + offset, data)


class Grpc:
    """One connection, with the interface of SystemCalls."""

    def __init__(self):
        import frontends

        self.frontend = frontends.GrpcFrontend("/dev/kfd")

    def open(self, path):
        return self.frontend.call("Open", path=path, access=library_frontend.READ_WRITE).handle

    def ioctl(self, file, request, argument, nested=None):
        places = [] if nested is None else [nested]
        buffers = [{"address": ctypes.addressof(each), "data": bytes(each)} for each in places]
        fields = {"request": request, "data": bytes(argument), "nested": buffers}
        answer = self.frontend.call("Ioctl", handle=file, **fields)
        for place, result in zip([argument, *places], [answer, *answer.nested], strict=True):
            ctypes.memmove(ctypes.byref(place), result.data, len(result.data))

    def map(self, file, offset, size):
        return Span(self.frontend, file, offset)

    def own_memory(self, file, size):
        handle, address = self.frontend.buffer(size)
        return Span(self.frontend, handle), address

    def close(self):
        self.frontend.channel.close()


class Ring:
    """The same, through libdevgate."""

    def __init__(self):
        self.frontend = library_frontend.LibraryFrontend("/dev/kfd", "ring")
        self.files = {self.frontend.fd: self.frontend.device}

    def open(self, path):
        device = library_frontend.receive(
            "device_open", self.frontend.platform, os.fsencode(path), library_frontend.READ_WRITE
        )
        number = library_frontend.library().devgate_device_number(device)
        self.files[number] = device
        return number

    def ioctl(self, file, request, argument, nested=None):
        listed = (c_uint64 * 2)()
        if nested is not None:
            listed[:] = ctypes.addressof(nested), ctypes.sizeof(nested)
        data = (ctypes.byref(argument), c_size_t(ctypes.sizeof(argument)))
        rest = (listed, c_size_t(nested is not None))
        start = (self.files[file], c_uint32(request))
        library_frontend.receive("device_ioctl", *start, *data, *rest, kind=c_int64)

    def map(self, file, offset, size):
        place = (self.files[file], c_uint64(offset), c_uint64(size))
        return Span(self.frontend, library_frontend.receive("memory_region", *place, kind=c_void_p))

    def own_memory(self, file, size):
        memory, address = self.frontend.buffer(size)
        return Span(self.frontend, memory), address

    def close(self):
        for device in self.files.values():
            library_frontend.library().devgate_device_destroy(device)
        library_frontend.library().devgate_platform_destroy(self.frontend.platform)


def opening(connect):
    return outcome(connect)


def barriers(connect):
    kfd = Kfd(connect())
    seen = {"gfx": kfd.gpu["gfx_target_version"], "apertures": kfd.apertures() == [kfd.gpu_id]}
    for name, kind in (("userptr", k.USERPTR), ("gtt", k.GTT), ("vram", k.VRAM)):
        queue = Queue(kfd, kind)
        queue.run_barrier()
        queue.run_barrier()
        seen[name] = queue.word(queue.READ_INDEX)
    return seen


def clients(connect):
    """Two connections of one process, under a quota of 4 GiB."""
    first, second = Kfd(connect()), Kfd(connect())
    buffer = first.allocate(3 * GIB, k.VRAM)
    seen = {
        "free": outcome(second.free, buffer),
        "read": outcome(second.view(buffer).read, 0, PAGE),
        "allocate": outcome(second.allocate, 2 * GIB, k.VRAM),
    }
    first.way.close()
    wait_until(lambda: second.available() == 4 * GIB, "the quota to return")
    return seen | {"afterwards": outcome(second.allocate, 2 * GIB, k.VRAM)}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]]({"grpc": Grpc, "ring": Ring}[sys.argv[2]])))
