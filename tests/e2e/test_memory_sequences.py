"""Random operations on memory that is mapped for DMA must show a sandboxed program exactly what
they show a native one. tests/programs/memory/main.cc says how to run one seed by hand."""

import functools
import itertools
import re
import shlex
import subprocess

import pytest
from support import NOBODY, TIMEOUT
from vm.harness import GIGANTIC_PAGES

# Only root can give the native run the sandbox's user.
pytestmark = pytest.mark.root
AS_NATIVELY = ["--user", str(NOBODY), "--tenant", "default"]

PROGRAMS = ["memory_sequences", "memory_sequences_dynamic"]
KINDS = ["anonymous", "heap", "stack", "file", "memfd", "thp"]
STEPS = 40
HOST_SEEDS = 16
VM_SEEDS = dict.fromkeys(KINDS, 4) | {"hugetlb": 6}
HUGE_POOL = "/proc/sys/vm/nr_hugepages"

# A kernel may lack these, or always refuses them for private or pinned memory.
MAY_ALWAYS_FAIL = {
    *("MADV_REMOVE", "MADV_COLLAPSE", "MADV_GUARD_INSTALL", "MADV_GUARD_REMOVE"),
    *("MADV_MERGEABLE", "MADV_UNMERGEABLE"),
}
ON_EVERY_KIND = {
    *("pin", "unpin", "store", "device-store", "MADV_DONTNEED", "mlock", "mprotect", "mmap"),
    *("mremap-grow", "mremap-fixed", "fork", "sibling-stores", "sibling-reads", "sibling-writes"),
}
# Natively a stack grows into a hole that is made in it. It cannot grow from an adopted page.
LEAVE_HOLES = ("munmap", "mremap-grow", "mremap-shrink", "mremap-move", "mremap-fixed")


def command_for(stage, program, kind, first, count):
    left_out = LEAVE_HOLES if kind == "stack" else ()
    return (
        stage / "tests/programs/memory" / program,
        kind,
        str(first),
        str(count),
        str(STEPS),
        *left_out,
    )


def host_command(stage, program, kind):
    """The two programs get different seeds, which covers more."""
    first = 1 + 1000 * PROGRAMS.index(program)
    return command_for(stage, program, kind, first, HOST_SEEDS)


def run_natively(command):
    return subprocess.check_output(command, text=True, timeout=TIMEOUT)


native_transcript = functools.cache(run_natively)


def by_seed(transcript):
    _, *parts = re.split(r"^seed (\d+)\n", transcript, flags=re.MULTILINE)
    return {seed: text.splitlines() for seed, text in zip(parts[::2], parts[1::2], strict=True)}


def agree(wanted, seen):
    # The kernel keeps some areas apart for their history alone. A sandbox need not.
    if (wanted, seen) == ("  not one area", "  one area"):
        return True
    # A stack gains a page below a pinned lowest one, and so survives an mmap over that.
    if wanted and " grow-stack " in wanted and wanted.replace("= SEGV", "= ok") == seen:
        return True
    return wanted == seen


def first_difference(native, sandboxed):
    for index, (wanted, seen) in enumerate(itertools.zip_longest(native, sandboxed)):
        if not agree(wanted, seen):
            steps = [line for line in native[: max(index - 3, 0)] if line.startswith("step")]
            before = [f"           {line}" for line in steps + native[max(index - 3, 0) : index]]
            return "\n".join([*before, f"native:    {wanted}", f"sandboxed: {seen}"])
    return None


def describe_differences(command, native, sandboxed):
    program, kind, _, count, *steps = command
    wanted, seen = by_seed(native), by_seed(sandboxed)
    assert len(wanted) == int(count)
    for seed, lines in wanted.items():
        assert lines[-1] == "ended with 0", "\n".join([f"natively, {kind} seed {seed}:", *lines])
    found = {seed: first_difference(lines, seen.get(seed, [])) for seed, lines in wanted.items()}
    if not (differing := [seed for seed in found if found[seed]]):
        return None
    soonest = min(differing, key=lambda seed: found[seed].count("\n"))
    return (
        f"These {kind} seeds differ: {' '.join(differing)}\n"
        f"`{program.name} {kind} {soonest} 1 {' '.join(steps)}` differs soonest:\n{found[soonest]}"
    )


