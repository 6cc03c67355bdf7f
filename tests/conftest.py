import functools
import os
import shutil
import subprocess
import sys

import pytest
import tsan
import vendor
from containers import Runtime
from support import BUILD, ROOT, Daemon, Devgate, Guest, open_folder
from vm import harness


def pytest_collection_modifyitems(items):
    items[:] = [
        item
        for item in items
        if not item.get_closest_marker("newest_kernel")
        or item.callspec.params["guest"] == harness.KERNELS[-1]
    ]


def pytest_runtest_setup(item):
    if item.get_closest_marker("root") and os.geteuid() != 0:
        pytest.skip("needs root")
    if item.get_closest_marker("vm") and (reason := harness.unavailable()):
        pytest.skip(reason)
    if reason := tsan.reason_to_skip(item):
        pytest.skip(reason)


@pytest.fixture(scope="session")
def stage():
    """The programs and clients, where a sandbox's user can read them."""
    for folder in open_folder():
        tests = ("tests/programs/library", "tests/programs/memory", "tests/programs/workloads")
        for built in ("tools", "client", "client/preload", *tests):
            (folder / built).mkdir(parents=True, exist_ok=True)
            for program in (BUILD / built).glob("*"):
                if program.is_file():
                    shutil.copy(program, folder / built)
        for program in tsan.FROM_THE_RELEASE_BUILD if tsan.is_on() else ():
            shutil.copy(ROOT / "build/release/tools" / program, folder / "tools")
        clients = shutil.copytree(ROOT / "tests/programs/clients", folder / "clients")
        # The Python client is generated from proto/ alone.
        protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I", ROOT / "proto"]
        outputs = [f"--python_out={clients}", f"--grpc_python_out={clients}"]
        subprocess.run([*protoc, *outputs, *ROOT.glob("proto/**/*.proto")], check=True)
        subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
        sys.path.insert(0, str(clients))
        yield folder


# Sanitized programs start very slowly under emulation, so they get the newest kernel alone.
OLDER = [pytest.param(kernel, marks=pytest.mark.release_only) for kernel in harness.KERNELS[:-1]]


@pytest.fixture(scope="session", params=[*OLDER, harness.KERNELS[-1]])
def guest(request, stage, tmp_path_factory):
    """One boot of each kernel serves every test, so leave the devices as you found them."""
    with harness.Vm(request.param, tmp_path_factory.mktemp("vm")) as vm:
        assert vm.run("uname -r").stdout.startswith(f"{request.param}.")
        yield Guest(vm, stage)


@pytest.fixture(scope="session")
def vendor_python(stage):
    """Gives Python with the packages of tests/programs/clients/NAME.requirements.txt."""

    @functools.cache
    def interpreter(name):
        if not vendor.is_installed(name):
            pytest.skip(
                f"the {name} packages are not installed: run tools/test or tests/harness/vendor.py"
            )
        return vendor.publish(name, stage / "vendor" / name)

    return interpreter


@pytest.fixture
def scratch():
    yield from open_folder()


@pytest.fixture
def devgate(stage, scratch):
    return Devgate(stage, scratch)


@pytest.fixture
def start_daemon(devgate):
    started = []

    def start(*options):
        started.append(Daemon(devgate, *options))
        return started[-1]

    yield start
    for daemon in reversed(started):
        daemon.stop()


@pytest.fixture
def daemon(start_daemon):
    return start_daemon()


@pytest.fixture
def runtime(request, devgate):
    """devgate-runtime over runc, unless the test's parameter names another."""
    made = Runtime(devgate, getattr(request, "param", "runc"))
    yield made
    made.close()
