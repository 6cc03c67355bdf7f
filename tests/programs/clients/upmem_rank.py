"""Drives an UPMEM rank as the vendor's SDK does in its safe mode: libudev, then raw ioctls."""

import ctypes
import fcntl
import os
import struct

WRITE_TO_RANK, READ_FROM_RANK, COMMIT_COMMANDS = 0x40086400, 0x40086401, 0x40086402
UPDATE_COMMANDS, DEBUG_MODE, SLICE_INFO = 0x80086403, 0x40086404, 0x40086405

CIS = DPUS = range(8)
SLOTS = range(64)  # dpu * 8 + ci
MRAM_SIZE = 64 << 20
COMMANDS = struct.Struct("8Q")
ATTRIBUTES = (
    *("dpu_chip_id", "nb_ci", "nb_dpus_per_ci", "mram_size", "capabilities"),
    *("fck_frequency", "clock_division", "rank_index", "byte_order"),
)

RESET_OVER_8, RESET_OVER_2 = 0x01FF00000000FF00, 0x01FF00000000FF08
BIT_ORDER_PROBE, BIT_ORDER, IDENTITY = 0x0100000000000000, 0x0100E4E4E4E40000, 0x01FF000000000000
STRAIGHT_WIRING = 0x0F884422
# Structures.
PLAIN, ADDRESSING = 0x1100000000000000, 0x1100000000000002
INJECTING, DMA_CONTROL = 0x110000000002003F, 0x1100000002FF003F
# Frames that lack their run bit.
BOOT, CLEAR_RUN = 0x3398200000E37D00, 0x3398200000E37C00
RUNNING, FAULTED = 0x84, 0x80

# By chip id: threads, run bits, and words of WRAM.
CHIPS = {4: (24, 64, 16384), 68: (16, 16, 15872)}
# By clock: DMA control registers 24, E5, E6 and FC.
CLOCKED = {700: (0x59, 0x11, 0x09, 0x36), 800: (0x89, 0x14, 0x0A, 0x3E)}
WAVEFORMS = bytes.fromhex("00390101 33390103 31000203 31000102 31080204 33390103 31390304 3C3E0103")
# Where each bit of a WRAM index goes. For a write, those from 64 are the structure's.
WRAM_WRITE_BITS = (38, 39, 55, 40, 41, 96, 95, 94, 93, 92, *range(80, 86))
WRAM_READ_BITS = (6, 7, 0, 1, 2, 3, 39, 38, 37, 36, *range(24, 30))
# The same for a DMA control register's number, and then its value.
REGISTER_BITS = tuple(start + bit for start in (8, 0, 24, 16) for bit in range(4))


def list_ranks():
    """The node and attributes of each rank that libudev finds."""
    udev = ctypes.CDLL("libudev.so.1")

    def call(name, *arguments, gives=ctypes.c_void_p):
        function = getattr(udev, f"udev_{name}")
        function.restype = gives
        return function(*(ctypes.c_void_p(a) if isinstance(a, int) else a for a in arguments))

    def text(name, *arguments):
        value = call(name, *arguments, gives=ctypes.c_char_p)
        return value and value.decode()

    context = call("new")
    search = call("enumerate_new", context)
    call("enumerate_add_match_subsystem", search, b"dpu_rank")
    call("enumerate_scan_devices", search)
    ranks = {}
    entry = call("enumerate_get_list_entry", search)
    while entry:
        device = call("device_new_from_syspath", context, call("list_entry_get_name", entry))
        ranks[text("device_get_devnode", device)] = {
            name: text("device_get_sysattr_value", device, name.encode()) for name in ATTRIBUTES
        }
        entry = call("list_entry_get_next", entry)
    return ranks


def scatter(index, bits):
    return sum(1 << to for bit, to in enumerate(bits) if index >> bit & 1)


def address_of(buffer):
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


def matrix(addresses, offset, size):
    return struct.pack("64Q2I", *(addresses.get(slot, 0) for slot in SLOTS), offset, size)


def slice_info(enabled):
    return b"".join(struct.pack("60xI?7x", mask, mask == 0xFF) for mask in enabled)


