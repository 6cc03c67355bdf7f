"""Several sandboxes on one GPU, which a daemon offers."""

import json
import os
import signal
import subprocess

import grpc
import pytest
from support import BUILD, TIMEOUT, cause_of_refusal, children, wait_until

GPU = "sim:mi210"
FIRST, SECOND = f"{GPU}#0", f"{GPU}#1"


def terms(seats, more=""):
    return f"version = 1\n[amdgpu.lease]\nseats = {seats}\n{more}"


@pytest.fixture
def offer(devgate, start_daemon):
    """Starts a daemon with these models and this policy."""

    def start(*devices, policy):
        devgate.file("site.toml", policy)
        text = f'version = 1\npolicy = "site.toml"\ndevices = {json.dumps(devices)}'
        return start_daemon("--config", devgate.file("config.toml", text))

    return start


def standing(daemon, name=FIRST):
    device = daemon.admin.inventory()[name]
    return device.state, device.holder, device.tenant


def record(daemon):
    return daemon.state / "devices" / f"{FIRST}.json"


def refusal(devgate, policy, *options):
    result = devgate.run("true", devices=[GPU], policy=policy, options=options)
    assert result.returncode == 125
    return result.stderr


def test_seats_fill_and_the_hand_over_follows_the_last_to_leave(devgate, offer):
    daemon = offer(GPU, policy=terms(2))
    first, second = daemon.admin.create(GPU), daemon.admin.create(GPU)
    both = f"{first.id},{second.id}"
    assert f"in use by other sandboxes, {both}, in all 2 seats" in cause_of_refusal(daemon, GPU)
    assert f"leased {both} default" in " ".join(devgate.tool("devices").stdout.split())
    assert "in use; `devgate revoke`" in devgate.tool("reset", GPU).stderr

    written = record(daemon).stat().st_mtime_ns
    assert devgate.tool("revoke", first.id).returncode == 0
    assert standing(daemon) == ("leased", second.id, "default")
    assert record(daemon).stat().st_mtime_ns == written

    third = daemon.admin.create(GPU)
    assert standing(daemon)[1] == f"{third.id},{second.id}"  # in the order of their seats
    daemon.admin.destroy(second.id)
    assert json.loads(record(daemon).read_text())["condition"] == "dirty"
    daemon.admin.destroy(third.id)
    assert standing(daemon) == ("free", "", "default")


def test_a_run_that_ends_beside_another_returns_and_says_nothing(devgate, offer):
    daemon = offer(GPU, policy=terms(2))
    stayer = daemon.admin.create(GPU)
    result = devgate.run("echo", "shared", devices=[GPU])
    assert (result.returncode, result.stdout, result.stderr) == (0, "shared\n", "")
    assert standing(daemon)[:2] == ("leased", stayer.id)


def test_only_those_who_agree_on_the_seats_share(devgate, offer):
    daemon = offer(GPU, policy=terms(2))
    sharer = daemon.admin.create(GPU)
    assert f"in use by another sandbox, {sharer.id}\n" in refusal(devgate, terms(1))
    assert "with amdgpu.lease.seats = 2, not 3" in refusal(devgate, terms(3))
    daemon.admin.destroy(sharer.id)
    with devgate.start_waiting(devices=[GPU], policy=terms(1)) as alone:
        assert "in use by another sandbox" in cause_of_refusal(daemon, GPU)
        alone.communicate("\n")


def test_a_kind_takes_an_idle_gpu_and_then_the_emptiest(offer):
    daemon = offer(GPU, GPU, policy=terms(3))
    granted = [daemon.admin.create(GPU).devices[0].inventory_name for _ in range(4)]
    assert granted == [FIRST, SECOND, FIRST, SECOND]
    assert "this sandbox already" in cause_of_refusal(daemon, FIRST, FIRST)


def test_another_tenant_joins_only_on_the_operators_word(devgate, offer):
    daemon = offer(GPU, policy=terms(3))
    alice = daemon.admin.create(GPU, tenant="alice")
    cause = cause_of_refusal(daemon, GPU, tenant="bob")
    assert "for tenant alice" in cause and "amdgpu.lease.accept_uncleared_memory" in cause

    accepting = {"devices": [GPU], "policy": terms(3, "accept_uncleared_memory = true")}
    devgate.output("true", options=["--tenant", "bob"], **accepting)
    # What each has left is now there for the other to find.
    assert standing(daemon) == ("leased", alice.id, "(several)")
    for tenant in ("alice", "bob"):
        assert "accept_uncleared_memory" in cause_of_refusal(daemon, GPU, tenant=tenant)


def test_a_joiner_that_fails_to_start_leaves_the_record_as_it_was(offer):
    from devgate.v1 import admin_pb2

    daemon = offer(GPU, policy=terms(2, "accept_uncleared_memory = true"))
    alice = daemon.admin.create(GPU, tenant="alice")
    before = record(daemon).read_text()
    request = admin_pb2.CreateSandboxRequest(devices=[GPU], tenant="bob", audit_log="/none/log")
    with pytest.raises(grpc.RpcError, match="/none/log"):
        daemon.admin.stub.CreateSandbox(request)
    assert record(daemon).read_text() == before
    assert standing(daemon) == ("leased", alice.id, "alice")


def test_a_killed_supervisor_frees_its_seat_and_a_killed_daemon_frees_none(offer):
    daemon = offer(GPU, policy=terms(2))
    daemon.admin.create(GPU)
    supervisor = children(daemon.process.pid)["devgate-escort"]
    stayer = daemon.admin.create(GPU)
    daemon.kill()
    os.kill(supervisor, signal.SIGKILL)

    daemon = offer(GPU, policy=terms(2))
    wait_until(lambda: standing(daemon)[:2] == ("leased", stayer.id), "the seat to be free")
    newcomer = daemon.admin.create(GPU)
    assert standing(daemon)[1] == f"{newcomer.id},{stayer.id}"


def test_a_profile_without_executors_has_no_seats(devgate):
    result = devgate.run("true", policy="version = 1\ntpu-v4.lease.seats = 2")
    assert result.returncode == 125
    assert "policy.toml:2:22: seats: " in result.stderr and "executor = true" in result.stderr


@pytest.mark.root
def test_the_search_for_survivors_counts_executors_and_no_shared_node():
    """A unit test, hidden from the others since it takes other users' ids."""
    command = [BUILD / "tests/unit/unit-tests", "Survivors:*"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    assert result.returncode == 0 and "in 1 test case)" in result.stdout, result.stdout
