"""Calls other than ioctl and mmap, on a real loop device and on ordinary files."""

from functools import partial

from . import programs
from .results import Runs

DATA = """version = 1
loop.window.data = { reason = "A benchmark.", region = "data", mode = "checked", access = "read" }
"""
ON_DEVICE = ("pread of 4 KiB", "pread of 1 MiB", "fstat", "poll", "record lock")
ON_FILES = ("empty read", "poll", "record lock")


def time_calls(words):
    return {call: time for call, [time] in programs.time_rounds(words, 1).items()}


def calls(rig, results):
    policy = rig.fresh_path()
    policy.write_text(DATA)
    sandbox = [*rig.sandbox(rig.loop())[:-1], "--policy", policy, "--"]
    dynamic, static = rig.program("descriptor_calls_dynamic"), rig.program("descriptor_calls")
    for where, command, names in (
        ("of a loop device", [dynamic, rig.loop()], ON_DEVICE),
        ("of an ordinary file", [dynamic], ON_FILES),
        ("of an ordinary file, static", [static], ["record lock"]),
    ):
        jobs = {"gated": [*sandbox, *command], "native": command}
        runs = Runs({name: partial(time_calls, job) for name, job in jobs.items()}, rig.pick(7, 1))
        for name in names:
            measure = partial(runs.ratio, "gated", "native", name)
            results.goal(f"{name} {where} / native", None, measure)
