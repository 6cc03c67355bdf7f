"""Sandboxes that a root daemon makes for a user who is not root, and who launches them."""

import contextlib
import errno
import json
import os
import stat
import subprocess
from pathlib import Path

import pytest
from support import PYTHON, TIMEOUT, children, is_gone, wait_until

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

    def start(self, *command, device="sim:tpu-v4", options=()):
        stage = self.devgate.stage
        words = [*as_user(CALLER), stage / "tools/devgate", "run", "--device", device]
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
            "import doors; doors.Admin(sys.argv[1]).create('sim:tpu-v4')", self.devgate.socket
        )
        [sandbox] = self.daemon.admin.list()
        return sandbox


@pytest.fixture
def caller(devgate, start_daemon):
    return Caller(devgate, start_daemon("--config", devgate.file("config.toml", CONFIG)))


def test_a_dynamic_program_uses_registers_dma_and_interrupts(caller):
    script = "import doors, tpu; tpu.Tpu(doors.NodeDoor('/dev/accel0')).check_dma_and_interrupt()"
    result = caller.run("env", f"PYTHONPATH={caller.devgate.stage}/clients", PYTHON, "-c", script)
    assert (result.returncode, result.stderr) == (0, "")
    wait_until(lambda: not caller.daemon.admin.list(), "the sandbox to end")


def test_memory_that_a_guard_lends_is_still_mapped(devgate, caller):
    client = [PYTHON, "-S", devgate.stage / "clients/amd_raw.py", "fork"]
    result = caller.run(*client, device="sim:mi210", options=["--no-preload"])
    assert json.loads(result.stdout)["own queue"] == "ok", result.stderr


def test_no_page_of_the_device_is_lent(devgate, caller):
    script = """if True:
        import mmap, os
        window = mmap.mmap(os.open("/dev/accel0", os.O_RDWR), 4096, offset=0x10000000)
        print("devgate-model" in open("/proc/self/maps").read())
    """
    assert devgate.output(PYTHON, "-c", script) == "True\n"
    assert caller.run(PYTHON, "-c", script).stdout == "False\n"
    result = caller.run(PYTHON, "-c", script, options=["--no-preload"])
    assert "Invalid argument" in result.stderr and "refused 1 of" in result.stderr


def test_the_caller_reads_its_folder_and_writes_nothing_but_its_sockets(caller):
    folder = Path(caller.lease().folder)
    paths = [folder.parent, folder, *(p for p in folder.rglob("*") if not p.is_symlink())]
    found = output_as(CALLER, PYTHON, "-c", RIGHTS, *paths).splitlines()
    rights = dict(zip(paths, found, strict=True))
    assert {path.name for path, may in rights.items() if "w" in may} == {
        *("caller.sock", "gate.sock", "ring.sock", "trace.sock"),
        "accel0",  # a stand-in, which names no device
    }
    readable = {path.name for path, may in rights.items() if may and path.parent == folder}
    assert readable == {
        *("caller.sock", "trace.sock", "counters", "filter.bpf", "live-folders", "record", "view")
    }
    assert rights[folder] == rights[folder.parent] == ""
    stand_in = (folder / "view/dev/accel0").stat()
    assert stat.S_ISCHR(stand_in.st_mode) and stand_in.st_rdev == 0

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
        import doors
        door = doors.GrpcDoor("/dev/accel0", sys.argv[1])
        memory = door.map(0x10a00000, 4096, True)
        door.write(memory, 0, b"kept")
        print(door.read(memory, 0, 4))
    """
    assert caller.python(script, sandbox.gate_socket) == "b'kept'\n"


@contextlib.contextmanager
def init_of(*identity):
    """The first process of a pid namespace that root made."""
    words = ["unshare", "--pid", "--fork", *identity, "sh", "-c", "echo up; read line"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd="/") as process:
        assert process.stdout.readline() == b"up\n"
        yield children(process.pid)["sh"]


# As a launcher does, but with a filter that allows everything. Prints the escort's errno.
ATTACH = """if True:
    import ctypes, socket, struct
    libc = ctypes.CDLL(None)
    allow = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7fff0000))
    libc.prctl(38, 1, 0, 0, 0)
    listener = libc.syscall(317, 1, 8, struct.pack("HP", 1, ctypes.addressof(allow)))
    escort = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    escort.connect(sys.argv[1] + "/caller.sock")
    socket.send_fds(escort, [struct.pack("Bi", 0, int(sys.argv[2]))], [listener])
    print(struct.unpack_from("q", escort.recv(64))[0])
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
def test_the_escort_takes_only_an_init_that_is_all_the_callers(caller, identity, error):
    sandbox = caller.lease()
    with init_of(*identity) as init:
        assert caller.python(ATTACH, sandbox.folder, str(init)) == f"{error}\n"
        wait_until(lambda: not caller.daemon.admin.list(), "the sandbox to end")
        assert is_gone(init) == (error == 0)


def test_a_silent_caller_does_not_hold_up_an_operator(caller):
    sandbox = caller.lease()
    script = """if True:
        import socket, sys
        escort = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        escort.connect(sys.argv[1] + "/caller.sock")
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
        assert process.stderr.read() == "devgate: the sandbox was ended by an operator\n"
