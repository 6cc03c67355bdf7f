"""Recording, and what `replay`, `shadow`, `learn` and `explain` make of a trace."""

import random
import re
import shlex
import signal
import struct

import pytest
from containers import needs, succeed
from resetter import RESETTER, reset
from support import PYTHON, ROOT, TIMEOUT, read_audit, wait_until

NO_INTERRUPTS = "gasket.deny.quiet = { reason = 'r', ioctls = ['GASKET_IOCTL_REGISTER_INTERRUPT'] }"
NO_RESETS = "gasket.deny.no-resets = { reason = 'r', ioctls = ['GASKET_IOCTL_RESET'] }"


def record(devgate, *command, options=(), **settings):
    trace = devgate.scratch / "job.trace"
    devgate.output(*command, options=[*options, "--record", trace], **settings)
    return trace


@pytest.fixture
def demo(devgate):
    return record(devgate, devgate.stage / "tools/tpu-demo")


def groups(report):
    return {(group["verdict"], group["rule"]): group["count"] for group in report["groups"]}


def test_replay_shows_what_a_candidate_changes(devgate, demo):
    same = devgate.report("policy", "replay", demo)
    assert (same["requests"], groups(same)) == (7, {("still refused", "interrupt-registers"): 1})
    for policy, changes in (
        (NO_INTERRUPTS, {("newly refused", "quiet"): 1, ("still refused", "quiet"): 1}),
        ("tpu-v4.remove = ['interrupt-registers']", {("newly allowed", "interrupt-registers"): 1}),
        (
            "gasket.quota.pinned_bytes = '60 KiB'",
            {("newly refused", "quota.pinned-bytes"): 1, **groups(same)},
        ),
    ):
        candidate = devgate.policy(policy)
        assert (
            groups(devgate.report("policy", "replay", demo, "--policy", candidate, code=1))
            == changes
        )


def test_a_trace_of_version_1_can_be_read(devgate):
    trace = devgate.scratch / "old.trace"
    trace.write_bytes(bytes.fromhex((ROOT / "tests/formats/trace-1.hex").read_text()))
    report = devgate.report("policy", "replay", trace)
    assert (report["requests"], report["still_refused"], report["unjudged"]) == (7, 1, 0)


def test_a_trace_is_private_and_holds_no_dma_contents(demo):
    assert demo.stat().st_mode & 0o777 == 0o600
    assert b"hhhh" not in demo.read_bytes() and b"cccc" not in demo.read_bytes()


def test_an_old_trace_stays_until_there_is_a_new_one(devgate, demo):
    before = demo.read_bytes()
    demo.chmod(0o644)
    assert devgate.run("true", devices=["sim:none"], options=["--record", demo]).returncode == 125
    assert demo.read_bytes() == before
    record(devgate, "true")
    assert devgate.report("policy", "replay", demo)["requests"] == 0
    assert demo.stat().st_size < len(before) and demo.stat().st_mode & 0o777 == 0o600


def test_a_rate_is_judged_by_the_recorded_times(devgate):
    script = """if True:
        import fcntl, os, time
        chip = os.open("/dev/accel0", os.O_RDWR)
        for pause in (0, 1.1, 0):
            time.sleep(pause)
            fcntl.ioctl(chip, 0x4008DC00, 1)"""
    trace = record(devgate, PYTHON, "-c", script)

    def refused(seconds):
        rule = f"reason = 'r', ioctls = ['GASKET_IOCTL_RESET'], count = 2, seconds = {seconds}"
        candidate = devgate.policy(f"gasket.rate.slow = {{ {rule} }}")
        return devgate.tool("policy", "replay", trace, "--policy", candidate).returncode

    assert (refused(1), refused(1000)) == (0, 1)


