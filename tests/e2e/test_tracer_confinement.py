"""Code that runs in the tracer's place finds nothing of the host's, or of another sandbox's."""

import subprocess
from pathlib import Path

import pytest
from containers import Runtime, needs, succeed
from support import TIMEOUT, Daemon, Devgate, children, init_of, stage_with, wait_until

pytestmark = pytest.mark.root


@pytest.fixture
def hijacked(stage, scratch):
    """devgate, with hostile_tracer for its tracer."""
    copy = stage_with(stage, scratch / "stage", "devgate-tracer", "hostile_tracer")
    (scratch / "own").mkdir()
    return Devgate(copy, scratch / "own")


def user_of(pid):
    return Path(f"/proc/{pid}/status").read_text().split("\nUid:\t")[1].split()[0]


@pytest.fixture
def targets(devgate):
    secret = devgate.file("secret", "root's")
    secret.chmod(0o600)
    script = "echo weights >/tmp/neighbours; echo up; read line"
    with (
        devgate.start("sh", "-c", script, options=["--tenant", "neighbour"]) as neighbour,
        subprocess.Popen(["setpriv", "--reuid=61003", "cat"], stdin=subprocess.PIPE) as stranger,
    ):
        assert neighbour.stdout.readline() == "up\n", neighbour.stderr.read()
        wait_until(lambda: user_of(stranger.pid) == "61003", "the host's process")
        helpers = children(neighbour.pid)
        processes = {
            "host-process": stranger.pid,
            "other-worker": helpers["devgate-worker"],
            "other-sandbox": init_of(neighbour.pid),
        }
        yield {
            "host-file": secret,
            "closed-system-file": "/etc/shadow",
            "other-sandbox-file": "/tmp/neighbours",
            **{name: f"{pid} {user_of(pid)}" for name, pid in processes.items()},
        }
        neighbour.communicate("\n")


def reached(root, targets):
    """Those of the targets that hostile_tracer reports."""
    folder = Path(root) / "dev/shm"
    # In the sandbox's file systems, only its own user can make a file.
    owner = folder.stat()
    script = f"cat >{folder}/draft; : >{folder}/report; mv {folder}/draft {folder}/targets"
    lines = "".join(f"{name} {target}\n" for name, target in targets.items())
    become = ["setpriv", f"--reuid={owner.st_uid}", f"--regid={owner.st_gid}", "--clear-groups"]
    rights = ["--inh-caps=+sys_ptrace,+dac_override", "--ambient-caps=+sys_ptrace,+dac_override"]
    subprocess.run([*become, *rights, "sh", "-ec", script], input=lines, text=True, check=True)
    report = folder / "report"
    wait_until(lambda: report.read_text().endswith("done\n"), "the report")
    return set(report.read_text().split()) - {"done"}


def reached_unconfined(devgate, root, targets):
    with subprocess.Popen([devgate.workload("hostile_tracer"), root]) as control:
        found = reached(root, targets)
        assert control.wait(TIMEOUT) == 0
    return found


@pytest.mark.parametrize("confined", [True, False], ids=["confined", "control"])
def test_a_hijacked_tracer_reaches_only_its_sandbox(devgate, hijacked, targets, confined):
    runner = hijacked if confined else devgate
    with runner.start_waiting() as process:
        init = init_of(process.pid)
        # This one shows that the search works from where the tracer is.
        targets["own"] = "/run/devgate/policy.txt"
        root = f"/proc/{init}/root"
        if confined:
            assert reached(root, targets) == {"own"}
        else:
            assert reached_unconfined(devgate, root, targets) >= set(targets)
        process.communicate("\n")


@needs("runc")
@pytest.mark.parametrize("confined", [True, False], ids=["confined", "control"])
def test_a_hijacked_tracer_reaches_only_its_container(devgate, hijacked, targets, confined):
    runner = hijacked if confined else Devgate(devgate.stage, hijacked.scratch)
    daemon, runtime = Daemon(runner), Runtime(runner, "runc")
    try:
        runtime.spec["mounts"].append({"destination": "/dev/shm", "type": "tmpfs", "source": "shm"})
        runtime.leave_running()
        root = f"/proc/{runtime.state()['pid']}/root"
        # As /dev/zero here, but it could as well be the host's disk.
        succeed(runtime("exec", "one", "mknod", "/dev/forged", "c", "1", "5"))
        targets |= {"own": "/run/devgate/policy.txt", "forged-node": "/dev/forged"}
        if confined:
            assert reached(root, targets) == {"own"}
        else:
            assert reached_unconfined(devgate, root, targets) >= set(targets)
    finally:
        runtime.close()
        daemon.stop()
