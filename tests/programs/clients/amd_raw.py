"""Scenarios for a sandbox with an AMD GPU. The first argument names one, which prints JSON."""

import ctypes
import errno
import json
import mmap
import os
import signal
import struct
import sys
import threading
import time
from pathlib import Path

import amd_kfd as k
from amd_kfd import GIB, MIB, PAGE, Kfd, Queue, wait_until

KINDS = {"vram": k.VRAM, "gtt": k.GTT, "userptr": k.USERPTR}


def outcome(call, *arguments, **named):
    try:
        call(*arguments, **named)
    except OSError as error:
        return errno.errorcode[error.errno]
    return "ok"


class Child:
    """A forked process that runs a generator, one step for each `next`."""

    def __init__(self, steps):
        (orders, self.orders), (answers, answer) = os.pipe(), os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            os.close(self.orders)
            while os.read(orders, 1):
                os.write(answer, f"{json.dumps(next(steps))}\n".encode())
            os._exit(0)
        os.close(answer)
        self.answers = os.fdopen(answers)

    def __next__(self):
        os.write(self.orders, b"!")
        return json.loads(self.answers.readline())

    def kill(self):
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)


def pause(word):
    """For the test to look at the host."""
    print(word, flush=True)
    sys.stdin.readline()


def start_waiting(kfd, event):
    """A thread that is asleep in WAIT_EVENTS, and the list that gets its result."""
    results = []
    thread = threading.Thread(target=lambda: results.append(kfd.wait(event)))
    thread.start()
    time.sleep(0.05)
    stat = Path(f"/proc/self/task/{thread.native_id}/stat")
    wait_until(lambda: stat.read_text().rpartition(")")[2].split()[0] in "SD", "it to sleep")
    return thread, results


def visible():
    return {
        "nodes": sorted(node.name for node in (k.TOPOLOGY / "nodes").iterdir()),
        "gpus": [[gpu["gpu_id"], gpu["drm_render_minor"]] for gpu in k.gpus()],
        "apertures": Kfd().apertures(),
        "dri": sorted(os.listdir("/dev/dri")),
    }


def name_hidden(gpu_id, minor):
    kfd, hidden = Kfd(), int(gpu_id)
    buffer = kfd.allocate(PAGE, k.GTT)
    return {
        "allocate": outcome(kfd.allocate, PAGE, k.VRAM, gpu_id=hidden),
        "map": outcome(kfd.map_to_gpu, buffer, kfd.gpu_id, hidden),
        "handle": outcome(kfd.call, k.FreeMemory(hidden << 32 | buffer.handle & 0xFFFFFFFF)),
        "mmio": outcome(kfd.way.map, kfd.file, hidden << 46, PAGE),
        "open": outcome(kfd.way.open, f"/dev/dri/renderD{minor}"),
    }


def open_kfd():
    return outcome(os.open, "/dev/kfd", os.O_RDWR)


def divide(kind):
    """Two processes under a quota of 4 GiB of each kind."""
    kind, other = (k.VRAM, k.GTT) if kind == "vram" else (k.GTT, k.VRAM)

    def second_process():
        kfd = Kfd()
        yield [outcome(kfd.allocate, 2 * GIB, each) for each in (kind, other)]
        yield [outcome(kfd.allocate, 2 * GIB, kind)]

    second, kfd = Child(second_process()), Kfd()
    held = kfd.allocate(3 * GIB, kind)
    outcomes = next(second)
    kfd.free(held)
    return [*outcomes, *next(second), outcome(kfd.allocate, PAGE, kind | other)]


def told():
    kfd = Kfd()
    before = kfd.available()
    kfd.allocate(GIB, k.VRAM)
    bank = k.properties(kfd.gpu["folder"] / "mem_banks/0/properties")
    return [bank["size_in_bytes"], before, kfd.available()]


def vram_used():
    """What sysfs says of two GPUs, as two processes allocate on the second, free and end."""
    gpus = k.gpus()

    def used():
        nodes = (f"/sys/class/drm/renderD{gpu['drm_render_minor']}" for gpu in gpus)
        return [Path(node, "device/mem_info_vram_used").read_text() for node in nodes]

    def second_process():
        yield Kfd(gpu=gpus[1]).allocate(GIB, k.VRAM).size

    seen, second, kfd = [used()], Child(second_process()), Kfd(gpu=gpus[1])
    kfd.allocate(GIB, k.GTT)
    assert outcome(kfd.allocate, 1000 * GIB, k.VRAM) == "ENOMEM"
    held = kfd.allocate(PAGE, k.VRAM)
    seen.append(used())
    next(second)
    kfd.free(held)
    seen.append(used())
    second.kill()
    k.wait_until(lambda: used() == seen[0], "the refund")
    return seen


