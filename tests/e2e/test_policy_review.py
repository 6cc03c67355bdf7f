"""`devgate policy check`, `show`, `diff` and `explain`, without root."""

import json
import re
import shlex
from html.parser import HTMLParser

import pytest
from support import ROOT

RESETS = """[gasket.require.reset-type]
reason = "A test."
ioctls = ["GASKET_IOCTL_RESET"]
field = "value"
values = [1, 2]"""
HOSTILE = "</td><script>alert(1)</script>\\u001b[2J\\u202e"


@pytest.fixture(autouse=True)
def without_root(devgate):
    devgate.give_up_root()


def window(profile, region, mode, ranges, name="w"):
    access = "" if mode == "deny" else ", access = 'read-write'"
    rest = f"region = '{region}', mode = '{mode}', ranges = {ranges}{access}"
    return f"{profile}.window.{name} = {{ reason = 'r', {rest} }}\n"


def test_the_shipped_policies_are_clean_but_for_what_compute_is_meant_to_allow(devgate):
    findings = devgate.report("policy", "check")
    assert {(f["severity"], f["file"]) for f in findings} == {
        ("note", "drivers/tenstorrent/compute.named.toml")
    }
    assert devgate.tool("policy", "check", "--fail-on", "note").returncode == 1


def test_a_fault_has_its_place_and_a_suggestion(devgate):
    path = devgate.policy("[tpu-v4.quota]\n  pined_bytes = 1")
    result = devgate.tool("policy", "check", path, "guarded")
    assert result.returncode == 1
    first, total = result.stdout.splitlines()
    assert first.startswith(f"{path}:3:17: error: unknown key 'pined_bytes'")
    assert first.endswith("; did you mean 'pinned_bytes'? [invalid]")
    assert total == "1 error, 0 warnings, 0 notes"


@pytest.mark.parametrize(
    ("policy", "kind", "words"),
    [
        (
            window("tpu-v4", "bar2", "direct", [[0x90000, 0x1000]]),
            "undoes",
            "'interrupt-registers'",
        ),
        (window("wormhole", "bar4", "direct", [[0, 0x1000]]), "undoes", "the NoC guard"),
        ("wormhole.remove = ['length']", "undoes", "no length rule is left"),
        (
            window("tpu-v5e", "bar0", "direct", [[0, 0x1000]], "bar0")
            + window("tpu-v5e", "bar0", "checked", [[0x1000, 0x1000]]),
            "past-mmap",
            "write region=bar0 offset=0x1000",
        ),
        ("gasket.remove = ['device-range']", "dangerous", "below 2^38"),
        ("tpu-v4.lease.accept_uncleared_memory = true", "dangerous", "another tenant's data"),
        (
            "gasket.allow.a = { reason = 'r', ioctls = ['GASKET_IOCTL_MAP_DMA_BUF'] }",
            "never-matches",
            "is refused by 'dma-buf'",
        ),
        (
            RESETS.replace("reset-type", "zz"),
            "never-matches",
            "in every GASKET_IOCTL_RESET that passes the rules before it, value is 1 or 2",
        ),
        (RESETS.replace("reset-type", "zz").replace("1, ", ""), "never-matches", "passes both"),
        (
            window("tpu-v4", "bar2", "checked", [[0x70000, 8]])
            + window("tpu-v4", "bar2", "deny", [[0x70000, 16]], "hole"),
            "never-matches",
            "'w' never matches",
        ),
        (
            "wormhole.guard.g = { reason = 'r', check = 'target', tiles = ['tensix'], "
            "access = 'read', ranges = [[0xFFB4_0000, 4]] }",
            "never-matches",
            "'g' never matches",
        ),
    ],
    ids=lambda value: value[:24],
)
def test_each_kind_of_finding(devgate, policy, kind, words):
    findings = devgate.report("policy", "check", devgate.policy(policy), code=1)
    assert any(f["kind"] == kind and words in f["message"] for f in findings), findings


