"""Damage to one sandbox's files affects that sandbox alone, which can still be listed and ended."""

import os
import re
import urllib.request
from pathlib import Path

import pytest
from containers import Machine, cause, needs, succeed
from support import TIMEOUT, cause_of_refusal, read_audit, wait_until

pytestmark = [pytest.mark.root, pytest.mark.own_daemon]

V4, LITE = "sim:tpu-v4", "sim:tpu-v4lite"
ALICE, BOB = 61001, 61002
CONFIG = f"""version = 1
devices = ["{V4}", "{V4}", "{LITE}"]
policy = "site.toml"
tenant.alice = {{ users = [{ALICE}], devices = ["{V4}"], max_devices = 1 }}
tenant.bob = {{ users = [{BOB}], devices = ["{LITE}"], max_devices = 2 }}
"""
COPIES = ("record", "record.spare")


def rewritten(change):
    return lambda path: path.write_bytes(change(path.read_bytes()))


def replaced(make):
    return lambda path: (path.unlink(), make(path))


def rename_sandbox(path):
    path.write_bytes(path.read_bytes().replace(path.parent.name.encode(), b"0123456789ab"))


DAMAGE = {
    "truncated": rewritten(lambda whole: whole[:40]),
    "empty": rewritten(lambda _: b""),
    "garbage": rewritten(lambda _: b"\x1b[2J\xff\n" * 50),
    "version": rewritten(lambda whole: whole.replace(b"gversion\x01", b"gversion\x02")),
    "id": rename_sandbox,
    "missing": Path.unlink,
    "folder": replaced(Path.mkdir),
    "pipe": replaced(os.mkfifo),
}


class Site:
    """A daemon with a sandbox of alice's, which the test damages, and one of bob's."""

    def __init__(self, devgate, start_daemon, more=""):
        self.devgate = devgate
        self.policy = devgate.policy("", "site.toml")
        self.daemon = start_daemon("--config", devgate.file("config.toml", CONFIG + more))
        self.victim = self.daemon.admin.create(f"{V4}#0", tenant="alice").id
        self.other = self.daemon.admin.create(LITE, tenant="bob").id
        self.folder = self.daemon.state / "sandboxes" / self.victim

    def damage(self, kind, *names):
        for name in names:
            DAMAGE[kind](self.folder / name)

    def status(self, uid=0):
        self.devgate.prefix = ["setpriv", f"--reuid={uid}"]
        listed = self.devgate.listed("status")
        self.devgate.prefix = []
        return {sandbox["id"]: sandbox for sandbox in listed}

    def tighten(self):
        """Gives what each sandbox made of a reload."""
        self.policy.write_text("version = 1\ngasket.quota.descriptors = 1")
        return {change["id"]: change for change in self.devgate.report("reload")["sandboxes"]}

    def events(self, kind):
        events = read_audit(self.daemon.state / "audit/events.jsonl")
        return [e for e in events if (e["event"], e["sandbox"]) == (kind, self.victim)]


@pytest.fixture
def site(devgate, start_daemon):
    return Site(devgate, start_daemon)


def cgroups_of(folder):
    """Read them before the record is damaged."""
    files = re.findall(
        rb"/sys/fs/cgroup/[ -~]*?/(?:tasks|cgroup\.procs)", (folder / "record").read_bytes()
    )
    return [Path(os.fsdecode(file)).parent for file in files]


@pytest.mark.parametrize("kind", DAMAGE)
def test_with_one_copy_damaged_nothing_is_lost(devgate, site, kind):
    before = site.status()
    site.damage(kind, "record")
    after = site.status()
    assert f"{site.folder}/record is damaged" in after[site.victim]["damage"]
    after[site.victim]["damage"] = ""
    assert after == before
    succeed(devgate.tool("log", "--reopen"))
    assert site.tighten()[site.victim]["applied"] == ["tpu-v4.quota.descriptors"]
    assert site.status()[site.victim]["damage"] == ""


@pytest.mark.parametrize("kind", DAMAGE)
def test_with_both_damaged_it_is_listed_counted_and_ended(devgate, site, kind):
    cgroups = cgroups_of(site.folder)
    assert all(cgroup.exists() for cgroup in cgroups)
    site.damage(kind, *COPIES)
    listed = site.status()
    victim = listed[site.victim]
    assert (victim["tenant"], victim["devices"]) == ("alice", [f"{V4}#0"])
    assert "has no intact copy" in victim["damage"] and listed[site.other]["damage"] == ""
    assert f"\n{site.victim}: {site.folder}/record is damaged" in succeed(devgate.tool("status"))
    assert (list(site.status(ALICE)), list(site.status(BOB))) == ([site.victim], [site.other])
    assert "max_devices is 1" in cause_of_refusal(site.daemon, V4, tenant="alice")

    reopened = devgate.tool("log", "--reopen")
    assert reopened.returncode == 1
    assert site.victim in reopened.stderr and site.other not in reopened.stderr
    changes = site.tighten()
    assert "is damaged" in changes[site.victim]["problem"]
    assert changes[site.other]["applied"] == ["tpu-v4lite.quota.descriptors"]

    succeed(devgate.tool("revoke", site.victim))
    assert site.daemon.admin.inventory()[f"{V4}#0"].state == "free"
    wait_until(lambda: list(site.status()) == [site.other] and not site.folder.exists(), "its end")
    assert not any(cgroup.exists() for cgroup in cgroups)
    for event in ("revoke", "release"):
        assert [(e["device"], e["tenant"]) for e in site.events(event)] == [(f"{V4}#0", "alice")]
    site.daemon.admin.create(f"{V4}#0", tenant="alice")


