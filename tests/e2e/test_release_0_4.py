"""State and logs in the formats of release 0.4, from tests/formats/0.4.

Tenant alice had sim:tpu-v4#0, with a policy of her own. Meanwhile an operator quarantined that
device and #2, and drained #1.
"""

import fcntl
import json
import lzma
import shutil
import struct

import pytest
from support import ROOT, cause_of_refusal, read_audit

pytestmark = pytest.mark.own_daemon

STORED = ROOT / "tests/formats/0.4"
SANDBOX, V4 = "d28fd170d52b", "sim:tpu-v4"


def test_its_running_sandbox_is_listed_reloaded_and_released(devgate, start_daemon):
    folder = devgate.scratch / "state/sandboxes" / SANDBOX
    (folder / "view/run").mkdir(parents=True)
    (folder / "view/run/policy.json").write_text("{}")
    (folder / "record").write_bytes(bytes.fromhex((STORED / "record.hex").read_text()))
    (folder / "policies").write_bytes(lzma.decompress((STORED / "policies.xz").read_bytes()))
    (folder / "counters").write_bytes(struct.pack("QQQ", 1, 3, 1))  # version, calls, denials
    site = devgate.policy("", "site.toml")
    config = devgate.file("config.toml", "version = 1\npolicy = 'site.toml'")
    with (folder / "alive").open("w") as alive:
        fcntl.flock(alive, fcntl.LOCK_EX)  # as its supervisor would
        daemon = start_daemon("--config", config)
        assert devgate.listed("status") == [
            {
                "id": SANDBOX,
                "tenant": "alice",
                "container": "",
                "pod": "",
                "worker_version": "0.4.0",
                "policy_digest": "e8d2082171f68c6f",
                "devices": [f"{V4}#0"],
                "pinned_bytes": 0,
                "calls": 3,
                "denials": 1,
                "audit_log": f"/var/log/devgate/{SANDBOX}.jsonl",
                "damage": "",
            }
        ]
        assert devgate.report("reload", "--dry-run")["sandboxes"] == []
        site.write_text("version = 1\ngasket.quota.pinned_bytes = '1 MiB'")
        [change] = devgate.report("reload", "--dry-run")["sandboxes"]
        assert (change["applied"], change["problem"]) == (["tpu-v4.quota.pinned_bytes"], "")
    assert devgate.listed("status") == []
    [event] = read_audit(daemon.state / "audit/events.jsonl")
    assert (event["event"], event["tenant"], event["device"]) == ("release", "alice", f"{V4}#0")


def test_its_device_records_and_marks_hold(devgate, start_daemon):
    devices = devgate.scratch / "state/devices"
    devices.mkdir(parents=True)
    for file in (STORED / "devices").iterdir():
        shutil.copy(file, devices / f"{V4}#{file.name}")
    daemon = start_daemon("--device", V4, V4, V4)
    first, second, third = devgate.listed("devices")
    assert [one["state"] for one in (first, second, third)] == [
        *("quarantined", "drained", "quarantined")
    ]
    assert (first["tenant"], first["detail"]) == ("alice", "an operator took it out: fan noise")
    assert third["detail"] == "an operator took it out: bad link"
    assert devgate.tool("reset", f"{V4}#0").returncode == 0
    assert "accept_uncleared_memory" in cause_of_refusal(daemon, f"{V4}#0", tenant="bob")
    daemon.admin.create(f"{V4}#0", tenant="alice")


def test_its_logs_are_read(devgate):
    logs = STORED / "audit"
    result = devgate.tool("log", logs, "--json")
    stored = [record for file in logs.iterdir() for record in read_audit(file)]
    assert (result.returncode, result.stderr) == (1, "")  # for the denial
    assert list(map(json.loads, result.stdout.splitlines())) == sorted(
        stored, key=lambda record: record["time"]
    )
    [held] = devgate.report("log", logs, "--device", f"{V4}#0", "--at", "2027-01-03T01:47:50Z")
    assert (held["sandbox"], held["tenant"]) == (SANDBOX, "alice")
    assert devgate.report("policy", "explain", "--record", logs, code=1)["rule"] == "reset-type"
