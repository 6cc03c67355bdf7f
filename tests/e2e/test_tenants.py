"""Two tenants with different policies and devices: as root, and as two other users."""

import contextlib
import os
import select
import socket
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from support import PYTHON, TIMEOUT, cause_of_refusal, wait_until

pytestmark = pytest.mark.own_daemon

ALICE, BOB, STRANGER = 61001, 61002, 61003
V4, LITE = "sim:tpu-v4", "sim:tpu-v4lite"
OFFER = f"version = 1\ndevices = ['{V4}', '{V4}', '{V4}', '{LITE}']\n"
TENANTS = f"""
[tenant.alice]
users = [{ALICE}]
policy = "alice.toml"
devices = ["{V4}"]
max_devices = 2
annotation = true

[tenant.bob]
users = ["{BOB}"]
policy = ["guarded", "bob.toml"]
devices = ["{V4}#0", "{LITE}"]

[tenant.carol]
"""
COUNT_OPENS = """
import os
files = []
try:
    while True:
        files.append(os.open('/dev/accel0', os.O_RDWR))
except OSError:
    print(len(files))
"""


def descriptors(count):
    return f"version = 1\ngasket.quota.descriptors = {count}\n"


@pytest.fixture
def config(devgate):
    devgate.file("alice.toml", descriptors(3))
    devgate.file("bob.toml", descriptors(5))
    return devgate.file("config.toml", OFFER + TENANTS)


@pytest.fixture
def daemon(start_daemon, config):
    return start_daemon("--config", config)


@contextlib.contextmanager
def as_user(uid):
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)


def connect_as(uid, devgate):
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(TIMEOUT)
    with as_user(uid):
        connection.connect(str(devgate.socket))
    return connection


def has_hung_up(connection):
    poll = select.poll()
    poll.register(connection, select.POLLRDHUP)
    return bool(poll.poll(0))


@pytest.fixture
def admin_of(devgate):
    """A connection counts as whoever's it was when it was made, and gRPC makes it at first use."""
    import frontends

    made = []

    def connect(uid):
        made.append(frontends.Admin(devgate.socket))
        with as_user(uid):
            grpc.channel_ready_future(made[-1].channel).result(TIMEOUT)
        return made[-1]

    yield connect
    for admin in made:
        admin.channel.close()


def messages():
    from devgate.v1 import admin_pb2

    return admin_pb2


def refusal(call, *words, **settings):
    with pytest.raises(grpc.RpcError) as caught:
        call(*words, **settings)
    return caught.value.details()


def create(admin, **fields):
    request = messages().CreateSandboxRequest(devices=[V4], **fields)
    return admin.stub.CreateSandbox(request, timeout=TIMEOUT)


def reload(admin):
    return admin.stub.Reload(messages().ReloadRequest(), timeout=TIMEOUT)


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_each_tenant_has_its_own_policy_and_can_only_narrow_it(devgate, daemon):
    def opens(tenant, device, policy=None):
        settings = {"devices": [device], "policy": policy, "options": ["--tenant", tenant]}
        result = devgate.run(PYTHON, "-c", COUNT_OPENS, **settings)
        return result.stdout.strip() or result.stderr

    assert opens("alice", V4) == "3"
    assert opens("bob", LITE) == "5"
    assert opens("bob", LITE, descriptors(4)) == "4"
    assert "quota.descriptors: 4 is above 3" in opens("alice", V4, descriptors(4))
    assert f"not among the devices of tenant alice ({V4})" in opens("alice", LITE)
    assert "not among the devices of tenant bob" in opens("bob", f"{V4}#1")
    assert "of tenant carol (none)" in opens("carol", V4)


def test_root_keeps_its_rights_under_a_name_that_is_not_mapped(daemon):
    assert daemon.admin.create(V4, policy=descriptors(999), tenant="dave").tenant == "dave"


def test_max_devices_holds_in_a_race_and_across_a_restart(start_daemon, daemon, config):
    def attempt(_):
        try:
            return daemon.admin.create(V4, tenant="alice").id
        except grpc.RpcError as error:
            assert "its max_devices is 2" in error.details()
            return None

    # A request that fails leaves nothing counted.
    assert "already" in cause_of_refusal(daemon, f"{V4}#0", f"{V4}#0", tenant="alice")
    with ThreadPoolExecutor(6) as pool:
        first, _ = filter(None, pool.map(attempt, range(6)))
    daemon.kill()
    daemon = start_daemon("--config", config)
    assert attempt(0) is None
    daemon.admin.destroy(first)
    assert "holds 1 and asks for 2 more" in cause_of_refusal(daemon, V4, V4, tenant="alice")
    assert attempt(0)


