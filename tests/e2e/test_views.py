"""What a sandbox sees of a model and of its cgroups, however it was started."""

import struct
from pathlib import Path

import pytest
from containers import needs, succeed
from support import PYTHON, wait_until
from test_callers import CONFIG, Caller

pytestmark = pytest.mark.root

HUGETLBFS_MAGIC = "958458f6"
LOOK = """
    own=$(busybox realpath /sys/dev/char/121:0/device)
    for link in subsystem driver driver/module; do busybox readlink $own/$link; done
    cat $own/driver/module/initstate; busybox grep PCI_ID /sys/bus/pci/drivers/*/ffff*/uevent
    busybox realpath /dev/char/121:0; ls /proc/driver /sys/kernel/mm/hugepages/*2048kB/free*
    busybox stat -fc %t /dev/hugepages; ls /dev/hugepages; : >/dev/hugepages/own
"""
SEEN = [
    *("../../../bus/pci", "../../../bus/pci/drivers/gasket", "../../../../module/gasket"),
    *("live", "PCI_ID=1AE0:005E", "/dev/accel0"),
    *("/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages", "/proc/driver:"),
]


def check(output):
    assert output.split() == [*SEEN, HUGETLBFS_MAGIC]


@pytest.fixture
def caller(devgate, start_daemon):
    return Caller(devgate, start_daemon("--config", devgate.file("config.toml", CONFIG)))


def test_a_model_looks_like_hardware_and_huge_pages_are_private(devgate):
    with devgate.start("sh", "-c", ": >/dev/hugepages/neighbour; echo up; read line") as other:
        assert other.stdout.readline() == "up\n"
        check(devgate.output("sh", "-ec", LOOK))
        other.communicate("\n")


def test_a_mapped_user_sees_the_same(caller):
    check(succeed(caller.run("sh", "-ec", LOOK)))


@needs("runc", "crun")
@pytest.mark.parametrize("runtime", ["runc", "crun"], indirect=True)
def test_a_container_sees_the_same(daemon, runtime):
    check(succeed(runtime.run("sh", "-ec", LOOK)))


@needs("runc", "crun")
@pytest.mark.parametrize("runtime", ["runc", "crun"], indirect=True)
def test_a_container_has_the_sibling_and_links_of_its_own_gpu(start_daemon, runtime):
    start_daemon("--device", *["sim:mi210"] * 2)
    runtime.spec["annotations"]["devgate.devices"] = "sim:mi210#1"
    look = """
        cd /dev; ls dri; busybox realpath dri/by-path/* char/226:*
        busybox stat -c '%F %t:%T' dri/card*; cat dri/card* 2>&1; true
    """
    card, render = "/dev/dri/card1", "/dev/dri/renderD129"
    assert succeed(runtime.run("sh", "-c", look)).splitlines() == [
        *("by-path", "card1", "renderD129", card, render, card, render),
        *("character special file e2:1", "cat: can't open 'dri/card1': Permission denied"),
    ]


@needs("runc")
def test_a_sibling_or_link_covers_nothing_of_the_containers(devgate, daemon, runtime):
    own = devgate.file("volume/own", "mine\n")
    runtime.spec["annotations"]["devgate.devices"] = "sim:mi210"
    for source, place in ((own, "/dev/dri/card0"), (own.parent, "/dev/dri/by-path")):
        runtime.spec["mounts"].append(
            {"destination": place, "type": "bind", "source": str(source), "options": ["rbind"]}
        )
    output = succeed(runtime.run("sh", "-ec", "cd /dev/dri; cat card0; ls by-path renderD*"))
    assert output.split() == ["mine", "renderD128", "by-path:", "own"]


def test_a_models_header_and_bars_agree_with_its_attributes(devgate):
    script = """if True:
        import glob, os
        os.chdir(glob.glob("/sys/bus/pci/devices/*")[0])
        print(open("config", "rb").read().hex(), os.path.getsize("resource4"))
        print(open("resource").readlines()[4], os.access("resource4", os.R_OK))
    """
    output = devgate.output(PYTHON, "-S", "-c", script, devices=["sim:wormhole"])
    header, size, start, last, _, readable = output.split()
    vendor, device, code, bar4 = struct.unpack("<HH4xI20xQ24x", bytes.fromhex(header))
    assert (vendor, device, code, bar4 & ~0xF) == (0x1E52, 0x401E, 0x12000001, int(start, 16))
    assert int(size) == int(last, 16) - int(start, 16) + 1 == 32 << 20
    assert readable == "False"


@pytest.mark.parametrize("mapped", [False, True], ids=["root", "mapped"])
def test_an_inherited_limit_is_seen_and_no_neighbour(request, devgate, mapped):
    top = Path("/sys/fs/cgroup")
    top = top / "pids" if (top / "pids").exists() else top
    job = top / devgate.scratch.name
    (job / "step/neighbour").mkdir(parents=True)
    starter = request.getfixturevalue("caller") if mapped else devgate
    starter.prefix = ["sh", "-ec", f'echo 0 >{job}/step/cgroup.procs; exec "$@"', "sh"]
    look = f"cd {top}; cat pids.max; find . -mindepth 1 -type d; echo 1 >pids.max || echo read-only"
    try:
        (job / "pids.max").write_text("321")
        assert starter.run("sh", "-c", look).stdout.split() == ["321", "read-only"]
    finally:
        wait_until(lambda: not (job / "step/cgroup.procs").read_text(), "the cgroup to empty")
        for cgroup in (job / "step/neighbour", job / "step", job):
            cgroup.rmdir()


def test_a_node_that_every_sandbox_has_cannot_be_granted(devgate):
    profile = """
        version = 1
        name = "full"
        summary = "A device that is always full"
        match.class = "mem"
        hand_over.memory = "none"
        node.full = { path = "/dev/full", descriptor = "full" }
        descriptor.full = {}
    """
    options = ["--profiles", devgate.file("profiles/full.profile.toml", profile).parent]
    result = devgate.run("true", devices=["/dev/full"], options=options)
    Path("/var/lib/devgate/devices/!dev!full.json").unlink(missing_ok=True)
    assert result.returncode == 125 and "every sandbox has this" in result.stderr
