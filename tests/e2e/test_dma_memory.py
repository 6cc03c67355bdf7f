"""DMA of private memory changes nothing that a program can see.

Each scenario checks itself; see tests/programs/workloads. Natively it pins its pages through
io_uring, and that run is the control: it shows that the scenario expects what Linux really does.
"""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import TIMEOUT, children, scenarios

WORKLOADS = [
    *("dma_advice", "dma_backing", "dma_direct_io", "dma_process", "dma_threads"),
    *("dma_timeouts", "dma_transfers", "ioctl_manners"),
]
DEVICES = ["sim:tpu-v4", "sim:mi210"]
SUFFIXES = {"static": "", "dynamic": "_dynamic"}
# A signal can always reach a static program before the worker has its trapped call.
DYNAMIC_ONLY = {"threads-under-timer"}
# Emulation is slow. These are long, or differ from others in nothing that a kernel's age affects.
# The emulated CPU also has no protection keys.
NOT_IN_THE_VM = re.compile(
    r"thousands-of-buffers|threads-under-timer|-undone/|dontdump/|pkey/|(file|huge|stack)-.*/unmapped"
)


def scenarios_for(workload, linking):
    return [s for s in scenarios(workload) if linking == "dynamic" or s not in DYNAMIC_ONLY]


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
        result = devgate.run(*command, devices=DEVICES, options=options)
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


@pytest.mark.root
def test_the_workers_userfaultfd_node_cannot_be_opened_again(devgate):
    """A helper holds it for a moment, and its link in /proc is in a tenant's reach."""
    os.close(os.open("/dev/userfaultfd", os.O_RDONLY))  # Root can open the host's node.
    with devgate.start_waiting() as process:
        links = Path(f"/proc/{children(process.pid)['devgate-worker']}/fd").iterdir()
        (node,) = [link for link in links if link.readlink().name == "userfaultfd"]
        assert os.statvfs(node).f_flag & os.ST_RDONLY
        with pytest.raises(PermissionError):
            os.open(node, os.O_RDONLY)
        process.communicate("\n")


@pytest.mark.vm
@pytest.mark.release_only
@pytest.mark.parametrize("linking", SUFFIXES)
def test_older_kernels_give_the_native_result_or_say_why_not(guest, linking):
    """One sandbox runs all, since it is slow to start."""
    chosen = [
        (workload + SUFFIXES[linking], scenario)
        for workload in WORKLOADS
        for scenario in scenarios_for(workload, linking)
        if not NOT_IN_THE_VM.search(scenario)
    ]
    # The guest has no disk. Unlike tmpfs, 9p reads straight into the caller's pages, though it
    # finishes AIO before io_submit returns.
    shared = guest.vm.guest_shared
    script = [f"export EMULATED=1 TMPDIR={shared}"] + [
        f"{guest.workloads / program} {name} || echo FAILED {program} {name}: $? >&2"
        for program, name in chosen
    ]
    result = guest.native(
        *(guest.stage / "tools/devgate", "run", "--device", *DEVICES, "--audit", "/dev/null"),
        *("--readable", guest.stage, "--writable", shared, "--", "sh", "-c", "\n".join(script)),
    )
    assert result.stdout.splitlines() == [f"ok {name}" for _, name in chosen], result.stderr
    # Before Linux 6.8, the aio-at-map scenarios expect a refusal.
    assert ("O_DIRECT" in result.stderr) == (guest.vm.kernel == "6.1"), result.stderr
