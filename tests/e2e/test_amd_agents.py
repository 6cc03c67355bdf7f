"""What the operator and a sandbox are told of AMD GPUs. None of this opens one."""

import json

import pytest
from support import PYTHON, cause_of_refusal

TOPOLOGY = "/sys/devices/virtual/kfd/kfd/topology"
GIB = 1 << 30
MI210 = {
    "index": 0,
    "type": "GPU",
    "name": "gfx90a",
    "gfxip": "gfx9",
    "max_wave_size": 64,
    "max_queue_size": 131072,
    "cu_num": 104,
    "simds_per_cu": 4,
    "se_num": 8,
    "shader_arrays_per_se": 1,
    "waves_per_cu": 32,
    "compute_units_per_sh": 13,
    "wave_slots_per_simd": 8,
    "pci_domain": 0,
    "pci_location_id": 0x6300,
    "vram_bytes": 68702699520,
    "gtt_bytes": 0,
    "queues": 0,
    "max_priority": 0,
}
SHARE = """
version = 1
[amdgpu]
quota = { vram_bytes = "5 GiB", gtt_bytes = "6 GiB", queues = 7 }
guard.cus = { check = "compute-units", count = 16, reason = "A share." }
guard.low = { check = "priority", max = 3, reason = "A share." }
"""
LIMITS = {"vram_bytes": 5 * GIB, "gtt_bytes": 6 * GIB, "queues": 7, "max_priority": 3}
FIRST_GRANTED = {"pci_domain": 0xFFFF, "pci_location_id": 0}  # a model's address in its sandbox
ONLY_GFX942 = """
version = 1
amdgpu.guard.fp8 = { check = "gpus", names = ["gfx942"], reason = "The job needs FP8." }
"""

READ_FILES = """
import json, os, sys
paths = (os.path.join(at, name) for at, _, names in os.walk(sys.argv[1]) for name in names)
print(json.dumps({os.path.relpath(path, sys.argv[1]): open(path).read() for path in paths}))
"""


def topology(devgate, **settings):
    root = "/sys/class/kfd/kfd/topology"
    return json.loads(devgate.output(PYTHON, "-c", READ_FILES, root, **settings))


def properties(files, folder):
    lines = files[f"{folder}/properties"].splitlines()
    return {key: int(value) for key, value in map(str.split, lines)}


def fields_of(agent):
    return {field.name: getattr(agent, field.name) for field in agent.DESCRIPTOR.fields}


def test_the_inventory_describes_whole_gpus(devgate, start_daemon):
    config = devgate.file("daemon.toml", 'version = 1\npolicy = "share.toml"')
    devgate.file("share.toml", SHARE)
    offered = ("sim:mi210", "sim:mi210", "sim:mi300x", "sim:tpu-v4")
    start_daemon("--config", config, "--device", *offered)
    agents = {device["name"]: device["agent"] for device in devgate.listed("devices")}
    first, second = agents["sim:mi210#0"], agents["sim:mi210#1"]
    assert 0 != first.pop("gpu_id") != second.pop("gpu_id")
    assert first == MI210
    assert second == {**MI210, "index": 1, "pci_location_id": 0x6400}
    assert agents["sim:tpu-v4#0"] is None

    table = devgate.tool("devices").stdout.split("\n\n")[1]
    assert [" ".join(line.split()) for line in table.splitlines()] == [
        "DEVICE INDEX TYPE NAME GFXIP VRAM CUS SIMDS/CU SES ARRAYS/SE CUS/ARRAY "
        "WAVE WAVES/CU WAVES/SIMD QUEUE LOCATION",
        "sim:mi210#0 0 GPU gfx90a gfx9 63.98 GiB 104 4 8 1 13 64 32 8 131072 0000:63:00.0",
        "sim:mi210#1 1 GPU gfx90a gfx9 63.98 GiB 104 4 8 1 13 64 32 8 131072 0000:64:00.0",
        "sim:mi300x#0 0 GPU gfx942 gfx9 192 GiB 304 4 32 1 9 64 32 8 131072 0000:47:00.0",
    ]


@pytest.mark.parametrize("transport", ["ring", "grpc"])
def test_the_library_describes_the_share(devgate, transport):
    lines = devgate.output(
        *(devgate.stage / "tests/programs/library/agents", transport),
        devices=("sim:mi210", "sim:tpu-v4", "sim:mi210"),
        policy=SHARE,
    )
    first, tpu, second = map(json.loads, lines.splitlines())
    assert 0 != first.pop("gpu_id") != second.pop("gpu_id")
    assert first == {**MI210, **LIMITS, **FIRST_GRANTED, "cu_num": 16, "compute_units_per_sh": 2}
    assert second == {**first, "index": 1, "pci_location_id": 0x200}
    assert tpu is None


