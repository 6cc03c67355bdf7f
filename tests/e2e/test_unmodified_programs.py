"""Static C++ workloads on the TPU model. Each checks itself; see tests/programs/workloads."""

import pytest
from support import scenarios

USERS = [
    pytest.param("root", marks=pytest.mark.root),
    pytest.param("unprivileged", marks=pytest.mark.release_only),
]


def run_scenario(devgate, user, workload, scenario):
    if user == "unprivileged":
        devgate.give_up_root()
    assert devgate.output(devgate.workload(workload), scenario) == f"ok {scenario}\n"


@pytest.mark.parametrize("user", USERS)
@pytest.mark.parametrize("scenario", scenarios("lifecycle"))
def test_descriptors_behave_as_real_ones(devgate, user, scenario):
    run_scenario(devgate, user, "lifecycle", scenario)


@pytest.mark.parametrize("user", USERS)
@pytest.mark.parametrize(
    "scenario",
    [pytest.param(s, marks=[pytest.mark.alone] * (s == "returned")) for s in scenarios("adoption")],
)
def test_adopted_memory_behaves_as_private(devgate, user, scenario):
    run_scenario(devgate, user, "adoption", scenario)


@pytest.mark.root
@pytest.mark.parametrize("scenario", scenarios("confinement"))
def test_the_sandbox_is_confined(devgate, scenario):
    run_scenario(devgate, "root", "confinement", scenario)
