"""Unmodified clients on the models: Debian's rocminfo, HSA runtime and libdrm, and tinygrad."""

import json
import re
import shutil

import pytest
from support import BUILD, PYTHON

GPU = "sim:mi210"
SHARE = """
version = 1
amdgpu.quota.vram_bytes = "4 GiB"
amdgpu.guard.part = { check = "compute-units", count = 16, reason = "Others need the rest." }
"""
ON_QUEUES = ["system-memory", "heap-copy", "barrier", "dependency", "wrap", "dispatch"]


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


def test_a_policy_may_still_remove_the_rule_against_pinning(devgate, hsa_program):
    policy = 'version = 1\namdgpu.remove = ["no-pinning-in-place"]'
    output = devgate.output(hsa_program, "heap-copy", devices=[GPU], policy=policy)
    assert output.splitlines() == passed(["heap-copy"])


def test_hsa_memory_copy_pins_the_heap_and_gets_as_far_as_its_kernel(devgate, hsa_program):
    result = devgate.run(hsa_program, "memory-copy", devices=[GPU])
    assert "HSA_STATUS_ERROR_INVALID_CODE_OBJECT" in result.stderr
    assert_only_the_out_of_tree_call_was_denied(devgate)


@pytest.mark.root
@pytest.mark.parametrize(
    ("options", "handles", "cards"),
    [([], 2, ["/dev/dri/card0", "/dev/dri/card1"]), (["--no-preload"], 1, [None, None])],
    ids=["preload", "no-preload"],
)
def test_two_gpus_are_acquired_through_libdrm(devgate, options, handles, cards):
    command = (PYTHON, "-S", devgate.stage / "clients/amd_libdrm.py")
    seen = json.loads(devgate.output(*command, devices=[GPU, GPU], options=options))
    assert seen == {"handles": handles, "cards": cards, "listed": 2}
    assert devgate.audit("deny") == []


def test_tinygrad_opens_two_gpus_and_copies_through_them(devgate, vendor_python):
    python, packages = vendor_python("tinygrad")
    command = (*python, devgate.stage / "clients/amd_tinygrad.py", "2")
    output = devgate.output(*command, devices=["sim:mi300x"] * 2, options=["--readable", packages])
    each = {"interface": "KFDIface", "arch": "gfx942", "copy engine": True, "copied": True}
    assert json.loads(output) == [each, each]
    assert devgate.audit("deny") == []
