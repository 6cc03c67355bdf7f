"""devgate-runtime over real runc and crun."""

import json
import os
import select
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from containers import CAPABILITIES, add_libraries, await_release, cause, needs, succeed
from support import NOBODY, ROOT, TIMEOUT, children, is_gone, wait_until

pytestmark = [pytest.mark.root, needs("runc", "crun", "busybox")]
both = pytest.mark.parametrize(
    "runtime", ["runc", pytest.param("crun", marks=pytest.mark.release_only)], indirect=True
)
DEMO_ENDS = "the model never saw the call\n"
MUSL = Path("/lib/ld-musl-x86_64.so.1")
ONE_PAGE = "version = 1\n[tpu-v4.quota]\npinned_bytes = 4096\n"


@both
def test_an_image_with_no_libc_uses_the_device_as_root_and_as_another(start_daemon, runtime):
    daemon = start_daemon("--device", "sim:tpu-v4")
    for uid in (0, NOBODY):
        runtime.spec["process"]["user"] = {"uid": uid, "gid": uid}
        output = succeed(runtime.run("tpu-demo"))
        assert f"as uid {uid}\n" in output and output.endswith(DEMO_ENDS)
        assert list(daemon.admin.list()) == []
    assert json.loads((runtime.bundle / "config.json").read_text()) == runtime.spec
    assert sorted(os.listdir(runtime.bundle)) == ["config.json", "root"]


@both
@pytest.mark.release_only
def test_what_a_container_sees(daemon, runtime):
    runtime.spec["annotations"]["devgate.devices"] = "sim:tpu-v4,sim:tpu-v4 sim:mi210"
    runtime.spec["process"]["env"].append("DEVGATE_GATE_SOCKET=/elsewhere")
    runtime.leave_running()

    def shell(script):
        return runtime("exec", "one", "sh", "-c", script)

    assert succeed(shell("ls /sys/class/accel")).split() == ["accel0", "accel1"]
    assert "cannot" not in succeed(shell("cat /sys/devices/system/cpu/online"))
    assert " /sys/fs/cgroup " in succeed(shell("cat /proc/mounts"))
    assert "amdgpu" in succeed(shell("/run/devgate-bin/lsmod"))
    assert "NoNewPrivs:\t1" in succeed(shell("cat /proc/1/status"))
    variables = succeed(shell("cat /proc/1/environ")).split("\0")
    assert "DEVGATE_GATE_SOCKET=/dev/devgate/gate.sock" in variables
    assert "PATH=/dev/devgate-bin:/bin" in variables
    # Neither of these opens is trapped.
    assert "Permission denied" in cause(shell("echo >/dev/accel0"))
    number = os.stat(Path(daemon.admin.list()[0].folder) / "view/dev/accel0").st_rdev
    own_node = f"mknod /dev/own c {os.major(number)} {os.minor(number)} && echo >/dev/own"
    assert "Operation not permitted" in cause(shell(own_node))


@pytest.mark.release_only
def test_a_glibc_image_gets_the_preload_library(stage, daemon, runtime):
    program = stage / "tests/programs/workloads/lifecycle_dynamic"
    shutil.copy(program, runtime.root / "bin")
    add_libraries(runtime.root, program, stage / "client/preload/libdevgate-preload.so")
    output = succeed(runtime.run("sh", "-c", "echo $LD_PRELOAD; lifecycle_dynamic interrupt"))
    assert output == "/dev/devgate-bin/libdevgate-preload.so\nok interrupt\n"


@pytest.mark.release_only
def test_the_loaders_opens_are_not_trapped_if_the_library_loads(devgate, start_daemon, runtime):
    for shipped in (ROOT / "drivers/tpu").glob("*.toml"):
        text = shipped.read_text().replace("[node.accel]", "[node.accel]\nany_open_mode = true")
        devgate.file(f"profiles/{shipped.name}", text)
    config = devgate.file("config.toml", "version = 1\nprofiles = 'profiles'")
    daemon = start_daemon("--config", config)
    shutil.copy("/bin/echo", runtime.root / "bin/dynamic-echo")
    add_libraries(runtime.root, "/bin/echo")
    words = runtime.words("run", ["sh", "-c", "echo up; read line; dynamic-echo loaded"])
    with runtime.machine.start(runtime.program, *words) as container:
        assert container.stdout.readline() == "up\n"
        worker = children(daemon.process.pid)["devgate-worker"]
        os.kill(worker, signal.SIGSTOP)  # a trapped call would wait for it
        try:
            print(file=container.stdin, flush=True)
            assert select.select([container.stdout], [], [], 20)[0]
        finally:
            os.kill(worker, signal.SIGCONT)
        assert container.stdout.readline() == "loaded\n"


