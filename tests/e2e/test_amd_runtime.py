"""Debian's unmodified rocminfo and HSA runtime, on the MI210 model."""

import json
import re
import shutil

import pytest
from support import BUILD

GPU = "sim:mi210"
SHARE = """
version = 1
amdgpu.quota.vram_bytes = "4 GiB"
amdgpu.guard.part = { check = "compute-units", count = 16, reason = "Others need the rest." }
"""
ON_QUEUES = ["system-memory", "barrier", "dependency", "wrap", "dispatch"]


@pytest.fixture
def rocminfo(devgate):
    """Runs it, and gives the text about each GPU."""
    if not shutil.which("rocminfo"):
        pytest.skip("rocminfo is not installed")

    def run(*command, devices=(GPU,), **settings):
        text = devgate.output(*command or ["rocminfo"], devices=devices, **settings)
        agents = re.split(r"^Agent \d+", text, flags=re.MULTILINE)
        return [agent for agent in agents if re.search(r"Device Type: +GPU", agent)]

    return run


@pytest.fixture
def hsa_program(devgate):
    if not (BUILD / "tests/programs/workloads/hsa_program").exists():
        pytest.skip("this build was made without libhsa-runtime-dev")
    return devgate.workload("hsa_program")


def value(agent, key):
    return re.search(rf"^ +{key}: +(.*?) *$", agent, re.MULTILINE)[1]


def summary(agent):
    return value(agent, "Name"), value(agent, "Compute Unit")


def passed(scenarios):
    return [f"ok {name}" for name in scenarios]


def assert_only_the_out_of_tree_call_was_denied(devgate):
    denied = {(record["request"], record["rule"]) for record in devgate.audit("deny")}
    assert denied == {("AMDKFD_IOC_DBG_TRAP_DEPRECATED", "old-debugger-probe")}


def test_rocminfo_lists_the_gpu_and_the_model_gets_its_calls(devgate, rocminfo):
    [gpu] = rocminfo()
    assert summary(gpu) == ("gfx90a", "104")
    assert "amdgcn-amd-amdhsa--gfx90a:sramecc+:xnack-" in gpu
    assert value(gpu, "Marketing Name") == "AMD Instinct MI210"

    answered = {r["request"] for r in devgate.audit("allow") if r["errno"] == 0}
    names = "ACQUIRE_VM ALLOC_MEMORY_OF_GPU MAP_MEMORY_TO_GPU CREATE_EVENT SET_TRAP_HANDLER"
    assert answered >= {f"AMDKFD_IOC_{name}" for name in names.split()}
    assert {record["device"] for record in devgate.audit()} == {GPU}
    assert_only_the_out_of_tree_call_was_denied(devgate)


@pytest.mark.parametrize("times", [3, pytest.param(100, marks=pytest.mark.release_only)])
def test_rocminfo_runs_again_and_again_in_one_sandbox(devgate, rocminfo, times):
    listed = rocminfo("sh", "-ec", f"for _ in $(seq {times}); do rocminfo; done")
    assert [summary(gpu) for gpu in listed] == [("gfx90a", "104")] * times
    assert_only_the_out_of_tree_call_was_denied(devgate)


def test_rocminfo_lists_only_the_granted_gpus(start_daemon, rocminfo):
    start_daemon("--device", GPU, GPU)
    assert [value(gpu, "Node") for gpu in rocminfo(devices=[f"{GPU}#1"])] == ["1"]
    both = rocminfo(devices=[GPU, GPU])
    assert [value(gpu, "Node") for gpu in both] == ["1", "2"]
    assert len({value(gpu, "BDFID") for gpu in both}) == 2


def test_rocminfo_shows_the_share(rocminfo):
    [gpu] = rocminfo(policy=SHARE)
    assert summary(gpu) == ("gfx90a", "16")
    assert value(gpu, "Size") == "4194304(0x400000) KB"


@pytest.mark.root
def test_rocminfo_needs_no_group_and_no_module_on_the_host(rocminfo):
    script = '[ "$(id -u)" = 54321 ]; lsmod | grep -q amdgpu; [ -d /sys/module/amdgpu ]; rocminfo'
    [gpu] = rocminfo("sh", "-ec", script, options=["--user", "54321"])
    assert summary(gpu) == ("gfx90a", "104")


@pytest.mark.parametrize(
    "settings",
    [{}, {"options": ["--no-preload"]}, {"policy": SHARE}],
    ids=["default", "no-preload", "share"],
)
def test_a_program_allocates_and_runs_barriers_but_no_kernel(devgate, hsa_program, settings):
    scenarios = ["visible-vram", *ON_QUEUES]
    output = devgate.output(hsa_program, *scenarios, devices=[GPU], **settings)
    assert output.splitlines() == passed(scenarios)
    assert_only_the_out_of_tree_call_was_denied(devgate)


def test_an_older_driver_does_as_much_with_vram_hidden(devgate, start_daemon, hsa_program):
    config = f"version = 1\ndevices = {json.dumps([GPU])}\nmodel.'{GPU}'.older_driver = true"
    start_daemon("--config", devgate.file("config.toml", config))
    scenarios = ["hidden-vram", *ON_QUEUES]
    assert devgate.output(hsa_program, *scenarios, devices=[GPU]).splitlines() == passed(scenarios)
    assert_only_the_out_of_tree_call_was_denied(devgate)


def test_two_programs_run_at_once_in_one_sandbox(devgate, hsa_program):
    script = '"$@" & first=$!; "$@"; wait $first'
    output = devgate.output("sh", "-ec", script, "sh", hsa_program, *ON_QUEUES, devices=[GPU])
    assert sorted(output.splitlines()) == sorted(passed(ON_QUEUES) * 2)
