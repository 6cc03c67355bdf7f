"""Use leaves nothing behind. DEVGATE_CALLS, DEVGATE_LEASES and DEVGATE_CROWD set how much use."""

import os
from contextlib import ExitStack

import pytest
from bench.processes import mebibytes
from faults import descendants
from support import PYTHON, TIMEOUT, wait_until

# The sanitizers keep what has been freed.
pytestmark = [pytest.mark.root, pytest.mark.release_only]

# For each line of input, makes as many calls as it says. Most go by the ring; those that open, map
# and pin go by the seccomp frontend and the supervisor.
CALLER = """if True:
    import ctypes, fcntl, mmap, os, struct, sys
    chip = os.open("/dev/accel0", os.O_RDWR)
    for line in sys.stdin:
        for turn in range(int(line) // 1000):
            for _ in range(895):
                fcntl.ioctl(chip, 0xDC0A)
            for value in range(turn * 100 + 2, turn * 100 + 102):
                try:
                    fcntl.ioctl(chip, 0x4008DC00, value)
                    sys.exit("a forbidden call succeeded")
                except OSError:
                    pass
            os.close(os.open("/dev/accel0", os.O_RDWR))
            for _ in range(2):
                mmap.mmap(chip, 4096, prot=mmap.PROT_READ).close()
            with mmap.mmap(-1, 4096, mmap.MAP_PRIVATE) as page:
                address = ctypes.addressof(ctypes.c_char.from_buffer(page))
                for request in (0x4020DC08, 0x4020DC09):
                    fcntl.ioctl(chip, request, struct.pack("4Q", 0, 4096, address, 0))
        print("done", flush=True)
"""


def amount(name, usual):
    return int(os.environ.get(f"DEVGATE_{name}", usual))


def holdings(pid):
    return {
        "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
        "MiB": round(mebibytes(f"/proc/{pid}/status", "RssAnon", "RssShmem"), 1),
    }


def assert_flat(name, pid, before, spare_mebibytes):
    wait_until(lambda: holdings(pid)["descriptors"] <= before["descriptors"], f"{name} to let go")
    after = holdings(pid)
    print(name, before, "->", after)
    assert after["MiB"] <= before["MiB"] + spare_mebibytes


def make_calls(job, count):
    print(count, file=job.stdin, flush=True)
    assert job.stdout.readline() == "done\n", job.stderr.read()


def test_calls_cost_no_memory_and_no_descriptor(devgate, daemon):
    warm_up, calls = 100_000, amount("CALLS", 300_000)
    with devgate.start(PYTHON, "-c", CALLER, options=["--quiet"]) as job:
        make_calls(job, warm_up)
        before = {
            pid: (name, holdings(pid)) for pid, name in descendants(daemon.process.pid).items()
        }
        assert sorted(name for name, _ in before.values()) == [
            "devgate-escort",
            "devgate-tracer",
            "devgate-tracer",
            "devgate-worker",
        ]
        make_calls(job, calls)
        for pid, (name, held) in before.items():
            assert_flat(name, pid, held, 1)
        [sandbox] = daemon.admin.list()
        assert (sandbox.calls, sandbox.denials) == (warm_up + calls + 1, (warm_up + calls) // 10)


def test_leases_cost_no_memory_and_no_descriptor(start_daemon):
    import frontends
    import tpu

    daemon = start_daemon("--device", "sim:tpu-v4")

    def cycle(count):
        for _ in range(count):
            sandbox = daemon.admin.create("sim:tpu-v4#0")
            frontend = frontends.GrpcFrontend("/dev/accel0", sandbox.gate_socket)
            frontend.ioctl(tpu.CLEAR_INTERRUPT_COUNTS, 0)
            frontend.channel.close()
            assert not daemon.admin.destroy(sandbox.id)
        wait_until(lambda: not descendants(daemon.process.pid), "the daemon's children to go")

    cycle(10)
    before = holdings(daemon.process.pid)
    cycle(amount("LEASES", 30))
    assert_flat("devgated", daemon.process.pid, before, 4)
    assert not os.listdir(daemon.state / "sandboxes")


def test_a_crowd_of_sandboxes_works_at_once(devgate, daemon):
    count = amount("CROWD", 12)
    with ExitStack() as stack:
        jobs = []
        for _ in range(count):
            jobs.append(
                stack.enter_context(devgate.start(PYTHON, "-c", CALLER, options=["--quiet"]))
            )
            make_calls(jobs[-1], 0)
        for job in jobs:
            print(2000, file=job.stdin, flush=True)
        assert [job.stdout.readline() for job in jobs] == ["done\n"] * count
        assert [(s.calls, s.denials) for s in daemon.admin.list()] == [(2001, 200)] * count
        for job in jobs:
            job.stdin.close()
        assert [job.wait(TIMEOUT) for job in jobs] == [0] * count
    wait_until(lambda: not daemon.admin.list(), "the leases to end")
