"""A daemon that is set up and does not answer stops every command, unless it has --no-daemon."""

import contextlib
import json
import signal
import socket
from pathlib import Path

import pytest
from containers import Machine, cause, succeed
from resetter import RESETTER
from support import AS_NOBODY, BUILD, PYTHON, ROOT, TIMEOUT, wait_until

pytestmark = [pytest.mark.root, pytest.mark.own_daemon]

V4 = "sim:tpu-v4"
DEFAULT = "/run/devgate/admin.sock"
CONFIG = "/etc/devgate/devgated.toml"
RUN = ("run", "--device", V4, "--", PYTHON, "-c", RESETTER)
OPTIONS = {
    option["name"]: option["value"]
    for option in json.loads((BUILD / "meson-info/intro-buildoptions.json").read_text())
}
PREFIX_CONFIG = Path(OPTIONS["prefix"], OPTIONS["sysconfdir"], "devgate/devgated.toml")
PACKAGED = (ROOT / "tools/dist/systemd/devgated.toml").read_text()
UNIT = "/etc/systemd/system/multi-user.target.wants/devgated.service"


class Host(Machine):
    """With an /etc, a /run and logs of its own, and no daemon set up."""

    def __init__(self, devgate):
        super().__init__(devgate)
        del devgate.environment["DEVGATE_SOCKET"]
        self.shell(f"""
            mount -t tmpfs none /var/log
            for folder in /etc {PREFIX_CONFIG.parent.parent}; do
                until [ -d $folder ]; do folder=$(dirname $folder); done
                layer=$(mktemp -d -p /run); mkdir $layer/upper $layer/work
                mount -t overlay -o lowerdir=$folder,upperdir=$layer/upper,workdir=$layer/work \\
                    none $folder
            done
            rm -rf /etc/devgate /etc/systemd/system {PREFIX_CONFIG}
        """)

    def shell(self, script, stdin=""):
        return succeed(self.run("sh", "-ec", script, stdin=stdin))

    def write(self, path, text):
        self.shell(f"mkdir -p {Path(path).parent}; cat >{path}", stdin=text)

    def tool(self, *words, prefix=()):
        return self.run(*prefix, self.devgate.stage / "tools/devgate", *words, stdin="1\n")

    @contextlib.contextmanager
    def daemon(self, *options):
        log = self.devgate.file("daemon.log", "")
        words = (self.devgate.stage / "tools/devgated", *options)
        with log.open("w") as stderr, self.start(*words, stderr=stderr) as process:
            try:
                wait_until(lambda: "listening" in log.read_text(), "the daemon")
                yield
            finally:
                process.terminate()


@pytest.fixture
def host(devgate):
    made = Host(devgate)
    yield made
    made.close()


def test_a_stopped_daemons_policy_is_skipped_only_on_request(devgate, host, start_daemon):
    site = devgate.policy("tpu-v4.remove = ['reset']", "site.toml")
    config = devgate.file("own.toml", f"version = 1\npolicy = '{site}'")
    assert succeed(host.tool(*RUN)) == "0\n"
    with host.daemon("--config", config):
        assert succeed(host.tool(*RUN)) != "0\n"
    refused = host.tool(*RUN)
    assert (refused.returncode, refused.stdout) == (125, "")
    assert f"does not answer at {DEFAULT}" in refused.stderr and "left that" in refused.stderr
    assert succeed(host.tool("run", "--no-daemon", *RUN[1:])) == "0\n"
    host.shell(f"rm {DEFAULT}")
    assert succeed(host.tool(*RUN)) == "0\n"


@pytest.mark.parametrize("config", [CONFIG, PREFIX_CONFIG], ids=["etc", "prefix"])
def test_a_daemon_started_with_no_options_has_the_hosts_settings(devgate, host, config):
    site = devgate.policy("tpu-v4.remove = ['reset']", "site.toml")
    host.write(config, f"version = 1\npolicy = '{site}'")
    with host.daemon():
        assert succeed(host.tool(*RUN)) != "0\n"
    with host.daemon("--socket", DEFAULT):
        assert succeed(host.tool(*RUN)) == "0\n"


@pytest.mark.parametrize(
    "line",
    [
        f"run --device {V4} -- true",
        f"lend --device {V4} --socket /run/gate -- true",
        *("status", "devices", "revoke 0", "reload", "drain", "resume", "cdi"),
        *(f"reset {V4}", f"quarantine {V4}", f"selftest {V4} --output /run/report"),
        *("log", "log --reopen", "doctor", "policy explain", "policy show --sandbox 0"),
        *("policy record 0 /run/trace", "policy record 0 /run/trace --wait", "policy shadow 0"),
    ],
)
def test_each_command_fails_if_the_named_daemon_is_away(devgate, host, line):
    devgate.environment["DEVGATE_SOCKET"] = "/run/absent.sock"
    result = host.tool(*line.split())
    assert result.returncode != 0
    said = result.stdout if line == "doctor" else result.stderr
    assert "at /run/absent.sock" in said and "DEVGATE_SOCKET names that" in said
    options, split, command = line.partition(" -- ")
    result = host.tool(*f"{options} --no-daemon{split}{command}".split())
    assert "absent.sock" not in result.stderr and "not expected" not in result.stderr
    assert "DEVGATE_SOCKET names that" not in result.stdout


