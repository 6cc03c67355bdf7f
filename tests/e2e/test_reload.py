"""`devgate reload`, while sandboxes run."""

import json
from errno import EINVAL, ENOMEM, EPERM
from pathlib import Path

import pytest
from support import PYTHON, TIMEOUT, children

pytestmark = pytest.mark.own_daemon

# Maps a page at each device address that it is sent, and answers with the errno.
MAPPER = """if True:
    import sys
    sys.path.insert(0, sys.argv[1])
    import frontends, tpu
    device = tpu.Tpu(frontends.NodeFrontend("/dev/accel0"))
    buffer, address = device.frontend.buffer(4096)
    for line in sys.stdin:
        try:
            device.map_buffer(address, 4096, int(line))
            print(0, flush=True)
        except OSError as error:
            print(error.errno, flush=True)
"""
LOW = """
[gasket.require.low]
reason = "A test."
ioctls = ["GASKET_IOCTL_MAP_BUFFER"]
field = "device_address"
range = [0, 0x10000]
"""


class Site:
    def __init__(self, devgate, start_daemon):
        self.devgate = devgate
        self.write("")
        self.config = devgate.file("config.toml", 'version = 1\npolicy = "site.toml"\n')
        self.start_daemon = lambda: start_daemon("--config", self.config)
        self.daemon = self.start_daemon()

    def write(self, policy):
        self.devgate.file("site.toml", "version = 1\n" + policy)

    def reload(self, policy, *options):
        self.write(policy)
        result = self.devgate.tool("reload", "--json", *options)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)["reload"]["sandboxes"]

    def digests(self):
        return {row["id"]: row["policy_digest"] for row in self.devgate.listed("status")}

    def start_mapper(self, **settings):
        return self.devgate.start(PYTHON, "-c", MAPPER, self.devgate.stage / "clients", **settings)


def map_page(mapper, page):
    print(page * 4096, file=mapper.stdin, flush=True)
    return int(mapper.stdout.readline())


@pytest.fixture
def site(devgate, start_daemon):
    return Site(devgate, start_daemon)


def test_rules_and_quotas_reach_a_running_sandbox(devgate, site):
    with site.start_mapper() as mapper:
        assert map_page(mapper, 100) == 0
        [(sandbox, first)] = site.digests().items()
        bystander = site.daemon.admin.create("sim:upmem-v1a")

        policy = "gasket.quota.pinned_bytes = 8192\n" + LOW
        expected = {"id": sandbox, "tenant": "default", "unreachable": [], "problem": ""}
        expected["applied"] = ["tpu-v4.quota.pinned_bytes", "tpu-v4.require.low"]
        assert site.reload(policy, "--dry-run") == [expected]
        assert site.digests()[sandbox] == first
        assert site.reload(policy) == [expected]
        assert [map_page(mapper, page) for page in (101, 1, 2)] == [EPERM, 0, ENOMEM]

        second = site.digests()[sandbox]
        assert second != first
        assert site.digests()[bystander.id] == bystander.policy_digest
        assert site.daemon.admin.create("sim:tpu-v4").policy_digest == second
        assert site.reload(policy) == []

        # A daemon that did not start the sandbox can still bring it back.
        site.daemon.kill()
        site.daemon = site.start_daemon()
        assert len(site.reload("")) == 2
        assert site.digests()[sandbox] == first
        assert map_page(mapper, 101) == 0
        mapper.communicate(timeout=TIMEOUT)
    maps = [r for r in devgate.audit() if r["request"] == "GASKET_IOCTL_MAP_BUFFER"]
    assert {(r["policy"], r["errno"]) for r in maps} == {
        *((first, 0), (second, 0), (second, EPERM), (second, ENOMEM))
    }


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("site.toml", "version = 1\n" + LOW + "colour = 1", "site.toml:8:10: unknown key 'colour'"),
        ("config.toml", "version = 1\npolicy = 'absent.toml'", "absent.toml: No such file"),
        ("config.toml", "version = 1\ndevices = ['sim:none']", "unknown device 'sim:none'"),
    ],
)
def test_a_faulty_file_changes_nothing(devgate, site, file, text, message):
    site.reload("gasket.quota.pinned_bytes = 0")
    sandbox = site.daemon.admin.create("sim:tpu-v4")
    devgate.file(file, text)
    result = devgate.tool("reload")
    assert result.returncode == 1
    assert message in result.stderr
    site.daemon.admin.create("sim:tpu-v4")
    assert list(site.digests().values()) == [sandbox.policy_digest] * 2


