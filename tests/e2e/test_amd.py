"""Raw clients of the AMD models: failures that users have met, quotas, processes and the API."""

import json
from pathlib import Path

import pytest
from support import PYTHON, TIMEOUT, children, is_gone, wait_until

GPU, NEWER_GPU = "sim:mi210", "sim:mi300x"
GIB = 1 << 30
EITHER_FRONTEND = pytest.mark.parametrize(
    "options", [[], ["--no-preload"]], ids=["preload", "trapped"]
)


def quota(**amounts):
    lines = (f"{name} = {json.dumps(amount)}" for name, amount in amounts.items())
    return "\n".join(["version = 1", "[amdgpu.quota]", *lines])


FOUR_OF_EACH = quota(vram_bytes="4 GiB", gtt_bytes="4 GiB")


def raw(devgate, *words):
    return [PYTHON, "-S", devgate.stage / "clients/amd_raw.py", *map(str, words)]


@pytest.fixture
def client(devgate):
    """Runs a scenario of amd_raw.py, and gives what it found."""

    def run(*words, devices=(GPU,), **settings):
        return json.loads(devgate.output(*raw(devgate, *words), devices=devices, **settings))

    return run


def refusals(devgate):
    return {(r["request"].removeprefix("AMDKFD_IOC_"), r["rule"]) for r in devgate.audit("deny")}


def forwarded(devgate, name):
    return sum(r["count"] for r in devgate.audit("allow") if r["request"] == f"AMDKFD_IOC_{name}")


def children_of(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for listed in lists for child in listed.read_text().split()]


def executors(run):
    """They are the worker's grandchildren."""
    [fork_server] = children_of(children(run.pid)["devgate-worker"])
    return children_of(fork_server)


def go_on(run):
    print(file=run.stdin, flush=True)
    return run.stdout.readline().strip()


def test_a_gpu_that_is_not_granted_cannot_be_seen_or_named(devgate, start_daemon, client):
    start_daemon("--device", GPU, GPU)
    both = client("visible", devices=[GPU, GPU])
    assert both["nodes"] == ["0", "1", "2"]
    assert both["apertures"] == [gpu_id for gpu_id, _ in both["gpus"]]

    second = {"devices": [f"{GPU}#1"]}
    seen = client("visible", **second)
    [(gpu_id, minor)] = seen.pop("gpus")
    assert seen == {
        "nodes": ["0", "1"],
        "apertures": [gpu_id],
        "dri": ["by-path", f"card{minor - 128}", f"renderD{minor}"],
    }

    [hidden] = [gpu for gpu in both["gpus"] if gpu[0] != gpu_id]
    devgate.audit_log.unlink()
    assert client("name-hidden", *hidden, **second) == {
        **{"allocate": "EINVAL", "map": "EINVAL", "handle": "EINVAL"},
        **{"mmio": "EINVAL", "open": "ENOENT"},
    }
    naming = ("ALLOC_MEMORY_OF_GPU", "MAP_MEMORY_TO_GPU", "FREE_MEMORY_OF_GPU", "mmap")
    assert refusals(devgate) >= {(request, "guard.other-gpu") for request in naming}
    assert ("open", "gate.not-granted") in refusals(devgate)
    assert forwarded(devgate, "MAP_MEMORY_TO_GPU") == 0


@pytest.mark.root
def test_a_card_is_shown_and_cannot_be_opened(devgate, start_daemon, client):
    start_daemon("--device", GPU, GPU)
    seen = client("open-cards", devices=[f"{GPU}#1"])
    assert seen.pop("pci-ffff:00:00.0-render")[:2] == [129, "ok"]
    assert seen == {name: [1, "EACCES", "EACCES"] for name in ("card1", "pci-ffff:00:00.0-card")}


def test_without_a_grant_there_is_no_kfd(devgate, client):
    assert client("open-kfd", devices=["sim:tpu-v4"]) == "ENOENT"
    assert refusals(devgate) == {("open", "gate.not-granted")}


@pytest.mark.parametrize("kind", ["vram", "gtt"])
def test_processes_share_one_quota_for_each_kind_of_memory(devgate, client, kind):
    assert client("divide", kind, policy=FOUR_OF_EACH) == ["ENOMEM", "ok", "ok", "EINVAL"]
    assert refusals(devgate) == {
        ("ALLOC_MEMORY_OF_GPU", f"quota.{kind}-bytes"),
        ("ALLOC_MEMORY_OF_GPU", "guard.memory-kind"),
    }


def test_the_sandbox_is_told_its_quota(client):
    assert client("told", policy=FOUR_OF_EACH) == [4 * GIB, 4 * GIB, 3 * GIB]