def test_what_only_narrows_or_raises_a_quota_is_clean(devgate):
    policy = window("tpu-v4", "bar2", "deny", [[0, 8]]) + "tpu-v4.quota.mappings = 100000"
    assert devgate.report("policy", "check", devgate.policy(policy)) == []


def test_a_new_profile_is_checked_with_its_policy(devgate):
    folder = ROOT / "tests/programs/clients/console"
    profile = devgate.file("console.profile.toml", (folder / "console.profile.toml").read_text())
    policy = (folder / "console.policy.toml").read_text()
    assert devgate.report("policy", "check", profile, devgate.file("good.toml", policy)) == []
    without = devgate.file("bad.toml", re.sub(r".*descriptors.*", "", policy))
    [finding] = devgate.report("policy", "check", profile, without, code=1)
    assert finding["kind"] == "missing-quota" and "quota.descriptors" in finding["message"]


def test_sarif_places_each_result_and_describes_its_rule(devgate):
    path = devgate.policy(RESETS, name="a b.toml")
    [run] = json.loads(devgate.tool("policy", "check", "--sarif", path).stdout)["runs"]
    [result] = run["results"]
    assert (result["ruleId"], result["level"]) == ("dangerous", "warning")
    assert result["message"]["text"].startswith("tpu-v4, tpu-v4lite: allows GASKET_IOCTL_RESET")
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": path.as_uri()},
        "region": {"startLine": 2, "startColumn": 1},
    }
    assert "dangerous" in {rule["id"] for rule in run["tool"]["driver"]["rules"]}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("check /nowhere.toml", "No such file"),
        ("show tpu-v9", "neither a model"),
        ("show", "name a device"),
        ("diff default", "NEW is required"),
        ("explain --device tpu-v4 GASKET_IOCTL_RESTE", "did you mean 'GASKET_IOCTL_RESET'"),
        ("explain --device tpu-v4 GASKET_IOCTL_RESET value=x", "expected a number"),
        ("explain --device tpu-v4 read offset=0xffffffffffffffff", "wraps"),
        ("explain --record {", "not an audit record"),
        ("replay /etc/passwd", "not a devgate trace"),
    ],
)
def test_what_cannot_run_exits_with_2_and_says_why(devgate, words, cause):
    result = devgate.tool("policy", *words.split())
    assert (result.returncode, result.stdout) == (2, "") and cause in result.stderr


def test_show_gives_each_part_with_its_origin(devgate):
    path = devgate.policy("gasket.remove = ['reset']\ntpu-v4.quota.mappings = 7")
    [shown] = devgate.report("policy", "show", "sim:tpu-v4", "--policy", path)["profiles"]
    verdicts = {ioctl["name"]: ioctl["rule"] for ioctl in shown["ioctls"]}
    assert verdicts["GASKET_IOCTL_RESET"] == "gate.not-allowed"
    assert (shown["reachable_ioctls"], len(verdicts)) == (5, 13)
    assert shown["quotas"]["mappings"] == {"limit": 7, "from": f"{path}:3:25"}
    assert {"id": "reset", "kind": "removed", "from": f"{path}:2:18"} in shown["rules"]
    bar0, bar2 = shown["regions"]
    assert (bar0["readable"], bar0["writable"]) == (0x250000 + 0x30000 + 0x50000 + 0x40000, 0)
    assert sum(part["ranges"] for part in bar2["windows"]) == 3700
    text = devgate.tool("policy", "show", "tpu-v4").stdout
    assert "6 of the 13 ioctls" in text
    assert re.search(r"reset-type +require +drivers/tpu/tpu.policy.toml:\d+:1 +The chip has", text)


