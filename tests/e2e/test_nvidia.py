"""sim:h100 through the real frontends."""

import re

import pytest
from support import PYTHON

GPU = ["sim:h100"]
# The model's events are fired by a control that no tenant needs.
TRIGGER = """version = 1
nvidia.allow.trigger = { reason = "A test.", ioctls = ["NV2080_CTRL_CMD_EVENT_SET_TRIGGER"] }
"""


def run_case(devgate, *words, **settings):
    client = devgate.stage / "clients/nvidia_cases.py"
    result = devgate.run(PYTHON, client, *words, devices=GPU, **settings)
    assert (result.returncode, result.stdout) == (0, "done\n"), result.stderr
    return result.stderr


@pytest.mark.parametrize("case", ["poll", "select_", "epoll", "other_sockets"])
def test_an_event_is_reported_by_the_next_poll_and_not_by_the_one_after(devgate, case):
    assert run_case(devgate, case, policy=TRIGGER) == ""


def test_a_read_fails_and_takes_no_event(devgate):
    assert "16 by rule gate.no-io" in run_case(devgate, "reads", policy=TRIGGER)


@pytest.mark.parametrize("options", [[], ["--no-preload"]], ids=["ring", "seccomp"])
@pytest.mark.parametrize(
    "case", ["many_descriptors", "threads", "export", "pinned_heap", "managed", "processes"]
)
def test_a_program_gets_what_the_driver_would_give(devgate, case, options):
    assert run_case(devgate, case, options=options) == ""


@pytest.mark.parametrize("options", [[], ["--no-preload"]], ids=["ring", "seccomp"])
def test_a_bad_pointer_or_descriptor_fails_that_call_alone(devgate, options):
    run_case(devgate, "bad_pointers", options=options)
    assert {(r["request"], r["rule"], r["status"]) for r in devgate.audit("deny")} == {
        ("NV0000_CTRL_CMD_GPU_GET_ATTACHED_IDS", "gate.bad-address", 0x1E),
        ("NV2080_CTRL_CMD_GR_GET_INFO", "gate.bad-address", 0x1E),
        ("NV0000_CTRL_CMD_OS_UNIX_GET_EXPORT_OBJECT_INFO", "gate.bad-descriptor", 0x1F),
    }


def test_an_expected_refusal_is_recorded_and_only_others_are_printed(devgate):
    assert run_case(devgate, "refusals") == ""
    [record] = devgate.audit("deny")
    assert (record["rule"], record["quiet"], record["status"]) == ("clock-boost", True, 0x56)
    listed = devgate.tool("log", devgate.audit_log, "--verdict", "deny")
    assert listed.returncode == 0 and "status=0x56" in listed.stdout
    for words in (
        ["--record", devgate.audit_log, "--rule", "clock-boost"],
        ["--device", "sim:h100", "NV2080_CTRL_CMD_PERF_BOOST"],
    ):
        assert "refused with status 0x56" in devgate.tool("policy", "explain", *words).stdout
    assert re.search(r"_PERF_BOOST +status 0x56", devgate.tool("policy", "show", *GPU).stdout)

    printed = run_case(devgate, "refusals", "unexpected")
    assert "refused NV_ESC_RM_CONTROL cmd=0x20800130 on sim:h100 with status 0x56" in printed
    assert "refused 1 of " in printed and "clock-boost" not in printed
    assert devgate.tool("log", devgate.audit_log).returncode == 1


def test_the_views_show_the_granted_gpus(devgate):
    script = "ls /proc/driver/nvidia/gpus; stat -Lc %n /dev/char/*; cat /proc/driver/*/gpus/*/*"
    shown = devgate.output("sh", "-c", script, devices=GPU * 2).splitlines()
    assert shown[:2] == ["ffff:00:00.0", "ffff:01:00.0"]
    assert shown[2:6] == [f"/dev/char/{n}" for n in ("195:0", "195:1", "195:255", "510:0")]
    assert "runs no kernel" in shown[6]


def test_a_trace_with_cases_is_replayed_and_learnt_from(devgate):
    trace = devgate.scratch / "export.trace"
    run_case(devgate, "export", options=["--record", trace])
    assert devgate.tool("policy", "replay", trace).returncode == 0
    denial = devgate.policy("nvidia.deny.no = { reason = 'r', ioctls = ['NV01_MEMORY_SYSTEM'] }")
    replayed = devgate.tool("policy", "replay", trace, "--policy", denial)
    assert replayed.returncode != 0 and "NV01_MEMORY_SYSTEM" in replayed.stdout

    learnt = devgate.tool("policy", "learn", trace)
    assert learnt.returncode == 0, learnt.stderr
    assert run_case(devgate, "export", policy=learnt.stdout) == ""
    client = devgate.stage / "clients/nvidia_cases.py"
    other = devgate.run(PYTHON, client, "processes", devices=GPU, policy=learnt.stdout)
    assert "refused NV2080_CTRL_CMD_GPU_GET_PIDS" in other.stderr


def test_explain_judges_a_nested_field(devgate):
    call = ["NVA06C_CTRL_CMD_SET_TIMESLICE", "params.timesliceUs=1000000"]
    explained = devgate.tool("policy", "explain", "--device", "nvidia-580", *call)
    assert "timeslice-cap" in explained.stdout, explained.stderr


def test_doctor_gives_the_remedy_for_an_unknown_branch(devgate):
    assert devgate.tool("doctor", "--driver", "nvidia=580.999.01").returncode == 0
    unknown = devgate.tool("doctor", "--driver", "nvidia=610.1")
    assert unknown.returncode != 0 and "devgate-nvidia-table" in unknown.stdout
