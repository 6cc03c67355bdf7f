"""Prints how many tests in a JUnit report passed, failed and were skipped."""

import sys
from collections import Counter
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    tags = {child.tag for child in case}
    if tags & {"failure", "error"}:
        return "failed"
    return "skipped" if "skipped" in tags else "passed"


if __name__ == "__main__":
    counts = Counter(outcome(case) for case in ElementTree.parse(sys.argv[1]).iter("testcase"))
    print(counts["passed"], counts["failed"], counts["skipped"])
