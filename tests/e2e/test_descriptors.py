"""A device's descriptor answers as its node would. test_real_descriptors.py has real drivers."""

import subprocess

import pytest
from support import PYTHON, TIMEOUT, scenarios

CARD = {"devices": ["sim:blackhole"]}
LOCKS = set(scenarios("locks"))
NEED_THE_LIBRARY = {"open-exclusively", "closing-another-descriptor-unlocks"}
NEED_THE_GATE = {"open-exclusively", "flock-has-few-waiters", "record-locks-are-limited"}


@pytest.mark.parametrize("scenario", sorted(LOCKS))
def test_locks(devgate, scenario):
    assert devgate.output(devgate.workload("locks_dynamic"), scenario, **CARD) == f"ok {scenario}\n"


@pytest.mark.parametrize("scenario", sorted(LOCKS - NEED_THE_LIBRARY))
def test_locks_in_a_static_program(devgate, scenario):
    assert devgate.output(devgate.workload("locks"), scenario, **CARD) == f"ok {scenario}\n"


@pytest.mark.parametrize("scenario", sorted(LOCKS - NEED_THE_GATE))
def test_the_kernels_own_locks_pass_the_same_scenarios(devgate, scenario):
    command = [devgate.workload("locks_dynamic"), scenario, devgate.file("locked", "")]
    assert subprocess.check_output(command, text=True, timeout=TIMEOUT) == f"ok {scenario}\n"


def test_a_flag_that_is_set_without_the_library_reaches_the_driver_before_a_wait(devgate):
    script = """if True:
        import fcntl, os
        fd = os.open("/dev/tenstorrent/0", os.O_RDWR | os.O_NONBLOCK)
        for blocks in (False, True, True, False):
            print(os.get_blocking(fd), end=" ")
            os.set_blocking(fd, blocks)
            fcntl.ioctl(fd, 0xFA08, bytes([4, 0, 0, 0, 2, *[0] * 11]))  # LOCK_CTL's test
    """
    printed = devgate.output(PYTHON, "-c", script, options=["--no-preload"], **CARD)
    assert printed == "False False True True "
    assert sum(each["count"] for each in devgate.audit("allow") if each["request"] == "fcntl") == 2


@pytest.mark.parametrize("where", ["libc.poll(bad, 1, 0)", "libc.select(9, 0, bad, 0, 0)"])
def test_a_bad_set_gives_efault(devgate, where):
    script = f"""if True:
        import ctypes, os
        libc, bad = ctypes.CDLL(None, use_errno=True), ctypes.c_void_p(4096)
        print({where}, os.strerror(ctypes.get_errno()))
    """
    assert devgate.output(PYTHON, "-c", script) == "-1 Bad address\n"


@pytest.mark.parametrize("as_root", [True, False])
def test_other_programs_see_the_node_behind_an_inherited_descriptor(devgate, as_root):
    if not as_root:
        devgate.give_up_root()
    script = """set -e
        ln -s /dev/accel0 /tmp/link
        exec 3</dev/accel0 4>/tmp/link 5<>/dev/accel0
        readlink /proc/$$/fd/3 /dev/fd/4
        stat --dereference --format '%F %Hr:%Lr %i' - /proc/$$/fd/5 /dev/accel0 <&3 | uniq
        cat /sys/class/accel/accel0/dev
        flock --nonblock 3
        flock --nonblock 5 || echo locked"""
    first, second, status, number, locked = devgate.output("bash", "-c", script).splitlines()
    assert first == second == "/dev/accel0"
    assert status.startswith(f"character special file {number} ")
    assert locked == "locked"


def test_each_way_to_open_reaches_the_gate(devgate):
    script = """if True:
        import ctypes, fcntl, os
        libc = ctypes.CDLL(None)
        libc.fopen.restype = libc.freopen.restype = ctypes.c_void_p
        node = b"/dev/accel0"
        streams = [libc.fopen(node, mode) for mode in (b"r", b"r+", b"a", b"w+m")]
        streams.append(libc.freopen(node, b"w", ctypes.c_void_p(libc.fopen(b"/dev/zero", b"r"))))
        fds = [libc.fileno(ctypes.c_void_p(stream)) for stream in streams]
        fds += [libc.creat(node, 0), os.open("accel0", 0, dir_fd=os.open("/dev", os.O_PATH))]
        fds.append(libc.syscall(257, -100, node, os.O_RDONLY))  # openat
        assert {os.readlink(b"/dev/fd/%d" % fd) for fd in fds} == {node}
        print(*(fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE for fd in fds))
    """
    assert devgate.output(PYTHON, "-c", script) == "0 2 1 2 1 1 0 0\n"
    assert sum(each["count"] for each in devgate.audit("allow") if each["request"] == "open") == 8


@pytest.mark.parametrize(
    "call", ["os.read(fd, 4)", "os.write(fd, bytes(4))", "os.pread(fd, 4, 0x1_0000_0000)"]
)
def test_read_and_write_do_not_reach_what_the_driver_only_maps(devgate, call):
    script = f"import os; fd = os.open('/dev/tenstorrent/0', os.O_RDWR); {call}"
    assert "Invalid argument" in devgate.run(PYTHON, "-c", script, **CARD).stderr
    assert [record["rule"] for record in devgate.audit("deny")] == ["gate.no-io"]


