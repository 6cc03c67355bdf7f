"""The cost of a policy decision, from Google Benchmark."""

import json

from . import programs
from .programs import Failure
from .results import FLAT, Runs, compare

SMALL, LARGE, SCATTERED = "Decide/45/45", "Decide/45000/45", "Decide/45000/45000"


def measure(rig):
    seconds = f"--benchmark_min_time={rig.pick(0.1, 0.02)}"
    text = programs.output([rig.program("policy_decision"), "--benchmark_format=json", seconds])
    cases = json.loads(text)["benchmarks"]
    for case in cases:
        if case.get("error_occurred"):
            raise Failure(case["error_message"])
    times = {case["name"]: case["cpu_time"] for case in cases}
    return {**times, "allocations": sum(case["allocations"] for case in cases)}


def policy(rig, results):
    runs = Runs({"policy": lambda: measure(rig)}, rig.pick(5, 1))

    def time_of(case):
        return lambda: (runs.median("policy", case), "")

    results.goal("decision, 45 tuples", 50, time_of(SMALL), " ns")
    results.goal("decision, 45,000 tuples, all in use", 50, time_of(SCATTERED), " ns")
    results.goal(
        "decision, 45,000 tuples / 45, with 45 in use",
        FLAT,
        lambda: compare(runs.each("policy", LARGE), runs.each("policy", SMALL)),
    )
    results.goal(
        "allocations in all decisions", 0, lambda: (sum(runs.each("policy", "allocations")), ""), ""
    )