def test_a_container_needs_a_mapped_tenant_that_accepts_it(daemon):
    def cause(**fields):
        return refusal(create, daemon.admin, container="c1", **fields)

    assert "tenant default is not mapped" in cause()
    assert "`annotation = true`" in cause(tenant="bob", tenant_is_annotated=True)
    sandbox = create(daemon.admin, container="c1", tenant="alice", tenant_is_annotated=True)
    assert (sandbox.tenant, sandbox.container) == ("alice", "c1")


def test_a_container_can_only_narrow_even_with_no_tenant_mapped(start_daemon):
    admin = start_daemon().admin
    wider = [{"name": "a", "text": descriptors(65).encode()}]
    assert "65 is above 64" in refusal(create, admin, container="c1", policies=wider)
    assert "annotation" in refusal(
        create, admin, container="c1", tenant="alice", tenant_is_annotated=True
    )
    assert create(admin, container="c1").tenant == "default"


@pytest.mark.root
def test_users_lease_as_their_own_tenant_and_learn_nothing_of_others(daemon, admin_of):
    alice, bob = admin_of(ALICE), admin_of(BOB)
    hers, his = alice.create(f"{V4}#0"), bob.create(LITE, policy=descriptors(4))
    assert (hers.tenant, his.tenant) == ("alice", "bob")
    assert "4 is above 3" in refusal(alice.create, V4, policy=descriptors(4))
    assert [sandbox.id for sandbox in bob.list()] == [his.id]
    assert {name: (d.holder, d.tenant) for name, d in bob.inventory().items()} == {
        f"{V4}#0": ("(withheld)", "(withheld)"),
        f"{LITE}#0": (his.id, "bob"),
    }
    assert refusal(bob.create, V4) == f"{V4}#0: in use by another sandbox, (withheld)"
    unknown = f"{hers.id}: no sandbox has this id; `devgate status` lists the ids"
    assert refusal(bob.destroy, hers.id) == unknown
    assert refusal(bob.create, V4, tenant="alice") == refusal(bob.create, V4, tenant="none")
    assert alice.destroy(hers.id) == []
    assert "tenant (withheld) had it last" in refusal(bob.create, V4)
    assert [sandbox.id for sandbox in daemon.admin.list()] == [his.id]


@pytest.mark.root
def test_a_user_has_none_of_the_rights_of_root(daemon, admin_of, scratch):
    alice = admin_of(ALICE)

    def policy(text, count=1):
        return {"policies": [{"name": "p", "text": text}] * count}

    for fields, cause in [
        ({"audit_log": str(scratch / "mine")}, "only root can choose the audit log"),
        ({"profiles": [{"name": "p"}]}, "cannot bring profiles"),
        ({"container": "c1"}, "only root can lease for a container"),
        (policy(b"", 9), "up to 8 policies"),
        (policy(b"#" * 70_000), "65536 bytes in all"),
        (policy(b"#" * 200_000), "larger than max"),
        (policy(b"a." * 30_000 + b"a = 1"), "nested too deeply"),
    ]:
        assert cause in refusal(create, alice, **fields)
    for path in ("/dev/null", "/dev/no-such-node", "/dev/../etc"):
        assert refusal(alice.create, path).startswith(f"{path}: not among the devices of tenant")
    assert refusal(reload, alice) == "only root can reload"
    reset = messages().ResetDeviceRequest(device=V4, new_tenant=True)
    assert refusal(alice.stub.ResetDevice, reset) == "only root can reset"
    assert list(daemon.admin.list()) == []


