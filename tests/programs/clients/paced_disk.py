"""Serves a file to one NBD client, and answers a read only when a line comes on standard input.

usage: paced_disk.py FILE SOCKET
"""

import os
import socket
import struct
import sys

GREETING = struct.Struct(">8sQQI124x")  # The old style, which negotiates nothing.
REQUEST = struct.Struct(">IHH8sQI")
REPLY = struct.Struct(">II8s")
HAS_FLAGS_AND_READ_ONLY = 3
READ = 0


def main(path, address):
    disk = os.open(path, os.O_RDONLY)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(address + ".new")
    os.chmod(address + ".new", 0o666)
    listener.listen()
    os.rename(address + ".new", address)
    client, _ = listener.accept()
    size = os.fstat(disk).st_size
    client.sendall(GREETING.pack(b"NBDMAGIC", 0x420281861253, size, HAS_FLAGS_AND_READ_ONLY))
    while request := client.recv(REQUEST.size, socket.MSG_WAITALL):
        _, _, command, handle, offset, length = REQUEST.unpack(request)
        if command != READ:
            return
        sys.stdin.readline()
        client.sendall(REPLY.pack(0x67446698, 0, handle) + os.pread(disk, length, offset))


if __name__ == "__main__":
    main(*sys.argv[1:])
