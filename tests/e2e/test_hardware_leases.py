"""Discovery and hand-over with the real vfio-pci, on an emulated TPU function."""

import json

import pytest
from support import PYTHON, assert_no_sanitizer_report
from vm.harness import EDU_ADDRESS, TPU7X_ADDRESSES, TPU_ADDRESS

pytestmark = [pytest.mark.vm, pytest.mark.release_only]

PRELUDE = """
    PATH={stage}/tools:$PATH; mkdir -p /run/job; cd /run/job; rm -f in out; mkfifo in out
    run() {{ devgate run --audit /dev/null --readable {stage} "$@"; }}
    # Holds a sandbox until descriptor 3 is closed.
    hold() {{ run "$@" -- sh -c 'echo; read line' <in >out & exec 3>in; read line <out; }}
    await() {{ until grep -q "$1" daemon.log; do sleep 0.05; done; }}
    drivers=/sys/bus/pci/drivers/vfio-pci
"""


def shell(guest, script):
    result = guest.vm.run(PRELUDE.format(stage=guest.stage) + script, timeout=300)
    assert_no_sanitizer_report(result.stderr)
    return result


def test_a_tpu_is_found_leased_mapped_and_reset_before_its_next_tenant(guest):
    held = shell(guest, "hold --device tpu-v5e; devgate devices --json; exec 3>&-; wait")
    devices = {device["name"]: device for device in json.loads(held.stdout)["devices"]}
    tpu = devices[TPU_ADDRESS]
    group = guest.vm.run(f"basename $(readlink /sys/bus/pci/devices/{TPU_ADDRESS}/iommu_group)")
    assert (tpu["kind"], tpu["pci_id"], tpu["driver"]) == ("tpu-v5e", "1ae0:0063", "vfio-pci")
    assert (tpu["state"], tpu["iommu_group"]) == ("leased", group.stdout.strip())
    assert tpu["holder"] and tpu["driver_version"] and len(tpu["caveats"]) == 2
    assert devices[EDU_ADDRESS]["kind"] == "vfio-pci"
    assert devices[TPU7X_ADDRESSES[0]]["pci_addresses"] == list(TPU7X_ADDRESSES)
    assert len(devices) == 5

    client = f"{PYTHON} -S {guest.stage}/clients/tpu_function.py"
    guest.vm.tpu.bars[2][:8] = bytes(8)
    script = (
        f"echo /sys/bus/pci/devices/* /sys/class/*/* $TPU_ACCELERATOR_TYPE; {client} {TPU_ADDRESS}"
    )
    seen, *_, kept, fired = guest.output("tpu-v5e", "sh", "-c", script).splitlines()
    assert seen.count("/sys/bus/pci/devices/") == seen.count("/sys/class/vfio-dev/") == 1
    assert seen.startswith(f"/sys/bus/pci/devices/{TPU_ADDRESS} ") and seen.endswith(" v5litepod-1")
    assert (kept, fired) == ("kept by-store by-write", "fired 1")
    assert guest.vm.tpu.bars[2].startswith(b"by-store")

    # This sandbox never opens it, and its broker dies, so any reset is the next lease's doing.
    resets = guest.vm.tpu.resets
    shell(guest, "hold --device tpu-v5e; kill -9 $(cat /proc/$!/task/*/children); wait")
    refused = shell(guest, "run --device tpu-v5e --tenant other -- true")
    assert "tenant default had it last" in refused.stderr
    assert guest.vm.tpu.resets == resets
    shell(guest, "hold --device tpu-v5e; kill -9 $(cat /proc/$!/task/*/children); wait")
    assert guest.vm.tpu.resets > resets


def test_both_functions_of_a_chip_are_granted_and_reset(guest):
    before = [function.resets for function in guest.vm.tpu7x]
    client = [PYTHON, "-S", guest.stage / "clients/tpu_function.py", TPU7X_ADDRESSES[1]]
    assert guest.output("tpu-v6p", *client).endswith("fired 1\n")
    assert all(f.resets > count for f, count in zip(guest.vm.tpu7x, before, strict=True))


def test_a_surviving_mapping_or_a_failed_reset_quarantines(guest):
    (guest.vm.shared / "survivor.py").write_text(f"""
import mmap, os, sys
sys.path.insert(0, "{guest.stage}/clients")
import tpu_function
bar = mmap.mmap(tpu_function.open_device("{TPU_ADDRESS}"), 4096)
os.closerange(3, 100)
print(flush=True)
sys.stdin.read()
""")
    result = shell(
        guest,
        f"""
        hold --device tpu-v5e 2>&1; sandbox=$!
        mkfifo keep; {PYTHON} -S /shared/survivor.py <keep >out 3>&- & exec 4>keep; read line <out
        exec 3>&-; wait $sandbox
        exec 4>&-; wait; rm keep
        run --device tpu-v5e -- true 2>&1

        method=/sys/bus/pci/devices/{TPU_ADDRESS}/reset_method
        echo >$method; devgate reset tpu-v5e 2>&1
        echo default >$method; devgate reset tpu-v5e
        """,
    )
    lines = [line for line in result.stdout.splitlines() if "hand-over, " not in line]
    quarantined = f"devgate: {TPU_ADDRESS}: quarantined, as "
    survives = (
        "a descriptor or mapping of it survives (`open group` failed: Device or resource busy)"
    )
    assert lines == [
        quarantined + survives,
        quarantined + survives + "; an operator can retry its hand-over with `devgate reset`",
        quarantined + "`VFIO_DEVICE_RESET` failed: Invalid argument",
        f"Reset {TPU_ADDRESS}.",
    ]


