"""Messages say what happened, and what their reader can do."""

import re

import pytest
from resetter import RESETTER
from support import PYTHON, cause_of_refusal

V4 = "sim:tpu-v4"
SPLIT = "tpu-v4.lease.accept_split_links = true"
UNKNOWN_IOCTL = "import fcntl, os; fcntl.ioctl(os.open('/dev/accel0', os.O_RDWR), 0xDC7F)"
MAP_A_MEBIBYTE = """if True:
    import sys
    sys.path.insert(0, sys.argv[1])
    import frontends, tpu
    device = tpu.Tpu(frontends.NodeFrontend("/dev/accel0"))
    buffer, address = device.frontend.buffer(1 << 20)
    device.map_buffer(address, 1 << 20, 0)
"""


def explain_last_denial(devgate, *options):
    result = devgate.tool("policy", "explain", "--record", devgate.audit_log, *options)
    assert result.returncode == 1, result.stderr
    return result.stdout


@pytest.fixture
def start_site(devgate, start_daemon):
    def start(policy):
        devgate.policy(policy, "site.toml")
        config = f'version = 1\npolicy = "site.toml"\ndevices = ["{V4}"]\n'
        return start_daemon("--config", devgate.file("config.toml", config))

    return start


def test_check_says_what_a_lease_setting_allows(devgate):
    [finding] = devgate.report("policy", "check", devgate.policy(SPLIT), code=1)
    assert finding["message"] == (
        "allows more leases (lease.accept_split_links), "
        "such as leases of linked devices to different tenants"
    )


def test_explain_shows_no_value_that_the_record_lacks(devgate):
    low = devgate.policy("gasket.quota.pinned_bytes = 4096")
    devgate.run(PYTHON, "-c", MAP_A_MEBIBYTE, devgate.stage / "clients", options=["--policy", low])
    text = explain_last_denial(devgate, "--policy", low)
    assert "wanted=1048576" in text and re.search(r"size +\(not in the record\)", text)
    assert "assumed" not in text and "digest" not in text
    assert "The smallest change that stops rule quota.pinned-bytes from refusing it" in text
    assert "The change is untested" in text and "pass that file to --trace" in text


def test_explain_asks_for_policy_files_only_if_none_is_named(devgate):
    own = devgate.policy("gasket.quota.descriptors = 9")
    devices = [V4, "sim:upmem-v1a"]
    devgate.run(PYTHON, "-c", RESETTER, stdin="3\n", devices=devices, options=["--policy", own])
    assert "name with --policy" in explain_last_denial(devgate)
    text = explain_last_denial(devgate, "--policy", own)
    assert "name with --policy" not in text and "several kinds of device" in text
    assert f"policy digest is {devgate.audit('deny')[0]['policy']}" in text


def test_explain_sends_an_unknown_ioctl_to_the_profile(devgate):
    devgate.run(PYTHON, "-c", UNKNOWN_IOCTL)
    text = explain_last_denial(devgate)
    assert "gate.unknown-ioctl" in text and "Add the request to the profile" in text
    assert "the program has to change" not in text


@pytest.mark.own_daemon
def test_reload_is_silent_about_a_lease_setting_that_was_relaxed(devgate, start_site):
    daemon = start_site("")
    daemon.admin.create(V4)
    devgate.policy(SPLIT, "site.toml")
    assert devgate.report("reload")["sandboxes"] == []
    assert "accept_split_links" not in daemon.log.read_text()


@pytest.mark.own_daemon
def test_reload_names_a_sandbox_that_was_granted_under_a_laxer_setting(devgate, start_site):
    sandbox = start_site(SPLIT).admin.create(V4)
    devgate.policy("", "site.toml")
    text = devgate.tool("reload").stdout
    assert "  not applied tpu-v4.lease.accept_split_links\n" in text
    assert f"for new sandboxes only; `devgate revoke {sandbox.id}` ends this one" in text


@pytest.mark.own_daemon
def test_a_refusal_says_that_its_remedy_is_an_operators(devgate, start_site):
    daemon = start_site("")
    daemon.admin.destroy(daemon.admin.create(V4, tenant="alice").id)
    cause = cause_of_refusal(daemon, V4, tenant="bob")
    assert "an operator can accept that once with `devgate reset --new-tenant`" in cause
    assert devgate.tool("quarantine", V4).returncode == 0
    assert "an operator can retry its hand-over" in cause_of_refusal(daemon, V4)
    assert devgate.tool("drain", V4).returncode == 0
    assert "until an operator runs `devgate resume`" in cause_of_refusal(daemon, V4)