def test_both_services_describe_a_share_of_an_mi300x(start_daemon):
    import frontends

    daemon = start_daemon("--device", "sim:mi300x", "sim:mi300x")
    whole = fields_of(daemon.admin.inventory()["sim:mi300x#1"].agent)
    assert (whole["index"], whole["name"], whole["cu_num"]) == (1, "gfx942", 304)
    sandbox = daemon.admin.create("sim:mi300x#1", policy=SHARE)
    with frontends.connect(sandbox.gate_socket) as channel:
        gate = frontends.gate_pb2_grpc.GateStub(channel)
        (device,) = gate.ListDevices(frontends.gate_pb2.ListDevicesRequest()).devices
    share = {
        **whole,
        **LIMITS,
        **FIRST_GRANTED,
        "index": 0,
        "cu_num": 16,
        "compute_units_per_sh": 0,
    }
    assert fields_of(device.agent) == fields_of(sandbox.devices[0].agent) == share


def test_a_sandbox_with_the_second_of_two_gpus_sees_that_one_alone(devgate, start_daemon):
    daemon = start_daemon("--device", "sim:mi210", "sim:mi210")
    gpu_id = daemon.admin.inventory()["sim:mi210#1"].agent.gpu_id
    settings = {"devices": ("sim:mi210#1",), "policy": SHARE}
    files = topology(devgate, **settings)
    assert {path: text for path, text in files.items() if path.endswith("gpu_id")} == {
        "nodes/0/gpu_id": "0\n",
        "nodes/1/gpu_id": f"{gpu_id}\n",
    }
    gpu = properties(files, "nodes/1")
    assert (gpu["drm_render_minor"], gpu["simd_count"], gpu["num_cp_queues"]) == (129, 64, 7)
    assert properties(files, "nodes/1/mem_banks/0")["size_in_bytes"] == 5 * GIB
    assert properties(files, "nodes/0")["io_links_count"] == gpu["io_links_count"] == 1
    assert properties(files, "nodes/0/io_links/0")["node_to"] == 1

    # libdrm knows a render node, and tells it from another GPU's, by the last of these.
    places = ("/dev/kfd", "/dev/dri/*", "/sys/class/drm/*", "/sys/dev/char/226:12?/device/drm/*")
    assert devgate.output(
        "sh", "-c", f"ls -dU {' '.join(places)} {TOPOLOGY}", **settings
    ).split() == [
        "/dev/kfd",
        *("/dev/dri/by-path", "/dev/dri/card1", "/dev/dri/renderD129"),
        *("/sys/class/drm/card1", "/sys/class/drm/renderD129"),
        "/sys/dev/char/226:129/device/drm/card1",
        "/sys/dev/char/226:129/device/drm/renderD129",
        TOPOLOGY,
    ]


def test_hip_is_told_to_do_without_the_virtual_memory_api(devgate):
    names = ("DEBUG_HIP_MEM_POOL_VMHEAP", "HIP_MEM_POOL_USE_VM", "HIP_VMEM_MANAGE_SUPPORT")
    assert devgate.output("printenv", *names, devices=("sim:mi210",)).split() == ["0"] * 3


def test_a_model_can_have_an_older_driver(devgate, start_daemon):
    config = devgate.file("daemon.toml", 'version = 1\nmodel."sim:mi210#0".older_driver = true')
    start_daemon("--config", config, "--device", "sim:mi210", "sim:mi210")
    older, newer = (topology(devgate, devices=(f"sim:mi210#{index}",)) for index in (0, 1))
    assert "cwsr_size" in properties(newer, "nodes/1").keys() - properties(older, "nodes/1").keys()


def test_a_policy_selects_gpus_by_name(daemon):
    assert cause_of_refusal(daemon, "sim:mi210", policy=ONLY_GFX942).endswith(
        "rule 'fp8' does not select a gfx90a: The job needs FP8."
    )
    assert daemon.admin.create("sim:mi300x", policy=ONLY_GFX942).devices[0].agent.name == "gfx942"


@pytest.mark.parametrize("root", [True, False], ids=["as started", "without root"])
def test_the_module_looks_loaded_in_a_gpus_sandbox(devgate, root):
    if not root:
        devgate.give_up_root()
    script = "lsmod | grep amdgpu; cat /sys/module/amdgpu/initstate; echo $PATH"
    listed, state, path = devgate.output("sh", "-c", script, devices=("sim:mi210",)).splitlines()
    assert (listed.split()[0], state) == ("amdgpu", "live")
    assert path == "/run/devgate-bin:" + devgate.environment["PATH"]


def test_other_sandboxes_get_no_lsmod(devgate):
    assert devgate.output("sh", "-c", "echo $PATH") == devgate.environment["PATH"] + "\n"
