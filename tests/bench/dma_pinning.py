"""What pinned memory costs a program, against the same program pinning through io_uring."""

from functools import partial
from pathlib import Path
from statistics import median

from . import programs
from .dma import LINKINGS
from .results import FLAT, Runs, compare, duration, number
from .rig import MODEL

THREADS = (1, 200)
OTHER_WORK = {"madvise": "madvise of other memory", "thread": "a new thread", "signal": "a signal"}


class Comparison:
    """Runs each case of a program natively and in a sandbox, in turns.

    A case is a list of arguments, with which the program reports `steps` times.
    """

    def __init__(self, rig, linking, cases, rounds, steps=1):
        program = rig.program("dma_pinning" + LINKINGS[linking])

        def run(side, arguments):
            if side == "native" and Path("/dev/accel0").exists():
                raise programs.Failure("the control would use this machine's real TPU")
            sandbox = rig.sandbox(MODEL) if side == "sandbox" else []
            return programs.time_rounds([*sandbox, program, *map(str, arguments)], steps)

        jobs = {
            (side, case): partial(run, side, arguments)
            for case, arguments in cases.items()
            for side in ("sandbox", "native")
        }
        self._runs = Runs(jobs, rounds)

    def each(self, side, case, key, step=-1):
        """The figure of each round."""
        return [steps[step] for steps in self._runs.each((side, case), key)]

    def median(self, side, case, key, step=-1):
        return median(self.each(side, case, key, step))

    def ratio(self, case, key):
        return compare(self.each("sandbox", case, key), self.each("native", case, key))

    def extra(self, case, key):
        return self.median("sandbox", case, key) - self.median("native", case, key)


def fork_time(runs, case):
    ratio, basis = runs.ratio(case, "later")
    return ratio, f"{basis}; the first fork {duration(runs.median('sandbox', case, 'first'))}"


def fork_memory(runs, case):
    return max(0, runs.extra(case, "own")) / (1 << 20), ""


def fork(rig, results):
    mebibytes = rig.pick(2048, 64)
    states = {"fork-unmapped": "once mapped", "fork-dontfork": "pinned under MADV_DONTFORK"}
    for linking in LINKINGS:
        cases = {mode: [mode, mebibytes << 20] for mode in states}
        runs = Comparison(rig, linking, cases, rig.pick(3, 1))
        for mode, state in states.items():
            what = f"fork with {mebibytes} MiB {state}, {linking} / native"
            results.goal(what, 2, partial(fork_time, runs, mode))
            what = "the child's own memory, over native"
            results.goal(what, 1, partial(fork_memory, runs, mode), " MiB")


def fresh_extra(runs, threads):
    unmap = duration(runs.median("sandbox", threads, "unmap"))
    return runs.extra(threads, "map") / 1000, f"{runs.ratio(threads, 'map')[1]}; unmap {unmap}"


def fresh_growth(runs):
    return compare(*(runs.each("sandbox", threads, "map") for threads in reversed(THREADS)))


def fresh(rig, results):
    cases = {threads: ["fresh", threads, rig.pick(1000, 30)] for threads in THREADS}
    for linking in LINKINGS:
        runs = Comparison(rig, linking, cases, rig.pick(3, 1))
        for threads in THREADS:
            company = "alone" if threads == 1 else f"among {threads} threads"
            what = f"mapping a fresh page {company}, {linking}, over native"
            results.goal(what, 300, partial(fresh_extra, runs, threads), " µs")
        what = f"{THREADS[-1]} threads / one, {linking}"
        results.goal(what, FLAT, partial(fresh_growth, runs))


def tenths(runs, side, key):
    return [runs.median(side, "many", key, tenth) for tenth in range(10)]


def many_time(runs):
    times = tenths(runs, "sandbox", "time")
    listed = " ".join(number(time / 1000) for time in times)
    native = duration(median(tenths(runs, "native", "time")))
    # One tenth alone may have met a noisy moment.
    return median(times[-3:]) / median(times[:3]), f"{listed} µs; native {native}"


def many_mappings(runs):
    counts = tenths(runs, "sandbox", "mappings")
    native = max(tenths(runs, "native", "mappings"))
    return max(counts) / counts[0], f"{' '.join(f'{n:.0f}' for n in counts)}; native {native:.0f}"


def many(rig, results):
    buffers = rig.pick(400_000, 2000)
    for linking in LINKINGS:
        runs = Comparison(rig, linking, {"many": ["many", buffers]}, 1, steps=10)
        what = f"{buffers:,} buffers one at a time, {linking}: last tenths / first"
        results.goal(what, FLAT, partial(many_time, runs))
        results.goal("the most mappings / those after a tenth", FLAT, partial(many_mappings, runs))


def meanwhile(rig, results):
    cases = {"work": ["meanwhile", rig.pick(2000, 200)]}
    runs = Comparison(rig, "dynamic", cases, rig.pick(7, 1), steps=2)

    def against_native(key):
        ratio, basis = runs.ratio("work", key)
        before = duration(runs.median("sandbox", "work", key, step=0))
        return ratio, f"{basis}; {before} with nothing pinned"

    for key, what in OTHER_WORK.items():
        results.goal(f"{what} while memory is pinned / native", 1.2, partial(against_native, key))