def test_what_cannot_reach_a_sandbox_is_listed(devgate, site):
    site.reload("gasket.remove = ['dma']")
    with site.start_mapper() as mapper:
        assert map_page(mapper, 1) == EPERM
        policy = "gasket.remove = ['bar0-windows']\ntpu-v4.environment.any.A = 'b'"
        [change] = site.reload(policy)
        assert change["applied"] == ["tpu-v4.allow.dma"]
        assert change["unreachable"] == [
            *("tpu-v4.environment.any.A", "tpu-v4.window.bar0-windows"),
            *("tpu-v4.ioctl.GASKET_IOCTL_MAP_BUFFER", "tpu-v4.ioctl.GASKET_IOCTL_UNMAP_BUFFER"),
        ]
        assert map_page(mapper, 1) == EPERM
        assert "  not applied tpu-v4.window.bar0-windows\n" in devgate.tool("reload").stdout
        assert site.daemon.admin.create("sim:tpu-v4").policy_digest != site.digests()[change["id"]]
        mapper.communicate(timeout=TIMEOUT)


def test_a_sandbox_keeps_its_own_policy_on_top(site):
    with site.start_mapper(policy="version = 1\n" + LOW + "errno = 'EINVAL'") as mapper:
        assert map_page(mapper, 100) == EINVAL
        site.reload("gasket.quota.mappings = 1000")
        assert [map_page(mapper, page) for page in (100, 1)] == [EINVAL, 0]
        mapper.communicate(timeout=TIMEOUT)


def test_a_sandbox_that_its_tenant_no_longer_covers_only_loses_rights(devgate, site):
    own = "version = 1\ngasket.quota.pinned_bytes = 8192\n" + LOW
    devgate.file("config.toml", site.config.read_text() + "tenant.a.devices = ['sim:tpu-v4']")
    site.reload("")
    with site.start_mapper(policy=own, options=["--tenant", "a"]) as mapper:
        assert map_page(mapper, 100) == EPERM
        [change] = site.reload("gasket.quota.pinned_bytes = 4096")
        assert change["problem"].startswith(
            "only the changes that narrow its policy apply, because a policy can only narrow"
        )
        assert [map_page(mapper, page) for page in (100, 1, 2)] == [EPERM, 0, ENOMEM]
        mapper.communicate(timeout=TIMEOUT)


def test_a_reload_mends_one_that_was_cut_short(site):
    with site.start_mapper() as mapper:
        assert map_page(mapper, 100) == 0
        [sandbox] = site.daemon.admin.list()
        stored = {
            f: f.read_bytes() for f in map(Path(sandbox.folder).joinpath, ("record", "policies"))
        }
        site.reload(LOW)
        assert Path(sandbox.folder, "record").stat().st_mode & 0o777 == 0o644
        for file, before in stored.items():
            file.write_bytes(before)
        site.reload("")
        assert map_page(mapper, 101) == 0
        mapper.communicate(timeout=TIMEOUT)


@pytest.mark.root
def test_a_higher_quota_raises_the_workers_memory_limit(site):
    site.daemon.admin.create("sim:tpu-v4")
    worker = children(site.daemon.process.pid)["devgate-worker"]
    lines = Path(f"/proc/{worker}/cgroup").read_text().splitlines()
    name = next(line for line in lines if "devgate" in line).rsplit("/", 1)[1]
    site.reload("gasket.quota.pinned_bytes = '1 TiB'")
    files = Path("/sys/fs/cgroup").glob(f"**/{name}/memory.*")
    limits = [f.read_text() for f in files if f.name in ("memory.max", "memory.limit_in_bytes")]
    assert limits == [f"{(1 << 40) + (1 << 30)}\n"]


def test_without_a_daemon_there_is_nothing_to_reload(devgate):
    result = devgate.tool("reload")
    assert (result.returncode, result.stdout) == (1, "")
    assert "no daemon to reload" in result.stderr
