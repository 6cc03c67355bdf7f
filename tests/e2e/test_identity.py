"""Whom root's `devgate run` runs a command as, and whose tenant its sandbox is."""

import os
import subprocess
from pathlib import Path

import pytest
from containers import TPU, cause, needs
from support import PYTHON, TIMEOUT, children, init_of

pytestmark = pytest.mark.root

ALICE, BOB, DATASET = 61101, 61102, 61200


@pytest.fixture
def accounts(devgate):
    """devgate gets a user database of the test's own, and a /var/lib."""
    users = f"alice:x:{ALICE}:{ALICE}::/home/alice:/bin/sh\nbob:x:{BOB}:{BOB}::/home/bob:/bin/sh\n"
    groups = f"alice:x:{ALICE}:\nbob:x:{BOB}:\ndataset:x:{DATASET}:alice\n"
    (devgate.scratch / "lib").mkdir()
    script = f"mount --bind {devgate.scratch}/lib /var/lib; "
    for name, lines in (("passwd", users), ("group", groups)):
        copy = devgate.file(name, Path("/etc", name).read_text() + lines)
        script += f"mount --bind {copy} /etc/{name}; "
    devgate.prefix = ["unshare", "--mount", "sh", "-ec", script + 'exec "$@"', "sh"]


def sudo(devgate, uid):
    devgate.environment |= {"SUDO_UID": str(uid), "SUDO_GID": str(uid)}


def uid_in(devgate, *options):
    return int(devgate.output("id", "-u", options=options))


def test_each_tenant_has_a_uid_that_lasts_and_is_nobody_elses(devgate, accounts):
    first, second = (uid_in(devgate, "--tenant", name) for name in ("first", "second"))
    assert len({first, second, uid_in(devgate), 0, 65534}) == 5
    assert uid_in(devgate, "--tenant", "first") == first
    sudo(devgate, ALICE)
    assert uid_in(devgate, "--tenant", "second") == second


def test_two_names_that_ask_for_one_uid_get_two(devgate, accounts):
    wanted = uid_in(devgate, "--tenant", "first")
    link = devgate.scratch / f"lib/devgate/uids/{wanted}"
    link.unlink()
    link.symlink_to("earlier")
    assert uid_in(devgate, "--tenant", "first") == wanted + 1


def test_a_tenants_own_uid_has_a_name_and_a_home(devgate):
    script = "id -un; id -gn; echo $USER $HOME; id -un root"
    lines = devgate.output("sh", "-c", script, options=["--tenant", "a.b"]).splitlines()
    assert lines == ["devgate-a.b", "devgate-a.b", "devgate-a.b /tmp", "root"]


SERVE = """if True:
    import os, socket, sys
    os.umask(0o77); os.chdir(sys.argv[1])
    open("weights", "w").write("private")
    server = socket.socket(socket.AF_UNIX); server.bind("socket"); server.listen()
    print("up", flush=True); sys.stdin.read()
"""
TAKE = """if True:
    import os, socket, sys
    os.chdir(sys.argv[1])
    for take in lambda: open("weights"), lambda: socket.socket(socket.AF_UNIX).connect("socket"):
        try: take(); print("taken")
        except PermissionError: print("denied")
"""


@pytest.mark.parametrize("mode", [0o1777, 0o755])
def test_a_tenants_file_and_socket_are_closed_to_another_in_the_same_folder(devgate, mode):
    folder = devgate.scratch / "both"
    folder.mkdir()
    folder.chmod(mode)

    def options(tenant):
        return ["--tenant", tenant, "--writable", folder]

    with devgate.start(PYTHON, "-c", SERVE, folder, options=options("first")) as first:
        assert first.stdout.readline() == "up\n", first.stderr.read()
        for tenant, outcome in (("second", "denied"), ("first", "taken")):
            found = devgate.output(PYTHON, "-c", TAKE, folder, options=options(tenant))
            assert found.split() == [outcome] * 2
        first.communicate("")


