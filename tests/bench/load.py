"""What other sandboxes cost this one: a crowd of idle ones, and one that floods."""

import os
import time
from contextlib import ExitStack
from functools import partial
from statistics import median

from support import PYTHON

from . import processes, programs
from .results import FLAT, Runs, number
from .rig import MODEL

IDLER = [PYTHON, "-c", "import os; os.open('/dev/accel0', os.O_RDWR); input('{}\\n')"]

QUIET = """if True:
    import fcntl, json, os, sys, time
    chip = os.open("/dev/accel0", os.O_RDWR)
    for _ in sys.stdin:
        times = []
        for _ in range(1000):
            time.sleep(0.001)
            start = time.perf_counter_ns()
            fcntl.ioctl(chip, 0xDC0A)
            times.append(time.perf_counter_ns() - start)
        print(json.dumps({"p99": sorted(times)[990]}), flush=True)
"""

# One process for each CPU: refused calls with ever new values, or no calls at all.
NOISY = """if True:
    import fcntl, itertools, os, sys
    chip = os.open("/dev/accel0", os.O_RDWR)
    for _ in range(int(sys.argv[2])):
        if os.fork() == 0:
            for value in itertools.count(2):
                try:
                    if sys.argv[1] == "flood":
                        fcntl.ioctl(chip, 0x4008DC00, value)
                except OSError:
                    pass
    print("{}", flush=True)
    os.wait()
"""


def join(rig, stack):
    program = stack.enter_context(programs.start([*rig.sandbox(MODEL), *IDLER]))
    program.read()
    return program


def grow_crowd(rig, sizes):
    """At each size: the whole life of one more sandbox, and the memory of those that wait."""
    figures, members = {}, []
    with ExitStack() as stack:
        for size in sizes:
            members += [join(rig, stack) for _ in range(size - len(members))]
            times = []
            for _ in range(21):
                started = time.perf_counter_ns()
                programs.output([*rig.sandbox(MODEL), "true"])
                times.append(time.perf_counter_ns() - started)
            pids = [pid for member in members for pid in processes.family(member.pid)]
            memory = sum(
                processes.mebibytes(f"/proc/{pid}/smaps_rollup", "Pss_Anon", "Pss_Shmem")
                for pid in pids
            )
            figures |= {("ms", size): median(times) / 1e6, ("MiB", size): memory / size}
    return figures


def crowd(rig, results):
    few, many = rig.pick((20, 200), (2, 10))
    runs = Runs({"crowd": partial(grow_crowd, rig, (few, many))}, 1)

    def growth(unit):
        small, large = (runs.median("crowd", (unit, size)) for size in (few, many))
        return large / small, f"{number(large)} {unit} / {number(small)} {unit}"

    for what, unit in (("one more run", "ms"), ("memory a sandbox", "MiB")):
        results.goal(f"{what}, among {many} / among {few}", FLAT, partial(growth, unit))


def beside(rig, quiet, frontend, noise):
    cpus = str(len(os.sched_getaffinity(0)))
    with programs.start(
        [*rig.sandbox(MODEL), *frontend, PYTHON, "-c", NOISY, noise, cpus]
    ) as noisy:
        noisy.read()
        return quiet.step()


def against_hog(rig, frontend):
    with programs.start([*rig.sandbox(MODEL), *frontend, PYTHON, "-c", QUIET]) as quiet:
        jobs = {noise: partial(beside, rig, quiet, frontend, noise) for noise in ("flood", "hog")}
        return Runs(jobs, rig.pick(5, 1)).ratio("flood", "hog", "p99")


def flood(rig, results):
    for name, frontend in (("ring", []), ("seccomp trap", ["env", "-u", "LD_PRELOAD"])):
        what = f"{name}, quiet p99 beside a flood / beside a CPU hog"
        results.goal(what, 3, partial(against_hog, rig, frontend))
