"""The VFIO model against the real driver: see drivers/vfio/model/README.md."""

import pytest
from vm.harness import EDU_ADDRESS, TPU_ADDRESS

pytestmark = [pytest.mark.vm, pytest.mark.release_only]

# The model follows Linux 6.12. The program fails if it meets another difference, or misses one.
DIFFERENCES = {
    "6.1": (
        "hot-reset-counts-last",
        "msix-cannot-grow",
        "msix-noresize",
        "no-ebadfd",
        "request-irq-ignores-negatives",
        "unaligned-capabilities",
        "unpadded-device-info",
    ),
    "6.12": (),
}


def compare(guest, device_id="0063", other_address=EDU_ADDRESS, seeds=3):
    program = guest.workloads / "vfio_differential"
    tolerated = DIFFERENCES[guest.vm.kernel]
    return guest.native(program, TPU_ADDRESS, device_id, other_address, 1, seeds, *tolerated)


def test_the_model_answers_random_calls_as_the_kernel_does(guest):
    result = compare(guest)
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_different_byte_is_noticed(guest):
    result = compare(guest, device_id="0062")
    assert result.returncode == 1
    assert " at config-read " in result.stderr


def test_a_different_errno_is_noticed(guest):
    # To the kernel this is one group opened twice; to the model, two groups.
    result = compare(guest, other_address=TPU_ADDRESS)
    assert result.returncode == 1
    assert "mismatch with seed 1 at open-group " in result.stderr
    assert "kernel: EBUSY" in result.stderr


def test_too_few_calls_prove_nothing(guest):
    result = compare(guest, seeds=0)
    assert result.returncode == 1
    assert "never reached a failure of IOMMU_MAP_DMA" in result.stderr
