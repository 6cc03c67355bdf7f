"""Reads the kernel's counters for running processes."""

import time
from contextlib import suppress
from pathlib import Path


def family(pid):
    """The process and all its descendants."""
    found = [pid]
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(FileNotFoundError, ProcessLookupError):  # a thread that has just ended
            for child in children.read_text().split():
                found += family(int(child))
    return found


def name(pid):
    return Path(f"/proc/{pid}/comm").read_text().strip()


def cpu_nanoseconds(pids):
    """By pid, for those still alive. It includes threads that have ended."""
    used = {}
    for pid in pids:
        with suppress(OSError):
            used[pid] = time.clock_gettime_ns(~pid << 3 | 2)  # as clock_getcpuclockid makes it
    return used


def total(path, *keys):
    """The sum of these lines' numbers, in a file such as /proc/meminfo."""
    fields = dict(line.partition(":")[::2] for line in Path(path).read_text().splitlines())
    return sum(int(fields[key].split()[0]) for key in keys)


def mebibytes(path, *keys):
    return total(path, *keys) / 1024


def context_switches(pids):
    """By thread."""
    return {
        status: total(status, "voluntary_ctxt_switches", "nonvoluntary_ctxt_switches")
        for pid in pids
        for status in Path(f"/proc/{pid}/task").glob("*/status")
    }
