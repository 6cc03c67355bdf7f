"""`devgate doctor` on this host. The unit tests make each of its checks fail."""

import json
import os
import subprocess

import pytest
from support import AS_NOBODY, TIMEOUT


def examine(devgate):
    result = devgate.tool("doctor", "--json")
    findings = json.loads(result.stdout)["findings"]
    assert result.returncode == any(finding["level"] == "failure" for finding in findings)
    assert all(bool(finding["remedy"]) == (finding["level"] != "ok") for finding in findings)
    return {finding["check"]: finding for finding in findings}


def test_a_host_that_runs_sandboxes_has_no_failure(devgate, daemon):
    assert devgate.output("echo", "it runs") == "it runs\n"
    findings = examine(devgate)
    assert [finding for finding in findings.values() if finding["level"] == "failure"] == []
    assert findings["daemon"]["level"] == "ok"


def test_a_dead_daemon_is_a_failure(devgate, daemon):
    daemon.kill()
    assert examine(devgate)["daemon"]["level"] == "failure"


@pytest.mark.root
def test_a_user_whom_the_daemon_does_not_admit_is_warned(devgate, daemon):
    devgate.prefix = AS_NOBODY
    assert "this user may not use" in examine(devgate)["daemon"]["found"]


def test_it_needs_no_root_and_leaves_nothing_behind(devgate):
    devgate.give_up_root()
    podman = devgate.file("bin/podman", '#!/bin/sh\n/bin/mkdir "$HOME/made" && echo podman 9.8.7\n')
    podman.chmod(0o755)
    devgate.environment["PATH"] = f"{podman.parent}:{devgate.environment['PATH']}"
    devgate.environment["HOME"] = devgate.scratch
    findings = examine(devgate)
    assert findings["kernel"]["level"] == "ok"
    assert findings["podman"]["found"] == f"{podman} is 9.8.7"
    assert "daemon" not in findings
    assert os.listdir(devgate.scratch) == ["bin"]


def test_a_failure_comes_with_its_remedy(devgate):
    devgate.prefix = [devgate.workload("without_call"), "kcmp"]
    result = devgate.tool("doctor")
    assert result.returncode == 1
    assert "lacks or forbids kcmp" in result.stdout
    assert "to fix: boot Linux 5.19 or later" in result.stdout


def test_it_exits_2_if_it_cannot_run(devgate):
    assert devgate.tool("doctor", "--mend").returncode == 2
    with open("/dev/full", "w") as full:
        words = [devgate.stage / "tools/devgate", "doctor"]
        result = subprocess.run(words, stdout=full, env=devgate.environment, timeout=TIMEOUT)
    assert result.returncode == 2
