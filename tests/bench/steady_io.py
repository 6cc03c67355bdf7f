"""Counts the gate requests that steady I/O through a real vfio-pci makes, in the VM."""

import shlex

from support import read_audit
from vm import harness

from .programs import Failure

KERNEL = "6.12"


def run(vm, *command):
    result = vm.run(shlex.join(map(str, command)))
    if result.returncode:
        raise Failure(f"status {result.returncode}: {result.stderr}")
    return result.stdout


def gate_requests(rig, vm, reads):
    audit = f"audit-{reads}.jsonl"
    output = run(
        vm,
        *rig.sandbox(harness.NVME_ADDRESS, vm.guest_shared / audit),
        *("qemu-img", "bench", "-f", "raw", "-c", reads, "-d", 16, "-s", 4096),
        f"nvme://{harness.NVME_ADDRESS}/1",
    )
    if "Run completed" not in output:
        raise Failure(f"qemu-img said: {output}")
    if not (requests := sum(record["count"] for record in read_audit(vm.shared / audit))):
        raise Failure("the audit log is empty")
    return requests


def measure(rig):
    if reason := harness.unavailable():
        raise Failure(reason)
    few, many = 100, rig.pick(20_000, 1000)
    try:
        with harness.Vm(KERNEL, rig.fresh_path()) as vm:
            run(vm, rig.folder / "tests/programs/workloads/nvme_prime", harness.NVME_ADDRESS, 10)
            short, long = (gate_requests(rig, vm, reads) for reads in (few, many))
    except RuntimeError as error:
        raise Failure(str(error).partition("\n")[0]) from error
    return abs(long - short), f"{long} in all for {many:,} reads, {short} for {few}"


def steady_io(rig, results):
    results.goal("gate requests during steady I/O", 0, lambda: measure(rig), "")
