"""The table of TPU cases that every frontend must answer alike.

`tpu_cases.py CHIP FRONTEND` runs it in a sandbox, and prints each case's errno and whether the
model saw it.
"""

import json
import sys
from collections import namedtuple
from errno import EBADF, EBUSY, EFAULT, EINVAL, ENOENT, ENOSYS, EPERM

import tpu
from tpu import BAR2, PAGE, words

# `rule` is the rule that refuses the case, or None if it is for the driver to answer.
Case = namedtuple("Case", "name call errno rule", defaults=(0, None))


def interrupt_sources(chip):
    """Worked out from the driver's tables, not read from the policy."""
    sources = [0x90000 + 0x20000 * k for k in range(21)] + [0x4720000, 0x4720018]
    for block, count in ((0x19B0000, 5), (0x1AB0000, 5), (0x1BB0000, 4)):
        sources += [block + 8 * k for k in range(count)]
    if chip == "tpu-v4":
        sources += [b + k for b in range(0x15B0000, 0x19B0000, 0x100000) for k in (0, 8)]
    assert len(sources) == {"tpu-v4": 45, "tpu-v4lite": 37}[chip]
    return sources


def register(vector, bar, offset, event=None):
    return lambda t: t.register_interrupt(vector, event or t.event, bar, offset)


def ioctl(request, argument=0):
    return lambda t: t.frontend.ioctl(request, argument)


def map_buffer(size, device, table=0, skew=0):
    return lambda t: t.map_buffer(t.host + skew, size, device, table)


def unmap_buffer(size, device, table=0):
    return lambda t: t.unmap_buffer(size, device, table)


def store(offset):
    return lambda t: t.frontend.write(t.frontend.map(offset, PAGE, write=True), 0, b"x")


def interrupt_cases(chip):
    sources = interrupt_sources(chip)
    size = len(sources)
    strays = {s + step for s in sources for step in (-8, 1, 4, 8)}
    strays |= {sources[0] + 2**32, *interrupt_sources("tpu-v4")}
    for offset in sorted(strays - set(sources)):
        yield Case(f"offset {offset:#x}", register(0, 2, offset), EINVAL, "interrupt-registers")
    for offset in sources:
        for bar in (0, 2 + 2**32):
            call = register(0, bar, offset)
            yield Case(f"bar {bar} offset {offset:#x}", call, EINVAL, "interrupt-registers")
    for vector in (size, 127, 2**32):
        yield Case(f"vector {vector}", register(vector, 2, 0x90000), EINVAL, "interrupt-vectors")
    yield Case("closed eventfd", register(0, 2, 0x90000, 999), EBADF, "gate.bad-descriptor")
    call = lambda t: t.register_interrupt(0, t.frontend.fd, 2, 0x90000)  # noqa: E731
    yield Case("not an eventfd", call, EINVAL, "gate.bad-descriptor")
    for vector, offset in enumerate(sources):
        yield Case(f"listed {offset:#x}", register(vector, 2, offset))
    yield Case("taken", register(0, 2, 0x90000), EINVAL)
    yield Case("unregister", ioctl(tpu.UNREGISTER_INTERRUPT, size - 1))
    call = ioctl(tpu.UNREGISTER_INTERRUPT, size)
    yield Case("unregister past the table", call, EINVAL, "unregister-vectors")


def dma_cases():
    yield Case("map in table 1", map_buffer(PAGE, 0, table=1), EFAULT, "page-table")
    yield Case("map unaligned", map_buffer(PAGE, 0, skew=8), EINVAL, "host-address-alignment")
    yield Case("map at an odd place", map_buffer(PAGE, 1), EINVAL, "device-address-alignment")
    yield Case("map part of a page", map_buffer(8, 0), EINVAL, "size-alignment")
    yield Case("map nothing", map_buffer(0, 0), EINVAL, "buffer-size")
    yield Case("map past the table", map_buffer(PAGE, 2**38), EINVAL, "device-range")
    yield Case("map and wrap", map_buffer(2 * PAGE, 2**64 - PAGE), EINVAL, "device-range")
    yield Case("map no memory", map_buffer(PAGE, 0, skew=2**62), EFAULT, "gate.bad-address")
    yield Case("null argument", ioctl(tpu.MAP_BUFFER), EFAULT, "gate.bad-address")
    yield Case("map", map_buffer(2 * PAGE, 0))
    yield Case("map again", map_buffer(PAGE, PAGE), EBUSY)
    yield Case("unmap in table 1", unmap_buffer(PAGE, 0, table=1), EFAULT, "page-table")
    yield Case("unmap over a hole", unmap_buffer(3 * PAGE, 0), ENOENT, "gate.not-mapped")
    yield Case("unmap a part", unmap_buffer(PAGE, PAGE))
    yield Case("wrong reset", ioctl(tpu.RESET, 3), EINVAL, "reset-type")
    yield Case("reset", ioctl(tpu.RESET, 1))
    yield Case("map after reset", map_buffer(PAGE, 0))


def request_cases():
    for request, errno, rule in (
        (0x4010DC01, ENOSYS, "legacy-interrupts"),
        (0x4008DC02, ENOSYS, "legacy-interrupts"),
        (0x8008DC04, ENOSYS, "page-table-queries"),
        (0xC020DC05, ENOSYS, "page-table-queries"),
        (0xC020DC06, ENOSYS, "page-table-queries"),
        (0x4020DC07, ENOSYS, "partition-page-table"),
        (0x4018DC0D, EINVAL, "dma-buf"),
        (0x40087F01, EINVAL, "gate.unknown-ioctl"),
        (0x4010DC08, EINVAL, "gate.unknown-ioctl"),
    ):
        yield Case(f"request {request:#x}", ioctl(request, words(0, 0, 0, 0)), errno, rule)
    yield Case("clear counts", ioctl(tpu.CLEAR_INTERRUPT_COUNTS))


def window_cases(frontend):
    # The library maps nothing, so there it is the store that is refused, as a pwrite would be.
    errno = EPERM if frontend.startswith("library") else EINVAL
    for name, offset in (("gap", 0x70000), ("source", 0x90000), ("page table", 0x13B0000)):
        yield Case(f"store to {name}", store(BAR2 + offset), errno, "gate.no-window")
    yield Case("store between the BARs", store(0x800_0000), errno, "gate.no-window")
    yield Case("store to BAR0", store(0), EPERM, "gate.read-only")


def all_cases(chip, frontend):
    return [*interrupt_cases(chip), *dma_cases(), *request_cases(), *window_cases(frontend)]


def main(chip, frontend_name):
    import frontends
    import library_frontend

    if frontend_name.startswith("library-"):
        frontend = library_frontend.LibraryFrontend(
            "/dev/accel0", frontend_name.removeprefix("library-")
        )
    else:
        frontend = (frontends.GrpcFrontend if frontend_name == "grpc" else frontends.NodeFrontend)(
            "/dev/accel0"
        )
    device = tpu.Tpu(frontend)
    device.check_dma_and_interrupt()
    device.event = frontend.event()
    _, device.host = frontend.buffer(2 * PAGE)

    results = {}
    for case in all_cases(chip, frontend_name):
        # Over gRPC, each look at the journal is itself a request for pages.
        look = device.maps_seen()
        cost = device.maps_seen() - look
        ioctls, maps = device.ioctls_seen(), device.maps_seen()
        errno = 0
        try:
            case.call(device)
        except OSError as error:
            errno = error.errno
        results[case.name] = [
            errno,
            device.maps_seen() - maps - cost + device.ioctls_seen() - ioctls,
        ]
    assert device.harm() == 0
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
