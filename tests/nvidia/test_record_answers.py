"""The model's answers against the traces."""

from record_answers import answers
from support import ROOT


def test_the_answers_of_the_model_are_those_in_the_traces():
    assert (ROOT / "drivers/nvidia/model/h100.answers").read_text() == answers()
