"""Debuggers, profilers and leak checkers work on a program that maps a BAR and uses DMA.

They run inside the sandbox, as a tenant's would. The program is the workload debuggee.cc.
"""

import ctypes.util
import select
import shlex
import shutil

import pytest
import vendor
from support import PYTHON, TIMEOUT, children, is_gone, wait_until

THREADS = ["one-thread", "threads"]
GDB = ["gdb", "-nx", "-batch", "-iex", "set debuginfod enabled off"]
STRACE = ["strace", "-f", "-o", "/dev/null"]

PRINT_AFTER_HSA_INIT = """
import ctypes, subprocess
assert ctypes.CDLL("libhsa-runtime64.so.1").hsa_init() == 0
child = subprocess.Popen(["head", "-n1"], stdout=subprocess.DEVNULL)
print("x" * 999_999)
"""


def need(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")


def gdb_commands(start):
    """They stop at the program's checkpoint, read its DMA buffer, and let it end."""
    look = r'printf "the buffer holds %c\n", **(char**)&debuggee_buffer'
    commands = ["break debuggee_checkpoint", start, look, "continue"]
    return [word for command in commands for word in ("-ex", command)]


def assert_gdb_followed(result, scenario):
    for wanted in ("the buffer holds z\n", "exited normally", f"ok {scenario}\n"):
        assert wanted in result.stdout, result.stdout + result.stderr


def attach(devgate, scenario, debugger):
    """The program prints its pid once it has mapped a BAR and a buffer."""
    script = f'"$@" | {{ read pid; {shlex.join(debugger)} -p $pid || kill $pid; cat; }}'
    return devgate.run("sh", "-c", script, "sh", devgate.workload("debuggee_dynamic"), scenario)


@pytest.mark.parametrize("threads", THREADS)
def test_gdb_attaches_and_the_program_goes_on(devgate, threads):
    need("gdb")
    result = attach(devgate, f"attach-{threads}", [*GDB, *gdb_commands("continue")])
    assert_gdb_followed(result, f"attach-{threads}")


@pytest.mark.parametrize("threads", THREADS)
def test_strace_attaches_and_the_program_goes_on(devgate, threads):
    need("strace")
    result = attach(devgate, f"attach-{threads}", STRACE)
    assert f"ok attach-{threads}\n" in result.stdout, result.stderr


@pytest.mark.parametrize("threads", THREADS)
def test_a_program_starts_under_gdb(devgate, threads):
    need("gdb")
    program = [devgate.workload("debuggee_dynamic"), f"start-{threads}"]
    result = devgate.run(*GDB, *gdb_commands("run"), "--args", *program)
    assert_gdb_followed(result, f"start-{threads}")


@pytest.mark.parametrize("threads", THREADS)
def test_a_program_starts_under_strace(devgate, threads):
    need("strace")
    program = [devgate.workload("debuggee_dynamic"), f"start-{threads}"]
    assert devgate.output(*STRACE, *program) == f"ok start-{threads}\n"


@pytest.mark.parametrize("scenario", ["bar-is-refused", "dma-is-refused"])
@pytest.mark.parametrize("debugger", [[*GDB, "-ex", "run", "--args"], STRACE], ids=lambda d: d[0])
def test_a_static_program_under_a_debugger_is_told_why_it_cannot_map(devgate, debugger, scenario):
    need(debugger[0])
    result = devgate.run(*debugger, devgate.workload("debuggee"), scenario)
    assert f"ok {scenario}\n" in result.stdout, result.stderr
    assert "debugger" in result.stderr


def test_py_spy_dumps_and_samples_a_python_program(devgate):
    if not vendor.is_installed("py-spy"):
        pytest.skip("py-spy is not installed: run tools/test or tests/harness/vendor.py")
    py_spy = vendor.publish_program("py-spy", devgate.scratch)
    client = devgate.stage / "clients/tpu_profiled.py"
    seen = devgate.output(PYTHON, client, py_spy, options=["--readable", py_spy])
    assert "be_dumped (" in seen and "use_device (" in seen


@pytest.mark.parametrize("sanitizer", ["address", "leak"])
def test_leak_sanitizer_finds_only_real_leaks(devgate, sanitizer):
    def run(scenario):
        # On standard error, the report would be taken for one about devgate.
        program = devgate.workload(f"debuggee_{sanitizer}")
        return devgate.run("sh", "-c", '"$@" 2>&1', "sh", program, scenario)

    clean = run("no-leak")
    assert (clean.returncode, clean.stdout) == (0, "ok no-leak\n")
    leaky = run("leak")
    assert leaky.returncode != 0
    assert "4321 byte(s) leaked in 1 allocation(s)" in leaky.stdout


def descendant(pid, name):
    found = children(pid)
    return found.get(name) or next(filter(None, (descendant(p, name) for p in found.values())), 0)


def test_a_large_print_after_hsa_init_is_whole_although_a_child_exits(devgate):
    if not ctypes.util.find_library("hsa-runtime64"):
        pytest.skip("the HSA runtime is not installed")
    with devgate.start(PYTHON, "-u", "-c", PRINT_AFTER_HSA_INIT, devices=["sim:mi210"]) as process:
        try:
            # Once it has begun, the write cannot end until this test reads.
            assert select.select([process.stdout], [], [], TIMEOUT)[0]
            child = descendant(process.pid, "head")
            assert child, process.communicate(timeout=TIMEOUT)[1]
            process.stdin.write("\n")
            process.stdin.flush()
            wait_until(lambda: is_gone(child), "the child's exit")
            stdout, stderr = process.communicate(timeout=TIMEOUT)
        finally:
            process.kill()
    assert (process.returncode, len(stdout)) == (0, 1_000_000), stderr
