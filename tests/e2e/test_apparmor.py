"""Containers under the real AppArmor of the VM's kernel."""

import json
import shutil
import subprocess

import pytest
from containers import PATH, basic_spec, cause, make_root, needs, succeed

pytestmark = [
    pytest.mark.vm,
    pytest.mark.newest_kernel,
    pytest.mark.release_only,
    needs("apparmor_parser", "crun", "busybox"),
]

# As on Ubuntu, crun has a profile of its own. The others are like an engine's default.
PROFILES = """
profile crun /tmp/apparmor/crun flags=(attach_disconnected) {
  file, capability, network, mount, umount, pivot_root, signal, ptrace, change_profile -> **,
}
profile usual flags=(attach_disconnected, mediate_deleted) {
  file, capability, network,
  signal (receive) peer={unconfined,crun},
  signal peer=usual,
  ptrace (readby) peer=crun,
}
profile strict flags=(attach_disconnected, mediate_deleted) {
  file, capability, network,
  signal (receive) peer={unconfined,crun},
  deny /dev/devgate/** rw,
}
"""
SET_UP = """set -e
    mountpoint -q /sys/kernel/security || mount -t securityfs none /sys/kernel/security
    cat /shared/apparmor/profiles >/sys/kernel/security/apparmor/.load
    cp -a /shared/apparmor /tmp
    cd /tmp/apparmor
    {tools}/devgated --socket admin.sock --state-dir state >log 2>&1 &
    echo $! >pid
    until test -S admin.sock; do sleep 0.2; done
"""
TEAR_DOWN = """cd /tmp/apparmor; ./crun delete --force usual; kill $(cat pid)
    for name in crun usual strict; do printf $name >/sys/kernel/security/apparmor/.remove; done
"""
REPORT = "cat /proc/self/attr/current /proc/self/status; sleep 100 & kill $! && tpu-demo"


@pytest.fixture
def crun(guest):
    """Runs devgate-runtime over a confined crun. Each container's profile has a bundle."""
    folder = guest.vm.shared / "apparmor"
    make_root(folder / "root", guest.stage)
    shutil.copy(shutil.which("crun", path=PATH), folder)
    parser = [shutil.which("apparmor_parser", path=PATH), "--quiet", "--skip-cache", "--stdout"]
    # The host's kernel may have no AppArmor, and the parser would then leave out most rules.
    parser += ["--features-file", "/etc/apparmor.d/abi/3.0"]
    compiled = subprocess.run(parser, input=PROFILES.encode(), capture_output=True, check=True)
    (folder / "profiles").write_bytes(compiled.stdout)
    for profile in ("usual", "strict"):
        spec = basic_spec() | {"root": {"path": "../root"}}
        spec["process"] |= {"apparmorProfile": profile, "args": ["sleep", "1000"]}
        spec["linux"]["cgroupsPath"] = f"/apparmor-{profile}"
        (folder / profile).mkdir()
        (folder / profile / "config.json").write_text(json.dumps(spec))
    process = basic_spec()["process"] | {"args": ["sh", "-c", REPORT], "apparmorProfile": "usual"}
    (folder / "process.json").write_text(json.dumps(process))
    succeed(guest.vm.run(SET_UP.format(tools=guest.stage / "tools")))
    flags = ["--devgate-runtime=/tmp/apparmor/crun", "--devgate-socket=/tmp/apparmor/admin.sock"]
    yield lambda *words: guest.native(guest.stage / "tools/devgate-runtime", *flags, *words)
    guest.vm.run(TEAR_DOWN)


def test_a_container_gets_its_own_profile_alone_or_says_why_it_fails(crun):
    succeed(crun("run", "--detach", "--bundle=/tmp/apparmor/usual", "usual"))
    first = succeed(crun("exec", "usual", "cat", "/proc/1/attr/current", "/proc/1/status"))
    later = succeed(crun("exec", "--process=/tmp/apparmor/process.json", "usual"))
    for report in (first, later):
        assert report.startswith("usual (enforce)\n") and "NoNewPrivs:\t1" in report
    assert later.endswith("the model never saw the call\n")

    refused = crun("run", "--bundle=/tmp/apparmor/strict", "strict")
    assert "AppArmor profile, strict (enforce), must allow /dev/devgate/**" in cause(refused)
    assert refused.returncode == 125