def test_a_driver_with_no_poll_is_always_ready(devgate):
    script = """if True:
        import os, select
        fd = os.open("/dev/accel0", os.O_RDWR)
        poll = select.poll()
        poll.register(fd, select.POLLOUT)
        assert poll.poll() == [(fd, select.POLLOUT)]
        assert select.select([fd], [fd], [fd]) == ([fd], [fd], [])
        assert select.select([], [], [fd], 0.01) == ([], [], [])
        select.epoll().register(fd)
    """
    assert "PermissionError" in devgate.run(PYTHON, "-c", script).stderr


def test_a_polled_descriptor_is_not_writable(devgate):
    script = """if True:
        import os, select
        fd = os.open("/dev/nvidiactl", os.O_RDWR)
        poll = select.poll()
        poll.register(fd)
        epoll = select.epoll()
        epoll.register(fd)
        assert epoll.poll(0) == []
        print(poll.poll(10), select.select([fd], [fd], [fd], 0.01))
        os.write(fd, b"x")
    """
    result = devgate.run(PYTHON, "-c", script, devices=["sim:h100"])
    assert result.stdout == "[] ([], [], [])\n" and "Invalid argument" in result.stderr


@pytest.mark.parametrize("call", ["fcntl(fd, F_SETFL, os.O_ASYNC)", "ioctl(fd, 0x5452, b'true')"])
def test_sigio_is_refused_with_its_cause(devgate, call):
    script = f"import os; from fcntl import *; fd = os.open('/dev/accel0', os.O_RDWR); {call}"
    result = devgate.run(PYTHON, "-c", script)
    assert "O_ASYNC is not supported" in result.stderr and "Invalid argument" in result.stderr


def test_a_process_group_can_own_an_ordinary_file(devgate):
    script = """if True:
        import ctypes, fcntl, os
        os.setpgid(0, 0)
        fcntl.fcntl(0, fcntl.F_SETOWN, -os.getpid())
        print(ctypes.CDLL(None).fcntl(0, fcntl.F_GETOWN) == -os.getpid())
    """
    assert devgate.output(PYTHON, "-c", script) == "True\n"


def test_a_thread_that_is_cancelled_in_poll_leaves_nothing_behind(devgate):
    source = """
        #include <fcntl.h>
        #include <poll.h>
        #include <pthread.h>
        #include <unistd.h>
        static void* wait_for_ever(void* entry) { return poll(entry, 1, -1), entry; }
        int main(void) {
          struct pollfd entry = {open("/dev/accel0", O_RDWR), POLLPRI, 0};
          pthread_t thread;
          void* result;
          pthread_create(&thread, 0, wait_for_ever, &entry);
          while (fcntl(entry.fd + 1, F_GETFD) < 0) usleep(1000);  // until it has its epoll set
          usleep(50000);
          pthread_cancel(thread);
          pthread_join(thread, &result);
          return result != PTHREAD_CANCELED || dup(0) != entry.fd + 1;
        }
    """
    devgate.output("sh", "-c", "cd /tmp; gcc -xc - && ./a.out", stdin=source)


def test_an_api_client_waits_for_an_exclusive_open_too(devgate):
    script = """if True:
        import os, socket, struct, time
        held = os.open("/dev/tenstorrent/0", os.O_RDWR | os.O_EXCL)
        ring = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        ring.connect(os.path.dirname(os.environ["DEVGATE_GATE_SOCKET"]) + "/ring.sock")
        ring.send(struct.pack("IiQ256s", 2, 0, 1, b"/dev/tenstorrent/0"))  # ControlOp::kOpen
        time.sleep(0.1)
        ring.setblocking(False)
        try:
            print(ring.recv(8))
        except BlockingIOError:
            os.close(held)
            ring.setblocking(True)
            print(struct.unpack("q", ring.recv(8))[0] > 0)
    """
    assert devgate.output(PYTHON, "-c", script, **CARD) == "True\n"


@pytest.mark.parametrize("device", ["sim:blackhole", "sim:h100", "sim:mi210"])
def test_the_worker_survives_forged_calls(devgate, device):
    script = """if True:
        import ctypes, os, random, select
        [node] = filter(os.path.exists, ["/dev/tenstorrent/0", "/dev/kfd", "/dev/nvidia0"])
        fd, epoll = os.open(node, os.O_RDWR), select.epoll()
        syscall = ctypes.CDLL(None).syscall
        syscall.argtypes = [ctypes.c_uint64] * 7
        room = ctypes.create_string_buffer(4096)
        status, pick = os.stat(node), random.Random(1).choice
        numbers = [0, 1, 3, 5, 7, 8, 17, 18, 72, 73, 74, 233, 257, 44, 271, 9, 16, 2**31]
        words = [*range(7), 36, 37, 2**63 - 1, 2**63, 2**64 - 1, *[ctypes.addressof(room)] * 4]
        words.append(epoll.fileno())
        for _ in range(3000):
            room[:32] = b"".join(pick(words).to_bytes(8, "little") for _ in range(4))
            request = 0xDE04 | pick(numbers) << 32  # kForwardRequest
            args = [pick(words) for _ in range(4)]
            if request >> 32 == 5:  # fstat
                args[:2] = status.st_dev, status.st_ino
            # The kernel ignores bit 40, which keeps the preload library from taking the call.
            syscall(16 | 1 << 40, pick([fd, fd, fd, 0]), request, *args)
        print(os.readlink(f"/dev/fd/{fd}") == node)
    """
    assert devgate.output(PYTHON, "-c", script, devices=[device]) == "True\n"
    assert "gate.no-io" in {record["rule"] for record in devgate.audit("deny")}
