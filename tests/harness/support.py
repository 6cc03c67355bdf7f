"""Starts devgate's programs for the tests."""

import errno
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import grpc
import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("DEVGATE_BUILD", ROOT / "build/release")).resolve()
PYTHON = sys.executable
NOBODY = 65534
AS_NOBODY = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
TIMEOUT = 180
# The commands that take --no-daemon.
ASK_THE_DAEMON = [
    command.split()
    for command in (
        *("run", "lend", "devices", "status", "revoke", "reload", "reset", "drain", "resume"),
        *("quarantine", "cdi", "doctor", "selftest", "log"),
        *("policy show", "policy explain", "policy record", "policy shadow"),
    )
]


def wait_until(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.01)
    return value


def open_folder():
    """A folder that other users can enter, which pytest's own are not."""
    folder = tempfile.TemporaryDirectory(prefix="devgate-test-")

    def is_removed():
        try:
            folder.cleanup()
        except OSError as error:
            # A hand-over outlives its daemon, and may still be writing its record.
            if error.errno != errno.ENOTEMPTY:
                raise
        return not os.path.exists(folder.name)

    try:
        os.chmod(folder.name, 0o755)
        yield Path(folder.name)
    finally:
        wait_until(is_removed, "the test's folder to be removed")


def stage_with(stage, folder, helper, workload):
    """A copy of the stage, in which one of the test programs takes a helper's place."""
    for part in ("tools", "client", "clients", "tests/programs/workloads"):
        shutil.copytree(stage / part, folder / part, copy_function=os.link)
    (folder / "tools" / helper).unlink()
    os.link(stage / "tests/programs/workloads" / workload, folder / "tools" / helper)
    return folder


def scenarios(workload):
    listed = subprocess.check_output([BUILD / "tests/programs/workloads" / workload], text=True)
    return listed.split()


