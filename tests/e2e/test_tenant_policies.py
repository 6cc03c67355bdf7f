"""A tenant's policy is compiled with no privilege, under limits on time and memory."""

import contextlib
import json
import os
import re
import signal
import struct
from concurrent.futures import ThreadPoolExecutor
from errno import ENOMEM, ENOSPC
from pathlib import Path

import pytest
from support import PYTHON, TIMEOUT, children, wait_until
from test_reload import MAPPER, map_page
from test_tenants import ALICE, BOB, admin_of, messages, refusal, reload  # noqa: F401

pytestmark = [pytest.mark.own_daemon, pytest.mark.root]

V4, MI210, MI300X, H100 = "sim:tpu-v4", "sim:mi210", "sim:mi300x", "sim:h100"
DEVICES = f"devices = {[V4, MI210, MI300X, H100]}"
CONFIG = f"""version = 1
policy = "site.toml"
tenant.alice = {{ users = [{ALICE}], {DEVICES} }}
tenant.bob = {{ users = [{BOB}], {DEVICES} }}
"""
FEWER = "version = 1\ngasket.quota.descriptors = 4\n"
# Each of this profile's heirs gets half a million windows.
TOO_LARGE = """version = 1
[vfio-pci.window.holes]
reason = "A test."
region = "bar0"
mode = "deny"
ranges = [[8, 8, 250000, 12288]]
"""


def costly(profile, ioctl, times):
    """The rule's long id is checked again for each ioctl that it names."""
    rule = f"{{ reason = 'A test.', ioctls = {[ioctl] * times} }}"
    return f"version = 1\n{profile}.deny.{'x' * 30_000} = {rule}\n"


TOO_SLOW = costly("nvidia", "NV_ESC_RM_CONTROL", 1500)
# It takes about five times the daemon's own work for a first H100, and a fifth of the limit.
SLOW = costly("nvidia-580", "NV_ESC_RM_CONTROL", 60)


@pytest.fixture
def daemon(devgate, start_daemon):
    devgate.file("site.toml", "version = 1\n")
    return start_daemon("--config", devgate.file("config.toml", CONFIG))


@pytest.fixture
def alice(daemon, admin_of):  # noqa: F811
    return admin_of(ALICE)


@pytest.fixture
def replace_compiler(devgate):
    """Puts a shell script in the compiler's place, as if a policy had taken it over."""
    program = devgate.stage / "tools/devgate-compile"
    real = program.rename(devgate.stage / "tools/real-compile")
    program.symlink_to(real)

    def replace(script):
        program.unlink()
        program.write_text(f"#!/bin/sh\nreal={real}\n{script}\n")
        program.chmod(0o755)

    yield replace
    real.replace(program)


def status_of(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {key: value.split() for key, _, value in (line.partition(":") for line in lines)}


def ticks_of(pid):
    """The processor time that it has spent outside the kernel."""
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11])


