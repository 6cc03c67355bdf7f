"""One small interface to a device, through system calls or through gRPC. Failures are OSError."""

import ctypes
import fcntl
import mmap
import os
import select

import grpc
from devgate.v1 import admin_pb2, admin_pb2_grpc, gate_pb2, gate_pb2_grpc

TIMEOUT = 60


class NodeFrontend:
    def __init__(self, path):
        self.fd = os.open(path, os.O_RDWR)
        self.buffers = {}

    def ioctl(self, request, argument=0):
        if isinstance(argument, bytes):
            return fcntl.ioctl(self.fd, request, bytearray(argument))
        libc = ctypes.CDLL(None, use_errno=True)
        if libc.ioctl(self.fd, ctypes.c_ulong(request), ctypes.c_ulong(argument)) == -1:
            raise OSError(ctypes.get_errno(), "ioctl")
        return 0

    def map(self, offset, length, write):
        protection = mmap.PROT_READ | (mmap.PROT_WRITE if write else 0)
        return mmap.mmap(self.fd, length, prot=protection, offset=offset)

    def read(self, memory, offset, length):
        return memory[offset : offset + length]

    def write(self, memory, offset, data):
        memory[offset : offset + len(data)] = data

    def buffer(self, size):
        memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        self.buffers[address] = memory
        return memory, address

    def event(self):
        return os.eventfd(0)

    def await_interrupt(self, event):
        assert select.select([event], [], [], TIMEOUT)[0], "no interrupt came"
        return os.eventfd_read(event)


def connect(socket):
    # Else gRPC shares one connection between channels to the same address.
    return grpc.insecure_channel(f"unix:{socket}", [("grpc.use_local_subchannel_pool", 1)])


class GrpcFrontend:
    def __init__(self, path, socket=None, access=gate_pb2.ACCESS_READ_WRITE):
        self.channel = connect(socket or os.environ["DEVGATE_GATE_SOCKET"])
        self.stub = gate_pb2_grpc.GateStub(self.channel)
        self.fd = self.call("Open", path=path, access=access).handle

    def call(self, method, **fields):
        request = getattr(gate_pb2, f"{method}Request")(**fields)
        response = getattr(self.stub, method)(request, timeout=TIMEOUT)
        if "error" in response.DESCRIPTOR.fields_by_name and response.HasField("error"):
            raise OSError(response.error.code, response.error.rule)
        return response

    def ioctl(self, request, argument=0):
        field = "data" if isinstance(argument, bytes) else "value"
        return self.call("Ioctl", handle=self.fd, request=request, **{field: argument}).result

    def map(self, offset, length, write):
        access = gate_pb2.ACCESS_READ_WRITE if write else gate_pb2.ACCESS_READ
        return self.call("Map", handle=self.fd, offset=offset, length=length, access=access).handle

    def read(self, memory, offset, length):
        return self.call("Read", handle=memory, offset=offset, length=length).data

    def write(self, memory, offset, data):
        assert self.call("Write", handle=memory, offset=offset, data=data).written == len(data)

    def buffer(self, size):
        response = self.call("AllocateBuffer", handle=self.fd, size=size)
        return response.handle, response.address

    def event(self):
        return self.call("CreateEvent", handle=self.fd).handle

    def watch(self, *events):
        request = gate_pb2.WatchInterruptsRequest(events=events)
        return self.stub.WatchInterrupts(request, timeout=TIMEOUT)

    def await_interrupt(self, event):
        stream = self.watch(event)
        interrupt = next(stream)
        stream.cancel()
        assert interrupt.event == event
        return interrupt.count


class Admin:
    def __init__(self, socket):
        self.channel = connect(socket)
        self.stub = admin_pb2_grpc.AdminStub(self.channel)

    def create(self, *devices, policy=None, tenant=""):
        request = admin_pb2.CreateSandboxRequest(devices=devices, tenant=tenant)
        if policy is not None:
            request.policies.add(name="given.toml", text=policy.encode())
        return self.stub.CreateSandbox(request, timeout=TIMEOUT)

    def list(self):
        return self.stub.ListSandboxes(admin_pb2.ListSandboxesRequest(), timeout=TIMEOUT).sandboxes

    def destroy(self, sandbox):
        request = admin_pb2.DestroySandboxRequest(id=sandbox)
        return self.stub.DestroySandbox(request, timeout=TIMEOUT).problems

    def inventory(self):
        response = self.stub.ListInventory(admin_pb2.ListInventoryRequest(), timeout=TIMEOUT)
        return {device.name: device for device in response.devices}
