"""DPDK's testpmd, unmodified, on the real vfio-pci with an emulated NIC."""

import struct

import pytest
import testpmd
from containers import needs
from support import read_audit
from vm.harness import NIC_ADDRESS

pytestmark = [pytest.mark.vm, pytest.mark.release_only, needs("dpdk-testpmd")]

# testpmd's defaults: to 02:00:00:00:00:00, and UDP from 198.18.0.1 to 198.18.0.2, on port 9.
DESTINATION = bytes.fromhex("020000000000")
ADDRESSES_AND_PORTS = bytes.fromhex("c6120001 c6120002 0009 0009")


def frames_in(capture):
    """Reads records of the pcap format."""
    while header := capture.read(16):
        yield capture.read(struct.unpack("<8xI4x", header)[0])


def send(guest, bursts):
    """Gives the number of requests that the gate decided."""
    # With no link interrupt, testpmd waits for the link, and its requests do not depend on timing.
    command = testpmd.command("--interactive", "--no-lsc-interrupt", "--forward-mode", "rxonly")
    script = f"""printf 'start tx_first {bursts}\\nstop\\nquit\\n' | "$@" """
    with guest.vm.nic_capture.open("rb") as capture:
        capture.seek(0, 2)
        guest.output(NIC_ADDRESS, "sh", "-c", script, "sh", *command)
        frames = list(frames_in(capture))
    assert len(frames) == bursts * testpmd.BURST
    assert {(frame[:6], frame[26:38]) for frame in frames} == {(DESTINATION, ADDRESSES_AND_PORTS)}
    assert guest.refusing_rules() == set()
    return sum(record["count"] for record in read_audit(guest.vm.shared / "audit.jsonl"))


@pytest.mark.newest_kernel
def test_testpmd_sends_packets_and_more_of_them_cost_no_request(guest):
    pool = "/proc/sys/vm/nr_hugepages"
    before = guest.vm.run(f"cat {pool}; echo {testpmd.HUGE_PAGES} >{pool}").stdout.strip()
    try:
        assert 0 < send(guest, 1) == send(guest, 1000)
        free = guest.vm.run("cat /sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages")
        assert int(free.stdout) == testpmd.HUGE_PAGES
    finally:
        guest.vm.run(f"echo {before} >{pool}")