@pytest.mark.root
def test_a_reload_opens_the_socket_to_users_and_closes_it(devgate, start_daemon, config, admin_of):
    config.write_text(OFFER)
    devgate.socket = devgate.scratch / "state/admin.sock"
    devgate.socket.parent.mkdir(0o700)
    daemon = start_daemon("--config", config)
    assert (mode_of(devgate.socket), mode_of(daemon.state)) == (0o600, 0o700)

    config.write_text(OFFER + TENANTS)
    reload(daemon.admin)
    alice = admin_of(ALICE)
    alice.create(V4)
    for name in ("audit", "claims", "devices"):
        assert mode_of(daemon.state / name) == 0o700

    with connect_as(ALICE, devgate) as dropped, connect_as(0, devgate) as kept:
        assert dropped.recv(1) and kept.recv(1)
        config.write_text(OFFER)
        reload(daemon.admin)
        assert mode_of(devgate.socket) == 0o600
        assert has_hung_up(dropped) and not has_hung_up(kept)


@pytest.mark.root
def test_an_unmapped_user_is_not_spoken_to_and_cannot_fill_the_log(devgate, daemon):
    for uid in [STRANGER] * 50 + list(range(62000, 62050)):
        with connect_as(uid, devgate) as connection:
            assert connection.recv(1) == b""  # an HTTP/2 server would speak first
    with connect_as(ALICE, devgate) as connection:
        assert connection.recv(1)
    log = daemon.log.read_text()
    assert log.count(f"refused a connection from uid {STRANGER}, which is not mapped") == 1
    assert log.count("refused") == 16

    def status_as(uid):
        devgate.prefix = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
        return devgate.tool("status")

    refused = status_as(STRANGER)
    assert (refused.returncode, status_as(ALICE).returncode) == (1, 0)
    assert f"{devgate.socket} does not admit uid {STRANGER}, which is not mapped" in refused.stderr


@pytest.mark.root
def test_one_users_connections_keep_no_other_out(devgate, daemon):
    with contextlib.ExitStack() as stack:

        def is_served(uid):
            return stack.enter_context(connect_as(uid, devgate)).recv(1) != b""

        assert [is_served(ALICE) for _ in range(129)] == [True] * 128 + [False]
        assert is_served(BOB) and is_served(0)
        stack.close()
        wait_until(lambda: is_served(ALICE), "her connections to be counted as closed")


@pytest.mark.root
def test_a_socket_that_was_passed_in_is_opened_to_users(devgate, config, admin_of):
    passing = 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null'
    words = ["sh", "-c", passing, "sh", devgate.stage / "tools/devgated", "--config", config]
    words += ["--state-dir", devgate.scratch / "state"]
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(devgate.socket))
        devgate.socket.chmod(0o600)
        listener.listen()
        with subprocess.Popen(words, stdin=listener) as process:
            try:
                wait_until(lambda: mode_of(devgate.socket) == 0o666, "the socket to open")
                assert list(admin_of(BOB).inventory()) == [f"{V4}#0", f"{LITE}#0"]
            finally:
                process.kill()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("user = []", "config.toml:4:8: unknown key 'user'"),
        ("users = ['no-such-user']", "config.toml:4:10: users: there is no user 'no-such-user'"),
        ("users = ['root']", "config.toml:4:10: users: root can lease as any tenant"),
        ("users = [7]\n[tenant.b]\nusers = [7]", "config.toml:5:1: b: uid 7 belongs to tenant a"),
        ("[tenant.'a b']", "config.toml:4:1: a b: a tenant's name must be"),
        ("devices = ['sim:wormhole']", "config.toml:4:12: tenant a: sim:wormhole: not among"),
        ("policy = 'absent'", "config.toml:4:10: policy: "),
        ("policy = 'faulty.toml'", "faulty.toml:2:28: descriptors: expected a whole number"),
        ("policy = 'opt-in.toml'", "config.toml:3:1: tenant a: gasket.lease.accept_split_links"),
    ],
)
def test_a_faulty_tenant_is_named(devgate, table, message):
    devgate.file("faulty.toml", descriptors(-1))
    devgate.file("opt-in.toml", "version = 1\ngasket.lease.accept_split_links = true\n")
    config = devgate.file("config.toml", f"{OFFER}[tenant.a]\n{table}\n")
    words = [devgate.stage / "tools/devgated", "--config", config, "--socket", devgate.socket]
    words += ["--state-dir", devgate.scratch / "state"]
    result = subprocess.run(words, capture_output=True, text=True, timeout=TIMEOUT)
    assert result.returncode == 1
    assert message in result.stderr
