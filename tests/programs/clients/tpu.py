"""A driver for the TPU model, over either frontend."""

import struct
import time

PAGE = 4096
BAR2 = 0x1000_0000
CHIP_MEMORY = BAR2 + 0xA0_0000

RESET = 0x4008DC00
MAP_BUFFER = 0x4020DC08
UNMAP_BUFFER = 0x4020DC09
CLEAR_INTERRUPT_COUNTS = 0xDC0A
REGISTER_INTERRUPT = 0x4020DC0B
UNREGISTER_INTERRUPT = 0x4008DC0C


def words(*values):
    return struct.pack(f"<{len(values)}Q", *values)


class Tpu:
    def __init__(self, frontend):
        self.frontend = frontend
        self.journal = frontend.map(0, PAGE, write=False)

    def register(self, memory, offset):
        return struct.unpack("<Q", self.frontend.read(memory, offset, 8))[0]

    def ioctls_seen(self):
        return self.register(self.journal, 0x00)

    def maps_seen(self):
        return self.register(self.journal, 0x10)

    def harm(self):
        return self.register(self.journal, 0x18)

    def pages_mapped(self):
        return self.register(self.journal, 0x28)

    def map_buffer(self, host, size, device, table=0):
        self.frontend.ioctl(MAP_BUFFER, words(table, size, host, device))

    def unmap_buffer(self, size, device, table=0):
        self.frontend.ioctl(UNMAP_BUFFER, words(table, size, 0, device))

    def register_interrupt(self, vector, event, bar, offset):
        self.frontend.ioctl(REGISTER_INTERRUPT, words(vector, event, bar, offset))

    def transfer(self, device, length, from_chip, source=0):
        engine = self.frontend.map(BAR2, PAGE, write=True)
        sequence = self.register(engine, 0x28) + 1
        self.frontend.write(engine, 0, words(device, 0, length, from_chip, source))
        self.frontend.write(engine, 0x28, words(sequence))
        deadline = time.monotonic() + 60
        while self.register(engine, 0x30) != sequence:
            assert time.monotonic() < deadline, "the transfer did not finish"
        assert self.register(engine, 0x38) == 0

    def check_dma_and_interrupt(self):
        frontend = self.frontend
        chip = frontend.map(CHIP_MEMORY, 2 * PAGE, write=True)
        buffer, address = frontend.buffer(2 * PAGE)
        event = frontend.event()
        self.map_buffer(address, 2 * PAGE, 0x10_0000)
        self.register_interrupt(0, event, 2, 0x90000)

        frontend.write(buffer, PAGE - 3, b"to the chip")
        self.transfer(0x10_0000, 2 * PAGE, from_chip=0)
        assert frontend.read(chip, PAGE - 3, 11) == b"to the chip"
        frontend.write(chip, 5, b"from the chip")
        self.transfer(0x10_0000, 2 * PAGE, from_chip=1, source=0x90000)
        assert frontend.await_interrupt(event) == 1
        assert frontend.read(buffer, 5, 13) == b"from the chip"
        frontend.ioctl(RESET, 1)
