"""A machine for kubelet: namespaces and cgroups in which nothing that it sets reaches the host."""

import os
import shlex
import signal
import subprocess
import uuid
from pathlib import Path

from containers import PATH, Machine
from support import children, wait_until

ADDRESS = "10.99.0.1"
CGROUPS = Path("/sys/fs/cgroup")
# kubelet would set these for the whole host, unless it finds them so.
SYSCTLS = {
    **{"vm/overcommit_memory": 1, "vm/panic_on_oom": 0},
    **{"kernel/panic": 10, "kernel/panic_on_oops": 1},
    **{"kernel/keys/root_maxkeys": 1000000, "kernel/keys/root_maxbytes": 25000000},
}
SET_UP = f"""
    for at in /run /var/lib /var/log /var/cache /dev/shm; do mount -t tmpfs none $at; done
    mount --make-rshared /
    hostname node
    ip link set lo up
    ip link add eth0 type veth peer name nowhere
    ip address add {ADDRESS}/24 dev eth0
    ip link set eth0 up
    ip link set nowhere up
"""


def hierarchies():
    """The folder and mount options of each of cgroup v1's. None on a host that has only v2."""
    mounts = (line.split() for line in Path("/proc/self/mounts").read_text().splitlines())
    return {Path(at): options for _, at, kind, options, *_ in mounts if kind == "cgroup"}


class Node(Machine):
    def __init__(self, devgate):
        self.devgate = devgate
        self.cgroup = f"devgate-test-{uuid.uuid4().hex[:12]}"
        self.services = {}
        mounts = hierarchies()
        self.groups = [top / self.cgroup for top in mounts or [CGROUPS]]
        for group in self.groups:
            group.mkdir()
            for name in ("cpuset.cpus", "cpuset.mems"):
                if mounts and (group / name).exists():
                    (group / name).write_text((group.parent / name).read_text())

        script = [SET_UP, f"umount --recursive {CGROUPS}"]
        if mounts:
            script.append(f"mount -t tmpfs none {CGROUPS}")
            script += [
                f"mkdir {at}; mount -t cgroup -o {how} none {at}" for at, how in mounts.items()
            ]
        else:  # a group of v2's cannot have both processes and children that have controllers
            script.append(f"mount -t cgroup2 none {CGROUPS}")
        for name, value in SYSCTLS.items():
            copy = f"/run/sysctl-{name.replace('/', '.')}"
            script.append(f"echo {value} >{copy}; mount --bind {copy} /proc/sys/{name}")
        script.append("echo ready; read line")  # as pid 1, it reaps whatever is left to it
        spaces = ["--mount", "--net", "--uts", "--ipc", "--cgroup", "--pid", "--kill-child"]
        self.holder = subprocess.Popen(
            self.in_cgroups("unshare", *spaces, "--mount-proc", "bash", "-ec", "\n".join(script)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"PATH": PATH},
        )
        assert self.holder.stdout.readline() == b"ready\n"
        [self.init] = children(self.holder.pid).values()
        if not mounts:
            self.move_to_leaf()

    def move_to_leaf(self):
        [top] = self.groups
        self.groups = [top / "init"]
        self.groups[0].mkdir()
        for pid in (top / "cgroup.procs").read_text().split():
            (top / "init/cgroup.procs").write_text(pid)

    def in_cgroups(self, *words):
        joins = [f"echo $$ >{shlex.quote(str(group))}/cgroup.procs" for group in self.groups]
        return ["sh", "-ec", "\n".join([*joins, 'exec "$@"']), "sh", *words]

    def path(self, inside):
        return Path(f"/proc/{self.init}/root{inside}")

    def start(self, *words, **streams):
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
        words = self.in_cgroups("nsenter", f"--target={self.init}", "--all", *words)
        return subprocess.Popen(words, env={"PATH": PATH, "HOME": "/run"}, text=True, **streams)

    def log(self, name):
        return self.devgate.scratch / f"{name}.log"

    def serve(self, name, *words):
        with self.log(name).open("a") as log:
            self.services[name] = self.start(
                *words, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def stop(self, name):
        service = self.services.pop(name)
        for pid in children(service.pid).values():
            os.kill(pid, signal.SIGKILL)
        service.wait()

    def await_path(self, inside):
        wait_until(self.path(inside).exists, inside)

    def close(self):
        super().close()  # and with pid 1, all the others end
        for service in self.services.values():
            service.wait()
