"""Fetches Debian's kernels and caches the parts that the test VM boots."""

import fcntl
import hashlib
import lzma
import os
import re
import struct
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

META_PACKAGES = {"6.1": "linux-image-amd64", "6.12": "linux-image-6.12-amd64"}
PROGRAMS = ("apt-cache", "apt-get", "dpkg-deb", "zstd")

# Their dependencies are added, and those that a kernel has built in are left out.
_MODULES = (
    *("virtio_pci", "9pnet_virtio", "9p", "overlay"),
    *("loop", "vgem", "vfio_iommu_type1", "vfio_pci"),
)


@dataclass(frozen=True)
class Kernel:
    vmlinux: Path
    modules: list[Path]  # In load order.


def fetch(version: str) -> Kernel:
    """Returns the cached kernel of this series, downloading it on first use."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "devgate" / "vm"
    # An entry holds only the modules listed above, so a new list needs a new entry.
    digest = hashlib.sha256(" ".join(_MODULES).encode()).hexdigest()[:8]
    entry = cache / f"{version}-{digest}"
    if not entry.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / f"{version}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not entry.exists():
                _fill_entry(entry, META_PACKAGES[version])
    return Kernel(entry / "vmlinux", sorted(entry.glob("*.ko")))


def _fill_entry(entry: Path, meta_package: str) -> None:
    with tempfile.TemporaryDirectory(dir=entry.parent, prefix="partial-") as folder:
        tree = _download_and_unpack(meta_package, Path(folder))
        staged = Path(folder) / "entry"
        staged.mkdir()
        (vmlinuz,) = tree.glob("boot/vmlinuz-*")
        (staged / "vmlinux").write_bytes(_extract_elf(vmlinuz.read_bytes()))
        for position, (name, code) in enumerate(_modules_in_load_order(tree).items()):
            (staged / f"{position:02}-{name}.ko").write_bytes(code)
        staged.rename(entry)  # An interrupted run must never leave half an entry.


def _download_and_unpack(meta_package: str, folder: Path) -> Path:
    dependencies = _output_of("apt-cache", "depends", meta_package).decode()
    package = re.search(r"Depends: (linux-image-\S+)", dependencies)
    if not package:
        raise RuntimeError(f"apt knows no kernel for {meta_package}; run apt-get update")
    _output_of("apt-get", "download", package[1], cwd=folder)
    (archive,) = folder.glob("*.deb")
    _output_of("dpkg-deb", "--extract", archive, folder / "tree")
    return folder / "tree"


def _extract_elf(vmlinuz: bytes) -> bytes:
    """Decompresses the kernel here, because doing it under emulation costs seconds a boot."""
    setup_sectors = vmlinuz[0x1F1]
    offset, length = struct.unpack_from("<II", vmlinuz, 0x248)
    start = (setup_sectors + 1) * 512 + offset
    payload = vmlinuz[start : start + length - 4]  # The last word is the unpacked size.
    if payload.startswith(b"\xfd7zXZ"):
        return lzma.decompress(payload)
    return _output_of("zstd", "--decompress", "--stdout", input=payload)


def _modules_in_load_order(tree: Path) -> dict[str, bytes]:
    (builtin_list,) = tree.rglob("modules.builtin")
    builtin = {_module_name(line) for line in builtin_list.read_text().split()}
    files = {_module_name(path.name): path for path in builtin_list.parent.rglob("*.ko*")}
    ordered: dict[str, bytes] = {}

    def add(name: str) -> None:
        if name in builtin or name in ordered:
            return
        code = files[name].read_bytes()
        if files[name].suffix == ".xz":
            code = lzma.decompress(code)
        # Reading the .modinfo string saves running depmod over thousands of modules.
        for dependencies in re.findall(rb"\0depends=([\w,-]+)\0", code):
            for dependency in dependencies.decode().split(","):
                add(_module_name(dependency))
        ordered[name] = code

    for name in _MODULES:
        add(name)
    return ordered


def _module_name(path: str) -> str:
    return Path(path).name.partition(".")[0].replace("-", "_")


def _output_of(*command: str | Path, **options) -> bytes:
    result = subprocess.run(command, capture_output=True, check=False, **options)
    if result.returncode != 0:
        shown = " ".join(map(str, command))
        raise RuntimeError(f"{shown} failed:\n{result.stderr.decode(errors='replace')}")
    return result.stdout
