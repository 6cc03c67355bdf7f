"""Boots a real Debian kernel with VFIO devices under QEMU, and runs commands in it.

It needs no KVM, and the guest has no network. The guest's root is the host's root under a
throw-away overlay, so whatever is installed or built on the host runs there at the same path.
The guest caches those files: anything that changes after the boot belongs in `Vm.shared`.
"""

import contextlib
import os
import shutil
import socket
import subprocess
from pathlib import Path, PurePosixPath
from typing import NoReturn, Self

from . import initramfs, kernels
from .pci_function import PciFunction

KERNELS = tuple(kernels.META_PACKAGES)
EDU_ADDRESS = "0000:00:04.0"
NVME_ADDRESS = "0000:00:05.0"
NVME_BYTES = 256 << 20
NIC_ADDRESS = "0000:01:00.0"  # Its cable leads nowhere.
NIC_BRIDGE_ADDRESS = "0000:00:0b.0"
GIGANTIC_PAGES = 2  # They are 1 GiB each, and cost the host nothing until they are used.
TPU_ADDRESS = "0000:00:09.0"
TPU7X_ADDRESSES = ("0000:00:0a.0", "0000:00:0a.1")  # They share an IOMMU group.

_QEMU = "qemu-system-x86_64"
# 2 GiB lie below 4 GiB, and hold no free aligned GiB. Above are the 1 GiB pages, and room at the
# top for what the kernel allocates before it reserves them.
_MEMORY_MIB = 2048 + GIGANTIC_PAGES * 1024 + 256
_MEMORY_FILES = 16
_PROXY_COMPLAINT = "Number of fds is more than 8"  # See _split_memory.
_CPU = "qemu64,+pdpe1gb,+ssse3,+sse4.1,+sse4.2,+popcnt"  # DPDK needs SSE4.2.
_BOOT_SECONDS = 180
_REPLY_GRACE_SECONDS = 30
_TAIL_LINES = 40
_KERNEL_OPTIONS = (
    "console=ttyS0",
    "intel_iommu=on",
    # After the boot, memory is too fragmented to find them. The default size stays 2 MiB.
    "hugepagesz=1G",
    f"hugepages={GIGANTIC_PAGES}",
    # A kernel bug ends the VM at once, so that no test passes on top of it.
    "oops=panic",
    "panic=-1",
    # On a busy host the kernel's timer self-test fails and panics.
    "no_timer_check",
    # The nodes exist only for QEMU's sake: see _split_memory.
    "numa=off",
    # The rest only saves time.
    "quiet",
    "mitigations=off",
    "cryptomgr.notests",
)


class VmError(RuntimeError):
    """The guest crashed, or it or a command ran out of time."""


def unavailable() -> str | None:
    """Says why the VM cannot run on this machine, or returns None if it can."""
    needed = (_QEMU, "setpriv", str(initramfs.BUSYBOX), *kernels.PROGRAMS)
    if missing := [program for program in needed if not shutil.which(program)]:
        return f"the VM needs these programs: {', '.join(missing)}"
    if os.geteuid() != 0:
        return "the VM needs root, to show the host's files to the guest"
    return None


