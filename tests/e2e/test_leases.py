"""Leases, hand-overs and the operator's commands, on models that a daemon offers."""

import itertools
import json
import os
import signal
import subprocess
from functools import partial

import grpc
import pytest
from support import TIMEOUT, cause_of_refusal, children, wait_until

V5E, V6E = "sim:tpu-v5e", "sim:tpu-v6e"
FOR_EVER = "reset_milliseconds = 3600000"


@pytest.fixture
def offer(devgate, start_daemon):
    """Starts a daemon with these models, and lines for its configuration and its policy."""

    def start(*devices, config="", policy=""):
        devgate.file("site.toml", f"version = 1\n{policy}")
        text = f'version = 1\npolicy = "site.toml"\ndevices = {json.dumps(devices)}\n{config}'
        return start_daemon("--config", devgate.file("config.toml", text))

    return start


def states(daemon):
    return {name: d.state for name, d in daemon.admin.inventory().items() if d.model}


def names(sandbox):
    return [device.inventory_name for device in sandbox.devices]


def await_state(daemon, name, state):
    wait_until(lambda: states(daemon)[name] == state, f"{name} to be {state}")


def test_devices_and_status_show_who_holds_what(devgate, offer):
    import frontends
    import tpu

    daemon = offer("sim:tpu-v4", V5E)
    assert devgate.tool("status").stdout == "No sandbox is running.\n"
    sandbox = daemon.admin.create("sim:tpu-v4", tenant="alice")
    chip = tpu.Tpu(frontends.GrpcFrontend("/dev/accel0", sandbox.gate_socket))
    chip.map_buffer(chip.frontend.buffer(3 * 4096)[1], 3 * 4096, 0)
    chip.unmap_buffer(4096, 0)
    with pytest.raises(OSError, match="reset-type"):
        chip.frontend.ioctl(tpu.RESET, 3)

    [row] = devgate.listed("status")
    release = row.pop("worker_version")
    assert row == {
        **{"id": sandbox.id, "tenant": "alice", "devices": ["sim:tpu-v4#0"]},
        **{"pinned_bytes": 8192, "calls": 6, "denials": 1, "audit_log": sandbox.audit_log},
        **{"container": "", "pod": "", "policy_digest": sandbox.policy_digest, "damage": ""},
    }
    assert [line.split() for line in devgate.tool("status").stdout.splitlines()] == [
        ["SANDBOX", "TENANT", "PINNED", "CALLS", "DENIALS", "POLICY", "WORKER", "DEVICES"],
        [sandbox.id, "alice", "8", "KiB", "6", "1", sandbox.policy_digest, release, "sim:tpu-v4#0"],
    ]
    shown = [" ".join(line.split()) for line in devgate.tool("devices").stdout.splitlines()]
    assert (
        f"sim:tpu-v4#0 tpu-v4 1ae0:005e gasket model 0.0.1 - - leased {sandbox.id} alice" in shown
    )
    assert (
        "tpu-v5e: it is unproven that a hand-over clears memory; "
        "changing tenant needs tpu-v5e.lease.accept_uncleared_memory"
    ) in shown
    assert any(line.startswith("tpu-v5e: it is unproven that linked chips") for line in shown)

    assert devgate.tool("revoke", sandbox.id).stdout == f"Ended sandbox {sandbox.id}.\n"
    assert states(daemon)["sim:tpu-v4#0"] == "free"
    again = devgate.tool("revoke", sandbox.id)
    assert (again.returncode, again.stderr) == (
        1,
        f"devgate: {sandbox.id}: no sandbox has this id; `devgate status` lists the ids\n",
    )


def test_status_and_revoke_need_no_daemon(devgate):
    devgate.give_up_root()
    with devgate.start_waiting("echo survived", options=["--tenant", devgate.scratch.name]) as run:
        [row] = [row for row in devgate.listed("status") if row["tenant"] == devgate.scratch.name]
        assert devgate.tool("revoke", row["id"]).returncode == 0
        assert run.communicate() == ("", "devgate: the sandbox was revoked\n")


