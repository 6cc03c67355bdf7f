"""devgate under a real kubelet and containerd. `tools/dev/test-kubernetes` runs these."""

import json

import pytest
from containers import cause, succeed
from support import Devgate, open_folder, wait_until

from .cluster import IMAGE, Cluster, container

DEMO_ENDS = "the model never saw the call"
CHIPS = [f"sim:tpu-v4#{number}" for number in range(4)]
POLICY = f"""version = 1
    [tpu-v4.lease]
    accept_uncleared_memory = true
    linked_groups = {json.dumps([CHIPS[0::2], CHIPS[1::2]])}
"""
LIST = ("sh", "-c", "ls -l /dev /proc/set-* /run/devgate 2>&1 | cut -c 50-; env")


@pytest.fixture(scope="module")
def shared_cluster(stage):
    for scratch in open_folder():
        devgate = Devgate(stage, scratch)
        devgate.file("site.toml", POLICY)
        settings = f"version = 1\npolicy = 'site.toml'\ndevices = {['sim:tpu-v4'] * len(CHIPS)}\n"
        with Cluster(devgate, "--config", devgate.file("devgated.toml", settings)) as started:
            yield started


@pytest.fixture
def cluster(shared_cluster):
    shared_cluster.await_allocatable(len(CHIPS))
    yield shared_cluster
    shared_cluster.delete_pods()
    wait_until(lambda: not shared_cluster.sandboxes(), "the leases to end")


def holder(cluster, name="holder", tpus=1, **settings):
    pod = cluster.create(name, container("sleep", "1000", tpus=tpus), **settings)
    assert pod.await_phase("Running", "Failed") == "Running", pod.status()
    return pod


