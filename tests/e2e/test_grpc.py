"""A stock Python client, generated from proto/, against a running devgated."""

import errno
from pathlib import Path

import grpc
import pytest
from support import read_audit, wait_until

PAGE = 4096


@pytest.fixture
def connect(daemon):
    """Opens the TPU of a sandbox, which it makes unless it is given one."""
    import frontends
    import tpu

    opened = []

    def open_tpu(sandbox=None, policy=None):
        sandbox = sandbox or daemon.admin.create("sim:tpu-v4", policy=policy)
        opened.append(frontends.GrpcFrontend("/dev/accel0", sandbox.gate_socket))
        device = tpu.Tpu(opened[-1])
        device.sandbox = sandbox
        return device

    yield open_tpu
    for frontend in opened:
        frontend.channel.close()


def refusal(call, *arguments, **fields):
    with pytest.raises(OSError) as caught:
        call(*arguments, **fields)
    return caught.value.errno, caught.value.strerror


def status_of(call, *arguments, **fields):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **fields)
    return caught.value.code()


def test_a_client_drives_the_model(connect):
    device = connect()
    [listed] = device.frontend.call("ListDevices").devices
    assert (listed.name, listed.model, listed.pci_id) == ("sim:tpu-v4", True, "1ae0:005e")
    assert listed.nodes == ["/dev/accel0"]
    assert [(r.name, r.offset) for r in listed.regions] == [("bar0", 0), ("bar2", 0x1000_0000)]
    device.check_dma_and_interrupt()


def test_a_refusal_carries_its_rule_and_is_recorded(connect, daemon):
    from devgate.v1.gate_pb2 import IoctlRequest

    device = connect()
    response = device.frontend.stub.Ioctl(
        IoctlRequest(handle=device.frontend.fd, request=0x4008DC00, value=3)
    )
    error = response.error
    assert (error.code, error.rule, error.detail) == (errno.EINVAL, "reset-type", "value=0x3")
    [record] = [r for r in read_audit(Path(device.sandbox.audit_log)) if r["verdict"] == "deny"]
    assert record["sandbox"] == device.sandbox.id
    assert (record["request"], record["reason"]) == ("GASKET_IOCTL_RESET", error.reason)
    assert [(s.calls, s.denials) for s in daemon.admin.list()] == [(3, 1)]


def test_batches_and_streams_keep_their_order(connect):
    from devgate.v1.gate_pb2 import IoctlRequest

    device = connect()
    frontend = device.frontend
    calls = [IoctlRequest(handle=frontend.fd, request=0x4008DC00, value=v) for v in (1, 2, 1)]

    def codes(responses):
        return [response.error.code for response in responses]

    assert codes(frontend.call("IoctlBatch", calls=calls).results) == [0, errno.EINVAL]
    assert codes(frontend.call("IoctlBatch", calls=calls, keep_going=True).results) == [
        0,
        errno.EINVAL,
        0,
    ]
    assert codes(frontend.stub.IoctlStream(iter(calls))) == [0, errno.EINVAL, 0]
    assert (
        status_of(frontend.call, "IoctlBatch", calls=calls * 400)
        == grpc.StatusCode.INVALID_ARGUMENT
    )
    assert device.ioctls_seen() == 5


def test_reads_and_writes_keep_to_the_windows(connect):
    frontend = connect().frontend
    bar2 = 0x1000_0000
    mapping = frontend.call(
        "Map", handle=frontend.fd, offset=bar2 + 0x60000, length=0x40000, access=2
    )
    assert [(w.offset, w.length) for w in mapping.windows] == [(0, 0x10000), (0x20000, 0x10000)]
    frontend.write(mapping.handle, 0x20001, b"odd")
    assert frontend.read(frontend.fd, bar2 + 0x80000, 5) == b"\0odd\0"
    assert refusal(frontend.read, mapping.handle, 0xFFFC, 8) == (errno.EPERM, "gate.no-window")
    assert refusal(frontend.read, mapping.handle, 0x40000, 8)[0] == errno.EFAULT
    read_only = frontend.map(bar2, PAGE, write=False)
    assert refusal(frontend.write, read_only, 0, b"x") == (errno.EBADF, "gate.open-mode")
    assert refusal(frontend.read, frontend.fd, 2**64 - 1, 8)[0] == errno.EINVAL
    assert refusal(frontend.write, frontend.fd, 0, b"x") == (errno.EPERM, "gate.read-only")
    assert len(frontend.read(frontend.fd, bar2 + 0xA00000, 4 << 20)) == 1 << 20
    frontend.call("Unmap", handle=mapping.handle)
    assert refusal(frontend.read, mapping.handle, 0, 8)[0] == errno.EBADF


