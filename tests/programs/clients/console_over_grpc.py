"""Prints the console's Unicode map as console_client does, but through a nested gRPC buffer."""

import struct

import frontends

frontend = frontends.GrpcFrontend("/dev/tty1")
response = frontend.call(
    "Ioctl",
    handle=frontend.fd,
    request=0x4B66,
    data=struct.pack("<H6xQ", 1024, 77),
    nested=[{"address": 77, "data": b"\xff" * 4096}],
)
assert struct.unpack("<H6xQ", response.data)[1] == 77
print(*(f"{a:x}:{b:x}" for a, b in struct.iter_unpack("<HH", response.nested[0].data)), "ok nested")
