"""A PCI function with a TPU's IDs and memory behind its BARs, for QEMU's x-pci-proxy-dev.

The proxy carries no interrupts and no translated DMA. The kernel can enable the MSI-X vectors,
but only VFIO's loopback fires them.
"""

import contextlib
import socket
import struct
import threading
from enum import IntEnum

BAR_BYTES = {0: 1 << 20, 2: 16 << 20, 4: 64 << 10}
MSIX_VECTORS = 64
MSIX_BAR = 4
MSIX_PBA_OFFSET = 0x8000

_GOOGLE = 0x1AE0
_SUBSYSTEM = 0x00F2
_ACCELERATOR_CLASS = 0x120000
_REVISION = 1

_PCI_BASE_ADDRESS_0 = 0x10
_PM_CAPABILITY = 0x40
_PM_CTRL = _PM_CAPABILITY + 4
_MSIX_CAPABILITY = 0x50
_D0, _D3HOT = 0, 3

# QEMU's private protocol: a header, then a payload that depends on the command.
_HEADER = struct.Struct("<i4xQ")
_CONFIG_ACCESS = struct.Struct("<IIi")  # Offset, value, size.
_BAR_ACCESS = struct.Struct("<QQI")  # Bus address, value, size.
_RESULT = struct.Struct("<Q")


class _Command(IntEnum):
    # 0 would carry the guest's memory, which the harness keeps QEMU from sending.
    RET = 1
    PCI_CFGWRITE = 2
    PCI_CFGREAD = 3
    BAR_WRITE = 4
    BAR_READ = 5
    SET_IRQFD = 6
    DEVICE_RESET = 7


def _config_space(device_id: int, multifunction: bool) -> tuple[bytes, bytes]:
    """Returns the contents after a reset, and a mask of the bits that can be written."""
    registers = [  # Offset, size, value, writable bits.
        (0x00, 2, _GOOGLE, 0),
        (0x02, 2, device_id, 0),
        (0x04, 2, 0, 0x0006),  # Command: memory decode and bus master.
        (0x06, 2, 0x0010, 0),  # Status: there are capabilities.
        (0x08, 1, _REVISION, 0),
        (0x09, 3, _ACCELERATOR_CLASS, 0),
        (0x0E, 1, 0x80 if multifunction else 0, 0),
        *((_PCI_BASE_ADDRESS_0 + 4 * n, 4, 0, (1 << 32) - size) for n, size in BAR_BYTES.items()),
        (0x2C, 2, _GOOGLE, 0),
        (0x2E, 2, _SUBSYSTEM, 0),
        (0x34, 1, _PM_CAPABILITY, 0),
        (_PM_CAPABILITY, 1, 0x01, 0),
        (_PM_CAPABILITY + 1, 1, _MSIX_CAPABILITY, 0),
        (_PM_CAPABILITY + 2, 2, 3, 0),  # Version.
        # No_Soft_Reset is clear, so the kernel resets by way of D3hot: 20 ms, to an FLR's 100.
        (_PM_CTRL, 2, _D0, 0x0003),
        (_MSIX_CAPABILITY, 1, 0x11, 0),
        (_MSIX_CAPABILITY + 2, 2, MSIX_VECTORS - 1, 0xC000),  # Enable and mask-all.
        (_MSIX_CAPABILITY + 4, 4, MSIX_BAR, 0),
        (_MSIX_CAPABILITY + 8, 4, MSIX_PBA_OFFSET | MSIX_BAR, 0),
    ]
    contents, writable = bytearray(256), bytearray(256)
    for offset, size, value, mask in registers:
        _store(contents, offset, size, value)
        _store(writable, offset, size, mask)
    return bytes(contents), bytes(writable)


class PciFunction:
    """`bars` holds the memory, which a reset keeps.

    `resets` counts every return from D3hot. vfio-pci parks an unused function there, so waking
    it counts too.
    """

    def __init__(self, address: str, device_id: int, multifunction: bool = False) -> None:
        self.address = address
        self.multifunction = multifunction
        self.bars = {index: bytearray(size) for index, size in BAR_BYTES.items()}
        self.resets = 0
        self._config_after_reset, self._writable = _config_space(device_id, multifunction)
        self._config = bytearray(self._config_after_reset)

    def connect(self) -> socket.socket:
        """Returns QEMU's end of a socket. A thread serves the other until that one is closed."""
        own_end, qemu_end = socket.socketpair()
        threading.Thread(target=self._serve, args=[own_end], daemon=True).start()
        return qemu_end

    def _serve(self, channel: socket.socket) -> None:
        # A plain read discards the descriptors that come with SET_IRQFD, which takes no reply.
        with channel, channel.makefile("rb") as stream, contextlib.suppress(ConnectionError):
            while header := stream.read(_HEADER.size):
                command, size = _HEADER.unpack(header)
                if len(payload := stream.read(size)) < size:
                    return
                if command != _Command.SET_IRQFD:
                    result = _RESULT.pack(self._perform(_Command(command), payload))
                    channel.sendall(_HEADER.pack(_Command.RET, len(result)) + result)

    def _perform(self, command: _Command, payload: bytes) -> int:
        match command:
            case _Command.PCI_CFGREAD:
                offset, _, size = _CONFIG_ACCESS.unpack_from(payload)
                return _load(self._config, offset, size)
            case _Command.PCI_CFGWRITE:
                offset, value, size = _CONFIG_ACCESS.unpack_from(payload)
                self._write_config(offset, size, value)
            case _Command.BAR_READ:
                address, _, size = _BAR_ACCESS.unpack_from(payload)
                return _load(*self._decode(address, size), size)
            case _Command.BAR_WRITE:
                address, value, size = _BAR_ACCESS.unpack_from(payload)
                _store(*self._decode(address, size), size, value)
            case _Command.DEVICE_RESET:  # Of the whole machine, as it starts.
                self._config[:] = self._config_after_reset
        return 0

    def _write_config(self, offset: int, size: int, value: int) -> None:
        power_before = self._config[_PM_CTRL]
        writable = _load(self._writable, offset, size)
        kept = _load(self._config, offset, size) & ~writable
        _store(self._config, offset, size, kept | value & writable)
        if (power_before, self._config[_PM_CTRL]) == (_D3HOT, _D0):
            self._config[:] = self._config_after_reset
            self.resets += 1

    def _decode(self, address: int, size: int) -> tuple[bytearray, int]:
        """Returns the memory and offset behind an address. An unclaimed one reads as all ones."""
        for index, memory in self.bars.items():
            offset = address - _load(self._config, _PCI_BASE_ADDRESS_0 + 4 * index, 4)
            if 0 <= offset <= len(memory) - size:
                return memory, offset
        return bytearray(b"\xff" * size), 0


def _load(memory: bytes | bytearray, offset: int, size: int) -> int:
    return int.from_bytes(memory[offset : offset + size], "little")


def _store(memory: bytearray, offset: int, size: int, value: int) -> None:
    memory[offset : offset + size] = value.to_bytes(8, "little")[:size]
