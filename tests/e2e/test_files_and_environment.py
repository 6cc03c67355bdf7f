"""What a sandbox of `devgate run` gets of the host's files, and of the environment."""

import os
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import PYTHON, children

SYSTEM = {"bin", "etc", "lib", "lib32", "lib64", "libx32", "opt", "sbin", "usr"}


@pytest.fixture(params=["as started", "without root"])
def devgate(request, devgate):
    if request.param == "without root":
        devgate.give_up_root()
    return devgate


by_root = pytest.mark.parametrize(
    "devgate", [pytest.param("as started", marks=pytest.mark.root)], indirect=True
)


@pytest.fixture
def elsewhere():
    """A folder that is open to all, and not in /tmp."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        os.chmod(name, 0o755)
        Path(name, "data").write_text("data\n")
        yield Path(name)


def test_it_sees_the_systems_folders_and_no_others(devgate, elsewhere):
    top = set(devgate.output("ls", "-A", "/").split())
    assert top - SYSTEM == {"dev", "proc", "run", "sys", "tmp"} and "usr" in top
    assert "No such file" in devgate.run("cat", elsewhere / "data").stderr
    for given in (elsewhere, elsewhere / "data", "/"):
        assert devgate.output("cat", elsewhere / "data", options=["--readable", given]) == "data\n"


def test_only_what_is_given_as_writable_can_be_written(devgate, elsewhere):
    for name in ("out", "out/kept"):
        (elsewhere / name).mkdir()
        (elsewhere / name).chmod(0o777)
    out = elsewhere / "out"
    others = f"{out}/kept/x {elsewhere}/x /x /etc/x /sys/x /dev/x"
    script = f"touch {out}/made /tmp/x /dev/shm/x; touch {others} 2>&1 | grep -c Read-only"
    options = ["--readable", out / "kept", "--writable", out]
    assert devgate.output("sh", "-c", script, options=options) == "6\n"
    assert (out / "made").exists()


def test_a_path_can_be_used_by_the_link_that_named_it(devgate, elsewhere):
    link = devgate.scratch / "link"
    link.symlink_to(elsewhere)
    assert devgate.output("cat", link / "data", options=["--readable", f"{link}/"]) == "data\n"


@pytest.mark.parametrize("place", ["elsewhere", "scratch"])
def test_it_runs_in_the_working_folder_which_it_can_read(request, devgate, place):
    devgate.cwd = request.getfixturevalue(place)
    (devgate.cwd / "data").write_text("data\n")
    result = devgate.run("sh", "-c", "pwd -P; cat data; touch x 2>&1 | grep -c Read-only")
    assert (result.stdout, result.stderr) == (f"{devgate.cwd}\ndata\n1\n", "")


@pytest.mark.parametrize("folder", ["/tmp", "/dev", "/sys/kernel", "/proc/sys"])
def test_a_working_folder_that_is_the_sandboxes_own_is_not_used_in_silence(devgate, folder):
    devgate.cwd = folder
    result = devgate.run("pwd", options=["--quiet"])
    assert result.stdout == "/\n"
    assert f"runs in /, as a sandbox does not get the host's {folder}\n" in result.stderr


@by_root
def test_a_closed_working_folder_is_named_and_hides_nothing_below_it(devgate, elsewhere):
    (elsewhere / "out").mkdir()
    elsewhere.chmod(0o700)
    devgate.cwd = elsewhere
    result = devgate.run("sh", "-c", f"pwd; touch {elsewhere}/out/x", options=["--writable", "out"])
    assert (result.returncode, result.stdout) == (0, "/\n")
    assert f"may not enter {elsewhere}\n" in result.stderr


@by_root
@pytest.mark.parametrize("user", [[], ["--user", "61101"]])
def test_roots_own_folder_and_file_just_work_and_open_to_nobody_else(devgate, elsewhere, user):
    out, data = elsewhere / "out", elsewhere / "data"
    out.mkdir(mode=0o750)
    os.chown(out, 0, 61300)
    script = f"mkdir -p {out}/a; echo more >>{out}/a/b; echo more >>{data}"
    for _ in range(2):
        devgate.output("sh", "-ec", script, options=[*user, "--writable", out, data])
    assert (out / "a/b").read_text() == "more\nmore\n" and data.read_text().count("more") == 2
    # Neither that user outside the sandbox, nor the folder's group, has gained anything.
    outside = ["setpriv", "--reuid=61101", "--regid=61300", "--clear-groups"]
    assert subprocess.run([*outside, "test", "-r", out]).returncode == 0
    assert subprocess.run([*outside, "test", "-w", out]).returncode == 1
    assert (out.stat().st_uid, stat.S_IMODE(out.stat().st_mode) & 0o707) == (0, 0o700)


@by_root
def test_a_link_that_a_tenant_may_have_left_gains_nothing_from_root(devgate, elsewhere):
    link = devgate.scratch / "link"
    link.symlink_to(elsewhere)
    result = devgate.run("true", options=["--writable", link])
    assert result.returncode == 125 and f"it leads to {elsewhere}" in result.stderr
    assert os.listxattr(elsewhere) == []

    elsewhere.chmod(0o700)
    assert "Permission denied" in devgate.run("true", options=["--readable", link / "data"]).stderr
    direct = elsewhere / "data"
    assert devgate.output("cat", direct, options=["--readable", direct]) == "data\n"


@by_root
def test_the_systems_own_folders_are_not_opened_to_a_tenant(devgate):
    """On folders of the test's own, in case this fails."""
    script = 'mount -t tmpfs -o mode=755 none /home; mkdir /home/a /home/a/out; exec "$@"'
    devgate.prefix = ["unshare", "--mount", "sh", "-ec", script, "sh"]
    for folder in ("/home", "/home/a"):
        assert "no access to a home" in devgate.run("true", options=["--writable", folder]).stderr
    devgate.output("touch", "/home/a/out/x", options=["--writable", "/home/a/out"])


