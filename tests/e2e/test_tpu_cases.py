import json
from collections import Counter

import pytest
from support import PYTHON


@pytest.mark.parametrize("frontend", ["seccomp", "preload", "grpc", "library-ring", "library-grpc"])
@pytest.mark.parametrize("chip", ["tpu-v4", "tpu-v4lite"])
def test_table_of_cases(devgate, chip, frontend):
    from tpu_cases import all_cases

    cases = all_cases(chip, frontend)
    script = devgate.stage / "clients/tpu_cases.py"
    settings = {"devices": [f"sim:{chip}"], "options": ["--no-preload"] * (frontend == "seccomp")}
    results = json.loads(
        devgate.output(*devgate.python_with_library(), script, chip, frontend, **settings)
    )

    # The model sees a refused call never, and any other once.
    assert results == {case.name: [case.errno, 0 if case.rule else 1] for case in cases}
    recorded = Counter()
    for record in devgate.audit("deny"):
        recorded[record["rule"], record["errno"]] += record["count"]
    assert recorded == Counter((case.rule, case.errno) for case in cases if case.rule)


@pytest.mark.parametrize("frontend", ["NodeFrontend", "GrpcFrontend"])
@pytest.mark.parametrize(("rule_on", "harm"), [(True, "0"), (False, "1")])
def test_partition_harms_the_model_only_with_its_rule_off(devgate, frontend, rule_on, harm):
    policy = """version = 1
        [gasket]
        remove = ["partition-page-table"]
        allow.partition = { reason = "A test.", ioctls = ["GASKET_IOCTL_PARTITION_PAGE_TABLE"] }
    """
    script = f"""if True:
        import sys, contextlib
        sys.path.insert(0, "{devgate.stage}/clients")
        import frontends, tpu
        device = tpu.Tpu(frontends.{frontend}("/dev/accel0"))
        with contextlib.suppress(OSError):
            device.frontend.ioctl(0x4020DC07, bytes(32))
        print(device.harm(), end="")
    """
    assert devgate.output(PYTHON, "-c", script, policy=None if rule_on else policy) == harm