def assert_same(*runs):
    """Each run is a command, its native transcript and its sandboxed one."""
    if reports := [report for run in runs if (report := describe_differences(*run))]:
        pytest.fail("\n\n".join(reports), pytrace=False)


def on_pinned_memory(transcript, outcome=""):
    """The operations that met pinned memory, and had this outcome."""
    return set(re.findall(rf"^step \d+: (\S+) .* \(pinned\) = {outcome}", transcript, re.MULTILINE))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "program", [PROGRAMS[0], pytest.param(PROGRAMS[1], marks=pytest.mark.release_only)]
)
def test_a_sandbox_shows_what_the_kernel_shows(devgate, stage, program, kind):
    command = host_command(stage, program, kind)
    sandboxed = devgate.output(*command, options=AS_NATIVELY)
    assert_same((command, native_transcript(command), sandboxed))


@pytest.mark.release_only
@pytest.mark.parametrize("kind", KINDS)
def test_two_native_runs_agree(stage, kind):
    command = host_command(stage, PROGRAMS[0], kind)
    assert run_natively(command) == native_transcript(command)


@pytest.mark.release_only
def test_the_seeds_do_every_operation_on_pinned_memory(stage):
    whole = ""
    for kind in KINDS:
        text = "".join(native_transcript(host_command(stage, each, kind)) for each in PROGRAMS)
        wanted = ON_EVERY_KIND - set(LEAVE_HOLES if kind == "stack" else ())
        assert wanted - on_pinned_memory(text, "ok") == set(), kind
        for sight in ("the device sees", "the child sees", "L ", " SEGV", "\n  one area"):
            assert sight in text, kind
        whole += text
    operations = set(run_natively([stage / "tests/programs/memory" / PROGRAMS[0]]).split())
    assert operations == on_pinned_memory(whole)
    assert operations - MAY_ALWAYS_FAIL - on_pinned_memory(whole, "ok") == set()


def assert_no_huge_page_stays_reserved(guest):
    counts = "cat /sys/kernel/mm/hugepages/*/resv_hugepages"
    assert guest.vm.run(counts).stdout.split() == ["0", "0"]


@pytest.fixture
def huge_pool(guest):
    """Enough 2 MiB pages for the range, its pins, a child's copies and what replaces them."""
    before = guest.vm.run(f"cat {HUGE_POOL}").stdout.strip()
    assert guest.vm.run(f"echo 96 >{HUGE_POOL}; cat {HUGE_POOL}").stdout == "96\n"
    yield
    guest.vm.run(f"echo {before} >{HUGE_POOL}")


@pytest.mark.vm
@pytest.mark.release_only
@pytest.mark.usefixtures("huge_pool")
def test_older_kernels_and_huge_pages_show_the_same(guest):
    # Linux 6.1's io_uring refuses the pages of a disk file, so there is no control for them.
    kinds = [kind for kind in VM_SEEDS if (kind, guest.vm.kernel) != ("file", "6.1")]
    commands = [
        command_for(guest.stage, program, kind, 2001, VM_SEEDS[kind])
        for kind, program in zip(kinds, itertools.cycle(PROGRAMS))
    ]
    # One sandbox serves them all, because it is slow to start.
    script = " && echo next && ".join(shlex.join(map(str, command)) for command in commands)
    native = guest.native("sh", "-c", script)
    assert native.returncode == 0, native.stderr
    wanted = native.stdout.split("next\n")
    seen = guest.output("sim:tpu-v4", "sh", "-c", script, options=AS_NATIVELY).split("next\n")
    for kind, transcript in zip(kinds, wanted, strict=True):
        assert {"device-store", "unpin"} <= on_pinned_memory(transcript, "ok"), kind
    assert_same(*zip(commands, wanted, seen, strict=True))
    assert_no_huge_page_stays_reserved(guest)


@pytest.mark.vm
@pytest.mark.release_only
def test_a_private_1_gib_page_can_be_mapped_for_dma(guest):
    assert (
        guest.output("sim:tpu-v4", guest.stage / "tests/programs/memory/gigantic_page", 1) == "ok\n"
    )


@pytest.mark.vm
@pytest.mark.release_only
@pytest.mark.newest_kernel
def test_the_last_1_gib_page_can_be_mapped_for_dma(guest):
    program = guest.stage / "tests/programs/memory/gigantic_page"
    assert guest.output("sim:tpu-v4", program, GIGANTIC_PAGES) == "ok\n"
    assert_no_huge_page_stays_reserved(guest)
