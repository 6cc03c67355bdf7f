"""Scenarios that read the same for gasket and VFIO. Each takes an open chip."""

import mmap
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from errno import ENOENT, ENOMEM, ENOSPC
from pathlib import Path

from tpu import PAGE

from tpu_gaps.chips import QUOTA_MAPPINGS, QUOTA_PAGES, TO_CHIP, buffer
from tpu_gaps.harness import Child, errno_of, refusals, refused


def exceed_the_quotas(chip):
    chip.map(buffer(QUOTA_PAGES), 0)
    with refused(chip, ENOMEM, "quota.pinned-bytes"):
        chip.map(buffer(), QUOTA_PAGES * PAGE)
    chip.unmap(0, QUOTA_PAGES * PAGE)

    for index in range(QUOTA_MAPPINGS):
        chip.map(buffer(), index * PAGE)
    with refused(chip, ENOSPC, "quota.mappings"):
        chip.map(buffer(), QUOTA_MAPPINGS * PAGE)
    chip.unmap(0, PAGE)
    chip.map(buffer(), QUOTA_MAPPINGS * PAGE)


def race_on_one_range(chip, overlap_errno):
    memory, rounds = buffer(text=b"raced"), 200
    chip.map(memory, 0)
    before = chip.journal().ioctls

    def churn(_):
        errnos = Counter()
        for _ in range(rounds):
            errnos["unmap", errno_of(chip.unmap, 0, PAGE)] += 1
            errnos["map", errno_of(chip.map, memory, 0)] += 1
        return errnos

    with ThreadPoolExecutor(2) as pool:
        errnos = sum(pool.map(churn, range(2)), Counter())
    assert set(errnos) <= {("map", 0), ("map", overlap_errno), ("unmap", 0), ("unmap", ENOENT)}
    # Had the gate's record ever lagged, the driver would have been the one to find a hole.
    holes = errnos["unmap", ENOENT]
    assert chip.journal().ioctls - before == 4 * rounds - holes
    refusals.extend([("gate.not-mapped", ENOENT, "")] * holes)
    chip.assert_mapped(1)
    assert chip.reads(0, b"raced")


def write_after_a_fork(chip):
    memory = buffer(text=b"before")
    chip.map(memory, 0)
    written, tell = os.pipe()

    def child():
        os.read(written, 1)
        assert memory[:6] == b"before"
        memory[:6] = b"child!"

    waiting = Child(child)
    memory[:6] = b"parent"
    os.write(tell, b"!")
    waiting.join()
    assert chip.reads(0, b"parent")


def map_one_page_of_a_window(chip, offset):
    def bytes_mapped():
        lines = Path("/proc/self/maps").read_text().splitlines()
        areas = [line.split()[0].split("-") for line in lines if " rw-s " in line]
        return sum(int(end, 16) - int(start, 16) for start, end in areas)

    before = bytes_mapped()
    page = mmap.mmap(chip.fd, PAGE, offset=offset + 3 * PAGE)
    assert bytes_mapped() - before == PAGE

    chip.map(buffer(text=b"fourth page"), 0)
    assert chip.transfer(0, PAGE, TO_CHIP, chip_offset=3 * PAGE) == 0
    assert page[:11] == b"fourth page"
