"""Descriptors of real drivers in the VM answer through the gate as they do natively."""

import os
import re

import manual
import pytest
from support import PYTHON, ROOT
from vm.harness import EDU_ADDRESS

pytestmark = [pytest.mark.vm, pytest.mark.release_only]

SEEDS = range(int(os.environ.get("DEVGATE_SEQUENCES", "4")))
STEPS = 150
LOOP = "/dev/loop4000"
LOOP_DATA = """version = 1
loop.window.data = { reason = "A test.", region = "data", mode = "checked", access = "read-write" }
"""


@pytest.fixture(scope="module")
def examples(guest):
    manual.save_files(ROOT / "docs/adding-a-device.md", guest.vm.shared / "manual")
    return guest.vm.guest_shared / "manual"


def compare(guest, kind, node, *options, device=None):
    """Returns the steps' results, once they have been found to be the native ones."""
    client = [PYTHON, "-S", guest.stage / "clients/descriptor_sequence.py", kind, node, STEPS]
    native = guest.native(*client, *SEEDS)
    assert native.returncode == 0, native.stderr
    guarded = guest.output(device or node, *client, *SEEDS, options=options)
    for number, pair in enumerate(
        zip(native.stdout.splitlines(), guarded.splitlines(), strict=True)
    ):
        assert pair[0] == pair[1], "\n".join(guarded.splitlines()[max(number - 40, 0) : number])
    return guarded


def test_a_disk(guest):
    (guest.vm.shared / "loop-data.toml").write_text(LOOP_DATA)
    # The hand-over detaches the file, so the sandbox comes last.
    guest.vm.run(f"truncate -s 3M /run/disk.img; losetup {LOOP} /run/disk.img")
    results = compare(guest, "Disk", LOOP, "--policy", "/shared/loop-data.toml")
    guest.vm.run(
        f"losetup -D; {PYTHON} -Sc 'import fcntl; fcntl.ioctl(0, 0x4C81, 4000)' </dev/loop-control"
    )
    assert "do_pread (3145728," in results and "do_flock EAGAIN" in results


def test_a_console_screen(guest):
    results = compare(
        guest, "Screen", "/dev/vcs1", "--profiles", guest.stage / "clients/descriptors"
    )
    assert "do_epoll_wait [(" in results


def test_a_clock(guest):
    results = compare(
        guest, "Clock", "/dev/rtc0", "--profiles", guest.stage / "clients/descriptors"
    )
    assert "do_open EBUSY" in results and "do_read (8, (8," in results


def test_a_drm_node_and_its_buffers(guest, examples):
    results = compare(guest, "Graphics", "/dev/dri/card0", "--profiles", examples / "vgem")
    assert "do_readlink ('/dmabuf:'" in results


def test_a_vfio_group(guest):
    group = guest.vm.run(f"readlink /sys/bus/pci/devices/{EDU_ADDRESS}/iommu_group").stdout
    results = compare(
        guest, "Group", f"/dev/vfio/{group.strip().split('/')[-1]}", device=EDU_ADDRESS
    )
    assert "do_epoll_ctl EPERM" in results


def test_libdrm_identifies_vgem_and_shares_a_buffer(guest, examples):
    client = [guest.workloads / "drm_client", "/dev/dri/card0"]
    output = guest.output("/dev/dri/card0", *client, options=["--profiles", examples / "vgem"])
    assert output == guest.native(*client).stdout
    assert output.startswith("driver vgem\ntype 0\nnode /dev/dri/card0\n")
    assert output.endswith("exported 65536 bytes\nimported baa, drawn baa\n")
    assert guest.refusing_rules() == set()


WAIT_BY_READING = """
import ctypes, fcntl, os, select, signal, struct
clock = os.open("/dev/rtc0", os.O_RDONLY)
libc = ctypes.CDLL(None, use_errno=True)
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
word = ctypes.c_uint64()
print(libc.read(clock, ctypes.byref(word), 8), os.strerror(ctypes.get_errno()))
signal.siginterrupt(signal.SIGALRM, False)
fcntl.ioctl(clock, 0x7003)
print(libc.read(clock, ctypes.byref(word), 8), hex(word.value & 0xFF))
signal.setitimer(signal.ITIMER_REAL, 0)
with select.epoll() as epoll:
    epoll.register(clock, select.EPOLLIN | select.EPOLLET)
    print(epoll.poll(60) == [(clock, select.EPOLLIN)])
"""


def test_hwclock_waits_for_a_tick(guest, examples):
    def interrupts():
        return int(re.search(r":\s+(\d+) .*rtc0", guest.vm.run("cat /proc/interrupts").stdout)[1])

    options = ["--profiles", examples / "rtc"]
    before = interrupts()
    # A client that did not wait would turn the interrupt off before it came.
    output = guest.output("/dev/rtc0", "sh", "-c", "hwclock -v && hwclock -v", options=options)
    assert output.count("...got clock tick") == 2
    assert interrupts() >= before + 2
    assert guest.refusing_rules() == set()


def test_a_read_sleeps_until_a_tick_or_a_signal(guest, examples):
    client = [PYTHON, "-Sc", WAIT_BY_READING]
    output = guest.output("/dev/rtc0", *client, options=["--profiles", examples / "rtc"])
    # 0x90 is RTC_IRQF and RTC_UF.
    assert output == guest.native(*client).stdout == "-1 Interrupted system call\n8 0x90\nTrue\n"


def test_a_read_obeys_a_flag_that_was_set_without_the_library(guest, examples):
    script = """if True:
        import ctypes, fcntl, os, signal
        fd = os.open("/dev/rtc0", os.O_RDONLY)
        ctypes.CDLL(None).syscall(72, fd, fcntl.F_SETFL, os.O_NONBLOCK)
        signal.alarm(20)
        try:
            os.read(fd, 8)
        except BlockingIOError:
            print("no tick")
    """
    options = ["--profiles", examples / "rtc"]
    assert guest.output("/dev/rtc0", PYTHON, "-Sc", script, options=options) == "no tick\n"


def test_copies_in_an_epoll_set_count_against_the_quota(guest):
    script = """if True:
        import errno, os, select
        clock, epoll = os.open("/dev/rtc0", os.O_RDONLY), select.epoll()
        try:
            for added in range(20):
                epoll.register(os.dup(clock))
        except OSError as error:
            print(added, errno.errorcode[error.errno])
    """
    options = ["--profiles", guest.stage / "clients/descriptors"]
    assert guest.output("/dev/rtc0", PYTHON, "-Sc", script, options=options) == "16 ENOSPC\n"
