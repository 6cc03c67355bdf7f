"""Sandboxes that a root daemon makes for a user who is not root, and starts for them."""

import contextlib
import errno
import json
import os
import signal
import stat
import subprocess
from pathlib import Path

import pytest
from support import PYTHON, TIMEOUT, children, is_gone, tracers_of, wait_until

pytestmark = pytest.mark.root

CALLER, STRANGER = 61001, 61002
CONFIG = f"""version = 1
tenant.ours = {{ users = [{CALLER}], devices = ["sim:tpu-v4", "sim:mi210"] }}
tenant.theirs = {{ users = [{STRANGER}], devices = ["sim:tpu-v4"] }}
"""

# Prints what the user can do with each path.
RIGHTS = """if True:
    import os, sys
    for path in sys.argv[1:]:
        modes = {"r": os.R_OK, "w": os.W_OK}
        print("".join(letter for letter, mode in modes.items() if os.access(path, mode)))
"""


def as_user(uid, gid=None):
    return ["setpriv", f"--reuid={uid}", f"--regid={gid or uid}", "--clear-groups"]


def output_as(uid, *command, gid=None):
    words = [*as_user(uid, gid), *command]
    return subprocess.check_output(words, cwd="/", text=True, timeout=TIMEOUT)


class Caller:
    def __init__(self, devgate, daemon):
        self.devgate, self.daemon = devgate, daemon
        self.prefix = []

    def start(self, *command, device="sim:tpu-v4", options=()):
        stage = self.devgate.stage
        words = [*self.prefix, *as_user(CALLER), stage / "tools/devgate", "run", "--device", device]
        words += ["--readable", stage, *options, "--", *command]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(words, env=self.devgate.environment, text=True, cwd="/", **pipes)

    def run(self, *command, **settings):
        with self.start(*command, **settings) as process:
            stdout, stderr = process.communicate(timeout=TIMEOUT)
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def python(self, script, *arguments):
        path = f"import sys; sys.path.insert(0, '{self.devgate.stage}/clients')\n"
        return output_as(CALLER, PYTHON, "-c", path + script, *arguments)

    def lease(self):
        """A sandbox with no launcher."""
        self.python(
            "import frontends; frontends.Admin(sys.argv[1]).create('sim:tpu-v4')",
            self.devgate.socket,
        )
        [sandbox] = self.daemon.admin.list()
        return sandbox


@pytest.fixture
def caller(devgate, start_daemon):
    return Caller(devgate, start_daemon("--config", devgate.file("config.toml", CONFIG)))


def test_a_dynamic_program_uses_registers_dma_and_interrupts(caller):
    script = (
        "import frontends, tpu\n"
        "tpu.Tpu(frontends.NodeFrontend('/dev/accel0')).check_dma_and_interrupt()"
    )
    result = caller.run("env", f"PYTHONPATH={caller.devgate.stage}/clients", PYTHON, "-c", script)
    assert (result.returncode, result.stderr) == (0, "")
    wait_until(lambda: not caller.daemon.admin.list(), "the sandbox to end")


def test_memory_that_a_guard_lends_is_still_mapped(devgate, caller):
    client = [PYTHON, "-S", devgate.stage / "clients/amd_raw.py", "fork"]
    result = caller.run(*client, device="sim:mi210", options=["--no-preload"])
    assert json.loads(result.stdout)["own queue"] == "ok", result.stderr


def test_device_memory_is_mapped_directly_even_in_a_static_program(devgate, caller):
    script = """if True:
        import mmap, os
        window = mmap.mmap(os.open("/dev/accel0", os.O_RDWR), 4096, offset=0x10000000)
        print("devgate-model" in open("/proc/self/maps").read())
    """
    assert caller.run(PYTHON, "-c", script).stdout == "True\n"
    result = caller.run(devgate.stage / "tools/tpu-demo")
    assert result.returncode == 0 and f"as uid {CALLER}\n" in result.stdout, result.stderr


