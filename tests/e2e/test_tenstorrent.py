"""Tenstorrent's own clients, unmodified, on the models; and the failures that users have met."""

import json
import os
import tempfile

import pytest
from support import PYTHON, TIMEOUT, cause_of_refusal, wait_until

WORMHOLE, BLACKHOLE = "sim:wormhole", "sim:blackhole"
SHOW_JOURNAL = """version = 1
[tenstorrent.window.journal]
reason = "A test reads what the model saw."
region = "bar0"
mode = "checked"
access = "read"
ranges = [[0x1FDF0000, 0x1000]]
"""


@pytest.fixture
def vendor(devgate, vendor_python):
    """Runs scenarios of the vendor's packages, or another of their programs."""
    python, packages = vendor_python("tenstorrent")

    def run(*words, devices, policy=None, options=()):
        if not words[0].startswith("-"):
            words = [devgate.stage / "clients/tenstorrent_vendor.py", *words]
        options = [*options, "--readable", packages]
        command = ["env", "HOME=/tmp", *python, *words]
        return devgate.run(*command, devices=devices, policy=policy, options=options)

    return run


def passed(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return [line[3:] for line in result.stdout.splitlines() if line.startswith("ok ")]


def refusing_rules(devgate):
    return {record["rule"] for record in devgate.audit("deny")}


def raw(devgate, *words):
    return [PYTHON, "-S", devgate.stage / "clients/tenstorrent_raw.py", *words]


@pytest.mark.parametrize("card", [BLACKHOLE, WORMHOLE])
def test_pyluwen_and_tt_smi_work_under_the_default_policy(devgate, vendor, card):
    assert passed(vendor("luwen", devices=[card])) == ["luwen"]
    listed = vendor("-c", "import tt_smi.tt_smi as smi; smi.main()", "-ls", devices=[card])
    assert listed.returncode == 0, listed.stderr
    assert ("p150a" if card == BLACKHOLE else "n150") in listed.stdout
    assert refusing_rules(devgate) == set()
    served = {record["rule"] for record in devgate.audit("allow") if record["request"] == "read"}
    assert "windows-uc" in served


@pytest.mark.parametrize("card", [BLACKHOLE, WORMHOLE])
@pytest.mark.release_only
def test_tt_umd_reads_and_writes_by_windows_and_by_dma(devgate, vendor, card):
    scenarios = ["umd", "umd-dma-and-broadcast"]
    assert passed(vendor(*scenarios, devices=[card], policy=SHOW_JOURNAL)) == scenarios
    assert refusing_rules(devgate) == set()


@pytest.mark.parametrize(
    ("card", "register"), [(BLACKHOLE, "core-private-ram"), (WORMHOLE, "hanging-register")]
)
@pytest.mark.parametrize("policy", ["guarded", "compute"])
def test_only_compute_starts_code_and_both_keep_the_guards(devgate, vendor, card, register, policy):
    compute = policy == "compute"
    scenarios = ["umd-starts-code" if compute else "umd-cannot-start-code", "umd-bad-accesses"]
    result = vendor(*scenarios, devices=[card], policy=SHOW_JOURNAL, options=["--policy", policy])
    assert passed(result) == scenarios
    always = {register, "absent-tiles", "length"}
    assert refusing_rules(devgate) == (always if compute else {*always, "no-device-code"})


def test_pyluwen_finds_no_chip_without_a_grant(vendor):
    assert passed(vendor("luwen-finds-nothing", devices=["sim:tpu-v4"])) == ["luwen-finds-nothing"]


def test_a_hang_ends_the_sandbox_and_quarantines_the_linked_group(devgate, vendor, start_daemon):
    cards = [f"{WORMHOLE}#{index}" for index in range(3)]
    site = f"""version = 1
        wormhole.lease.linked_groups = [{json.dumps(cards[:2])}]
        wormhole.guard.hang = {{ check = "hang", reason = "It hangs.", seconds = 1 }}"""
    daemon = start_daemon("--device", *[WORMHOLE] * 3)
    compute = {"policy": site, "options": ["--policy", "compute"]}
    alone = devgate.run("true", devices=cards[:1], **compute)
    assert f"it may be linked to {cards[1]}, and this policy grants only whole" in alone.stderr

    result = vendor("umd-hangs-the-chip", devices=cards, **compute)
    assert result.returncode == 125
    assert "devgate: a device hung, so the sandbox was killed" in result.stderr
    assert [(r["request"], r["rule"]) for r in devgate.audit("deny")] == [("health", "hang")]

    def states():
        return [daemon.admin.inventory()[card].state for card in cards]

    wait_until(lambda: states() == ["quarantined", "quarantined", "free"], "the quarantine")
    assert "it hung, or a chip that may be linked" in cause_of_refusal(daemon, cards[1])
    assert devgate.tool("reset", cards[1]).returncode == 0
    assert states() == ["quarantined", "free", "free"]


@pytest.mark.release_only
def test_a_killed_job_gives_back_its_windows_and_its_card(devgate, start_daemon):
    daemon = start_daemon("--device", BLACKHOLE, BLACKHOLE)
    first, second = (f"{BLACKHOLE}#{index}" for index in range(2))
    with devgate.start(*raw(devgate, "hoard"), devices=[first]) as job:
        assert job.stdout.readline() == "64 ENOMEM\n", job.stderr.read()
        [row] = devgate.listed("status")
        assert (row["devices"], row["denials"]) == ([first], 1)
        assert f"in use by another sandbox, {row['id']}" in cause_of_refusal(
            daemon, first, tenant="other"
        )
        linked = f'version = 1\nblackhole.lease.linked_groups = [["{first}", "{second}"]]'
        assert "linked to" in cause_of_refusal(daemon, second, tenant="other", policy=linked)
        daemon.admin.create(second, tenant="other")
        job.kill()
        job.wait(TIMEOUT)
    again = devgate.output(*raw(devgate, "hoard"), devices=[first], options=["--tenant", "other"])
    assert again == "64 ENOMEM\n"


def test_the_card_sees_shared_and_private_pages_but_no_others(devgate):
    with tempfile.NamedTemporaryFile(dir="/var/tmp") as on_disk:
        on_disk.truncate(4096)
        os.chmod(on_disk.name, 0o666)
        # Had the two failures kept their charges, there would be no room for the others.
        output = devgate.output(
            *raw(devgate, "pins", on_disk.name),
            devices=[BLACKHOLE],
            policy='version = 1\nblackhole.quota.pinned_bytes = "8 KiB"',
            options=["--policy", "compute", "--writable", on_disk.name],
        )
    assert output.splitlines() == ["EFAULT", "EFAULT", "shared ok", "heaped ok"]


def test_a_wait_for_a_lock_ends_with_a_signal_or_the_holder(devgate):
    assert devgate.output(*raw(devgate, "locks"), devices=[BLACKHOLE]) == "1 0\nEINTR\n1\n"