@pytest.mark.parametrize("by_sudo", [True, False], ids=["sudo", "--user"])
def test_a_user_keeps_their_ids_and_groups(devgate, accounts, by_sudo):
    data = devgate.file("data/weights", "shared with the group\n")
    os.chown(data, 0, DATASET)
    data.chmod(0o640)
    os.chown(data.parent, ALICE, ALICE)
    script = f"cat {data} && id -G && echo $USER $HOME && touch {data.parent}/made"

    def run_as(name, uid):
        options = ["--writable", data.parent]
        if by_sudo:
            sudo(devgate, uid)
        return devgate.run("sh", "-c", script, options=options + ["--user", name] * (not by_sudo))

    result = run_as("alice", ALICE)
    assert result.stdout == f"shared with the group\n{ALICE} {DATASET}\nalice /home/alice\n"
    made = (data.parent / "made").stat()
    assert (made.st_uid, made.st_gid) == (ALICE, ALICE)
    assert "Permission denied" in run_as("bob", BOB).stderr


def test_an_uncleared_chip_does_not_pass_between_users_of_sudo(devgate, start_daemon):
    start_daemon("--device", "sim:tpu-v4")
    sudo(devgate, ALICE)
    assert [devgate.run("true").returncode for _ in range(2)] == [0, 0]
    refusal = f"tenant uid-{ALICE} had it last"
    sudo(devgate, BOB)
    assert refusal in devgate.run("true").stderr
    link = devgate.scratch / "link"
    lent = devgate.tool("lend", "--device", "sim:tpu-v4", "--socket", link, "--", "true")
    assert refusal in lent.stderr
    sudo(devgate, 0)
    assert refusal in devgate.run("true").stderr


def test_sudo_is_of_the_tenant_that_the_user_is_mapped_to(devgate, start_daemon):
    text = f"version = 1\ntenant.research = {{ users = [{ALICE}], devices = ['sim:tpu-v4'] }}"
    daemon = start_daemon("--config", devgate.file("config.toml", text))
    sudo(devgate, ALICE)
    with devgate.start_waiting("id -u") as process:
        assert [sandbox.tenant for sandbox in daemon.admin.list()] == ["research"]
        assert process.communicate("\n")[0] == f"{ALICE}\n"


@pytest.mark.parametrize("value", ["alice?", "1900000001"])
def test_a_sudo_uid_that_cannot_be_used_is_an_error(devgate, value):
    sudo(devgate, value)
    result = devgate.run("echo", "ran")
    assert (result.returncode, result.stdout) == (125, "")
    assert f"SUDO_UID {value}: " in result.stderr


@pytest.mark.parametrize(
    "words",
    [
        ["run", "--device", "sim:tpu-v4", "--tenant", "", "--", "true"],
        ["run", "--device", "sim:tpu-v4", "--user", "", "--", "true"],
        ["lend", "--device", "sim:tpu-v4", "--socket", "/absent/s", "--tenant", "", "--", "true"],
    ],
)
def test_an_empty_name_is_an_error(devgate, words):
    result = devgate.tool(*words)
    assert result.returncode == 125 and "it is empty" in result.stderr


@needs("runc")
def test_an_empty_tenant_is_an_error_for_a_container(daemon, runtime):
    words = runtime.words("run", ["true"])
    assert "--devgate-tenant: it is empty" in cause(runtime("--devgate-tenant=", *words))
    runtime.spec["annotations"] = TPU | {"devgate.tenant": ""}
    assert "devgate.tenant is empty" in cause(runtime.run("true"))


def attack(stage, uid, victim):
    """What a process of that user's gets from the victim."""
    words = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups", PYTHON]
    words += [stage / "clients/same_user.py", str(victim)]
    return subprocess.check_output(words, cwd="/", text=True, timeout=TIMEOUT).split()


def test_a_sudo_run_is_closed_to_the_users_other_processes(devgate):
    sudo(devgate, ALICE)
    with devgate.start_waiting() as process:
        init = init_of(process.pid)
        for victim in (children(process.pid)["devgate"], init, children(init)["sh"]):
            assert attack(devgate.stage, ALICE, victim) == []
        process.communicate("\n")


def test_the_same_attacks_work_on_a_sandbox_whose_namespaces_the_user_owns(devgate):
    devgate.prefix = ["setpriv", f"--reuid={ALICE}", f"--regid={ALICE}", "--clear-groups"]
    os.chown(devgate.scratch, ALICE, ALICE)
    with devgate.start_waiting() as process:
        found = attack(devgate.stage, ALICE, children(init_of(process.pid))["sh"])
        assert found == ["descriptor", "memory", "root", "namespace"]
        process.communicate("\n")
