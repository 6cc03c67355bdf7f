"""With the preload library, a call gives EINTR just when it would natively."""

import re
import signal
import subprocess

import pytest
from support import BUILD, ROOT, TIMEOUT, scenarios

SCENARIOS = scenarios("interruptions")


@pytest.fixture
def trap_every_open(devgate):
    """Options that have opens of any mode trapped, as they are when a loop device is granted."""
    for shipped in (ROOT / "drivers/tpu").glob("*.toml"):
        text = shipped.read_text().replace("[node.accel]", "[node.accel]\nany_open_mode = true")
        devgate.file(f"profiles/{shipped.name}", text)
    return ["--profiles", devgate.scratch / "profiles"]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_scenario_passes_natively_and_in_a_sandbox(devgate, trap_every_open, scenario):
    command = [devgate.workload("interruptions"), scenario]
    assert subprocess.check_output(command, text=True, timeout=TIMEOUT) == f"ok {scenario}\n"
    assert devgate.output(*command, options=trap_every_open) == f"ok {scenario}\n"


@pytest.mark.parametrize("scenario", [name for name in SCENARIOS if name.startswith("stray-")])
def test_without_the_library_there_is_a_stray_eintr(devgate, trap_every_open, scenario):
    options = [*trap_every_open, "--no-preload"]
    command = (devgate.workload("interruptions"), scenario)
    # It is a race, which a busy machine can miss.
    errors = (devgate.run(*command, options=options).stderr for _ in range(5))
    assert any("Interrupted system call" in text for text in errors)


@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_a_sanitized_program_keeps_its_handlers(devgate, sanitizer):
    source = """
        #include <signal.h>
        #include <unistd.h>
        static void leave(int number) { _exit(number); }
        int main(void) {
          signal(SIGUSR1, leave);
          return signal(SIGUSR1, leave) == leave ? raise(SIGUSR1) : 1;
        }
    """
    script = f"cd /tmp; gcc -fsanitize={sanitizer} -xc - && setarch -R ./a.out"
    assert devgate.run("sh", "-c", script, stdin=source).returncode == signal.SIGUSR1


def test_the_hooks_in_libc_use_no_vector_register():
    """One of those holds the number of a call that may have to be made again."""
    library = BUILD / "client/preload/libdevgate-preload.so"
    listing = subprocess.check_output(["objdump", "--disassemble", library], text=True)
    code = dict(re.findall(r"^\w+ <(.+)>:\n((?:.+\n)*)", listing, re.MULTILINE))
    reached = ["devgate_route"]
    for name in reached:
        assert "@plt" not in name and not re.search(r"%[xyz]mm", code[name]), name
        targets = set(re.findall(r"(?:call|j\w+) +\w+ <([^+>]+)>", code[name]))
        reached += targets - {*reached, "__stack_chk_fail@plt"}
