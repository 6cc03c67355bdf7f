"""Packs the test VM's initramfs: static busybox, the guest scripts and kernel modules."""

import stat
from pathlib import Path

BUSYBOX = Path("/bin/busybox")


def build(modules: list[Path]) -> bytes:
    """Returns an uncompressed archive; unpacking a compressed one is slow under emulation."""
    scripts = Path(__file__).parent
    files = [BUSYBOX, scripts / "init", scripts / "serve", *modules]
    members = [_cpio_member(file.name, file.read_bytes()) for file in files]
    return b"".join(members) + _cpio_member("TRAILER!!!", b"")


def _cpio_member(name: str, content: bytes) -> bytes:
    """Encodes an executable file, owned by root, in cpio's "newc" format."""
    terminated_name = name.encode() + b"\0"
    fields = {
        "inode": 0,
        "mode": stat.S_IFREG | 0o755,
        "uid": 0,
        "gid": 0,
        "nlink": 1,
        "mtime": 0,
        "filesize": len(content),
        "devmajor": 0,
        "devminor": 0,
        "rdevmajor": 0,
        "rdevminor": 0,
        "namesize": len(terminated_name),
        "check": 0,
    }
    header = b"070701" + b"".join(b"%08x" % value for value in fields.values())
    return _padded(header + terminated_name) + _padded(content)


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 4)
