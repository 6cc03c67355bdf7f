"""Whatever dies or hangs, nothing fails open. DEVGATE_FAULTS sets the number of kills."""

import contextlib
import os
import shutil

import pytest
from faults import Faults
from support import PYTHON, TIMEOUT, cause_of_refusal, wait_until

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
    import frontends
    from devgate.v1 import gate_pb2, gate_pb2_grpc

    devgate.policy("tpu-v4.lease.hand_over_seconds = 1", "site.toml")
    settings = """version = 1
        policy = "site.toml"
        devices = ["sim:tpu-v4", "sim:tpu-v4", "sim:tpu-v4"]
        model."sim:tpu-v4#0".reset_milliseconds = 3_600_000
    """
    record = '{"version":1,"condition":"clean","instance":"","tenant":"","reason":"","attempts":0,'
    devgate.file("state/file", "")
    devgate.file(
        "state/devices/sim:tpu-v4#0.json", record + '"profile":"tpu-v4","reaches_links":false}'
    )
    daemon = start_daemon("--config", devgate.file("config.toml", settings))
    # The first open for writing resets a chip.
    script = """if True:
        import fcntl, os, threading, time
        other = os.open("/dev/accel1", os.O_RDWR)
        input("up\\n")
        stuck = threading.Thread(target=os.open, args=("/dev/accel0", os.O_RDWR))
        stuck.start()
        for _ in range(20):
            time.sleep(0.01)
            fcntl.ioctl(other, 0xDC0A)
        print(stuck.is_alive(), flush=True)
    """
    with contextlib.ExitStack() as stack:
        devices = ["sim:tpu-v4#0", "sim:tpu-v4#1"]
        job = stack.enter_context(devgate.start(PYTHON, "-c", script, devices=devices))
        stack.callback(job.kill)  # or a failure would wait for the stuck call
        assert job.stdout.readline() == "up\n", job.stderr.read()
        [stuck] = daemon.admin.list()
        reader = frontends.GrpcFrontend("/dev/accel0", stuck.gate_socket, gate_pb2.ACCESS_READ)
        print(file=job.stdin, flush=True)
        assert job.stdout.readline() == "True\n", job.stderr.read()
        reader.channel.close()  # which closes its file, and so waits for the stuck call
        with frontends.connect(stuck.gate_socket) as channel:
            ask = gate_pb2_grpc.GateStub(channel).ListDevices
            assert len(ask(gate_pb2.ListDevicesRequest(), timeout=TIMEOUT).devices) == 2
        demo = devgate.stage / "tools/tpu-demo"
        assert "never saw" in devgate.output(demo, devices=["sim:tpu-v4#2"])
        [problem] = daemon.admin.destroy(stuck.id)
        assert job.wait() == 125
    assert "quarantined, as its hand-over took more than 1 s" in problem
    assert "quarantined" in cause_of_refusal(daemon, "sim:tpu-v4#0")


@pytest.mark.release_only
def test_a_hand_over_that_cannot_start_is_logged_and_tried_again(devgate, start_daemon):
    devgate.stage = shutil.copytree(devgate.stage / "tools", devgate.scratch / "own/tools").parent
    daemon = start_daemon("--device", "sim:tpu-v4")
    sandbox = daemon.admin.create("sim:tpu-v4")
    program = devgate.stage / "tools/devgate-handover"
    away = program.rename(program.with_name("away"))
    [problem] = daemon.admin.destroy(sandbox.id)
    assert "devgate-handover is missing" in problem
    wait_until(lambda: "a hand-over cannot start" in daemon.log.read_text(), "the log's line")
    away.rename(program)
    wait_until(lambda: daemon.admin.inventory()["sim:tpu-v4#0"].state == "free", "the hand-over")