def masks():
    kfd = Kfd()
    queue = Queue(kfd)

    def set_mask(bits):
        mask = ctypes.create_string_buffer(bits.to_bytes(16, "little"), 16)
        kfd.call(k.SetCuMask(queue.id, 128, ctypes.addressof(mask)))
        queue.run_barrier()

    units = kfd.gpu["simd_count"] // kfd.gpu["simd_per_cu"]
    return [units, *(outcome(set_mask, bits) for bits in (2**128 - 1, 1 << 15, 1 << 16))]


def priorities():
    kfd = Kfd()
    queue = Queue(kfd, priority=15)
    queue.run_barrier()
    update = k.UpdateQueue(queue.ring_address, queue.id, PAGE, 100, 15)
    raised = outcome(kfd.call, update)
    queue.run_barrier()
    return raised


def use_up(what):
    """How many it gets, why no more, and whether one that is given back makes room."""
    kfd = Kfd()
    make, destroy = {
        "queues": (lambda: Queue(kfd).id, k.DestroyQueue),
        "buffers": (lambda: kfd.allocate(PAGE, k.GTT).handle, k.FreeMemory),
        "events": (lambda: kfd.call(k.CreateEvent()).event_id, k.DestroyEvent),
    }[what]
    made = [kfd.first_event()] if what == "events" else []
    while (refusal := outcome(lambda: made.append(make()))) == "ok" and len(made) < 20:
        pass
    kfd.call(destroy(made[-1]))
    return [len(made), refusal, outcome(make)]


def pin():
    kfd = Kfd()
    return [outcome(kfd.shared, size, k.USERPTR) for size in (MIB, 4 * MIB)]


def fork_with_save_area():
    """How much more than before a child has in MiB, and whether it has the area at all."""

    def child(address):
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * PAGE // MIB
        yield resident, k.SystemCalls.libc.msync(ctypes.c_uint64(address), PAGE, 0) == 0

    kfd = Kfd()
    before, _ = next(Child(child(0)))
    view, address = kfd.way.own_memory(kfd.file, 177 * MIB)
    view.owner.madvise(mmap.MADV_DONTFORK)
    ctypes.memset(address, 1, view.size)
    kfd.map_to_gpu(kfd.allocate(view.size, k.USERPTR, address))
    after, mapped = next(Child(child(address)))
    return [after - before, mapped]


def open_cards():
    def with_each_mode(path):
        return [outcome(os.open, path, mode) for mode in (os.O_RDWR, os.O_RDONLY)]

    paths = [*Path("/dev/dri").glob("card*"), *Path("/dev/dri/by-path").iterdir()]
    return {
        path.name: [os.minor(path.stat().st_rdev), *with_each_mode(path)]
        for path in paths
        if path.is_char_device()
    }


def many_processes():
    def opener():
        yield open_kfd()

    children = [Child(opener()) for _ in range(3)]
    outcomes = [next(child) for child in children]
    children[0].kill()
    return [*outcomes, open_kfd()]


def free_while_mapped(kind):
    """Under a quota of 8 MiB."""
    kfd, kind, views = Kfd(), KINDS[kind], []

    def churn():
        buffer = kfd.allocate(2 * MIB, kind)
        views.append(kfd.view(buffer))
        assert views[-1].read(0, 8) == bytes(8)
        views[-1].write(0, struct.pack("Q", len(views)))
        kfd.free(buffer)

    def fill():
        while (refusal := outcome(churn)) == "ok" and len(views) < 20:
            pass
        return [len(views), refusal]

    def unmap_all():
        while views:
            views.pop().unmap()

    def heir():
        yield [view.read(0, 1)[0] for view in views]
        yield unmap_all()

    seen = {"mapped": fill()}
    views.pop().unmap()
    seen["one unmapped"] = fill()
    child = Child(heir())
    unmap_all()
    seen["inherited"] = next(child)
    seen["mapped by the child"] = fill()
    next(child)
    seen["all unmapped"] = fill()
    unmap_all()
    for _ in range(20):
        churn()
        unmap_all()
    return seen


def fork():
    kfd = Kfd()
    buffer, queue = kfd.allocate(PAGE, k.GTT), Queue(kfd, k.USERPTR)

    def child():
        seen = {
            "ioctl": outcome(kfd.call, k.GetVersion()),
            "mmap": outcome(kfd.view, buffer),
            "doorbells": outcome(kfd.way.map, kfd.file, 3 << 62 | kfd.gpu_id << 46, 2 * PAGE),
        }
        own = Kfd()
        seen["parent's buffer"] = outcome(own.free, buffer)
        seen["own queue"] = outcome(Queue(own).run_barrier)
        yield seen

    seen = next(Child(child()))
    queue.run_barrier()
    kfd.free(buffer)
    return seen


