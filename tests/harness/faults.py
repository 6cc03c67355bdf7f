"""Kills a sandbox's process, or the daemon, at a seeded moment, and looks at what is left."""

import contextlib
import os
import random
import signal
import time

from bench import processes
from support import TIMEOUT, Daemon, is_gone, read_audit, wait_until

OFFER = ("--device", "sim:tpu-v4", "sim:tpu-v4")
TARGET, BYSTANDER = "sim:tpu-v4#0", "sim:tpu-v4#1"
VICTIMS = ("steady", "devgate-worker", "devgate-escort", "devgate-tracer", "devgated")


def descendants(pid):
    """With their names."""
    found = {}
    for child in processes.family(pid)[1:]:
        with contextlib.suppress(OSError):
            found[child] = processes.name(child)
    return found


class Faults:
    def __init__(self, devgate, seed):
        self.devgate = devgate
        self.random = random.Random(seed)
        self.daemon = Daemon(devgate, *OFFER)
        self.bystander = self.start(BYSTANDER)
        assert self.bystander.stdout.readline() == "up\n"
        [self.kept] = self.daemon.admin.list()
        self.spared = set(descendants(self.daemon.process.pid))
        self.killed = dict.fromkeys(VICTIMS, 0)

    def start(self, device):
        return self.devgate.start(
            self.devgate.workload("steady"), devices=[device], options=["--quiet"]
        )

    def processes(self, job):
        found = descendants(self.daemon.process.pid) | descendants(job.pid)
        return {
            pid: name for pid, name in found.items() if pid not in self.spared and not is_gone(pid)
        }

    def find(self, job, name):
        """As soon as it exists."""
        if name == "devgated":
            return self.daemon.process.pid
        while not (pids := [pid for pid, its in self.processes(job).items() if its == name]):
            assert job.poll() is None, job.stderr.read()
        return pids[0]

    def strike(self):
        """At some moment from the victim's start, through the job's calls, to its hand-over."""
        name = self.random.choice(VICTIMS)
        delay, ending = self.random.random() ** 2, self.random.random() < 0.25
        with self.start(TARGET) as job:
            victim = os.pidfd_open(self.find(job, name))
            if ending:
                job.stdout.readline()
            time.sleep(0 if ending else delay * 0.15)
            seen = self.processes(job)
            if ending:
                job.stdin.close()
                job.stdin = None
                time.sleep(delay * 0.02)
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(victim, signal.SIGKILL)
                self.killed[name] += 1
            os.close(victim)
            if name != "devgated":
                job.wait(TIMEOUT)  # by itself, with its input still open
            stdout, stderr = job.communicate(timeout=TIMEOUT)
        assert "BROKEN" not in stdout, stdout
        if name == "devgated":
            # One that has its lease needs no daemon.
            assert job.returncode == 0 or (job.returncode == 125 and stdout == ""), stderr
            self.daemon.process.wait()
            self.daemon.stop()
            self.daemon = Daemon(self.devgate, *OFFER)
        self.check_nothing_is_left(seen)

    def check_nothing_is_left(self, seen):
        def is_handed_over():
            return self.daemon.admin.inventory()[TARGET].state in ("free", "dirty")

        wait_until(lambda: all(map(is_gone, seen)), f"the end of {seen}")
        wait_until(
            lambda: [s.id for s in self.daemon.admin.list()] == [self.kept.id], "the lease's end"
        )
        wait_until(is_handed_over, "the hand-over")
        folders = self.daemon.state / "sandboxes"
        wait_until(
            lambda: self.daemon.admin.list() and len(os.listdir(folders)) == 1, "its folder to go"
        )
        calls = self.daemon.admin.list()[0].calls
        wait_until(lambda: self.daemon.admin.list()[0].calls > calls, "the bystander's next call")

    def finish(self):
        """No grant that was used may be followed by another before a hand-over has succeeded."""
        assert self.bystander.communicate(timeout=TIMEOUT)[0] == ""
        assert self.bystander.returncode == 0
        self.daemon.stop()
        used = {r["sandbox"] for r in read_audit(self.devgate.audit_log)}
        cgroups = [folder for folder, _, _ in os.walk("/sys/fs/cgroup")]
        owes = None
        for event in read_audit(self.daemon.state / "audit/events.jsonl"):
            if event["device"] != TARGET:
                continue
            if event["event"] == "grant":
                assert owes is None, f"{event} came before the hand-over after {owes}"
                owes = event["sandbox"] if event["sandbox"] in used else None
                assert not any(name.endswith(event["sandbox"]) for name in cgroups)
            elif event["event"] == "hand-over" and event["errno"] == 0:
                owes = None

    def close(self):
        self.bystander.kill()
        self.bystander.communicate()
        self.daemon.stop()
