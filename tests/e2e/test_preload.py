"""The preload library and the ring under it."""

import subprocess

import pytest
from support import PYTHON, scenarios


def run_scenario(devgate, scenario, *options):
    policy = ["--policy", devgate.stage / "clients/checked.policy.toml"]
    return devgate.run(devgate.workload("preloaded"), scenario, options=[*policy, *options])


@pytest.mark.parametrize("scenario", scenarios("preloaded"))
def test_a_scenario_passes_only_with_the_library(devgate, scenario):
    result = run_scenario(devgate, scenario)
    assert result.stdout == f"ok {scenario}\n", result.stderr
    assert run_scenario(devgate, scenario, "--no-preload").returncode != 0


def test_refused_and_undecodable_accesses_are_recorded(devgate):
    assert run_scenario(devgate, "checked-refusals").returncode == 0
    assert {(r["request"], r["rule"], r["detail"]) for r in devgate.audit("deny")} == {
        ("read", "gate.no-window", "offset=0x10a03000 length=0x1"),
        ("write", "gate.read-only", "offset=0x10a02000 length=0x1"),
        ("access", "gate.undecodable", "offset=0x10a00000"),
    }


@pytest.mark.parametrize(
    "workload", ["lifecycle", pytest.param("adoption", marks=pytest.mark.alone)]
)
@pytest.mark.release_only
def test_it_changes_no_result(devgate, workload):
    for scenario in scenarios(workload):
        assert (
            devgate.output(devgate.workload(f"{workload}_dynamic"), scenario) == f"ok {scenario}\n"
        )


def test_python_is_never_interrupted(devgate):
    script = """if True:
        import fcntl, mmap, os, signal
        signal.signal(signal.SIGALRM, lambda *_: None)
        device, file = os.open("/dev/accel0", os.O_RDWR), os.memfd_create("plain")
        os.ftruncate(file, 4096)
        signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
        calls = (fcntl.ioctl(device, 0x4008DC00, 1) + len(mmap.mmap(file, 1)) for _ in range(5000))
        print(sum(calls))
        signal.setitimer(signal.ITIMER_REAL, 0)
    """
    assert devgate.output(PYTHON, "-c", script) == "5000\n"


def test_a_sanitized_program_still_starts(devgate):
    script = "cd /tmp; echo 'int main() {}' | g++ -fsanitize=address -xc++ - && ./a.out && echo ran"
    assert devgate.output("sh", "-c", script) == "ran\n"


def test_it_needs_libc_alone(stage):
    dynamic = subprocess.check_output(
        ["readelf", "-d", stage / "client/preload/libdevgate-preload.so"]
    )
    assert [line.split()[-1] for line in dynamic.splitlines() if b"NEEDED" in line] == [
        b"[libc.so.6]"
    ]


def test_a_client_that_scribbles_over_its_ring_harms_only_itself(devgate):
    devgate.output(devgate.workload("scribbler"))
    reached = {record["rule"] for record in devgate.audit("deny")}
    assert reached >= {"partition-page-table", "gate.owner", "gate.no-window", "gate.unknown-ioctl"}