@pytest.mark.release_only
@pytest.mark.skipif(not MUSL.exists(), reason="needs musl")
def test_a_musl_image_works(daemon, runtime):
    source = """
        int open(const char*, int), ioctl(int, int, long);
        void _exit(int);
        __attribute__((force_align_arg_pointer)) void _start(void) {
          int tpu = open("/dev/accel0", 2), reset = 0x4008DC00;
          _exit(ioctl(tpu, reset, 1) == 0 && ioctl(tpu, reset, 3) == -1 ? 42 : 1);
        }"""
    link = ["-nostdlib", MUSL, f"-Wl,--dynamic-linker={MUSL}", "-o", runtime.root / "bin/on-musl"]
    subprocess.run(["cc", "-xc", "-", "-xnone", *link], input=source, text=True, check=True)
    (runtime.root / "lib").mkdir()
    shutil.copy(MUSL, runtime.root / "lib")
    result = runtime.run("on-musl")
    assert result.returncode == 42
    [notice] = result.stderr.splitlines()
    assert notice.startswith("devgate: refused GASKET_IOCTL_RESET value=0x3 ")


@both
def test_create_start_exec_and_delete(devgate, daemon, runtime):
    succeed(runtime(*runtime.words("create", ["sleep", "1000"])))
    assert [sandbox.container for sandbox in daemon.admin.list()] == ["one"]
    succeed(runtime("start", "one"))
    assert succeed(runtime("exec", "--user", "1000", "one", "tpu-demo")).endswith(DEMO_ENDS)
    variables = succeed(runtime("exec", "-e", "A=--cap", "one", "/bin/env"))
    assert "A=--cap\n" in variables and "DEVGATE_GATE_SOCKET=" in variables

    process = runtime.spec["process"] | {"args": ["tpu-demo"]}
    file = devgate.file("process.json", json.dumps(process))
    assert succeed(runtime("exec", "--process", file, "one")).endswith(DEMO_ENDS)
    assert json.loads(file.read_text()) == process

    process["capabilities"] = {"ambient": [*CAPABILITIES, "CAP_SYS_PTRACE"]}
    file.write_text(json.dumps(process))
    assert "capability CAP_SYS_PTRACE" in cause(runtime("exec", "-p", file, "one"))
    assert "capability CAP_BPF" in cause(runtime("exec", "-c", "CAP_BPF", "one", "true"))
    assert "cannot be checkpointed" in cause(runtime("checkpoint", "--image-path", "x", "one"))
    assert "cannot be restored" in cause(runtime("restore", "--bundle", runtime.bundle, "two"))
    opening = json.dumps({"devices": [{"allow": True, "access": "rwm"}]})
    assert "may not change its devices" in cause(runtime("update", "-r", "-", "one", stdin=opening))
    succeed(runtime("update", "--resources", "-", "one", stdin="{}"))

    succeed(runtime("delete", "--force", "one"))
    assert list(daemon.admin.list()) == []


@both
@pytest.mark.release_only
def test_the_lease_ends_however_the_container_does(devgate, start_daemon, runtime):
    daemon = start_daemon("--device", "sim:tpu-v4")
    runtime.leave_running()
    assert "in use" in cause(runtime.run("true", name="two"))
    os.kill(runtime.state()["pid"], signal.SIGKILL)
    await_release(daemon)
    assert cause(runtime("exec", "one", "true"))
    succeed(runtime("delete", "one"))

    runtime.leave_running()
    init = runtime.state()["pid"]
    daemon.admin.destroy(daemon.admin.list()[0].id)
    assert is_gone(init)
    # The name is taken, so the real runtime fails before any hook.
    assert "exists" in cause(runtime.run("true"))
    await_release(daemon)
    succeed(runtime("delete", "one"))

    words = runtime.words("run", ["sh", "-c", "echo up; sleep 1000"])
    with runtime.machine.start(runtime.program, *words) as wrapper:
        assert wrapper.stdout.readline() == "up\n"
        wrapper.kill()
        await_release(daemon)
    succeed(runtime("delete", "--force", "one"))

    runtime.spec["hooks"] = {"createRuntime": [{"path": "/bin/false"}]}
    assert "hook" in cause(runtime(*runtime.words("create", ["true"])))
    await_release(daemon)
    wait_until(lambda: len(os.listdir(runtime.bundle)) == 2, "the guarded bundles to go")


