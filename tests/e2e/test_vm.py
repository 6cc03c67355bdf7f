"""Real drivers on Debian's kernels. The devices are QEMU's; the workloads are not root."""

import hashlib
import random

import pytest
from executors import with_executors
from support import AS_NOBODY, PYTHON, scenarios
from vm.harness import EDU_ADDRESS, NVME_ADDRESS, TPU7X_ADDRESSES, TPU_ADDRESS

pytestmark = pytest.mark.vm


@pytest.mark.release_only
def test_the_tpu_functions_have_their_ids_and_groups(guest):
    def identity(address):
        files = "vendor device subsystem_vendor subsystem_device class revision"
        script = f"cd /sys/bus/pci/devices/{address}; cat {files}; ls iommu_group/devices"
        return guest.vm.run(script).stdout.split()

    common = ["0x1ae0", "0x00f2", "0x120000", "0x01"]
    assert identity(TPU_ADDRESS) == ["0x1ae0", "0x0063", *common, TPU_ADDRESS]
    for address in TPU7X_ADDRESSES:
        assert identity(address) == ["0x1ae0", "0x0076", *common, *TPU7X_ADDRESSES]


@pytest.mark.release_only
def test_a_tpu_function_works_natively_after_it_is_removed_and_found_again(guest):
    replug = f"""
        set -e; cd /sys/bus/pci
        echo 1 >devices/{TPU_ADDRESS}/remove; echo 1 >rescan
        echo vfio-pci >devices/{TPU_ADDRESS}/driver_override
        for step in bind unbind bind; do echo {TPU_ADDRESS} >drivers/vfio-pci/$step; done
    """
    assert guest.vm.run(replug).returncode == 0
    resets = guest.vm.tpu.resets
    result = guest.native(PYTHON, "-S", guest.stage / "clients/tpu_function.py", TPU_ADDRESS)
    assert result.stdout.splitlines() == [
        f"bars {1 << 20} 0 {16 << 20} 0 {64 << 10} 0",
        "vectors 0 0 64",
        "kept by-store by-write",
        "fired 1",
    ], result.stderr
    assert guest.vm.tpu.bars[2].startswith(b"by-store")
    assert guest.vm.tpu.resets > resets


@pytest.mark.release_only
def test_qemu_img_copies_32_mib_to_nvme_twice(guest):
    size = 32 << 20
    target = f"nvme://{NVME_ADDRESS}/1"
    convert = ["qemu-img", "convert", "-n", "-f", "raw", "-O", "raw", "/shared/in.raw", target]
    assert guest.native(guest.workloads / "nvme_prime", NVME_ADDRESS, 10).returncode == 0
    for seed in (1, 2):
        data = random.Random(seed).randbytes(size)
        (guest.vm.shared / "in.raw").write_bytes(data)
        guest.output(NVME_ADDRESS, *convert, options=["--readable", "/shared/in.raw"])
        with guest.vm.nvme_image.open("rb") as image:
            assert hashlib.sha256(image.read(size)).digest() == hashlib.sha256(data).digest()
        assert guest.refusing_rules() == set()
    assert "Permission denied" in guest.native(*AS_NOBODY, *convert).stderr


def test_edu_gets_bar_access_dma_both_ways_and_an_msi(guest):
    client = [guest.workloads / "edu_client", EDU_ADDRESS]
    steps = ("bar-mmap", "bar-pread", "dma-to-device", "dma-from-device", "msi")
    assert guest.output(EDU_ADDRESS, *client) == "".join(f"ok {step}\n" for step in steps)
    assert "Permission denied" in guest.native(*AS_NOBODY, *client).stderr


@pytest.mark.release_only
def test_edu_works_through_an_executor(guest):
    with_executors(guest.vm.shared / "executors", "vfio-pci", "vfio")
    client = [guest.workloads / "edu_client", EDU_ADDRESS]
    output = guest.output(EDU_ADDRESS, *client, options=["--profiles", "/shared/executors"])
    assert output == guest.output(EDU_ADDRESS, *client)


def test_the_vfio_policy_and_ledger(guest):
    (guest.vm.shared / "small.toml").write_text(
        'version = 1\nvfio-pci.quota.pinned_bytes = "1 MiB"'
    )
    guest.vm.run("echo 4 >/proc/sys/vm/nr_hugepages")
    names = scenarios("vfio_rules")
    script = " && ".join(f"{guest.workloads}/vfio_rules {name}" for name in names)
    output = guest.output(
        EDU_ADDRESS, "sh", "-c", script, options=["--policy", "/shared/small.toml"]
    )
    assert output == "".join(f"ok {name}\n" for name in names)
    assert guest.refusing_rules() == {
        *("hot-reset", "irq-vectors", "quota.pinned-bytes", "gate.bad-address"),
        *("gate.no-window", "gate.not-granted", "gate.other-device", "gate.read-only"),
    }


@pytest.mark.release_only
def test_the_worker_has_a_cgroup_with_its_devices_alone(guest):
    script = f"""
        mkfifo /run/in /run/out
        {guest.stage}/tools/devgate run --device {EDU_ADDRESS} --audit /dev/null \\
            -- sh -c 'echo; read line' </run/in >/run/out &
        exec 3>/run/in; read line </run/out
        cd /sys/fs/cgroup/devgate/*/
        for pid in $(cat cgroup.procs); do cat /proc/$pid/comm; done | sort -u
        cat memory.max memory.swap.max
        for node in /dev/vfio/1 /dev/vfio/2 /dev/zero; do
            sh -c "echo 0 >cgroup.procs; exec <$node" 2>&- && echo $node
        done
        cd /; echo >&3; wait; rm /run/in /run/out; ls -d /sys/fs/cgroup/devgate/*/ 2>&-
    """
    seen = guest.vm.run(script).stdout.split()
    assert seen == ["devgate-tracer", "devgate-worker", str(5 << 30), "0", "/dev/vfio/1"]


@pytest.mark.release_only
def test_a_blocking_call_holds_up_no_other_and_ends_as_its_profile_says(guest):
    client = guest.workloads / "console_client"
    profiles = guest.stage / "clients/console"

    def output(scenario, folder=profiles):
        return guest.output("/dev/tty1", client, scenario, options=["--profiles", folder])

    assert output("others-go-on") == "ok others-go-on\n"
    assert (
        output("interrupted") == guest.native(client, "interrupted").stdout == "1 ok interrupted\n"
    )
    guest.vm.run(f"cp -r {profiles} /run/restarts; sed -i s/EINTR/ERESTARTSYS/ /run/restarts/*")
    assert output("interrupted", "/run/restarts") == "2 ok interrupted\n"


@pytest.mark.release_only
def test_a_nested_pointer_gives_what_it_does_natively_through_both_frontends(guest):
    client = guest.workloads / "console_client"
    options = ["--profiles", guest.stage / "clients/console"]
    native = guest.native(client, "nested").stdout
    assert native.endswith("ffff:ffff ok nested\n")
    assert guest.output("/dev/tty1", client, "nested", options=options) == native
    over_grpc = [PYTHON, guest.stage / "clients/console_over_grpc.py"]
    assert guest.output("/dev/tty1", *over_grpc, options=options) == native


# These kernels have older seccomp, mremap and /proc/PID/maps than most test hosts.
@pytest.mark.release_only
@pytest.mark.parametrize("workload", ["lifecycle", "adoption"])
def test_the_model_scenarios(guest, workload):
    names = scenarios(workload)
    script = " && ".join(f"{guest.workloads}/{workload} {name}" for name in names)
    assert guest.output("sim:tpu-v4", "sh", "-c", script) == "".join(f"ok {n}\n" for n in names)
