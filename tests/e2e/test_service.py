"""What the daemon does for a service manager, whose part the tests play."""

import contextlib
import fcntl
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from support import TIMEOUT, assert_no_sanitizer_report, children, is_gone, wait_until

MODEL = "sim:tpu-v4"


class Manager:
    """Has the admin socket, and hears the daemon's notifications."""

    def __init__(self, devgate, stack):
        self.devgate = devgate
        self.stack = stack
        self.state = devgate.scratch / "state"
        self.log = devgate.scratch / "daemon.log"
        self.notifications = self.bind(devgate.scratch / "notify", socket.SOCK_DGRAM)
        self.listener = self.bind(devgate.socket, socket.SOCK_STREAM)
        self.listener.listen()

    def bind(self, path, kind):
        bound = self.stack.enter_context(socket.socket(socket.AF_UNIX, kind))
        bound.bind(str(path))
        bound.settimeout(TIMEOUT)
        return bound

    def start(self, config="", prefix=(), **variables):
        self.log.touch()
        status = self.log.stat()
        variables |= {"LISTEN_FDS": "1", "NOTIFY_SOCKET": self.notifications.getsockname()}
        variables.setdefault("JOURNAL_STREAM", f"{status.st_dev}:{status.st_ino + 1}")
        config = self.devgate.file("config.toml", f"version = 1\n{config}")
        command = [
            *(*prefix, "sh", "-c", 'LISTEN_PID=$$ exec "$@" 3<&0 </dev/null', "sh"),
            *(self.devgate.stage / "tools/devgated", "--config", config),
            *("--socket", self.devgate.socket, "--state-dir", self.state),
        ]
        self.listener.setblocking(True)  # as systemd passes it
        with self.log.open("a") as log:
            daemon = subprocess.Popen(
                command, stdin=self.listener, stderr=log, env=os.environ | variables
            )
        self.stack.callback(daemon.wait)
        self.stack.callback(daemon.kill)
        return daemon

    def hear(self):
        return self.notifications.recv(4096).decode()

    def forget_what_was_said(self):
        self.notifications.setblocking(False)
        said = []
        with contextlib.suppress(BlockingIOError):
            while True:
                said.append(self.hear())
        self.notifications.settimeout(TIMEOUT)
        return said


@pytest.fixture
def manager(devgate, start_daemon):  # start_daemon says that it serves gRPC
    with contextlib.ExitStack() as stack:
        manager = Manager(devgate, stack)
        yield manager
    assert_no_sanitizer_report(manager.log.read_text())


def test_a_passed_socket_is_served_and_left_for_the_next_daemon(devgate, manager):
    for _ in range(2):
        with devgate.start("echo", "served") as waiting:
            daemon = manager.start()
            assert manager.hear() == "READY=1"
            assert waiting.communicate(timeout=TIMEOUT)[0] == "served\n"
        daemon.terminate()
        assert manager.hear() == "STOPPING=1"
        assert daemon.wait(TIMEOUT) == 0
        assert devgate.socket.is_socket()


def test_a_daemon_that_cannot_serve_is_never_ready(devgate, manager):
    assert manager.start("policy = 'absent.toml'").wait(TIMEOUT) == 1
    manager.listener = manager.bind(devgate.scratch / "datagrams", socket.SOCK_DGRAM)
    assert manager.start().wait(TIMEOUT) == 1
    assert "one listening Unix stream socket" in manager.log.read_text()
    assert manager.forget_what_was_said() == []


def test_the_watchdog_hears_nothing_from_a_stuck_loop(manager):
    daemon = manager.start(WATCHDOG_USEC="40000")
    assert [manager.hear() for _ in range(3)] == ["READY=1", "WATCHDOG=1", "WATCHDOG=1"]
    folder = os.open(manager.state / "sandboxes", os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)
    daemon.send_signal(signal.SIGCHLD)

    def waits_for_the_lock():
        manager.forget_what_was_said()  # or it could be waiting for room in the socket
        return f"-> FLOCK  ADVISORY  WRITE {daemon.pid} " in Path("/proc/locks").read_text()

    wait_until(waits_for_the_lock, "the loop to stick")
    manager.forget_what_was_said()
    manager.notifications.settimeout(0.2)
    with pytest.raises(TimeoutError):
        manager.hear()
    os.close(folder)
    manager.notifications.settimeout(TIMEOUT)
    assert manager.hear() == "WATCHDOG=1"