WORKLOADS = {
    "gasket": ("sim:tpu-v4", "{stage}/tools/tpu-demo"),
    "library": ("sim:tpu-v4", "env TRANSPORT=ring {stage}/tests/programs/library/plain_c"),
    "grpc": ("sim:tpu-v4", "env TRANSPORT=grpc {stage}/tests/programs/library/plain_c"),
    "upmem": ("sim:upmem-v1a", "{python} -S {stage}/clients/upmem_raw.py sequence"),
    "amd": ("sim:mi210", "{stage}/tests/programs/workloads/hsa_program visible-vram barrier"),
    "wormhole": ("sim:wormhole", "{vendor} {stage}/clients/tenstorrent_vendor.py luwen"),
    "blackhole": ("sim:blackhole", "{vendor} {stage}/clients/tenstorrent_vendor.py luwen"),
}


@pytest.mark.parametrize(
    "name",
    [
        name if name in ("gasket", "amd") else pytest.param(name, marks=pytest.mark.release_only)
        for name in WORKLOADS
    ],
)
def test_a_replay_agrees_with_the_run_and_the_learnt_policy_is_enough(devgate, vendor_python, name):
    device, line = WORKLOADS[name]
    python, packages = vendor_python("tenstorrent") if "{vendor}" in line else ([], "/usr")
    vendor = shlex.join(["env", "HOME=/tmp", *map(str, python)])
    command = shlex.split(line.format(stage=devgate.stage, python=PYTHON, vendor=vendor))
    options = ["--readable", packages]
    trace = record(devgate, *command, devices=[device], options=options)
    denials = sum(r["count"] for r in devgate.audit("deny"))
    report = devgate.report("policy", "replay", trace)
    assert report["requests"] == sum(r["count"] for r in devgate.audit())
    assert (report["still_refused"], report["unjudged"]) == (denials, 0)

    learnt = devgate.tool("policy", "learn", trace)
    assert learnt.returncode in (0, 1), learnt.stderr
    policy = devgate.file("learnt.toml", learnt.stdout)
    assert devgate.report("policy", "check", policy) == []
    changes = devgate.report("policy", "diff", "default", policy, "--fail-on-widen")
    assert {change["change"] for change in changes} == {"closed"}
    devgate.audit_log.unlink()
    devgate.output(*command, devices=[device], options=[*options, "--policy", policy])
    assert sum(r["count"] for r in devgate.audit("deny")) == denials


@pytest.mark.release_only
def test_a_guards_refusal_is_explained_from_the_trace(devgate, vendor_python):
    python, packages = vendor_python("tenstorrent")
    client = devgate.stage / "clients/tenstorrent_vendor.py"
    command = ["env", "HOME=/tmp", *python, client, "luwen"]
    trace = record(devgate, *command, devices=["sim:blackhole"], options=["--readable", packages])
    strict = ["--policy", devgate.policy("blackhole.remove = ['arc-state-by-noc']")]
    first = devgate.report("policy", "replay", trace, *strict, code=1)["groups"][0]
    assert (first["verdict"], first["rule"]) == ("newly refused", "guard.no-target")
    about = devgate.report(
        "policy", "explain", "--trace", f"{trace}:{first['first']}", *strict, code=1
    )
    assert about["detail"] == first["detail"]
    assert 'tiles = ["arc"]' in about["change"]["policy"]
    assert (about["change"]["tried"], about["change"]["then_refused_by"]) == (True, None)


def test_learn_flags_what_is_dangerous_and_adds_it_only_if_asked(devgate, demo):
    learnt = devgate.report("policy", "learn", demo, code=1)
    [danger] = learnt["dangerous"]
    assert (danger["rule"], danger["added"], learnt["allowed"]) == ("interrupt-registers", False, 6)
    for part in ('pinned_bytes = "64 KiB"', "tuples = [[2, 0x90000]]", "ranges = [[0, 0x1000]]"):
        assert part in learnt["policy"]
    assert "0x4720008]" not in learnt["policy"]

    result = devgate.tool("policy", "learn", demo, "--accept", "interrupt-registers")
    assert result.returncode == 1 and "DANGEROUS" in result.stdout and "DANGEROUS" in result.stderr
    policy = devgate.file("learnt.toml", result.stdout)
    report = devgate.report("policy", "replay", demo, "--policy", policy, code=1)
    assert groups(report) == {("newly allowed", "interrupt-registers"): 1}


