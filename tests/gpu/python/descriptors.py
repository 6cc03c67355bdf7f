"""Lets the suite see which devices a process holds while it uses the GPU."""

import ctypes
import os
import stat
import struct
import sys

SYS_FSTAT = 5


def report_descriptors():
    majors = []
    status = ctypes.create_string_buffer(144)
    for name in os.listdir("/proc/self/fd"):
        # libc's own call would show a proxy descriptor as its node.
        if ctypes.CDLL(None).syscall(SYS_FSTAT, int(name), status) == 0:
            mode, number = struct.unpack_from("I12xQ", status, 24)
            if stat.S_ISCHR(mode):
                majors.append(f" {os.major(number)}")
    sys.stderr.write(f"open majors:{''.join(majors)}\n")
