"""Runs CUDA workloads natively and through the gate, compares them, and measures both.

`tools/test-gpu --pack FILE [--build DIR]` instead makes an archive of devgate and this suite, whose
tools/test-gpu runs on another distribution.
"""

import argparse
import os
import shutil
import signal
import sys
import tempfile
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from . import commands
from .benchmark import Benchmark
from .cases import CASES
from .figures import table
from .report import Report
from .rig import NATIVE, Failure, Rig, raise_loopback
from .server import Server
from .suite import Suite

COMMANDS = ["doctor", *commands.CHECKS]
BENCHMARKS = ["bench-cuda", "bench-training"]
NAMES = [*(case.name for case in CASES), *COMMANDS, *BENCHMARKS]


def parse_options():
    parser = argparse.ArgumentParser(
        "tools/test-gpu",
        description=__doc__,
        epilog=f"cases: {' '.join(NAMES)}",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="CASE", help="run only these; `torch` means each `torch-*`")
    which = parser.add_mutually_exclusive_group().add_argument
    which("--bench", action="store_true", help="run only the benchmark")
    which("--no-bench", action="store_true", help="leave the benchmark out")
    add("--native", action="store_true", help="run only the native side")
    add("--output", type=Path, metavar="DIR", help="keep logs/, results.json and results.tar.gz")
    add("--rounds", type=int, default=9, metavar="N", help="of the benchmark (default: 9)")
    add("--python", default=sys.executable, help="the interpreter that has the frameworks")
    add("--device", default="nvidia", metavar="SPEC", help="for devgate run (default: nvidia)")
    add("--run-option", action="append", default=[], metavar="WORD", help="one more for it")
    add("--build", metavar="DIR", help="use this build of devgate, and build nothing")
    add("--programs", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_intermixed_args()

    chosen = set() if options.names else set(NAMES)
    for wanted in options.names:
        matches = [wanted] if wanted in NAMES else [n for n in NAMES if n.startswith(f"{wanted}-")]
        if not matches:
            parser.error(f"there is no case {wanted}; --help lists them")
        chosen.update(matches)
    if options.bench:
        chosen &= set(BENCHMARKS)
    if options.no_bench:
        chosen -= set(BENCHMARKS)
    if options.native:
        chosen -= {*COMMANDS, *(case.name for case in CASES if not case.has_native_side)}
    if not chosen or options.rounds < 1:
        parser.error("these options leave nothing to run")
    options.names = chosen
    return options


def run(rig, report):
    names = rig.options.names
    cases = [case for case in CASES if case.name in names]
    # The holder spares both sides the GPU's slow first open. It is also the outside process that
    # a sandbox must not see. As root, its libcuda can make any node that is missing.
    hold = [rig.options.python, rig.scripts / "hold.py"]
    with (
        Server(rig, "holder", NATIVE, hold, as_root=True) as holder,
        ThreadPoolExecutor(len(CASES) + 1) as pool,
    ):
        needs_nvcc = "bench-cuda" in names or any(case.program == "cuda" for case in cases)
        compiled = pool.submit(rig.compile_cuda) if needs_nvcc else None
        holder.answer(60)
        if "doctor" in names:
            commands.doctor(rig)
        suite = Suite(rig, report, pool, compiled)
        suite.run(cases)
        for name, check in commands.CHECKS.items():
            if name in names:
                report.check(name, partial(check, rig))

        if suite.cuda_hangs and names.intersection(BENCHMARKS):
            raise Failure("the benchmark was not run: the simplest CUDA case hung")
        benchmark = Benchmark(rig, report, compiled)
        report.figures = benchmark.figures
        for name, part in zip(BENCHMARKS, (benchmark.cuda, benchmark.training), strict=True):
            if name in names:
                report.check(name, part)
        if names.intersection(BENCHMARKS):
            print(f"\n{table(benchmark.figures.values())}")


def main():
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.umask(0o022)
    report = Report()
    with tempfile.TemporaryDirectory(prefix="devgate-gpu-") as temporary:
        # devgate refuses an audit log whose path has a symbolic link.
        work = Path(temporary).resolve()
        # An earlier run's audit logs would be appended to, so these start in a new folder.
        logs = work / "logs"
        logs.mkdir()
        try:
            raise_loopback()
            run(Rig(options, work, logs), report)
        except Failure as failure:
            report.add("the suite itself", str(failure).splitlines(), 0)
        except (Exception, KeyboardInterrupt):
            report.add("the suite itself", traceback.format_exc().splitlines(), 0)
        if options.output:
            shutil.copytree(logs, options.output / "logs", dirs_exist_ok=True)
            report.write(options.output)
    return report.close()


sys.exit(main())
