"""Runs the fuzz targets: briefly and seeded, with their controls, or for a given time."""

import argparse
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from seeds import ROOT, SEEDS

BUILD = ROOT / "build/sanitized"
SYMBOLIZER = {"ASAN_SYMBOLIZER_PATH": path} if (path := shutil.which("llvm-symbolizer")) else {}
# This target forks twice for each input, which ASan's default quarantine of 256 MiB makes slow.
ENVIRONMENTS = {"tracer": {"ASAN_OPTIONS": "quarantine_size_mb=10"}}
# Inputs in a short run. A control gets no more, so the run is long enough to find what that finds.
# What a control needs varies despite the seed, so each is about ten times its mean, or more.
# The slowest come first, so that no core is idle at the end.
RUNS = {
    "tracer": 5000,
    "nvidia": 4000,
    "policy": 100,
    "trace": 1000,
    "compiler": 5000,
    "grpc": 500,
    "ring": 500,
    "executor": 2000,
    "launch": 20_000,
    "oci": 2000,
    "emulator": 20_000,
    "tpu": 4000,
    "tenstorrent": 2000,
    "upmem": 1000,
    "amd": 1000,
}
# With these rules off, or with no gate, a target must find harm.
CONTROLS = {
    "tracer": "none",
    "tpu": "[gasket]\nremove = ['partition-page-table']\n"
    "allow.it = { reason = 'A control.', ioctls = ['GASKET_IOCTL_PARTITION_PAGE_TABLE'] }",
    "tenstorrent": "[tenstorrent]\nremove = ['absent-tiles']\n"
    "guard.it = { reason = 'A control.', check = 'target', access = 'read-write', "
    "tiles = ['fused', 'missing'] }",
    "upmem": "none",
    "amd": "none",
    "nvidia": "none",
}


def fuzz(target, corpus, limit, policy=""):
    corpus.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(SEEDS.get(target, tuple)()):
        (corpus / f"seed-{index}").write_bytes(seed)
    command = [BUILD / "tests/fuzz/fuzz", target, corpus, *limit, "-print_final_stats=1"]
    command += ["-timeout=120", "-len_control=0", "-print_funcs=0", f"-artifact_prefix={corpus}-"]
    command += [] if target in SEEDS else ["-max_len=512"]
    log = corpus.with_suffix(".log")
    with log.open("w") as output:
        environment = ENVIRONMENTS.get(target, {}) | os.environ
        environment |= {"DEVGATE_FUZZ_POLICY": policy} | SYMBOLIZER
        process = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
    return status, usage.ru_utime + usage.ru_stime, log


def search(target, corpus, limit):
    status, seconds, log = fuzz(target, corpus, limit)
    text = log.read_text(errors="replace")
    if status != 0:
        print(f"{text[-3000:]}\n{target}: FAILED; see {log}", flush=True)
        return False
    inputs, edges = re.findall(r"#(\d+)\s+DONE\s+cov: (\d+)", text)[-1]
    print(f"{target}: {inputs} inputs, {edges} edges, {seconds:.0f} s of CPU", flush=True)
    return True


def control(target):
    limit = ["-seed=1", f"-runs={RUNS[target]}"]
    _, seconds, log = fuzz(target, BUILD / f"short/{target}-control", limit, CONTROLS[target])
    found = re.search(r"REQUIRE\(.*harm", log.read_text(errors="replace")) is not None
    verdict = "finds harm" if found else f"FAILED to find harm; see {log}"
    print(f"{target}, control: {verdict}, {seconds:.0f} s of CPU", flush=True)
    return found


def main():
    parser = argparse.ArgumentParser(prog="tools/dev/fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"of: {', '.join(RUNS)}")
    parser.add_argument("--seconds", type=int, help="for each; keeps build/sanitized/corpus")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(RUNS):
        parser.error(f"no such target: {', '.join(unknown)}")

    if not arguments.seconds:
        shutil.rmtree(BUILD / "short", ignore_errors=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        jobs = []
        for target in arguments.targets or RUNS:
            if arguments.seconds:
                limit = [f"-max_total_time={arguments.seconds}"]
                jobs.append(pool.submit(search, target, BUILD / "corpus" / target, limit))
                continue
            limit = ["-seed=1", f"-runs={RUNS[target]}"]
            jobs.append(pool.submit(search, target, BUILD / "short" / target, limit))
            jobs += [pool.submit(control, target)] if target in CONTROLS else []
    passed = sum(job.result() for job in jobs)
    print(f"\n{passed} passed, {len(jobs) - passed} failed")
    return passed < len(jobs)


if __name__ == "__main__":
    sys.exit(main())