def test_a_grant_is_all_or_none_and_a_kind_leaves_what_is_named(offer):
    daemon = offer(V5E, V5E, V5E)
    first = daemon.admin.create(V5E, f"{V5E}#0")
    assert names(first) == [f"{V5E}#1", f"{V5E}#0"]
    assert f"{V5E}#0: in use by another sandbox, {first.id}" in cause_of_refusal(daemon, V5E, V5E)
    assert "this sandbox already" in cause_of_refusal(daemon, f"{V5E}#2", f"{V5E}#2")
    assert names(daemon.admin.create(V5E)) == [f"{V5E}#2"]


def test_two_kinds_cannot_share_a_container(devgate):
    result = devgate.run("true", devices=[V5E, V6E])
    assert result.returncode == 125
    assert f"{V5E} and {V6E} both need /dev/vfio/vfio" in result.stderr


@pytest.mark.release_only
def test_eight_chips_that_are_slow_to_let_go_are_waited_for(devgate, offer):
    eight = [V6E] * 8
    daemon = offer(*eight, config=f"model.'{V6E}'.reset_milliseconds = 300")
    with devgate.start_waiting(devices=eight) as first:
        assert "in use by another sandbox" in cause_of_refusal(daemon, *eight)
        first.kill()
        opens = "import os; print(len([os.open(f'/dev/vfio/{n}', os.O_RDWR) for n in range(8)]))"
        assert devgate.output("python3", "-c", opens, devices=eight) == "8\n"
    wait_until(lambda: set(states(daemon).values()) == {"free"}, "the last hand-overs")


def test_a_slow_hand_over_shows_progress_and_holds_up_no_other_device(devgate, offer):
    daemon = offer(V5E, V6E, config=f"model.'{V6E}'.{FOR_EVER}")
    with devgate.start("echo", "granted", devices=[V6E]) as waiting:
        wait_until(
            lambda: "step 6 of 6: VFIO_DEVICE_RESET" in waiting.stderr.readline(), "progress"
        )
        assert devgate.output("echo", "other", devices=[V5E]) == "other\n"
        assert states(daemon)[f"{V6E}#0"] == "handing-over"
        cause = cause_of_refusal(daemon, V6E, policy="version = 1\ntpu-v6e.lease.wait_seconds = 1")
        assert cause.startswith(f"gave up after 1 s waiting for {V6E}#0: hand-over, step 6 of 6")

        def kill_its_hand_over():
            await_state(daemon, f"{V5E}#0", "free")
            if pid := children(daemon.process.pid).get("devgate-handove"):
                os.kill(pid, signal.SIGKILL)
            return waiting.poll() is not None

        wait_until(kill_its_hand_over, "the quarantine")
        stdout, stderr = waiting.communicate()
    assert (waiting.returncode, stdout) == (125, "")
    assert "quarantined, as its hand-over was cut short 3 times" in stderr


@pytest.mark.parametrize(
    ("device", "fault", "reason"),
    [
        (V5E, "reset_fails = true", "`VFIO_DEVICE_RESET` failed: Input/output error"),
        ("sim:tpu-v4", FOR_EVER, "its hand-over took more than 2 s, at step 1 of 2: open accel"),
    ],
)
def test_a_failed_hand_over_quarantines_until_a_reset_succeeds(
    devgate, offer, device, fault, reason
):
    name = f"{device}#0"
    daemon = offer(device)
    sandbox = daemon.admin.create(device)
    daemon.kill()
    limit = "gasket.lease.hand_over_seconds = 2"
    daemon = offer(device, config=f"model.'{name}'.{fault}", policy=limit)
    assert "in use" in devgate.tool("reset", name).stderr
    assert daemon.admin.destroy(sandbox.id) == [f"{name}: quarantined, as {reason}"]
    assert reason in cause_of_refusal(daemon, device)
    assert f"{name}: {reason}\n" in devgate.tool("devices").stdout
    failed = devgate.tool("reset", "--new-tenant", name)
    assert failed.returncode == 1 and reason in failed.stderr
    assert daemon.admin.inventory()[name].tenant == "default"
    wait_until(lambda: f"{name} is quarantined: {reason}" in daemon.log.read_text(), "the log")
    daemon.kill()

    daemon = offer(device)
    assert reason in cause_of_refusal(daemon, device)
    assert devgate.tool("reset", device).stdout == f"Reset {name}.\n"
    daemon.admin.create(device)