def test_the_users_other_processes_get_nothing_from_the_sandbox(devgate, caller):
    """test_identity.py has the control."""
    with caller.start("sh", "-c", "echo up; read line") as process:
        assert process.stdout.readline() == "up\n", process.stderr.read()
        _, tracer = tracers_of(children(caller.daemon.process.pid)["devgate-escort"])
        space = os.readlink(f"/proc/{tracer}/ns/user")
        victims = []
        for link in Path("/proc").glob("[0-9]*/ns/user"):
            with contextlib.suppress(OSError):
                victims += [link.parts[2]] * (os.readlink(link) == space)
        assert len(victims) == 4  # init's parent, init, the tracer and the shell
        for victim in victims:
            assert output_as(CALLER, PYTHON, devgate.stage / "clients/same_user.py", victim) == "\n"
        [sandbox] = caller.daemon.admin.list()
        view = list(Path(sandbox.folder, "view").glob("*/[agr]*"))
        assert len(view) > 2 and output_as(CALLER, PYTHON, "-c", RIGHTS, *view).strip() == ""
        assert process.communicate("\n") == ("", "")


def test_the_command_is_started_as_the_users_own_child_would_be(devgate, caller):
    out = devgate.scratch / "out"
    out.mkdir()
    os.chown(out, CALLER, CALLER)
    script = "id -G; umask; ulimit -n; nice; nproc; echo $SET; pwd; touch made; cat; exit 7"
    words = ["prlimit", "--nofile=321", "nice", "-n", "3", "taskset", "-c"]
    words += [str(min(os.sched_getaffinity(0))), *as_user(CALLER)[:-1], "--groups=61009"]
    words += [devgate.stage / "tools/devgate", "run", "--device", "sim:tpu-v4", "--writable", "."]
    result = subprocess.run(
        [*words, "--env", "SET=a b", "--", "sh", "-c", script],
        **{"cwd": out, "env": devgate.environment, "umask": 0o027, "input": "typed"},
        **{"capture_output": True, "text": True, "timeout": TIMEOUT},
    )
    nice = min(os.nice(0) + 3, 19)
    assert result.stdout == f"{CALLER} 61009\n0027\n321\n{nice}\n1\na b\n{out}\ntyped", (
        result.stderr
    )
    assert result.returncode == 7
    assert ((out / "made").stat().st_uid, (out / "made").stat().st_gid) == (CALLER, CALLER)


def test_the_command_stays_in_the_users_cgroup_network_and_mounts(devgate, caller):
    top = Path("/sys/fs/cgroup")
    cgroup = (top / "pids" if (top / "pids").exists() else top) / devgate.scratch.name
    (devgate.scratch / "own").mkdir()
    script = f"echo 0 >{cgroup}/cgroup.procs; mount -t tmpfs none {devgate.scratch}/own; "
    script += f'echo mounted >{devgate.scratch}/own/file; readlink /proc/self/ns/net; exec "$@"'
    caller.prefix = ["unshare", "--mount", "--net", "sh", "-ec", script, "sh"]
    inside = f"readlink /proc/self/ns/net; cat {devgate.scratch}/own/file; read line"
    cgroup.mkdir()
    try:
        options = ["--network", "--readable", devgate.scratch / "own"]
        with caller.start("sh", "-c", inside, options=options) as process:
            outer, inner, text = (process.stdout.readline() for _ in range(3))
            assert (inner, text) == (outer, "mounted\n"), process.stderr.read()
            members = (cgroup / "cgroup.procs").read_text().split()
            assert "sh\n" in [Path(f"/proc/{pid}/comm").read_text() for pid in members]
            process.communicate("\n")
    finally:
        wait_until(lambda: not (cgroup / "cgroup.procs").read_text(), "the cgroup to empty")
        cgroup.rmdir()


