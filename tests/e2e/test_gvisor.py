"""`devgate lend`, and the client library inside gVisor with only the gate's socket shared."""

import json
import shutil
import signal
import subprocess
from collections import Counter

import pytest
from containers import PATH, Machine, cause, needs
from support import BUILD, PYTHON, TIMEOUT, is_gone, wait_until

in_gvisor = [pytest.mark.root, pytest.mark.release_only, needs("runsc")]


def marked(test):
    for mark in in_gvisor:
        test = mark(test)
    return test


def lend(devgate, device="sim:tpu-v4"):
    words = ["--device", device, "--audit", devgate.audit_log, "--socket", devgate.scratch / "gate"]
    return ["lend", *words, "--"]


@pytest.fixture
def runsc(devgate):
    """Runs a shell command, with the host's programs and no device."""
    machine = Machine(devgate)
    root = devgate.scratch / "bundle/root"
    root.mkdir(parents=True)
    for name in ("bin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")

    def run(script):
        shown = {"/usr": "/usr", devgate.stage: devgate.stage}
        shown["/run/devgate/gate.sock"] = devgate.scratch / "gate"
        binds = [
            {"destination": str(inside), "source": str(source), "type": "bind", "options": ["ro"]}
            for inside, source in shown.items()
        ]
        variables = {
            "PATH": PATH,
            "TRANSPORT": "grpc",
            "DEVGATE_GATE_SOCKET": "/run/devgate/gate.sock",
            "DEVGATE_LIBRARY": devgate.stage / "client/libdevgate.so",
        }
        process = {"args": ["sh", "-ec", script], "cwd": "/", "user": {"uid": 1000, "gid": 1000}}
        spec = {
            "ociVersion": "1.0.2",
            "root": {"path": "root"},
            "process": process | {"env": [f"{name}={value}" for name, value in variables.items()]},
            "mounts": [{"destination": "/tmp", "type": "tmpfs", "options": ["mode=1777"]}, *binds],
            "linux": {"namespaces": [{"type": kind} for kind in ("pid", "mount", "network")]},
        }
        devgate.file("bundle/config.json", json.dumps(spec))
        flags = ["--root=/run/runsc", "--network=none", "--ignore-cgroups", "--host-uds=open"]
        result = machine.run(
            *devgate.words(*lend(devgate)),
            *("runsc", *flags, "run", "--bundle", root.parent, "job"),
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    yield run
    machine.close()


@marked
def test_the_table_of_tpu_cases_inside_gvisor(devgate, runsc):
    from tpu_cases import all_cases

    cases = all_cases("tpu-v4", "library-grpc")
    client = f"{PYTHON} {devgate.stage}/clients/tpu_cases.py tpu-v4 library-grpc"
    kernel, shared, results = runsc(
        f"dmesg | head -1; echo /run/*/* /dev/acc*; {client}"
    ).splitlines()
    assert "gVisor" in kernel and shared == "/run/devgate/gate.sock /dev/acc*"
    assert json.loads(results) == {case.name: [case.errno, 0 if case.rule else 1] for case in cases}
    recorded = Counter()
    for record in devgate.audit("deny"):
        recorded[record["rule"], record["errno"]] += record["count"]
    assert recorded == Counter((case.rule, case.errno) for case in cases if case.rule)


@marked
def test_the_librarys_scenarios_inside_gvisor(devgate, runsc):
    names = subprocess.check_output([BUILD / "tests/programs/library/scenarios"], text=True).split()
    program = devgate.stage / "tests/programs/library/scenarios"
    output = runsc(f"for name in {' '.join(names)}; do {program} $name; done")
    assert output.splitlines() == [f"ok {name}" for name in names]


@marked
def test_the_runtime_refuses_to_wrap_what_it_cannot_guard(devgate, daemon, runtime):
    disguised = devgate.scratch / "runc"
    disguised.symlink_to(shutil.which("runsc"))
    krun = devgate.scratch / "krun"
    krun.symlink_to(shutil.which("crun"))
    for real in (disguised, krun, "/bin/true"):
        result = runtime(f"--devgate-runtime={real}", *runtime.words("run", ["true"]))
        assert f"{real} is neither runc nor crun" in cause(result)
    assert list(daemon.admin.list()) == []


def test_a_loan_lasts_as_long_as_its_command(devgate, start_daemon):
    daemon = start_daemon("--device", "sim:tpu-v4")
    link = devgate.scratch / "gate"
    result = devgate.tool(*lend(devgate), "sh", "-c", f"test -S {link} && exit 7")
    assert (result.returncode, link.is_symlink()) == (7, False)
    assert devgate.tool(*lend(devgate), "/none").returncode == 127
    assert list(daemon.admin.list()) == []

    holding = [*lend(devgate), "sh", "-c", "echo $$; exec sleep 1000"]
    with devgate.start_tool(*holding) as lender:
        lender.stdout.readline()
        assert ": already exists;" in cause(devgate.tool(*lend(devgate), "true"))
        lender.terminate()
        assert lender.wait(TIMEOUT) == 128 + signal.SIGTERM
    assert list(daemon.admin.list()) == []

    with devgate.start_tool(*holding) as lender:
        command = int(lender.stdout.readline())
        lender.kill()
    assert not is_gone(command) and len(daemon.admin.list()) == 1
    subprocess.run(["kill", str(command)], check=True)
    wait_until(lambda: not daemon.admin.list(), "the lease to end")
    assert devgate.tool(*lend(devgate), "true").returncode == 0


def test_a_loan_that_cannot_begin_keeps_no_lease(devgate, daemon):
    result = devgate.tool("lend", "--device", "sim:tpu-v4", "--socket", "/none/gate", "--", "true")
    assert result.returncode == 125 and "/none/gate: No such file" in result.stderr
    assert list(daemon.admin.list()) == []
