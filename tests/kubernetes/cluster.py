"""A cluster of one node, from Kubernetes' own programs and devgate's shipped manifests."""

import http.client
import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

from containers import Podman, succeed
from support import ROOT, wait_until

from .node import ADDRESS, Node

PROGRAMS = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "devgate/kubernetes/bin")
DEPLOY = ROOT / "tools/dist/kubernetes"
IMAGE = "localhost/base:latest"
TPU = "devgate.io/sim-tpu-v4"

CONTAINERD = """
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:latest"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "/run/cni.d" }

[plugins."io.containerd.internal.v1.opt"]
path = "/run/opt"
"""
NETWORK = {
    "cniVersion": "0.4.0",
    "name": "pods",
    "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.98.0.0/24"}}],
}
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "cgroupsPerQOS": False,
    "clusterDNS": ["10.97.0.10"],  # or each pod has a warning
    "enforceNodeAllocatable": [],
    "evictionHard": {"memory.available": "1Mi"},
    "failSwapOn": False,
    "imageGCHighThresholdPercent": 100,
    "localStorageCapacityIsolation": False,
    "makeIPTablesUtilChains": False,
    "nodeStatusUpdateFrequency": "1s",
    "oomScoreAdj": 0,
    "resolvConf": "",
}
KUBECONFIG = {
    "apiVersion": "v1",
    "kind": "Config",
    "clusters": [
        {
            "name": "c",
            "cluster": {"server": f"https://{ADDRESS}:6443", "insecure-skip-tls-verify": True},
        }
    ],
    "users": [{"name": "u", "user": {"token": "test"}}],
    "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
    "current-context": "c",
}


def container(*command, name="job", tpus=0, **more):
    limits = {TPU: tpus} if tpus else {}
    settings = {"image": IMAGE, "imagePullPolicy": "Never", "resources": {"limits": limits}}
    return {"name": name, "command": list(command), **settings, **more}


