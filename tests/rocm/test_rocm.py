"""ROCm 6.3, rocm-smi 7 and amdsmi on the models. `tools/dev/test-rocm` runs these."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from support import PYTHON, open_folder

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "devgate"
MIB = 1 << 20
# Each model's target, compute units and PCI device ID.
CHIPS = {
    "sim:mi210": ("gfx90a", 104, "0x740f"),
    "sim:mi300x": ("gfx942", 304, "0x74a1"),
}
LIST_WITH_AMDSMI = """
import amdsmi
amdsmi.amdsmi_init()
for gpu in amdsmi.amdsmi_get_processor_handles():
    print(amdsmi.amdsmi_get_gpu_device_bdf(gpu), amdsmi.amdsmi_get_gpu_device_uuid(gpu))
"""
HOLD_VRAM = """
import ctypes, subprocess, sys
hip = ctypes.CDLL("libamdhip64.so.6")
for _ in range(2):
    assert hip.hipMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(256 << 20)) == 0
    subprocess.run(sys.argv[1:], check=True)
"""
SEAT = 'version = 1\namdgpu.quota.vram_bytes = "1 GiB"\namdgpu.lease.seats = 2\n'

pytestmark = pytest.mark.root
each_grant = pytest.mark.parametrize(
    ("model", "count"), [("sim:mi210", 1), ("sim:mi210", 2), ("sim:mi300x", 1)]
)


@pytest.fixture(scope="module")
def prefix():
    """conda-forge's ROCm and Debian 13's `usr`, copied since a sandbox cannot enter the cache."""
    names = ("rocm/lib", "rocm/libexec", "rocm-tools/usr")
    for folder in open_folder():
        link = ["--link"] if folder.stat().st_dev == CACHE.stat().st_dev else []
        subprocess.run(["cp", "-a", *link, *(CACHE / name for name in names), folder], check=True)
        yield folder


@pytest.fixture
def rocm(devgate, prefix):
    """Gives the output of a command that has ROCm's libraries. The gate must refuse it nothing."""

    def run(*command, options=(), **settings):
        options = ["--readable", prefix, *options]
        output = devgate.output(
            "env", f"LD_LIBRARY_PATH={prefix}/lib", *command, options=options, **settings
        )
        assert devgate.audit("deny") == []
        return output

    return run


@pytest.fixture
def hip(devgate, rocm):
    script = devgate.stage / "clients/amd_hip.py"
    return lambda scenario, **settings: json.loads(rocm(PYTHON, "-S", script, scenario, **settings))


@pytest.fixture
def smi(rocm, prefix):
    return lambda *words, **settings: rocm(
        PYTHON, prefix / "libexec/rocm_smi/rocm_smi.py", *words, **settings
    )


def addresses(count):
    return [f"ffff:{number:02x}:00.0" for number in range(count)]


@each_grant
def test_rocminfo_counts_the_gpus(rocm, prefix, model, count):
    """conda-forge has no rocminfo of this release, so 6.1's runs on its runtime."""
    text = rocm(prefix / "usr/bin/rocminfo", devices=[model] * count)
    assert re.search(r"Runtime Ext Version: +1\.6\b", text)
    assert re.search(r"DMAbuf Support: +NO", text)
    assert re.findall(r"^  Name: +(gfx\w+)", text, re.MULTILINE) == [CHIPS[model][0]] * count


@each_grant
@pytest.mark.parametrize("options", [[], ["--no-preload"]], ids=["preload", "no-preload"])
def test_hip_allocates_registers_and_frees(hip, model, count, options):
    assert hip("memory", devices=[model] * count, options=options) == [
        {"address": address, "taken": 64 * MIB, "kept": 0, "registered": True}
        for address in addresses(count)
    ]


@each_grant
def test_hip_is_told_of_no_feature_that_is_refused(hip, model, count):
    said = hip("features", devices=[model] * count)
    assert said == [{"compute units": CHIPS[model][1], "host register": 1}] * count


@each_grant
def test_the_runtime_copies_from_the_heap_and_runs_barriers(devgate, rocm, model, count):
    scenarios = ["heap-copy", "system-memory", "visible-vram", "dependency", "wrap"]
    output = rocm(devgate.workload("hsa_program"), *scenarios, devices=[model] * count)
    assert output.splitlines() == [f"ok {name}" for name in scenarios]


@each_grant
def test_rocm_smi_lists_the_granted_gpus(smi, model, count):
    target, _, device_id = CHIPS[model]
    cards = json.loads(
        smi("--showid", "--showbus", "--showproductname", "--json", devices=[model] * count)
    )
    assert [
        (card["PCI Bus"].lower(), card["Device ID"], card["GFX Version"]) for card in cards.values()
    ] == [(address, device_id, target) for address in addresses(count)]
    table = smi(devices=[model] * count)
    assert re.findall(r"^\d+ +\d+ +(0x\w+)", table, re.MULTILINE) == [device_id] * count


def test_rocm_smi_lists_no_other_gpu_of_the_host(start_daemon, smi):
    inventory = start_daemon("--device", *["sim:mi210"] * 3).admin.inventory()
    cards = json.loads(smi("--showid", "--json", devices=["sim:mi210#1"]))
    assert [int(card["GUID"]) for card in cards.values()] == [inventory["sim:mi210#1"].agent.gpu_id]


@pytest.mark.parametrize(
    ("policy", "total"), [(None, 65520 * MIB), (SEAT, 1024 * MIB)], ids=["whole", "seat"]
)
def test_rocm_smi_shows_the_vram_that_the_sandbox_uses(rocm, prefix, policy, total):
    smi = (PYTHON, prefix / "libexec/rocm_smi/rocm_smi.py", "--showmeminfo", "vram")
    text = rocm(PYTHON, "-Sc", HOLD_VRAM, *smi, devices=["sim:mi210"], policy=policy)
    assert re.findall(r"Total Memory \(B\): (\d+)", text) == [str(total)] * 2
    first, second = map(int, re.findall(r"Total Used Memory \(B\): (\d+)", text))
    assert 256 * MIB <= first < 288 * MIB and second - first == 256 * MIB


@pytest.mark.parametrize("policy", [None, SEAT], ids=["whole", "seat"])
def test_rocm_smi_reports_all_of_an_idle_gpu(smi, policy):
    text = smi("--showallinfo", devices=["sim:mi210"], policy=policy)
    assert "GPU Memory Allocated (VRAM%): 0\n" in text
    assert re.search(r"Current Fan Metric =+\nGPU\[0\]\s+: Not supported", text)


@each_grant
def test_amdsmi_finds_the_granted_gpus(rocm, prefix, model, count):
    libraries = prefix / "usr/lib/x86_64-linux-gnu"
    loader = (libraries / "ld-linux-x86-64.so.2", "--library-path", f"{libraries}:{prefix}/lib")
    command = (f"PYTHONPATH={prefix}/usr/share/amd_smi", *loader, PYTHON, "-c", LIST_WITH_AMDSMI)
    found = dict(map(str.split, rocm(*command, devices=[model] * count).splitlines()))
    assert list(found) == addresses(count)
    assert len(set(found.values())) == count
