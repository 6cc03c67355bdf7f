"""The device plugin against a mock kubelet, and the runtime's reading of a pod's spec.

tests/kubernetes has the same with the real ones.
"""

import json
import queue
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from containers import cause, needs, succeed
from support import TIMEOUT, assert_no_sanitizer_report, cause_of_refusal

FIRST, SECOND = "sim:tpu-v4#0", "sim:tpu-v4#1"
OFFER = ("--device", "sim:tpu-v4", "sim:tpu-v4", "sim:mi210")
MARK = "/proc/set-runtimeClassName-to-devgate/"


class Kubelet:
    def __init__(self, folder):
        from kubelet import device_plugin_pb2, device_plugin_pb2_grpc

        self.api, self.stubs, self.folder = device_plugin_pb2, device_plugin_pb2_grpc, folder
        self.start()

    def start(self):
        for socket in self.folder.glob("*.sock"):
            socket.unlink(missing_ok=True)
        self.requests, self.registered, self.channels = queue.Queue(), {}, []
        self.server = grpc.server(ThreadPoolExecutor(2))
        self.stubs.add_RegistrationServicer_to_server(self, self.server)
        self.server.add_insecure_port(f"unix:{self.folder}/kubelet.sock")
        self.server.start()

    def stop(self):
        for channel in self.channels:
            channel.close()
        self.server.stop(None).wait()

    def Register(self, request, _context):
        self.requests.put(request)
        return self.api.Empty()

    def plugin(self, resource):
        while f"devgate.io/{resource}" not in self.registered:
            request = self.requests.get(timeout=TIMEOUT)
            assert (
                request.version == "v1beta1" and request.options.get_preferred_allocation_available
            )
            self.registered[request.resource_name] = request.endpoint
        socket = self.folder / self.registered[f"devgate.io/{resource}"]
        assert socket.stat().st_mode & 0o077 == 0
        self.channels.append(grpc.insecure_channel(f"unix:{socket}"))
        return self.stubs.DevicePluginStub(self.channels[-1])

    def watch(self, resource):
        """Gives a function that waits until just these devices are healthy."""
        stream = self.plugin(resource).ListAndWatch(self.api.Empty(), timeout=TIMEOUT)

        def await_healthy(*ids):
            for update in stream:
                if tuple(d.id for d in update.devices if d.health == "Healthy") == ids:
                    return update.devices
            raise AssertionError("the stream ended")

        return await_healthy


@pytest.fixture
def kubelet(devgate):
    folder = devgate.scratch / "plugins"
    folder.mkdir()
    mock = Kubelet(folder)
    words = [devgate.stage / "tools/devgate-kubelet-plugin", "--plugin-dir", folder]
    settings = {"env": devgate.environment, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*words, "--period", "100"], **settings) as plugin:
        try:
            assert "devgated" in plugin.stderr.readline()
            second = subprocess.run(words, timeout=TIMEOUT, **settings)
            assert "another devgate-kubelet-plugin" in cause(second)
            yield mock
        finally:
            plugin.terminate()
        assert_no_sanitizer_report(plugin.communicate(timeout=TIMEOUT)[1])
    mock.stop()
    assert plugin.returncode == 0


def test_health_follows_the_devices_and_the_daemon(devgate, kubelet, start_daemon):
    daemon = start_daemon(*OFFER)
    await_healthy = kubelet.watch("sim-tpu-v4")
    await_healthy(FIRST, SECOND)
    succeed(devgate.tool("drain", FIRST))
    await_healthy(SECOND)
    succeed(devgate.tool("quarantine", SECOND))
    await_healthy()
    succeed(devgate.tool("resume", FIRST))
    await_healthy(FIRST)
    outsider = daemon.admin.create(FIRST)
    await_healthy()
    daemon.admin.destroy(outsider.id)
    await_healthy(FIRST)
    daemon.kill()
    assert len(await_healthy()) == 2
    start_daemon(*OFFER)
    await_healthy(FIRST)

    kubelet.stop()
    kubelet.start()
    kubelet.watch("sim-tpu-v4")(FIRST)
    kubelet.watch("sim-mi210")("sim:mi210#0")


