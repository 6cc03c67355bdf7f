"""`devgate selftest`, on every model and on a real driver."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from support import TIMEOUT, read_audit, wait_until
from vm.harness import EDU_ADDRESS

V4, V5E, GPU = "sim:tpu-v4", "sim:tpu-v5e", "sim:mi210"
GASKET = {"dma-mapping", "interrupt", "driver-untouched", "refuse-page-table-query"}
GASKET |= {"refuse-other-page-table", "refuse-hidden-register"}
VFIO = {"device-info", "identity", "dma-mapping", "refuse-hot-reset-query"}
VFIO |= {"refuse-unknown-iommu", "refuse-vendor-id-write"}
TENSTORRENT = {"identity", "dma-mapping", "l1", "refuse-window-export", "refuse-unknown-pin-flag"}
UPMEM = {"wram", "refuse-debug-mode", "refuse-past-mram", "refuse-unaligned-mram"}
AMD = {"version", "gtt", "refuse-smi-events", "refuse-unknown-memory-flag"}
CASES = {
    **dict.fromkeys((V4, "sim:tpu-v4lite"), GASKET),
    **{f"sim:tpu-{chip}": {*VFIO, "driver-untouched"} for chip in ("v5e", "v5p", "v6e", "v6p")},
    **dict.fromkeys(("sim:wormhole", "sim:blackhole"), TENSTORRENT),
    **dict.fromkeys(("sim:upmem-v1a", "sim:upmem-v1b"), UPMEM),
    **dict.fromkeys((GPU, "sim:mi300x"), AMD),
}
COMMON = {"open", "marker-written", "marker-gone"}
HAND_OVERS = {"hand-over", "second-hand-over"}
PERMISSIVE = """
[gasket]
remove = ["page-table-queries"]
[gasket.allow.queries]
reason = "For the test."
ioctls = ["GASKET_IOCTL_NUMBER_PAGE_TABLES"]
"""

release_only = pytest.mark.release_only


def selftest(devgate, *words, code=0):
    output = devgate.scratch / "report.json"
    report = devgate.report("selftest", *words, "--output", output, code=code)
    assert json.loads(output.read_text()) == {"version": 1, "selftest": report}
    assert report["result"] == ("failed" if code else "passed")
    return report


def cases(report, result):
    return {case["name"]: case["remark"] for case in report["cases"] if case["result"] == result}


def refusal(devgate, *words):
    output = devgate.scratch / "none.json"
    result = devgate.tool("selftest", *words, "--output", output)
    assert (result.returncode, result.stdout, output.exists()) == (2, "", False), result.stderr
    return result.stderr


@pytest.fixture
def offer(devgate, start_daemon):
    def start(*devices, policy="", config=""):
        devgate.policy(policy, "site.toml")
        text = f"version = 1\npolicy = 'site.toml'\ndevices = {json.dumps(devices)}\n{config}"
        return start_daemon("--config", devgate.file("config.toml", text))

    return start


@pytest.mark.parametrize(
    "model", [pytest.param(model, marks=[] if model == V4 else release_only) for model in CASES]
)
def test_each_model_passes_with_no_daemon(devgate, model):
    report = selftest(devgate, model, "--audit", devgate.audit_log)
    passed = cases(report, "passed")
    assert passed.keys() == COMMON | CASES[model]
    assert cases(report, "skipped").keys() == HAND_OVERS
    assert report["model"] and "says nothing about hardware" in report["notes"][0]
    refusals = {remark for name, remark in passed.items() if name.startswith("refuse-")}
    assert {f"refused by {record['rule']}" for record in devgate.audit("deny")} == refusals
    assert {record["policy"] for record in devgate.audit()} == {report["policy_digest"]}


@release_only
@pytest.mark.parametrize("model", [V4, V5E, "sim:blackhole", "sim:upmem-v1b", GPU])
def test_each_family_passes_through_a_daemon_and_its_hand_overs(devgate, offer, model):
    daemon = offer(model)
    report = selftest(devgate, model)
    assert cases(report, "passed").keys() == COMMON | HAND_OVERS | CASES[model]
    assert daemon.admin.inventory()[report["device"]].state == "free"


@release_only
def test_both_leases_are_of_one_device_though_an_earlier_one_comes_free(devgate, offer):
    daemon = offer(V5E, V5E, config=f"model.'{V5E}#1'.reset_milliseconds = 200")
    other = daemon.admin.create(f"{V5E}#0")
    with devgate.start_tool("selftest", V5E, "--output", "/dev/null") as process:
        wait_until(lambda: daemon.admin.inventory()[f"{V5E}#1"].state == "leased", "the lease")
        daemon.admin.destroy(other.id)
        assert process.wait(TIMEOUT) == 0
    events = read_audit(daemon.state / "audit/events.jsonl")
    granted = [event["device"] for event in events if event["event"] == "grant"]
    assert granted == [f"{V5E}#0", f"{V5E}#1", f"{V5E}#1"]


@release_only
def test_an_ordinary_user_gets_a_table_and_a_report_that_names_no_host_or_tenant(devgate):
    devgate.give_up_root()
    table = subprocess.check_output(
        devgate.words("selftest", V5E, "--tenant", "secret-team"),
        env=devgate.environment,
        cwd=devgate.scratch,
        text=True,
    )
    assert re.search(r"^marker-gone +passed +bar2:0xa00000 holds zeros$", table, re.MULTILINE)
    assert "0 failed, 2 skipped\n" in table and "says nothing about hardware" in table
    [file] = devgate.scratch.glob("devgate-selftest-sim-tpu-v5e-*Z.json")
    report = json.loads(file.read_text())["selftest"]
    assert "secret-team" not in file.read_text()
    for varying in ("cases", "notes", "policy_digest"):
        assert report.pop(varying)
    assert report == {
        "release": devgate.tool("--version").stdout.strip(),
        "kernel": os.uname().release,
        "device": V5E,
        "kind": "tpu-v5e",
        "model": True,
        "pci_id": "1ae0:0063",
        "driver": "",
        "driver_version": "",
        "result": "passed",
    }


@pytest.mark.parametrize("whose", ["own", pytest.param("daemon's", marks=release_only)])
def test_a_call_that_the_policy_would_let_through_is_not_sent(devgate, request, whose):
    options = ["--audit", devgate.audit_log]
    if whose == "own":
        options += ["--policy", devgate.policy(PERMISSIVE)]
    else:
        request.getfixturevalue("offer")(V4, policy=PERMISSIVE)
    report = selftest(devgate, V4, *options)
    remark = cases(report, "skipped")["refuse-page-table-query"]
    assert remark == "not sent: the policy allows it, by queries"
    assert {"driver-untouched", "refuse-other-page-table"} <= cases(report, "passed").keys()
    requests = {record["request"] for record in devgate.audit()}
    assert "GASKET_IOCTL_MAP_BUFFER" in requests
    assert "GASKET_IOCTL_NUMBER_PAGE_TABLES" not in requests


@release_only
def test_what_a_strict_policy_forbids_is_no_failure(devgate):
    report = selftest(devgate, V4, "--policy", devgate.policy("gasket.quota.mappings = 0"))
    assert "the policy refuses it, by quota.mappings" in cases(report, "skipped")["dma-mapping"]


@release_only
def test_vram_that_an_older_driver_hides_gets_no_marker(devgate, offer):
    offer(GPU, config=f"model.'{GPU}'.older_driver = true")
    skipped = cases(selftest(devgate, GPU), "skipped")
    assert skipped.keys() == {"marker-written", "marker-gone"}
    assert "cannot map VRAM" in skipped["marker-written"]


@release_only
def test_a_device_that_is_busy_drained_or_quarantined_is_left_alone(devgate, offer):
    daemon = offer(V4)
    holder = daemon.admin.create(V4)
    assert f"in use by another sandbox, {holder.id}" in refusal(devgate, V4)
    daemon.admin.destroy(holder.id)
    assert devgate.tool("drain", V4).returncode == 0
    assert "drained for maintenance" in refusal(devgate, V4)
    assert devgate.tool("resume").returncode == 0
    assert devgate.tool("quarantine", V4, "--reason", "it smokes").returncode == 0
    assert re.search("quarantined, as .*it smokes", refusal(devgate, V4))


@release_only
@pytest.mark.parametrize("whose", ["own", "daemon's"])
def test_a_free_seat_is_not_enough(devgate, offer, whose):
    seats = "amdgpu.lease.seats = 2"
    offer(GPU, policy="" if whose == "own" else seats)
    options = ["--policy", devgate.policy(seats)] if whose == "own" else []
    with devgate.start_waiting(devices=[GPU], options=options) as sharer:
        assert "in use by another sandbox" in refusal(devgate, GPU, *options)
        sharer.communicate("\n", timeout=TIMEOUT)
    assert "marker-gone" in cases(selftest(devgate, GPU, *options), "passed")


@release_only
def test_seats_on_another_kind_do_not_bear_on_a_mapped_tenant(devgate, offer):
    offer(GPU, V4, policy="amdgpu.lease.seats = 2", config=f"tenant.lab.devices = ['{V4}']")
    assert "marker-gone" in cases(selftest(devgate, V4, "--tenant", "lab"), "passed")


@release_only
def test_a_failed_hand_over_is_reported(devgate, offer):
    daemon = offer(V5E)
    assert devgate.tool("reset", V5E).returncode == 0
    daemon.stop()
    offer(V5E, config=f"model.'{V5E}'.reset_fails = true")
    report = selftest(devgate, V5E, code=1)
    assert "`VFIO_DEVICE_RESET` failed" in cases(report, "failed")["hand-over"]
    assert cases(report, "skipped") == {"marker-gone": "the hand-over failed"}


@release_only
def test_a_killed_selftest_leaves_no_lease(devgate, offer):
    daemon = offer(V4, config=f"model.'{V4}'.reset_milliseconds = 200")
    with devgate.start_tool("selftest", V4, "--output", "/dev/null") as process:
        wait_until(lambda: "/memfd:" in Path(f"/proc/{process.pid}/maps").read_text(), "its ring")
        assert len(daemon.admin.list()) == 1
        process.kill()
    wait_until(lambda: daemon.admin.inventory()[f"{V4}#0"].state == "free", "the hand-over")


@release_only
@pytest.mark.parametrize(
    ("model", "marker", "message"),
    [
        (V4, "bar2", "expected REGION:OFFSET"),
        (V4, "bar2:2", "a multiple of 4"),
        (V4, "bar9:0", "tpu-v4 has no such region"),
        (V4, "bar2:0xfffffffffffffffc", "past the region's end"),
        (V4, "bar0:0", "the policy refuses it, by gate.read-only"),
        ("sim:wormhole", "bar0:0", "wormhole has no fixed offsets"),
    ],
)
def test_a_faulty_marker_is_named(devgate, model, marker, message):
    assert message in refusal(devgate, model, "--marker", marker)


@release_only
def test_a_faulty_command_line_runs_nothing(devgate):
    assert "SPEC is required" in refusal(devgate)
    assert "sim:none" in refusal(devgate, "sim:none")
    result = devgate.tool("selftest", V4, "--output", devgate.scratch / "missing/report.json")
    assert (result.returncode, result.stdout) == (2, "")
    assert "No such file or directory" in result.stderr


@pytest.mark.vm
@pytest.mark.newest_kernel
@release_only
def test_edu_passes_its_cases_but_keeps_a_marker_since_it_cannot_be_reset(guest):
    def on_edu(*options, code):
        program = guest.stage / "tools/devgate"
        output = ("--output", "/shared/selftest.json")
        result = guest.native(program, "selftest", EDU_ADDRESS, *output, *options)
        assert result.returncode == code, result.stdout + result.stderr
        return json.loads((guest.vm.shared / "selftest.json").read_text())["selftest"]

    report = on_edu(code=0)
    assert (report["pci_id"], report["driver"], report["notes"]) == ("1234:11e8", "vfio-pci", [])
    assert cases(report, "passed").keys() == {"open", "hand-over", *VFIO}
    assert "name some with --marker" in cases(report, "skipped")["marker-written"]

    report = on_edu("--marker", "bar0:0x80", code=1)
    assert cases(report, "failed").keys() == {"marker-gone"}
    assert re.fullmatch(
        "the marker survived, in 4 .* of bar0:0x80", cases(report, "failed")["marker-gone"]
    )
