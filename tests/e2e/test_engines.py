"""devgate-runtime under real podman and containerd."""

import hashlib
import json
import subprocess
from pathlib import Path

import pytest
from containers import Machine, Podman, await_release, cause, make_root, needs, succeed
from support import TIMEOUT, wait_until

pytestmark = [pytest.mark.root, pytest.mark.release_only, needs("runc", "busybox")]
ASK = ("--annotation", "devgate.devices=sim:tpu-v4")
DEMO_ENDS = "the model never saw the call"


@needs("podman", "crun")
@pytest.mark.parametrize("real", ["runc", "crun"])
def test_podman_runs_execs_restarts_and_removes(devgate, start_daemon, real):
    daemon = start_daemon("--device", "sim:tpu-v4")
    with Podman(devgate, real) as podman:
        assert DEMO_ENDS in succeed(
            podman.run("--rm", "-t", "--user=1000", *ASK, "base", "tpu-demo")
        )
        succeed(podman.run("--detach", "--name=one", "--read-only", *ASK, "base", "sleep", "1000"))
        [first] = daemon.admin.list()
        succeed(podman("restart", "--time=0", "one"))
        assert DEMO_ENDS in succeed(podman("exec", "one", "tpu-demo"))
        # podman's own profile allows these: a user namespace, pidfd_getfd and i386.
        calls = podman("exec", "one", "raw_calls", "272,268435456", "438,-1", "i386")
        assert succeed(calls).split() == ["EPERM", "EPERM", "killed"]
        [second] = daemon.admin.list()
        assert first.id != second.id and first.container == second.container
        assert "it has the capability" in cause(podman("exec", "--privileged", "one", "true"))
        succeed(podman("rm", "--force", "--time=0", "one"))
        await_release(daemon)


@needs("podman")
def test_podman_shows_why_a_container_is_refused(devgate, daemon):
    with Podman(devgate) as podman:
        for option, reason in (
            ("--privileged", "it is privileged"),
            ("--pid=host", "no pid namespace of its own"),
            ("--cap-add=SYS_PTRACE", "the capability CAP_SYS_PTRACE"),
        ):
            assert reason in cause(podman.run(option, *ASK, "base", "true"))
        daemon.stop()
        assert "devgated is not running" in cause(podman.run(*ASK, "base", "true"))
        assert succeed(podman.run("base", "echo", "fine")) == "fine\n"


def annotate_manifest(layout, key):
    index = json.loads((layout / "index.json").read_text())
    [entry] = index["manifests"]
    blobs = layout / "blobs/sha256"
    manifest = json.loads((blobs / entry["digest"].split(":")[1]).read_text())
    manifest.pop("annotations", None)
    manifest[key] = {"devgate.devices": "sim:tpu-v4", "io.container.manager": "none"}
    data = json.dumps(manifest).encode()
    digest = hashlib.sha256(data).hexdigest()
    (blobs / digest).write_bytes(data)
    entry.update(digest=f"sha256:{digest}", size=len(data))
    (layout / "index.json").write_text(json.dumps(index))


@needs("podman")
def test_an_image_cannot_ask_for_a_device(devgate, daemon):
    with Podman(devgate) as podman:
        changes = ["-c", "LABEL devgate.devices=sim:tpu-v4", "-c", "ENV devgate.devices=sim:tpu-v4"]
        succeed(podman("import", *changes, podman.archive, "labelled"))
        assert "accel0" not in succeed(podman.run("labelled", "ls", "/dev"))

        layout = "/run/layout"  # its path becomes the image's name, which allows few
        succeed(podman("save", "--format=oci-dir", "--output", layout, "base"))
        for key in ("annotations", "ANNOTATIONS"):
            annotate_manifest(Path(f"/proc/{podman.machine.holder.pid}/root{layout}"), key)
            image = succeed(podman("pull", "--quiet", f"oci:{layout}")).strip()
            result = podman.run(image, "ls", "/dev")
            # Later releases of podman do not copy them.
            assert "accel0" not in result.stdout
            assert result.returncode == 0 or "its image has devgate annotations" in result.stderr
        assert list(daemon.admin.list()) == []


@pytest.fixture
def ctr(devgate):
    machine = Machine(devgate)
    config = """version = 2
        disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt",
                            "io.containerd.snapshotter.v1.aufs"]
    """
    config = devgate.file("containerd.toml", config)
    quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)

    def call(*words):
        if words[0] == "run":
            wrapper = machine.wrapper("runc")
            words = ("run", "--runc-binary", wrapper, f"--cgroup=/{machine.cgroup}/c", *words[1:])
        return machine.run("ctr", *words)

    with machine.start("containerd", "--config", config, **quiet) as containerd:
        try:
            socket = "/run/containerd/containerd.sock"
            wait_until(lambda: machine.run("test", "-S", socket).returncode == 0, "containerd")
            yield call
            for task in call("task", "list", "--quiet").stdout.split():
                call("task", "delete", "--force", task)
        finally:
            containerd.terminate()
            containerd.wait(TIMEOUT)
    machine.close()


@needs("containerd", "ctr")
def test_containerd(devgate, daemon, ctr):
    root = ("--rootfs", make_root(devgate.scratch / "root", devgate.stage))
    assert DEMO_ENDS in succeed(ctr("run", "--rm", *ASK, *root, "one", "tpu-demo"))
    succeed(ctr("run", "--detach", "--seccomp", *ASK, *root, "two", "sleep", "1000"))
    assert DEMO_ENDS in succeed(ctr("task", "exec", "--exec-id=demo", "two", "tpu-demo"))
    assert [sandbox.container for sandbox in daemon.admin.list()] == ["two"]
    succeed(ctr("task", "delete", "--force", "two"))
    await_release(daemon)

    assert "it is privileged" in cause(ctr("run", "--rm", "--privileged", *ASK, *root, "x", "true"))
    daemon.stop()
    assert "devgated is not running" in cause(ctr("run", "--rm", *ASK, *root, "three", "true"))
    assert succeed(ctr("run", "--rm", *root, "four", "/bin/echo", "fine")) == "fine\n"
