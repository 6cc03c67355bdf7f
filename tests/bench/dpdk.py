"""Compares the rate of DPDK's testpmd with and without the gate, on a real vfio-pci in the VM."""

import shlex
from statistics import median

import testpmd
from vm import harness

from .programs import Failure
from .results import Runs, number
from .steady_io import KERNEL, run

SECONDS = 3
# The first two reports are from before and during the start. testpmd ends when `grep` has.
REPORTS = f"grep --max-count={SECONDS + 2} Tx-pps"


def rate(vm, prefix):
    command = testpmd.command("--forward-mode", "txonly", "--stats-period", "1")
    script = f"{shlex.join(map(str, [*prefix, *command]))} | {REPORTS}; rm -f /dev/hugepages/*"
    rates = [int(line.split()[1]) for line in run(vm, "sh", "-c", script).splitlines()][2:]
    if len(rates) < SECONDS or not all(rates):
        raise Failure(f"testpmd's rates were {rates}")
    return {"rate": median(rates)}


def measure(rig):
    if reason := harness.unavailable():
        raise Failure(reason)
    huge_pages = "mkdir /dev/hugepages; mount -t hugetlbfs none /dev/hugepages; "
    huge_pages += f"echo {testpmd.HUGE_PAGES} >/proc/sys/vm/nr_hugepages"
    try:
        with harness.Vm(KERNEL, rig.fresh_path(), capture=False) as vm:
            run(vm, "sh", "-ec", huge_pages)
            gate = rig.sandbox(harness.NIC_ADDRESS, "/dev/null")
            jobs = {"native": lambda: rate(vm, []), "gate": lambda: rate(vm, gate)}
            runs = Runs(jobs, rig.pick(11, 2))
    except RuntimeError as error:
        raise Failure(str(error).partition("\n")[0]) from error
    gated, native = (runs.each(name, "rate") for name in ("gate", "native"))
    ratio = median(one / other for one, other in zip(gated, native, strict=True))
    return ratio, f"{number(median(gated))} / {number(median(native))} packets/s"


def dpdk(rig, results):
    results.goal("testpmd's rate, to that with no gate", 0.95, lambda: measure(rig), at_least=True)
