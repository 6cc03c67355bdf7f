"""The host's GPU, the suite's folders, and how a command is started natively or in a sandbox."""

import fcntl
import os
import pwd
import shutil
import socket
import stat
import struct
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

NATIVE, GATED = "native", "gated"
SOURCES = Path(__file__).parent
USER = pwd.getpwnam("nobody")
# Timeouts shrink to fit, so that a run in which everything hangs still ends within 8 minutes.
TIME_LIMIT = 440


class Failure(Exception):
    """A result that is reported, after which the suite goes on."""


@dataclass(frozen=True)
class Gpu:
    address: str
    uuid: str
    node: str


def first_gpu():
    """The GPU with the lowest address, which is the one that `--device nvidia` takes."""
    for file in sorted(Path("/proc/driver/nvidia/gpus").glob("*/information")):
        pairs = (line.partition(":") for line in file.read_text().splitlines())
        fields = {name: value.strip() for name, _, value in pairs}
        return Gpu(file.parent.name, fields["GPU UUID"], f"/dev/nvidia{fields['Device Minor']}")
    raise Failure("there is no GPU in /proc/driver/nvidia/gpus")


def nvidia_majors():
    characters = Path("/proc/devices").read_text().partition("Block devices")[0]
    return {line.split()[0] for line in characters.splitlines() if "nvidia" in line}


def raise_loopback():
    """tools/test-gpu starts the suite in a new network namespace, where NCCL needs `lo`."""
    set_flags, up = 0x8914, 1
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, set_flags, struct.pack("16sH22x", b"lo", up))


class Rig:
    def __init__(self, options, work, logs):
        self.options, self.work, self.logs = options, work, logs
        self.deadline = time.monotonic() + TIME_LIMIT
        self.gpu = first_gpu()
        self.majors = nvidia_majors()
        # Sandboxes run copies, since their user may have no path to the originals.
        work.chmod(0o755)
        self.scripts = shutil.copytree(SOURCES / "python", work / "python")
        self.programs = options.programs
        if (self.programs / "libdevgate-preload.so").exists():
            self.programs = shutil.copytree(self.programs, work / "programs", symlinks=True)
        self.devgate = self.programs / "devgate"
        self.cuda_program = work / "cuda-cases"
        self.environment = os.environ | {
            "PATH": f"{self.programs}:{os.environ['PATH']}",
            "PYTHONUNBUFFERED": "1",
        }
        # It would hide the lines that the suite looks for.
        self.environment.pop("DEVGATE_QUIET", None)

    def seconds(self, wanted):
        left = int(self.deadline - time.monotonic())
        if left < 1:
            raise Failure("not run: the suite is out of time")
        return min(wanted, left)

    def output_of(self, *command, seconds=30, check=True):
        """Runs one of the host's own commands as root."""
        try:
            done = subprocess.run(
                command,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=self.seconds(seconds),
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise Failure(str(error)) from None
        if check and done.returncode != 0:
            raise Failure(f"{command[0]} exited with {done.returncode}\n{done.stdout}{done.stderr}")
        return done.stdout

    def compile_cuda(self):
        def nvcc(*arguments):
            self.output_of("nvcc", "-O2", "-std=c++17", "-arch=native", *arguments, seconds=90)

        sources = sorted((SOURCES / "cuda").glob("*.cu"))
        objects = [self.work / f"{source.stem}.o" for source in sources]
        with ThreadPoolExecutor(len(sources)) as pool:
            list(pool.map(lambda source, made: nvcc("-c", source, "-o", made), sources, objects))
        nvcc(*objects, "-ldl", "-o", self.cuda_program)

    def home(self, name, side):
        """Each run gets an empty folder, so that neither side finds the other's compiled code."""
        folder = self.work / side / name
        folder.mkdir(parents=True)
        os.chown(folder, USER.pw_uid, USER.pw_gid)
        return folder

    def settings(self, home):
        """The start of a command that gives a workload its environment."""
        caches = ("XDG_CACHE_HOME", "CUDA_CACHE_PATH", "CUPY_CACHE_DIR", "TRITON_CACHE_DIR")
        return [
            "env",
            f"HOME={home}",
            f"TMPDIR={home}",
            *(f"{name}={home}/{name.lower()}" for name in (*caches, "TORCHINDUCTOR_CACHE_DIR")),
            # Many cases share the host and the GPU.
            "OMP_NUM_THREADS=2",
            "TORCHINDUCTOR_COMPILE_THREADS=2",
            "XLA_PYTHON_CLIENT_PREALLOCATE=false",
            "JAX_PLATFORMS=cuda",
        ]

    def audit_log(self, name):
        return self.logs / f"{name}.audit.jsonl"

    def start_native(self, command, as_root=False, **streams):
        """Runs as the sandboxes' user too, unless the GPU's nodes are closed to that user."""
        nodes = map(Path, (self.gpu.node, "/dev/nvidiactl", "/dev/nvidia-uvm"))
        user = {}
        if not as_root and all(n.exists() and n.stat().st_mode & stat.S_IWOTH for n in nodes):
            user = {"user": USER.pw_uid, "group": USER.pw_gid, "extra_groups": []}
        environment = self.environment | {"CUDA_VISIBLE_DEVICES": self.gpu.uuid}
        return subprocess.Popen(command, cwd=self.work, env=environment, **user, **streams)

    def start_gated(self, name, command, homes, device=None, **streams):
        run = [self.devgate, "run", "--no-daemon", "--device", device or self.options.device]
        run += ["--user", str(USER.pw_uid), "--audit", self.audit_log(name)]
        # The host's Python and CUDA may lie anywhere, and both sides must find the same.
        environment = {k: v for k, v in self.environment.items() if k != "CUDA_VISIBLE_DEVICES"}
        run += ["--env", *environment, "--readable", "/", self.work]
        run += ["--writable", *homes, *self.options.run_option]
        return subprocess.Popen([*run, "--", *command], cwd=self.work, env=environment, **streams)


def finish(process, seconds):
    """Returns the process's exit status, or None if it had to be killed."""
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        process.kill()
        return None