def test_a_file_over_the_sysctl_does_not_allow_user_namespaces(devgate, caller):
    decoy = devgate.file("decoy", "")
    decoy.chmod(0o666)
    script = f"mount --bind {decoy} /proc/sys/user/max_user_namespaces; "
    script += 'mount -t proc none /mnt; exec "$@"'
    caller.prefix = ["unshare", "--mount", "sh", "-ec", script, "sh"]
    assert "unshare failed" in caller.run("unshare", "--user", "true").stderr


def test_root_opens_no_path_for_the_user(devgate, caller):
    """With a request of their own making, since `devgate run` would find the path closed itself."""
    secret = devgate.file("closed/secret", "root's")
    secret.parent.chmod(0o700)
    script = """if True:
        import frontends, os, socket
        from devgate.v1 import admin_pb2
        asked = admin_pb2.CreateSandboxRequest(devices=["sim:tpu-v4"], will_launch=True)
        launcher = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        sandbox = frontends.Admin(sys.argv[1]).stub.CreateSandbox(asked)
        launcher.connect(sandbox.folder + "/launch.sock")
        options = os.memfd_create("options")
        os.pwrite(options, f"ccat\\0c{sys.argv[2]}\\0d/\\0r{sys.argv[2]}\\0".encode(), 0)
        for descriptor in (0, 1, 2, options):
            socket.send_fds(launcher, [bytes(4)], [descriptor])
        answer, held, *_ = socket.recv_fds(launcher, 4096, 1)
        if held: os.read(held[0], 1)
        print(answer.strip(bytes(1)).decode())
    """
    assert caller.python(script, devgate.socket, secret) == f"{secret}: Permission denied\n"
    secret.parent.chmod(0o755)
    assert caller.python(script, devgate.socket, secret) == "root's\n"


def test_signals_reach_the_command_and_its_sandbox_ends_with_the_users_process(caller):
    with caller.start("sh", "-c", "trap 'echo caught' USR1; echo up; read line; read line") as run:
        assert run.stdout.readline() == "up\n", run.stderr.read()
        run.send_signal(signal.SIGUSR1)
        assert run.stdout.readline() == "caught\n"
        run.kill()
        wait_until(lambda: not caller.daemon.admin.list(), "the sandbox to end")


def test_the_caller_reads_its_folder_and_writes_nothing_but_its_sockets(caller):
    folder = Path(caller.lease().folder)
    paths = [folder.parent, folder, *(p for p in folder.rglob("*") if not p.is_symlink())]
    found = output_as(CALLER, PYTHON, "-c", RIGHTS, *paths).splitlines()
    rights = dict(zip(paths, found, strict=True))
    assert {path.name for path, may in rights.items() if "w" in may} == {
        *("caller.sock", "gate.sock", "ring.sock", "trace.sock"),
        "accel0",  # a placeholder, which names no device
    }
    readable = {path.name for path, may in rights.items() if may and path.parent == folder}
    assert readable == {
        *("caller.sock", "trace.sock", "counters", "filter.bpf", "live-folders", "view"),
        *("record", "record.spare"),
    }
    assert rights[folder] == rights[folder.parent] == ""
    placeholder = (folder / "view/dev/accel0").stat()
    assert stat.S_ISCHR(placeholder.st_mode) and placeholder.st_rdev == 0

    # Not even in the caller's group.
    assert output_as(STRANGER, PYTHON, "-c", RIGHTS, *paths, gid=CALLER).strip() == ""


def test_the_caller_cannot_reach_a_sandbox_of_roots(caller):
    caller.lease()
    folder = Path(caller.daemon.admin.create("sim:tpu-v4").folder)
    paths = [folder, *(p for p in folder.rglob("*") if not p.is_symlink())]
    assert output_as(CALLER, PYTHON, "-c", RIGHTS, *paths).strip() == ""


