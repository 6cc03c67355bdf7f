"""Runs each Catch2 case as a test of its own."""

import subprocess

import pytest
from support import BUILD, TIMEOUT

pytestmark = pytest.mark.unit

PROGRAM = BUILD / "tests/unit/unit-tests"
# Slow under sanitizers, where the fuzzers cover the same code.
RELEASE_ONLY = (
    "UPMEM hand-over: it stops a program",
    "UPMEM guard: nothing that it accepts does harm",
    "Tenstorrent guard: no random access",
)


def case_names():
    # Catch2 2 exits with the number of cases that it lists.
    listed = subprocess.run([PROGRAM, "--list-test-names-only"], capture_output=True, text=True)
    names = listed.stdout.splitlines()
    assert names, listed.stderr
    slow = pytest.mark.release_only
    return [pytest.param(n, marks=slow) if n.startswith(RELEASE_ONLY) else n for n in names]


@pytest.mark.parametrize("name", case_names())
def test_case(name):
    command = [PROGRAM, "--warn", "NoAssertions", name.replace(",", "\\,")]
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "in 1 test case)" in result.stdout
