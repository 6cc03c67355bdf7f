"""Sandboxes that have only gRPC, and the start of a pod."""

import itertools
import time
from datetime import datetime
from functools import partial
from statistics import median, quantiles

from kubernetes.cluster import Cluster, container, is_installed
from support import Devgate

from . import programs
from .results import Runs, compare, duration, number
from .rig import MODEL


def grpc_bulk(rig, results):
    size, rounds = rig.pick((64 << 20, 15), (16 << 20, 2))
    command = [*rig.sandbox(MODEL), rig.program("grpc_bulk"), str(size), str(rounds)]
    runs = Runs({"copies": lambda: programs.time_rounds(command, rounds)}, 1)

    def against_bare(name):
        [ours], [bare] = runs.each("copies", name), runs.each("copies", f"bare {name}")
        speeds = (f"{number(size / median(times))} GB/s" for times in (ours, bare))
        return compare(bare, ours)[0], " / ".join(speeds)

    for name in ("write", "read"):
        what = f"gRPC alone, {name} of {size >> 20} MiB / bare stream"
        results.goal(what, 0.7, partial(against_bare, name), at_least=True)


def time_pod(cluster, names, **settings):
    job = container("sh", "-c", "echo up", tpus=int(not settings))
    asked = time.time()
    pod = cluster.create(next(names), job, **settings)
    pod.output()
    stamp = cluster.request("GET", f"{pod.path}/log?timestamps=true")[1].split()[0]
    cluster.delete_pods()
    return {"time": (datetime.fromisoformat(stamp).timestamp() - asked) * 1e9}


def pod_start(rig, results):
    if not is_installed():
        print(" (left out: Kubernetes is not installed)", end="", flush=True)
        return
    scratch = rig.fresh_path()
    scratch.mkdir()
    names = (f"pod-{index}" for index in itertools.count())
    with Cluster(Devgate(rig.folder, scratch), "--device", MODEL) as cluster:
        jobs = {
            "devgate": partial(time_pod, cluster, names),
            "plain": partial(time_pod, cluster, names, runtimeClassName=None),
        }
        runs = Runs(jobs, rig.pick(11, 2))

    def added():
        ours, plain = runs.each("devgate", "time"), runs.each("plain", "time")
        extra = [(a - b) / 1e6 for a, b in zip(ours, plain, strict=True)]
        low, middle, high = quantiles(extra)
        basis = f"{duration(median(ours))} - {duration(median(plain))}"
        return middle, f"{basis}; quartiles {number(low)} and {number(high)} ms"

    results.goal("added to a pod's start", None, added, " ms")