def compilers_of(daemon):
    found = []
    for task in Path(f"/proc/{daemon.process.pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            pids = task.read_text().split()
            found += [int(pid) for pid in pids if status_of(pid)["Name"] == ["devgate-compile"]]
    return found


def busy_compiler(daemon):
    [pid] = wait_until(lambda: compilers_of(daemon), "a compiler")
    wait_until(lambda: ticks_of(pid) > 30, "it to reach the tenant's policy")
    return pid


def number(value):
    return struct.pack("Q", value)


def text(value):
    return number(len(value)) + value


@pytest.mark.release_only
@pytest.mark.parametrize(
    ("policy", "cause"),
    [(TOO_SLOW, "more than 2 s of processor time"), (TOO_LARGE, "more than 256 MiB of memory")],
    ids=["time", "memory"],
)
def test_a_costly_policy_is_refused_at_no_cost_to_the_daemon(daemon, alice, policy, cause):
    assert cause in refusal(alice.create, V4, policy=policy)
    request = messages().CreateSandboxRequest(devices=[V4], container="c1", tenant="bob")
    request.policies.add(name="devgate.policy", text=policy.encode())
    assert cause in refusal(daemon.admin.stub.CreateSandbox, request, timeout=TIMEOUT)
    assert int(status_of(daemon.process.pid)["VmHWM"][0]) < 128 << 10
    assert ticks_of(daemon.process.pid) < 100
    assert alice.create(V4, policy=FEWER).tenant == "alice"


@pytest.mark.release_only
def test_the_compiler_has_no_privilege_and_a_deadline(daemon, alice):
    with ThreadPoolExecutor() as pool:
        cause = pool.submit(refusal, alice.create, V4, policy=TOO_SLOW)
        pid = busy_compiler(daemon)
        os.kill(pid, signal.SIGSTOP)
        process, status = Path(f"/proc/{pid}"), status_of(pid)
        assert status["Uid"] == status["Gid"] == [str(1_900_000_000 + pid)] * 4
        assert status["Groups"] == []
        assert {int(status[f"Cap{kind}"][0], 16) for kind in ("Prm", "Eff", "Bnd", "Amb")} == {0}
        assert (status["NoNewPrivs"], status["Seccomp"]) == (["1"], ["2"])
        assert list((process / "root").iterdir()) == []
        assert (process / "ns/net").readlink() != Path("/proc/self/ns/net").readlink()
        files = sorted(re.sub(r":.*", "", str(fd.readlink())) for fd in (process / "fd").iterdir())
        assert files == ["/dev/null", "/dev/null", "socket"]
        assert "not compiled within 10 s" in cause.result()
    wait_until(lambda: not process.exists(), "the compiler to be killed")


def test_a_crash_of_the_compiler_is_a_refusal(daemon, alice):
    with ThreadPoolExecutor() as pool:
        cause = pool.submit(refusal, alice.create, V4, policy=TOO_SLOW)
        os.kill(busy_compiler(daemon), signal.SIGKILL)
        assert cause.result() == "the compiler crashed on the policy"
    assert alice.create(V4, policy=FEWER).tenant == "alice"


@pytest.mark.release_only
def test_a_tenant_has_two_compilers_and_holds_up_no_other(daemon, alice, admin_of):  # noqa: F811
    bob = admin_of(BOB)
    with ThreadPoolExecutor(4) as pool:
        causes = [pool.submit(refusal, alice.create, V4, policy=TOO_SLOW) for _ in range(4)]
        hers = wait_until(lambda: len(pids := compilers_of(daemon)) >= 2 and pids, "two compilers")
        for pid in hers:
            os.kill(pid, signal.SIGSTOP)
        assert bob.create(V4, policy=FEWER).tenant == "bob"
        assert alice.create(V4).tenant == "alice"
        assert len(hers) == 2 and set(compilers_of(daemon)) == set(hers)
        for pid in hers:
            os.kill(pid, signal.SIGCONT)
        assert all("processor time" in cause.result() for cause in causes)


@pytest.mark.release_only
def test_no_process_of_roots_spends_time_on_a_policy_that_is_accepted(daemon, alice):
    """Root's own policy is the control: the daemon compiles that, and so does a worker as root."""

    def costs(admin):
        before, unconfined = ticks_of(daemon.process.pid), 0
        with ThreadPoolExecutor() as pool:
            made = pool.submit(admin.create, H100, policy=SLOW)
            worker = wait_until(lambda: children(daemon.process.pid).get("devgate-worker"), "it")
            while not made.done():
                ticks, status = ticks_of(worker), status_of(worker)
                if status["Uid"][0] == "0" or status["Seccomp_filters"] == inherited:
                    unconfined = ticks
        whole = ticks_of(worker)
        reload(daemon.admin)
        admin.destroy(made.result().id)
        wait_until(lambda: "devgate-worker" not in children(daemon.process.pid), "it to go")
        return (ticks_of(daemon.process.pid) - before) / whole, unconfined / whole

    inherited = status_of(daemon.process.pid)["Seccomp_filters"]
    assert max(costs(alice)) < 0.7 < min(costs(daemon.admin))


def test_the_lease_and_the_report_follow_the_tenants_policy(daemon, alice):
    policy = """version = 1
        [amdgpu]
        quota = { vram_bytes = "5 GiB", queues = 7, pinned_bytes = "1 GiB" }
        guard.new = { reason = "A test.", check = "gpus", names = ["gfx942", "gfx090a"] }
        guard.few = { reason = "A test.", check = "compute-units", first = 8, count = 16 }
        guard.low = { reason = "A test.", check = "priority", max = 3 }
    """
    assert "does not select a gfx90a" in refusal(alice.create, MI210, policy=policy)
    hers, roots = alice.create(MI300X, policy=policy), daemon.admin.create(MI300X, policy=policy)
    agent = hers.devices[0].agent
    assert (agent.vram_bytes, agent.queues, agent.cu_num, agent.max_priority) == (5 << 30, 7, 16, 3)
    assert (agent, hers.policy_digest) == (roots.devices[0].agent, roots.policy_digest)
    for name in ("policy.txt", "policy.json"):
        shown = [(Path(each.folder) / "view/run" / name).read_text() for each in (hers, roots)]
        assert shown[0] == shown[1] and "compute-units" in shown[0]


def test_a_tenants_policy_can_give_up_an_opt_in(devgate, start_daemon, admin_of):  # noqa: F811
    opt_in = "version = 1\ngasket.lease.accept_uncleared_memory = {}\n"
    devgate.file("site.toml", opt_in.format("true"))
    config = devgate.file("config.toml", f"{DEVICES}\n{CONFIG}")
    start_daemon("--config", config)
    alice, bob = admin_of(ALICE), admin_of(BOB)
    alice.destroy(alice.create(V4).id)
    assert "had it last" in refusal(bob.create, V4, policy=opt_in.format("false"))
    assert bob.create(V4, policy=FEWER).tenant == "bob"


def test_the_broker_takes_nothing_wider_from_the_compiler(devgate, alice, replace_compiler):
    def answer(descriptors, profile=b"tpu-v4"):
        terms = b"".join(map(number, (0, 0, descriptors, 0, 0, 0, 1)))
        return b"+" + number(1) + text(profile) + text(terms)

    def outcome(terms, shown=b"fine"):
        report = b"+" + number(0) + text(b"0" * 16) + text(shown) + text(b"{}") + number(0) * 2
        (devgate.scratch / "0").write_bytes(terms)
        (devgate.scratch / "1").write_bytes(report)
        return alice.create(V4, policy=FEWER)

    # The first number of a job says which it is.
    replace_compiler(f"cat {devgate.scratch}/$(od -An -N1 -tu1 <&3 | tr -d ' ') >&4")
    assert outcome(answer(64)).tenant == "alice"
    assert "quota.descriptors: 65 is above 64" in refusal(outcome, answer(65))
    assert "names an unknown profile" in refusal(outcome, answer(1, b"x]\n[y"))
    assert "cut short" in refusal(outcome, answer(1)[:-1])
    assert "more than 256 KiB" in refusal(outcome, answer(1) + bytes(256 << 10))
    assert "report is malformed" in refusal(outcome, answer(1), b"\x1b[2J")
    assert refusal(outcome, b"-\x1b[2J").endswith("x1b[2J")


@pytest.mark.parametrize("script", ["exec $real", "exit"], ids=["compiled", "compiler fails"])
def test_a_reload_takes_rights_away_whatever_the_compiler_does(
    devgate, daemon, replace_compiler, script
):
    own = "version = 1\ngasket.quota.mappings = 2\n"
    command = (PYTHON, "-c", MAPPER, devgate.stage / "clients")
    with devgate.start(*command, policy=own, options=["--tenant", "alice"]) as mapper:
        assert map_page(mapper, 1) == 0
        replace_compiler(script)
        devgate.file("site.toml", "version = 1\ngasket.quota.pinned_bytes = 4096\n")
        [change] = json.loads(devgate.tool("reload", "--json").stdout)["reload"]["sandboxes"]
        assert ("compiler crashed" in (change["problem"] or "")) == (script == "exit")
        assert map_page(mapper, 2) == ENOMEM
        devgate.file("site.toml", "version = 1\n")
        reload(daemon.admin)
        assert [map_page(mapper, page) for page in (2, 3)] == [0, ENOSPC]
        mapper.communicate(timeout=TIMEOUT)