@pytest.mark.parametrize("as_root", [True, False])
def test_sysfs_follows_the_sandboxs_use_of_vram(devgate, client, as_root):
    if not as_root:
        devgate.give_up_root()
    seen = client("vram_used", devices=[GPU, GPU])
    assert seen == [["0\n", f"{used}\n"] for used in (0, 4096, GIB)]


def test_a_queue_still_runs_after_asking_for_more_than_its_share(devgate, client):
    policy = """
        version = 1
        amdgpu.guard.part = { check = "compute-units", count = 16, reason = "It is shared." }
        amdgpu.guard.priority-cap = { check = "priority", max = 3, reason = "It is shared." }
    """
    assert client("masks", policy=policy) == [16, "ok", "ok", "EINVAL"]
    assert refusals(devgate) == {("SET_CU_MASK", "guard.compute-units")}
    assert client("priorities", policy=policy) == "ok"


@pytest.mark.parametrize(
    ("what", "request_name", "error"),
    [
        ("queues", "CREATE_QUEUE", "ENOSPC"),
        ("buffers", "ALLOC_MEMORY_OF_GPU", "ENOMEM"),
        ("events", "CREATE_EVENT", "ENOSPC"),
    ],
)
def test_counted_things_run_out_and_come_back(devgate, client, what, request_name, error):
    assert client("use-up", what, policy=quota(**{what: 3})) == [3, error, "ok"]
    assert refusals(devgate) == {(request_name, f"quota.{what}")}


def test_userptr_memory_counts_as_pinned(devgate, client):
    assert client("pin", policy=quota(pinned_bytes="4 MiB")) == ["ok", "ENOMEM"]
    assert refusals(devgate) == {("ALLOC_MEMORY_OF_GPU", "quota.pinned-bytes")}


@EITHER_FRONTEND
def test_a_fork_does_not_copy_a_save_area(client, options):
    grown, mapped = client("fork-with-save-area", options=options)
    assert grown < 16
    assert not mapped


def test_only_so_many_processes_get_an_executor(devgate, client):
    assert client("many-processes", policy=quota(executors=2)) == ["ok", "ok", "ENOMEM", "ok"]
    assert refusals(devgate) == {("open", "quota.executors")}


@pytest.mark.parametrize("kind", ["vram", "gtt"])
def test_freed_memory_is_charged_until_its_last_mapping_goes(devgate, client, kind):
    assert client("free-while-mapped", kind, policy=quota(**{f"{kind}_bytes": "8 MiB"})) == {
        "mapped": [4, "ENOMEM"],
        "one unmapped": [4, "ENOMEM"],
        "inherited": [1, 2, 3, 4],
        "mapped by the child": [0, "ENOMEM"],
        "all unmapped": [4, "ENOMEM"],
    }
    assert refusals(devgate) == {("ALLOC_MEMORY_OF_GPU", f"quota.{kind}-bytes")}


@EITHER_FRONTEND
def test_a_forked_child_needs_a_context_of_its_own(devgate, client, options):
    assert client("fork", options=options) == {
        **{"ioctl": "EBADF", "mmap": "EBADF", "doorbells": "EBADF"},
        **{"parent's buffer": "EINVAL", "own queue": "ok"},
    }
    assert {("GET_VERSION", "gate.other-process"), ("mmap", "gate.other-process")} <= refusals(
        devgate
    )


def test_a_context_outlasts_its_file(client):
    assert client("reopen") == "ok"


@EITHER_FRONTEND
@pytest.mark.parametrize("how", ["exec", "kill"])
def test_a_process_that_ends_in_a_wait_leaves_nothing(devgate, how, options):
    command = raw(devgate, "end-in-wait", how)
    with devgate.start(*command, devices=[GPU], policy=FOUR_OF_EACH, options=options) as run:
        assert run.stdout.readline() == "held\n", run.stderr.read()
        [executor] = executors(run)
        assert go_on(run) == "ended"
        wait_until(lambda: is_gone(executor), "the executor to end")
        assert json.loads(go_on(run)) == [4 * GIB, "ok"]
        assert run.wait(TIMEOUT) == 0


@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_no_executor_outlasts_its_sandbox(devgate, ending):
    with devgate.start(*raw(devgate, "linger"), devices=[GPU]) as run:
        assert run.stdout.readline() == "held\n", run.stderr.read()
        [executor] = executors(run)
        if ending == "kill":
            run.kill()
            wait_until(lambda: is_gone(executor), "the executor to end")
        else:
            go_on(run)
            assert run.wait(TIMEOUT) == 0
            assert is_gone(executor)


