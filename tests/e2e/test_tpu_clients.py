"""Unmodified tpu-info and jax find exactly the chips that a sandbox was granted."""

import json

import pytest

# Model, count, jax's name for the type, tpu-info's. Each row costs an import of jax.
GASKET_GRANTS = [
    ("tpu-v4", 4, "v4", "V4"),
    ("tpu-v4lite", 1, "plc", None),  # tpu-info does not know this chip.
]
VFIO_GRANTS = [
    ("tpu-v5e", 1, "v5e", "V5E"),
    ("tpu-v5p", 4, "v5p", "V5P"),
    ("tpu-v6e", 8, "v6e", "V6E"),
    ("tpu-v6p", 4, "tpu7x", "V7X"),
]


@pytest.mark.parametrize(("model", "count", "jax_type", "info_type"), GASKET_GRANTS + VFIO_GRANTS)
@pytest.mark.release_only
def test_clients_find_the_granted_chips(devgate, vendor_python, model, count, jax_type, info_type):
    python, packages = vendor_python("tpu")
    # The IOMMU groups' nodes follow the report.
    script = '"$@" && find /dev -path "/dev/vfio/[0-9]*"'
    report, *nodes = devgate.output(
        *("sh", "-c", script, "sh", *python, devgate.stage / "clients/tpu_detection.py"),
        devices=[f"sim:{model}"] * count,
        options=["--readable", packages],
    ).splitlines()
    found = json.loads(report)
    assert found["jax"] == [jax_type, count]
    assert found["tpu-info"] == [info_type, count if info_type else 0]
    if (model, count, jax_type, info_type) in VFIO_GRANTS:
        assert len(nodes) == count
        assert found["groups"] == sorted(nodes)
