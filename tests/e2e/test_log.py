"""`devgate log`, the events in it, and what a sandbox is told of its own denials."""

import gzip
import json
import os
import pty
import shutil
import subprocess
from datetime import UTC, datetime

import pytest
from containers import add_libraries, needs, succeed
from resetter import RESETTER, reset
from support import PYTHON, ROOT, TIMEOUT, read_audit, wait_until

V4, V5E = "sim:tpu-v4", "sim:tpu-v5e"


def line(second, **keys):
    record = {
        **{"version": 1, "time": f"2026-01-01T00:00:{second:02}.000000Z", "sandbox": "aa11"},
        **{"device": V4, "request": "open", "verdict": "deny", "rule": "r", "errno": 1, "count": 1},
    }
    return json.dumps(record | keys, ensure_ascii=False) + "\n"


def records(devgate, *words):
    result = devgate.tool("log", "--json", *words)
    assert result.returncode in (0, 1), result.stderr
    return [json.loads(text) for text in result.stdout.splitlines()]


def seconds(devgate, *words):
    return [int(record["time"][17:19]) for record in records(devgate, *words)]


def now():
    return datetime.now(UTC).isoformat()


@pytest.fixture
def folder(devgate):
    event = {"verdict": "allow", "rule": "event", "errno": 0, "device": f"{V4}#1", "shown_as": V4}
    owner = {"sandbox": "bb22", "tenant": "bob", "container": "c0ffee", **event}
    devgate.file("logs/aa11.jsonl", line(4, count=5) + line(8, verdict="allow", rule="ok"))
    devgate.file("logs/bb22.jsonl", line(3, sandbox="bb22", rule="s") + line(5, sandbox="bb22"))
    devgate.file(
        "logs/events.jsonl", line(2, event="grant", **owner) + line(6, event="release", **owner)
    )
    (devgate.scratch / "logs/aa11.jsonl.1.gz").write_bytes(gzip.compress(line(1).encode()))
    return devgate.scratch / "logs"


def test_files_are_merged_by_time_and_filtered(devgate, folder):
    for words, expected in (
        ("", [1, 2, 3, 4, 5, 6, 8]),
        ("--sandbox aa", [1, 4, 8]),
        ("--rule s", [3]),
        ("--verdict event", [2, 6]),
        ("--verdict allow", [8]),
        ("--tenant bob --verdict deny", [3, 5]),
        ("--container c0f", [2, 3, 5, 6]),
        (f"--device {V4}#1", [2, 3, 5, 6]),
        ("--since 2026-01-01T01:00:03+01:00 --until 2026-01-01T00:00:05Z", [3, 4, 5]),
        ("--since 10m", []),
    ):
        assert seconds(devgate, folder, *words.split()) == expected, words
    assert devgate.tool("log", folder).returncode == 1
    assert devgate.tool("log", folder, "--verdict", "allow").returncode == 0
    for words in (
        ["--since", "noon"],
        ["--verdict", "no"],
        ["--at", "now"],
        ["--at", "now", "--device", "tpu-v9"],
        ["/nowhere"],
    ):
        assert devgate.tool("log", folder, *words).returncode == 2


def test_a_summary_adds_up_folded_records(devgate, folder):
    rows = devgate.report("log", folder, "--summary", "--verdict", "deny", code=1)
    assert [(row["rule"], row["count"]) for row in rows] == [("r", 7), ("s", 1)]
    first = devgate.tool("log", folder, "--summary").stdout.splitlines()[1]
    assert first.split()[:5] == ["deny", "r", "open", V4, "7"]


def test_a_worker_cannot_forge_a_holder(devgate, folder):
    devgate.file("logs/cc33.jsonl", line(1, event="grant", sandbox="cc33", device=f"{V4}#1"))
    words = ["log", folder, "--device", f"{V4}#1", "--at"]
    [holder] = devgate.report(*words, "2026-01-01T00:00:04Z")
    assert (holder["sandbox"], holder["tenant"], holder["container"]) == ("bb22", "bob", "c0ffee")
    assert devgate.report(*words, "2026-01-01T00:00:07Z", code=1) == []
    assert records(devgate, folder, "--sandbox", "cc33") == []


def test_a_lease_with_no_release_ends_at_the_next_grant(devgate):
    grant = {"event": "grant", "rule": "event", "verdict": "allow", "errno": 0}
    seats = {"aa": 0, "bb": 1, "cc": 0}
    lines = [line(2 * n, sandbox=s, seat=seats[s], **grant) for n, s in enumerate(seats)]
    path = devgate.file("events.jsonl", "".join(lines))
    for second, holders in ((3, ["aa", "bb"]), (5, ["bb", "cc"])):
        rows = devgate.report("log", path, "--device", V4, "--at", f"2026-01-01T00:00:0{second}Z")
        assert [row["sandbox"] for row in rows] == holders


