"""Giving private memory to the TPU model: the first time, and again."""

import time
from concurrent.futures import ThreadPoolExecutor

from . import processes, programs
from .results import FLAT, Runs, compare
from .rig import MODEL

LINKINGS = {"dynamic": "_dynamic", "static": ""}
SIZES = {"one page": 4096, "16 MiB": 16 << 20}
# Version 0.4 measured 18x to 22x, and mapping a buffer again must not get slower.
AGAIN_LIMIT = 22


def start(rig, mode, amount):
    return programs.start([*rig.sandbox(MODEL), rig.program("dma_costs"), mode, str(amount)])


def measure(command):
    """The figures of a program that has only one step."""
    return {name: value for name, [value] in programs.time_rounds(command, 1).items()}


def time_remap(rig, ranges):
    return measure([*rig.sandbox(MODEL), rig.program("dma_costs"), "remap", str(ranges)])


def remap(rig, results):
    ranges = rig.pick(10_000, 500)
    jobs = {"one": lambda: time_remap(rig, 1), "many": lambda: time_remap(rig, ranges)}
    runs = Runs(jobs, 1)  # adopting so many is slow, and the program itself interleaves

    def against_plain(name):
        return lambda: compare(runs.each(name, "again"), runs.each(name, "plain"))

    def growth():
        # Each is in units of its own run's plain ioctl, which cancels the noise between runs.
        many, one = (against_plain(name)()[0] for name in ("many", "one"))
        return many / one, f"{many:.3g}x / {one:.3g}x"

    results.goal("mapping an adopted range / trapped ioctl", 3, against_plain("one"))
    results.goal(f"the same among {ranges:,} ranges", 3, against_plain("many"))
    results.goal(f"{ranges:,} ranges / one (Linux 6.11 or later)", FLAT, growth)


def again(rig, results):
    def job(linking, size):
        program = rig.program("dma_costs" + LINKINGS[linking])
        return lambda: measure([*rig.sandbox(MODEL), program, "again", str(size)])

    def against_plain(case):
        return lambda: compare(runs.each(case, "again"), runs.each(case, "plain"))

    jobs = {(linking, size): job(linking, SIZES[size]) for linking in LINKINGS for size in SIZES}
    runs = Runs(jobs, rig.pick(7, 1))
    for linking, size in jobs:
        what = f"mapping and unmapping {size} again, {linking} / trapped ioctl"
        results.goal(what, AGAIN_LIMIT, against_plain((linking, size)))


def time_adoption(rig, size):
    with start(rig, "adopt", size) as program:
        figures = program.read() | program.step()
        program.resume()
        program.finish()
    return figures


def watch_adoption(rig, size):
    """A run of its own, since the sampling would slow a timed one."""
    with ThreadPoolExecutor(1) as pool, start(rig, "adopt", size) as program:
        program.read()
        pids = processes.family(program.pid)

        def in_use():
            # A memfd's pages count for no process until one touches them through a mapping.
            shared = processes.mebibytes("/proc/meminfo", "Shmem")
            return shared + sum(processes.mebibytes(f"/proc/{p}/status", "RssAnon") for p in pids)

        samples = [in_use()]
        adoption = pool.submit(program.step)
        while not adoption.done():
            time.sleep(0.001)
            samples.append(in_use())
        adoption.result()
        program.resume()
        program.finish()
    return {"extra": max(samples) - samples[0]}


def adopt(rig, results):
    mebibytes = rig.pick(1024, 128)
    timed = Runs({"adopt": lambda: time_adoption(rig, mebibytes << 20)}, rig.pick(5, 1))
    watched = Runs({"adopt": lambda: watch_adoption(rig, mebibytes << 20)}, 1)
    results.goal(
        f"adopting {mebibytes} MiB / memcpy into fresh pages",
        3,
        lambda: compare(timed.each("adopt", "adopt"), timed.each("adopt", "memcpy")),
    )
    results.goal(
        "peak extra memory meanwhile", 64, lambda: (watched.median("adopt", "extra"), ""), " MiB"
    )
