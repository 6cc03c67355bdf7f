"""What the worker and the supervisor are left with, as the kernel reports it."""

import re
import resource
from pathlib import Path

import pytest
from support import children, tracers_of, wait_until

pytestmark = pytest.mark.root

CAP_DAC_OVERRIDE, CAP_KILL, CAP_SYS_PTRACE, CAP_CHECKPOINT_RESTORE = 1, 5, 19, 40


@pytest.fixture
def pids(devgate):
    with devgate.start_waiting() as process:
        found = children(process.pid)
        found["tracer's parent"], found["tracer"] = tracers_of(found["devgate-escort"])
        yield found
        process.communicate("\n")


def thread_statuses(pid):
    for status in Path(f"/proc/{pid}/task").glob("*/status"):
        fields = (line.partition(":") for line in status.read_text().splitlines())
        yield {key: value.split() for key, _, value in fields}


@pytest.mark.parametrize(
    ("name", "capabilities"),
    [
        ("devgate-worker", [CAP_SYS_PTRACE]),
        ("devgate-escort", [CAP_KILL]),
        ("tracer", [CAP_SYS_PTRACE, CAP_KILL, CAP_DAC_OVERRIDE]),
        ("tracer's parent", [CAP_SYS_PTRACE, CAP_DAC_OVERRIDE, CAP_CHECKPOINT_RESTORE]),
    ],
)
def test_every_thread_has_its_own_user_few_capabilities_and_a_filter(pids, name, capabilities):
    statuses = list(thread_statuses(pids[name]))
    assert len(statuses) >= (3 if name == "devgate-worker" else 1)
    namesake = pids["tracer's parent" if name == "tracer" else name]
    for status in statuses:
        assert status["Uid"] == status["Gid"] == [str(1_900_000_000 + namesake)] * 4
        assert status["Groups"] == []
        assert int(status["CapPrm"][0], 16) == sum(1 << bit for bit in capabilities)
        assert int(status["CapBnd"][0], 16) == 0
        assert (status["NoNewPrivs"], status["Seccomp"]) == (["1"], ["2"])


def test_a_worker_for_models_has_no_files_and_no_network(pids):
    worker = Path(f"/proc/{pids['devgate-worker']}")
    assert list((worker / "root").iterdir()) == []
    assert len((worker / "mounts").read_text().splitlines()) == 1
    assert (worker / "ns/net").readlink() != Path("/proc/self/ns/net").readlink()


@pytest.mark.parametrize("name", ["devgate-escort", "tracer", "tracer's parent"])
def test_no_part_of_the_supervisor_has_a_file_of_the_hosts(pids, name):
    root = Path(f"/proc/{pids[name]}/root")
    assert [path.name for path in root.iterdir()] == ["proc"]
    assert (root / "proc/1/comm").read_text() == "devgate-init\n"
    assert not (root / "proc/sys").exists()


def test_the_tracers_capabilities_count_only_in_the_sandbox(pids):
    for kind in ("user", "pid"):
        init = Path(f"/proc/{pids['tracer']}/root/proc/1/ns/{kind}").readlink()
        assert Path(f"/proc/{pids['tracer']}/ns/{kind}").readlink() == init
        assert Path(f"/proc/self/ns/{kind}").readlink() != init


def test_a_worker_cannot_raise_its_limit_on_threads(pids):
    most = resource.getrlimit(resource.RLIMIT_NPROC)[1]
    most = 4096 if most == resource.RLIM_INFINITY else min(most, 4096)
    limits = Path(f"/proc/{pids['devgate-worker']}/limits").read_text()
    assert re.search(rf"Max processes +{most} +{most} ", limits), limits


def test_nothing_is_left_behind(devgate, daemon):
    with devgate.start_waiting() as process:
        [sandbox] = daemon.admin.list()
        process.communicate("\n")
    wait_until(lambda: not Path(sandbox.folder).exists(), "the sandbox's folder to go")
    assert list(Path("/sys/fs/cgroup").glob(f"**/*{sandbox.id}")) == []
    wait_until(lambda: children(daemon.process.pid) == {}, "its processes to be reaped")