def test_the_watchdog_hears_on_while_a_lease_waits_for_a_hand_over(devgate, manager):
    config = f"devices = ['{MODEL}']\nmodel.'{MODEL}'.reset_milliseconds = 3600000"
    daemon = manager.start(config, WATCHDOG_USEC="400000")
    with devgate.start("true") as waiting:
        try:
            wait_until(
                lambda: manager.forget_what_was_said() and children(daemon.pid), "the hand-over"
            )
            assert [manager.hear() for _ in range(3)] == ["WATCHDOG=1"] * 3
            assert waiting.poll() is None
        finally:
            waiting.kill()
            hand_overs = children(daemon.pid).values()
            daemon.kill()
            for pid in hand_overs:
                os.kill(pid, signal.SIGKILL)
                wait_until(lambda pid=pid: is_gone(pid), "its end")


def test_sighup_reloads_and_keeps_the_old_policy_on_an_error(devgate, manager):
    site = devgate.file("site.toml", "version = 1\n")
    daemon = manager.start("policy = 'site.toml'")
    assert manager.hear() == "READY=1"
    opener = ["python3", "-Sc", "open('/dev/accel0', 'r+b')"]

    site.write_text("version = 1\ngasket.quota.descriptors = 0\n")
    daemon.send_signal(signal.SIGHUP)
    wait_until(lambda: "reloaded" in manager.log.read_text(), "the reload")
    site.write_text('version = 1\n"two\\nlines\\u001b" = {}\n')
    daemon.send_signal(signal.SIGHUP)
    wait_until(lambda: "keeping the old policy" in manager.log.read_text(), "the refusal")
    assert "Too many open files" in devgate.run(*opener).stderr
    assert "\x1b" not in manager.log.read_text() and "\nlines" not in manager.log.read_text()


@pytest.mark.root
def test_the_journal_gets_fields_that_no_text_can_forge(devgate, manager):
    run = devgate.scratch / "run"
    (run / "systemd/journal").mkdir(parents=True)
    journal = manager.bind(run / "systemd/journal/socket", socket.SOCK_DGRAM)
    manager.log.touch()
    status = manager.log.stat()
    site = devgate.file("site.toml", "version = 1\n")
    daemon = manager.start(
        "policy = 'site.toml'",
        prefix=["unshare", "--mount", "sh", "-ec", f'mount --bind {run} /run; exec "$@"', "sh"],
        JOURNAL_STREAM=f"{status.st_dev}:{status.st_ino}",
    )

    def entry(text):
        while text not in (sent := journal.recv(1 << 16).decode("ascii")):
            pass
        return dict(line.split("=", 1) for line in sent.splitlines())

    assert entry("listening")["DEVGATE_POLICY_DIGEST"]
    with devgate.start_waiting(options=["--tenant", "alice"]) as process:
        [sandbox] = devgate.listed("status")
        process.communicate("\n", TIMEOUT)
    for text in ("granted", "has ended"):
        fields = entry(text)
        assert fields["DEVGATE_SANDBOX"] == sandbox["id"]
        assert fields["DEVGATE_POLICY_DIGEST"] == sandbox["policy_digest"]
        assert (fields["DEVGATE_TENANT"], fields["DEVGATE_DEVICE"]) == ("alice", MODEL)

    site.write_text('version = 1\n"x\\nDEVGATE_TENANT=bob" = {}\n')
    daemon.send_signal(signal.SIGHUP)
    fields = entry("keeping the old policy")
    assert "DEVGATE_TENANT=bob" in fields["MESSAGE"] and "DEVGATE_TENANT" not in fields
    assert fields["PRIORITY"] == "3"
    assert manager.log.read_text() == ""