def test_writable_wins_however_else_the_path_is_given(devgate, elsewhere):
    elsewhere.chmod(0o777)
    (devgate.scratch / "link").symlink_to(elsewhere)
    options = ["--readable", elsewhere, "--writable", devgate.scratch / "link"]
    devgate.output("touch", elsewhere / "x", options=options)


def test_the_hosts_root_hides_no_working_folder(devgate):
    devgate.cwd = devgate.scratch
    assert devgate.output("pwd", options=["--readable", "/"]) == f"{devgate.scratch}\n"


def test_a_relative_command_is_the_same_program_in_another_working_folder(devgate):
    devgate.cwd = "/tmp"
    program = shutil.copy("/bin/echo", devgate.scratch / "echo")
    assert devgate.output(os.path.relpath(program, "/tmp"), "ran") == "ran\n"


@by_root
def test_the_daemons_settings_are_hidden(devgate):
    etc = devgate.scratch / "etc"
    (etc / "devgate").mkdir(parents=True)
    for file in ("devgate/names-a-tenant", "other"):
        (etc / file).write_text("")
    devgate.prefix = ["unshare", "--mount", "sh", "-ec", f'mount -B {etc} /etc; exec "$@"', "sh"]
    assert devgate.output("find", "/etc", "-type", "f") == "/etc/other\n"


def test_a_command_is_given_if_named_by_path_and_reported_if_hidden_on_the_path(devgate, elsewhere):
    program = shutil.copy("/bin/echo", elsewhere / "echo")
    assert devgate.output(program, "ran") == "ran\n"
    devgate.environment["PATH"] = f"{elsewhere}:{devgate.environment['PATH']}"
    assert f"the sandbox does not see {program}" in devgate.run("echo").stderr
    assert devgate.run("echo", options=["--readable", elsewhere]).stderr == ""


def test_only_listed_variables_go_in(devgate):
    devgate.environment |= {"TOKEN": "a", "ASKED": "b", "LC_TIME": "C", "TERM": "vt100"}
    options = ["--env", "ASKED", "--env", "SET=c=d", "EMPTY=", "ABSENT"]
    lines = devgate.output("env", options=options).splitlines()
    found = dict(line.split("=", 1) for line in lines)
    assert {"ASKED": "b", "SET": "c=d", "EMPTY": "", "LC_TIME": "C", "TERM": "vt100"}.items() <= (
        found.items()
    )
    assert not {"TOKEN", "ABSENT", "DEVGATE_SOCKET"} & set(found)


def test_a_variable_that_is_passed_on_shows_in_no_command_line(devgate):
    devgate.environment["TOKEN"] = "made-up-secret"
    with devgate.start_waiting("echo $TOKEN", options=["--env", "TOKEN"]) as process:
        pids = [process.pid]
        for pid in pids:
            pids += children(pid).values()
            assert b"made-up-secret" not in Path(f"/proc/{pid}/cmdline").read_bytes()
        assert process.communicate("\n")[0] == "made-up-secret\n"


def test_it_has_loopback_and_terminals_but_cannot_make_a_user_namespace(devgate):
    script = """if True:
        import ctypes, os, socket
        server = socket.create_server(("127.0.0.1", 0))
        socket.create_connection(server.getsockname())
        print(os.ttyname(os.openpty()[1]), ctypes.CDLL(None).unshare(0x10000000))
    """
    assert devgate.output(PYTHON, "-c", script) == "/dev/pts/0 -1\n"
