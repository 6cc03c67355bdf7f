"""libdevgate on the TPU model, and how it is packaged. See tests/programs/library."""

import errno
import os
import re
import shutil
import subprocess

import pytest
from support import BUILD, PYTHON, ROOT, TIMEOUT

LIBRARY = BUILD / "client/libdevgate.so"
MODULE = BUILD / "client/libdevgate-grpc.so"
both_transports = pytest.mark.parametrize("transport", ["ring", "grpc"])


def output(*command, **settings):
    return subprocess.check_output(command, text=True, timeout=TIMEOUT, **settings)


def run(devgate, transport, program, *arguments):
    program = devgate.stage / "tests/programs/library" / program
    return devgate.output("env", f"TRANSPORT={transport}", program, *arguments)


def python(devgate, script, library=None):
    """A command for `script`. A sanitized library needs its runtime to be loaded first."""
    runtimes = re.findall(
        r"=> (\S+/lib(?:clang_rt\.asan[\w-]*|tsan|stdc\+\+)\.so\S*)", output("ldd", LIBRARY)
    )
    return [
        "env",
        f"DEVGATE_LIBRARY={library or devgate.stage / 'client/libdevgate.so'}",
        f"PYTHONPATH={devgate.stage}/clients",
        f"LD_PRELOAD={' '.join(runtimes)}",
        "ASAN_OPTIONS=detect_leaks=0",
        "TSAN_OPTIONS=report_bugs=0",  # Python is not instrumented
        *(PYTHON, "-u", "-c", f"from library_frontend import *\nif True:{script}"),
    ]


def exports(path):
    rows = (line.split() for line in output("nm", "-D", "--defined-only", path).splitlines())
    return {name for _, kind, name in rows if kind != "A"}


def needs(path):
    names = set(re.findall(r"NEEDED.*\[([\w+-]+)\.so", output("readelf", "-d", path)))
    runtimes = {"libc", "libm", "libstdc++", "libgcc_s", "ld-linux-x86-64"}
    return names - runtimes - {"libtsan"}


@both_transports
@pytest.mark.parametrize("scenario", output(BUILD / "tests/programs/library/scenarios").split())
def test_scenario(devgate, transport, scenario):
    assert run(devgate, transport, "scenarios", scenario) == f"ok {scenario}\n"


@both_transports
def test_from_plain_c(devgate, transport):
    assert run(devgate, transport, "plain_c") == (
        "Invalid argument: reset-type: The chip has one kind of reset, type 1. (value=0x3)\n"
    )


def test_beside_a_hosts_own_grpc_and_protobuf(devgate):
    assert run(devgate, "grpc", "grpc_host") == "ok\n"


def test_beside_pythons_grpc(devgate):
    script = """
        import frontends, tpu
        own = frontends.GrpcFrontend("/dev/accel0", access=frontends.gate_pb2.ACCESS_READ)
        tpu.Tpu(LibraryFrontend("/dev/accel0", "grpc")).check_dma_and_interrupt()
        print(own.call("ListDevices").devices[0].name)
    """
    assert devgate.output(*python(devgate, script)) == "sim:tpu-v4\n"


@both_transports
def test_waits_and_calls_fail_once_the_gate_is_gone(devgate, daemon, transport):
    sandbox = daemon.admin.create("sim:tpu-v4")
    script = f"""
        frontend = LibraryFrontend("/dev/accel0", "{transport}", "{sandbox.gate_socket}")
        event = frontend.event()
        print("up")
        wait = lambda: frontend.await_interrupt(event)
        for work in (wait, lambda: frontend.ioctl(0xDC0A), frontend.event):
            try:
                work()
            except OSError as error:
                print(error.errno, error.strerror)
    """
    with subprocess.Popen(python(devgate, script), stdout=subprocess.PIPE, text=True) as client:
        try:
            assert client.stdout.readline() == "up\n"
            daemon.admin.destroy(sandbox.id)
            said, _ = client.communicate(timeout=TIMEOUT)
        finally:
            client.kill()
    assert said == f"{errno.EPIPE} client.disconnected\n" * 3


@both_transports
def test_nested_buffers_and_returned_files(devgate, scratch, transport):
    from programs.library.mock_gate import FIRST_FILE, NEW_FILE, GrpcGate, RingGate

    script = f"""
        frontend = LibraryFrontend("/dev/mock", "{transport}", "{scratch}/gate.sock")
        main, a, b = (ctypes.create_string_buffer(s, len(s)) for s in (b"main", b"abc", b"12345"))
        nested = (c_size_t * 4)(ctypes.addressof(a), len(a), ctypes.addressof(b), len(b))
        buffers = (main, c_size_t(len(main)), nested, c_size_t(2))
        number = receive("device_ioctl", frontend.device, 1, *buffers, kind=c_int64)
        library().devgate_device_destroy(receive("device_adopt", frontend.device, number))
        library().devgate_device_destroy(frontend.device)
        print(b"".join((main, a, b)).decode(), *nested[::2])
    """
    gate = {"ring": RingGate, "grpc": GrpcGate}[transport](scratch)
    try:
        said = output(*python(devgate, script)).split()
    finally:
        gate.stop()
    assert said == ["niamcba54321", *map(str, gate.addresses)]
    assert gate.closed == [NEW_FILE, FIRST_FILE]


@pytest.mark.parametrize(
    ("folder", "rule"), [("devgate", "client.connect"), ("elsewhere", "client.no-grpc")]
)
def test_where_the_module_is_looked_for(devgate, scratch, folder, rule):
    (scratch / folder).mkdir()
    shutil.copy(MODULE, scratch / folder)
    script = f"""
        try:
            LibraryFrontend("/dev/accel0", "grpc", "{scratch}/missing.sock")
        except OSError as error:
            print(error.strerror)
    """
    assert output(*python(devgate, script, shutil.copy(LIBRARY, scratch))) == f"{rule}\n"


def test_the_library_exports_its_header_and_nothing_else():
    declared = set()
    versions = {"devgate.h": "DEVGATE_1", "tenstorrent.h": "DEVGATE_2", "upmem.h": "DEVGATE_2"}
    for file, version in versions.items():
        header = (ROOT / "client/include/devgate" / file).read_text()
        for name in re.findall(r"\b(devgate_\w+)\(", header):
            declared.add(f"{name}@@{'DEVGATE_3' if '_info_agent' in name else version}")
    assert exports(LIBRARY) == declared
    assert "[libdevgate.so.1]" in output("readelf", "-d", LIBRARY)
    assert needs(LIBRARY) == set()


def test_the_module_exports_one_symbol_and_uses_no_protobuf():
    assert exports(MODULE) == {"devgate_grpc_module"}
    assert needs(MODULE) <= {"libgrpc", "libgpr"}


def test_pkg_config_gives_what_a_c_program_needs(scratch):
    environment = {**os.environ, "PKG_CONFIG_PATH": str(BUILD / "meson-uninstalled")}
    flags = output("pkg-config", "--cflags", "--libs", "devgate", env=environment).split()
    source = ROOT / "tests/programs/library/plain_c.c"
    output("cc", source, *flags, "-o", scratch / "program")