def test_torn_and_damaged_lines_are_counted_and_the_rest_is_read(devgate):
    text = line(1) + line(2)[:40] + "\n" + "x" * (3 << 20) + "\n[]\n" + line(3) + line(4)[:-9]
    path = devgate.file("torn.jsonl", text)
    assert seconds(devgate, path) == [1, 3]
    assert "skipped 4 incomplete or damaged lines" in devgate.tool("log", path).stderr
    # The next writer starts on a line of its own.
    devgate.audit_log.write_text(line(1)[:-9])
    devgate.output(PYTHON, "-c", RESETTER, stdin="3\n")
    assert [r["request"] for r in records(devgate, devgate.audit_log)] == [
        "open",
        "GASKET_IOCTL_RESET",
    ]


def test_text_from_a_sandbox_stays_text(devgate):
    hostile = "\x1b]0;x\x07\n\x9b\u202e\x7f"
    path = devgate.file("log.jsonl", line(1, detail=hostile, request=hostile, reason=hostile))
    for words in (
        ["log"],
        ["log", "--json"],
        ["log", "--summary"],
        ["policy", "explain", "--record"],
    ):
        shown = devgate.tool(*words, path).stdout
        assert "x" in shown and shown.isascii() and shown.replace("\n", "").isprintable(), shown
    assert records(devgate, path)[0]["detail"] == hostile


def test_following_goes_on_through_a_rotation_and_a_torn_write(devgate):
    path = devgate.file("log.jsonl", line(1))
    with devgate.start_tool("log", "--follow", "--json", path) as follower:
        try:
            assert follower.stdout.readline() == line(1)
            with path.open("a") as old:
                print(line(2) + line(3)[:30], end="", file=old, flush=True)
                assert follower.stdout.readline() == line(2)
                path.rename(f"{path}.1")
                print(line(3)[30:], end="", file=old, flush=True)
            path.write_text(line(4))
            assert [follower.stdout.readline() for _ in range(2)] == [line(3), line(4)]
        finally:
            follower.kill()


@pytest.mark.release_only
def test_a_terminal_gets_a_progress_bar(devgate):
    """Its output is taken slowly, so the bar is due however fast the machine is."""
    big = devgate.file("big.jsonl", line(9) * 20_000)
    near, far = pty.openpty()
    words = [devgate.stage / "tools/devgate", "log", big]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=far) as process:
        os.close(far)
        process.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.2)
        process.communicate(timeout=TIMEOUT)
    shown = os.read(near, 4096).decode()
    os.close(near)
    assert "\r[#" in shown and " records" in shown and shown.endswith("\r\x1b[K")


def test_the_log_holds_what_befell_each_device_and_names_its_holder(devgate, start_daemon):
    devgate.policy("tpu-v4.lease.accept_uncleared_memory = true", name="site.toml")
    config = f"""version = 1
        policy = 'site.toml'
        devices = ['{V4}', '{V5E}']
        model.'{V5E}'.reset_fails = true"""
    daemon = start_daemon("--config", devgate.file("config.toml", config))
    logs = daemon.state / "audit"
    times = [now()]
    for tenant in ("alice", "bob"):
        sandbox = daemon.admin.create(V4, tenant=tenant)
        times.append(now())
        assert devgate.tool("revoke", sandbox.id).returncode == 0
    times.append(now())
    assert devgate.tool("reset", V5E).returncode == 1
    assert devgate.tool("reload").returncode == 0

    def holders(time):
        result = devgate.tool("log", logs, "--device", f"{V4}#0", "--at", time, "--json")
        return [holder["tenant"] for holder in json.loads(result.stdout)["holders"]]

    assert [holders(time) for time in times] == [[], ["alice"], ["bob"], []]
    bobs = records(devgate, logs, "--sandbox", sandbox.id)
    assert [r["event"] for r in bobs] == ["grant", "revoke", "release", "hand-over"]
    assert {(r["device"], r["tenant"]) for r in bobs} == {(f"{V4}#0", "bob")}
    broken = {(r["event"], r["errno"] != 0) for r in records(devgate, logs, "--device", f"{V5E}#0")}
    assert broken >= {("hand-over", True), ("quarantine", False)}
    commands = {r["event"]: r["uid"] for r in records(devgate, logs) if "uid" in r}
    assert commands == dict.fromkeys(
        ("grant", "release", "revoke", "reset", "reload"), os.geteuid()
    )


