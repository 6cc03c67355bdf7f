"""Lets the suite see which devices a process holds while it uses the GPU."""

import os
import stat
import sys
from contextlib import suppress


def report_descriptors():
    majors = []
    for name in os.listdir("/proc/self/fd"):
        with suppress(FileNotFoundError):
            status = os.stat(f"/proc/self/fd/{name}")
            if stat.S_ISCHR(status.st_mode):
                majors.append(f" {os.major(status.st_rdev)}")
    sys.stderr.write(f"open majors:{''.join(majors)}\n")
