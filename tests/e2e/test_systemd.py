"""The shipped units under a real systemd, with the real vfio-pci."""

import json
import random
import re

import pytest
from support import AS_NOBODY, BUILD, PYTHON, TIMEOUT, wait_until
from vm.harness import NVME_ADDRESS
from vm.systemd import Systemd

pytestmark = [pytest.mark.vm, pytest.mark.release_only, pytest.mark.newest_kernel]

PIECE = 2 << 20  # what qemu-img reads at a time
PIECES = 6
TREE = "/system.slice/devgate-sandboxes.service"
DAEMON_PID = "cat /sys/fs/cgroup/system.slice/devgated.service/cgroup.procs"
UNIT = (BUILD / "tools/dist/systemd/devgated.service").read_text()
CONFIG = re.search(r"--config (\S+)", UNIT)[1]
SETTINGS = f"""
version = 1
policy = "/shared/site.toml"
devices = ["{NVME_ADDRESS}", "sim:tpu-v4"]
model."sim:tpu-v4".reset_milliseconds = 3600000
[metrics]
"""
POST_MORTEM = """
    set +e; exec 2>&1
    echo "--- threads, and where they sleep ---"
    for task in /proc/[0-9]*/task/*; do
        read name <$task/comm; read place <$task/wchan; echo $task $name $place
    done
    echo "--- the journal ---"; journalctl --sync; journalctl --lines 80 --output short-monotonic
    echo "--- the audit logs ---"
    for sandbox in $(ls /run/devgate/sandboxes); do tail /var/log/devgate/$sandbox.jsonl; done
"""


@pytest.fixture
def systemd(request, guest):
    with Systemd(guest.vm, BUILD, guest.stage) as booted:
        booted.install()
        booted.set_up()
        (guest.vm.shared / "devgated.toml").write_text(SETTINGS)
        booted.run(f"install -D /shared/devgated.toml {CONFIG}; systemctl start devgated.socket")
        failures = request.session.testsfailed
        yield booted
        if request.session.testsfailed > failures:
            print(booted.run(POST_MORTEM))
    guest.vm.run(f"rm {CONFIG}")  # or later tests would look for that daemon


class Copy:
    """What the copy leaves in the shared folder, which can be read even if the guest has hung."""

    def __init__(self, shared):
        self._log, self._status = shared / "copy.log", shared / "copy.status"
        self._log.write_text("")
        self._status.write_text("")

    def log(self):
        return self._log.read_text()

    def status(self):
        """Empty while it runs."""
        return self._status.read_text().strip()

    def __str__(self):
        state = f"ended with status {status}" if (status := self.status()) else "has not ended"
        return f"--- the copy {state}; its log ---\n{self.log()}"


@pytest.fixture
def copy(guest, systemd):
    """It is reported before systemd's end kills it."""
    made = Copy(guest.vm.shared)
    yield made
    print(made)


def helpers(systemd):
    """The name, pid and cgroup of each worker, supervisor and hand-over."""
    script = """
        for comm in $(grep -lE '^devgate-(worker|escort|handov)' /proc/[0-9]*/comm); do
            read name <$comm; read cgroup <${comm%comm}cgroup; echo $name ${comm%/comm} $cgroup
        done
    """
    return sorted(tuple(line.split()) for line in systemd.run(script).splitlines())


