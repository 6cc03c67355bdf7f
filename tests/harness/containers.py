"""Container runtimes and engines for the tests, kept apart from the host's."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest
from support import TIMEOUT, assert_no_sanitizer_report, wait_until

PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
UNIFIED = "/sys/fs/cgroup/unified"
TPU = {"devgate.devices": "sim:tpu-v4"}
# Docker's, which include podman's.
CAPABILITIES = [
    f"CAP_{name}"
    for name in (
        *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_RAW"),
        *("NET_BIND_SERVICE", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
    )
]


def needs(*programs):
    missing = [name for name in programs if not shutil.which(name, path=PATH)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


def make_root(folder, stage):
    """A root filesystem with no libc."""
    (folder / "bin").mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), folder / "bin")
    for name in ("sh", "cat", "cut", "echo", "env", "id", "ls", "mknod", "sleep", "true"):
        (folder / "bin" / name).symlink_to("busybox")
    for program in ("tools/tpu-demo", "tests/programs/workloads/raw_calls"):
        shutil.copy(stage / program, folder / "bin")
    return folder


def add_libraries(root, *programs):
    for program in programs:
        for library in re.findall(
            r"(/\S+) \(0x", subprocess.check_output(["ldd", program], text=True)
        ):
            (root / library[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(library, root / library[1:])


def add_library_client(root, stage):
    """Gives the command, which is a program that uses libdevgate."""
    program = stage / "tests/programs/library/plain_c"
    shutil.copy(program, root / "bin")
    add_libraries(root, program, stage / "client/libdevgate.so")
    (root / "lib").mkdir(exist_ok=True)
    for library in (stage / "client").glob("libdevgate.so*"):
        shutil.copy(library, root / "lib")
    return "plain_c"


class Machine:
    """Namespaces with no network, in which whatever an engine keeps outside its root is our own."""

    def __init__(self, devgate):
        self.devgate = devgate
        self.cgroup = f"devgate-test-{uuid.uuid4().hex[:12]}"
        script = "for at in /run /var/lib /var/cache /dev/shm; do mount -t tmpfs none $at; done"
        if os.path.ismount(UNIFIED):  # crun refuses a mix of cgroup versions
            script += f"; umount {UNIFIED}"
        self.holder = subprocess.Popen(
            ["unshare", "--mount", "--net", "sh", "-ec", f"{script}; echo ready; read line"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.holder.stdout.readline() == b"ready\n"

    def start(self, *words, **streams):
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
        words = ["nsenter", f"--target={self.holder.pid}", "--mount", "--net", *words]
        environment = self.devgate.environment | {"PATH": PATH}
        return subprocess.Popen(words, env=environment, text=True, **streams)

    def run(self, *words, stdin=""):
        """Its output goes to files, since a container that it leaves running would hold a pipe."""
        name = self.devgate.scratch / uuid.uuid4().hex
        out, err = name.with_suffix(".out"), name.with_suffix(".err")
        with (
            out.open("w") as stdout,
            err.open("w") as stderr,
            self.start(*words, stdout=stdout, stderr=stderr) as process,
        ):
            try:
                process.communicate(stdin, timeout=TIMEOUT)
            finally:
                process.kill()
        assert_no_sanitizer_report(err.read_text().replace("OCI runtime error:", ""))
        return subprocess.CompletedProcess(
            words, process.returncode, out.read_text(), err.read_text()
        )

    def wrapper(self, runtime, *flags):
        """A program for an engine, which passes on neither our flags nor our environment."""
        words = [
            self.devgate.stage / "tools/devgate-runtime",
            f"--devgate-runtime={shutil.which(runtime, path=PATH)}",
            f"--devgate-socket={self.devgate.socket}",
            *flags,
        ]
        path = self.devgate.file(
            "bin/guarded", f'#!/bin/sh\nexec {" ".join(map(str, words))} "$@"\n'
        )
        path.chmod(0o755)
        return path

    def close(self):
        self.holder.communicate(b"\n")

        def remove_cgroups():
            top = Path("/sys/fs/cgroup")
            ours = [*top.glob(self.cgroup), *top.glob(f"*/{self.cgroup}")]
            for folder in ours:
                for child in sorted(folder.glob("**/"), reverse=True):
                    with contextlib.suppress(OSError):
                        child.rmdir()
            return not ours

        wait_until(remove_cgroups, "the containers' cgroups to empty")


def succeed(result):
    assert result.returncode == 0, result.stderr
    return result.stdout


def cause(result):
    assert result.returncode != 0, result.stdout
    return result.stderr


def await_release(daemon):
    wait_until(lambda: not daemon.admin.list(), "the lease to end")


def basic_spec():
    """A container that asks for a TPU. It has no command yet."""
    return {
        "ociVersion": "1.0.2",
        "root": {"path": "root"},
        "annotations": dict(TPU),
        "process": {
            "user": {"uid": 0, "gid": 0},
            "cwd": "/",
            "env": ["PATH=/bin"],
            "capabilities": {
                kind: list(CAPABILITIES) for kind in ("bounding", "effective", "permitted")
            },
        },
        "mounts": [
            {"destination": "/proc", "type": "proc", "source": "proc"},
            {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
            {"destination": "/sys", "type": "sysfs", "source": "sysfs", "options": ["ro"]},
            {
                "destination": "/sys/fs/cgroup",
                "type": "cgroup",
                "source": "none",
                "options": ["ro"],
            },
        ],
        "linux": {
            "namespaces": [{"type": kind} for kind in ("pid", "mount", "ipc", "network")],
            "resources": {"devices": [{"allow": False, "access": "rwm"}]},
            "readonlyPaths": ["/proc/sys"],
        },
    }


class Runtime:
    """devgate-runtime over runc or crun, with a bundle."""

    def __init__(self, devgate, name):
        self.name = name
        self.bundle = devgate.scratch / "bundle"
        self.root = make_root(self.bundle / "root", devgate.stage)
        self.machine = Machine(devgate)
        self.program = self.machine.wrapper(name)
        self.spec = basic_spec()

    def __call__(self, *words, **settings):
        return self.machine.run(self.program, *words, **settings)

    def unwrapped(self, *words):
        return self.machine.run(self.name, *words)

    def words(self, verb, command, name="one"):
        self.spec["process"]["args"] = list(command)
        self.spec["linux"]["cgroupsPath"] = f"/{self.machine.cgroup}/{name}"
        (self.bundle / "config.json").write_text(json.dumps(self.spec))
        return [*verb.split(), "--bundle", self.bundle, name]

    def run(self, *command, name="one"):
        return self(*self.words("run", command, name))

    def leave_running(self, name="one"):
        succeed(self(*self.words("run --detach", ["sleep", "1000"], name)))

    def state(self, name="one"):
        return json.loads(succeed(self("state", name)))

    def close(self):
        for name in self.unwrapped("list", "--quiet").stdout.split():
            self.unwrapped("delete", "--force", name)
        self.machine.close()


class Podman:
    """With the image `base`, over runc or crun and, if `wrapped`, devgate-runtime."""

    def __init__(self, devgate, real="runc", wrapped=True, machine=None):
        self.machine = machine or Machine(devgate)
        self.runtime = self.machine.wrapper(real) if wrapped else shutil.which(real, path=PATH)
        self.root = make_root(devgate.scratch / "root", devgate.stage)
        self.archive = devgate.scratch / "root.tar"

    def __enter__(self):
        subprocess.run(["tar", "-C", self.root, "-cf", self.archive, "."], check=True)
        succeed(self("import", self.archive, "base"))
        return self

    def __exit__(self, *failure):
        self("rm", "--all", "--force", "--time=0")
        self.machine.close()

    def __call__(self, *words):
        settings = ["--storage-driver=vfs", "--cgroup-manager=cgroupfs", "--events-backend=none"]
        return self.machine.run("podman", *settings, f"--runtime={self.runtime}", *words)

    def run(self, *words):
        # Its own limits can be above the host's, or need a controller that is not there.
        limits = ["--ulimit=nofile=4096:4096", "--ulimit=nproc=4096:4096", "--pids-limit=0"]
        place = ["--network=none", "--pull=never"]
        if "--cgroups=disabled" not in words:
            place.append(f"--cgroup-parent=/{self.machine.cgroup}")
        return self("run", *limits, *place, *words)
