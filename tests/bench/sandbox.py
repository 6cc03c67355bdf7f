"""What a sandbox costs when no device is in use: ordinary work, starting, and idling."""

import time
from contextlib import ExitStack
from functools import partial

from support import AS_NOBODY, PYTHON

from . import latency, processes, programs
from .programs import Failure
from .results import Runs
from .rig import MODEL

# As near to `devgate run`'s own options as bubblewrap alone can come.
BUBBLEWRAP = [
    *AS_NOBODY,
    *("bwrap", "--unshare-all", "--unshare-user", "--disable-userns", "--die-with-parent"),
    *("--new-session", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"),
    *("--perms", "1777", "--tmpfs", "/tmp", "--tmpfs", "/run", "--tmpfs", "/sys", "--"),
]

# Runs its arguments once for each line of input.
STOPWATCH = """
while read -r; do
  start=${EPOCHREALTIME/./}
  "$@" </dev/null >/tmp/output || exit
  echo "{\\"time\\": $((${EPOCHREALTIME/./} - start))000}"
done
"""

SOURCE = "#include <map>\nint count(int key) { return ++std::map<int, int>{{1, 2}}[key]; }\n"

REOPEN = """
import fcntl, mmap
open("/tmp/file", "wb").write(bytes(4096))
for _ in range(3000):
    with open("/tmp/file", "r+b") as file, mmap.mmap(file.fileno(), 0) as pages:
        fcntl.flock(file, fcntl.LOCK_EX)
        pages[:4] = file.read(4)
"""


def time_work(rig, words, base, command, rounds):
    with ExitStack() as stack:
        jobs = {}
        for name, sandbox in {"measured": words, "base": base}.items():
            shell = programs.start([*sandbox, "bash", "-c", STOPWATCH, "stopwatch", *command])
            jobs[name] = stack.enter_context(shell).step
            jobs[name]()  # to warm the caches
        return Runs(jobs, rig.pick(rounds, 2)).ratio("measured", "base", "time")


def work(rig, results):
    source = rig.fresh_path().with_suffix(".cc")
    source.write_text(SOURCE)
    for what, command, rounds in (
        ("a compile", ["g++", "-O2", "-c", source, "-o", "/tmp/object"], 30),
        ("a Python start-up", [PYTHON, "-c", "pass"], 200),
        ("a tree walk", ["find", "/usr/include", "-size", "+1"], 60),
    ):
        measure = partial(time_work, rig, rig.sandbox(MODEL), BUBBLEWRAP, command, rounds)
        results.goal(f"{what} / in bubblewrap", 1.03, measure)


def files(rig, results):
    """A loop device is the worst case, since its profile has `any_open_mode`."""
    for what, script, rounds in (
        ("archiving headers", "tar -C /usr/include -c linux c++ | tar -C /tmp -x --overwrite", 60),
        ("searching headers", "grep -rc devgate /usr/include/linux /usr/include/c++; true", 60),
        ("opening, locking and mapping", f"{PYTHON} -Sc '{REOPEN}'", 60),
        ("a program for each file", "find /usr/include/netinet -type f -exec cat {} ';'", 200),
    ):
        for name, base in {"with a model": rig.sandbox(MODEL), "in bubblewrap": BUBBLEWRAP}.items():
            loop = rig.sandbox(rig.loop())
            measure = partial(time_work, rig, loop, base, ["sh", "-c", script], rounds)
            results.goal(f"{what}, with a loop device / {name}", 1.05, measure)


def time_true(words):
    started = time.perf_counter_ns()
    programs.output([*words, "true"])
    return {"time": time.perf_counter_ns() - started}


def start(rig, results):
    jobs = {
        "bubblewrap": lambda: time_true(BUBBLEWRAP),
        "devgate": lambda: time_true(rig.sandbox(MODEL)),
        "runsc": lambda: time_true(latency.runsc(rig)),
    }
    runs = Runs(jobs, rig.pick(20, 2))
    results.goal(
        "`devgate run -- true` / bubblewrap", 6, lambda: runs.ratio("devgate", "bubblewrap", "time")
    )
    results.goal(
        "`runsc do true` / `devgate run -- true`",
        3,
        lambda: runs.ratio("runsc", "devgate", "time"),
        at_least=True,
    )


def watch_idle(rig, seconds):
    with programs.start(latency.command(rig, latency.PRELOAD)) as program:
        program.read()  # it has made calls on the ring, and now waits with the device open
        time.sleep(rig.pick(11, 0.5))  # the audit log writes its folded counts once, within 10 s
        pids = processes.family(program.pid)
        before = processes.context_switches(pids)
        time.sleep(seconds)
        after = processes.context_switches(pids)
        names = ("devgate-worker", "devgate-escort", "devgate-tracer")
        helpers = [p for p in pids if processes.name(p) in names]
        if len(helpers) != 4:
            raise Failure("could not find the worker and the supervisor")

        def memory(*keys):
            return sum(processes.mebibytes(f"/proc/{p}/smaps_rollup", *keys) for p in helpers)

        return {
            "switches": sum(count - before.get(thread, 0) for thread, count in after.items()),
            "private": memory("Anonymous", "Pss_Shmem"),
            "with files": memory("Pss"),
        }


def idle(rig, results):
    seconds = rig.pick(11, 1)  # longer than the audit log's period, so that its timer would show
    figure = partial(Runs({"idle": lambda: watch_idle(rig, seconds)}, 1).median, "idle")
    results.goal(f"wake-ups in {seconds} s of idling", 0, lambda: (figure("switches"), ""), "")
    results.goal(
        "private memory of idle worker and supervisor",
        8,
        lambda: (figure("private"), f"{figure('with files'):.1f} MiB with their share of files"),
        " MiB",
    )