def test_a_pod_uses_a_tpu_and_is_refused_a_forbidden_register(cluster):
    user = {"runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}}
    job = container("tpu-demo", tpus=1, securityContext=user)
    assert DEMO_ENDS in cluster.create("demo", job, namespace="research").output()
    result = cluster.tool("log", "--json", "--tenant", "research")
    records = [json.loads(line) for line in result.stdout.splitlines()]
    assert [r["rule"] for r in records if r["verdict"] == "deny"] == ["interrupt-registers"]
    assert [r["pod"] for r in records if r.get("event") == "grant"] == ["research/demo/job"]


def test_a_container_that_restarts_has_its_device_again(cluster):
    script = "tpu-demo; [ -e /kept/ran ] && exec sleep 1000; echo >/kept/ran; exit 1"
    job = container("sh", "-c", script, tpus=1, volumeMounts=[{"name": "v", "mountPath": "/kept"}])
    first = container("tpu-demo", name="first", tpus=1)
    volumes = [{"name": "v", "emptyDir": {}}]
    pod = cluster.create(
        "again", job, initContainers=[first], volumes=volumes, restartPolicy="Always"
    )
    pod.await_phase("Running")
    wait_until(lambda: pod.status()["containerStatuses"][0]["restartCount"] == 1, "a restart")
    wait_until(lambda: DEMO_ENDS in pod.log(), "the second run")
    assert DEMO_ENDS in pod.log("first")
    events = [json.loads(line) for line in cluster.tool("log", "--json").stdout.splitlines()]
    grants = [r for r in events if r.get("event") == "grant" and "/again/" in r.get("pod", "")]
    assert len({r["sandbox"] for r in grants}) == 3 and len({r["device"] for r in grants}) == 1
    assert "accel0" in cluster.kubectl("exec", "again", "--container=job", "--", "ls", "/dev")


def test_a_sidecar_gets_no_device(cluster):
    pod = cluster.create("pair", container(*LIST, tpus=1), container(*LIST, name="sidecar"))
    assert "accel0" in pod.output() and "gate.sock" in pod.log()
    assert "accel" not in pod.log("sidecar") and "gate.sock" not in pod.log("sidecar")


def test_a_debugging_container_cannot_join_one_that_has_a_device(cluster):
    pod = holder(cluster)
    debug = (
        "debug",
        "holder",
        f"--image={IMAGE}",
        "--image-pull-policy=Never",
        "--profile=baseline",
    )
    cluster.kubectl(*debug, "--container=apart", "--", "echo", "fine")
    wait_until(lambda: pod.log("apart") == "fine\n", "a container that joins nothing")
    cluster.kubectl(*debug, "--target=job", "--", "true")
    assert "joins the pid namespace of a container that has a device" in pod.warning()
    shared = cluster.create("shared", container("echo", "fine"), shareProcessNamespace=True)
    assert shared.output() == "fine\n"


def test_a_pod_gets_nothing_that_it_only_claims(cluster):
    annotations = {
        "devgate.devices": " ".join(CHIPS[1:]),
        "devgate.tenant": "victim",
        "io.kubernetes.cri.sandbox-namespace": "victim",
        "io.kubernetes.cri.container-type": "",
    }
    claims = {
        "env": [{"name": "DEVGATE_DEVICES", "value": CHIPS[1]}],
        "volumeMounts": [
            {"name": "null", "mountPath": f"/set-runtimeClassName-to-devgate/{CHIPS[1]}"}
        ],
    }
    pod = cluster.create(
        "greedy",
        container("sh", "-c", "ls /dev; exec sleep 1000", tpus=1, **claims),
        container(*LIST, name="empty-handed", **claims),
        annotations=annotations,
        volumes=[{"name": "null", "hostPath": {"path": "/dev/null"}}],
    )
    wait_until(lambda: "accel0" in pod.log() and "PATH=" in pod.log("empty-handed"), "its output")
    assert "accel1" not in pod.log() and "accel" not in pod.log("empty-handed")
    [sandbox] = cluster.sandboxes()
    assert (sandbox["tenant"], len(sandbox["devices"])) == ("default", 1)


def test_a_pod_with_no_runtime_class_fails_and_is_told_why(cluster):
    pod = cluster.create("plain", container("true", tpus=1), runtimeClassName=None)
    assert pod.await_phase("Succeeded", "Failed") == "Failed"
    assert "set-runtimeClassName-to-devgate" in pod.warning()


def test_a_pod_that_cannot_be_granted_its_device_has_an_event_with_the_reason(cluster):
    job = container("true", tpus=1, securityContext={"privileged": True})
    assert "it is privileged" in cluster.create("privileged", job).warning()
    wider = {"devgate.policy": "version = 1\ngasket.quota.descriptors = 128"}
    pod = cluster.create("wider", container("true", tpus=1), annotations=wider)
    assert "can only narrow what tenant default has" in pod.warning()
    cluster.delete_pods()
    holder(cluster, tpus=3)
    pod = cluster.create("neighbour", container("true", tpus=1), namespace="other")
    assert pod.await_phase("Succeeded", "Failed") == "Failed"
    assert "it may be linked to sim:tpu-v4#" in pod.warning()


def test_linked_chips_are_allocated_together(cluster):
    holder(cluster, "one", tpus=2)
    holder(cluster, "two", tpus=2, namespace="other")
    assert sorted(s["devices"] for s in cluster.sandboxes()) == [CHIPS[0::2], CHIPS[1::2]]


def test_podman_and_kubelet_never_have_one_device(cluster):
    def take(name, chip):
        words = ("--detach", f"--name={name}", "--annotation", f"devgate.devices={chip}")
        return cluster.podman.run(*words, IMAGE, "sleep", "1000")

    succeed(take("first", CHIPS[0]))
    cluster.await_allocatable(3)
    holder(cluster, tpus=3)
    held = {bool(sandbox["pod"]): sandbox["devices"] for sandbox in cluster.sandboxes()}
    assert held == {False: CHIPS[:1], True: CHIPS[1:]}
    assert "in use by another sandbox" in cause(take("second", CHIPS[1]))
    waiting = cluster.create("waiting", container("tpu-demo", tpus=1))
    assert "Insufficient devgate.io/sim-tpu-v4" in waiting.warning()
    succeed(cluster.podman("rm", "--all", "--force", "--time=0"))
    assert DEMO_ENDS in waiting.output()


def test_drained_and_quarantined_devices_are_unhealthy(cluster):
    succeed(cluster.tool("quarantine", CHIPS[0]))
    succeed(cluster.tool("drain", CHIPS[1]))
    cluster.await_allocatable(2)
    succeed(cluster.tool("drain"))
    cluster.await_allocatable(0)
    succeed(cluster.tool("resume"))
    succeed(cluster.tool("reset", CHIPS[0]))
    cluster.await_allocatable(4)


def test_pods_outlast_the_daemon_and_kubelet_and_new_ones_start_afterwards(cluster):
    pod = holder(cluster)
    before = cluster.sandboxes()
    cluster.node.stop("devgated")
    cluster.await_allocatable(0)
    cluster.start_daemon()
    cluster.await_allocatable(4)

    cluster.node.stop("kubelet")
    cluster.start_kubelet()
    [plugin] = cluster.get("namespaces/kube-system/pods")["items"]
    log = f"namespaces/kube-system/pods/{plugin['metadata']['name']}/log"
    wait_until(lambda: cluster.request("GET", log)[1].count(": registered") > 1, "a registration")
    cluster.await_allocatable(4)
    assert DEMO_ENDS in cluster.create("later", container("tpu-demo", tpus=1)).output()
    assert pod.status()["containerStatuses"][0]["restartCount"] == 0
    assert cluster.sandboxes() == before
    assert DEMO_ENDS in cluster.kubectl("exec", "holder", "--", "tpu-demo")
