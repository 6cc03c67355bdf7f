"""The source's directories depend on each other in one direction, and keep privileges apart."""

import graphlib
import re
from collections import defaultdict
from pathlib import PurePath

import pytest
from support import ROOT

pytestmark = pytest.mark.release_only

LAYERS = ("proto", "policy", "client", "drivers", "proxy", "tools")


@pytest.fixture(scope="module")
def includes():
    """The other directories that each directory includes from."""
    graph = defaultdict(set)
    for layer in LAYERS:
        for file in (*(ROOT / layer).rglob("*.cc"), *(ROOT / layer).rglob("*.h")):
            here = str(file.parent.relative_to(ROOT))
            for name in re.findall(r'(?m)^#include "(.*)"', file.read_text()):
                if (ROOT / name).exists() and (there := str(PurePath(name).parent)) != here:
                    graph[here].add(there)
    assert graph["proxy/broker"] >= {"proxy/os", "policy/rules"}
    return dict(graph)


def reached_from(directory, includes):
    found, pending = set(), [directory]
    while pending:
        new = includes.get(pending.pop(), set()) - found
        found |= new
        pending += new
    return found


def test_no_directories_include_each_other_in_a_cycle(includes):
    order = list(graphlib.TopologicalSorter(includes).static_order())
    assert order.index("policy/base") < order.index("proxy/worker/gate")


def test_the_product_includes_nothing_from_the_tests(includes):
    assert {name.partition("/")[0] for names in includes.values() for name in names} <= {*LAYERS}


@pytest.mark.parametrize(
    "directory",
    ["proxy/broker", "proxy/launch", "proxy/supervisor", "proxy/tracer", "tools/devgated"],
)
def test_privileged_code_includes_nothing_of_the_worker(includes, directory):
    assert [name for name in reached_from(directory, includes) if "proxy/worker" in name] == []


def test_generic_code_includes_no_family(includes):
    families = tuple(f"drivers/{file.parent.name}" for file in ROOT.glob("drivers/*/*.toml"))
    offenders = {
        directory: name
        for directory, names in includes.items()
        for name in names
        if name.startswith(families) and not directory.startswith(families)
    }
    assert families and offenders == {}
