"""Compares what a sandbox sees with a real kernel's trees, as a user who is not root sees them."""

import json
import os
import re
import shutil
from pathlib import PurePath

import manual
import pytest
from containers import PATH, basic_spec, make_root, needs, succeed
from support import AS_NOBODY, PYTHON, ROOT
from vm.harness import NIC_ADDRESS, NIC_BRIDGE_ADDRESS, TPU7X_ADDRESSES

pytestmark = [pytest.mark.vm, pytest.mark.release_only]

# An operator's profiles, which say nothing of sysfs.
PROFILE = """version = 1
name = "{0}"
summary = "A device of the class {0}"
match.class = "{0}"
node.it = {{ path = "{1}", descriptor = "it" }}
descriptor.it = {{}}
"""
NODES = {"rtc": "/dev/rtc{n}", "drm": "/dev/dri/renderD{n}"}
VFIO = "/sys/module/vfio* /sys/module/irqbypass /sys/bus/pci/drivers/vfio-pci"


def function(address):
    own = f"/sys/bus/pci/devices/{address}"
    return f"{own} {own}/iommu_group /sys/class/vfio/$(basename $(readlink {own}/iommu_group))"


# For each device: the paths that are its own, and those that it shares with other devices. The
# directories above them are shared too.
DEVICES = {
    NIC_ADDRESS: (
        f"{function(NIC_ADDRESS)} {VFIO}",
        "/sys/class/misc/vfio /sys/class/pci_bus/*",
    ),
    TPU7X_ADDRESSES[0]: (
        f"{' '.join(map(function, TPU7X_ADDRESSES))} {VFIO}",
        "/sys/class/misc/vfio /sys/class/pci_bus/0000:00",
    ),
    "/dev/loop5": ("/sys/block/loop5 /sys/block/loop5/bdi /sys/module/loop /sys/module/block", ""),
    "/dev/dri/renderD128": (
        "/sys/class/drm/renderD128 /sys/module/vgem /sys/module/drm*",
        "/sys/class/drm/card0",
    ),
    "/dev/rtc0": (
        "/sys/class/rtc/rtc0/device /sys/class/rtc/rtc0/device/driver /sys/module/rtc_cmos "
        "/proc/driver/rtc",
        "",
    ),
}
IDENTITY = re.compile(r".*/(uevent|subsystem|dev|vendor|device|class|config|numa_node|resource)")

# Each difference needs a line here. The pattern is for "KIND PATH".
REASONS = {
    r"missing .*/firmware_node": "Reading an ACPI device's attributes runs its firmware's code.",
    r"missing .*/iommu": "The IOMMU is another device, and lists all that it serves.",
    r"missing .*/(cmos_nvram0|alarmtimer\.\d+\.auto)(/.*)?": "It is a device on another bus.",
    r"missing /sys/class/wakeup/.* -> .*/alarmtimer.*": "It belongs to that other device.",
    r"missing /sys/bus/pci/drivers/vfio-pci/0000:.*": "The driver's other devices are left out.",
    r"missing /sys/module/\w+/(sections|notes)(/.*)?": "They give its addresses and build.",
    r"withheld .*/rtc0/(date|time|since_epoch)": "A copy of a clock would be wrong.",
    r"changed /proc/driver/rtc": "It is a copy, and the time has moved on.",
    r"changed .*/power/runtime_(active|suspended)_time": "It is a copy of a running count.",
    r"changed .*/bdi/.*/max_bytes": "It is a copy, and the host's free memory has changed.",
    r"extra /dev/(char|block)(/\d+:\d+)?": "udev makes these, and the VM runs none.",
    r"extra /dev/hugepages": "systemd mounts this, and the VM runs none.",
    r"changed /dev/ptmx": "It leads to the sandbox's own terminals.",
}
# Every sandbox has these, whatever its devices.
COMMON = re.compile(
    r"/dev/(fd|std(in|out|err)|full|null|u?random|tty|zero|ptmx|pts|shm)"
    r"|/sys/(bus/pci/(devices|slots)|fs/cgroup|devices/system/(cpu|node))"
    r"|/sys/kernel/mm/(hugepages|transparent_hugepage)"
)


def target_of(path, entry):
    return os.path.normpath(PurePath(path).parent / entry["link"]) if "link" in entry else None


