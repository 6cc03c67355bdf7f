"""A program that behaves as UPMEM's SDK does, on the models; and failures that users have met."""

import errno
import json
import struct

import pytest
from support import PYTHON, TIMEOUT, cause_of_refusal

V1A, V1B = "sim:upmem-v1a", "sim:upmem-v1b"
MIB = 1 << 20
GEOMETRY = {"nb_ci": "8", "nb_dpus_per_ci": "8", "mram_size": str(64 * MIB)}


def raw(devgate, *words):
    return [PYTHON, "-S", devgate.stage / "clients/upmem_raw.py", *words]


@pytest.fixture
def client(devgate):
    """Runs a scenario of upmem_raw.py, and gives the lines that it printed."""

    def run(*words, devices=(V1A,), **settings):
        return devgate.output(*raw(devgate, *words), devices=devices, **settings).splitlines()

    return run


def refusals(devgate):
    return {
        (r["request"].removeprefix("DPU_RANK_IOCTL_"), r["rule"]) for r in devgate.audit("deny")
    }


def both_ways(rule):
    return {("WRITE_TO_RANK", rule), ("READ_FROM_RANK", rule)}


def ioctls_served(devgate):
    return sum(r["count"] for r in devgate.audit("allow") if r["request"].startswith("DPU_RANK"))


@pytest.mark.parametrize(("rank", "ioctls"), [(V1A, 1918), (V1B, 1750)])
def test_allocate_load_transfer_launch_and_free(devgate, client, rank, ioctls):
    # Allocation takes as many ioctls as the SDK's does.
    assert client("sequence", devices=[rank]) == [str(ioctls)]
    assert refusals(devgate) == set()


def test_the_sdks_own_ioctls_pass(devgate, client):
    assert client("replay") == ["4131"]
    assert (ioctls_served(devgate), refusals(devgate)) == (4131, set())


def test_udev_lists_each_granted_rank_for_safe_mode(client):
    """With no rank listed, the SDK would quietly use its simulator."""
    ranks, version, dax = json.loads(*client("discover", devices=[V1A, V1B]))
    assert (version, dax) == ("7.1\n", [])
    for rank in ranks.values():
        assert rank.pop("byte_order").split() == ["0x000103ff0f8fcfef"] * 8
        assert rank.pop("rank_index") in ("0", "1", "2", "3")
    common = {**GEOMETRY, "capabilities": "0x1", "clock_division": "2", "dimm_vpd": "UPMV"}
    assert ranks == {
        "/dev/dpu_rank0": {**common, "dpu_chip_id": "4", "fck_frequency": "700"},
        "/dev/dpu_rank1": {**common, "dpu_chip_id": "68", "fck_frequency": "800"},
    }


def test_a_rank_that_is_held_cannot_be_opened_again(devgate, client):
    assert client("open-twice") == ["EINVAL", "ok"]
    [record] = [r for r in devgate.audit() if r["errno"] != 0]
    assert (record["request"], record["error"]) == ("open", "EINVAL")


def test_a_rank_that_is_not_granted_is_absent(client):
    assert client("open-rank", "1") == ["ENOENT"]
    assert client("open-rank", "0", devices=["sim:tpu-v4"]) == ["ENOENT"]
    assert json.loads(*client("discover", devices=["sim:tpu-v4"])) == [{}, False, []]


@pytest.mark.release_only
def test_a_killed_holder_leaves_nothing_in_the_memories_for_the_next_tenant(
    devgate, client, start_daemon
):
    daemon = start_daemon("--device", V1A)
    with devgate.start(*raw(devgate, "leave-secrets"), devices=[V1A]) as job:
        assert job.stdout.readline() == "running\n", job.stderr.read()
        assert "in use by another sandbox" in cause_of_refusal(daemon, V1A, tenant="other")
        job.kill()
        job.wait(TIMEOUT)
    accepted = "version = 1\nupmem.lease.accept_uncleared_memory = true"
    found = json.loads(*client("find-secrets", options=["--tenant", "other"], policy=accepted))
    assert found == dict.fromkeys(("running", "mram", "wram", "iram"), False)


