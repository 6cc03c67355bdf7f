"""Scenarios for a sandbox with two sim:tpu-v5e."""

import ctypes
import mmap
import os
import struct
from errno import EEXIST, EFAULT, EINVAL, ENODEV, EPERM

import tpu_function
from tpu import PAGE

from tpu_gaps import chips, either
from tpu_gaps.chips import CHIP_MEMORY, CONFIG, FROM_CHIP, TO_CHIP, Vfio, buffer, ioctl
from tpu_gaps.harness import Child, errno_of, refused

X = 0x10_0000
UNMAP_ALL, UNMAP_VADDR = 2, 4
HIDDEN_PAGE = 0x1_0000  # within on-chip memory; see gaps.policy.toml
CANARY = b"\xa5"

SCENARIOS = []
scenario = SCENARIOS.append


def query(fd, request, argsz, index=None):
    """Gives the answer, and checks that nothing past argsz was written."""
    argument = bytearray(struct.pack("I", argsz).ljust(argsz, b"\0") + CANARY * 64)
    if index is not None:
        struct.pack_into("I", argument, 8, index)
    assert ioctl(fd, request, argument) == 0
    assert argument[argsz:] == CANARY * 64
    return argument[:argsz]


def protect(memory, offset, protection):
    address = ctypes.c_void_p(chips.address_of(memory) + offset)
    assert chips.libc.mprotect(address, ctypes.c_size_t(PAGE), protection) == 0


@scenario
def an_empty_or_unaligned_unmap_is_refused():
    chip = Vfio()
    chip.map(buffer(), X)
    for iova, size in ((X, 0), (X + 1, PAGE)):
        with refused(chip, EINVAL, "gate.malformed", f"iova={iova:#x} size={size:#x}"):
            chip.unmap(iova, size)
    chip.assert_mapped(1)


@scenario
def a_wide_unmap_releases_exactly_what_it_removed():
    chip = Vfio()
    for iova in (0x1000, 0x9000, 0x10000):
        chip.map(buffer(text=b"here"), iova)
    assert chip.unmap(0, 0x10000) == 0x2000
    chip.assert_mapped(1)
    assert chip.transfer(0x9000, 1, TO_CHIP) == EFAULT
    assert chip.reads(0x10000, b"here")


@scenario
def unmap_refuses_vaddr_and_honours_all():
    chip = Vfio()
    chip.map(buffer(2), X)
    chip.map(buffer(), 2**40)
    with refused(chip, EINVAL, "unmap-flags", "flags=0x4"):
        chip.unmap(X, 2 * PAGE, UNMAP_VADDR)
    chip.assert_mapped(3)
    assert chip.unmap(0, 0, UNMAP_ALL) == 3 * PAGE
    chip.assert_mapped(0)


@scenario
def pages_outlast_the_container_until_the_group_leaves():
    chip, other = Vfio(0), Vfio(1)
    memory = buffer(3, b"held")
    chip.map(memory, X)
    memory.close()
    os.close(chip.container)
    ioctl(chip.fd, tpu_function.RESET)  # a call on this device waits for the close
    assert chip.reads(X, b"held")
    other.assert_charged(3)  # the two share a quota
    chip.detach()
    other.assert_charged(0)


@scenario
def detaching_forgets_the_mappings():
    chip = Vfio()
    chip.map(buffer(3), X)
    chip.detach()
    chip.attach()
    chip.assert_mapped(0)
    chip.map(buffer(text=b"second"), X)
    assert chip.reads(X, b"second")


@scenario
def a_huge_interrupt_count_is_refused():
    chip = Vfio()
    flags = tpu_function.DATA_EVENTFD | tpu_function.ACTION_TRIGGER
    for start, count in ((0, 0x1000_0000), (0, 0xFFFF_FFFF), (1, 0xFFFF_FFFF)):
        header = struct.pack("5I", 0xFFFF_FFFF, flags, tpu_function.MSIX, start, count)
        with refused(chip, EINVAL, "irq-vectors", f"count={count:#x}"):
            ioctl(chip.fd, tpu_function.SET_IRQS, header)


@scenario
def a_read_is_capped_and_gives_its_true_count():
    chip = Vfio()
    five_mib_from_the_end = chip.bar2 + chip.bar2_size - (5 << 20)
    assert len(os.pread(chip.fd, 1 << 30, five_mib_from_the_end)) == 1 << 20
    last_word = chip.bar2 + chip.bar2_size - 8
    assert os.pwrite(chip.fd, b"the last and more", last_word) == 8
    assert os.pread(chip.fd, PAGE, last_word) == b"the last"


@scenario
def writes_and_mappings_keep_to_the_windows():
    chip = Vfio()
    config = os.pread(chip.fd, 256, CONFIG)
    for offset in (0, 6, *range(8, 256, 4)):
        with refused(chip, EPERM, "gate.read-only"):
            os.pwrite(chip.fd, b"\xff" * 4, CONFIG + offset)
    assert os.pread(chip.fd, 256, CONFIG) == config

    hidden = chip.bar2 + CHIP_MEMORY + HIDDEN_PAGE
    for offset in (hidden, hidden - 4):
        with refused(chip, EPERM, "hidden-page"):
            os.pwrite(chip.fd, b"trespass", offset)
    with refused(chip, EPERM, "hidden-page"):
        mmap.mmap(chip.fd, PAGE, offset=hidden)
    with refused(chip, EINVAL, "gate.no-window", hex(chips.ROM)):
        mmap.mmap(chip.fd, PAGE, prot=mmap.PROT_READ, offset=chips.ROM)

    os.pwrite(chip.fd, b"okay", hidden - 8)
    seen = buffer(text=CANARY * 16)
    chip.map(seen, X)
    assert chip.transfer(X, 16, FROM_CHIP, HIDDEN_PAGE - 8) == 0
    assert seen[:16] == b"okay" + bytes(12)