def test_an_allocation_leases_nothing_and_a_refusal_has_its_reason(devgate, kubelet, start_daemon):
    daemon = start_daemon(*OFFER)
    succeed(devgate.tool("quarantine", SECOND, "--reason", "smoke"))
    kubelet.watch("sim-tpu-v4")(FIRST)
    plugin, api = kubelet.plugin("sim-tpu-v4"), kubelet.api
    choices = api.Choices(containers=[{"available": [SECOND, FIRST], "size": 1}])
    selection = plugin.GetPreferredAllocation(choices)
    [node] = plugin.Allocate(selection).containers[0].devices
    assert (node.container_path, node.host_path) == (MARK + FIRST, "/dev/null")
    assert list(daemon.admin.list()) == []
    with pytest.raises(grpc.RpcError, match="took it out: smoke"):
        plugin.Allocate(api.Selections(containers=[{"ids": [SECOND]}]))


def test_hardware_is_advertised_by_kind_with_its_numa_node(devgate, kubelet):
    from devgate.v1 import admin_pb2, admin_pb2_grpc

    chip = {"kind": "tpu-v5e", "seats": 1, "advertised": True}
    chips = [{"name": f"0000:0{n + 1}:00.0", "numa_node": n, **chip} for n in (-1, 0, 1)]

    class Daemon(admin_pb2_grpc.AdminServicer):
        def ListInventory(self, _request, _context):
            return admin_pb2.ListInventoryResponse(devices=chips)

        def ListSandboxes(self, _request, _context):
            return admin_pb2.ListSandboxesResponse()

    server = grpc.server(ThreadPoolExecutor(1))
    admin_pb2_grpc.add_AdminServicer_to_server(Daemon(), server)
    server.add_insecure_port(f"unix:{devgate.socket}")
    server.start()
    devices = kubelet.watch("tpu-v5e")(*(chip["name"] for chip in chips))
    server.stop(None).wait()
    assert [[node.id for node in device.topology.nodes] for device in devices] == [[], [0], [1]]


def in_pod(runtime, *allocated, kind="c"):
    cri = {"container-type": "container", "sandbox-namespace": "team", "sandbox-name": "p"}
    runtime.spec["annotations"] = {
        **{f"io.kubernetes.cri.{key}": value for key, value in cri.items()},
        **{
            "io.kubernetes.cri.container-name": "c",
            "devgate.devices": FIRST,
            "devgate.tenant": "x",
        },
    }
    nodes = [{"path": MARK + name, "type": kind, "major": 1, "minor": 3} for name in allocated]
    runtime.spec["linux"]["devices"] = nodes


@pytest.mark.root
@needs("runc", "busybox")
def test_a_pods_container_has_only_what_kubelet_allocated(devgate, start_daemon, runtime):
    settings = devgate.file("config.toml", f"version = 1\nkubelet_devices = ['{SECOND}']")
    daemon = start_daemon("--config", settings, *OFFER)
    assert [name for name, d in daemon.admin.inventory().items() if d.advertised] == [SECOND]
    assert "kept for Kubernetes" in cause_of_refusal(daemon, SECOND)

    in_pod(runtime)
    assert "accel" not in succeed(runtime.run("ls", "/dev"))
    in_pod(runtime, SECOND, kind="b")  # as a pod could name a block volume
    assert MARK.rstrip("/") in cause(runtime.run("true"))
    in_pod(runtime, SECOND)
    assert MARK.rstrip("/") in cause(runtime.unwrapped(*runtime.words("run", ["true"])))
    empty_dir = devgate.scratch / "empty-dir"
    empty_dir.mkdir()
    runtime.spec["mounts"].append(
        {"destination": "/run", "source": str(empty_dir), "options": ["rbind", "ro"]}
    )
    runtime.leave_running()
    [sandbox] = daemon.admin.list()
    assert (sandbox.tenant, sandbox.pod) == ("team", "team/p/c")
    assert [device.inventory_name for device in sandbox.devices] == [SECOND]
    assert "in pod team/p/c" in succeed(devgate.tool("status"))

    resources = {**runtime.spec["linux"]["resources"], "cpu": {"shares": 512}}
    succeed(runtime("update", "--resources", "-", "one", stdin=json.dumps(resources)))
    in_pod(runtime)
    runtime.spec["linux"]["namespaces"][0]["path"] = f"/proc/{runtime.state()['pid']}/ns/pid"
    assert "a container that has a device" in cause(runtime.run("true", name="two"))
    in_pod(runtime, FIRST)
    runtime.spec["annotations"] = {"io.kubernetes.pod.uid": "1", "io.container.manager": "cri-o"}
    runtime.spec["annotations"]["io.kubernetes.cri.sandbox-namespace"] = "victim"
    assert "needs containerd's CRI" in cause(runtime.run("true", name="two"))
