"""libdevgate on the UPMEM models. The program is tests/programs/library/upmem.cc."""

import pytest

V1A, V1B = "sim:upmem-v1a", "sim:upmem-v1b"


def run(devgate, scenario, devices=(V1A,), transport="ring"):
    """Gives the rules that refused something."""
    program = devgate.stage / "tests/programs/library/upmem"
    said = devgate.output("env", f"TRANSPORT={transport}", program, scenario, devices=devices)
    assert said == f"ok {scenario}\n"
    return {record["rule"] for record in devgate.audit("deny")}


@pytest.mark.parametrize("scenario", ["memories", "blocks", "programs"])
@pytest.mark.parametrize(
    ("devices", "transport"), [([V1A, V1A], "ring"), ([V1B], "grpc")], ids=["two-v1a", "v1b-grpc"]
)
def test_transfers_and_programs(devgate, scenario, devices, transport):
    assert run(devgate, scenario, devices, transport) == set()


@pytest.mark.release_only
def test_every_address_of_wram_and_iram(devgate):
    assert run(devgate, "every-address") == set()


def test_bad_arguments_never_reach_the_gate(devgate):
    assert run(devgate, "bad-arguments", [V1B]) == set()


def test_a_transfer_from_a_dma_buffer_is_one_ioctl(devgate):
    assert run(devgate, "dma-buffers") == set()
    assert sum(r["count"] for r in devgate.audit() if r["request"].endswith("_RANK")) == 2


def test_raw_commands_meet_the_guard(devgate):
    assert run(devgate, "raw-commands") == {"thermal"}
