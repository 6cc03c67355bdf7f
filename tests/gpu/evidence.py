"""Finds fault with what a run left in its standard error and its audit log."""

import json

from .rig import GATED


def tail(text, count=15):
    lines = [line for line in text.splitlines() if not line.startswith("open majors:")]
    return [f"| {line[:300]}" for line in lines[-count:]]


def devgate_lines(errors):
    return [f"printed: {line}" for line in errors.splitlines() if line.startswith("devgate:")][:10]


def descriptor_problems(errors, side, nvidia_majors):
    """The native side is the control: it shows that the report would notice a descriptor."""
    reports = [line.split()[2:] for line in errors.splitlines() if line.startswith("open majors:")]
    holds = [not nvidia_majors.isdisjoint(majors) for majors in reports]
    if not reports:
        return ["it did not report its descriptors"]
    if side == GATED:
        return ["it holds a descriptor of the driver"] if any(holds) else []
    return [] if all(holds) else ["its report shows no descriptor of the driver"]


def audit_problems(log):
    """Each workload opens a device, so a log that is empty proves nothing."""
    lines = log.read_text().splitlines() if log.exists() else []
    problems = [] if lines else ["the audit log is empty"]
    for line in lines:
        try:
            record = json.loads(line)
        except ValueError:
            problems.append("the audit log has a damaged line")
            continue
        if record["verdict"] == "deny" and not record.get("quiet"):
            request = f"{record['request']} {record.get('detail', '')}".strip()
            problems.append(f"denied: {request}, by rule {record['rule']}")
    return list(dict.fromkeys(problems))[:40]
