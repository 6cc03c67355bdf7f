"""CDI names under real podman, with and without devgate-runtime."""

import json
import os
import signal

import pytest
from containers import Podman, add_library_client, await_release, cause, needs, succeed

with_podman = [
    pytest.mark.root,
    pytest.mark.release_only,
    needs("podman", "runc", "crun", "busybox"),
]
TPU = "--device=devgate.io/device=sim:tpu-v4"


def marked(test):
    for mark in with_podman:
        test = mark(test)
    return test


def write_spec(devgate, podman):
    program = devgate.stage / "tools/devgate"
    return succeed(podman.machine.run(program, "cdi", "--output", "/run/cdi")).split()


def test_the_spec_names_devices_and_kinds_but_no_node(devgate, start_daemon):
    start_daemon("--device", "sim:tpu-v4", "sim:tpu-v4")
    text = succeed(devgate.tool("cdi"))
    spec = json.loads(text)
    wanted = {d["name"]: d["containerEdits"]["hooks"][0]["args"][-1] for d in spec["devices"]}
    assert wanted["sim:tpu-v4"] == "sim:tpu-v4" and wanted["sim:tpu-v4.1"] == "sim:tpu-v4#1"
    assert "deviceNodes" not in text and "accel" not in text
    for edits in (spec["containerEdits"], *(d["containerEdits"] for d in spec["devices"])):
        assert all(hook["env"] for hook in edits["hooks"])


@marked
@pytest.mark.parametrize("real", ["runc", "crun"])
def test_without_the_wrapper_a_container_gets_its_own_sockets_alone(devgate, daemon, real):
    podman = Podman(devgate, real, wrapped=False)
    client = add_library_client(podman.root, devgate.stage)
    with podman:
        assert TPU.removeprefix("--device=") in write_spec(devgate, podman)
        other = daemon.admin.create("sim:tpu-v4")
        succeed(podman.run("--detach", "--name=one", TPU, TPU, "base", "sleep", "1000"))
        socket = "--env=DEVGATE_GATE_SOCKET=/dev/devgate/gate.sock"
        assert "reset-type" in succeed(podman("exec", "--user=1000", socket, "one", client))
        assert "No such file" in cause(podman("exec", "one", "tpu-demo"))

        [ours] = [sandbox for sandbox in daemon.admin.list() if sandbox.container]
        assert len(ours.devices) == 2 and ours.calls > 0
        init = int(succeed(podman("inspect", "--format={{.State.Pid}}", "one")))
        assert os.path.samefile(f"/proc/{init}/root/dev/devgate/gate.sock", ours.gate_socket)
        daemon.admin.destroy(other.id)
        os.kill(init, signal.SIGKILL)
        await_release(daemon)

        assert "reset-type" in succeed(podman.run(TPU, "base", client))
        await_release(daemon)
        refused = cause(podman.run(TPU, "--cap-add=SYS_PTRACE", "base", "true"))
        if real == "crun":  # runc cannot do without cgroups
            assert "hook" in cause(podman.run(TPU, "--cgroups=disabled", "base", "true"))
        daemon.stop()
        down = cause(podman.run(TPU, "base", "true"))
        if real == "runc":  # crun does not pass on what a hook says
            assert "CAP_SYS_PTRACE" in refused and "devgated is not running" in down


@marked
def test_with_the_wrapper_the_same_name_gives_everything(devgate, start_daemon):
    daemon = start_daemon("--device", "sim:tpu-v4", "sim:tpu-v4")
    with Podman(devgate) as podman:
        write_spec(devgate, podman)
        succeed(podman.run("--detach", "--name=one", f"{TPU}.0", "base", "sleep", "1000"))
        assert "the model never saw the call" in succeed(podman("exec", "one", "tpu-demo"))
        [sandbox] = daemon.admin.list()
        assert [device.inventory_name for device in sandbox.devices] == ["sim:tpu-v4#0"]
    await_release(daemon)