def expected_paths(real, own, shared):
    """The real tree, less the other devices."""

    def is_own(path):
        return any(path == top or path.startswith(f"{top}/") for top in own)

    above = {str(parent) for path in (*own, *shared) for parent in PurePath(path).parents}
    shared = {
        *shared,
        *(path for path in above if f"{path}/uevent" in real and "/devices/" in path),
    }
    paths = {path for path in real if is_own(path) or COMMON.fullmatch(path)}
    paths |= {
        path for path in real if path.rpartition("/")[0] in shared and IDENTITY.fullmatch(path)
    }
    for uevent in [path for path in paths if path.endswith("/uevent")]:
        paths |= {f"/dev/{n}" for n in re.findall("DEVNAME=(.*)", real[uevent]["content"] or "")}
    devices = paths | shared
    for path, entry in real.items():
        is_listing = re.match(r"/dev/|/sys/(class|dev|block|bus/[^/]+/(devices|drivers))/", path)
        if is_listing and target_of(path, entry) in devices and not path.endswith("/module"):
            paths.add(path)
    return paths, shared


def differences(real, seen, own, shared):
    expected, shared = expected_paths(real, own, shared)
    # A device that is shared may show more of itself than it must, but not what is below it.
    allowed = expected | {path for path in real if path.rpartition("/")[0] in shared}
    allowed |= {path for path in real if target_of(path, real[path]) in shared}
    allowed -= {path for path in allowed - expected if real[path] == {}}
    allowed |= {target_of(path, real[path]) for path in allowed if path.endswith("/subsystem")}
    allowed |= {str(parent) for path in allowed for parent in PurePath(path).parents}
    for path in sorted(expected - seen.keys()):
        target = target_of(path, real[path])
        yield f"missing {path}" + (f" -> {target}" if path.startswith("/sys/class") else "")
    for path, entry in seen.items():
        if path not in real or path not in allowed:
            yield f"extra {path}"
        elif entry.get("content", "") is None:
            if real[path]["content"] is not None:
                yield f"withheld {path}"
            elif entry["size"] != real[path]["size"]:
                yield f"changed {path}"
        elif entry != real[path]:
            yield f"changed {path}"


@pytest.mark.newest_kernel
@pytest.mark.parametrize("device", DEVICES)
def test_the_view_differs_from_the_real_tree_only_as_named(guest, device):
    (guest.vm.shared / "bare").mkdir(exist_ok=True)
    for name, node in NODES.items():
        (guest.vm.shared / f"bare/{name}.profile.toml").write_text(PROFILE.format(name, node))
    report = [PYTHON, "-S", guest.stage / "clients/tree_report.py"]
    text = guest.output(device, *report, options=["--profiles", "/shared/bare"])
    (guest.vm.shared / "seen.json").write_text(text)
    real = json.loads(guest.native(*AS_NOBODY, *report, "/shared/seen.json").stdout)
    own, shared = (
        guest.vm.run(f"realpath -eq {paths}").stdout.split() for paths in DEVICES[device]
    )

    found = list(differences(real, json.loads(text), own, shared))
    assert [line for line in found if not any(re.fullmatch(rule, line) for rule in REASONS)] == []
    assert "changed /dev/ptmx" in found
    if device == NIC_ADDRESS:
        assert f"/sys/bus/pci/devices/{NIC_BRIDGE_ADDRESS}" in json.loads(text)


def test_the_sandbox_has_its_own_cgroup_with_inherited_limits(guest):
    look = (
        "cd /sys/fs/cgroup; stat -fc %T .; cat memory.max cpu.max; find . -mindepth 1 -type d; "
        "test -r memory.current && echo counted; "
        "grep -m1 -o ' / /sys/fs/cgroup .* cgroup2' /proc/self/mountinfo | cut -d' ' -f2,3; "
        "echo max >memory.max || echo read-only"
    )
    script = f"""
        set -e; cd /sys/fs/cgroup; echo +memory +cpu >cgroup.subtree_control
        mkdir -p job/step job/neighbour; echo +memory >job/cgroup.subtree_control
        trap 'rmdir job/step/* job/step job/neighbour job 2>&- || true' EXIT
        look() {{
            sh -c 'echo 0 >$0/cgroup.procs; cd /; exec "$@"' $1 {guest.stage}/tools/devgate run \\
                --device sim:tpu-v4 --audit /dev/null -- sh -c "$(cat /shared/look)" | xargs
        }}
        echo 1G >job/memory.max; echo 2G >job/step/memory.max; echo 400000 >job/cpu.max
        look job/step  # It has no cpu.max of its own.
        echo +cpu >job/cgroup.subtree_control; look job/step
        mkdir job/step/neighbour; look job/step; rmdir job/step/neighbour
        echo max >job/cpu.max; echo 512M >job/step/memory.max; look job/step
    """
    (guest.vm.shared / "look").write_text(look)
    result = guest.vm.run(script)
    assert result.stdout.splitlines() == [
        f"tmpfs {1 << 30} 400000 100000 counted / /sys/fs/cgroup read-only",
        f"cgroup2fs {1 << 30} 400000 100000 counted / /sys/fs/cgroup read-only",
        f"tmpfs {1 << 30} 400000 100000 / /sys/fs/cgroup read-only",
        f"cgroup2fs {512 << 20} max 100000 counted / /sys/fs/cgroup read-only",
    ], result.stderr