def read_audit(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def assert_no_sanitizer_report(text):
    assert "Sanitizer" not in text and "runtime error:" not in text, text


def children(parent):
    """The parent's child processes, by name."""

    def read(path):
        try:
            return path.read_text()
        except (FileNotFoundError, ProcessLookupError):  # it has just gone
            return ""

    tasks = Path(f"/proc/{parent}/task").glob("*/children")
    pids = [int(pid) for task in tasks for pid in read(task).split()]
    return {name: pid for pid in pids if (name := read(Path(f"/proc/{pid}/comm")).strip())}


def init_of(launcher):
    """The first process of the sandbox that a `devgate run` has started itself."""
    return children(children(launcher)["devgate"])["devgate-init"]


def tracers_of(supervisor):
    """The tracer's parent, and the tracer."""
    parent = children(supervisor)["devgate-tracer"]
    return parent, children(parent)["devgate-tracer"]


def is_gone(pid):
    try:
        return "\nState:\tZ" in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return True


class Devgate:
    """`devgate run`, with an audit log and a daemon socket of the test's own.

    Commands get --no-daemon while that socket is absent, so the host's daemon is never asked.
    """

    def __init__(self, stage, scratch):
        self.stage = stage
        self.scratch = scratch
        self.audit_log = scratch / "audit.jsonl"
        self.socket = scratch / "admin.sock"
        self.environment = {
            "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
            "DEVGATE_SOCKET": self.socket,
            # The leak check can misread a loaded module's thread-local block, and crash.
            # Fake stacks slow every start, and the unit tests and the fuzzers keep them.
            "ASAN_OPTIONS": "intercept_tls_get_addr=0:detect_stack_use_after_return=0",
        }
        self.prefix = []
        self.daemon_prefix = []
        self.cwd = "/"

    def give_up_root(self):
        if os.geteuid() == 0:
            self.prefix = AS_NOBODY
            os.chown(self.scratch, NOBODY, NOBODY)

    def words(self, *words):
        """The command line of `devgate WORDS`."""
        words = list(words)
        for command in ASK_THE_DAEMON:
            if words[: len(command)] == command and not os.path.lexists(self.socket):
                words.insert(len(command), "--no-daemon")
        return [*self.prefix, self.stage / "tools/devgate", *words]

    def workload(self, name):
        return self.stage / "tests/programs/workloads" / name

    def python_with_library(self):
        """Python, able to load libdevgate. A sanitized one needs its runtime loaded first."""
        library = self.stage / "client/libdevgate.so"
        needed = subprocess.check_output(["ldd", library], text=True)
        runtimes = re.findall(r"=> (\S+/lib(?:clang_rt\.asan[\w-]*|tsan|stdc\+\+)\.so\S*)", needed)
        return [
            *("sh", "-c", f'LD_PRELOAD="{" ".join(runtimes)} $LD_PRELOAD" exec "$@"', "sh", "env"),
            *(
                f"DEVGATE_LIBRARY={library}",
                "ASAN_OPTIONS=detect_leaks=0",
                "TSAN_OPTIONS=report_bugs=0",
                PYTHON,
            ),
        ]

    def file(self, name, text):
        path = self.scratch / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        return path

    def command_line(self, command, devices=("sim:tpu-v4",), policy=None, options=()):
        if policy is not None:
            options = [*options, "--policy", self.file("policy.toml", policy)]
        return [
            *self.words("run", "--device", *devices),
            *("--audit", self.audit_log, "--readable", self.stage, "--env", "ASAN_OPTIONS"),
            *(*options, "--", *command),
        ]

    def start(self, *command, **settings):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        words = self.command_line(command, **settings)
        return subprocess.Popen(words, env=self.environment, text=True, cwd=self.cwd, **pipes)

    def run(self, *command, stdin="", **settings):
        with self.start(*command, **settings) as process:
            try:
                stdout, stderr = process.communicate(stdin, timeout=TIMEOUT)
            finally:
                process.kill()
        assert_no_sanitizer_report(stderr)
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def output(self, *command, **settings):
        result = self.run(*command, **settings)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def start_waiting(self, then="", **settings):
        """A sandbox that is up, and runs `then` once it reads a line."""
        process = self.start("sh", "-c", f"echo up; read line; {then}", **settings)
        assert process.stdout.readline() == "up\n", process.stderr.read()
        return process

    def start_tool(self, *words):
        """Any command but `run`."""
        words = self.words(*words)
        pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(words, env=self.environment, text=True, cwd="/", **pipes)

    def tool(self, *words):
        with self.start_tool(*words) as process:
            stdout, stderr = process.communicate(timeout=TIMEOUT)
        assert_no_sanitizer_report(stderr)
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def report(self, *words, code=0):
        """What a command prints with --json, without the version around it."""
        result = self.tool(*words, "--json")
        assert result.returncode == code, result.stdout + result.stderr
        whole = json.loads(result.stdout)
        assert whole.pop("version") == 1
        [report] = whole.values()
        return report

    def policy(self, text, name="candidate.policy.toml"):
        return self.file(name, f"version = 1\n{text}\n")

    def listed(self, command):
        """The rows of `devices` or `status`."""
        result = self.tool(command, "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)["sandboxes" if command == "status" else command]

    def audit(self, verdict=None):
        return [r for r in read_audit(self.audit_log) if verdict in (None, r["verdict"])]


def cause_of_refusal(daemon, *devices, **settings):
    with pytest.raises(grpc.RpcError) as caught:
        daemon.admin.create(*devices, **settings)
    assert caught.value.code() == grpc.StatusCode.FAILED_PRECONDITION
    return caught.value.details()


class Guest:
    """Commands in the test VM, natively or under `devgate run`."""

    def __init__(self, vm, stage):
        self.vm = vm
        self.stage = stage
        self.workloads = stage / "tests/programs/workloads"

    def native(self, *command):
        return self.vm.run(shlex.join(map(str, command)), timeout=600)

    def output(self, device, *command, options=()):
        (self.vm.shared / "audit.jsonl").unlink(missing_ok=True)
        result = self.native(
            *(self.stage / "tools/devgate", "run", "--device", device, "--readable", self.stage),
            *("--audit", "/shared/audit.jsonl", *options, "--", *command),
        )
        assert_no_sanitizer_report(result.stderr)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def refusing_rules(self):
        records = read_audit(self.vm.shared / "audit.jsonl")
        return {record["rule"] for record in records if record["verdict"] == "deny"}


class Daemon:
    def __init__(self, devgate, *options):
        import frontends

        self.state = devgate.scratch / "state"
        self.log = devgate.scratch / "daemon.log"
        self.log.write_text("")
        program = devgate.stage / "tools/devgated"
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [
                    *devgate.daemon_prefix,
                    program,
                    "--socket",
                    devgate.socket,
                    "--state-dir",
                    self.state,
                    *options,
                ],
                stderr=log,
            )
        wait_until(
            lambda: "listening" in self.log.read_text() or self.process.poll() is not None,
            "the daemon",
        )
        assert self.process.poll() is None, self.log.read_text()
        self.admin = frontends.Admin(devgate.socket)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        if self.process.poll() is None:
            for sandbox in self.admin.list():
                self.admin.destroy(sandbox.id)
            self.admin.channel.close()  # or the daemon waits for it
            self.process.terminate()
            assert self.process.wait(TIMEOUT) == 0, self.log.read_text()
        self.admin.channel.close()
        assert_no_sanitizer_report(self.log.read_text())
