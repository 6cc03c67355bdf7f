"""Executors, asked for by profiles that were not written for them."""

import json
import os
import signal
from errno import EBADF, ENOMEM
from pathlib import Path

import pytest
from executors import with_executors
from support import PYTHON, children, is_gone, wait_until

OPEN = 'import os; accel = os.open("/dev/accel0", os.O_RDWR)'


@pytest.fixture
def options(devgate):
    return ["--profiles", with_executors(devgate.scratch / "profiles", "gasket", "tpu", "vfio")]


def start_holding_a_file(devgate, options):
    """Gives the launcher, and the ids of the worker and its one executor."""
    script = f"{OPEN}; print(flush=True); input()"
    launcher = devgate.start(PYTHON, "-c", script, options=options)
    assert launcher.stdout.readline() == "\n", launcher.stderr.read()
    worker = children(launcher.pid)["devgate-worker"]
    return launcher, worker, children(children(worker)["devgate-nursery"])["devgate-exec"]


@pytest.mark.parametrize("frontend", ["seccomp", "preload", "library-ring"])
def test_the_tpu_table_of_cases_gives_the_same_results(devgate, options, frontend):
    from tpu_cases import all_cases

    command = [*devgate.python_with_library(), devgate.stage / "clients/tpu_cases.py"]
    options += ["--no-preload"] * (frontend == "seccomp")
    results = json.loads(devgate.output(*command, "tpu-v4", frontend, options=options))
    cases = all_cases("tpu-v4", frontend)
    assert results == {case.name: [case.errno, 0 if case.rule else 1] for case in cases}


def test_dma_interrupts_and_mappings_reach_the_executor(devgate, options):
    demo = devgate.stage / "tools/tpu-demo"
    assert devgate.output(demo, options=options) == devgate.output(demo)


def test_a_file_is_its_openers_and_executors_are_counted(devgate, options):
    script = f"""if True:
        import fcntl, os
        def errno_of(call):
            try:
                call()
            except OSError as error:
                return error.errno
            return 0
        def in_child(call):
            if (child := os.fork()) == 0:
                os._exit(call())
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        def reopen():
            return errno_of(lambda: os.open("/dev/accel0", os.O_RDWR | os.O_NONBLOCK))
        {OPEN}
        print(in_child(lambda: errno_of(lambda: fcntl.ioctl(accel, 0x4008DC00, 1))))
        os.close(accel)
        print([in_child(reopen) for _ in range(3)])
        print(in_child(lambda: reopen() or in_child(reopen)))
    """
    output = devgate.output(PYTHON, "-c", script, options=options)
    assert output.splitlines() == [str(EBADF), "[0, 0, 0]", str(ENOMEM)]
    assert {r["rule"] for r in devgate.audit("deny")} == {"gate.other-process", "quota.executors"}


@pytest.mark.root
def test_an_executor_is_jailed_and_has_no_capability(devgate, options):
    launcher, worker, executor = start_holding_a_file(devgate, options)

    def status(pid):
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
        return dict(line.split(":\t", 1) for line in lines if ":\t" in line)

    with launcher:
        own = status(executor)
        assert own["Uid"] == status(worker)["Uid"]
        assert (own["Seccomp"], int(own["CapPrm"], 16)) == ("2", 0)
        assert list(Path(f"/proc/{executor}/root").iterdir()) == []
        held = [link.readlink().name for link in Path(f"/proc/{executor}/fd").iterdir()]
        assert "audit.jsonl" not in held and "anon_inode:seccomp notify" not in held
        launcher.communicate("\n")
    assert is_gone(executor)


def test_executors_go_when_their_worker_is_killed(devgate, options):
    launcher, worker, executor = start_holding_a_file(devgate, options)
    with launcher:
        os.kill(executor, signal.SIGSTOP)  # so that it cannot go of its own accord
        os.kill(worker, signal.SIGKILL)
        assert launcher.wait() == 125
    wait_until(lambda: is_gone(executor), "the executor to go")
