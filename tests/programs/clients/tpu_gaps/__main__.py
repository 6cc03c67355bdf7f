"""Runs each scenario of a module in a process of its own, and prints how each went.

usage: python -m tpu_gaps MODULE
"""

import importlib
import json
import sys

from tpu_gaps import harness

module = importlib.import_module(f"tpu_gaps.{sys.argv[1]}")
print(json.dumps({call.__name__: harness.Child(call).outcome() for call in module.SCENARIOS}))
