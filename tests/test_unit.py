"""Runs each Catch2 case as a test of its own."""

import subprocess

import pytest
from support import BUILD, TIMEOUT

PROGRAM = BUILD / "tests/unit/unit-tests"


def case_names():
    # Catch2 2 exits with the number of cases that it lists.
    listed = subprocess.run([PROGRAM, "--list-test-names-only"], capture_output=True, text=True)
    names = listed.stdout.splitlines()
    assert names, listed.stderr
    return names


@pytest.mark.parametrize("name", case_names())
def test_case(name):
    command = [PROGRAM, "--warn", "NoAssertions", name]
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "in 1 test case)" in result.stdout
