"""Prints how many tests in some JUnit reports passed, failed and were skipped."""

import sys
from collections import Counter
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    tags = {child.tag for child in case}
    if tags & {"failure", "error"}:
        return "failed"
    return "skipped" if "skipped" in tags else "passed"


if __name__ == "__main__":
    reports = [ElementTree.parse(path) for path in sys.argv[1:]]
    counts = Counter(outcome(case) for report in reports for case in report.iter("testcase"))
    print(counts["passed"], counts["failed"], counts["skipped"])