def test_a_copy_goes_on_through_reloads_a_restart_a_crash_and_an_upgrade(guest, systemd, copy):
    data = random.Random(3).randbytes(PIECES * PIECE)
    (guest.vm.shared / "paced.raw").write_bytes(data)
    policy = guest.vm.shared / "site.toml"
    policy.write_text("version = 1\ngasket.lease.hand_over_seconds = 3600\n")

    def await_pieces(count):
        def copied():
            ended = copy.status()  # first, since it may write the piece and then end
            with guest.vm.nvme_image.open("rb") as image:
                arrived = image.read(count * PIECE) == data[: count * PIECE]
            assert arrived or not ended, f"no piece {count}\n{copy}"
            return arrived

        # The first takes a hand-over, a sandbox's start and qemu-img's, all under emulation.
        wait_until(copied, f"piece {count}", TIMEOUT)

    def while_copying(piece, script):
        output = systemd.run(f"echo >/run/copy/pace; {script}")
        await_pieces(piece)
        return output

    # The first request starts the daemon, and a hand-over that outlasts the test.
    systemd.run(f"""
        test ! -e /sys/fs/cgroup/system.slice/devgated.service
        {guest.workloads}/nvme_prime {NVME_ADDRESS} 2
        mkdir /run/copy; cd /run/copy; mkfifo pace
        {PYTHON} -S {guest.stage}/clients/paced_disk.py /shared/paced.raw disk \\
            <>pace 2>>/shared/copy.log &
        devgate reset sim:tpu-v4 2>&- &
        until grep -qs handove /proc/[0-9]*/comm; do sleep 0.3; done; kill $!
        until [ -S disk ]; do sleep 0.1; done; echo >pace
        (
            set +e
            devgate run --device {NVME_ADDRESS} --readable /run/copy -- qemu-img convert -n \\
                -f raw -O raw nbd:unix:/run/copy/disk nvme://{NVME_ADDRESS}/1
            echo $? >/shared/copy.status
        ) >>/shared/copy.log 2>&1 &
    """)
    await_pieces(1)
    sandbox, first_pid = while_copying(2, f"ls /run/devgate/sandboxes; {DAEMON_PID}").split()
    before = helpers(systemd)
    assert [(name, cgroup) for name, _, cgroup in before] == [
        ("devgate-escort", f"0::{TREE}/helpers"),
        ("devgate-handove", f"0::{TREE}/helpers"),
        ("devgate-handove", f"0::{TREE}/helpers"),
        ("devgate-worker", f"0::{TREE}/{sandbox}"),
    ]

    good = policy.read_text() + "vfio-pci.quota.descriptors = 60\n"
    policy.write_text("version = 1\nvfio-pci.qouta = {}\n")
    while_copying(3, "if systemctl reload devgated; then exit 1; fi")
    policy.write_text(good)
    shown = systemd.run("""
        systemctl reload devgated; systemctl show devgated -p MainPID,WatchdogTimestampMonotonic
    """).split()
    assert f"MainPID={first_pid}" in shown and "WatchdogTimestampMonotonic=0" not in shown

    while_copying(4, "systemctl restart devgated")
    while_copying(
        5,
        """
        systemctl kill --kill-whom=main --signal=KILL devgated
        until [ $(systemctl show devgated --value -p NRestarts) = 1 ]; do sleep 0.2; done
        systemctl start devgated
        """,
    )
    systemd.install()
    limit = systemd.run(f"""
        systemctl stop devgated; systemctl daemon-reload
        if systemctl restart devgate-sandboxes; then exit 1; fi
        cat /sys/fs/cgroup{TREE}/{sandbox}/memory.max
    """)
    assert helpers(systemd) == before
    assert int(limit) == 5 << 30
    systemd.run("systemctl start devgated")

    while_copying(PIECES, "")
    assert wait_until(copy.status, "the copy's end") == "0"
    # A lease that waits for over a second shows its progress.
    assert [line for line in copy.log().splitlines() if "hand-over, " not in line] == []
    metrics = systemd.run("busybox wget -qO- http://127.0.0.1:9746/metrics")
    assert float(re.search(r'devgate_calls_total{tenant="default"} (\S+)', metrics)[1]) > 0

    journal = systemd.run("journalctl --sync; journalctl --unit devgated --output json")
    entries = [json.loads(line) for line in journal.splitlines()]
    assert any("unknown key 'qouta'" in entry["MESSAGE"] for entry in entries)
    leased, revised, *_ = (e for e in entries if e.get("DEVGATE_SANDBOX") == sandbox)
    assert (leased["DEVGATE_TENANT"], leased["DEVGATE_DEVICE"]) == ("default", NVME_ADDRESS)
    assert revised["MESSAGE"].endswith(": applied vfio-pci.quota.descriptors")

    record = systemd.run(f"""
        log=/var/log/devgate/{sandbox}.jsonl
        if {" ".join(AS_NOBODY)} cat $log; then exit 1; fi
        {" ".join(AS_NOBODY[:-1])} --groups=devgate-audit head -1 $log
    """)
    assert json.loads(record)["policy"] == leased["DEVGATE_POLICY_DIGEST"]


def test_a_mapped_users_command_has_none_of_the_daemons_restrictions(guest, systemd):
    settings = "version = 1\ntenant.t = { users = [65534], devices = ['sim:tpu-v4'] }\n"
    (guest.vm.shared / "devgated.toml").write_text(settings)
    # As a compiler that runs its own output does.
    script = "import mmap; mmap.mmap(-1, 4096, prot=7); print(open('/proc/self/status').read())"
    status = systemd.run(f"""
        install /shared/devgated.toml {CONFIG}; cd /
        mkdir /sys/fs/cgroup/login; echo $$ >/sys/fs/cgroup/login/cgroup.procs
        {" ".join(AS_NOBODY)} devgate run --device sim:tpu-v4 -- {PYTHON} -S -c "{script}"
    """)
    assert "\nSeccomp_filters:\t1\n" in status and "\nUid:\t65534\t" in status