def test_a_restarted_daemon_hands_over_after_a_sandbox_that_it_did_not_start(devgate, offer):
    first = offer(V5E)
    with devgate.start_waiting(devices=[V5E]) as process:
        first.kill()
        daemon = offer(V5E)
        assert states(daemon) == {f"{V5E}#0": "leased"}
        process.communicate("\n")
    await_state(daemon, f"{V5E}#0", "free")


def test_changing_tenant_needs_an_opt_in(devgate, offer):
    daemon = offer(V5E)
    daemon.admin.destroy(daemon.admin.create(V5E, tenant="alice").id)
    assert "tenant alice had it last" in cause_of_refusal(daemon, V5E, tenant="bob")
    assert devgate.tool("reset", V5E).returncode == 0
    assert "tenant alice had it last" in cause_of_refusal(daemon, V5E, tenant="bob")
    assert devgate.tool("reset", "--new-tenant", V5E).returncode == 0

    # A sandbox that never started has left nothing on it.
    failed = devgate.command_line(["true"], devices=[V5E], options=["--tenant", "carol"])
    failed[failed.index(devgate.audit_log)] = "/nowhere/audit"
    assert subprocess.run(failed, env=devgate.environment, capture_output=True).returncode == 125
    daemon.admin.destroy(daemon.admin.create(V5E, tenant="bob").id)

    always = "version = 1\ntpu-v5e.lease.accept_uncleared_memory = true"
    daemon.admin.create(V5E, tenant="alice", policy=always)
    assert "a tenant's name must be" in cause_of_refusal(daemon, V5E, tenant="a b")


@pytest.mark.root
def test_another_user_is_another_tenant(devgate, offer):
    offer(V5E)
    assert devgate.run("true", devices=[V5E], options=["--user", "1234"]).returncode == 0
    assert "tenant uid-1234 had it last" in devgate.run("true", devices=[V5E]).stderr


def test_splitting_linked_chips_between_tenants_needs_an_opt_in(offer):
    daemon = offer(V5E, V5E, V5E, V6E)
    daemon.admin.create(V5E, tenant="alice")
    daemon.admin.create(V5E, tenant="alice")
    cause = cause_of_refusal(daemon, f"{V5E}#2", tenant="bob")
    assert f"it may be linked to {V5E}#0, which tenant alice holds" in cause
    daemon.admin.create(V6E, tenant="bob")
    split = "version = 1\ntpu-v5e.lease.accept_split_links = true"
    assert names(daemon.admin.create(V5E, tenant="bob", policy=split)) == [f"{V5E}#2"]


def test_stated_links_are_never_split_and_others_always_may_be(offer):
    groups = f'tpu-v5e.lease.linked_groups = [["{V5E}#0", "{V5E}#1"]]'
    daemon = offer(V5E, V5E, V5E, policy=f"{groups}\ntpu-v5e.lease.accept_split_links = true")
    daemon.admin.create(f"{V5E}#0", tenant="alice")
    assert "which tenant alice holds" in cause_of_refusal(daemon, f"{V5E}#1", tenant="bob")
    assert names(daemon.admin.create(V5E, tenant="bob")) == [f"{V5E}#2"]


