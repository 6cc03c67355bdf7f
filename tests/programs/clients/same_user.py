"""same_user.py PID: prints each thing that this process can take from that one."""

import ctypes
import os
import sys

PIDFD_GETFD, CLONE_NEWUSER = 438, 0x10000000
libc = ctypes.CDLL(None)
victim = int(sys.argv[1])


def opens(name, flags=os.O_RDONLY):
    try:
        return os.open(f"/proc/{victim}/{name}", flags)
    except PermissionError:
        return -1


taken = {
    "descriptor": libc.syscall(PIDFD_GETFD, os.pidfd_open(victim), 1, 0) >= 0,
    "memory": opens("mem", os.O_RDWR) >= 0,
    "root": opens("root/run/devgate/policy.txt") >= 0,
    "namespace": libc.setns(opens("ns/user"), CLONE_NEWUSER) == 0,
}
print(*(name for name, got in taken.items() if got))
