"""DPDK's testpmd on the VM's NIC."""

from vm.harness import NIC_ADDRESS

HUGE_PAGES = 32
BURST = 32


def command(*options):
    """Both of its threads run on the VM's one CPU."""
    eal = ["--lcores", "(0,1)@0", "--allow", NIC_ADDRESS]
    return ["dpdk-testpmd", *eal, "--", "--total-num-mbufs", "2048", *options]