class Rank:
    """Each command goes to all eight control interfaces, and each answer is checked."""

    def __init__(self, node="/dev/dpu_rank0", ioctl=None):
        if ioctl is None:
            self.fd = os.open(node, os.O_RDWR)
        self.send_ioctl = ioctl or (lambda request, data: fcntl.ioctl(self.fd, request, data))
        self.calls = 0
        self.structure = self.colour = self.selected = self.host_slots = None

    def close(self):
        os.close(self.fd)

    def ioctl(self, request, argument):
        self.calls += 1
        return self.send_ioctl(request, argument)

    def commit(self, words):
        self.ioctl(COMMIT_COMMANDS, COMMANDS.pack(*words))

    def update(self):
        return COMMANDS.unpack(self.ioctl(UPDATE_COMMANDS, bytes(COMMANDS.size)))

    def send(self, words):
        """Takes one word or eight, and gives the eight answers."""
        self.commit([words] * 8 if isinstance(words, int) else words)
        results = self.update()
        assert self.update() == results
        assert {result >> 32 for result in results} == {self.colour << 16 | 0xFF}, results
        self.colour ^= 0xFF
        return [result & 0xFFFFFFFF for result in results]

    def run(self, structure, frames):
        if structure != self.structure:
            self.send(structure)
            self.structure = structure
        return self.send(frames)

    def soft_reset(self, word):
        self.commit([word] * 8)
        for _ in range(20):
            self.update()
        self.colour = self.selected = 0

    def set(self, opcode):
        self.run(PLAIN, 0x330000000002FF00 | opcode)

    def get(self, opcode):
        return [answer & 0xFF for answer in self.run(PLAIN, 0x3300000000000200 | opcode)]

    def select_all(self):
        if self.selected != 0xFF:
            self.set(0x08)
        self.selected = 0xFF

    def select(self, dpu):
        self.run(ADDRESSING, 0x3300000002FF000A | dpu << 8)
        self.selected = 1 << dpu

    def change_run_bit(self, frame, bit):
        self.run(INJECTING, frame | (bit & 0xF) << 4 | bit >> 4)

    def write_registers(self, registers, flush=True):
        """Of DMA control. A value is one number, or one for each control interface."""
        for register, values in registers.items():
            frames = [
                0x33A7206060606060 | scatter(value << 8 | register, REGISTER_BITS)
                for value in ([values] * 8 if isinstance(values, int) else values)
            ]
            self.run(DMA_CONTROL, frames)
        if flush:
            self.run(DMA_CONTROL, 0x33A6000000000000)

    def allocate(self, attributes):
        chip_id = int(attributes["dpu_chip_id"])
        self.threads, run_bits, self.wram_words = CHIPS[chip_id]
        self.soft_reset(RESET_OVER_8)
        assert self.send(BIT_ORDER_PROBE) == [STRAIGHT_WIRING] * 8
        self.send(BIT_ORDER)
        self.soft_reset(RESET_OVER_2)
        self.send(BIT_ORDER)
        assert self.send(IDENTITY) == [chip_id] * 8
        self.send(0x01FF000000FF0007)  # the thermal threshold
        self.set_carousel()
        self.repair()
        self.set_dram_timing(*CLOCKED[int(attributes["fck_frequency"])])
        self.clear_faults(run_bits)
        self.set_modes()
        self.write_iram(range(1, 8))
        for thread in range(self.threads):
            self.change_run_bit(BOOT, thread)
        assert self.get(RUNNING) == [0] * 8
        self.switch_rank(to_dpus=False)
        self.select_all()
        self.run(ADDRESSING, 0x3300000002FF000C)  # all join group 0
        self.ioctl(SLICE_INFO, slice_info([0xFF] * 8))
        return self

    def set_carousel(self):
        self.select_all()
        self.send(0x01FF000000FFFF06)
        self.run(ADDRESSING, 0x3300000002FF0604)
        self.run(ADDRESSING, 0x3300000002FF0305)
        self.set(0x07)
        self.send(0x01FF0000FF000006)
        self.send(0x01FF0000FF00FF03)
        self.run(0x11000000020000BF, 0x33F6000000000006)
        self.set(0xF7)

    def repair(self):
        """Tells each DPU that its IRAM and WRAM have no defects."""
        for dpu in DPUS:
            self.select(dpu)
            for frame in (0x330002FFFF91FF90, 0x330002FFFF93FF92, 0x330002FF40960097):
                self.run(0x110000000000000A, frame)
            self.run(0x110002FF00A5017F, 0x3300000000000100)
        for dpu in DPUS:
            self.select(dpu)
            for bank in range(4):
                for index, value in enumerate((0, 0x0F0F, 0x0F0F, 0x0F0F, 0x0F0F, 0x0200)):
                    self.run(DMA_CONTROL, 0x33A7406060606060 | value << 16 | index << 8 | bank * 4)
                self.write_registers({})

    def set_dram_timing(self, r24, re5, re6, rfc):
        self.select_all()
        self.write_registers({**dict(enumerate((0x40, 0x26, 0x3B, 0x1F, r24, 1), 0x20)), 0x30: 7})
        self.write_registers(dict(enumerate((0xE4, 0xE4, 0xE4, 0xE4, 0), 0x10)))
        timing = (*WAVEFORMS, 9, 3, 3, 11, 2, re5, re6, 2, 1, 1, 1, 1, 2)
        refresh = {0xFC: rfc, 0xFD: 1, 0xFE: 6}
        self.write_registers(dict(enumerate(timing, 0xC0)) | refresh, flush=False)
        for dpu in (4, 5, 6, 7, 0, 1, 2, 3):
            self.select(dpu)
            self.write_registers({0x83: 1})

    def clear_faults(self, run_bits):
        self.select_all()
        self.get(0x9C)
        self.set(0xB6)
        self.set(0xB2)
        self.get(0x82)
        self.get(0xF4)
        self.set(0x86)
        assert self.get(0xB0) == [0] * 8
        for bit in range(run_bits):
            self.change_run_bit(CLEAR_RUN, bit)

    def set_modes(self):
        """Of the program counter and the stack."""
        self.run(0x11000002FF0000BF, 0x33A4000000000004)
        for dpu in DPUS:
            self.select(dpu)
            assert self.get(0x16) == [4] * 8
        self.select_all()
        self.get(0xF2)
        assert self.get(0xF2) == [0xFF] * 8

    def write_mux(self, sides):
        self.write_registers({0x80: sides, 0x81: 0, 0x82: sides, 0x84: sides})
        self.write_registers({0xFF: 2})

    def check_mux(self, sides):
        assert [status & 0x7B for status in self.get(0x10)] == [3 * side for side in sides]

    def switch_rank(self, to_dpus):
        sides = [int(to_dpus)] * 8
        self.select_all()
        self.write_mux(sides)
        for dpu in DPUS:
            self.select(dpu)
            self.check_mux(sides)
        self.host_slots = set() if to_dpus else set(SLOTS)

    def give_to_host(self, slots):
        """A write drives a whole row, so the row's other banks go to their DPUs."""
        if set(slots) == self.host_slots:
            return
        if len(slots) == len(SLOTS):
            self.switch_rank(to_dpus=False)
            return
        for pair in {slot // 16 for slot in slots}:
            cis = {slot % 8 for slot in slots if slot // 16 == pair}
            sides = [int(ci not in cis) for ci in CIS]
            for dpu in (2 * pair, 2 * pair + 1):
                self.select(dpu)
                self.write_mux(sides)
                self.check_mux(sides)
        self.host_slots = set(slots)

    def transfer(self, request, addresses, offset, size):
        self.give_to_host(addresses)
        self.ioctl(request, matrix(addresses, offset, size))

    def write_mram(self, offset, buffers):
        """`buffers` has a bytearray for each slot to write."""
        [size] = set(map(len, buffers.values()))
        self.transfer(WRITE_TO_RANK, {s: address_of(b) for s, b in buffers.items()}, offset, size)

    def read_mram(self, offset, size, slots=SLOTS):
        buffers = {slot: bytearray(b"\xee") * size for slot in slots}
        self.transfer(READ_FROM_RANK, {s: address_of(b) for s, b in buffers.items()}, offset, size)
        return buffers

    def check_written(self, answers):
        assert [answer & 0xFF for answer in answers] == [self.selected] * 8

    def write_iram(self, instructions):
        for index, instruction in enumerate(instructions):
            structure = 0x11000002470000FF | (index >> 8) << 16
            self.check_written(self.run(structure, 0x33 << 56 | (index & 0xFF) << 48 | instruction))

    def read_iram(self, index):
        frames = [0x3300000002400000 | byte << 16 | index for byte in range(6)]
        columns = zip(*(self.run(0x1100000000000003, frame) for frame in frames), strict=True)
        return [int.from_bytes(bytes(b & 0xFF for b in column), "little") for column in columns]

    def write_wram(self, index, values):
        """One word of the selected DPUs, with a value for each control interface."""
        structure, frame = divmod(scatter(index, WRAM_WRITE_BITS), 1 << 64)
        frames = [0x33607C0000000000 | frame | value for value in values]
        self.check_written(self.run(0x11009944000003FF | structure, frames))

    def read_wram(self, index):
        return self.run(INJECTING, 0x3399440000637000 | scatter(index, WRAM_READ_BITS))

    def launch(self):
        """Boots thread 0 of each DPU, and gives the running and faulted masks."""
        self.switch_rank(to_dpus=True)
        self.select_all()
        self.change_run_bit(BOOT, 0)
        return self.get(RUNNING), self.get(FAULTED)


def allocate(number=0):
    node = f"/dev/dpu_rank{number}"
    return Rank(node).allocate(list_ranks()[node])
