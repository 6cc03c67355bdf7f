"""NVIDIA's own libcuda on sim:h100. `tools/dev/test-cuda` runs these."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from containers import add_libraries, needs, succeed
from support import open_folder

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
LIBCUDA = CACHE / "devgate/cuda/cuda-compat/libcuda.so.1"

# Of CUdevice_attribute.
MULTIPROCESSOR_COUNT, COMPUTE_CAPABILITY_MAJOR, COMPUTE_CAPABILITY_MINOR = 16, 75, 76
PAGEABLE_MEMORY_ACCESS, LAST_ATTRIBUTE = 88, 148
CUDA_ERROR_NOT_SUPPORTED = 801

pytestmark = pytest.mark.root
one_and_two = pytest.mark.parametrize("gpus", [1, 2])


@pytest.fixture(scope="module")
def cuda():
    """A folder with libcuda and the program `query`, since a sandbox cannot enter the cache."""
    for folder in open_folder():
        library = shutil.copy(LIBCUDA, folder)
        source = Path(__file__).with_name("query.c")
        subprocess.run(["cc", "-o", folder / "query", source, library], check=True)
        yield folder


def run_query(devgate, cuda, *words, gpus=1):
    command = ("env", f"LD_LIBRARY_PATH={cuda}", cuda / "query", *words)
    return devgate.run(*command, devices=["sim:h100"] * gpus, options=["--readable", cuda])


def devices_in(result):
    return [json.loads(line) for line in succeed(result).splitlines()]


def assert_describes(result, gpus):
    devices = devices_in(result)
    assert len(devices) == gpus
    for number, device in enumerate(devices):
        assert device["name"] == "NVIDIA H100 (a model that runs no kernel)"
        assert device["uuid"] == f"00112233445566778899aabbccddee{0xFF - number:02x}"
        assert device["address"].lower() == f"ffff:{number:02x}:00.0"
        assert device["bytes"] >> 30 == 79
        attributes = device["attributes"]
        assert len(attributes) > LAST_ATTRIBUTE
        assert attributes[MULTIPROCESSOR_COUNT] == 132
        assert (attributes[COMPUTE_CAPABILITY_MAJOR], attributes[COMPUTE_CAPABILITY_MINOR]) == (
            9,
            0,
        )
        assert attributes[PAGEABLE_MEMORY_ACCESS] == 0
    assert result.stderr == ""


@one_and_two
def test_libcuda_describes_the_devices_of_a_sandbox(devgate, cuda, gpus):
    assert_describes(run_query(devgate, cuda, gpus=gpus), gpus)
    assert [record for record in devgate.audit("deny") if not record.get("quiet")] == []


@one_and_two
@needs("runc", "busybox")
def test_a_container_gets_libcuda_from_the_host(
    stage, cuda, monkeypatch, start_daemon, runtime, gpus
):
    with monkeypatch.context() as patch:
        patch.setenv("LD_LIBRARY_PATH", str(cuda))
        start_daemon(*["--device", "sim:h100"] * gpus)
    shutil.copy(cuda / "query", runtime.root / "bin")
    add_libraries(runtime.root, cuda / LIBCUDA.name, stage / "client/preload/libdevgate-preload.so")
    runtime.spec["annotations"]["devgate.devices"] = ",".join(["sim:h100"] * gpus)
    assert_describes(runtime.run("query"), gpus)
    assert list(runtime.root.rglob("libcuda*")) == []
    mounts = [line.split() for line in succeed(runtime.run("cat", "/proc/mounts")).splitlines()]
    assert {mount[3].split(",")[0] for mount in mounts if "libcuda" in mount[1]} == {"ro"}


def test_creating_a_context_fails_promptly(devgate, cuda):
    started = time.monotonic()
    [device] = devices_in(run_query(devgate, cuda, "context"))
    assert device["context"] == CUDA_ERROR_NOT_SUPPORTED
    assert time.monotonic() - started < 20
