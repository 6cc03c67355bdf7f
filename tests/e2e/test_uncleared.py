"""A device changes tenant unasked only if its hand-over clears all that the last could write."""

import json

import pytest
from support import wait_until

OPT_IN = "lease.accept_uncleared_memory"
RUNS_CODE = "version = 1\ntenstorrent.remove = ['no-device-code']"
WRITES_FIRMWARE = """version = 1
[blackhole.guard.firmware]
reason = "A test."
check = "target"
tiles = ["arc"]
access = "read-write"
ranges = [[0x1000_0000, 4]]
"""


def visit(devgate, tenant, *devices, named="guarded", policy=None):
    options = ["--tenant", tenant, "--policy", named]
    return devgate.run("true", devices=devices, options=options, policy=policy)


def admitted(result):
    """Whether it ran. If not, that must be for want of the opt-in."""
    assert result.returncode == 0 or OPT_IN in result.stderr, result.stderr
    return result.returncode == 0


def caveats(devgate):
    rows = [row for row in devgate.listed("devices") if row["model"]]
    return [caveat for row in rows for caveat in row["caveats"] if "changing tenant" in caveat]


@pytest.mark.parametrize("rank", ["sim:upmem-v1a", "sim:upmem-v1b"])
def test_a_rank_keeps_its_registers_so_it_changes_tenant_only_with_the_opt_in(
    devgate, start_daemon, rank
):
    start_daemon("--device", rank)
    assert admitted(visit(devgate, "a", rank))
    assert admitted(visit(devgate, "a", rank))
    assert not admitted(visit(devgate, "b", rank))
    assert any("changing tenant needs" in caveat for caveat in caveats(devgate))
    assert admitted(visit(devgate, "b", rank, policy=f"version = 1\nupmem.{OPT_IN} = true"))


@pytest.mark.parametrize("card", ["sim:wormhole", "sim:blackhole"])
def test_a_guarded_tenant_leaves_a_card_to_anyone(devgate, start_daemon, card):
    start_daemon("--device", card)
    assert admitted(visit(devgate, "a", card))
    assert admitted(visit(devgate, "b", card))
    assert caveats(devgate) == []
    assert admitted(visit(devgate, "c", card, named="compute"))


@pytest.mark.parametrize(
    ("card", "first"),
    [
        ("sim:wormhole", {"named": "compute"}),
        ("sim:blackhole", {"named": "compute"}),
        ("sim:wormhole", {"policy": RUNS_CODE}),
        ("sim:blackhole", {"policy": WRITES_FIRMWARE}),
    ],
)
def test_what_no_hand_over_clears_is_remembered_until_the_operator_accepts_it(
    devgate, start_daemon, card, first
):
    daemon = start_daemon("--device", card)
    assert admitted(visit(devgate, "a", card, **first))
    assert not admitted(visit(devgate, "b", card))
    assert admitted(visit(devgate, "a", card))
    assert devgate.tool("reset", card).returncode == 0
    daemon.stop()
    start_daemon("--device", card)
    assert not admitted(visit(devgate, "b", card))
    [caveat] = caveats(devgate)
    assert f"{card}#0; changing tenant needs" in caveat

    assert devgate.tool("reset", "--new-tenant", card).returncode == 0
    assert caveats(devgate) == []
    assert admitted(visit(devgate, "b", card))
    assert admitted(visit(devgate, "c", card))


def test_one_tenants_opt_in_does_not_speak_for_the_next(devgate, start_daemon):
    card = "sim:wormhole"
    start_daemon("--device", card)
    assert admitted(visit(devgate, "a", card, named="compute"))
    assert admitted(visit(devgate, "b", card, policy=f"version = 1\nwormhole.{OPT_IN} = true"))
    assert not admitted(visit(devgate, "c", card))


def test_code_on_one_card_may_have_written_to_a_linked_one(devgate, start_daemon):
    start_daemon("--device", "sim:wormhole", "sim:wormhole")
    first, second = "sim:wormhole#0", "sim:wormhole#1"
    assert admitted(visit(devgate, "a", first, policy=RUNS_CODE))
    refused = visit(devgate, "b", second)
    assert not admitted(refused) and f"it may be linked to {first}" in refused.stderr
    unlinked = "version = 1\nwormhole.lease.linked_groups = []"
    assert admitted(visit(devgate, "b", second, policy=unlinked))


def test_a_record_of_0_4_does_not_say_what_its_tenant_ran_under(devgate, start_daemon):
    card = "sim:wormhole"
    daemon = start_daemon("--device", card)
    assert admitted(visit(devgate, "a", card))
    wait_until(lambda: daemon.admin.inventory()[f"{card}#0"].state == "free", "the hand-over")
    path = daemon.state / f"devices/{card}#0.json"
    record = json.loads(path.read_text())
    del record["uncleared"], record["attachment"]
    path.write_text(json.dumps(record))
    assert not admitted(visit(devgate, "b", card))
    assert admitted(visit(devgate, "a", card))


def test_a_site_that_runs_code_is_told_that_it_cannot_split_cards(devgate, start_daemon):
    devgate.file("site.toml", RUNS_CODE)
    text = 'version = 1\npolicy = "site.toml"\ndevices = ["sim:blackhole"]'
    start_daemon("--config", devgate.file("config.toml", text))
    assert f"between tenants needs blackhole.{OPT_IN}" in devgate.tool("devices").stdout


def test_a_site_that_runs_compute_is_told(devgate, start_daemon):
    text = 'version = 1\npolicy = "compute"\ndevices = ["sim:blackhole"]'
    start_daemon("--config", devgate.file("config.toml", text))
    [caveat] = caveats(devgate)
    assert "allows running code on the card; changing tenant needs" in caveat


@pytest.mark.parametrize(
    ("device", "named", "memory"),
    [
        ("wormhole", "guarded", "cleared"),
        ("wormhole", "compute", "unproven, as the policy allows running code on the card"),
        ("upmem-v1a", "guarded", "unproven"),
        ("loop", "guarded", "none"),
    ],
)
def test_policy_show_says_what_becomes_of_memory(devgate, device, named, memory):
    words = ("policy", "show", device, "--policy", named)
    assert f"MEMORY AFTER A HAND-OVER\n{memory}\n" in devgate.tool(*words).stdout
    assert devgate.report(*words)["profiles"][0]["memory"] == memory


@pytest.mark.parametrize(("text", "noted"), [(WRITES_FIRMWARE, True), ("version = 1", False)])
def test_policy_check_notes_a_policy_that_goes_past_the_hand_over(devgate, text, noted):
    shown = devgate.tool("policy", "check", devgate.file("lab.policy.toml", text)).stdout
    note = "no hand-over clears what is left by the writes of rule 'firmware'"
    assert (note in shown) == noted