@scenario
def quotas_bound_bytes_and_mappings():
    either.exceed_the_quotas(Vfio())


@scenario
def read_only_memory_maps_for_reading_alone():
    chip = Vfio()
    memory = buffer(text=b"constant")
    protect(memory, 0, mmap.PROT_READ)
    with refused(chip, EFAULT, "gate.bad-address", "is read-only"):
        chip.map(memory, X)
    chip.map(memory, X, chips.DMA_READ)
    assert chip.reads(X, b"constant")
    chip.memory[:8] = b"scribble"
    assert chip.transfer(X, 8, FROM_CHIP) == EFAULT
    assert memory[:8] == b"constant"


@scenario
def queries_are_answered():
    chip = Vfio()
    before = chip.journal().ioctls
    assert ioctl(chip.container, chips.GET_API_VERSION) == 0
    viable_and_attached = 3
    assert struct.unpack("4xI", query(chip.group, chips.GET_STATUS, 8)) == (viable_and_attached,)
    assert struct.unpack("8xQ", query(chip.container, chips.IOMMU_GET_INFO, 16))[0] & PAGE
    assert ioctl(chip.container, chips.CHECK_EXTENSION, tpu_function.TYPE1V2_IOMMU) == 1
    assert ioctl(chip.container, chips.CHECK_EXTENSION, 999) == 0
    assert chip.journal().ioctls - before == 5


@scenario
def racing_threads_leave_gate_and_driver_agreed():
    either.race_on_one_range(Vfio(), EEXIST)


@scenario
def the_group_opens_again_after_its_user_exits():
    Child(lambda: Vfio().map(buffer(), X)).join()
    chip = Vfio()
    chip.assert_mapped(0)
    chip.detach()
    assert struct.unpack("4xI", query(chip.group, chips.GET_STATUS, 8)) == (1,)


@scenario
def a_large_argsz_brings_capabilities_back():
    chip = Vfio()
    msix_bar, msix_mappable = 4, 3
    needed = struct.unpack_from("I", query(chip.fd, tpu_function.GET_REGION_INFO, 32, msix_bar))[0]
    assert needed > 32
    for argsz in (needed, 1024, 1 << 16):
        info = query(chip.fd, tpu_function.GET_REGION_INFO, argsz, msix_bar)
        given_back, cap_offset = struct.unpack_from("I8xI", info)
        assert (given_back, cap_offset) == (argsz, 32)
        assert struct.unpack_from("H", info, cap_offset) == (msix_mappable,)
        info = query(chip.fd, chips.DEVICE_GET_INFO, argsz)
        assert struct.unpack_from("4I", info) == (argsz, 3, 9, 5)


@scenario
def an_argsz_of_16_gets_16_bytes():
    assert struct.unpack("4I", query(Vfio().fd, chips.DEVICE_GET_INFO, 16)) == (16, 3, 9, 5)


@scenario
def two_containers_map_the_same_iova():
    first, second = Vfio(0), Vfio(1)
    assert second.name.split(b":")[1] != b"00"
    first.map(buffer(text=b"first"), X)
    second.map(buffer(text=b"second"), X)
    assert first.reads(X, b"first") and second.reads(X, b"second")
    assert second.unmap(X, PAGE) == PAGE
    assert second.transfer(X, 1, TO_CHIP) == EFAULT
    assert first.reads(X, b"first")
    first.assert_mapped(1)


@scenario
def a_device_name_ends_at_its_nul():
    chip, other = Vfio(0), Vfio(1)
    request = tpu_function.GET_DEVICE_FD
    assert ioctl(chip.group, request, chip.name + b"\0 and more") > 0

    memory, start = buffer(2), PAGE - len(chip.name) - 1
    memory[start : PAGE - 1] = chip.name
    name = chips.address_of(memory) + start
    memory.resize(PAGE)  # nothing follows the NUL
    assert ioctl(chip.group, request, name) > 0

    for name in (chip.name + b" and more", other.name):
        with refused(chip, ENODEV, "gate.other-device", name.decode()):
            ioctl(chip.group, request, name + b"\0")


@scenario
def a_bad_mmap_fails_at_once():
    chip = Vfio()
    past_the_end, absent_bar = chip.bar2 + chip.bar2_size - PAGE, 1 << 40
    for offset in (past_the_end, absent_bar):
        assert errno_of(mmap.mmap, chip.fd, 2 * PAGE, offset=offset) == EINVAL


@scenario
def a_mapping_keeps_to_its_range():
    chip = Vfio()
    either.map_one_page_of_a_window(chip, chip.bar2 + CHIP_MEMORY)


@scenario
def the_chip_sees_the_parents_writes_after_a_fork():
    either.write_after_a_fork(Vfio())