@pytest.mark.newest_kernel
def test_huge_page_mounts_are_like_the_hosts_but_not_shared(guest):
    look = "stat -fc %S /dev/hugepages*; ls /dev/hugepages-1G; ls /proc/driver"
    guest.vm.run(
        "mkdir /dev/hugepages-1G; mount -t hugetlbfs -o pagesize=1G none /dev/hugepages-1G; "
        "touch /dev/hugepages-1G/neighbour"
    )
    try:
        assert guest.vm.run(look).stdout.split()[-2:] == ["neighbour", "rtc"]
        assert guest.output("sim:tpu-v4", "sh", "-c", look).split() == [f"{2 << 20}", f"{1 << 30}"]
    finally:
        guest.vm.run("umount /dev/hugepages-1G; rmdir /dev/hugepages-1G")


START_DAEMON = """set -e
    cp -a /shared/container /tmp; cd /tmp/container
    {tools}/devgated --config config.toml --socket admin.sock --state-dir state >log 2>&1 &
    echo $! >pid
    until test -S admin.sock; do kill -0 $!; sleep 0.2; done
"""
USE_LINK_AND_SIBLING = """
    busybox stat -c '%F %t:%T' /dev/rtc /dev/rtc0 /dev/dri/card0
    busybox hwclock -f /dev/rtc >/dev/null && echo read
    cat /sys/class/rtc/rtc0/time 2>&1
    cat /dev/dri/card0 2>&1 || ls /dev/dri
"""


@needs("runc", "crun", "busybox")
@pytest.mark.newest_kernel
def test_a_containers_root_has_udevs_link_and_the_sibling_but_no_stale_reading(guest):
    folder = guest.vm.shared / "container"
    make_root(folder / "root", guest.stage)
    manual.save_files(ROOT / "docs/adding-a-device.md", folder)
    clock = folder / "rtc/rtc.profile.toml"  # busybox is static, and opens it read-only.
    clock.write_text(clock.read_text().replace('"clock" }', '"clock", any_open_mode = true }'))
    (folder / "rtc/drm.profile.toml").write_text(PROFILE.format("drm", NODES["drm"]))
    (folder / "config.toml").write_text("version = 1\nprofiles = 'rtc'")
    spec = basic_spec() | {"annotations": {"devgate.devices": "/dev/rtc0 /dev/dri/renderD128"}}
    spec["process"]["args"] = ["sh", "-c", USE_LINK_AND_SIBLING]
    spec["process"]["capabilities"] = {
        kind: ["CAP_DAC_OVERRIDE"] for kind in ("bounding", "effective", "permitted")
    }
    spec["linux"]["cgroupsPath"] = "/views"
    (folder / "config.json").write_text(json.dumps(spec))
    nodes = guest.vm.run("stat -Lc '%F %t:%T' /dev/rtc /dev/rtc0 /dev/dri/card0").stdout
    succeed(guest.vm.run(START_DAEMON.format(tools=guest.stage / "tools")))
    try:
        for name in ("runc", "crun"):
            result = guest.native(
                guest.stage / "tools/devgate-runtime",
                f"--devgate-runtime={shutil.which(name, path=PATH)}",
                "--devgate-socket=/tmp/container/admin.sock",
                *("run", "--bundle=/tmp/container", "views"),
            )
            assert succeed(result).splitlines() == [
                *nodes.splitlines(),
                "read",
                "cat: can't open '/sys/class/rtc/rtc0/time': No such device or address",
                "cat: can't open '/dev/dri/card0': Permission denied",
                *("card0", "renderD128"),
            ], result.stderr
    finally:
        guest.vm.run("kill $(cat /tmp/container/pid)")
