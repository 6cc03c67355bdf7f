"""Prints /sys, /proc/driver and /dev as JSON. Given an earlier report, it reads only its files."""

import json
import os
import stat
import sys

# A sandbox has the host's own mounts of the first four, and mounts of its own at the next four.
SKIPPED = {
    *("/sys/devices/system/cpu", "/sys/devices/system/node"),
    *("/sys/kernel/mm/hugepages", "/sys/kernel/mm/transparent_hugepage"),
    *("/sys/fs/cgroup", "/dev/hugepages", "/dev/pts", "/dev/shm"),
    *("/sys/kernel/slab", "/sys/firmware"),  # These are large, and no sandbox has them.
}


def content_of(path):
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode("latin-1")
    except OSError:
        return None


def walk(folder):
    for entry in os.scandir(folder):
        path = entry.path
        if entry.is_symlink():
            report[path] = {"link": os.readlink(path)}
        elif entry.is_dir():
            report[path] = {}
            if path not in SKIPPED and os.access(path, os.R_OK):
                walk(path)
        elif wanted is not None and path not in wanted:
            report[path] = {"content": None}
        elif stat.S_ISREG((status := os.stat(path)).st_mode):
            content = content_of(path)
            size = status.st_size if content is None else None
            report[path] = {"content": content, "mode": status.st_mode, "size": size}
        else:
            report[path] = {"node": [stat.S_IFMT(status.st_mode), status.st_rdev]}


wanted = json.loads(content_of(sys.argv[1])) if sys.argv[1:] else None
report = {}
for top in ("/sys", "/proc/driver", "/dev"):
    walk(top)
sys.stdout.write(json.dumps(report))
