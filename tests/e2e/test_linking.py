"""What each program links of the families."""

import re
import subprocess

import pytest

MODEL_CODE = re.compile(
    r"devgate::drivers::\w+::make_(vfio_)?model\(|vtable for devgate::drivers::(\w+::model|vfio)::"
)
GUARD_CODE = re.compile(r"devgate::drivers::\w+::(guard::make_guard|make_gasket_guard)\(")
REVIEW_CODE = re.compile(r"devgate::drivers::\w+::make_review\(")


def links(stage, program, code):
    symbols = subprocess.check_output(["nm", "-C", stage / "tools" / program], text=True)
    assert "devgate::" in symbols
    return code.search(symbols) is not None


def test_only_the_module_has_the_models(stage):
    assert links(stage, "libdevgate-sim.so", MODEL_CODE)
    helpers = ("runtime", "handover", "compile", "worker", "launch", "escort", "selftest")
    for program in ("devgate", "devgated", *(f"devgate-{name}" for name in helpers)):
        assert not links(stage, program, MODEL_CODE), program


@pytest.mark.parametrize("code", [GUARD_CODE, REVIEW_CODE], ids=["guards", "reviews"])
def test_the_daemon_has_neither_guards_nor_reviews(stage, code):
    assert links(stage, "devgate", code)
    assert not links(stage, "devgated", code)
