"""Each entry of a profiles folder is used or reported."""

import json
import os
import subprocess

import pytest
from support import TIMEOUT

POLICY = "version = 1\ntpu-v4.quota.mappings = 7\n"


@pytest.fixture
def folder(devgate):
    path = devgate.scratch / "profiles"
    path.mkdir()
    return path


def show(devgate, *options):
    return devgate.tool("policy", "show", "tpu-v4", "--json", *options)


def applies(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["policy"]["profiles"][0]["quotas"]["mappings"]["limit"] == 7


def put(path, text=POLICY):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_a_policy_is_used_without_a_word_through_a_link_too(devgate, folder):
    (folder / "site.policy.toml").symlink_to(devgate.file("elsewhere", POLICY))
    result = show(devgate, "--profiles", folder)
    assert applies(result) and result.stderr == ""


@pytest.mark.parametrize(
    "name",
    [
        *("site.policy.TOML", "site.Policy.toml", "site.policy.toml.txt", "site.policy"),
        *("site.toml", "site.policy.toml ", "site.policy.tml", "site.profile", "site", "site.conf"),
        *("more/site.policy.toml", "more/deeper/site", "site.policy.toml/site.policy.toml"),
    ],
)
def test_what_may_be_a_misnamed_policy_stops_the_command(devgate, folder, name):
    put(folder / name)
    culprit = f"{folder}/{name.split('/')[0]}: "
    for result in (
        show(devgate, "--profiles", folder),
        devgate.run("echo", "ran", options=["--profiles", folder]),
    ):
        assert (result.returncode != 0, result.stdout) == (True, "")
        assert culprit in result.stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_so_does_one_that_would_not_parse(devgate, folder, encoding):
    (folder / "site.txt").write_text(POLICY + "[oops", encoding=encoding)
    assert "site.txt: the name must end in" in show(devgate, "--profiles", folder).stderr


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("site.policy.toml", os.mkfifo, "not a regular file"),
        ("site.policy", os.mkfifo, "the name must end in"),
        ("site.policy.toml", lambda path: path.symlink_to("gone"), "No such file"),
        ("site", lambda path: path.symlink_to("gone"), "No such file"),
        ("again", lambda path: path.symlink_to("."), "subdirectories are not read"),
    ],
)
def test_so_does_what_cannot_be_read(devgate, folder, name, make, cause):
    make(folder / name)
    result = show(devgate, "--profiles", folder)
    assert result.returncode != 0 and f"{folder / name}: {cause}" in result.stderr


def test_leftovers_and_notes_are_reported_and_stop_nothing(devgate, folder):
    put(folder / "site.policy.toml")
    endings = ("~", ".bak", ".dpkg-old", ".dpkg-dist", ".rpmnew")
    for name in (
        *(f"site.policy.toml{ending}" for ending in endings),
        *("#site.policy.toml#", ".site.policy.toml.swp", "._site.policy.toml"),
        *("README", "policy.md", ".git/site.policy.toml", "..data/site.policy.toml"),
    ):
        put(folder / name, POLICY.replace("7", "8"))
    put(folder / "notes.txt", "Ask Kim before changing these.\n")
    put(folder / "docs/rack.txt", "Row 4\n")
    (folder / ".#site.policy.toml").symlink_to("kim@host.1234")
    os.mkfifo(folder / "pipe")
    result = show(devgate, "--profiles", folder)
    assert applies(result)
    reported = {line.split(": ")[1] for line in result.stderr.splitlines()}
    assert reported == {str(path) for path in folder.iterdir() if path.name != "site.policy.toml"}


def test_a_name_is_reported_as_text(devgate, folder):
    put(folder / "\x1b[2J\n", "")
    assert f"{folder}/\\x1b[2J\\x0a: not read" in show(devgate, "--profiles", folder).stderr


def test_the_daemon_logs_a_leftover_and_refuses_to_reload_a_misnamed_policy(
    devgate, start_daemon, folder
):
    put(folder / "site.policy.toml~")
    config = devgate.file("config.toml", 'version = 1\nprofiles = "profiles"')
    daemon = start_daemon("--config", config)
    assert "site.policy.toml~: not read" in daemon.log.read_text()
    assert devgate.tool("reload").returncode == 0
    put(folder / "site.policy.TOML")
    result = devgate.tool("reload")
    assert result.returncode != 0 and "site.policy.TOML: the name must end in" in result.stderr


def with_own_etc(devgate, script):
    """From here on, commands see an empty /etc/devgate, in which `script` has run."""
    setup = f"""mount -t tmpfs none $0; mkdir $0/upper $0/work
        mount -t overlay -o lowerdir=/etc,upperdir=$0/upper,workdir=$0/work none /etc
        rm -rf /etc/devgate; mkdir /etc/devgate; cd /etc/devgate; {script}; cd /; exec "$@"
    """
    (devgate.scratch / "etc").mkdir()
    devgate.prefix = ["unshare", "--mount", "sh", "-ec", setup, devgate.scratch / "etc"]
    subprocess.run([*devgate.prefix, "true"], check=True, timeout=TIMEOUT)


@pytest.mark.root
@pytest.mark.parametrize(
    ("script", "levels"),
    [
        ("true", ["ok"]),
        ("mkdir profiles; touch profiles/README", ["ok", "warning"]),
        ("mkdir profiles; touch profiles/site.policy", ["failure"]),
        ("ln -s /unmounted profiles", ["failure"]),
        ("cd ..; rmdir devgate; ln -s /unmounted devgate", ["failure"]),
    ],
)
def test_the_hosts_folder_is_held_to_the_same(devgate, script, levels):
    with_own_etc(devgate, script)
    findings = json.loads(devgate.tool("doctor", "--json").stdout)["findings"]
    assert [each["level"] for each in findings if each["check"] == "profiles"] == levels
    result = show(devgate)
    assert (result.returncode != 0) == ("failure" in levels)
    assert ("/etc/devgate/profiles" in result.stderr) == (levels != ["ok"])
