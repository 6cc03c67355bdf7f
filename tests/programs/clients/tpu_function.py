"""Uses one of the test VM's TPU functions through VFIO. usage: tpu_function.py ADDRESS"""

import fcntl
import mmap
import os
import struct
import sys

SET_IOMMU, SET_CONTAINER, GET_DEVICE_FD = 0x3B66, 0x3B68, 0x3B6A
GET_REGION_INFO, GET_IRQ_INFO, SET_IRQS, RESET = 0x3B6C, 0x3B6D, 0x3B6E, 0x3B6F
TYPE1V2_IOMMU = 3
INTX, MSI, MSIX = range(3)
DATA_NONE, DATA_EVENTFD, ACTION_TRIGGER = 0x01, 0x04, 0x20


def open_device(address):
    number = os.path.basename(os.readlink(f"/sys/bus/pci/devices/{address}/iommu_group"))
    container = os.open("/dev/vfio/vfio", os.O_RDWR)
    group = os.open(f"/dev/vfio/{number}", os.O_RDWR)
    fcntl.ioctl(group, SET_CONTAINER, struct.pack("i", container))
    fcntl.ioctl(container, SET_IOMMU, TYPE1V2_IOMMU)
    return fcntl.ioctl(group, GET_DEVICE_FD, bytearray(address.encode() + b"\0"))


def region(device, index):
    """Its size and its offset in the file."""
    info = fcntl.ioctl(device, GET_REGION_INFO, struct.pack("4I16x", 32, 0, index, 0))
    return struct.unpack("16x2Q", info)


def vector_count(device, index):
    info = fcntl.ioctl(device, GET_IRQ_INFO, struct.pack("4I", 16, 0, index, 0))
    return struct.unpack("12xI", info)[0]


def set_msix(device, data_type, start, count, events=()):
    header = (20 + 4 * len(events), data_type | ACTION_TRIGGER, MSIX, start, count)
    fcntl.ioctl(device, SET_IRQS, struct.pack(f"5I{len(events)}i", *header, *events))


def main(address):
    device = open_device(address)
    print("bars", *(region(device, index)[0] for index in range(6)))
    print("vectors", *(vector_count(device, index) for index in (INTX, MSI, MSIX)))

    size, offset = region(device, 2)
    bar = mmap.mmap(device, size, offset=offset)
    bar[:8] = b"by-store"
    os.pwrite(device, b"by-write", offset + size - 8)
    fcntl.ioctl(device, RESET)
    print("kept", os.pread(device, 8, offset).decode(), bar[-8:].decode())

    events = [os.eventfd(0, os.EFD_NONBLOCK) for _ in range(vector_count(device, MSIX))]
    set_msix(device, DATA_EVENTFD, 0, len(events), events)
    set_msix(device, DATA_NONE, len(events) - 1, 1)
    print("fired", os.eventfd_read(events[-1]))


if __name__ == "__main__":
    main(sys.argv[1])