def test_learn_names_each_permission_that_one_rule_stood_for(devgate):
    trace = devgate.scratch / "job.trace"
    devgate.output(PYTHON, "-c", RESETTER, stdin="3\n4\n", options=["--record", trace])
    learnt = devgate.report("policy", "learn", trace, "--accept", "reset-type", code=1)
    assert any(line.startswith("DANGEROUS, opened on tpu-v4") for line in learnt["remarks"])


def test_learn_lowers_no_quota_by_a_trace_that_is_cut_short(devgate, demo):
    demo.write_bytes(demo.read_bytes()[:-20])
    learnt = devgate.report("policy", "learn", demo, code=1)
    assert "cut short" in learnt["policy"] and "pinned_bytes" not in learnt["policy"]


def test_learn_raises_a_quota_and_says_so(devgate, demo):
    low = devgate.policy("gasket.quota.pinned_bytes = 4096")
    learnt = devgate.report("policy", "learn", demo, "--policy", low, code=1)
    assert "Raised on tpu-v4: pinned_bytes above 4 KiB, up to 64 KiB" in learnt["remarks"]


def test_the_next_step_that_run_prints_explains_the_refusal(devgate):
    result = devgate.run(PYTHON, "-c", RESETTER, stdin="3\n3\n4\n")
    notice, total, count, step = result.stderr.splitlines()
    assert notice == (
        "devgate: refused GASKET_IOCTL_RESET value=0x3 on sim:tpu-v4 with EINVAL, "
        "by rule reset-type: The chip has one kind of reset, type 1."
    )
    assert total.startswith("devgate: refused 3 of 4 device requests")
    assert count == "devgate:   3 by rule reset-type"
    about = devgate.report(*shlex.split(step.removeprefix("devgate: next: devgate ")), code=1)
    assert (about["rule"], about["notes"], about["change"]["tried"]) == ("reset-type", [], True)
    assert re.search(r"values = \[1, [34]\]", about["change"]["policy"])


def test_a_trace_that_is_cut_short_or_damaged_is_said_to_be(devgate, demo):
    whole = demo.read_bytes()
    first = 16 + 4 + struct.unpack_from("<I", whole, 16)[0]

    def replay(content):
        demo.write_bytes(content)
        return devgate.tool("policy", "replay", demo)

    result = replay(whole[: first + 10])
    assert result.returncode == 1 and "the trace is cut short" in result.stderr
    for content, cause in (
        (whole.replace(b"trace 1", b"trace 2"), "version 1 only"),
        (whole[:20], "ends within its header"),
        (whole[:first] + b"\xff" * 8, f"the entry at byte {first} is longer than"),
        (whole[:first] + b"\1\0\0\0\x7f", f"the entry at byte {first} is damaged"),
    ):
        result = replay(content)
        assert result.returncode == 2 and cause in result.stderr, result.stderr
    chance = random.Random(1)
    for _ in range(20):
        content = bytearray(whole)
        content[chance.randrange(first, len(whole))] = chance.randrange(256)
        assert replay(content).returncode in (0, 1, 2)