class Cluster:
    def __init__(self, devgate, *daemon_options):
        self.devgate = devgate
        self.daemon_options = daemon_options
        devgate.socket = Path("/run/devgate/admin.sock")  # the node's own /run
        self.node = Node(devgate)
        self.podman = Podman(devgate, machine=self.node)

    def __enter__(self):
        try:
            self.start_control_plane()
            self.start_containerd()
            self.start_daemon()
            self.await_api()
            self.start_kubelet()
            for manifest in ("runtimeclass.yaml", "daemonset.yaml"):
                self.kubectl("create", "--validate=false", "--filename", DEPLOY / manifest)
            wait_until(self.allocatable, "the node to have TPUs")
        except BaseException:
            for name in self.node.services:
                print(f"== {name}", *self.node.log(name).read_text().splitlines()[-15:], sep="\n")
            self.__exit__()
            raise
        return self

    def __exit__(self, *failure):
        self.node.close()

    def write(self, inside, content):
        path = self.node.path(inside)
        path.parent.mkdir(exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return inside

    def serve(self, program, *words):
        self.node.serve(program, PROGRAMS / program, *words)

    def start_control_plane(self):
        self.write("/run/.kube/config", KUBECONFIG)
        succeed(self.node.run("openssl", "genrsa", "-out", "/run/accounts.key", "2048"))
        self.serve("etcd", "--data-dir=/run/etcd")
        self.serve(
            "kube-apiserver",
            *("--etcd-servers=http://127.0.0.1:2379", f"--advertise-address={ADDRESS}"),
            *("--cert-dir=/run/certificates", "--service-cluster-ip-range=10.97.0.0/24"),
            *("--service-account-issuer=test", "--service-account-key-file=/run/accounts.key"),
            "--service-account-signing-key-file=/run/accounts.key",
            "--token-auth-file=" + self.write("/run/tokens", "test,test,1,system:masters\n"),
            *("--allow-privileged", "--kubelet-preferred-address-types=InternalIP"),
        )

    def await_api(self):
        ready = (PROGRAMS / "kubectl", "get", "--raw=/readyz")
        wait_until(lambda: self.node.run(*ready).returncode == 0, "the API server")
        common = ("--kubeconfig=/run/.kube/config", "--leader-elect=false", "--secure-port=0")
        self.serve("kube-scheduler", *common)
        self.serve(
            "kube-controller-manager",
            *(*common, "--root-ca-file=/run/certificates/apiserver.crt"),
            "--controllers=daemonset,serviceaccount,root-ca-cert-publisher,nodelifecycle",
        )
        self.serve("kubectl", "proxy", "--unix-socket=/run/api.sock")
        self.node.await_path("/run/api.sock")

    def start_containerd(self):
        stage = self.devgate.stage
        config = (DEPLOY / "containerd.toml").read_text().replace("/usr/bin", f"{stage}/tools")
        config = config.replace("SystemdCgroup = true", "SystemdCgroup = false")
        # As careless as an operator can be: each of a pod's annotations reaches the runtime.
        config = config.replace('["devgate.policy"]', '["*", "*/*"]')
        self.write("/run/cni.d/pods.conflist", NETWORK)
        config = self.write("/run/containerd.toml", config + CONTAINERD)
        self.node.serve("containerd", "containerd", "--config", config)

        self.podman.__enter__()
        pause = ("--change", 'ENTRYPOINT ["/bin/sleep", "1000000"]')
        succeed(self.podman("import", *pause, self.podman.archive, "pause"))
        plugin = self.devgate.scratch / "plugin.tar"
        with plugin.open("wb") as archive:
            words = [DEPLOY / "plugin-root", stage / "tools/devgate-kubelet-plugin"]
            subprocess.run(words, stdout=archive, check=True)
        version = self.tool("--version").stdout.strip()
        succeed(self.podman("import", plugin, f"devgate-kubelet-plugin:{version}"))
        self.node.await_path("/run/containerd/containerd.sock")
        for image in ("base", "pause", f"devgate-kubelet-plugin:{version}"):
            succeed(self.podman("save", "--output=/run/image.tar", image))
            succeed(
                self.node.run("ctr", "--namespace=k8s.io", "images", "import", "/run/image.tar")
            )
            self.node.path("/run/image.tar").unlink()

    def start_daemon(self):
        self.node.serve("devgated", self.devgate.stage / "tools/devgated", *self.daemon_options)
        wait_until(lambda: self.tool("status").returncode == 0, "the daemon")
        self.node.await_path("/run/devgate/admin.sock")

    def start_kubelet(self):
        self.serve(
            "kubelet",
            *("--config", self.write("/run/kubelet.json", KUBELET), f"--node-ip={ADDRESS}"),
            *("--kubeconfig=/run/.kube/config", "--node-labels=devgate.io/installed=true"),
        )

    def tool(self, *words):
        return self.node.run(self.devgate.stage / "tools/devgate", *words)

    def sandboxes(self):
        return json.loads(succeed(self.tool("status", "--json")))["sandboxes"]

    def kubectl(self, *words):
        return succeed(self.node.run(PROGRAMS / "kubectl", *words))

    def request(self, method, path, body=None):
        connection = http.client.HTTPConnection("localhost")
        with socket.socket(socket.AF_UNIX) as connection.sock:
            connection.sock.connect(str(self.node.path("/run/api.sock")))
            headers = {"Content-Type": "application/json"}
            connection.request(method, f"/api/v1/{path}", body and json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def get(self, path):
        return json.loads(self.request("GET", path)[1])

    def allocatable(self):
        return sum(int(n["status"]["allocatable"].get(TPU, 0)) for n in self.get("nodes")["items"])

    def await_allocatable(self, count):
        wait_until(lambda: self.allocatable() == count, f"{count} healthy TPUs")

    def create(self, name, *containers, namespace="default", annotations=None, **spec):
        self.request("POST", "namespaces", {"metadata": {"name": namespace}})
        for needed in ("serviceaccounts/default", "configmaps/kube-root-ca.crt"):
            path = f"namespaces/{namespace}/{needed}"
            wait_until(lambda path=path: self.request("GET", path)[0] == 200, needed)
        usual = {"runtimeClassName": "devgate", "restartPolicy": "Never"}
        body = {
            "metadata": {"name": name, "annotations": annotations},
            "spec": {**usual, "terminationGracePeriodSeconds": 1, "containers": containers, **spec},
        }
        status, text = self.request("POST", f"namespaces/{namespace}/pods", body)
        assert status == 201, text
        return Pod(self, namespace, name)

    def delete_pods(self):
        def ours():
            names = (pod["metadata"] for pod in self.get("pods")["items"])
            return [name for name in names if name["namespace"] != "kube-system"]

        for pod in ours():
            self.request("DELETE", f"namespaces/{pod['namespace']}/pods/{pod['name']}")
        wait_until(lambda: not ours(), "the pods to go")


class Pod:
    def __init__(self, cluster, namespace, name):
        self.cluster, self.namespace, self.name = cluster, namespace, name
        self.path = f"namespaces/{namespace}/pods/{name}"

    def status(self):
        return self.cluster.get(self.path)["status"]

    def await_phase(self, *phases):
        wait_until(lambda: self.status()["phase"] in phases, f"{self.name} to be {phases}")
        return self.status()["phase"]

    def log(self, name="job"):
        return self.cluster.request("GET", f"{self.path}/log?container={name}")[1]

    def output(self, name="job"):
        assert self.await_phase("Succeeded", "Failed") == "Succeeded", (
            self.status(),
            self.log(name),
        )
        return self.log(name)

    def warning(self):
        """The message of its first such event."""
        query = f"fieldSelector=involvedObject.name={self.name},type=Warning"
        path = f"namespaces/{self.namespace}/events?{query}"
        return wait_until(lambda: self.cluster.get(path)["items"], "an event")[0]["message"]


def is_installed():
    return (PROGRAMS / "kubelet").exists() and shutil.which("containerd")
