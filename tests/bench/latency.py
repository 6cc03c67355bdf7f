"""One call through each frontend, its floor, and the peers."""

import os
from dataclasses import dataclass, replace
from functools import partial

from support import read_audit

from . import processes, programs
from .programs import Failure
from .results import Latency, Runs, compare
from .rig import LOOP_BYTES


@dataclass(frozen=True)
class Row:
    name: str
    kind: str  # as in Latency; "devgate" runs in a sandbox
    program: str
    mode: str = "ioctl"
    threads: int = 1
    wrapper: object = None  # gives the words that go first, from the rig


def one_cpu(rig):
    return ["taskset", "--cpu-list", str(max(os.sched_getaffinity(0)))]


def umockdev(rig):
    return ["umockdev-record", f"--ioctl={rig.loop()}={rig.fresh_path()}", "--"]


def runsc(rig):
    return ["runsc", f"--root={rig.folder}/runsc", "--network=none", "do"]


NATIVE = Row("native", "floor", "plain_calls")
FSTAT = Row("one fstat", "floor", "plain_calls", "fstat")
SPIN = Row("spinning floor", "floor", "spin_floor")
LIBRARY = Row("ring, library", "devgate", "library_calls")
PRELOAD = Row("ring, preload", "devgate", "plain_calls", "ring")
ONE_CPU = replace(LIBRARY, name="ring, library, one CPU", wrapper=one_cpu)
THREADS = replace(LIBRARY, name="ring, library, 8 threads", threads=8)
FUSE = Row("FUSE file", "peer", "fuse_peer")
SUPERVISOR = Row("minimal seccomp supervisor", "floor", "seccomp_floor")
SECCOMP = Row("seccomp trap", "devgate", "static_calls")
ECHO = Row("bare gRPC echo", "floor", "grpc_calls", "echo")
UNARY = Row("gRPC unary", "devgate", "grpc_calls", "unary")
STREAM = Row("gRPC stream", "devgate", "grpc_calls", "stream")
BATCH = Row("gRPC, batches of 64", "devgate", "grpc_calls", "batch")
UMOCKDEV = Row("umockdev-record", "peer", "plain_calls", wrapper=umockdev)
RUNSC = Row("runsc (FIONREAD, not forwarded)", "peer", "plain_calls", "pipe", wrapper=runsc)


def command(rig, row, audit=None):
    return [
        *(row.wrapper(rig) if row.wrapper else []),
        *(rig.sandbox(rig.loop(), audit) if row.kind == "devgate" else []),
        *(rig.program(row.program), row.mode, rig.loop(), str(LOOP_BYTES), rig.fresh_path()),
        *(str(rig.pick(200, 40)), str(row.threads)),
    ]


def measure(rig, row):
    audit = rig.fresh_path()
    request = "BLKGETSIZE64" if row.kind == "devgate" else None
    return time_calls(command(rig, row, audit), audit, request)


def time_calls(arguments, audit, request):
    """The figures of a Latency. Each call must be logged as at least one `request`, if given."""
    with programs.start(arguments) as program:
        program.read()
        pids = processes.family(program.pid)
        before = processes.cpu_nanoseconds(pids)
        burst = program.step()
        after = processes.cpu_nanoseconds(pids)
        percentiles = program.step()
        program.resume()
        program.finish()
    if request:
        logged = sum(r["count"] for r in read_audit(audit) if r["request"] == request)
        if logged < burst["calls"]:
            raise Failure(f"the audit log has {logged} calls of at least {burst['calls']:.0f}")
    cpu = sum(used - before[pid] for pid, used in after.items())
    rate = burst["calls"] / burst["elapsed"] * 1e9
    return {**percentiles, "rate": rate, "cpu": cpu / burst["calls"]}


def run_rows(rig, results, *rows):
    """Adds the rows to the table, and gives a function from a row to each round's p50."""
    runs = Runs({row.name: partial(measure, rig, row) for row in rows}, rig.pick(7, 1))
    for row in rows:
        try:
            figures = {key: runs.median(row.name, key) for key in ("p50", "p99", "rate", "cpu")}
        except Failure as error:
            figures = {"failure": str(error).removeprefix(f"{row.name}: ")}
        results.latencies.append(Latency(row.name, row.kind, **figures))
    return lambda row: runs.each(row.name, "p50")


def ring(rig, results):
    p50 = run_rows(rig, results, NATIVE, FSTAT, SPIN, LIBRARY, PRELOAD, FUSE, ONE_CPU, THREADS)

    def less_fstat():
        return [call - fstat for call, fstat in zip(p50(PRELOAD), p50(FSTAT), strict=True)]

    results.goal("library / spinning floor", 2, lambda: compare(p50(LIBRARY), p50(SPIN)))
    results.goal("FUSE / library", 10, lambda: compare(p50(FUSE), p50(LIBRARY)), at_least=True)
    results.goal(
        "preload less one fstat / spinning floor", 2, lambda: compare(less_fstat(), p50(SPIN))
    )
    results.goal("FUSE / preload", 5, lambda: compare(p50(FUSE), p50(PRELOAD)), at_least=True)


def seccomp(rig, results):
    p50 = run_rows(rig, results, SUPERVISOR, SECCOMP)
    results.goal(
        "seccomp trap / minimal supervisor", 1.25, lambda: compare(p50(SECCOMP), p50(SUPERVISOR))
    )


def grpc(rig, results):
    p50 = run_rows(rig, results, ECHO, UNARY, STREAM, BATCH)
    results.goal("gRPC unary / echo", 1.2, lambda: compare(p50(UNARY), p50(ECHO)))
    results.goal(
        "echo / a call in a batch of 64", 20, lambda: compare(p50(ECHO), p50(BATCH)), at_least=True
    )


def peers(rig, results):
    run_rows(rig, results, UMOCKDEV, RUNSC)
