"""Quotas that grow with the number of devices, and those that do not."""

import json
from pathlib import Path

import pytest
from support import PYTHON, TIMEOUT, children

pytestmark = pytest.mark.own_daemon

GIB = 1 << 30
# For each line that it reads, it maps one buffer on each TPU in turn until that fails, and prints
# how many mappings it then has.
MAPPER = """if True:
    import ctypes, fcntl, glob, itertools, mmap, os, struct, sys
    size, most = map(int, sys.argv[1:])
    file = os.memfd_create("buffer")
    os.ftruncate(file, size)
    buffer = mmap.mmap(file, size)
    address = ctypes.addressof(ctypes.c_char.from_buffer(buffer))
    tpus = [os.open(node, os.O_RDWR) for node in glob.glob("/dev/accel*")]
    held = 0
    for line in sys.stdin:
        try:
            while held < most:
                mapping = struct.pack("4Q", 0, size, address, held // len(tpus) * size)
                fcntl.ioctl(tpus[held % len(tpus)], 0x4020DC08, mapping)
                held += 1
        except OSError:
            pass
        print(held, flush=True)
"""
# Pins what tt-umd does on each card: 1 GiB, and then 516 KiB.
PINNER = """if True:
    import ctypes, fcntl, glob, mmap, os, struct
    for node in glob.glob("/dev/tenstorrent/[0-9]*"):
        card = os.open(node, os.O_RDWR)
        for size in (1 << 30, 516 << 10):
            file = os.memfd_create("buffer")
            os.ftruncate(file, size)
            view = ctypes.c_char.from_buffer(mmap.mmap(file, size))
            fcntl.ioctl(card, 0xFA07, struct.pack("IIQQ16x", 16, 0, ctypes.addressof(view), size))
        print("pinned")
"""
TWO_PAGES_EACH = "gasket.quota.pinned_bytes = { per_device = '8 KiB' }"


def mapper(most=1000):
    return [PYTHON, "-S", "-c", MAPPER, "4096", str(most)]


def tpus(count):
    return ["sim:tpu-v4"] * count


@pytest.mark.release_only
def test_eight_cards_start_by_default_but_not_under_a_total_of_8_gib(devgate):
    command, cards = [PYTHON, "-S", "-c", PINNER], ["sim:blackhole"] * 8
    assert devgate.output(*command, devices=cards) == "pinned\n" * 8
    total = "version = 1\ntenstorrent.quota.pinned_bytes = '8 GiB'"
    result = devgate.run(*command, devices=cards, policy=total)
    assert result.stdout == "pinned\n" * 7 and "quota.pinned-bytes" in result.stderr


@pytest.mark.parametrize("count", [1, 8])
def test_a_reload_changes_between_a_total_and_a_quota_per_device(devgate, start_daemon, count):
    devgate.policy(TWO_PAGES_EACH, "site.toml")
    daemon = start_daemon(
        "--config", devgate.file("config.toml", "version = 1\npolicy = 'site.toml'")
    )
    with devgate.start(*mapper(), devices=tpus(count)) as job:

        def pages_held():
            print(file=job.stdin, flush=True)
            held = int(job.stdout.readline())
            [sandbox] = devgate.listed("status")
            [shown] = devgate.report("policy", "show", "--sandbox", sandbox["id"])["profiles"]
            assert sandbox["pinned_bytes"] == held * 4096
            assert shown["quotas"]["pinned_bytes"]["limit"] == held * 4096
            return held

        def reload(policy):
            devgate.policy(policy, "site.toml")
            [change] = devgate.report("reload")["sandboxes"]
            assert change["applied"] == ["tpu-v4.quota.pinned_bytes"]

        assert pages_held() == 2 * count
        reload("gasket.quota.pinned_bytes = '80 KiB'")
        assert pages_held() == 20
        reload("gasket.quota.pinned_bytes = { per_device = '96 KiB' }")
        assert pages_held() == 24 * count
        job.communicate(timeout=TIMEOUT)
    daemon.stop()


@pytest.mark.root
@pytest.mark.parametrize("count", [1, 8])
def test_the_workers_memory_limit_covers_every_device(devgate, start_daemon, count):
    devgate.policy("", "site.toml")
    daemon = start_daemon(
        "--config", devgate.file("config.toml", "version = 1\npolicy = 'site.toml'")
    )
    daemon.admin.create(*tpus(count))
    worker = children(daemon.process.pid)["devgate-worker"]

    def limit():
        files = {"memory": "memory/{}/memory.limit_in_bytes", "": "{}/memory.max"}
        for line in Path(f"/proc/{worker}/cgroup").read_text().splitlines():
            _, controller, cgroup = line.split(":")
            file = Path("/sys/fs/cgroup", files.get(controller, "none").format(cgroup[1:]))
            if file.exists():
                return int(file.read_text())
        return pytest.skip("needs a memory cgroup")

    assert limit() == (1 + 16 * count) * GIB
    devgate.policy("gasket.quota.pinned_bytes = { per_device = '20 GiB' }", "site.toml")
    devgate.report("reload")
    assert limit() == (1 + 20 * count) * GIB


def test_what_learn_and_explain_write_for_eight_devices_is_per_device(devgate):
    trace = devgate.scratch / "job.trace"
    devgate.output(*mapper(30), stdin="\n", devices=tpus(8), options=["--record", trace])
    four_pages = "gasket.quota.pinned_bytes = { per_device = '16 KiB' }"
    base = ["--policy", devgate.policy(four_pages, "base.toml")]
    learnt = devgate.tool("policy", "learn", trace, *base).stdout
    assert 'pinned_bytes = { per_device = "16 KiB" }' in learnt
    file = devgate.file("learnt.toml", learnt)
    devgate.report("policy", "diff", "default", file, *base, "--fail-on-widen")
    assert devgate.output(*mapper(30), stdin="\n", devices=tpus(8), policy=learnt) == "30\n"

    low = ["--policy", devgate.policy(TWO_PAGES_EACH)]
    change = devgate.report("policy", "explain", "--trace", trace, *low, code=1)["change"]
    assert "pinned_bytes = { per_device = 8704 }" in change["policy"]  # 17 pages among 8
    assert (change["tried"], change["then_refused_by"]) == (True, None)


def test_show_and_diff_tell_the_two_forms_apart(devgate):
    assert "16 GiB per device  " in devgate.tool("policy", "show", "tpu-v4").stdout
    assert "16 GiB per device, 128 GiB in all" in devgate.tool("policy", "show", *tpus(8)).stdout
    inside = devgate.output("cat", "/run/devgate/policy.json", devices=tpus(8))
    quota = json.loads(inside)["policy"]["profiles"][0]["quotas"]["pinned_bytes"]
    assert (quota["limit"], quota["per_device"]) == (128 * GIB, 16 * GIB)

    total = devgate.policy("gasket.quota.pinned_bytes = '32 GiB'")
    changes = devgate.report("policy", "diff", "default", total, "--device", "tpu-v4", code=1)
    assert [(change["change"], change["what"]) for change in changes] == [
        ("opened", "pinned_bytes above 16 GiB per device, up to 32 GiB"),
        ("closed", "pinned_bytes above 32 GiB, up to 16 GiB per device"),
    ]
