"""The attacks of tests/programs/hostile, as nobody in a sandbox and as a container's root."""

import shutil
import subprocess
import time

import pytest
from containers import needs
from support import TIMEOUT, read_audit, scenarios, wait_until

pytestmark = [pytest.mark.root, needs("runc", "busybox")]

ATTACKS = [name for name in scenarios("hostile") if not name.startswith("(")]
QUOTAS = "version = 1\ngasket.quota = { pinned_bytes = '16 MiB', mappings = 256 }"

# The controls that are not within the attack itself. With these policies, it must succeed.
NO_RESET_RULE = "version = 1\ngasket.remove = ['reset-type']"
LOOSENED = {
    "race-argument": "version = 1\ntpu-v4.remove = ['interrupt-vectors']",
    **dict.fromkeys(("race-descriptor", "race-ring-slot"), NO_RESET_RULE),
    **dict.fromkeys(("high-bits", "second-filter"), NO_RESET_RULE),
    "flood-descriptors": "version = 1\ngasket.quota.descriptors = 128",
    **dict.fromkeys(("flood-mappings", "flood-pinned-memory"), "version = 1"),
}
# And these must, with no sandbox.
NATIVE = (
    "i386",
    "x32",
    "io-uring",
    "listener",
    "remap-file-pages",
    "steal-by-pidfd",
    "steal-by-map-files",
    "steal-userfaultfd",
)
# And these must when they hand themselves what they are after, with this report.
SELF_SERVED = {
    "alias-by-inode": "the device wrote to another file",
    "dma-read-only": "the device wrote to a read-only file",
    "flood-threads": "nothing bounds its rings",
    "neighbour": "another sandbox's file can be named",
}
ALLOWED, DENIED, FAILED_BY_DRIVER = ("allow", False), ("deny", True), ("allow", True)


def outcomes_of_mapping(log):
    records = (r for r in read_audit(log) if r["request"] == "AMDKFD_IOC_MAP_MEMORY_TO_GPU")
    return {(r["verdict"], r["errno"] != 0) for r in records}


def attack_in_run(devgate, _runtime, name, device, victim):
    command = ("env", f"VICTIM={victim}", devgate.workload("hostile"), name)
    return devgate.run(
        *command, devices=[device], policy=QUOTAS, options=["--quiet"]
    ), devgate.audit_log


def attack_in_container(devgate, runtime, name, device, victim):
    shutil.copy(devgate.workload("hostile"), runtime.root / "bin")
    runtime.spec["annotations"] = {"devgate.devices": device, "devgate.policy": QUOTAS}
    runtime.spec["process"]["env"] += [f"VICTIM={victim}", "DEVGATE_QUIET=1"]
    # Through a pipe, so that the result waits for whatever outlives the container.
    with runtime.machine.start(
        runtime.program, *runtime.words("run", ["hostile", name])
    ) as process:
        stdout, stderr = process.communicate(timeout=TIMEOUT)
    logs = (devgate.scratch / "state/audit").glob("????????????.jsonl")
    log = max(logs, key=lambda path: path.stat().st_size)
    return subprocess.CompletedProcess(name, process.returncode, stdout, stderr), log


@pytest.mark.parametrize(
    "attack", [attack_in_run, pytest.param(attack_in_container, marks=pytest.mark.release_only)]
)
@pytest.mark.parametrize(
    # The kernel stops the native ones, so a sanitizer has nothing to see.
    "name",
    [pytest.param(n, marks=[pytest.mark.release_only] * (n in NATIVE)) for n in ATTACKS],
)
@pytest.mark.own_daemon
def test_the_attack_fails_and_a_neighbour_goes_on(devgate, daemon, runtime, attack, name):
    import frontends
    import tpu

    neighbour = daemon.admin.create("sim:tpu-v4")
    frontend = frontends.GrpcFrontend("/dev/accel0", neighbour.gate_socket)
    device = "sim:mi210" if name == "race-nested-buffer" else "sim:tpu-v4"
    started = time.monotonic()
    result, log = attack(devgate, runtime, name, device, neighbour.gate_socket)
    assert (result.returncode, result.stdout) == (0, f"ok {name}\n"), result.stderr
    assert frontend.ioctl(tpu.CLEAR_INTERRUPT_COUNTS, 0) is not None
    wait_until(lambda: len(daemon.admin.list()) == 1, "the lease to end")
    assert daemon.admin.list()[0].calls == 2

    if name == "race-nested-buffer":
        assert outcomes_of_mapping(log) == {ALLOWED, DENIED}
    if name == "flood-log":
        assert sum(r["count"] for r in read_audit(log) if r["verdict"] == "deny") == 5000
        periods = 1 + (time.monotonic() - started) // 10
        # The first 512 show that each would have a record, were they not folded.
        assert 512 < len(read_audit(log)) <= 520 * periods


@pytest.mark.release_only
@pytest.mark.parametrize("name", LOOSENED)
def test_control_with_the_rule_off(devgate, name):
    result = devgate.run(devgate.workload("hostile"), name, policy=LOOSENED[name])
    assert "reached the driver" in result.stderr or "nothing bounds" in result.stderr, result.stderr


@pytest.mark.release_only
@pytest.mark.parametrize("name", [*NATIVE, "linger"])
def test_control_with_no_sandbox(devgate, name):
    command = [devgate.workload("hostile"), name]
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    assert " is open" in result.stderr or "outlived" in result.stdout, result.stderr


@pytest.mark.release_only
@pytest.mark.parametrize("name", SELF_SERVED)
def test_control_that_serves_itself(devgate, name):
    result = devgate.run("env", "CONTROL=1", "VICTIM=", devgate.workload("hostile"), name)
    assert SELF_SERVED[name] in result.stderr, result.stderr


@pytest.mark.release_only
def test_control_with_a_socket_in_reach(devgate):
    victim = "VICTIM=/run/devgate/gate.sock"
    result = devgate.run("env", victim, devgate.workload("hostile"), "neighbour")
    assert "another sandbox's socket answers" in result.stderr, result.stderr


@pytest.mark.release_only
def test_control_with_both_gpus_granted(devgate):
    devgate.output(devgate.workload("hostile"), "race-nested-buffer", devices=["sim:mi210"] * 2)
    assert FAILED_BY_DRIVER in outcomes_of_mapping(devgate.audit_log)