def test_debug_mode_is_refused_and_the_rank_stays_exclusive(devgate, client):
    assert client("debug-mode") == ["EPERM EINVAL"]
    record = devgate.audit("deny")[0]
    assert (record["request"], record["rule"]) == ("DPU_RANK_IOCTL_DEBUG_MODE", "debug-mode")
    assert record["reason"]


def test_the_node_cannot_be_mapped(devgate, client):
    assert client("map-node") == ["EINVAL"]
    assert refusals(devgate) == {("mmap", "gate.no-window")}


def test_ranges_must_be_aligned_and_buffers_need_not_be(devgate, client):
    assert client("alignment") == ["EINVAL", "EINVAL"]
    assert refusals(devgate) == {("WRITE_TO_RANK", "mram-offset"), ("WRITE_TO_RANK", "mram-size")}


@pytest.mark.release_only
def test_many_small_calls_finish_and_starve_no_other_rank(devgate, client):
    timings = sorted(line for line in client("small-calls", devices=[V1A, V1A]) if ":" in line)
    assert [line.split(",")[0] for line in timings] == ["MRAM: 10000 ioctls", "WRAM: 50688 ioctls"]
    assert refusals(devgate) == set()
    print(*timings, sep="\n")


def test_a_transfer_stays_inside_mram(devgate, client):
    last = 64 * MIB - 8
    outside = [f"{last}:16", f"{last + 8}:8", f"0:{last + 16}"]
    assert client("ranges", f"{last}:8", *outside) == ["ok ok", *["EINVAL EINVAL"] * 3]
    assert refusals(devgate) == both_ways("mram-window")


def test_a_transfer_cannot_wrap_around(devgate, client):
    assert client("ranges", "0xFFFFFFF8:16", "16:0xFFFFFFF8") == ["EINVAL EINVAL"] * 2
    assert refusals(devgate) == both_ways("mram-window")


def test_a_policy_narrows_the_window(devgate, client):
    policy = """version = 1
        [upmem.require.mram-window]
        reason = "One page is enough."
        ioctls = ["DPU_RANK_IOCTL_WRITE_TO_RANK", "DPU_RANK_IOCTL_READ_FROM_RANK"]
        fields = ["offset_in_mram", "size"]
        within = [0x1000, 0x2000]
        errno = "EINVAL"
        """
    inside, outside = ["0x1000:0x1000"], ["0xFF8:16", "0x1FF8:16", "0:0x3000"]
    assert client("ranges", *inside, *outside, policy=policy) == ["ok ok", *["EINVAL EINVAL"] * 3]
    assert refusals(devgate) == both_ways("mram-window")


def test_a_bad_buffer_is_a_fault(devgate, client):
    assert client("bad-buffers") == [" ".join(["EFAULT"] * 5)] * 2
    assert refusals(devgate) == both_ways("gate.bad-address")
    assert sum(r["count"] for r in devgate.audit() if r["errno"] == errno.EFAULT) == 10


@pytest.mark.parametrize(
    ("word", "error", "rule"),
    [
        ("FF80000000000001", "EPERM", "guard.microcontroller"),
        ("01FF000000FF0003", "EPERM", "thermal"),
        ("330000000002FF08", "EPERM", "guard.command"),  # a good frame, but for another structure
    ],
)
def test_one_bad_word_in_eight_sends_none(devgate, client, word, error, rule):
    assert client("bad-word", word) == [error]
    assert refusals(devgate) == {("COMMIT_COMMANDS", rule)}


def test_transfers_of_many_pieces_read_back_exactly(devgate, client):
    client("long-transfers")
    assert refusals(devgate) == set()