@pytest.mark.parametrize(
    ("files", "place", "why"),
    [
        ({}, None, None),
        ({CONFIG: PACKAGED}, None, None),
        ({CONFIG: PACKAGED + "state_dir = '/run/d'"}, DEFAULT, f"{CONFIG} configures a daemon"),
        (
            {PREFIX_CONFIG: "version = 1\n[tenant.a]"},
            DEFAULT,
            f"{PREFIX_CONFIG} configures a daemon",
        ),
        ({CONFIG: "version = 1\nsocket = '/run/x.sock'"}, "/run/x.sock", CONFIG),
        ({CONFIG: "version = 1\nsocket = 'x.sock'"}, "/etc/devgate/x.sock", CONFIG),
        ({CONFIG: "version = 1\nsocket = 7"}, DEFAULT, f"cannot be read: {CONFIG}:2"),
        ({CONFIG: "version = 1\npolicy = '"}, DEFAULT, f"cannot be read: {CONFIG}:2"),
        ({CONFIG: ""}, DEFAULT, "cannot be read"),
        ({f"{CONFIG}/file": ""}, DEFAULT, "Is a directory"),
        ({UNIT: ""}, None, None),
        ({UNIT: "", "/run/systemd/system/booted": ""}, DEFAULT, f"{UNIT} enables a daemon"),
        (
            {"/run/systemd/system/sockets.target.wants/devgated.socket": ""},
            DEFAULT,
            "enables a daemon",
        ),
    ],
)
def test_what_counts_as_a_daemon_that_is_set_up(host, files, place, why):
    for path, text in files.items():
        host.write(path, text)
    result = host.tool("status")
    if place is None:
        assert succeed(result) == "No sandbox is running.\n"
    else:
        assert f"does not answer at {place}:" in cause(result) and why in result.stderr


def test_a_configuration_that_the_user_cannot_read_counts(host):
    host.write(CONFIG, PACKAGED)
    succeed(host.tool("status", prefix=AS_NOBODY))
    host.shell(f"chmod 600 {CONFIG}")
    assert f"{CONFIG}: Permission denied" in cause(host.tool("status", prefix=AS_NOBODY))


def test_the_configured_socket_and_the_daemons_own_folders_are_used(host, start_daemon):
    places = "socket = '/run/d.sock'\nstate_dir = '/run/d'\naudit_dir = '/run/logs'"
    host.write(CONFIG, f"version = 1\n{places}")
    with host.daemon("--config", CONFIG):
        succeed(host.tool(*RUN))
        assert "GASKET_IOCTL_RESET" in succeed(host.tool("log"))
        assert "--devgate-socket=/run/d.sock" in succeed(host.tool("cdi"))
        assert "/var/log/devgate: No such file" in cause(host.tool("log", "--no-daemon"))
    assert "does not answer at /run/d.sock" in cause(host.tool("log"))
    assert "GASKET_IOCTL_RESET" in succeed(host.tool("log", "/run/logs"))


@pytest.mark.release_only
def test_a_silent_daemon_is_given_up_on_but_a_slow_call_is_not(devgate, start_daemon):
    config = f"version = 1\ndevices = ['{V4}']\nmodel.'{V4}'.reset_milliseconds = 40000"
    start_daemon("--config", devgate.file("config.toml", config))
    with contextlib.ExitStack() as stack:

        def start(*words):
            process = stack.enter_context(devgate.start_tool(*words))
            stack.callback(process.send_signal, signal.SIGKILL)
            return process

        def ask_mock(name):
            listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(str(devgate.scratch / name))
            listener.listen()
            listener.settimeout(TIMEOUT)
            devgate.environment["DEVGATE_SOCKET"] = devgate.scratch / name
            return start("status"), stack.enter_context(listener.accept()[0])

        slow = start("reset", V4)
        mute, _ = ask_mock("mute.sock")
        stuck, connection = ask_mock("stuck.sock")
        connection.sendall(bytes.fromhex("000000040000000000"))  # HTTP/2's greeting, and no more
        for process, name in ((mute, "mute.sock"), (stuck, "stuck.sock")):
            assert f"{name}: it has been silent for 30 s" in process.communicate(timeout=TIMEOUT)[1]
            assert process.returncode == 1
        assert slow.communicate(timeout=TIMEOUT)[0] == f"Reset {V4}#0.\n"
