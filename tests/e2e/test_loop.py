"""The loop profile, on this machine's own kernel, with util-linux's own programs."""

import fcntl
import os
import re
import select
import signal
import stat
import subprocess
from errno import ENOTTY, EPERM
from pathlib import Path

import pytest
from containers import await_release, cause, needs, succeed
from support import AS_NOBODY, PYTHON, ROOT, children, wait_until

pytestmark = pytest.mark.root

LOOP_CTL_ADD, LOOP_CTL_REMOVE = 0x4C80, 0x4C81
SIZE = 3 << 20


class Loop:
    def __init__(self, devgate, number):
        self.devgate = devgate
        self.number = number
        self.node = f"/dev/loop{number}"
        self.image = devgate.file("images/disk.img", "")
        self.image.write_bytes(bytes(SIZE))
        self.image.chmod(0o666)
        self.settings = {"devices": [self.node], "options": ["--writable", self.image.parent]}

    def run(self, *command, **settings):
        return self.devgate.run(*command, **self.settings, **settings)

    def visit(self, tenant, script="true"):
        options = [*self.settings["options"], "--tenant", tenant]
        return self.devgate.run("sh", "-ec", script, devices=[self.node], options=options)

    def on_host(self, *command):
        subprocess.run(command, check=True, env=self.devgate.environment)

    def settings_script(self):
        """Prints all that an attached file changes in /sys."""
        names = "ro size loop/* queue/*_block_size queue/discard_* queue/rotational"
        return f"cd /sys/block/loop{self.number}; grep -s . {names} || true"

    def sysfs(self, name):
        path = Path(f"/sys/block/loop{self.number}/{name}")
        return path.read_text().strip() if path.exists() else None


@pytest.fixture
def loop(devgate):
    """A loop device that this test makes, and removes again."""
    with open("/dev/loop-control") as control:
        number = next(n for n in range(4000, 5000) if not Path(f"/sys/block/loop{n}").exists())
        fcntl.ioctl(control, LOOP_CTL_ADD, number)
        made = Loop(devgate, number)
        yield made
        subprocess.run(["losetup", "-d", made.node], capture_output=True, env=devgate.environment)

        def remove():
            try:
                return fcntl.ioctl(control, LOOP_CTL_REMOVE, number) >= 0
            except OSError:  # udev may still have it open
                return False

        wait_until(remove, "the loop device to be free")
        Path(f"/var/lib/devgate/devices/!dev!loop{number}.json").unlink(missing_ok=True)


