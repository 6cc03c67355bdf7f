"""Whatever dies or hangs, nothing fails open. DEVGATE_FAULTS sets the number of kills."""

import contextlib
import os

import pytest
from faults import Faults
from support import PYTHON, cause_of_refusal, wait_until

pytestmark = pytest.mark.root


@pytest.mark.release_only
def test_any_process_can_be_killed_at_any_moment(devgate):
    with contextlib.closing(Faults(devgate, int(os.environ.get("DEVGATE_SEED", "1")))) as faults:
        while sum(faults.killed.values()) < int(os.environ.get("DEVGATE_FAULTS", "24")):
            faults.strike()
        faults.finish()
    print(faults.killed)
    assert all(faults.killed.values())


def test_a_driver_call_that_never_returns_holds_up_nothing_else(devgate, start_daemon):
    devgate.policy("tpu-v4.lease.hand_over_seconds = 1", "site.toml")
    settings = """version = 1
        policy = "site.toml"
        devices = ["sim:tpu-v4", "sim:tpu-v4"]
        model."sim:tpu-v4#0".reset_milliseconds = 3_600_000
    """
    record = '{"version":1,"condition":"clean","instance":"","tenant":"","reason":"","attempts":0,'
    devgate.file("state/file", "")
    devgate.file(
        "state/devices/sim:tpu-v4#0.json", record + '"profile":"tpu-v4","reaches_links":false}'
    )
    daemon = start_daemon("--config", devgate.file("config.toml", settings))
    script = """if True:
        import fcntl, os, sys, threading
        chip = os.open("/dev/accel0", os.O_RDWR)
        threading.Thread(target=fcntl.ioctl, args=(chip, 0x4008DC00, 1)).start()
        for line in sys.stdin:
            try:
                fcntl.ioctl(chip, 0x4008DC00, 3)
            except OSError as error:
                print(error.errno, flush=True)
    """
    with devgate.start(PYTHON, "-c", script, devices=["sim:tpu-v4#0"]) as job:
        for _ in range(20):
            print(file=job.stdin, flush=True)
            assert job.stdout.readline() == "22\n"
        assert "never saw" in devgate.output(
            devgate.stage / "tools/tpu-demo", devices=["sim:tpu-v4#1"]
        )
        stuck = wait_until(lambda: len(running := daemon.admin.list()) == 1 and running[0], "one")
        assert (
            stuck.calls - stuck.denials == 1
        )  # the open; the reset is not counted until it returns
        [problem] = daemon.admin.destroy(stuck.id)
        assert job.wait() == 125
    assert "quarantined, as its hand-over took more than 1 s" in problem
    assert "quarantined" in cause_of_refusal(daemon, "sim:tpu-v4#0")