def test_a_sandbox_of_no_known_tenant_is_roots_alone(devgate, start_daemon):
    config = f"version = 1\ntenant.bob = {{ users = [{BOB}], devices = ['{V4}'] }}"
    daemon = start_daemon("--config", devgate.file("config.toml", config))
    sandbox = daemon.admin.create(V4)
    for name in COPIES:
        DAMAGE["empty"](Path(sandbox.folder, name))
    assert [(one.id, one.tenant) for one in daemon.admin.list()] == [(sandbox.id, "(unknown)")]
    devgate.prefix = ["setpriv", f"--reuid={BOB}"]
    assert devgate.listed("status") == []
    assert "no sandbox has this id" in devgate.tool("revoke", sandbox.id).stderr
    devgate.prefix = []
    succeed(devgate.tool("revoke", sandbox.id))
    events = read_audit(daemon.state / "audit/events.jsonl")
    assert [event["event"] for event in events] == ["grant", "revoke", "release"]


@pytest.mark.parametrize("kind", ["truncated", "version", "missing", "folder", "pipe"])
def test_damaged_policies_stop_its_reload_alone(devgate, site, kind):
    site.damage(kind, "policies")
    changes = site.tighten()
    assert f"{site.folder}/policies is damaged" in changes[site.victim]["problem"]
    assert changes[site.other]["applied"] == ["tpu-v4lite.quota.descriptors"]
    succeed(devgate.tool("revoke", site.victim))


@pytest.mark.parametrize("kind", ["missing", "folder", "pipe"])
def test_lost_counters_hide_no_sandbox(devgate, site, kind):
    site.damage(kind, "counters")
    assert set(site.status()) == {site.victim, site.other}
    succeed(devgate.tool("revoke", site.victim))
    assert list(site.status()) == [site.other]


def test_stray_files_are_no_sandboxes(site):
    before = site.status()
    sandboxes = site.folder.parent
    (sandboxes / "stray").touch()
    (sandboxes / "aaaaaaaaaaaa").symlink_to("aaaaaaaaaaaa")
    (sandboxes / "bbbbbbbbbbbb").symlink_to(site.victim)
    backup = sandboxes / f"{site.victim}.old"
    (backup / "view/run").mkdir(parents=True)
    for name in ("alive", "record", "view/run/policy.json"):
        (backup / name).write_bytes((site.folder / name).read_bytes())
    assert site.status() == before
    assert site.events("release") == []
    assert "max_devices is 1" in cause_of_refusal(site.daemon, V4, tenant="alice")


def test_a_new_daemon_logs_and_counts_it(devgate, start_daemon):
    site = Site(devgate, start_daemon, "metrics.port = 0")
    site.daemon.kill()
    site.damage("garbage", *COPIES)
    daemon = start_daemon("--config", devgate.scratch / "config.toml")
    address = re.search(r"http://127.0.0.1:\d+/", daemon.log.read_text())[0]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{address}metrics", timeout=TIMEOUT) as page:
        assert "\ndevgate_sandboxes 2\n" in page.read().decode()
    succeed(devgate.tool("revoke", site.other))
    assert daemon.log.read_text().count(f"{site.folder}/record is damaged") == 1


@pytest.mark.parametrize("with_daemon", [False, True])
@pytest.mark.parametrize("names", [COPIES[:1], COPIES])
def test_a_drain_ends_it(devgate, start_daemon, with_daemon, names):
    machine = Machine(devgate)  # whose /var/lib, where a drain is marked, is not the host's
    machine.run("mount", "-t", "tmpfs", "none", "/var/log")
    devgate.prefix = ["nsenter", f"--target={machine.holder.pid}", "--mount", "--net"]
    devgate.daemon_prefix = devgate.prefix
    state = Path(f"/proc/{machine.holder.pid}/root/run/devgate")
    try:
        if with_daemon:
            state = start_daemon().state
        with devgate.start_waiting() as first, devgate.start_waiting() as second:
            victim, other = (sandbox["id"] for sandbox in devgate.listed("status"))
            for name in names:
                DAMAGE["truncated"](state / "sandboxes" / victim / name)
            assert [bool(one["damage"]) for one in devgate.listed("status")] == [True, False]
            assert devgate.report("drain", "--revoke", "--timeout", "1")["revoked"] == [
                victim,
                other,
            ]
            assert first.wait(TIMEOUT) != 0 and second.wait(TIMEOUT) != 0
        assert devgate.listed("status") == []
    finally:
        machine.close()


@needs("runc", "busybox")
@pytest.mark.parametrize("ending", ["revoke", "delete"])
def test_a_container_goes_on_and_can_be_ended(devgate, daemon, runtime, ending):
    runtime.leave_running()
    [sandbox] = daemon.admin.list()
    DAMAGE["truncated"](Path(sandbox.folder, "record"))
    assert [one["container"] for one in devgate.listed("status")] == ["one"]
    succeed(runtime("exec", "one", "tpu-demo"))
    DAMAGE["missing"](Path(sandbox.folder, "record.spare"))
    assert [one["id"] for one in devgate.listed("status")] == [sandbox.id]
    assert "record is damaged" in cause(runtime("exec", "one", "true"))
    succeed(runtime.run("true", name="two"))
    if ending == "revoke":
        succeed(devgate.tool("revoke", sandbox.id))
        wait_until(lambda: runtime.state()["status"] == "stopped", "the container's end")
    succeed(runtime("delete", "--force", "one"))
    wait_until(lambda: devgate.listed("status") == [], "the lease to end")
