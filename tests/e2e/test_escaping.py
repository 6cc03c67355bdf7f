"""Others' text is inert wherever it is printed, and starts no line of its own."""

import json
import os
import subprocess
import tomllib
from pathlib import Path

import pytest
from support import TIMEOUT

V4 = "sim:tpu-v4"
# An escape sequence, a newline, a C1 control and a change of direction; then an invalid byte.
UNICODE = "x\x1b[2J\nforged\x9b\u202e"
TEXT = os.fsdecode(UNICODE.encode() + b"\xff")
SHOWN = r"x\x1b[2J\x0aforged\xc2\x9b\xe2\x80\xae"


def printed(devgate, program, *words):
    """Both streams, once they are found to be inert."""
    start = [devgate.stage / "tools" / program]
    words = devgate.words(*words) if program == "devgate" else [*start, *words]
    output = subprocess.run(
        words,
        env=devgate.environment,
        cwd=devgate.scratch,
        input=b"",
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=TIMEOUT,
    ).stdout
    assert all(byte == 10 or 32 <= byte <= 126 for byte in output), output
    assert b"\nforged" not in output, output
    return output.decode()


@pytest.mark.parametrize(
    "line",
    [
        *("devgate status @", "devgate policy show --@", "devgate drain --timeout @"),
        *("devgate revoke @", "devgate log @", "devgate doctor --driver @", "devgate selftest @"),
        *("devgate run --device @ -- true", f"devgate run --device {V4} --policy @ -- true"),
        f"devgate lend --device {V4} --audit /dev/null --socket gate -- @",
        *("devgate policy check @", "devgate policy show @", "devgate policy diff default @"),
        *("devgate policy replay @", "devgate policy learn @", "devgate cdi --output /dev/null/@"),
        *("devgated @", "devgated --config @"),
        *("devgate-kubelet-plugin @", "devgate-kubelet-plugin --plugin-dir @"),
        "devgate-runtime --devgate-config=@ state one",
    ],
)
def test_an_argument_in_an_error(devgate, line):
    assert SHOWN in printed(devgate, *(word.replace("@", TEXT) for word in line.split()))


def test_the_runtimes_log(devgate):
    words = [f"--devgate-config={TEXT}", "--log", "log", "--log-format", "json", "state", "one"]
    printed(devgate, "devgate-runtime", *words)
    assert SHOWN in json.loads((devgate.scratch / "log").read_text())["msg"]


def test_the_doctors_findings(devgate):
    devgate.environment["DEVGATE_SOCKET"] = devgate.scratch / TEXT
    assert SHOWN in printed(devgate, "devgate", "doctor")
    assert "\\u202e\\ufffd" in printed(devgate, "devgate", "doctor", "--json")


def test_a_stored_reason(devgate, start_daemon):
    daemon = start_daemon("--device", V4)
    assert devgate.tool("quarantine", V4).returncode == 0
    file = daemon.state / f"devices/{V4}#0.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"reason": UNICODE}))
    for words in (["devices"], ["run", "--device", V4, "--", "true"], ["drain", V4]):
        assert SHOWN in printed(devgate, "devgate", *words)
    [device] = json.loads(printed(devgate, "devgate", "devices", "--json"))["devices"]
    assert device["detail"] == UNICODE


def test_a_stored_record_that_is_not_utf8(devgate, daemon):
    raw = os.fsencode(TEXT)
    tenant = "t" * len(raw)
    sandbox = daemon.admin.create(V4, tenant=tenant)
    record = Path(sandbox.folder, "record")
    record.write_bytes(record.read_bytes().replace(tenant.encode(), raw))
    assert SHOWN in printed(devgate, "devgate", "status")
    assert SHOWN in printed(devgate, "devgate", "reload")
    [listed] = json.loads(printed(devgate, "devgate", "status", "--json"))["sandboxes"]
    assert listed["tenant"] == UNICODE + "\ufffd"

    Path(sandbox.folder, "view/run/policy.txt").write_bytes(raw.replace(b"\n", b""))
    assert r"\x1b[2J" in printed(devgate, "devgate", "policy", "show", "--sandbox", sandbox.id)


def test_the_name_of_a_policy_that_goes_to_the_daemon(devgate, daemon):
    faulty = devgate.policy("absent.quota.descriptors = 1", TEXT)
    said = printed(devgate, "devgate", "run", "--device", V4, "--policy", faulty, "--", "true")
    assert SHOWN in said and "unknown profile 'absent'" in said


def test_a_rule_that_is_copied_into_a_change_keeps_its_meaning(devgate):
    reason = UNICODE + "\U0001f600"
    quoted = "".join(f"\\U{ord(letter):08x}" for letter in reason)
    rule = f'ioctls = ["GASKET_IOCTL_RESET"]\nfield = "value"\nvalues = [1]\nreason = "{quoted}"'
    policy = devgate.policy(f"[tpu-v4.require.reset-type]\n{rule}")
    words = ["policy", "explain", "--device", "tpu-v4", "--policy", policy]
    words += ["GASKET_IOCTL_RESET", "value=2"]
    assert SHOWN in printed(devgate, "devgate", *words)
    printed(devgate, "devgate", *words, "--change")
    change = tomllib.loads(devgate.tool(*words, "--change").stdout)
    assert change["tpu-v4"]["require"]["reset-type"]["reason"] == reason
