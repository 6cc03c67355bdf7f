"""Scenarios for a sandbox with two sim:tpu-v4 and then a sim:tpu-v4lite."""

import mmap
import os
import select
from errno import EBUSY, EFAULT, EINVAL, ENOENT, EPERM

import library_frontend
import tpu
from tpu import BAR2, PAGE

from tpu_gaps import either
from tpu_gaps.chips import CHIP_MEMORY, TO_CHIP, Gasket, buffer
from tpu_gaps.harness import Child, errno_of, refusals, refused

X = 0x10_0000
SOURCE = 0x9_0000
FIRST_SOURCE = 0x15B_0008  # the one that the driver frees by mistake

SCENARIOS = []
scenario = SCENARIOS.append


class Reader:
    """A read-only open, which the node itself does not offer."""

    def __init__(self):
        ring, read = library_frontend.TRANSPORTS["ring"], 1
        self.platform = library_frontend.receive("platform_connect", None, ring)
        self.device = library_frontend.receive("device_open", self.platform, b"/dev/accel0", read)

    def close(self):
        library_frontend.library().devgate_device_destroy(self.device)


def assert_interrupt_arrives(chip, source, event):
    assert chip.transfer(0, 0, TO_CHIP, source=source) == 0
    assert select.select([event], [], [], 60)[0], "no interrupt came"


@scenario
def reset_forgets_mappings_interrupts_and_charges():
    chip = Gasket()
    chip.map(buffer(3), X)
    chip.register(0, SOURCE)
    chip.reset()
    chip.assert_mapped(0)
    before = chip.journal()
    chip.unregister(0)
    assert chip.journal() == before

    chip.map(buffer(text=b"second"), X)
    assert chip.reads(X, b"second")
    assert_interrupt_arrives(chip, SOURCE, chip.register(0, SOURCE))


@scenario
def unmap_over_a_hole_changes_nothing():
    chip = Gasket()
    chip.map(buffer(text=b"intact"), X)
    with refused(chip, ENOENT, "gate.not-mapped", hex(X)):
        chip.unmap(X, 2 * PAGE)
    assert errno_of(chip.map, buffer(), X) == EBUSY
    assert chip.reads(X, b"intact")
    chip.assert_mapped(1)


@scenario
def unmap_size_is_checked_in_64_bits():
    chip = Gasket()
    chip.map(buffer(2), X)
    with refused(chip, EINVAL, "buffer-size", hex(2**44 + PAGE)):
        chip.unmap(X, 2**44 + PAGE)
    chip.assert_mapped(2)


@scenario
def unmap_at_an_unaligned_address_is_refused():
    chip = Gasket()
    chip.map(buffer(2), X)
    with refused(chip, EINVAL, "device-address-alignment", hex(X + 1)):
        chip.unmap(X + 1, PAGE)
    chip.assert_mapped(2)


@scenario
def closing_a_reader_keeps_mappings_and_owner():
    chip = Gasket()
    chip.map(buffer(text=b"kept"), X)
    resets = chip.journal().resets
    Reader().close()

    def other():
        with refused(chip, EPERM, "gate.owner", "owner="):
            Gasket()

    Child(other).join()
    assert chip.journal().resets == resets
    assert chip.reads(X, b"kept")
    chip.assert_mapped(1)


@scenario
def a_reader_that_came_first_owns_nothing():
    def writer():
        chip = Gasket()
        chip.map(buffer(text=b"owner"), X)
        assert chip.reads(X, b"owner")

    reader = Reader()
    Child(writer).join()
    reader.close()


@scenario
def a_second_writer_is_refused_at_open():
    chip = Gasket()

    def other():
        with refused(chip, EPERM, "gate.owner", "owner="):
            os.open("/dev/accel0", os.O_RDWR)

    Child(other).join()
    os.open("/dev/accel0", os.O_RDWR)  # the owner may


@scenario
def a_refused_writer_may_read_and_gets_a_reset_chip_later():
    (held, hold), (released, release) = os.pipe(), os.pipe()

    def owner():
        chip = Gasket()
        chip.map(buffer(), X)
        os.write(hold, str(chip.journal().resets).encode())
        os.read(released, 1)

    first = Child(owner)
    os.close(hold)
    resets = int(os.read(held, 32))
    try:
        assert errno_of(Gasket) == EPERM
        refusals.append(("gate.owner", EPERM, "owner="))
        Reader().close()
    finally:
        os.write(release, b"!")
        first.join()

    chip = Gasket()
    assert chip.journal().resets > resets
    assert chip.transfer(X, 1, TO_CHIP) == EFAULT
    chip.assert_mapped(0)


@scenario
def a_reset_of_another_type_is_refused():
    chip = Gasket()
    for kind in (0, 3, 2**32 + 1):
        with refused(chip, EINVAL, "reset-type", f"value={kind:#x}"):
            chip.reset(kind)


@scenario
def resets_in_a_loop_are_limited_for_that_chip_alone():
    chip, passed = Gasket(1), 0
    before = chip.journal().resets
    while (errno := errno_of(chip.reset)) == 0 and passed < 20000:
        passed += 1
    assert errno == EBUSY and passed >= 10000, (errno, passed)
    refusals.append(("resets", EBUSY, "limit=10000 in 86400 s"))
    assert chip.journal().resets - before == passed
    Gasket(0).reset()


@scenario
def unregistering_an_unused_vector_stays_in_the_gate():
    chip = Gasket()
    chip.register(0, FIRST_SOURCE)
    before = chip.journal()
    chip.unregister(1)
    assert chip.journal() == before
    assert errno_of(chip.register, 1, FIRST_SOURCE) == EINVAL  # it is still taken

    chip.unregister(0)
    assert chip.journal().last_request == tpu.UNREGISTER_INTERRUPT


@scenario
def vectors_up_to_127_are_the_policys_choice():
    strict, lenient = Gasket(0), Gasket(2)
    for vector, source in ((45, SOURCE), (127, SOURCE + 0x2_0000)):
        with refused(strict, EINVAL, "interrupt-vectors", f"interrupt={vector:#x}"):
            strict.register(vector, source)
        assert_interrupt_arrives(lenient, source, lenient.register(vector, source))


@scenario
def quotas_bound_bytes_and_mappings():
    either.exceed_the_quotas(Gasket())


@scenario
def racing_threads_leave_gate_and_driver_agreed():
    either.race_on_one_range(Gasket(), EBUSY)


@scenario
def a_bad_table_vector_or_register_is_refused():
    chip = Gasket()
    with refused(chip, EFAULT, "page-table"):
        chip.map(buffer(), X, table=1)
    with refused(chip, EINVAL, "interrupt-vectors", "interrupt=0x80"):
        chip.register(128, SOURCE)
    with refused(chip, EINVAL, "interrupt-registers"):
        chip.register(0, SOURCE + 8)


@scenario
def a_bad_mmap_fails_at_once():
    chip = Gasket()
    for offset in (BAR2 + SOURCE, BAR2 + 2**31):
        with refused(chip, EINVAL, "gate.no-window", hex(offset)):
            mmap.mmap(chip.fd, PAGE, offset=offset)
    with refused(chip, EPERM, "gate.read-only"):
        mmap.mmap(chip.fd, PAGE, offset=0)


@scenario
def a_mapping_keeps_to_its_range():
    either.map_one_page_of_a_window(Gasket(), BAR2 + CHIP_MEMORY)


@scenario
def the_chip_sees_the_parents_writes_after_a_fork():
    either.write_after_a_fork(Gasket())
