"""Containers that could get round the gate. The unit tests have more cases."""

import copy
import os
import stat

import pytest
from containers import await_release, cause, needs, succeed
from support import AS_NOBODY

pytestmark = [pytest.mark.root, needs("runc", "busybox")]


def test_each_refusal_gives_its_reason_and_keeps_no_lease(devgate, daemon, runtime):
    sandbox = daemon.admin.create("sim:tpu-v4")
    number = os.stat(f"{sandbox.folder}/view/dev/accel0").st_rdev
    daemon.admin.destroy(sandbox.id)
    granted = {"type": "c", "major": os.major(number), "minor": os.minor(number)}
    os.mknod(devgate.scratch / "twin", stat.S_IFCHR, number)
    (devgate.scratch / "link").symlink_to("/proc/sys")

    def bind(source):
        return "mounts", {"destination": "/mnt", "source": str(source), "options": ["rbind"]}

    good = runtime.spec
    for (place, entry), reason in (
        (bind("/"), "the host's /dev"),
        (bind("/sys/class"), "the host's /sys"),
        (bind("../link"), "the host's /proc"),
        (bind(devgate.socket), "devgate's admin socket"),
        (bind(daemon.state / "sandboxes"), "devgate's state directory"),
        (bind(devgate.scratch / "twin"), "the real node /dev/accel0"),
        (("linux.devices", {"path": "/dev/other", **granted}), "the real node /dev/accel0"),
        (("linux.devices", {"path": "/dev/vfio/7", "type": "c"}), "the real node /dev/vfio/7"),
        (("linux.resources.devices", {"allow": True, **granted}), "cgroup allows /dev/accel0"),
        (("process.capabilities.inheritable", "CAP_SYS_RAWIO"), "capability CAP_SYS_RAWIO"),
    ):
        holder = runtime.spec = copy.deepcopy(good)
        *parents, key = place.split(".")
        for parent in parents:
            holder = holder[parent]
        holder.setdefault(key, []).append(entry)
        result = runtime.run("echo", "started")
        assert "refused container one: " in cause(result) and reason in result.stderr
        assert result.stdout == ""
        assert list(daemon.admin.list()) == []

    runtime.spec = copy.deepcopy(good)
    del runtime.spec["process"]["capabilities"]
    assert "it lists no capabilities" in cause(runtime.run("true"))

    runtime.spec = good
    words = runtime.words("run", ["true"])
    assert "rootless" in cause(runtime.machine.run(*AS_NOBODY, runtime.program, *words))
    assert "rootless" in cause(runtime("--rootless", "true", *words))
    assert "no device cgroup" in cause(runtime("--cgroup-manager=disabled", *words))

    volume = devgate.file("volume/file", "shared\n").parent
    good["mounts"].append(bind(os.path.relpath(volume, runtime.bundle))[1])
    assert succeed(runtime.run("cat", "/mnt/file")) == "shared\n"
    await_release(daemon)


def test_the_nodes_of_the_daemons_own_profiles_are_refused_too(devgate, start_daemon, runtime):
    profile = """version = 1
        name = "own"
        summary = "A test."
        node.main = { path = "/dev/own{n}", descriptor = "main" }
        descriptor.main = {}
    """
    devgate.file("more/own.profile.toml", profile)
    start_daemon("--config", devgate.file("config.toml", 'version = 1\nprofiles = "more"'))
    node = {"path": "/dev/own1", "type": "c", "major": 1, "minor": 3}
    runtime.spec["linux"].setdefault("devices", []).append(node)
    assert "the real node /dev/own1" in cause(runtime.run("true"))


def test_a_pods_pause_container_takes_no_device(runtime):
    runtime.spec["annotations"]["io.kubernetes.cri.container-type"] = "sandbox"
    assert "accel0" not in succeed(runtime.run("ls", "/dev"))  # with no daemon, at that
