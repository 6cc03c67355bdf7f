"""Runs the sections, and prints or writes the results."""

import argparse
import os
import signal
import sys
import time

from support import ROOT

from . import (
    amd,
    audit,
    decision,
    descriptors,
    dma,
    dma_pinning,
    dpdk,
    fleet,
    latency,
    load,
    nvidia,
    report,
    sandbox,
    steady_io,
    tenstorrent,
    upmem,
)
from .results import Results
from .rig import Rig

SECTIONS = {
    "ring": latency.ring,
    "seccomp": latency.seccomp,
    "grpc": latency.grpc,
    "grpc-bulk": fleet.grpc_bulk,
    "peers": latency.peers,
    "policy": decision.policy,
    "steady-io": steady_io.steady_io,
    "dpdk": dpdk.dpdk,
    "remap": dma.remap,
    "adopt": dma.adopt,
    "dma-again": dma.again,
    "dma-fresh": dma_pinning.fresh,
    "dma-many": dma_pinning.many,
    "dma-fork": dma_pinning.fork,
    "dma-meanwhile": dma_pinning.meanwhile,
    "tt-bulk": tenstorrent.bulk,
    "tt-trapped": tenstorrent.trapped,
    "upmem-calls": upmem.calls,
    "upmem-bulk": upmem.bulk,
    "upmem-memory": upmem.memory,
    "amd-doorbell": amd.doorbell,
    "amd-idle": amd.idle,
    "nvidia-calls": nvidia.calls,
    "replay": audit.replay,
    "log": audit.log,
    "descriptors": descriptors.calls,
    "work": sandbox.work,
    "files": sandbox.files,
    "start": sandbox.start,
    "pod-start": fleet.pod_start,
    "idle": sandbox.idle,
    "crowd": load.crowd,
    "flood": load.flood,
}


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="tools/bench",
        description="Measures devgate against its floors, its peers and its goals.",
        epilog="DEVGATE_BUILD names a folder that is already built. "
        "The status is 1 if a measurement failed; a missed goal is no failure.",
    )
    # The page holds one whole run, so that its figures can be compared.
    extent = parser.add_mutually_exclusive_group()
    extent.add_argument(
        "--only", nargs="+", choices=SECTIONS, metavar="NAME", help=f"of: {', '.join(SECTIONS)}"
    )
    extent.add_argument("--write", action="store_true", help="update docs/performance.md")
    parser.add_argument("--quick", action="store_true", help="fewer rounds and smaller sizes")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    if os.geteuid() != 0:
        sys.exit("bench: this needs root, for a loop device")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the device is removed

    results = Results()
    with Rig(arguments.quick) as rig:
        rig.stage()
        for name in arguments.only or SECTIONS:
            started = time.monotonic()
            print(name, end="", file=sys.stderr, flush=True)
            SECTIONS[name](rig, results)
            print(f": {time.monotonic() - started:.0f} s", file=sys.stderr)

    text = report.markdown(results, arguments.quick)
    print(f"\n{text}")
    if arguments.write:
        from . import plot  # matplotlib is slow to load

        plot.draw(results.latencies, ROOT / "docs/performance.svg")
        picture = "![The latency table, on a log scale](performance.svg)"
        report.rewrite(ROOT / "docs/performance.md", f"{picture}\n\n{text}")
    return int(results.failed())


if __name__ == "__main__":
    sys.exit(main())