@pytest.mark.root
@needs("logrotate")
def test_the_shipped_rotation_loses_no_record(devgate, daemon):
    logs = daemon.state / "audit"
    settings = (ROOT / "tools/dist/systemd/logrotate.conf").read_text()
    config = devgate.file("logrotate.conf", settings.replace("/var/log/devgate", str(logs)))
    path = {"PATH": f"{devgate.stage}/tools:{devgate.environment['PATH']}"}
    run = [devgate.stage / "tools/devgate", "run", "--device", V4, "--", PYTHON, "-c", RESETTER]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(run, env=devgate.environment, text=True, cwd="/", **pipes) as job:
        for kind in (2, 3, 4):
            assert reset(job, kind) == 22
            rotate = ["logrotate", "--force", "--state", devgate.scratch / "state.txt", config]
            subprocess.run(rotate, env=devgate.environment | path, check=True)
        assert reset(job, 5) == 22
        job.communicate(timeout=TIMEOUT)
    assert len(list(logs.glob("*.gz"))) >= 2
    found = records(devgate, logs, "--tenant", "default", "--verdict", "deny")
    assert [r["detail"] for r in found] == [f"value={kind:#x}" for kind in (2, 3, 4, 5)]


@pytest.mark.root
def test_a_full_disk_is_counted_and_reported_and_loses_no_event(devgate, start_daemon):
    disk = devgate.scratch / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", "none", disk], check=True)
    try:
        filler = disk / "filler"
        filler.write_bytes(bytes(64 << 10))
        config = devgate.file("config.toml", f"version = 1\naudit_dir = '{disk}'")
        daemon = start_daemon("--config", config)
        devgate.audit_log = disk / "job.jsonl"
        with devgate.start(PYTHON, "-c", RESETTER) as job:
            assert [reset(job, kind) for kind in (2, 3)] == [22, 22]
            filler.unlink()
            assert reset(job, 4) == 22
            assert "3 requests could not be written" in job.communicate(timeout=TIMEOUT)[1]
        assert "3 requests could not be written" in devgate.tool("log", disk).stderr
        assert [r["request"] for r in records(devgate, disk)] == [
            "grant",
            "GASKET_IOCTL_RESET",
            "release",
        ]
        assert "No space left on device" in daemon.log.read_text()
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.release_only
def test_a_flood_is_folded_and_pushes_out_no_event(devgate, daemon):
    script = """if True:
        import contextlib, fcntl, os
        chip = os.open("/dev/accel0", os.O_RDWR)
        for kind in range(2, 100_002):
            with contextlib.suppress(OSError):
                fcntl.ioctl(chip, 0x4008DC00, kind)"""
    result = devgate.run(PYTHON, "-c", script)
    assert len(result.stderr.splitlines()) == 4
    assert sum(r["count"] for r in devgate.audit("deny")) == 100_000
    assert len(devgate.audit()) < 10_000
    events = daemon.state / "audit/events.jsonl"
    assert [r["event"] for r in read_audit(events)] == ["grant", "release"]


def test_the_line_on_standard_error_can_be_turned_off(devgate):
    for before, options in ((["env", "DEVGATE_QUIET=1"], []), ([], ["--quiet"])):
        result = devgate.run(*before, PYTHON, "-c", RESETTER, stdin="3\n", options=options)
        assert result.stderr.startswith("devgate: refused 1 of 2 device requests")


@pytest.mark.root
@pytest.mark.release_only
@needs("runc", "busybox")
def test_a_container_reads_its_own_denials_and_policy_and_nobody_elses(
    devgate, start_daemon, runtime
):
    site = devgate.policy("tpu-v4.lease.linked_groups = [['0000:aa:00.0']]", name="site.toml")
    start_daemon("--config", devgate.file("config.toml", "version = 1\npolicy = 'site.toml'"))
    shutil.copy(devgate.stage / "tools/devgate", runtime.root / "bin")
    add_libraries(runtime.root, devgate.stage / "tools/devgate")
    runtime.leave_running("one")
    runtime.leave_running("two")
    assert "by rule interrupt-registers" in runtime("exec", "one", "tpu-demo").stderr

    def inside(name, *words):
        return runtime("exec", "--user", "1000", name, "devgate", *words)

    [denial] = map(json.loads, inside("one", "log", "--json").stdout.splitlines())
    assert denial["rule"] == "interrupt-registers"
    assert succeed(inside("two", "log", "--json")) == ""
    assert "0x4720008" in inside("one", "policy", "explain").stdout
    assert (
        "Read-only" in runtime("exec", "one", "sh", "-c", "echo >/run/devgate/denials.jsonl").stderr
    )

    shown = succeed(inside("one", "policy", "show"))
    assert "16384" in shown and "0000:aa:00.0" not in shown + succeed(
        inside("one", "policy", "show", "--json")
    )
    site.write_text(site.read_text() + "gasket.quota.mappings = 4321")
    assert devgate.tool("reload").returncode == 0
    wait_until(lambda: "4321" in succeed(inside("one", "policy", "show")), "the new quota")
    assert "4321" in devgate.tool("policy", "show", "--sandbox", "one").stdout
