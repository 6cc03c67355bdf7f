"""DMA of private memory changes nothing that a program can see.

Each scenario checks itself; see tests/workloads. Natively it pins its pages through io_uring, and
that run is the control: it shows that the scenario expects what Linux really does.
"""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import TIMEOUT, scenarios

WORKLOADS = [
    *("dma_advice", "dma_backing", "dma_direct_io", "dma_process", "dma_timeouts"),
    *("dma_transfers", "ioctl_manners"),
]
SUFFIXES = {"static": "", "dynamic": "_dynamic"}
# A signal can always reach a static program before the worker has its trapped call.
DYNAMIC_ONLY = {"threads-under-timer"}
TOO_SLOW_FOR_THE_VM = ("thousands-of-buffers/", "threads-under-timer")


def scenarios_for(workload, linking):
    return [s for s in scenarios(workload) if linking == "dynamic" or s not in DYNAMIC_ONLY]


def devices_for(program):
    return ["sim:tpu-v4", "sim:mi210"] if program.startswith("ioctl_manners") else ["sim:tpu-v4"]


def cases(linking):
    return [
        pytest.param(workload + SUFFIXES[linking], scenario, id=f"{linking}-{workload}-{scenario}")
        for workload in WORKLOADS
        for scenario in scenarios_for(workload, linking)
    ]


@pytest.fixture(scope="module")
def disk():
    """A folder for the scenarios' files. /tmp is often a tmpfs, which has no real O_DIRECT."""
    with tempfile.TemporaryDirectory(prefix="devgate-test-", dir="/var/tmp") as folder:
        os.chmod(folder, 0o1777)
        yield Path(folder)


@pytest.fixture
def check(devgate, disk):
    def run(program, scenario, *options):
        command = ["env", f"TMPDIR={disk}", devgate.workload(program), scenario]
        options = ["--writable", disk, *options]
        result = devgate.run(*command, devices=devices_for(program), options=options)
        assert (result.returncode, result.stdout) == (0, f"ok {scenario}\n"), result.stderr

    return run


# Without root, io_uring counts the pinned pages against RLIMIT_MEMLOCK.
@pytest.mark.root
@pytest.mark.release_only
@pytest.mark.parametrize(("program", "scenario"), cases("dynamic"))
def test_the_native_control(devgate, disk, program, scenario):
    if Path("/dev/accel0").exists():
        pytest.skip("the control would use this machine's real TPU")
    command = [devgate.workload(program), scenario]
    result = subprocess.run(
        command, env={"TMPDIR": disk}, capture_output=True, text=True, timeout=TIMEOUT
    )
    assert (result.returncode, result.stdout) == (0, f"ok {scenario}\n"), result.stderr


@pytest.mark.parametrize(("program", "scenario"), [*cases("static"), *cases("dynamic")])
def test_a_sandbox_gives_the_native_result(check, program, scenario):
    check(program, scenario)


@pytest.mark.release_only
@pytest.mark.parametrize(
    ("program", "scenario"),
    [
        ("dma_process_dynamic", "no-tracer/pinned"),
        ("dma_process_dynamic", "sibling-keeps-forking/pinned"),
        ("dma_transfers_dynamic", "child-exits/pinned"),
    ],
)
def test_without_the_library_a_dynamic_program_fares_as_a_static_one(check, program, scenario):
    check(program, scenario, "--no-preload")


@pytest.mark.release_only
@pytest.mark.parametrize("suffix", SUFFIXES.values(), ids=SUFFIXES)
@pytest.mark.parametrize(
    ("workload", "scenario"),
    [
        ("dma_backing", "file-grows/given-back"),
        ("dma_direct_io", "read-at-map/pinned"),
        ("dma_process", "fork-shares"),
        ("dma_process", "no-tracer/unmapped"),
    ],
)
def test_a_sandbox_that_was_started_without_root(devgate, check, workload, suffix, scenario):
    devgate.give_up_root()
    check(workload + suffix, scenario)


def run_in_guest(guest, program, names):
    """Runs all in one sandbox, since that is slow to start. Gives standard error."""
    # The guest has no disk. Unlike its tmpfs, 9p does read straight into the caller's pages.
    script = (
        f'for name; do TMPDIR=/shared {guest.workloads / program} $name || echo "$name: $?"; done'
    )
    result = guest.native(
        *(guest.stage / "tools/devgate", "run", "--device", *devices_for(program)),
        *("--audit", "/dev/null", "--readable", guest.stage, "--writable", "/shared"),
        *("--", "sh", "-c", script, "sh", *names),
    )
    assert result.stdout.splitlines() == [f"ok {name}" for name in names], result.stderr
    return result.stderr


@pytest.mark.vm
@pytest.mark.release_only
@pytest.mark.parametrize("linking", SUFFIXES)
@pytest.mark.parametrize("workload", WORKLOADS)
def test_older_kernels_give_the_native_result_or_say_why_not(guest, workload, linking):
    names = [s for s in scenarios_for(workload, linking) if not s.startswith(TOO_SLOW_FOR_THE_VM)]
    errors = run_in_guest(guest, workload + SUFFIXES[linking], names)
    refuses = workload == "dma_direct_io" and guest.vm.kernel == "6.1"
    assert ("O_DIRECT" in errors) == refuses, errors
