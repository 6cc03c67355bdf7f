"""devgate-enter and the supervisor's side of a container, with bubblewrap in place of an engine."""

import contextlib
import errno
import os
import signal
import socket
import struct
import subprocess
from pathlib import Path

import grpc
import pytest
from support import AS_NOBODY, NOBODY, PYTHON, TIMEOUT, children, is_gone, wait_until

pytestmark = pytest.mark.root

ENTER = ["/dev/devgate-bin/enter", "--"]
PRELOAD = "/dev/devgate-bin/libdevgate-preload.so"
DROP = ["setpriv", "--bounding-set=-all,+setuid,+setgid", "--inh-caps=-all"]
OPEN = [PYTHON, "-c", "import os; os.open('/dev/accel0', os.O_RDWR)"]
MUSL_LOADER = Path("/lib/ld-musl-x86_64.so.1")
PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
MAX_LISTENERS = 128


class Container:
    """Like a runtime's, its init keeps root's rights until it is told to start."""

    def __init__(self, devgate, daemon, command, mounts):
        from devgate.v1 import admin_pb2

        self.devgate, self.daemon = devgate, daemon
        request = admin_pb2.CreateSandboxRequest(devices=["sim:tpu-v4"], container="test")
        self.sandbox = daemon.admin.stub.CreateSandbox(request, timeout=TIMEOUT)
        self.view = Path(self.sandbox.folder) / "view"
        self.process = subprocess.Popen(
            [
                *("bwrap", "--unshare-pid", "--unshare-net", "--as-pid-1", "--cap-add", "ALL"),
                *("--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/run"),
                *("--ro-bind", self.view / "dev/accel0", "/dev/accel0"),
                *("--ro-bind", self.view / "run", "/dev/devgate"),
                *("--perms", "0755", "--dir", "/dev/devgate-bin"),
                *("--ro-bind", devgate.stage / "tools/devgate-enter", ENTER[0]),
                *("--ro-bind", devgate.stage / "client/preload/libdevgate-preload.so", PRELOAD),
                *mounts,
                *("sh", "-c", 'echo created; read line; exec "$@"', "sh", *DROP, *ENTER, *command),
            ],
            env={"PATH": devgate.environment["PATH"]},
            cwd="/",
            text=True,
            **PIPES,
        )
        assert self.process.stdout.readline() == "created\n", self.process.stderr.read()
        self.init = children(self.process.pid)["sh"]

    def tie(self, how="container", pid=None):
        """Gives why it failed, or nothing."""
        words = [self.devgate.workload("attach"), how, self.sandbox.folder, str(pid or self.init)]
        return subprocess.run(words, capture_output=True, text=True, timeout=TIMEOUT).stdout

    def finish(self):
        stdout, stderr = self.process.communicate("\n", TIMEOUT)
        return self.process.returncode, stdout, stderr

    def start(self):
        assert self.tie() == ""
        self.process.stdin.write("\n")
        self.process.stdin.flush()
        assert self.process.stdout.readline() == "up\n", self.process.stderr.read()
        return self

    def start_exec(self, *command, before=DROP):
        join = ["nsenter", "--target", str(self.init), "--mount", "--pid", "--net"]
        environment = {"PATH": self.devgate.environment["PATH"]}
        words = [*join, *before, *ENTER, *command]
        return subprocess.Popen(words, env=environment, text=True, **PIPES)

    def exec(self, *command, **settings):
        with self.start_exec(*command, **settings) as process:
            stdout, stderr = process.communicate(timeout=TIMEOUT)
        return process.returncode, stdout, stderr

    def worker(self):
        return children(self.daemon.process.pid)["devgate-worker"]

    def await_end_of_sandbox(self):
        wait_until(lambda: not self.daemon.admin.list(), "the sandbox to end")

    def remove(self):
        with contextlib.suppress(grpc.RpcError):  # it may have ended
            self.daemon.admin.destroy(self.sandbox.id)
        if self.process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.init, signal.SIGKILL)
        with self.process:
            pass


@pytest.fixture
def create(devgate, daemon):
    made = []

    def make(*command, mounts=()):
        command = command or ("sh", "-c", "echo up; read line")
        made.append(Container(devgate, daemon, command, mounts))
        return made[-1]

    yield make
    for container in made:
        container.remove()