def test_the_api_alone_works_across_a_restart_of_the_daemon(devgate, caller, start_daemon):
    sandbox = caller.lease()
    caller.daemon.kill()
    start_daemon("--config", devgate.scratch / "config.toml")
    script = """if True:
        import frontends
        frontend = frontends.GrpcFrontend("/dev/accel0", sys.argv[1])
        memory = frontend.map(0x10a00000, 4096, True)
        frontend.write(memory, 0, b"kept")
        print(frontend.read(memory, 0, 4))
    """
    assert caller.python(script, sandbox.gate_socket) == "b'kept'\n"


@contextlib.contextmanager
def init_of(*identity):
    """The first process of a pid namespace that root made."""
    words = ["unshare", "--pid", "--fork", *identity, "sh", "-c", "echo up; read line"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd="/") as process:
        assert process.stdout.readline() == b"up\n"
        yield children(process.pid)["sh"]


# As a launcher does, but with a filter that allows everything. Prints the supervisor's errno.
ATTACH = """if True:
    import ctypes, socket, struct
    libc = ctypes.CDLL(None)
    allow = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7fff0000))
    libc.prctl(38, 1, 0, 0, 0)
    listener = libc.syscall(317, 1, 8, struct.pack("HP", 1, ctypes.addressof(allow)))
    supervisor = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    supervisor.connect(sys.argv[1] + "/caller.sock")
    socket.send_fds(supervisor, [struct.pack("Bi", int(sys.argv[3]), int(sys.argv[2]))], [listener])
    print(struct.unpack_from("q", supervisor.recv(64))[0])
"""


@pytest.mark.parametrize(
    ("identity", "error"),
    [
        pytest.param(as_user(CALLER), 0, id="its own"),
        pytest.param([], errno.EPERM, id="root's"),
        pytest.param(as_user(STRANGER, CALLER), errno.EPERM, id="another user's"),
        pytest.param(as_user(CALLER, STRANGER), errno.EPERM, id="another group's"),
        pytest.param(
            [*as_user(CALLER), "--inh-caps=+kill", "--ambient-caps=+kill"],
            errno.EPERM,
            id="with a capability",
        ),
    ],
)
def test_the_supervisor_watches_only_a_process_that_is_all_the_callers(caller, identity, error):
    sandbox = caller.lease()
    with init_of(*identity) as init:
        assert caller.python(ATTACH, sandbox.folder, str(init), "3") == f"{error}\n"
    wait_until(lambda: not caller.daemon.admin.list(), "the sandbox to end")


@pytest.mark.parametrize(
    ("kind", "error"), [(0, errno.EPERM), (2, errno.EINVAL), (9, errno.EINVAL)]
)
def test_the_caller_cannot_attach_a_sandbox_of_their_own_making(caller, kind, error):
    sandbox = caller.lease()
    with init_of(*as_user(CALLER)) as init:
        assert caller.python(ATTACH, sandbox.folder, str(init), str(kind)) == f"{error}\n"
        wait_until(lambda: not caller.daemon.admin.list(), "the sandbox to end")
        assert not is_gone(init)


def test_a_silent_caller_does_not_hold_up_an_operator(caller):
    sandbox = caller.lease()
    script = """if True:
        import socket, sys
        supervisor = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        supervisor.connect(sys.argv[1] + "/caller.sock")
        print(flush=True)
        sys.stdin.read()
    """
    words = [*as_user(CALLER), PYTHON, "-c", script, sandbox.folder]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd="/") as silent:
        assert silent.stdout.readline() == b"\n"
        assert list(caller.daemon.admin.destroy(sandbox.id)) == []
        assert not os.path.exists(sandbox.folder)


def test_an_operator_can_end_a_callers_run(caller):
    with caller.start("sh", "-c", "echo up; read line") as process:
        assert process.stdout.readline() == "up\n", process.stderr.read()
        [sandbox] = caller.daemon.admin.list()
        caller.daemon.admin.destroy(sandbox.id)
        assert process.wait(TIMEOUT) == 125
        assert process.stderr.read() == "devgate: the sandbox was revoked\n"
