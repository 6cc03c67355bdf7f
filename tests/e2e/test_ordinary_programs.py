"""Work that touches no device is not disturbed."""

import pytest
from support import PYTHON

THREADS_AND_TIMER = """
import concurrent.futures, hashlib, signal, sqlite3, subprocess, tempfile

ticks = 0
def tick(*_):
    global ticks
    ticks += 1
signal.signal(signal.SIGALRM, tick)
signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)

def work(n):
    with tempfile.NamedTemporaryFile() as file:
        for _ in range(100):
            with open(file.name, "r+b") as again:  # a trapped open
                again.write(bytes([n]) * 100)
        assert file.read() == bytes([n]) * 100
    assert subprocess.check_output(["echo", str(n)]) == b"%d\\n" % n
    assert sqlite3.connect(f"/tmp/{n}.db").execute("select ?", [n]).fetchone() == (n,)
    return len(hashlib.sha256(bytes(1 << 20)).digest())

with concurrent.futures.ThreadPoolExecutor(8) as pool:
    results = pool.map(work, range(40))
    total = sum(work(n) for n in range(40, 60)) + sum(results)
signal.setitimer(signal.ITIMER_REAL, 0)
print(total, ticks > 50)
"""

# What the shell or Python is started by. After an adoption, the supervisor traces all descendants.
ADOPT_FIRST = """
import sys, subprocess
sys.path.insert(0, sys.argv[1])
import frontends, tpu
device = tpu.Tpu(frontends.NodeFrontend("/dev/accel0"))
device.map_buffer(device.frontend.buffer(4096)[1], 4096, 0)
sys.exit(subprocess.call(sys.argv[2:]))
"""


@pytest.fixture(params=["plain", "after-adoption"])
def output(request, devgate):
    parent = (
        [] if request.param == "plain" else [PYTHON, "-c", ADOPT_FIRST, devgate.stage / "clients"]
    )
    return lambda *command: devgate.output(*parent, *command)


@pytest.mark.parametrize("shell", ["dash", "bash"])
@pytest.mark.release_only
def test_thousands_of_background_jobs(output, shell):
    script = """i=0
        while [ $i -lt 3000 ]; do (exec 3<>/dev/null; echo job) & i=$((i + 1)); done >/tmp/jobs
        wait; wc -l </tmp/jobs"""
    assert output(shell, "-c", script) == "3000\n"


def test_a_compile(output):
    source = "#include <iostream>\nint main() { std::cout << 6 * 7; }"
    script = f"cd /tmp && echo '{source}' >a.cc && g++ -O1 a.cc && ./a.out"
    assert output("sh", "-c", script) == "42"


@pytest.mark.release_only
def test_python_with_threads_and_a_fast_timer(output):
    assert output(PYTHON, "-c", THREADS_AND_TIMER) == f"{60 * 32} True\n"


def test_shared_mappings_terminals_and_large_offsets(output):
    script = """if True:
        import mmap, multiprocessing, os, pty
        with open("/dev/shm/file", "w+b") as file:
            os.pwrite(file.fileno(), b"far", 1 << 41)
            mmap.mmap(file.fileno(), 4096)[:4] = b"near"
            print(file.read(4), os.pread(file.fileno(), 3, 1 << 41))
        print(os.isatty(pty.openpty()[1]), multiprocessing.Pool(2).map(abs, [-1, -2]))
    """
    assert output(PYTHON, "-c", script) == "b'near' b'far'\nTrue [1, 2]\n"
