"""Opens each GPU with tinygrad, and copies through its VRAM. Prints JSON."""

import json
import sys

from tinygrad import Device, dtypes
from tinygrad.device import Buffer

DATA = bytes(range(251)) * 20_000


def opened(name):
    device = Device[name]
    vram = Buffer(name, len(DATA), dtypes.uint8, initial_value=DATA)
    return {
        "interface": type(device.iface).__name__,
        "arch": device.arch,
        "copy engine": device.has_sdma_queue,
        "copied": bytes(vram.as_memoryview()) == DATA,
    }


print(json.dumps([opened(f"AMD:{number}") for number in range(int(sys.argv[1]))]))