def test_losetup_attaches_shows_and_detaches(loop):
    script = f"""set -e
        losetup {loop.node} {loop.image}
        blockdev --getsize64 {loop.node}
        losetup {loop.node}
        losetup --list --noheadings --raw --output NAME,BACK-FILE
        read line
        losetup --detach {loop.node}"""
    with loop.devgate.start("sh", "-c", script, **loop.settings) as process:
        size, shown, listed = (process.stdout.readline() for _ in range(3))
        assert size == f"{SIZE}\n", process.stderr.read()
        assert shown.startswith(loop.node) and shown.endswith(
            f":{loop.image.stat().st_ino} ({loop.image})\n"
        )
        assert listed == f"{loop.node} {loop.image}\n"
        assert loop.sysfs("size") == str(SIZE // 512)
        assert process.communicate("\n") == ("", "")
    wait_until(lambda: loop.sysfs("size") == "0", "the detach")
    assert loop.devgate.audit("deny") == []


def test_the_same_user_is_refused_without_devgate(loop):
    command = [*AS_NOBODY, "blockdev", "--getsize64", loop.node]
    result = subprocess.run(command, capture_output=True, text=True, env=loop.devgate.environment)
    assert "Permission denied" in result.stderr


def data_window(access, ranges=""):
    return f"""version = 1
        [loop.window.data]
        reason = "A test."
        region = "data"
        mode = "checked"
        access = "{access}"
        {ranges}"""


def test_ordinary_programs_read_and_write_through_a_window(loop):
    script = f"""set -e
        losetup {loop.node} {loop.image}
        seq 400000 >/tmp/numbers
        dd if=/tmp/numbers of={loop.node} bs=4M conv=fsync status=none
        cmp --bytes $(wc -c </tmp/numbers) /tmp/numbers {loop.node}
        echo first >{loop.node}
        od -A n -c -j 2 -N 3 {loop.node}
        wc -c <{loop.node}"""
    result = loop.run("bash", "-c", script, policy=data_window("read-write"))
    assert (result.stdout.split(), result.stderr) == (["r", "s", "t", str(SIZE)], "")
    assert loop.image.read_bytes().startswith(b"first\n4\n5\n")


@pytest.mark.parametrize(
    ("policy", "operands", "rule"),
    [
        (None, "if=NODE", "gate.no-window"),
        (data_window("read"), "if=/dev/zero of=NODE", "gate.read-only"),
        (data_window("read", "ranges = [[0, 512]]"), "if=NODE skip=1", "gate.no-window"),
        (data_window("read", "ranges = [[0, 512]]"), "if=NODE count=2", "gate.no-window"),
    ],
)
def test_a_read_or_write_needs_a_window(loop, policy, operands, rule):
    loop.image.write_bytes(b"x" * SIZE)
    copy = f"dd count=1 {operands.replace('NODE', loop.node)}"
    result = loop.run("sh", "-c", f"losetup {loop.node} {loop.image}; {copy}", policy=policy)
    assert "Operation not permitted" in result.stderr
    assert result.stdout == "x" * (512 if "count=2" in operands else 0)
    assert [record["rule"] for record in loop.devgate.audit("deny")] == [rule]
    assert loop.image.read_bytes() == b"x" * SIZE


def test_a_sync_needs_a_window_that_can_be_written(loop):
    script = f"losetup {loop.node} {loop.image}; sync {loop.node}"
    assert loop.run("sh", "-c", script, policy=data_window("read")).returncode == 1
    assert [record["request"] for record in loop.devgate.audit("deny")] == ["fsync"]


def test_a_trace_of_reads_is_replayed_with_their_positions(loop):
    trace = loop.devgate.scratch / "reads.trace"
    loop.settings["options"] += ["--record", trace]
    script = f"losetup {loop.node} {loop.image}; dd if={loop.node} of=/dev/null skip=1 count=3"
    assert loop.run("sh", "-ec", script, policy=data_window("read")).returncode == 0
    narrower = loop.devgate.file("narrower.toml", data_window("read", "ranges = [[0, 1024]]"))
    report = loop.devgate.report("policy", "replay", trace, "--policy", narrower, code=1)
    assert [(group["request"], group["count"]) for group in report["groups"]] == [("read", 2)]


@pytest.mark.parametrize(
    ("command", "options"), [(["busybox", "blockdev"], []), (["blockdev"], ["--no-preload"])]
)
def test_a_program_without_the_library_opens_it_read_only(loop, command, options):
    words = (*command, "--getss", loop.node)
    assert loop.devgate.output(*words, devices=[loop.node], options=options) == "512\n"


ORDINARY_WORK = """if True:
    import ctypes, fcntl, mmap, os, subprocess
    print("up", flush=True)
    input()
    subprocess.check_call("cat /etc/passwd >/tmp/file; sort /tmp/file >/dev/null", shell=True)
    fd = os.open("/tmp/file", os.O_RDWR)
    fcntl.flock(fd, fcntl.LOCK_EX)
    fcntl.lockf(fd, fcntl.LOCK_EX)
    os.lockf(fd, os.F_ULOCK, 0)
    mmap.mmap(fd, 0).close()
    assert ctypes.CDLL("libm.so.6") and ctypes.CDLL(None).fopen(b"/tmp/file", b"r+")
    print("done", flush=True)
"""


@pytest.mark.parametrize("preload", [True, False])
def test_work_on_ordinary_files_does_not_wait_for_the_worker(loop, preload):
    settings = {"devices": [loop.node], "options": [] if preload else ["--no-preload"]}
    with loop.devgate.start(PYTHON, "-c", ORDINARY_WORK, **settings) as process:
        assert process.stdout.readline() == "up\n"
        worker = children(process.pid)["devgate-worker"]
        os.kill(worker, signal.SIGSTOP)
        process.stdin.write("\n")
        process.stdin.flush()
        is_done = select.select([process.stdout], [], [], 30 if preload else 0.5)[0] != []
        os.kill(worker, signal.SIGCONT)
        assert (is_done, process.communicate()) == (preload, ("done\n", ""))


SET_BLOCK_SIZE = """if True:
    import fcntl, os, sys
    try:
        fcntl.ioctl(os.open(sys.argv[1], os.O_RDWR), 0x4C09, 2048)
    except OSError as error:
        sys.exit(error.errno)
"""


@pytest.mark.parametrize(
    ("extra", "status", "rule", "block_size"),
    [
        ("", EPERM, "gate.not-allowed", "512"),
        (
            'allow.resize = { reason = "A test.", ioctls = ["LOOP_SET_BLOCK_SIZE"] }',
            0,
            None,
            "2048",
        ),
    ],
)
def test_a_request_that_the_policy_leaves_out_never_reaches_the_driver(
    loop, extra, status, rule, block_size
):
    assert loop.run("losetup", loop.node, loop.image).returncode == 0
    result = loop.run(
        PYTHON, "-c", SET_BLOCK_SIZE, loop.node, policy=f"version = 1\n[loop]\n{extra}"
    )
    assert result.returncode == status
    assert loop.sysfs("queue/logical_block_size") == block_size
    assert [record["rule"] for record in loop.devgate.audit("deny")] == ([rule] if rule else [])


def test_a_request_that_the_profile_lacks_is_refused(loop):
    assert loop.run("blockdev", "--getra", loop.node).returncode == 1
    [record] = loop.devgate.audit("deny")
    assert (record["rule"], record["errno"]) == ("gate.unknown-ioctl", ENOTTY)
    assert (record["device"], record["detail"]) == (loop.node, "request=0x1263")


def test_partition_scanning_is_refused(loop):
    assert loop.run("losetup", "--partscan", loop.node, loop.image).returncode != 0
    assert loop.sysfs("loop/backing_file") is None
    assert loop.devgate.audit("deny")[0]["rule"] == "no-partition-scan"


def test_a_device_has_one_holder_with_or_without_a_daemon(loop, start_daemon):
    with loop.devgate.start_waiting(**loop.settings) as holder:
        assert "in use by another sandbox" in loop.run("true").stderr
        start_daemon()
        assert "in use by another sandbox" in loop.run("true").stderr
        holder.communicate("\n")
    assert loop.run("true").returncode == 0


@pytest.mark.parametrize("with_daemon", [False, True])
@pytest.mark.parametrize("detaches", [False, True])
def test_the_next_tenant_finds_nothing_of_the_last_ones(loop, start_daemon, with_daemon, detaches):
    if with_daemon:
        start_daemon()
    succeed(loop.visit("earlier"))
    empty = succeed(loop.visit("a", loop.settings_script()))
    options = "--read-only --offset 4096 --sizelimit 65536 --sector-size 4096"
    succeed(loop.visit("a", f"losetup {options} {loop.node} {loop.image}"))
    own = succeed(loop.visit("a", loop.settings_script()))
    assert "disk.img\n" in own and "ro:1" in own
    if detaches:
        succeed(loop.visit("a", f"losetup --detach {loop.node}"))

    assert succeed(loop.visit("b", loop.settings_script())) == empty
    assert "ro:0\nsize:0\n" in empty and "loop/" not in empty
    attach = f"losetup {loop.node} {loop.image}; blockdev --getsize64 {loop.node}"
    assert succeed(loop.visit("b", attach)) == f"{SIZE}\n"


def test_a_file_that_the_host_attached_is_for_the_next_tenant_alone(loop):
    size = f"blockdev --getsize64 {loop.node}"
    loop.on_host("losetup", loop.node, loop.image)
    assert loop.devgate.tool("reset", "--new-tenant", loop.node).returncode == 0
    assert [succeed(loop.visit("a", size)) for _ in range(2)] == [f"{SIZE}\n"] * 2

    loop.on_host("losetup", "--detach", loop.node)
    wait_until(lambda: loop.sysfs("loop/backing_file") is None, "the detach")
    loop.on_host("losetup", loop.node, loop.image)
    assert loop.devgate.tool("reset", loop.node).returncode == 0
    assert succeed(loop.visit("b", size)) == f"{SIZE}\n"
    assert succeed(loop.visit("c", size)) == "0\n"
    assert loop.image.stat().st_size == SIZE


def test_a_file_that_stays_attached_quarantines_the_device(loop):
    succeed(loop.visit("a", f"losetup {loop.node} {loop.image}"))
    with open(loop.node):
        assert "quarantined, as its file stays attached" in cause(loop.visit("b"))
    assert "quarantined" in cause(loop.visit("b"))
    assert loop.devgate.tool("reset", loop.node).returncode == 0
    assert "loop/" not in succeed(loop.visit("b", loop.settings_script()))


def test_a_device_that_the_host_has_claimed_is_not_touched(loop):
    succeed(loop.visit("a", f"losetup {loop.node} {loop.image}"))
    claim = os.open(loop.node, os.O_RDONLY | os.O_EXCL)  # as a mount does
    try:
        succeed(loop.visit("a"))
        assert "quarantined, as the host has it mounted" in cause(loop.visit("b"))
    finally:
        os.close(claim)
    assert (loop.sysfs("size"), loop.sysfs("loop/autoclear")) == (str(SIZE // 512), "0")
    assert loop.devgate.tool("reset", "--new-tenant", loop.node).returncode == 0
    assert loop.sysfs("loop/backing_file") is None


@pytest.mark.release_only
@needs("runc", "busybox")
def test_it_is_emptied_between_containers_of_different_tenants(loop, start_daemon, runtime):
    terms = f"{{ devices = ['{loop.node}'], annotation = true }}"
    config = f"version = 1\ntenant.a = {terms}\ntenant.b = {terms}"
    daemon = start_daemon("--config", loop.devgate.file("config.toml", config))

    def run_as(tenant, script):
        runtime.spec["annotations"] = {"devgate.devices": loop.node, "devgate.tenant": tenant}
        output = succeed(runtime.run("sh", "-ec", script))
        await_release(daemon)
        return output

    (runtime.root / "payroll.img").write_bytes(bytes(SIZE))
    look = f"cat /sys/block/loop{loop.number}/loop/backing_file || true"
    look += f"; busybox blockdev --getsize64 {loop.node}"
    run_as("a", f"busybox losetup {loop.node} /payroll.img")
    assert run_as("a", look).endswith(f"payroll.img\n{SIZE}\n")
    assert run_as("b", look) == "0\n"


def test_the_worker_has_a_node_of_its_own_and_nothing_else(loop):
    with loop.devgate.start_waiting(**loop.settings) as process:
        worker = children(process.pid)["devgate-worker"]
        root = Path(f"/proc/{worker}/root")
        files = [str(path.relative_to(root)) for path in root.rglob("*")]
        node = (root / loop.node[1:]).stat()
        process.communicate("\n")
    assert files == ["dev", loop.node[1:]]
    assert (node.st_mode, node.st_uid) == (stat.S_IFBLK | 0o600, 1_900_000_000 + worker)
    assert node.st_rdev == os.stat(loop.node).st_rdev


# It runs from a folder whose path is too long for /proc to show, and holds that folder open.
LURKER = """if True:
    import os, shutil, sys
    os.chdir(sys.argv[1])
    for _ in range(20):
        os.mkdir("x" * 250)
        os.chdir("x" * 250)
    shutil.copy("/bin/cat", "devgate-worker")
    for path in (".", *sys.argv[2:]):
        os.set_inheritable(os.open(path, os.O_RDONLY), True)
    os.execv("./devgate-worker", ["cat"])
"""


@pytest.mark.release_only
@pytest.mark.parametrize("holds_it", [False, True])
def test_a_very_long_path_neither_hides_a_survivor_nor_passes_for_one(loop, holds_it):
    folder = loop.devgate.scratch / "deep"
    folder.mkdir()
    shipped = (ROOT / "drivers/loop/loop.profile.toml").read_text()
    with_a_step = re.sub("steps = .*", 'steps = [{ open = "loop" }]', shipped)
    profile = loop.devgate.file("profiles/loop.profile.toml", with_a_step)
    command = [PYTHON, "-c", LURKER, folder, *[loop.node] * holds_it]
    loop.settings["options"] += ["--profiles", profile.parent]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as lurker:
        print(file=lurker.stdin, flush=True)
        assert lurker.stdout.readline() == "\n"
        result = loop.run("true")
    subprocess.run(["rm", "-r", folder], check=True)
    found = f"a descriptor of it survives in process {lurker.pid}" in result.stderr
    assert (found, result.returncode) == (holds_it, 125 * holds_it), result.stderr


def test_hardware_needs_root(loop):
    loop.devgate.give_up_root()
    assert "only root can grant hardware" in loop.run("true").stderr


@pytest.mark.release_only
@needs("runc", "busybox")
def test_a_containers_root_reaches_it_only_through_the_gate(loop, daemon, runtime):
    subprocess.run(["losetup", loop.node, loop.image], check=True, env=loop.devgate.environment)
    runtime.spec["annotations"]["devgate.devices"] = loop.node
    runtime.leave_running()
    size = ("exec", "one", "busybox", "blockdev", "--getsize64")
    assert succeed(runtime(*size, loop.node)) == f"{SIZE}\n"
    minor = os.minor(os.stat(loop.node).st_rdev)
    succeed(runtime("exec", "one", "mknod", "/dev/own", "b", "7", str(minor)))
    assert "not permitted" in cause(runtime(*size, "/dev/own"))
    succeed(runtime("delete", "--force", "one"))

    runtime.spec["annotations"]["devgate.devices"] = "sim:tpu-v4"
    runtime.spec["mounts"].append({"destination": "/disk", "type": "bind", "source": loop.node})
    assert f"the real node {loop.node}" in cause(runtime.run("true"))