@pytest.mark.root
def test_a_shadow_policy_logs_differences_and_changes_no_verdict(devgate, daemon):
    log = devgate.scratch / "shadow.jsonl"
    swapped = "gasket.require.reset-type = { reason = 'r', ioctls = ['GASKET_IOCTL_RESET'], "
    candidate = devgate.policy(swapped + "field = 'value', values = [2] }")
    with devgate.start(PYTHON, "-c", RESETTER) as job:
        assert reset(job, 1) == 0
        [sandbox] = daemon.admin.list()
        words = ["policy", "shadow", sandbox.id, "--policy", candidate, "--audit", log]
        with devgate.start_tool(*words) as shadow:
            assert "comparing" in shadow.stderr.readline()
            assert [reset(job, kind) for kind in (1, 2, 3, 1)] == [0, 22, 22, 0]
            assert "would refuse GASKET_IOCTL_RESET value=0x1" in shadow.stderr.readline()
            shadow.send_signal(signal.SIGINT)
            summary = shadow.communicate(timeout=TIMEOUT)[0]
        assert reset(job, 1) == 0
    assert shadow.returncode == 1
    assert "4 requests: 2 newly refused, 1 newly allowed, 1 still refused, 0 unjudged" in summary
    assert [(r["verdict"], r["shadow"], r["sandbox"]) for r in read_audit(log)] == [
        (verdict, True, sandbox.id) for verdict in ("deny", "allow", "deny")
    ]


@pytest.mark.root
def test_a_recorder_that_is_killed_or_full_does_not_stop_the_sandbox(devgate, daemon):
    trace = devgate.scratch / "job.trace"
    with devgate.start(PYTHON, "-c", RESETTER) as job:
        assert reset(job, 1) == 0
        [sandbox] = daemon.admin.list()
        with devgate.start_tool("policy", "record", sandbox.id, trace) as recorder:
            assert "recording" in recorder.stderr.readline()
            assert reset(job, 1) == 0
            size = wait_until(lambda: trace.stat().st_size, "the header")
            recorder.kill()
        words = ["policy", "record", sandbox.id, trace, "--max-size", str(size + 200)]
        with devgate.start_tool(*words) as recorder:
            assert "recording" in recorder.stderr.readline()
            assert {reset(job, 1) for _ in range(50)} == {0}
            assert "stops at its limit" in recorder.communicate(timeout=TIMEOUT)[1]
    result = devgate.tool("policy", "replay", trace, "--policy", devgate.policy(NO_RESETS))
    assert result.returncode == 1 and trace.stat().st_size <= size + 200
    assert "begins after the sandbox started" in result.stderr and "cut short" in result.stderr


@pytest.mark.root
@needs("runc", "busybox")
def test_root_records_a_container_from_its_first_request(devgate, daemon, runtime):
    trace = devgate.scratch / "one.trace"
    with devgate.start_tool("policy", "record", "--wait", "one", trace) as recorder:
        assert "waiting" in recorder.stderr.readline()
        succeed(runtime.run("tpu-demo"))
        assert recorder.wait(TIMEOUT) == 0
    result = devgate.tool("policy", "replay", trace)
    assert "7 requests: 0 newly refused" in result.stdout and result.stderr == ""


@pytest.mark.root
def test_a_tenants_user_records_its_own_run_and_no_other(devgate, start_daemon):
    shared = ["sim:mi210", "sim:h100"]
    config = f"version = 1\n[tenant.alice]\nusers = [65534]\ndevices = {['sim:tpu-v4', *shared]}"
    daemon = start_daemon("--config", devgate.file("config.toml", config))
    other = daemon.admin.create("sim:tpu-v4")
    devgate.give_up_root()
    trace = devgate.scratch / "own.trace"
    words = ["run", "--device", "sim:tpu-v4", "--readable", devgate.stage, "--record", trace]
    result = devgate.tool(*words, "--", "sh", "-c", 'echo 3 | "$@"', "sh", PYTHON, "-c", RESETTER)
    assert f"next: devgate policy explain --trace {trace}" in result.stderr
    assert devgate.report("policy", "replay", trace)["requests"] == 2
    result = devgate.tool("policy", "record", other.id, trace)
    assert result.returncode == 2 and "no running sandbox" in result.stderr
    for device in shared:
        result = devgate.tool("run", "--device", device, "--record", trace, "--", "true")
        assert result.returncode == 125 and "only root can record" in result.stderr
    wait_until(lambda: len(daemon.admin.list()) == 1, "that sandbox to end")
    assert devgate.report("policy", "replay", trace)["requests"] == 2
