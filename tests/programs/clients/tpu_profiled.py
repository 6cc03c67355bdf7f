"""Uses the TPU model while py-spy watches, and prints what it saw. usage: tpu_profiled.py PY_SPY"""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import frontends
import tpu

PR_SET_PTRACER, PR_SET_PTRACER_ANY = 0x59616D61, -1
SAMPLES = Path("/tmp/samples")


def fork_and_scribble(memory):
    before = memory[:4]
    if (child := os.fork()) == 0:
        seen = memory[:4]
        memory[:4] = b"mine"
        os._exit(seen != before)
    assert os.waitpid(child, 0)[1] == 0
    assert memory[:4] == before


def use_device(device):
    """Leaves a new buffer mapped."""
    device.check_dma_and_interrupt()  # It ends with a reset, which unmaps everything.
    memory, address = device.frontend.buffer(tpu.PAGE)
    memory[:4] = b"ours"
    device.map_buffer(address, tpu.PAGE, 0)
    fork_and_scribble(memory)
    device.unmap_buffer(tpu.PAGE, 0)
    fork_and_scribble(memory)
    device.map_buffer(address, tpu.PAGE, 0)


def be_dumped(py_spy):
    subprocess.run([py_spy, "dump", "--pid", str(os.getpid())], check=True)


def be_recorded(py_spy, device):
    """py-spy attaches and lets go for each sample, so it comes and goes in mid-call."""
    command = [py_spy, "record", "--idle", "--rate=200", "--format=raw", f"--output={SAMPLES}"]
    with subprocess.Popen([*command, f"--pid={os.getpid()}"], stdout=subprocess.PIPE) as recorder:
        try:
            assert b"Sampling" in recorder.stdout.readline()
            end = time.monotonic() + 1
            while time.monotonic() < end:
                use_device(device)
        finally:
            recorder.send_signal(signal.SIGINT)
        recorder.communicate()
    print(SAMPLES.read_text())


def main(py_spy):
    # Only a kernel with Yama needs this, or takes it.
    ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_long(PR_SET_PTRACER_ANY))
    device = tpu.Tpu(frontends.NodeFrontend("/dev/accel0"))
    use_device(device)
    be_dumped(py_spy)
    be_recorded(py_spy, device)


if __name__ == "__main__":
    main(*sys.argv[1:])
