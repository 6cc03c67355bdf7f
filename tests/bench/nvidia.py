"""Calls with nested buffers on the NVIDIA model."""

from functools import partial

from . import programs
from .results import FLAT, Runs

FRONTENDS = {"ring": [], "seccomp trap": ["--no-preload"]}
MANY = 1000


def time_controls(rig, frontend, files):
    sandbox = [*rig.sandbox("sim:h100")[:-1], *FRONTENDS[frontend], "--"]
    figures = programs.time_rounds([*sandbox, rig.program("nvidia_calls"), str(files)], 1)
    return {"p50": figures["p50"][0]}


def calls(rig, results):
    jobs = {
        (frontend, files): partial(time_controls, rig, frontend, files)
        for frontend in FRONTENDS
        for files in (0, MANY)
    }
    runs = Runs(jobs, rig.pick(7, 2))
    for frontend in FRONTENDS:
        results.goal(
            f"NVIDIA control by the {frontend}, {MANY:,} other files open / none",
            FLAT,
            partial(runs.ratio, (frontend, MANY), (frontend, 0), "p50"),
        )