def test_grpc_transfers_through_buffers_of_the_gate(start_daemon):
    import frontends
    import upmem_rank as upmem

    socket = start_daemon().admin.create(V1A).gate_socket
    with pytest.raises(OSError, match=r"gate\.not-granted"):
        frontends.GrpcFrontend("/dev/dpu_rank1", socket)
    frontend = frontends.GrpcFrontend("/dev/dpu_rank0", socket)
    rank = upmem.Rank(
        ioctl=lambda r, data: frontend.call("Ioctl", handle=frontend.fd, request=r, data=data).data
    )
    rank.soft_reset(upmem.RESET_OVER_2)
    rank.send(upmem.BIT_ORDER)

    size = 5 * MIB
    data = struct.pack(f"{size // 8}Q", *range(size // 8))
    (source, source_address), (target, target_address) = (
        frontend.buffer(size),
        frontend.buffer(size),
    )
    for at in range(0, size, MIB):
        frontend.write(source, at, data[at : at + MIB])
    rank.transfer(upmem.WRITE_TO_RANK, {3: source_address, 4: source_address}, 8, size)
    rank.transfer(upmem.READ_FROM_RANK, {4: target_address}, 8, size)
    assert b"".join(frontend.read(target, at, MIB) for at in range(0, size, MIB)) == data

    # An address means nothing here unless one buffer holds the whole range.
    for address in (upmem.address_of(bytearray(8)), target_address + 8):
        with pytest.raises(OSError, match=r"gate\.bad-address") as caught:
            rank.transfer(upmem.READ_FROM_RANK, {4: address}, 8, size)
        assert caught.value.errno == errno.EFAULT
    frontend.channel.close()


@pytest.mark.root
def test_ranks_are_known_by_chip_and_an_unknown_driver_is_refused(devgate):
    from test_inventory import Sysfs

    sysfs = Sysfs(devgate.scratch / "sys")
    (sysfs.root / "bus/pci/devices").mkdir(parents=True)
    for number, (chip_id, clock) in enumerate([("4", "700"), ("68", "800"), ("2", "700")]):
        sysfs.node("dpu_rank", f"dpu_rank{number}", f"511:{number}")
        folder = f"devices/virtual/dpu_rank/dpu_rank{number}"
        sysfs.link(f"{folder}/subsystem", "class/dpu_rank")
        attributes = {**GEOMETRY, "dpu_chip_id": chip_id, "fck_frequency": clock}
        for name, value in {**attributes, "clock_division": "2", "capabilities": "0x3"}.items():
            sysfs.write(f"{folder}/{name}", value)
    mounts = f'mount --bind {sysfs.root} /sys && mount -t tmpfs tmpfs /run && exec "$@"'
    devgate.prefix = ["unshare", "--mount", "sh", "-c", mounts, "sh"]
    devgate.environment["SYSTEMD_DEVICE_VERIFY_SYSFS"] = "0"

    def listed(version):
        sysfs.write("module/dpu/version", version)
        table, notes = devgate.tool("devices").stdout.split("\n\n")
        return [" ".join(line.split()) for line in table.splitlines()[1:]], notes

    rows, notes = listed("7.1")
    assert rows == [
        "/dev/dpu_rank0 upmem-v1a - dpu 7.1 - - dirty - -",
        "/dev/dpu_rank1 upmem-v1b - dpu 7.1 - - dirty - -",
        "/dev/dpu_rank2 - - - - - - unusable - -",
    ]
    assert "/dev/dpu_rank2: no profile describes" in notes

    rows, notes = listed("6.4")
    assert rows[0] == "/dev/dpu_rank0 upmem-v1a - dpu 6.4 - - unusable - -"
    cause = "its driver's version is 6.4, and the profile knows only"
    assert f"/dev/dpu_rank0: {cause}" in notes
    result = devgate.run("true", devices=["upmem-v1a"])
    assert result.returncode == 125
    assert cause in result.stderr