def test_the_page_stands_alone_and_keeps_text_as_text(devgate):
    path = devgate.policy(RESETS.replace("A test.", HOSTILE))
    page = devgate.scratch / "page.html"
    words = ["policy", "show", "tpu-v4", "--policy", path]
    assert devgate.tool(*words, "--html", page).returncode == 0
    tags, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(page.read_text())
    names = [tag for tag, _ in tags]
    assert (names.count("svg"), names.count("rect"), names.count("script")) == (2, 3704, 0)
    assert not any({"src", "href"} & attributes.keys() for _, attributes in tags)
    shown = "</td><script>alert(1)</script>\\x1b[2J\\xe2\\x80\\xae"
    assert shown in texts and shown in devgate.tool(*words).stdout
    assert devgate.tool(*words, "--json").stdout.isascii()


def test_diff_gives_examples_on_which_the_gate_agrees(devgate):
    new = devgate.policy(
        window("tpu-v4", "bar2", "direct", [[0x70000, 0x1000]])
        + window("tpu-v4", "bar2", "deny", [[0x80000, 0x1000]], "hole")
        + RESETS
    )
    changes = devgate.report("policy", "diff", "default", new, "--device", "tpu-v4", code=1)
    assert [(change["change"], change["example"]) for change in changes] == [
        ("opened", "GASKET_IOCTL_RESET value=2"),
        ("opened", "write region=bar2 offset=0x70000 length=0x4"),
        ("closed", "write region=bar2 offset=0x80000 length=0x4"),
    ]
    for change in changes:
        call = ["policy", "explain", "--device", "tpu-v4", *shlex.split(change["example"])]
        codes = [devgate.tool(*call, *more).returncode for more in ([], ["--policy", new])]
        assert codes == ([1, 0] if change["change"] == "opened" else [0, 1])


def test_only_a_widening_fails_a_review_gate(devgate):
    narrow = devgate.policy("gasket.remove = ['reset']")
    same = devgate.policy(RESETS.replace("values = [1, 2]", "range = [1, 1]"), name="same.toml")

    def code(*words):
        return devgate.tool("policy", "diff", *words).returncode

    assert code("default", same) == 0
    assert (code("default", narrow), code("default", narrow, "--fail-on-widen")) == (1, 0)
    assert code(narrow, "default", "--fail-on-widen") == 1


@pytest.mark.parametrize(
    ("device", "call", "overridden"),
    [
        ("tpu-v4", "GASKET_IOCTL_MAP_BUFFER page_table_index=1", ["page-table"]),
        ("tpu-v4", "GASKET_IOCTL_MAP_BUFFER size=32GiB", ["quota.pinned-bytes"]),
        ("tpu-v4", "GASKET_IOCTL_PAGE_TABLE_SIZE", ["page-table-queries", "gate.not-allowed"]),
        ("tpu-v4", "mmap region=bar2 offset=0x70000 access=read-write", ["gate.no-window"]),
        ("vfio-pci", "write region=config offset=0x40", ["gate.read-only", "gate.no-window"]),
    ],
)
def test_the_change_that_explain_offers_allows_the_call(devgate, device, call, overridden):
    words = ["policy", "explain", "--device", device, *call.split()]
    about = devgate.report(*words, code=1)
    assert (about["rule"], about["change"]["overrides"]) == (overridden[0], overridden)
    assert about["change"]["dangerous"] != overridden[0].startswith("quota.")
    change = devgate.file("change.toml", devgate.tool(*words, "--change").stdout)
    assert devgate.report(*words, "--policy", change)["verdict"] == "allow"


def test_explain_decodes_the_fields_and_says_what_a_change_would_undo(devgate):
    words = ["policy", "explain", "--device", "tpu-v4"]
    text = devgate.tool(*words, "0x4008DC00", "value=3").stdout
    for line in ("value +0x3", "Verdict +refused with EINVAL", "It requires +value is 1"):
        assert re.search(line, text), text
    assert "values = [1, 3]" in text
    text = devgate.tool(*words, "write", "offset=0x10090000").stdout
    assert "undoes 'interrupt-registers': the interrupt register at 0x90000 of bar2" in text
    text = devgate.tool(
        "policy", "explain", "--device", "wormhole", "read", "region=windows_uc"
    ).stdout
    assert "guard.window" in text and "holds whatever the policy says" in text