def test_the_lease_ends_if_the_wrapper_is_killed_before_the_container_exists(
    devgate, daemon, runtime
):
    script = '[ "$1" = --version ] && exec runc "$1"; [ "$1" = create ] && echo up && read line'
    stuck = devgate.file("stuck", f"#!/bin/sh\n{script}\n")
    stuck.chmod(0o755)
    words = [f"--devgate-runtime={stuck}", *runtime.words("create", ["true"])]
    with runtime.machine.start(runtime.program, *words) as wrapper:
        assert wrapper.stdout.readline() == "up\n"
        [sandbox] = daemon.admin.list()
        wrapper.kill()
        assert wrapper.wait(TIMEOUT) == -signal.SIGKILL
    # Only the wrapper's minder removes this, and it has ended the lease by then.
    wait_until(lambda: not (runtime.bundle / f".devgate-{sandbox.id}").exists(), "its bundle to go")
    assert list(daemon.admin.list()) == []


def test_with_the_daemon_down_only_those_that_ask_for_a_device_fail(devgate, start_daemon, runtime):
    log = devgate.scratch / "log"
    words = runtime.words("run", ["echo", "started"])
    result = runtime("--log", log, "--log-format=json", *words)
    assert "devgated is not running" in cause(result) and result.stdout == ""
    entry = json.loads(log.read_text())
    assert (entry["level"], entry["msg"]) == ("error", result.stderr.strip())

    daemon = start_daemon()
    runtime.leave_running("earlier")
    daemon.kill()
    assert "devgated is not running" in cause(runtime.run("true"))
    assert succeed(runtime("exec", "earlier", "tpu-demo")).endswith(DEMO_ENDS)
    succeed(runtime("delete", "--force", "earlier"))

    runtime.spec["annotations"] = {}
    runtime.spec["process"]["env"].append("DEVGATE_DEVICES=sim:tpu-v4")
    assert "accel0" not in succeed(runtime.run("ls", "/dev"))
    assert list(start_daemon().admin.list()) == []


def test_other_containers_pass_through_untouched(devgate, runtime):
    script = '#!/bin/sh\n[ "$3" = state ] && exec echo {}\necho "$@"; cat <&3; echo $PPID\n'
    fake = devgate.file("fake", script)
    fake.chmod(0o755)
    config = devgate.file("runtime.toml", f'version = 1\nruntime = "{fake}"\n')
    passed = devgate.file("passed", "descriptor\n")
    runtime.spec["annotations"] = {"devgate.policy": "compute"}
    for words in (
        runtime.words("create", ["true"]),
        ["exec", "-c", "CAP_BPF", "one", "id"],
        ["list"],
    ):
        words = ["--root", "run", *map(str, words)]
        wrapper = [devgate.stage / "tools/devgate-runtime", f"--devgate-config={config}", *words]
        shell = f'LD_DEBUG=files exec "$@" 3<{passed}'
        result = runtime.machine.run("sh", "-c", shell, "sh", *wrapper)
        assert succeed(result) == f"{' '.join(words)}\ndescriptor\n{os.getpid()}\n"
        assert "libc.so" in result.stderr and "grpc" not in result.stderr
    assert "runc version" in succeed(runtime.machine.run(wrapper[0], "--version"))


@pytest.mark.release_only
def test_annotations_choose_a_tenant_and_can_only_narrow(devgate, start_daemon, runtime):
    devgate.file("small.toml", ONE_PAGE)
    config = """version = 1
        [tenant.open]
        devices = ["sim:tpu-v4"]
        annotation = true
        [tenant.small]
        devices = ["sim:tpu-v4"]
        policy = "small.toml"
    """
    start_daemon("--config", devgate.file("devgated.toml", config))
    annotations = runtime.spec["annotations"]
    annotations["devgate.tenant"] = "small"
    assert "annotation" in cause(runtime.run("true"))
    annotations["devgate.tenant"] = "open"
    succeed(runtime.run("tpu-demo"))
    as_small = ["--devgate-tenant=small", *runtime.words("run", ["tpu-demo"])]
    assert "MAP_BUFFER" in cause(runtime(*as_small))

    annotations["devgate.policy"] = ONE_PAGE
    assert "MAP_BUFFER" in cause(runtime.run("tpu-demo"))
    annotations["devgate.policy"] = ONE_PAGE.replace("4096", "8192")
    assert "can only narrow" in cause(
        runtime("--devgate-tenant=small", *runtime.words("run", ["true"]))
    )
    annotations["devgate.policy"] = str(devgate.scratch / "small.toml")
    assert "neither a shipped policy's name nor TOML" in cause(runtime.run("true"))
