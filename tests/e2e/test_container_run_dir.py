"""A container may have anything at /run, and still gets its device."""

import json
import os
import shutil

import pytest
from containers import Podman, add_libraries, add_library_client, cause, needs, succeed

pytestmark = [pytest.mark.root, needs("runc", "crun", "busybox")]
both = pytest.mark.parametrize(
    "runtime", ["runc", pytest.param("crun", marks=pytest.mark.release_only)], indirect=True
)
DEMO_ENDS = "the model never saw the call\n"
BOTH = ["/run/devgate-bin/enter", "/run/devgate/policy.txt"]
# Prints those of BOTH that the container has.
LIST = f"for file in {' '.join(BOTH)}; do test -s $file && echo $file; done; true"


def volume(place, *options):
    return {"destination": place, "type": "bind", "options": ["rbind", *options]}


def tmpfs(place, *options):
    return {"destination": place, "type": "tmpfs", "source": "tmpfs", "options": list(options)}


# The container's mounts, the links in its image, and what there is room for in /run.
LAYOUTS = {
    "read-only volume": ([volume("/run", "ro")], {}, []),
    "writable volume": ([volume("/run")], {}, []),
    "tmpfs": ([tmpfs("/run", "noexec")], {}, BOTH),
    "read-only tmpfs": ([tmpfs("/run", "ro")], {}, []),
    "volume over a tmpfs, by /var/run": (
        [tmpfs("/run"), volume("/var/run")],
        {"var/run": "../run"},
        [],
    ),
    "volume below /var/run": ([volume("/var/run/secrets", "ro")], {"var/run": "/run"}, BOTH),
    "link": ([], {"run": "var/run"}, BOTH),
    "link into a volume": ([volume("/var")], {"run": "/var/run"}, []),
    "link to itself": ([], {"run": "run"}, []),
    "volume at /run/devgate": ([volume("/run/devgate")], {}, BOTH[:1]),
    "volume in /run/devgate-bin": ([volume("/run/devgate-bin/own")], {}, BOTH[1:]),
    "volume in devgate's place": ([volume("/dev/devgate-bin/enter")], {}, BOTH),
}


def start_and_use(runtime):
    """Gives what a container has in /run, once its first process and an exec have used the TPU."""
    script = "tpu-demo >/dev/first; sleep 1000"
    succeed(runtime(*runtime.words("run --detach", ["sh", "-c", script])))
    wait = f"until case $(cat /dev/first) in *'{DEMO_ENDS[:-1]}') ;; *) false; esac; do :; done"
    succeed(runtime("exec", "one", "sh", "-c", wait))
    assert succeed(runtime("exec", "--user=1000", "one", "tpu-demo")).endswith(DEMO_ENDS)
    return succeed(runtime("exec", "one", "sh", "-c", LIST)).split()


@both
@pytest.mark.parametrize(
    "layout",
    [
        name if name.endswith(" volume") else pytest.param(name, marks=pytest.mark.release_only)
        for name in LAYOUTS
    ],
)
def test_the_device_works_and_a_volume_is_left_alone(devgate, daemon, runtime, layout):
    mounts, links, expected = LAYOUTS[layout]
    data = devgate.scratch / "volume"
    data.mkdir()
    for name, target in links.items():
        (runtime.root / name).parent.mkdir(exist_ok=True)
        (runtime.root / name).symlink_to(target)
    if "run" not in links:
        (runtime.root / "run").mkdir()
    runtime.spec["mounts"] += [{"source": str(data)} | mount for mount in mounts]
    assert start_and_use(runtime) == expected
    assert os.listdir(data) == []


@both
@pytest.mark.release_only
@pytest.mark.parametrize("on_the_host", [False, True])
def test_a_read_only_root(daemon, runtime, on_the_host):
    runtime.spec["root"]["readonly"] = True
    for name in ("proc", "dev", "sys", "run"):
        (runtime.root / name).mkdir()
    if on_the_host:
        succeed(runtime.machine.run("mount", "--bind", "-o", "ro", runtime.root, runtime.root))
    assert start_and_use(runtime) == ([] if on_the_host else BOTH)


@pytest.mark.release_only
def test_nothing_of_devgates_needs_run(devgate, daemon, runtime):
    client = add_library_client(runtime.root, devgate.stage)
    programs = [devgate.stage / "tools/devgate", "/bin/cat"]
    add_libraries(runtime.root, *programs)
    shutil.copy(programs[0], runtime.root / "bin")
    shutil.copy(programs[1], runtime.root / "bin/dynamic-cat")
    runtime.spec["annotations"]["devgate.devices"] = "sim:tpu-v4 sim:h100 sim:mi210"
    runtime.spec["mounts"].append(tmpfs("/run", "ro"))
    runtime.leave_running()

    def shell(script):
        return runtime("exec", "one", "sh", "-c", script)

    assert "amdgpu" in succeed(runtime("exec", "one", "lsmod"))
    assert "ModifyDeviceFiles: 0" in succeed(shell("dynamic-cat /proc/driver/nvidia/params"))
    assert "reset-type" in succeed(shell(f"unset DEVGATE_GATE_SOCKET; {client}"))
    assert "reset-type" in shell("devgate log").stdout
    assert "GASKET_IOCTL_RESET" in succeed(shell("devgate policy show"))
    assert "busy" in cause(shell("busybox mv /dev/devgate-bin /dev/moved"))


@pytest.mark.release_only
def test_exec_uses_the_paths_that_the_container_started_with(daemon, runtime):
    runtime.leave_running()
    path = f"{runtime.state()['bundle']}/config.json"
    with open(path, "r+") as file:
        spec = json.load(file)
        spec["process"]["args"][0] = "/run/devgate-bin/enter"  # as release 0.4 had it
        file.seek(0)
        json.dump(spec, file)
        file.truncate()
    variables = succeed(runtime("exec", "--env=A=1", "one", "/bin/env"))
    assert "DEVGATE_GATE_SOCKET=/run/devgate/gate.sock\n" in variables


@needs("podman")
@pytest.mark.release_only
@pytest.mark.parametrize(("real", "wrapped"), [("runc", True), ("crun", True), ("runc", False)])
def test_podman_by_cdi_with_a_read_only_volume(devgate, daemon, real, wrapped):
    podman = Podman(devgate, real, wrapped)
    client = add_library_client(podman.root, devgate.stage)
    data = devgate.scratch / "volume"
    data.mkdir()
    with podman:
        succeed(podman.machine.run(devgate.stage / "tools/devgate", "cdi", "--output", "/run/cdi"))
        options = ["--device=devgate.io/device=sim:tpu-v4", f"--volume={data}:/run:ro"]
        succeed(podman.run("--detach", "--name=one", *options, "base", "sleep", "1000"))
        assert "reset-type" in succeed(podman("exec", "one", client))
        if wrapped:
            assert succeed(podman("exec", "one", "tpu-demo")).endswith(DEMO_ENDS)
