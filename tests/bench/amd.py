"""The doorbell relay on the AMD model: its delay, and what it costs while nothing rings."""

import time

from . import processes, programs
from .programs import Failure
from .results import Runs, duration

MODEL = "sim:mi210"


def command(rig, way, count=0):
    program = rig.program("amd_doorbell")
    if not program.exists():
        raise Failure("this build was made without libhsa-runtime-dev")
    return [*([] if way == "floor" else rig.sandbox(MODEL)), program, way, str(count)]


def time_rings(rig, way):
    figures = programs.time_rounds(command(rig, way), 1)
    return {name: value for name, (value,) in figures.items()}


def doorbell(rig, results):
    jobs = {"floor": lambda: time_rings(rig, "floor"), "busy": lambda: time_rings(rig, "busy")}
    runs = Runs(jobs, rig.pick(7, 2))

    def ratio():
        value, basis = runs.ratio("busy", "floor", "p50")
        return value, f"{basis}; p99 {duration(runs.median('busy', 'p99'))}"

    results.goal("AMD, doorbell to read index on a busy queue / spinning floor", 3, ratio)


def helpers_of(pid):
    """The supervisor, and the worker with all that it has forked."""
    by_name = {processes.name(each): each for each in reversed(processes.family(pid))}
    if not {"devgate-worker", "devgate-escort"} <= by_name.keys():
        raise Failure("could not find the worker and the supervisor")
    forked = processes.family(by_name["devgate-worker"])
    if len(forked) < 3:  # the worker, the parent of its executors, and one of those
        raise Failure("could not find the executor")
    return [*processes.family(by_name["devgate-escort"]), *forked]


def watch_idle(rig):
    with programs.start(command(rig, "waking", rig.pick(30, 4))) as program:
        figures = program.read()  # it now waits, with its queue alive
        time.sleep(0.5)
        pids = helpers_of(program.pid)
        started, before = time.monotonic_ns(), processes.cpu_nanoseconds(pids)
        time.sleep(rig.pick(10, 1))
        used = sum(processes.cpu_nanoseconds(pids).values()) - sum(before.values())
        figures["percent"] = 100 * used / (time.monotonic_ns() - started)
        program.resume()
        program.finish()
    return figures


def idle(rig, results):
    runs = Runs({"idle": lambda: watch_idle(rig)}, 1)

    def share_of_a_core():
        delays = (duration(runs.median("idle", key)) for key in ("p50", "longest"))
        basis = "a doorbell after idleness: {}, at most {}".format(*delays)
        return runs.median("idle", "percent"), basis

    results.goal(
        "AMD, CPU of worker, supervisor and executor on an idle queue", 1, share_of_a_core, "%"
    )