def reopen():
    """The context belongs to the process, and outlasts its files."""
    kfd = Kfd()
    buffer = kfd.allocate(PAGE, k.GTT)
    os.close(kfd.file)
    kfd.file = kfd.way.open("/dev/kfd")
    return outcome(kfd.free, buffer)


def end_in_wait(how):
    """Under a quota of 4 GiB."""

    def holder():
        kfd = Kfd()
        kfd.allocate(3 * GIB, k.VRAM)
        start_waiting(kfd, kfd.first_event())
        yield
        os.execv("/bin/sleep", ["sleep", "600"])

    child = Child(holder())
    next(child)
    pause("held")
    if how == "exec":
        os.write(child.orders, b"!")
    else:
        child.kill()
    pause("ended")
    kfd = Kfd()
    return [kfd.available(), outcome(kfd.allocate, 4 * GIB, k.VRAM)]


def waits():
    kfd = Kfd()
    event = kfd.first_event()
    seen = {"poll": kfd.wait(event, 0), "timeout": kfd.wait(event, 20)}

    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
    seen["signal"] = outcome(kfd.wait, event)
    signal.setitimer(signal.ITIMER_REAL, 0)

    thread, seen["woken"] = start_waiting(kfd, event)
    seen["meanwhile"] = [outcome(kfd.allocate, PAGE, k.GTT), *seen["woken"]]
    kfd.call(k.SetEvent(event))
    thread.join()
    return seen


def event_pages():
    kfd = Kfd()

    def offer(size):
        return outcome(kfd.call, k.CreateEvent(kfd.map_to_gpu(kfd.allocate(size, k.GTT)).handle))

    return [offer(PAGE), offer(8 * PAGE), offer(8 * PAGE)]


def mmio():
    kfd = Kfd()
    wide = outcome(kfd.allocate, 16 * PAGE, k.MMIO_REMAP)
    offset = kfd.allocate(PAGE, k.MMIO_REMAP).mmap_offset
    long = outcome(kfd.way.map, kfd.file, offset, 2 * PAGE)
    page = kfd.way.map(kfd.file, offset, PAGE)
    page.write(64, b"no register")
    return [wide, long, page.read(64, 11).decode()]


def odd_requests():
    kfd = Kfd()

    def send(request, data):
        """The outcome, and the argument afterwards."""
        argument = ctypes.create_string_buffer(data, len(data))
        return outcome(kfd.way.ioctl, kfd.file, request, argument), argument.raw

    def version(direction, size, letter="K"):
        result, data = send(k.request_of(direction, 0x01, size, letter), b"\xee" * 12)
        return [result, *struct.unpack("3I", data)]

    def allocate(direction, size, letter="K"):
        argument = k.AllocMemory(next(kfd.addresses), GIB, 0, 0, kfd.gpu_id, k.VRAM | k.WRITABLE)
        return send(k.request_of(direction, 0x16, size, letter), bytes(argument) + bytes(24))[0]

    return {
        "as it should be": version(k.READ, 8),
        "direction": version(k.WRITE, 8),
        "type": version(k.READ, 8, "Z"),
        "short": version(k.READ, 4),
        "long": version(k.READ, 12)[:3],
        "allocations": [allocate(0, 40), allocate(k.READ, 64, letter="Z"), allocate(k.WRITE, 48)],
        "cut before its flags": allocate(k.READ | k.WRITE, 36),
        "svm in disguise": send(k.request_of(k.READ, 0x20, 8, "Z"), bytes(64))[0],
    }


def numbers(*words):
    """Sends each nr with an argument of zeros."""
    kfd, zeros = Kfd(), ctypes.create_string_buffer(64)
    requests = (k.request_of(k.READ | k.WRITE, int(nr), 64) for nr in words)
    return [outcome(kfd.way.ioctl, kfd.file, request, zeros) for request in requests]


def xnack():
    kfd = Kfd()
    return [outcome(kfd.call, k.SetXnackMode(1)), kfd.call(k.SetXnackMode(-1)).xnack_enabled]


def barriers(kind):
    queue = Queue(Kfd(), KINDS[kind])
    for _ in range(3):
        queue.run_barrier()
    return queue.word(queue.READ_INDEX)


def linger():
    """Leaves a queue, and a thread in WAIT_EVENTS."""
    kfd = Kfd()
    Queue(kfd).run_barrier()
    start_waiting(kfd, kfd.first_event())
    pause("held")
    os._exit(0)


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1].replace("-", "_")](*sys.argv[2:])), flush=True)