class Vm:
    """One boot of a kernel from KERNELS. Use it as a context manager, from one thread."""

    guest_shared = PurePosixPath("/shared")

    def __init__(self, kernel: str, workdir: Path | str, capture: bool = True) -> None:
        if kernel not in KERNELS:
            raise ValueError(f"unknown kernel {kernel!r}; choose from {', '.join(KERNELS)}")
        self.kernel = kernel
        self._workdir = Path(workdir).resolve()
        self.shared = self._workdir / "shared"
        self.nvme_image = self._workdir / "nvme.img"
        self.nic_capture = self._workdir / "nic.pcap" if capture else None  # what the NIC sends
        self.tpu = PciFunction(TPU_ADDRESS, 0x0063)
        self.tpu7x = [PciFunction(at, 0x0076, multifunction=True) for at in TPU7X_ADDRESSES]
        self._jobs = self._workdir / "jobs"
        self._initramfs = self._workdir / "initramfs.cpio"
        self._console_log = self._workdir / "console.log"
        self._qemu_log = self._workdir / "qemu.log"
        self._job_count = 0

    def __enter__(self) -> Self:
        kernel = kernels.fetch(self.kernel)
        self._prepare_workdir(kernel)
        self._channel, guest_end = socket.socketpair()
        with guest_end, self._qemu_log.open("wb") as log, contextlib.ExitStack() as sockets:
            proxies = {
                function: sockets.enter_context(function.connect()).fileno()
                for function in (self.tpu, *self.tpu7x)
            }
            command = self._qemu_command(kernel, guest_end.fileno(), proxies)
            self._qemu = subprocess.Popen(
                # The VM must not outlive a test run that is killed.
                ["setpriv", "--pdeathsig=KILL", *command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[guest_end.fileno(), *proxies.values()],
            )
        self._read_reply("the boot", _BOOT_SECONDS)
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop()

    def run(self, shell_command: str, timeout: float = 120) -> subprocess.CompletedProcess[str]:
        """Runs a command with /bin/sh as root in the guest. Death by signal N gives 128 + N.

        Background processes live on after it returns. A time-out kills the command's process
        group and raises VmError; the VM stays usable unless the guest itself has hung.
        """
        activity = f"`{shell_command}`"
        self._job_count += 1
        job = self._jobs / str(self._job_count)
        job.with_suffix(".sh").write_text(shell_command + "\n")
        try:
            self._channel.sendall(f"{job.name} {timeout}\n".encode())
        except OSError:
            self._fail(f"the VM had stopped before {activity}")
        status = self._read_reply(activity, timeout + _REPLY_GRACE_SECONDS)
        stdout = _read_text(job.with_suffix(".stdout"))
        stderr = _read_text(job.with_suffix(".stderr"))
        if status == "timeout":
            output = _tail("stdout", stdout) + _tail("stderr", stderr)
            self._fail(f"{activity} timed out after {timeout} s{output}")
        return subprocess.CompletedProcess(shell_command, int(status), stdout, stderr)

    def console(self) -> str:
        """Returns the kernel's log: errors from the boot, and all but debug lines since."""
        return _read_text(self._console_log)

    def _prepare_workdir(self, kernel: kernels.Kernel) -> None:
        self._jobs.mkdir(parents=True, exist_ok=True)
        self.shared.mkdir(exist_ok=True)
        self.shared.chmod(0o1777)  # For the guest's unprivileged users.
        self._console_log.write_bytes(b"")
        self._initramfs.write_bytes(initramfs.build(kernel.modules))
        with self.nvme_image.open("wb") as image:
            image.truncate(NVME_BYTES)

    def _qemu_command(
        self, kernel: kernels.Kernel, channel_fd: int, proxies: dict[PciFunction, int]
    ) -> list[str]:
        return [
            _QEMU,
            *("-accel", "tcg", "-machine", "q35", "-cpu", _CPU, "-smp", "1"),
            *_split_memory(),
            *("-nodefaults", "-nic", "none", "-display", "none", "-no-reboot"),
            *("-serial", f"file:{self._console_log}"),
            *("-chardev", f"socket,id=channel,fd={channel_fd}", "-serial", "chardev:channel"),
            *("-device", "intel-iommu,intremap=on,aw-bits=48"),
            # The default mask of 28 bits would keep DMA below 256 MiB.
            *("-device", "edu,addr=04.0,dma_mask=0xffffffffffff"),
            *("-drive", f"file={_escaped(self.nvme_image)},if=none,id=disk,format=raw"),
            *("-device", "nvme,addr=05.0,drive=disk,serial=test"),
            *_nic(self.nic_capture),
            *_export("host", "06.0", Path("/"), "readonly=on", "multidevs=remap"),
            *_export("shared", "07.0", self.shared),
            *_export("jobs", "08.0", self._jobs),
            *(word for function, fd in proxies.items() for word in _proxy(function, fd)),
            *("-kernel", str(kernel.vmlinux), "-initrd", str(self._initramfs)),
            *("-append", " ".join(_KERNEL_OPTIONS)),
        ]

    def _read_reply(self, activity: str, seconds: float) -> str:
        """Waits for the guest's next line. Stops the VM if none comes: a late one would mislead."""
        self._channel.settimeout(seconds)
        line = b""
        try:
            while not line.endswith(b"\n"):
                if not (received := self._channel.recv(64)):
                    raise ConnectionError
                line += received
        except BaseException as error:
            self._stop()
            if isinstance(error, TimeoutError):
                self._fail(f"the VM hung for {seconds} s during {activity}")
            if isinstance(error, ConnectionError):
                self._fail(f"the VM stopped during {activity}")
            raise
        return line.decode().strip()

    def _stop(self) -> None:
        # No shutdown is needed: the guest's writes to the shared folder are not cached.
        self._qemu.kill()
        self._qemu.wait()
        self._channel.close()

    def _fail(self, problem: str) -> NoReturn:
        lines = _read_text(self._qemu_log).splitlines()
        qemu_log = "\n".join(line for line in lines if _PROXY_COMPLAINT not in line)
        logs = _tail("console", self.console()) + _tail("QEMU", qemu_log)
        raise VmError(f"Linux {self.kernel}: {problem}{logs}") from None


def _split_memory() -> list[str]:
    """Returns the QEMU arguments for memory in more files than a proxy can send to its peer.

    Otherwise a proxy sends them at each change of the memory map, and drops QEMU's big lock to
    do so. When the guest turns on the IOMMU, QEMU 7.2 then frees a region that it is still
    using, and crashes in about one boot of five.
    """
    arguments = ["-m", str(_MEMORY_MIB)]
    for index in range(_MEMORY_FILES):
        backend = f"memory-backend-memfd,id=memory{index},size={_MEMORY_MIB // _MEMORY_FILES}M"
        arguments += ["-object", backend, "-numa", f"node,memdev=memory{index}"]
    return arguments


def _nic(capture: Path | None) -> list[str]:
    """Returns the QEMU arguments for a NIC behind a bridge, on a hub that has no other port."""
    arguments = [
        *("-netdev", "hubport,id=cable,hubid=0"),
        *("-device", "pcie-root-port,id=bridge,addr=0b.0,chassis=1"),
        *("-device", "e1000e,bus=bridge,netdev=cable,romfile="),
    ]
    if capture:
        arguments += ["-object", f"filter-dump,id=dump,netdev=cable,file={_escaped(capture)}"]
    return arguments


def _export(tag: str, slot: str, folder: Path, *options: str) -> tuple[str, ...]:
    """Returns the QEMU arguments that offer a host folder to the guest over 9p."""
    backend = ("local", f"id={tag}", f"path={_escaped(folder)}", "security_model=none", *options)
    device = f"virtio-9p-pci,addr={slot},fsdev={tag},mount_tag={tag}"
    return ("-fsdev", ",".join(backend), "-device", device)


def _proxy(function: PciFunction, fd: int) -> tuple[str, ...]:
    """Returns the QEMU arguments for a function that is served at the other end of a socket."""
    slot = function.address.rpartition(":")[2]
    multifunction = "on" if function.multifunction else "off"
    options = f"id=proxy-{slot},addr={slot},multifunction={multifunction},fd={fd}"
    return ("-device", f"x-pci-proxy-dev,{options}")


def _escaped(path: Path) -> str:
    return str(path).replace(",", ",,")


def _read_text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace")


def _tail(title: str, text: str) -> str:
    return "\n".join(["", f"--- {title} ---", *text.splitlines()[-_TAIL_LINES:]]) if text else ""