def test_quotas_hold_and_are_given_back(connect):
    policy = (
        'version = 1\ntpu-v4.quota = { pinned_bytes = "12 KiB", mappings = 2, descriptors = 3 }'
    )
    device = connect(policy=policy)
    frontend = device.frontend
    buffer, address = frontend.buffer(3 * PAGE)
    assert refusal(frontend.buffer, PAGE) == (errno.ENOMEM, "quota.pinned-bytes")
    device.map_buffer(address, 2 * PAGE, 0)
    assert refusal(device.map_buffer, address, 2 * PAGE, 8 * PAGE)[0] == errno.ENOMEM
    device.unmap_buffer(PAGE, 0)
    device.map_buffer(address, PAGE, 8 * PAGE)
    assert refusal(device.map_buffer, address, PAGE, 9 * PAGE) == (errno.ENOSPC, "quota.mappings")
    frontend.call("Close", handle=buffer)
    assert refusal(frontend.buffer, PAGE)[0] == errno.ENOMEM  # the device still has it
    frontend.ioctl(0x4008DC00, 1)
    frontend.buffer(3 * PAGE)

    event = frontend.event()
    assert refusal(frontend.event) == (errno.EMFILE, "quota.descriptors")
    frontend.call("Close", handle=event)
    frontend.event()


def test_a_bad_message_fails_alone(connect):
    device = connect()
    frontend = device.frontend
    raw = frontend.channel.unary_unary("/devgate.v1.Gate/Ioctl")
    assert status_of(raw, b"\xff\xff\xff") == grpc.StatusCode.INTERNAL
    assert status_of(frontend.ioctl, 0xDC0A, bytes(5 << 20)) == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert refusal(frontend.ioctl, 0x4020DC08, bytes(31)) == (errno.EFAULT, "gate.bad-address")
    assert refusal(frontend.ioctl, 0x4008DC00, bytes(8)) == (errno.EINVAL, "gate.malformed")
    crowded = {"handle": frontend.fd, "request": 0xDC0A, "nested": [{}] * 1025}
    assert refusal(frontend.call, "Ioctl", **crowded) == (errno.EINVAL, "gate.malformed")
    assert refusal(frontend.call, "Ioctl", handle=-1)[0] == errno.EBADF
    assert refusal(frontend.call, "Open", path="/dev/accel0")[0] == errno.EINVAL
    assert refusal(frontend.call, "Open", path="/etc/é\n", access=1) == (
        errno.ENOENT,
        "gate.not-granted",
    )
    assert refusal(frontend.buffer, 2**64 - PAGE)[0] == errno.ENOMEM
    assert status_of(next, frontend.watch(frontend.fd)) == grpc.StatusCode.NOT_FOUND
    assert device.ioctls_seen() == 0
    device.check_dma_and_interrupt()


def test_closing_an_event_ends_its_stream(connect):
    device = connect()
    event = device.frontend.event()
    device.register_interrupt(0, event, 2, 0x90000)
    stream = device.frontend.watch(event)
    for _ in range(3):
        device.transfer(0, 0, from_chip=0, source=0x90000)
        assert next(stream).count == 1
    device.frontend.call("Close", handle=event)
    assert list(stream) == []


def test_handles_belong_to_a_connection_and_end_with_it(connect):
    first = connect()
    buffer, address = first.frontend.buffer(PAGE)
    first.map_buffer(address, PAGE, 0)
    second = connect(first.sandbox)
    assert refusal(second.frontend.read, buffer, 0, 8)[0] == errno.EBADF
    assert second.pages_mapped() == 1
    first.frontend.channel.close()
    second.frontend.channel.close()
    wait_until(lambda: reopened_is_clean(connect, first.sandbox), "the last close")


def reopened_is_clean(connect, sandbox):
    device = connect(sandbox)
    clean = device.pages_mapped() == 0
    device.frontend.channel.close()
    return clean


def test_each_socket_leads_to_its_own_sandbox_and_service(connect, daemon):
    first, second = connect(), connect()
    first.frontend.ioctl(0xDC0A)
    assert (first.ioctls_seen(), second.ioctls_seen()) == (1, 0)
    for channel, method in (
        (first.frontend.channel, "/devgate.v1.Admin/ListSandboxes"),
        (daemon.admin.channel, "/devgate.v1.Gate/ListDevices"),
    ):
        assert status_of(channel.unary_unary(method), b"") == grpc.StatusCode.UNIMPLEMENTED


def test_health_and_reflection(connect, daemon):
    serving, list_services = b"\x08\x01", b"\x3a\x00"
    for channel, name in ((connect().frontend.channel, b"Gate"), (daemon.admin.channel, b"Admin")):
        assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == serving
        reflect = channel.stream_stream(
            "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
        )
        assert b"devgate.v1." + name in next(reflect(iter([list_services])))
