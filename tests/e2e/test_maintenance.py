"""`devgate drain`, `resume` and `quarantine`, and what helps before and after an upgrade."""

import json

import pytest
from containers import Machine, cause, succeed
from support import TIMEOUT, cause_of_refusal, read_audit, wait_until

FIRST, SECOND = "sim:tpu-v4#0", "sim:tpu-v4#1"
TWO = ("--device", "sim:tpu-v4", "sim:tpu-v4")


def states(daemon):
    return [device.state for device in daemon.admin.inventory().values() if device.model]


def commands(daemon):
    events = read_audit(daemon.state / "audit/events.jsonl")
    kinds = ("drain", "resume", "quarantine")
    return [(e["event"], e["device"]) for e in events if e["event"] in kinds and "uid" in e]


def test_a_drain_waits_for_the_holder_and_its_hand_over_and_outlasts_the_daemon(
    devgate, start_daemon
):
    daemon = start_daemon(*TWO)
    sandbox = daemon.admin.create(FIRST)
    with devgate.start_tool("drain", FIRST, "--json") as drain:
        assert drain.stderr.readline().endswith(f"{FIRST}: in use by sandbox {sandbox.id}\n")
        assert states(daemon) == ["draining", "dirty"]
        daemon.admin.destroy(sandbox.id)
        assert json.loads(drain.communicate(timeout=TIMEOUT)[0])["drain"]["devices"] == [FIRST]
    record = json.loads((daemon.state / f"devices/{FIRST}.json").read_text())
    assert record["condition"] == "clean"

    daemon.kill()
    daemon = start_daemon(*TWO)
    assert states(daemon)[0] == "drained"
    assert "drained for maintenance" in cause_of_refusal(daemon, FIRST)
    assert daemon.admin.create("sim:tpu-v4").devices[0].inventory_name == SECOND
    assert succeed(devgate.tool("resume", FIRST)) == f"Resumed {FIRST}.\n"
    assert "Nothing was drained" in succeed(devgate.tool("resume", FIRST))
    daemon.admin.create(FIRST)
    assert commands(daemon) == [("drain", FIRST), ("resume", FIRST)]


def test_a_drain_gives_up_revokes_or_is_undone(devgate, start_daemon):
    daemon = start_daemon(*TWO)
    sandbox = daemon.admin.create(FIRST, SECOND)
    assert "gave up after 0 s" in cause(devgate.tool("drain", "sim:tpu-v4", "--timeout", "0"))
    assert states(daemon) == ["draining"] * 2
    with devgate.start_tool("drain", SECOND) as drain:
        drain.stderr.readline()
        succeed(devgate.tool("resume", SECOND))
        assert f"{SECOND} has been resumed" in drain.communicate(timeout=TIMEOUT)[1]
    assert devgate.report("drain", FIRST, "--revoke")["revoked"] == [sandbox.id]
    assert states(daemon) == ["drained", "free"]
    for words in (["drain", ""], ["resume", ""], ["drain", "sim:mi210"], ["quarantine", "tpu-v9"]):
        assert devgate.tool(*words).returncode != 0
    assert states(daemon) == ["drained", "free"]


@pytest.mark.root
def test_the_whole_host_is_drained_with_no_daemon(devgate):
    machine = Machine(devgate)  # whose /var/lib is not the host's
    run = devgate.words("run", "--device", "sim:tpu-v4", "--")
    try:
        with machine.start(*run, "sh", "-c", "echo; read line") as job:
            job.stdout.readline()
            with machine.start(*devgate.words("drain")) as drain:
                assert "is running" in drain.stderr.readline()
                assert "this host is drained" in cause(machine.run(*run, "true"))
                job.communicate("\n", timeout=TIMEOUT)
                assert "Drained this host" in drain.communicate(timeout=TIMEOUT)[0]
        succeed(machine.run(*devgate.words("resume")))
        succeed(machine.run(*run, "true"))
    finally:
        machine.close()


def test_a_quarantine_by_hand_spares_the_holder_and_lasts_until_a_reset(devgate, start_daemon):
    daemon = start_daemon(*TWO)
    sandbox = daemon.admin.create(FIRST)
    said = succeed(devgate.tool("quarantine", "sim:tpu-v4", "--reason", "ECC errors"))
    assert f"Sandbox {sandbox.id} keeps {FIRST}" in said
    assert states(daemon) == ["leased", "quarantined"]
    why = "quarantined, as an operator took it out: ECC errors"
    assert daemon.admin.inventory()[FIRST].out_of_service == why

    daemon.kill()
    daemon = start_daemon(*TWO)
    daemon.admin.destroy(sandbox.id)
    wait_until(lambda: states(daemon) == ["quarantined"] * 2, "the quarantine")
    assert why in cause_of_refusal(daemon, FIRST)
    assert devgate.report("drain", FIRST)["remarks"] == [f"{FIRST}: {why}"]
    succeed(devgate.tool("reset", "sim:tpu-v4"))
    assert states(daemon) == ["drained", "free"]
    assert commands(daemon)[:2] == [("quarantine", FIRST), ("quarantine", SECOND)]
    assert "control character" in cause(devgate.tool("quarantine", FIRST, "--reason", "\x1b[2J"))


@pytest.mark.root
def test_only_root_does_maintenance(devgate, start_daemon):
    config = "version = 1\n[tenant.alice]\nusers = [65534]\ndevices = ['sim:tpu-v4']"
    daemon = start_daemon("--config", devgate.file("config.toml", config), *TWO)
    devgate.give_up_root()
    for command in ("drain", "resume", "quarantine"):
        assert f"only root can {command}" in cause(devgate.tool(command, FIRST))
    assert states(daemon) == ["dirty"] * 2


def test_status_shows_the_release_of_each_worker(devgate, daemon):
    release = succeed(devgate.tool("--version")).strip()
    daemon.admin.create("sim:tpu-v4")
    assert [row["worker_version"] for row in devgate.listed("status")] == [release]
    heading, *rows = (line.split() for line in succeed(devgate.tool("status")).splitlines())
    assert heading[-2] == "WORKER" and {row[-2] for row in rows} == {release}


def test_doctor_judges_a_driver_that_is_not_installed(devgate):
    def levels(driver, code=0):
        findings = devgate.report("doctor", "--driver", driver, code=code)
        return {finding["check"]: finding["level"] for finding in findings}

    assert set(levels("tenstorrent=2.10.1").values()) == {"ok"}
    assert {"wormhole", "blackhole"} <= set(levels("tenstorrent=2.100.0", code=1))
    assert levels("upmem-v1b=7.2", code=1) == {"upmem-v1b": "failure"}
    assert levels("amdgpu=6.12.12") == {"amdgpu": "ok"}
    assert levels("nvidia=580.178.04") == {"nvidia-580": "ok"}
    assert levels("nvidia=550.54", code=1) == {"nvidia": "failure"}
    for faulty, words in (("nouveau=1", "known: "), ("dpu", "NAME=VERSION"), ("dpu=", "NAME=")):
        result = devgate.tool("doctor", "--driver", faulty)
        assert result.returncode == 2 and words in result.stderr
