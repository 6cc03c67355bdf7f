"""How fast `policy replay` and `log` stream records, and in how much memory."""

import json
import os
import subprocess
import time

from support import PYTHON

from . import programs
from .programs import ENVIRONMENT, Failure
from .results import FLAT, Runs, number
from .rig import MODEL

# Each round maps a page and unmaps it, and makes one call that a table refuses and one that passes.
WORKLOAD = """if True:
    import contextlib, ctypes, fcntl, mmap, os, struct, sys
    chip = os.open("/dev/accel0", os.O_RDWR)
    page = mmap.mmap(-1, 4096, flags=mmap.MAP_PRIVATE)
    address = ctypes.addressof(ctypes.c_char.from_buffer(page))
    for index in range(int(sys.argv[1]) // 4):
        argument = struct.pack("4Q", 0, 4096, address, index % 1024 * 4096)
        fcntl.ioctl(chip, 0x4020DC08, argument)
        fcntl.ioctl(chip, 0x4020DC09, argument)
        fcntl.ioctl(chip, 0xDC0A)
        with contextlib.suppress(OSError):
            fcntl.ioctl(chip, 0x4008DC00, 2 + index)
"""


def record(rig, count):
    trace, log = rig.fresh_path(), rig.fresh_path()
    words = [*rig.sandbox(MODEL, log)[:-1], "--record", trace, "--"]
    programs.output([*words, PYTHON, "-c", WORKLOAD, str(count)])
    return trace, log


def stream(rig, words, count, counted):
    """`counted` reads from the output how many records were seen."""
    output, peak = rig.fresh_path(), rig.fresh_path()
    command = ["/usr/bin/time", "--quiet", "--format=%M", "--output", peak, rig.devgate, *words]
    started = time.perf_counter()
    with output.open("w") as file:
        status = subprocess.run(command, stdout=file, env=ENVIRONMENT).returncode
    seconds = time.perf_counter() - started
    with output.open() as file:
        seen = counted(file) if status in (0, 1) else 0
    os.remove(output)
    if not count <= seen <= count + 1:
        raise Failure(f"status {status}, with {seen} of {count} records")
    return {"rate": count / seconds, "peak": int(peak.read_text()) / 1024}


def add_goals(rig, results, name, inputs, words, counted):
    """`inputs` holds a file for each of two counts."""
    few, many = sorted(inputs)
    jobs = {n: lambda n=n: stream(rig, [*words, inputs[n]], n, counted) for n in inputs}
    runs = Runs(jobs, rig.pick(3, 1))

    def growth():
        large, small = runs.median(many, "peak"), runs.median(few, "peak")
        return large / small, f"{number(large)} MiB / {number(small)} MiB"

    def rate():
        return runs.median(many, "rate"), ""

    results.goal(f"{name}, {many:,} records", 200_000, rate, " a second", at_least=True)
    results.goal(f"{name}, memory for {many:,} records / {few:,}", FLAT, growth)


def counts(rig):
    return rig.pick((100_000, 1_000_000), (10_000, 100_000))


def replay(rig, results):
    traces = {count: record(rig, count)[0] for count in counts(rig)}

    def requests(file):
        report = json.load(file)["replay"]
        return 0 if report["unjudged"] else report["requests"]

    add_goals(rig, results, "policy replay", traces, ["policy", "replay", "--json"], requests)


def log(rig, results):
    """A worker folds its records, so the lines of a real log are repeated."""
    lines = record(rig, 4000)[1].read_text().splitlines(keepends=True)
    logs = {count: rig.fresh_path() for count in counts(rig)}
    for count, path in logs.items():
        with path.open("w") as file:
            file.writelines(lines[index % len(lines)] for index in range(count))
    add_goals(rig, results, "log", logs, ["log"], lambda file: sum(1 for _ in file))
