"""Recordings from an H100, put through the real gate to a driver that gives their answers."""

import functools
import re

import pytest
from nvidia.replay import WORKLOADS, Replay
from support import PYTHON, ROOT, Devgate, stage_with

TABLE = ROOT / "drivers/nvidia/tables/nvidia-580.profile.toml"
FRONTENDS = {"ring": [], "seccomp": ["--no-preload"]}
# Between them these have descriptors in controls, adoption, and answers that the guard gives.
SANITIZED = {"cuda-export-fd", "cuda-host-register", "nvidia-smi"}

prepared = functools.lru_cache(maxsize=1)(Replay)


@pytest.fixture
def devgate(stage, scratch):
    """A stage of its own, in which the worker has the recorded driver in place of the model."""
    own = stage_with(stage, scratch / "stage", "devgate-worker", "replay_worker")
    return Devgate(own, scratch)


def run(devgate, replay, frontend, options):
    steps = devgate.stage / "steps.json"
    steps.write_text(replay.for_client())
    (devgate.stage / "tools/script").write_text(replay.for_driver())
    client = [PYTHON, "-S", devgate.stage / "clients/nvidia_replay.py", frontend, steps]
    return devgate.run(*client, devices=["sim:h100"], options=options)


def run_with_faulty_table(devgate, frontend, workload, old, new):
    text = TABLE.read_text()
    assert text.count(old) == 1
    profiles = devgate.file(f"profiles/{TABLE.name}", text.replace(old, new)).parent
    result = run(
        devgate, prepared(workload), frontend, [*FRONTENDS[frontend], "--profiles", profiles]
    )
    assert result.returncode == 1, result.stderr
    return result


@pytest.mark.parametrize("frontend", FRONTENDS)
@pytest.mark.parametrize(
    "workload",
    [
        pytest.param(name, marks=[] if name in SANITIZED else [pytest.mark.release_only])
        for name in WORKLOADS
    ],
)
def test_a_recording_passes_through_the_gate(devgate, workload, frontend):
    replay = prepared(workload)
    result = run(devgate, replay, frontend, FRONTENDS[frontend])
    assert (result.stdout, result.stderr, result.returncode) == (
        f"replayed {len(replay.steps)} calls\n",
        f"recorded driver: all {len(replay.driver_calls)} calls came\n",
        0,
    ), result.stdout + result.stderr
    denials = devgate.audit("deny")
    assert [record for record in denials if not record.get("quiet")] == []
    assert sum(record["count"] for record in denials) == replay.refusals


def test_the_named_recordings_are_there():
    assert set(WORKLOADS) > SANITIZED


@pytest.mark.release_only
@pytest.mark.parametrize("frontend", FRONTENDS)
@pytest.mark.parametrize(
    ("old", "new", "report"),
    [
        pytest.param(
            "\npointer.grInfoList =",
            "\n# ",
            "0x20801201: buffer 1 at 8 holds an address of the sandbox",
            id="pointer",
        ),
        pytest.param(
            'field.uvmFd = { offset = 0, type = "u32", descriptor = "uvm" }',
            "",
            "ioctl 0x4b: buffer 0 at 0 holds a descriptor of the sandbox",
            id="descriptor",
        ),
        pytest.param(
            ", set_bits = 2 }",
            " }",
            "ioctl 0x30000001: buffer 0 at 0 holds 0x0, not 0x2",
            id="forced-flag",
        ),
    ],
)
def test_the_recorded_driver_reports_a_missing_role(devgate, frontend, old, new, report):
    result = run_with_faulty_table(devgate, frontend, "cuda-kernel", old, new)
    assert re.match(rf"recorded driver: cuda-kernel:\d+ .*{report}\n", result.stderr), result.stderr


@pytest.mark.release_only
def test_the_client_reports_a_lost_answer(devgate):
    pointer = 'address = "grInfoList", direction = '
    result = run_with_faulty_table(
        devgate, "ring", "cuda-kernel", f'{pointer}"inout"', f'{pointer}"in"'
    )
    assert re.search(r"0x20801201: buffer 2 at \d+ came back as", result.stdout), result.stdout


@pytest.mark.release_only
def test_a_replay_by_the_ring_cannot_fall_back_on_the_seccomp_frontend(devgate):
    result = run(devgate, prepared("cuda-kernel"), "ring", ["--no-preload"])
    assert result.stdout == "cuda-kernel:2 ioctl 0xc00846d6: failed with EXDEV\n"