@EITHER_FRONTEND
def test_a_wait_ends_by_timeout_by_signal_or_from_another_thread(client, options):
    assert client("waits", options=options) == {
        **{"poll": 1, "timeout": 1, "signal": "EINTR"},
        **{"meanwhile": ["ok"], "woken": [0]},
    }


def test_an_event_page_must_be_whole_and_is_taken_once(devgate, client):
    """CVE-2026-43206"""
    assert client("event-pages") == ["EINVAL", "ok", "EINVAL"]
    assert refusals(devgate) == {("CREATE_EVENT", "guard.event-page")}
    assert forwarded(devgate, "CREATE_EVENT") == 1


def test_the_mmio_page_is_one_page_of_plain_memory(devgate, client):
    """CVE-2024-41011"""
    assert client("mmio") == ["EINVAL", "EINVAL", "no register"]
    assert refusals(devgate) == {
        ("ALLOC_MEMORY_OF_GPU", "guard.memory-kind"),
        ("mmap", "guard.not-mappable"),
    }


@EITHER_FRONTEND
def test_a_request_is_known_by_its_nr_alone(devgate, client, options):
    untouched = 0xEEEEEEEE
    seen = client("odd-requests", policy=quota(vram_bytes="2 GiB"), options=options)
    version = seen["as it should be"]
    assert version == ["ok", 1, 11, untouched]
    assert seen == {
        **{"as it should be": version, "direction": version, "type": version},
        **{"short": ["ok", 1, untouched, untouched], "long": version[:3]},
        "allocations": ["ok", "ok", "ENOMEM"],
        "cut before its flags": "EINVAL",
        "svm in disguise": "EPERM",
    }
    assert refusals(devgate) == {
        ("ALLOC_MEMORY_OF_GPU", "quota.vram-bytes"),
        ("ALLOC_MEMORY_OF_GPU", "guard.memory-kind"),
        ("SVM", "svm"),
    }


def test_each_denied_call_names_its_rule(devgate, client):
    denied = {
        "svm": [0x20],
        "debugging": [0x0D, 0x0E, 0x0F, 0x10, 0x1B, 0x26],
        "criu": [0x22],
        "smi-events": [0x1F],
        "profiling": [0x28, 0x84, 0x85],
        "global-wave-sync": [0x1E],
        "foreign-memory": [0x1C, 0x1D, 0x24, 0x80, 0x81, 0x83],
        "second-context": [0x27],
        "old-debugger-probe": [0x82],
        "gate.unknown-ioctl": [0x7F],
    }
    numbers = [nr for listed in denied.values() for nr in listed]
    assert client("numbers", *numbers) == ["EPERM"] * (len(numbers) - 2) + ["ENOTTY"] * 2
    rules = [rule for rule, listed in denied.items() for _ in listed]
    assert [record["rule"] for record in devgate.audit("deny")] == rules


def test_xnack_stays_off(devgate, client):
    assert client("xnack") == ["EPERM", 0]
    assert refusals(devgate) == {("SET_XNACK_MODE", "guard.xnack")}


@pytest.mark.parametrize(("gpu", "kind"), [(GPU, "vram"), (NEWER_GPU, "userptr")])
def test_a_raw_queue_completes_barriers(devgate, client, gpu, kind):
    assert client("barriers", kind, devices=[gpu]) == 3
    assert refusals(devgate) == set()


@pytest.fixture(params=["grpc", "ring"])
def api(request, devgate):
    """Runs a scenario of amd_api.py on the MI300X."""

    def run(scenario, devices=(NEWER_GPU,), **settings):
        python = devgate.python_with_library() if request.param == "ring" else [PYTHON]
        command = [*python, devgate.stage / "clients/amd_api.py", scenario, request.param]
        return json.loads(devgate.output(*command, devices=devices, **settings))

    return run


def test_the_api_runs_barriers_from_each_kind_of_memory(devgate, api):
    assert api("barriers") == {"gfx": 90402, "apertures": True, "userptr": 2, "gtt": 2, "vram": 2}
    assert refusals(devgate) == set()


def test_the_api_records_why_kfd_cannot_be_opened_without_a_grant(devgate, api):
    assert api("opening", devices=["sim:tpu-v4"]) == "ENOENT"
    assert refusals(devgate) == {("open", "gate.not-granted")}


def test_a_connection_is_a_client(api):
    assert api("clients", policy=FOUR_OF_EACH) == {
        **{"free": "EINVAL", "read": "EINVAL"},
        **{"allocate": "ENOMEM", "afterwards": "ok"},
    }
