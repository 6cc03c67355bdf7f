import os
import subprocess

import grpc
import pytest
from support import AS_NOBODY, PYTHON, TIMEOUT, cause_of_refusal, wait_until


def test_run_uses_the_daemon_and_an_operator_can_end_it(devgate, daemon):
    with devgate.start_waiting("echo survived") as process:
        [sandbox] = daemon.admin.list()
        daemon.admin.destroy(sandbox.id)
        assert process.wait(TIMEOUT) == 125
        assert process.communicate() == ("", "devgate: the sandbox was revoked\n")
    assert list(daemon.admin.list()) == []
    with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
        daemon.admin.destroy(sandbox.id)


def test_sandboxes_outlive_the_daemon(devgate, start_daemon):
    first = start_daemon()
    with devgate.start_waiting(f"{devgate.workload('lifecycle')} interrupt") as process:
        [sandbox] = first.admin.list()
        first.kill()
        result = devgate.run("true")
        assert result.returncode == 125
        assert "devgated does not answer" in result.stderr
        assert [found.id for found in start_daemon().admin.list()] == [sandbox.id]
        assert process.communicate("\n", TIMEOUT)[0] == "ok interrupt\n"


def test_only_offered_devices_are_leased_all_or_none(start_daemon):
    daemon = start_daemon("--device", "sim:tpu-v4", "sim:tpu-v4")
    assert "not among the devices" in cause_of_refusal(daemon, "sim:tpu-v4", "sim:tpu-v4lite")
    both = daemon.admin.create("sim:tpu-v4", "sim:tpu-v4")
    assert [(d.name, *d.nodes) for d in both.devices] == [
        ("sim:tpu-v4", "/dev/accel0"),
        ("sim:tpu-v4#1", "/dev/accel1"),
    ]
    assert "in use" in cause_of_refusal(daemon, "sim:tpu-v4")
    daemon.admin.destroy(both.id)
    daemon.admin.create("sim:tpu-v4", "sim:tpu-v4")


def test_a_faulty_policy_starts_nothing(daemon):
    cause = cause_of_refusal(daemon, "sim:tpu-v4", policy="version = 1\n\n[tpu-v5.quota]\n")
    assert cause.startswith("given.toml:3:1: unknown profile 'tpu-v5'")
    assert list((daemon.state / "sandboxes").iterdir()) == []


def test_the_configured_policy_applies(devgate, start_daemon):
    devgate.file("site.toml", "version = 1\ngasket.quota.descriptors = 0\n")
    start_daemon("--config", devgate.file("config.toml", 'version = 1\npolicy = "site.toml"\n'))
    assert "Too many open files" in devgate.run(PYTHON, "-c", "open('/dev/accel0', 'r+b')").stderr


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("version = 1\nsokcet = 'x'\n", "config.toml:2:10: unknown key 'sokcet'"),
        ("version = 2\n", "config.toml:1:11: version: this release reads version 1 only"),
        ("version = 1\npolicy = 'config.toml'\n", "config.toml:2:10: unknown profile 'policy'"),
        ("version = 1\ndevices = ['sim:none']\n", "unknown device 'sim:none'"),
        ("version = 1\nmodel.'sim:none' = {}\n", "sim:none: there is no such model"),
        ("version = 1\nmodel.'sim:tpu-v4'.reset_fails = 1\n", "expected true or false"),
    ],
)
def test_a_faulty_configuration_is_named(devgate, config, message):
    program = [devgate.stage / "tools/devgated", "--config", devgate.file("config.toml", config)]
    places = ["--socket", devgate.socket, "--state-dir", devgate.scratch / "state"]
    result = subprocess.run([*program, *places], capture_output=True, text=True, timeout=TIMEOUT)
    assert result.returncode == 1
    assert message in result.stderr
    assert not devgate.socket.exists()


@pytest.mark.root
def test_only_root_reaches_the_daemon_or_a_sandbox_socket(devgate, daemon):
    sandbox = daemon.admin.create("sim:tpu-v4")

    def first_bytes(prefix, path):
        script = (
            f"import socket; s = socket.socket(socket.AF_UNIX); s.connect('{path}');"
            "print(len(s.recv(1)))"
        )
        result = subprocess.run([*prefix, PYTHON, "-c", script], capture_output=True, text=True)
        return result.stdout.strip() or result.stderr.splitlines()[-1]

    for path in (devgate.socket, sandbox.gate_socket):
        assert first_bytes([], path) == "1"
        assert first_bytes(AS_NOBODY, path).startswith("PermissionError")
    os.chmod(devgate.socket, 0o666)
    assert first_bytes(AS_NOBODY, devgate.socket) == "0"


@pytest.mark.release_only
def test_a_sandbox_ends_if_its_command_never_attaches(daemon):
    from devgate.v1 import admin_pb2

    kept = daemon.admin.create("sim:tpu-v4")
    request = admin_pb2.CreateSandboxRequest(devices=["sim:tpu-v4"], will_attach=True)
    daemon.admin.stub.CreateSandbox(request, timeout=TIMEOUT)
    wait_until(lambda: [s.id for s in daemon.admin.list()] == [kept.id], "its end")
