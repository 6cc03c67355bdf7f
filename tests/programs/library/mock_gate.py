"""Gates for what the TPU model lacks: an ioctl with nested buffers that returns a descriptor.

Each reverses every buffer of an ioctl, returns NEW_FILE, and records what it was asked.
"""

import contextlib
import mmap
import os
import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
from devgate.v1 import gate_pb2, gate_pb2_grpc

FIRST_FILE = 1
NEW_FILE = 7


class GrpcGate(gate_pb2_grpc.GateServicer):
    def __init__(self, folder):
        self.addresses = []
        self.closed = []
        self.server = grpc.server(ThreadPoolExecutor(2))
        gate_pb2_grpc.add_GateServicer_to_server(self, self.server)
        self.server.add_insecure_port(f"unix:{folder}/gate.sock")
        self.server.start()

    def stop(self):
        self.server.stop(None).wait()

    def ListDevices(self, _request, _context):
        return gate_pb2.ListDevicesResponse()

    def Open(self, _request, _context):
        return gate_pb2.OpenResponse(handle=FIRST_FILE)

    def Close(self, request, _context):
        self.closed.append(request.handle)
        return gate_pb2.CloseResponse()

    def Ioctl(self, request, _context):
        self.addresses += [buffer.address for buffer in request.nested]
        nested = [{"address": b.address, "data": b.data[::-1]} for b in request.nested]
        return gate_pb2.IoctlResponse(result=NEW_FILE, data=request.data[::-1], nested=nested)


class RingGate:
    """Its numbers are version 1 of proto/ring.h. It serves one ioctl, in the first slot."""

    SLOT, DATA = 128, 168
    RING, LIST_DEVICES, OPEN, CLOSE = range(4)

    def __init__(self, folder):
        self.addresses = []
        self.closed = []
        self.listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.listener.bind(f"{folder}/ring.sock")
        self.listener.listen()
        threading.Thread(target=self.serve, daemon=True).start()

    def stop(self):
        self.listener.close()

    def serve(self):
        with contextlib.ExitStack() as stack:
            client = stack.enter_context(self.listener.accept()[0])
            ring, devices = os.memfd_create("ring"), os.memfd_create("devices")
            stack.callback(os.close, ring)
            stack.callback(os.close, devices)
            os.ftruncate(ring, 32 << 20)
            while question := client.recv(4096):
                ask, handle = struct.unpack_from("<Ii", question)
                if ask == self.CLOSE:
                    self.closed.append(handle)
                passed = {self.RING: [ring], self.LIST_DEVICES: [devices]}.get(ask, [])
                socket.send_fds(client, [struct.pack("<qQ1024x", FIRST_FILE, 0)], passed)
                if ask == self.OPEN:
                    self.answer_ioctl(stack.enter_context(mmap.mmap(ring, 0)))

    def answer_ioctl(self, ring):
        while ring[self.SLOT] != 2:  # until the client sleeps; it looks again within a second
            time.sleep(0.01)
        count, length = struct.unpack_from("<3xB4xI", ring, self.SLOT + 8)
        start = self.DATA + 16 * count
        nested = list(struct.iter_unpack("<QQ", ring[self.DATA : start]))
        self.addresses += [address for address, _ in nested]
        sizes = [size for _, size in nested]
        for size in (*sizes, length - 16 * count - sum(sizes)):
            ring[start : start + size] = ring[start : start + size][::-1]
            start += size
        struct.pack_into("<i", ring, self.SLOT + 4, NEW_FILE)
        ring[self.SLOT] = 0
