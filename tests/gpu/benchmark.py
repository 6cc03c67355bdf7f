"""Measures a native and a gated process in turns."""

import time
from contextlib import ExitStack, contextmanager

from .figures import all_figures
from .rig import GATED, NATIVE
from .server import Server

# The context must come first.
CUDA_FIGURES = ("context", "launch", "copy", "allocate", "memory-info", "wait", "idle", "pin")


class Benchmark:
    def __init__(self, rig, report, compiled):
        self.rig, self.report, self.compiled = rig, report, compiled
        self.figures = all_figures()
        self.sides = [NATIVE] if rig.options.native else [NATIVE, GATED]

    @contextmanager
    def servers(self, name, command, problems):
        with ExitStack() as stack:
            servers = [stack.enter_context(Server(self.rig, name, s, command)) for s in self.sides]
            for server in servers:
                server.answer(60)
            yield servers
            for server in servers:
                problems += [found for found in server.problems() if found not in problems]

    def sample(self, server, name):
        self.figures[name].samples[server.side].append(server.ask(name))

    def cuda(self):
        """Each round has new processes, since a process creates its context only once."""
        self.compiled.result()
        problems = []
        for number in range(self.rig.options.rounds):
            command = [self.rig.cuda_program, "measure"]
            with self.servers(f"bench-cuda-{number}", command, problems) as servers:
                for name in CUDA_FIGURES:
                    for server in in_turn(servers, number):
                        if (name, server.side) == ("idle", GATED):
                            self.sample_idle(server)
                        else:
                            self.sample(server, name)
        return problems

    def sample_idle(self, server):
        worker_seconds = server.worker_clock()
        used, start = worker_seconds(), time.monotonic()
        self.sample(server, "idle")
        share = (worker_seconds() - used) / (time.monotonic() - start)
        self.figures["idle-worker"].samples[GATED].append(100 * share)

    def training(self):
        problems = []
        command = [self.rig.options.python, self.rig.scripts / "measure_training.py"]
        with self.servers("bench-training", command, problems) as servers:
            gated = servers[-1] if GATED in self.sides else None
            before = gated and gated.gate_requests()
            for number in range(self.rig.options.rounds):
                for server in in_turn(servers, number):
                    self.sample(server, "step")
            if gated:
                requests = gated.gate_requests() - before
                wrong = [f"steady training made {requests} gate requests"] if requests else []
                self.report.add("no-requests-in-training", wrong, 0)
        return problems


def in_turn(servers, round_number):
    """Neither side always goes first."""
    return servers[::-1] if round_number % 2 else servers