@pytest.mark.newest_kernel
def test_a_mapping_that_the_driver_would_not_mind_quarantines_too(guest):
    folder = guest.vm.shared / "zero"
    folder.mkdir()
    (folder / "zero.profile.toml").write_text("""
        version = 1
        name = "zero"
        summary = "A node that any number of processes can open and map"
        match.class = "mem"
        node.zero = { path = "/dev/zero", descriptor = "zero" }
        descriptor.zero = {}
        hand_over.steps = [{ open = "zero" }]
    """)
    mapper = (
        "import mmap, os, sys; kept = mmap.mmap(os.open('/dev/zero', 0), 1, mmap.MAP_PRIVATE);"
        "os.closerange(3, 9); print(flush=True); sys.stdin.read()"
    )
    result = shell(
        guest,
        f"""
        {PYTHON} -S -c "{mapper}" <in >out & exec 3>in; read line <out; echo $!
        run --device /dev/zero --profiles /shared/zero -- true 3>&-
        exec 3>&-; wait; rm /var/lib/devgate/devices/*zero*
        """,
    )
    process = result.stdout.strip()
    assert f"quarantined, as a mapping of it survives in process {process};" in result.stderr


@pytest.mark.newest_kernel
def test_the_daemon_follows_hot_plug_and_ends_a_sandbox_whose_device_has_gone(guest):
    result = shell(
        guest,
        f"""
        export DEVGATE_SOCKET=/run/hot.sock; : >daemon.log
        devgated 2>>daemon.log & daemon=$!
        await '{TPU_ADDRESS} is usable'
        hold --device tpu-v5e 2>&1; sandbox=$!
        echo {TPU_ADDRESS} >$drivers/unbind
        wait $sandbox; exec 3>&-
        await '{TPU_ADDRESS} is unusable'
        run --device tpu-v5e -- true 2>&1

        echo 1 >/sys/bus/pci/devices/{TPU_ADDRESS}/remove
        await '{TPU_ADDRESS} is no longer listed'
        : >daemon.log
        echo 1 >/sys/bus/pci/rescan
        echo vfio-pci >/sys/bus/pci/devices/{TPU_ADDRESS}/driver_override
        echo {TPU_ADDRESS} >$drivers/bind
        await '{TPU_ADDRESS} is usable'
        run --device tpu-v5e -- echo granted
        kill $daemon; wait
        """,
    )
    assert [line for line in result.stdout.splitlines() if "hand-over, " not in line] == [
        "devgate: the sandbox was revoked",
        f"devgate: {TPU_ADDRESS}: no driver is bound to it, and tpu-v5e needs vfio-pci",
        "granted",
    ]


@pytest.mark.newest_kernel
def test_a_drained_host_can_reload_its_driver(guest):
    result = shell(
        guest,
        f"""
        export DEVGATE_SOCKET=/run/drain.sock
        start() {{ : >daemon.log; devgated 2>>daemon.log 3>&- 4>&- & daemon=$!; await listening; }}
        use="{PYTHON} -S {guest.stage}/clients/tpu_function.py {TPU_ADDRESS}"
        start
        run --device tpu-v5e -- {PYTHON} -S -c "if True:
            import sys; sys.path.insert(0, '{guest.stage}/clients'); import tpu_function
            tpu_function.open_device('{TPU_ADDRESS}'); print(flush=True); sys.stdin.read()
        " <in >out & exec 3>in; read line <out
        : >drain.log; devgate drain 2>drain.log 3>&- & drain=$!
        until grep -q "{TPU_ADDRESS}: in use by sandbox" drain.log; do sleep 0.05; done
        busybox rmmod vfio_pci 2>/dev/null || echo the driver is in use
        exec 3>&-; wait $drain
        busybox rmmod vfio_pci && echo unloaded
        kill $daemon; wait $daemon; start
        busybox insmod /run/vm/vfio-pci.ko
        run --device tpu-v5e -- true 2>&1
        devgate resume
        run --device tpu-v5e -- $use | tail -1
        kill $daemon; wait
        """,
    )
    assert result.stdout.splitlines() == [
        "the driver is in use",
        "Drained this host. devgate has no device open.",
        "unloaded",
        "devgate: this host is drained for maintenance, until an operator runs `devgate resume`",
        "Resumed everything that was drained.",
        "fired 1",
    ], result.stderr


def test_a_loop_device_is_emptied_between_tenants_unless_the_host_uses_it(guest):
    """How the driver detaches a file differs between kernels."""
    script = """
        mkdir -p disks; head -c 1M /dev/zero >disks/a.img; chmod 666 disks/a.img
        node=$(losetup --find); folder=/sys/block/${node#/dev/}
        as() { name=$1; shift; run --device $node --writable disks --tenant $name -- "$@"; }
        mkswap disks/a.img >/dev/null 2>&1
        as a losetup $node /run/job/disks/a.img; swapon $node
        as b true; cat $folder/size $folder/loop/autoclear
        swapoff $node; devgate reset --new-tenant $node >/dev/null
        as a losetup --read-only --sector-size 4096 $node /run/job/disks/a.img
        for name in a b; do
            as $name cat $folder/size $folder/ro $folder/queue/logical_block_size
        done
        devgate reset --new-tenant $node >/dev/null; rm -r disks
    """
    result = shell(guest, script)
    assert result.stdout.split() == ["2048", "0", "2048", "1", "4096", "0", "0", "512"], (
        result.stderr
    )
    assert "quarantined, as the host has it mounted, or in other exclusive use" in result.stderr
