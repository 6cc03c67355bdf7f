"""The results as Markdown, which also reads well in a terminal."""

import os
import platform
import re
from pathlib import Path

from . import processes
from .results import duration, number

BEGIN, END = "<!-- tools/bench --write: begin -->", "<!-- tools/bench --write: end -->"


def machine():
    cpus = Path("/proc/cpuinfo").read_text()
    model = re.search(r"^model name\s*: (.*)", cpus, re.MULTILINE)[1]
    virtual = " in a virtual machine" if " hypervisor" in cpus else ""
    memory = processes.mebibytes("/proc/meminfo", "MemTotal") / 1024
    return (
        f"Measured on {len(os.sched_getaffinity(0))} CPUs ({model}){virtual}, "
        f"with {memory:.0f} GiB and Linux {platform.release()}."
    )


def table(heading, rows):
    widths = [max(map(len, column)) for column in zip(heading, *rows, strict=True)]
    lines = [heading, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def latency_cells(row):
    if row.failure:
        return [row.name, "failed", "", "", ""]
    return [row.name, duration(row.p50), duration(row.p99), number(row.rate), duration(row.cpu)]


def verdict(goal):
    if goal.limit is None:
        return ""
    if goal.met:
        return "met"
    gap = abs(goal.value - goal.limit)
    return f"missed by {number(gap / goal.limit * 100)}%" if goal.limit else f"missed by {gap:g}"


def goal_cells(goal):
    bound = "≥ " if goal.at_least else "≤ " if goal.limit else ""
    limit = "" if goal.limit is None else f"{bound}{goal.limit:,g}{goal.unit}"
    if goal.failure:
        return [goal.what, limit, "", "", "failed"]
    return [goal.what, limit, number(goal.value) + goal.unit, goal.basis, verdict(goal)]


def markdown(results, quick):
    parts = [machine() + (" This was a `--quick` run: its figures are rough." if quick else "")]
    if results.latencies:
        heading = ["Path", "p50", "p99", "Calls a second", "CPU a call"]
        parts.append(table(heading, [latency_cells(row) for row in results.latencies]))
    if results.goals:
        heading = ["What", "Goal", "Measured", "From", "Result"]
        parts.append(table(heading, [goal_cells(goal) for goal in results.goals]))
    failures = [(row.name, row.failure) for row in results.latencies if row.failure]
    failures += [(goal.what, goal.failure) for goal in results.goals if goal.failure]
    if failures:
        lines = (f"- {name} failed: {' '.join(cause.split())}" for name, cause in failures)
        parts.append("\n".join(lines))
    return "\n\n".join(parts)


def rewrite(page, text):
    before, rest = page.read_text().split(BEGIN)
    _, after = rest.split(END)
    page.write_text(f"{before}{BEGIN}\n\n{text}\n\n{END}{after}")
