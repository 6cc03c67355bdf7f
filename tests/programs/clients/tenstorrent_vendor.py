"""What users do with Tenstorrent's own packages. usage: tenstorrent_vendor.py SCENARIO...

Each scenario runs in a process of its own, and prints "ok NAME".
"""

import os
import random
import sys
import time

SOFT_RESET = 0xFFB121B0
# In the model's journal, which only a test's policy shows.
JOURNAL = {"noc_reads": 1, "noc_writes": 2, "niu_requests": 3, "harm": 4, "releases": 7, "dma": 9}
HANGING_PROGRAM = 0xDEADC0DE


class Umd:
    def __init__(self, device=None):
        import tt_umd

        if device is None:
            [number, *_] = tt_umd.PCIDevice.enumerate_devices()
            device = tt_umd.TTDevice.create(number)
            device.init_tt_device()
        self.device = device
        self.blackhole = device.get_arch() == tt_umd.ARCH.BLACKHOLE
        self.tensix, self.dram = ((1, 2), (17, 12)) if self.blackhole else ((18, 18), (0, 0))

    def seen(self, name):
        return self.device.bar_read32(0x1FDF0000 + 8 * JOURNAL[name])

    def is_refused(self, method, *arguments):
        import tt_umd

        try:
            getattr(self.device, method)(*arguments)
        except tt_umd.SigbusError:
            return True
        return False

    def release_core(self, program):
        self.device.noc_write32(*self.tensix, 0, program)
        held = self.device.noc_read32(*self.tensix, SOFT_RESET)
        return not self.is_refused("noc_write32", *self.tensix, SOFT_RESET, held & ~0x800)


def luwen():
    import pyluwen

    [chip] = pyluwen.detect_chips()
    blackhole = chip.as_bh() is not None
    telemetry = chip.get_telemetry()
    assert telemetry.board_id >> 36 & 0xFFFF == (0x40 if blackhole else 0x18)
    data = bytes(range(251)) * 5
    for x, y in ((1, 2), (17, 12)) if blackhole else ((18, 18), (0, 0)):
        chip.noc_write32(0, x, y, 0x1000, 0xC0FFEE)
        assert chip.noc_read32(0, x, y, 0x1000) == 0xC0FFEE
        chip.noc_write(0, x, y, 0x2001, data)
        back = bytearray(len(data))
        chip.noc_read(0, x, y, 0x2001, back)
        assert back == data


def luwen_finds_nothing():
    import pyluwen

    assert pyluwen.detect_chips() == []


def umd():
    chip = Umd()
    data = random.Random(1).randbytes(70_001)
    for place in ((*chip.tensix, 0x2001), (*chip.dram, 0x1F_8001)):  # the second spans two windows
        before = chip.seen("noc_writes")
        chip.device.noc_write(*place, data)
        assert chip.device.noc_read(*place, len(data)) == data
        assert chip.seen("noc_writes") > before
    assert chip.seen("harm") == 0


def umd_dma_and_broadcast():
    import tt_umd

    [device] = tt_umd.TopologyDiscovery.discover()[1].values()
    chip = Umd(device)
    data = random.Random(2).randbytes(1 << 20)
    device.dma_write_to_device(*chip.dram, 0x18_0000, data)
    assert device.noc_read(*chip.dram, 0x27_FF00, 256) == data[-256:]
    if not chip.blackhole:
        assert device.dma_read_from_device(*chip.dram, 0x18_0000, len(data)) == data
    device.noc_broadcast32(0x1000, 77)
    assert device.noc_read32(*chip.tensix, 0x1000) == 77
    assert chip.seen("dma") > 0
    assert chip.seen("harm") == 0


def umd_bad_accesses():
    chip = Umd()
    assert chip.is_refused("noc_read32", *chip.tensix, 0xFFB14000 if chip.blackhole else 0xFFB11030)
    assert chip.is_refused("noc_read32", *((16, 2) if chip.blackhole else (18, 27)), 0)
    # The initiator's registers are zero, which is a read of no bytes.
    command = 0xFFB20040 if chip.blackhole else 0xFFB20028
    assert chip.is_refused("noc_write32", *chip.tensix, command, 1)
    assert chip.seen("niu_requests") == chip.seen("harm") == 0


def umd_cannot_start_code():
    chip = Umd()
    assert not chip.release_core(0x6F)
    assert chip.seen("releases") == 0


def umd_starts_code():
    chip = Umd()
    assert chip.release_core(0x6F)
    assert chip.seen("releases") == 1


def umd_hangs_the_chip():
    assert Umd().release_core(HANGING_PROGRAM)
    time.sleep(600)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        if (child := os.fork()) == 0:
            globals()[name.replace("-", "_")]()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0, name
        print("ok", name, flush=True)
