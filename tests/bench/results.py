"""Interleaved runs, and the figures and verdicts drawn from them."""

import subprocess
from dataclasses import dataclass, field
from statistics import median

from .programs import Failure

FAULTS = (Failure, OSError, ValueError, subprocess.SubprocessError)
FLAT = 1.25  # the ratio up to which a cost counts as flat


class Runs:
    """Runs each job once a round, so that a noisy moment hits all alike. A job gives a dict."""

    def __init__(self, jobs, rounds):
        self._figures = {name: [] for name in jobs}
        self._failures = {}
        order = list(jobs)
        for _ in range(rounds):
            for name in order:
                try:
                    if name not in self._failures:
                        self._figures[name].append(jobs[name]())
                except FAULTS as error:
                    self._failures[name] = f"{name}: {error}"
            order.reverse()  # so that none always runs first

    def each(self, name, key):
        if name in self._failures:
            raise Failure(self._failures[name])
        return [figures[key] for figures in self._figures[name]]

    def median(self, name, key):
        return median(self.each(name, key))

    def ratio(self, name, base, key):
        return compare(self.each(name, key), self.each(base, key))


def compare(times, base_times):
    """The median of each round's ratio, and the times behind it."""
    ratio = median(a / b for a, b in zip(times, base_times, strict=True))
    return ratio, f"{duration(median(times))} / {duration(median(base_times))}"


def duration(nanoseconds):
    for unit, size in (("s", 1e9), ("ms", 1e6), ("µs", 1e3)):
        if nanoseconds >= size:
            return f"{number(nanoseconds / size)} {unit}"
    return f"{number(nanoseconds)} ns"


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


@dataclass
class Latency:
    name: str
    kind: str  # "floor", "devgate" or "peer"
    p50: float = 0
    p99: float = 0
    rate: float = 0
    cpu: float = 0
    failure: str = ""


@dataclass
class Goal:
    what: str
    limit: float | None  # None for a figure that has no goal
    unit: str
    at_least: bool
    value: float = 0
    basis: str = ""
    failure: str = ""

    @property
    def met(self):
        return self.value >= self.limit if self.at_least else self.value <= self.limit


@dataclass
class Results:
    latencies: list[Latency] = field(default_factory=list)
    goals: list[Goal] = field(default_factory=list)

    def goal(self, what, limit, measure, unit="x", at_least=False):
        """`measure` gives the value, and a few words on the figures behind it."""
        goal = Goal(what, limit, unit, at_least)
        try:
            goal.value, goal.basis = measure()
        except FAULTS as error:
            goal.failure = str(error) or repr(error)
        self.goals.append(goal)

    def failed(self):
        return any(row.failure for row in (*self.latencies, *self.goals))
