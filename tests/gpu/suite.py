"""Runs cases on both sides and compares them."""

import shlex
import subprocess
import time
from dataclasses import dataclass

from . import evidence
from .cases import CASES
from .rig import GATED, NATIVE, Failure, finish

TIMED_OUT = ("124", "137")


@dataclass
class Outcome:
    result: object
    problems: list[str]
    seconds: float


def read(path):
    return path.read_text(errors="replace") if path.exists() else ""


class Suite:
    def __init__(self, rig, report, pool, compiled):
        self.rig, self.report, self.pool, self.compiled = rig, report, pool, compiled
        self.native = {}
        self.cuda_hangs = False

    def run(self, cases):
        """The native runs need no lease, so they go on beside each other and the sandboxes."""
        wanted = {case.same_as or case.name for case in cases}
        for case in CASES:
            if case.has_native_side and case.name in wanted:
                self.native[case.name] = self.pool.submit(self.run_native, case)
        others = list(self.native.values())
        if not self.rig.options.native:
            others += [self.pool.submit(self.run_gated, c.name, [c]) for c in cases if c.on_model]
            on_gpu = [case for case in cases if not case.on_model]
            for case in on_gpu:
                if case.program != "python":
                    self.run_gated(case.name, [case])
            # These are slow to start, so they share a sandbox, and with it any denial.
            if frameworks := [case for case in on_gpu if case.program == "python"]:
                self.run_gated("frameworks", frameworks)
        for other in others:
            other.result()

    def run_native(self, case):
        try:
            [outcome] = self.run_together(case.name, [case], NATIVE)
        except Failure as failure:
            outcome = Outcome(None, str(failure).splitlines(), 0)
        self.report.add(f"{case.name} ({NATIVE})", outcome.problems, outcome.seconds)
        return outcome

    def run_gated(self, name, cases):
        try:
            if self.cuda_hangs and not cases[0].on_model:
                raise Failure("not run: the simplest CUDA case hung")
            outcomes = self.run_together(name, cases, GATED)
        except Failure as failure:
            outcomes = [Outcome(None, str(failure).splitlines(), 0) for _ in cases]
        for case, outcome in zip(cases, outcomes, strict=True):
            if outcome.result and not case.on_model:
                native = self.native[case.same_as or case.name].result().result
                if outcome.result != native:
                    outcome.problems += [f"native: {native!r}", f"gated:  {outcome.result!r}"]
            self.report.add(f"{case.name} ({GATED})", outcome.problems, outcome.seconds)

    def command(self, case):
        if case.program == "cuda":
            self.compiled.result()
            return [self.rig.cuda_program, *case.words]
        if case.program == "python":
            return [self.rig.options.python, self.rig.scripts / case.words[0], *case.words[1:]]
        return case.words

    def run_together(self, name, cases, side):
        """Runs the cases at once, from one shell, and returns their outcomes."""
        rig = self.rig
        commands = [self.command(case) for case in cases]
        seconds = rig.seconds(max(case.seconds for case in cases))
        homes = [rig.home(case.name, side) for case in cases]
        script = ""
        for command, home in zip(commands, homes, strict=True):
            words = shlex.join(map(str, [*rig.settings(home), *command]))
            script += f"(cd {shlex.quote(str(home))} && id -u >uid && "
            script += f"timeout -k 2 {seconds} {words} >out 2>err; echo $? >status) &\n"
        shell = ["sh", "-c", script + "wait"]

        log = rig.work / f"{name}.{side}.log"
        started = time.time()
        with log.open("w") as file:
            streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
            if side == NATIVE:
                process = rig.start_native(shell, **streams)
            else:
                device = cases[0].device and cases[0].device.format(gpu=rig.gpu)
                process = rig.start_gated(name, shell, homes, device, **streams)
        status = finish(process, seconds + 8)

        shared = evidence.devgate_lines(read(log))
        if status != 0:
            shared = [f"the launcher's status is {status}", *evidence.tail(read(log))]
        if side == GATED:
            (rig.logs / f"{name}.devgate.err").write_text(read(log))
            shared += evidence.audit_problems(rig.audit_log(name))
            hung = status is None or read(homes[0] / "status").strip() in TIMED_OUT
            self.cuda_hangs |= name == "kernels" and hung
        outcomes = [self.judge(*pair, side, started) for pair in zip(cases, homes, strict=True)]
        for outcome in outcomes:
            outcome.problems += shared
        return outcomes

    def judge(self, case, home, side, started):
        output, errors, status = (read(home / name) for name in ("out", "err", "status"))
        (self.rig.logs / f"{case.name}.{side}.out").write_text(output)
        (self.rig.logs / f"{case.name}.{side}.err").write_text(errors)
        status = status.strip()
        seconds = ((home / "status").stat().st_mtime if status else time.time()) - started
        if status != "0":
            ending = f"it exited with {status}" if status else "it did not finish"
            ending = "it timed out or was killed" if status in TIMED_OUT else ending
            return Outcome(
                None, [ending, *evidence.tail(output, 5), *evidence.tail(errors)], seconds
            )

        result = output and case.result(output, side, self.rig.gpu)
        problems = [] if result else ["its output is wrong", *evidence.tail(output)]
        problems += evidence.devgate_lines(errors)
        if case.reports_descriptors:
            problems += evidence.descriptor_problems(errors, side, self.rig.majors)
        if side == GATED and int(read(home / "uid")) == 0:
            problems.append("it ran as root")
        return Outcome(result, problems, seconds)
