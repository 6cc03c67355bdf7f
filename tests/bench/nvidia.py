"""Calls with nested buffers on the NVIDIA model."""

from functools import partial

from . import programs
from .results import FLAT, Runs

DOORS = {"ring": [], "seccomp door": ["--no-preload"]}
MANY = 1000


def time_controls(rig, door, files):
    sandbox = [*rig.sandbox("sim:h100")[:-1], *DOORS[door], "--"]
    figures = programs.time_rounds([*sandbox, rig.program("nvidia_calls"), str(files)], 1)
    return {"p50": figures["p50"][0]}


def calls(rig, results):
    jobs = {
        (door, files): partial(time_controls, rig, door, files)
        for door in DOORS
        for files in (0, MANY)
    }
    runs = Runs(jobs, rig.pick(7, 2))
    for door in DOORS:
        results.goal(
            f"NVIDIA control by the {door}, {MANY:,} other files open / none",
            FLAT,
            partial(runs.ratio, (door, MANY), (door, 0), "p50"),
        )