def listeners_of(worker):
    names = []
    for link in Path(f"/proc/{worker}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            names.append(os.readlink(link))
    return names.count("anon_inode:seccomp notify")


def test_the_first_process_maps_registers_and_does_dma_as_pid_1(devgate, create):
    container = create(devgate.stage / "tools/tpu-demo")
    assert container.tie() == ""
    code, stdout, stderr = container.finish()
    assert code == 0, stderr
    assert "as uid 0\n" in stdout and "the chip's 64 KiB came back" in stdout
    container.await_end_of_sandbox()


def test_later_processes_have_listeners_of_their_own_and_may_change_user(devgate, create):
    container = create().start()
    code, stdout, stderr = container.exec(*AS_NOBODY, devgate.stage / "tools/tpu-demo")
    assert code == 0, stderr
    assert f"as uid {NOBODY}\n" in stdout
    for workload, scenario in (("adoption", "fork"), ("lifecycle", "interrupt")):
        command = ["env", "DEVGATE_QUIET=1", devgate.workload(workload), scenario]
        assert container.exec(*command) == (0, f"ok {scenario}\n", "")
    wait_until(lambda: listeners_of(container.worker()) == 1, "their listeners to be let go")


def test_a_process_with_more_capabilities_than_the_container_gets_no_device(create):
    container = create().start()
    assert container.exec(*OPEN)[0] == 0
    assert "PermissionError" in container.exec(*OPEN, before=[])[2]


@pytest.mark.release_only
def test_listeners_are_bounded_and_their_places_are_reused(create):
    container = create().start()
    with contextlib.ExitStack() as stack:
        for _ in range(MAX_LISTENERS - 1):
            process = stack.enter_context(container.start_exec("sh", "-c", "echo up; read line"))
            assert process.stdout.readline() == "up\n"
        code, stdout, stderr = container.exec("echo", "ran")
        assert (code, stdout) == (125, "") and "too many listeners" in stderr
    wait_until(lambda: listeners_of(container.worker()) == 1, "their listeners to be let go")
    assert container.exec(*OPEN)[0] == 0


def test_exit_codes(create):
    container = create().start()
    assert container.exec("sh", "-c", "exit 7")[0] == 7
    assert container.exec("/etc/passwd")[0] == 126
    assert container.exec("no-such-program")[0] == 127
    assert container.exec() == (125, "", "devgate: usage: devgate-enter -- COMMAND...\n")


@pytest.mark.parametrize("how", [None, "watch"])
def test_nothing_runs_unless_the_container_is_attached(create, how):
    container = create("echo", "ran")
    if how:
        assert container.tie(how) == ""
    refusal = "devgate: the worker refuses this process: no container is attached\n"
    assert container.finish() == (125, "", refusal)
    if how:
        container.await_end_of_sandbox()


def test_nothing_runs_without_the_filter(create):
    container = create("echo", "ran", mounts=["--tmpfs", "/dev/devgate"])
    code, stdout, stderr = container.finish()
    assert (code, stdout) == (125, "") and "filter.bpf: No such file" in stderr


def test_only_a_listener_is_taken_for_one(create):
    container = create().start()
    ask_listener = struct.pack("IiQ256s", 6, 0, 0, b"")
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as worker, open(os.devnull) as file:
        worker.connect(str(container.view / "run/ring.sock"))
        for descriptors in ([], [file.fileno()]):
            socket.send_fds(worker, [ask_listener], descriptors)
            assert struct.unpack_from("q", worker.recv(4096)) == (-errno.EBADF,)
    assert container.exec(*OPEN)[0] == 0


@pytest.mark.parametrize("cause", ["revoked", "worker killed"])
def test_the_container_is_killed_with_its_sandbox(daemon, create, cause):
    container = create().start()
    if cause == "revoked":
        assert list(daemon.admin.destroy(container.sandbox.id)) == []
    else:
        os.kill(container.worker(), signal.SIGKILL)
    assert container.process.wait(TIMEOUT) == 128 + signal.SIGKILL
    container.await_end_of_sandbox()


def test_a_watched_process_outlives_its_sandbox(daemon, create):
    container = create()
    assert container.tie("watch") == ""
    assert list(daemon.admin.destroy(container.sandbox.id)) == []
    assert not is_gone(container.init)


def test_a_second_container_is_refused_and_the_first_goes_on(create):
    container = create().start()
    for how in ("container", "watch"):
        assert "has a container already" in container.tie(how)
    assert container.exec(*OPEN)[0] == 0


def test_a_process_without_a_pid_namespace_of_its_own_is_refused(create):
    container = create()
    assert "a pid namespace of its own" in container.tie(pid=container.process.pid)
    container.await_end_of_sandbox()
    assert container.process.poll() is None


def test_a_sandbox_that_is_not_for_a_container_takes_none(daemon, create):
    container = create()
    container.sandbox = daemon.admin.create("sim:tpu-v4")
    assert "not made for a container" in container.tie()


def test_the_library_is_preloaded_unless_that_is_turned_off(create):
    container = create().start()
    loaded = ["grep", "-q", PRELOAD, "/proc/self/maps"]
    assert container.exec(*loaded) == (0, "", "")
    assert container.exec(*loaded, before=[*DROP, "env", "DEVGATE_NO_PRELOAD=1"]) == (1, "", "")
    others = container.exec("printenv", "LD_PRELOAD", before=[*DROP, "env", "LD_PRELOAD=libm.so.6"])
    assert others[1].startswith("libm.so.6:") and others[1].endswith(PRELOAD + "\n")


def test_a_library_that_the_loader_cannot_load_is_left_out(devgate, create):
    """It asks for a later glibc than there is, as the real one does in an old image."""
    library = (devgate.stage / "client/preload/libdevgate-preload.so").read_bytes()
    too_new = devgate.scratch / "too-new.so"
    too_new.write_bytes(library.replace(b"GLIBC_2.34\0", b"GLIBC_9.99\0"))
    container = create(mounts=["--ro-bind", too_new, PRELOAD]).start()
    assert container.exec("printenv", "LD_PRELOAD") == (1, "", "")


@pytest.mark.skipif(not MUSL_LOADER.exists(), reason="needs musl")
def test_musl_passes_over_the_library_in_an_image_that_has_both(create):
    container = create().start()
    # Its loader lists what it would load for a program, preloaded libraries included.
    listing = [MUSL_LOADER, "--list", "/bin/true"]
    assert "libdevgate-preload" not in "".join(container.exec(*listing)[1:])
    plainly = container.exec("env", f"LD_PRELOAD={PRELOAD}", *listing)
    assert "libdevgate-preload" in "".join(plainly[1:])
