"""The scenario for a sandbox with two sim:tpu-v4, of which the first is slow to reset."""

import os
from concurrent.futures import ThreadPoolExecutor

from tpu import PAGE

from tpu_gaps.chips import Gasket, buffer


def another_chip_works_meanwhile():
    slow, other = Gasket(0), Gasket(1)
    memory = buffer(text=b"meanwhile")
    other.map(memory, 0)
    # On a busy host the work may outlast a reset, so any one round will do.
    with ThreadPoolExecutor(1) as pool:
        for _ in range(25):
            before = slow.journal().resets
            reset = pool.submit(slow.reset)
            while slow.journal().resets == before and not reset.done():
                os.sched_yield()
            other.reset()
            other.map(memory, PAGE)
            assert other.reads(PAGE, b"meanwhile")
            overtook = not reset.done()
            reset.result()
            if overtook:
                return
    raise AssertionError("the other chip always waited for the reset")


SCENARIOS = [another_chip_works_meanwhile]
