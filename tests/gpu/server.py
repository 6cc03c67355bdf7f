"""A workload that stays alive, and answers each line that it is sent with a number."""

import json
import select
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from . import evidence
from .rig import GATED, Failure, finish


class Server:
    def __init__(self, rig, name, side, command, as_root=False):
        self.rig, self.side = rig, side
        self.label = f"{name} ({side})"
        self.errors = rig.logs / f"{name}.{side}.err"
        self.audit_log = rig.audit_log(name)
        home = rig.home(name, side)
        command = [*rig.settings(home), *command]
        with self.errors.open("w") as errors:
            streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            if side == GATED:
                self.process = rig.start_gated(name, command, [home], bufsize=0, **streams)
            else:
                self.process = rig.start_native(command, as_root, bufsize=0, **streams)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.stdin.close()
        finish(self.process, 5)

    def answer(self, seconds=20):
        """The first answer comes unasked, when the workload is ready."""
        ready, _, _ = select.select([self.process.stdout], [], [], self.rig.seconds(seconds))
        try:
            return float(self.process.stdout.readline() if ready else "")
        except ValueError:
            raise Failure("\n".join([f"{self.label} gave no answer", *self.problems()])) from None

    def ask(self, question):
        with suppress(BrokenPipeError):
            self.process.stdin.write(f"{question}\n".encode())
        return self.answer()

    def problems(self):
        """Ends the workload, and returns what was wrong with its run."""
        self.process.stdin.close()
        status = finish(self.process, 10)
        errors = self.errors.read_text(errors="replace")
        if status == 0:
            problems = evidence.devgate_lines(errors)
            problems += evidence.descriptor_problems(errors, self.side, self.rig.majors)
        else:
            problems = [f"the status of {self.label} is {status}", *evidence.tail(errors)]
        return problems + (evidence.audit_problems(self.audit_log) if self.side == GATED else [])

    def gate_requests(self):
        status = json.loads(self.rig.output_of(self.rig.devgate, "status", "--no-daemon", "--json"))
        for sandbox in status["sandboxes"]:
            if sandbox["audit_log"] == str(self.audit_log) and sandbox["calls"] > 0:
                return sandbox["calls"]
        raise Failure(f"devgate status shows no requests of {self.label}")

    def worker_clock(self):
        """Returns a function that reads the CPU seconds of the worker that has our audit log."""
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if (process / "comm").read_text() == "devgate-worker\n" and any(
                    link.readlink() == self.audit_log for link in (process / "fd").iterdir()
                ):
                    # This is the id that clock_getcpuclockid would give.
                    clock = ~int(process.name) << 3 | 2
                    return lambda clock=clock: time.clock_gettime(clock)
        raise Failure(f"{self.label} has no worker")