def test_requests_for_a_kind_do_not_queue_for_one_chip(devgate, offer):
    slow = f"model.'{V5E}#0'.{FOR_EVER}"
    daemon = offer(V5E, V5E, config=slow, policy="tpu-v5e.lease.hand_over_seconds = 2")
    with devgate.start("true", devices=[f"{V5E}#0"]) as first:
        await_state(daemon, f"{V5E}#0", "handing-over")
        patient = "version = 1\ntpu-v5e.lease.hand_over_seconds = 60"
        assert names(daemon.admin.create(V5E, policy=patient)) == [f"{V5E}#1"]
        assert first.wait(TIMEOUT) == 125


def test_two_sandboxes_each_see_and_use_their_own_chip_alone(devgate, offer):
    offer("sim:tpu-v4", "sim:tpu-v4")
    other = "python3 -c \"import os; os.open('/dev/accel1', os.O_RDWR)\" 2>&1 | tail -n 1"
    script = (
        f"echo /dev/accel* /sys/class/accel/*; {devgate.workload('lifecycle')} interrupt; {other}"
    )
    with devgate.start_waiting(script) as first, devgate.start_waiting(script) as second:
        assert {row["devices"][0][-1] for row in devgate.listed("status")} == {"0", "1"}
        for process in (first, second):
            print(file=process.stdin, flush=True)
        for process in (first, second):
            assert process.communicate(timeout=TIMEOUT)[0].splitlines() == [
                "/dev/accel0 /sys/class/accel/accel0",
                "ok interrupt",
                "FileNotFoundError: [Errno 2] No such file or directory: '/dev/accel1'",
            ]


@pytest.mark.root
@pytest.mark.release_only
def test_the_daemon_can_be_killed_at_each_call_that_changes_state(devgate, offer):
    """Every hand-over fails here, so once the device has been granted it never may be again."""
    broken = {"config": f"model.'{V5E}'.reset_fails = true"}
    daemon = offer(V5E)
    assert devgate.tool("reset", V5E).returncode == 0
    record = daemon.state / f"devices/{V5E}#0.json"
    clean = record.read_text()
    daemon.kill()
    daemon = offer(V5E, **broken)

    def survives(request, call, count):
        injection = [f"--trace={call}", f"--inject={call}:signal=KILL:when={count}"]
        strace = ["strace", "-f", "-b", "execve", "-o", os.devnull, *injection]
        with subprocess.Popen(
            [*strace, "-p", str(daemon.process.pid)], stderr=subprocess.PIPE
        ) as tracer:
            assert b"attached" in tracer.stderr.readline()
            try:
                request()
            except grpc.RpcError as error:
                assert error.code() == grpc.StatusCode.UNAVAILABLE
                return False
            finally:
                daemon.kill()
        return True

    outcomes = set()
    # strace counts for each thread, so a request's calls would hide those of the next.
    calls = ("flock", "fsync", "rename", "clone3", "sendmsg")
    for ending, call in itertools.product((False, True), calls):
        for count in range(1, 100):
            wait_until(lambda: "devgate-handove" not in children(daemon.process.pid), "quiet")  # noqa: B023
            record.write_text(clean)
            if ending:
                request = partial(daemon.admin.destroy, daemon.admin.create(V5E).id)
            else:
                request = partial(daemon.admin.create, V5E)
            lived = survives(request, call, count)
            granted = ending or lived

            daemon = offer(V5E, **broken)
            assert json.loads(record.read_text())["version"] == 1
            running = daemon.admin.list()
            assert len(running) <= 1
            if running:
                assert "in use" in (cause := cause_of_refusal(daemon, V5E)) or "quaran" in cause
                daemon.admin.destroy(running[0].id)
            if granted or running:
                assert "quarantined" in cause_of_refusal(daemon, V5E)
            wait_until(lambda: states(daemon)[f"{V5E}#0"] in ("free", "quarantined"), "rest")  # noqa: B023
            outcomes.add((granted, bool(running), states(daemon)[f"{V5E}#0"]))
            if lived:
                break
    # Before the mark, after it, with a sandbox that nobody knew of, and at each end of that.
    assert outcomes >= {
        (False, False, "free"),
        (False, False, "quarantined"),
        (True, True, "quarantined"),
        (True, False, "quarantined"),
    }
