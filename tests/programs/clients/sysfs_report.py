"""Prints what a sandbox's /sys holds, and how each attempt to change it ends."""

import json
import os
from pathlib import Path


def errno_of(call, *arguments):
    try:
        call(*arguments)
    except OSError as error:
        return error.errno
    return 0


files, links, errnos = {}, {}, set()
for folder, folders, names in os.walk("/sys"):
    if folder == "/sys/devices":
        folders.remove("system")  # the host's CPUs and NUMA nodes
    if folder == "/sys/kernel":
        folders.remove("mm")
    if folder == "/sys/fs":
        folders.remove("cgroup")
    errnos.add(errno_of(os.mkdir, f"{folder}/new"))
    for path in (Path(folder, name) for name in folders + names):
        if path.is_symlink():
            links[str(path)] = str(path.resolve()) if path.exists() else None
        elif path.is_file():
            files[str(path)] = path.read_text("latin-1") if os.access(path, os.R_OK) else None
            errnos |= {errno_of(os.open, path, os.O_WRONLY), errno_of(os.chmod, path, 0o666)}
read_only = bool(os.statvfs("/sys").f_flag & os.ST_RDONLY)
print(json.dumps({"files": files, "links": links, "errnos": list(errnos), "read_only": read_only}))
