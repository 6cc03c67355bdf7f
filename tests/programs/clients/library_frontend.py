"""The interface of frontends.py, through the libdevgate that $DEVGATE_LIBRARY names."""

import ctypes
import functools
import os
from ctypes import byref, c_int64, c_size_t, c_uint32, c_uint64, c_void_p

TIMEOUT_NS = 60 * 10**9
TRANSPORTS = {"ring": 1, "grpc": 2}
READ_WRITE = 2


@functools.cache
def library():
    loaded = ctypes.CDLL(os.environ["DEVGATE_LIBRARY"])
    loaded.devgate_status_rule.restype = ctypes.c_char_p
    loaded.devgate_memory_dma_address.restype = c_uint64
    return loaded


def call(name, *arguments):
    function = getattr(library(), f"devgate_{name}")
    function.restype = c_void_p
    if status := c_void_p(function(*arguments)):
        code = library().devgate_status_code(status)
        rule = library().devgate_status_rule(status).decode()
        library().devgate_status_destroy(status)
        raise OSError(code, rule)


def receive(name, *arguments, kind=c_void_p):
    """Calls a function whose last parameter is its output."""
    output = kind()
    call(name, *arguments, byref(output))
    return output


class LibraryFrontend:
    def __init__(self, path, transport, socket=None):
        socket = socket and os.fsencode(socket)
        self.platform = receive("platform_connect", socket, TRANSPORTS[transport])
        self.device = receive("device_open", self.platform, os.fsencode(path), READ_WRITE)
        self.fd = library().devgate_device_number(self.device)
        self.events = {}

    def ioctl(self, request, argument=0):
        start = (self.device, c_uint32(request))
        if not isinstance(argument, bytes):
            return receive("device_ioctl_value", *start, c_uint64(argument), kind=c_int64).value
        data = ctypes.create_string_buffer(argument, len(argument))
        rest = (data, c_size_t(len(data)), None, c_size_t(0))
        return receive("device_ioctl", *start, *rest, kind=c_int64).value

    def map(self, offset, length, write):
        """The library has no mappings: a region is checked when it is used."""
        return receive("memory_region", self.device, c_uint64(offset), c_uint64(length))

    def read(self, memory, offset, length):
        data = ctypes.create_string_buffer(length)
        call("memory_read", memory, c_uint64(offset), data, c_size_t(length))
        return data.raw

    def write(self, memory, offset, data):
        call("memory_write", memory, c_uint64(offset), data, c_size_t(len(data)))

    def buffer(self, size):
        memory = receive("memory_allocate", self.device, c_uint64(size))
        return memory, library().devgate_memory_dma_address(memory)

    def event(self):
        event = receive("event_create", self.device)
        number = library().devgate_event_number(event)
        self.events[number] = event
        return number

    def await_interrupt(self, event):
        return receive("event_wait", self.events[event], c_int64(TIMEOUT_NS), kind=c_uint64).value
