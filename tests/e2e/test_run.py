"""`devgate run` as a command."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from support import BUILD, ROOT, TIMEOUT, children, init_of, is_gone, tracers_of, wait_until


def test_streams_and_exit_status_pass_through(devgate):
    result = devgate.run("sh", "-c", "cat; echo problem >&2; exit 7", stdin="hello")
    assert (result.returncode, result.stdout, result.stderr) == (7, "hello", "problem\n")


@pytest.mark.parametrize(
    ("command", "status"),
    [(["sh", "-c", "kill -KILL $$"], 137), (["absent"], 127), (["/etc"], 126)],
)
def test_other_endings_read_as_in_a_shell(devgate, command, status):
    assert devgate.run(*command).returncode == status


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
@pytest.mark.parametrize("with_daemon", [False, True])
def test_signals_pass_through(devgate, start_daemon, number, with_daemon):
    if with_daemon:
        start_daemon()
    script = (
        f"import signal, sys; signal.pthread_sigmask(signal.SIG_BLOCK, [{number}]);"
        f"print('up', flush=True); sys.exit(signal.sigwait([{number}]))"
    )
    with devgate.start("python3", "-c", script) as process:
        assert process.stdout.readline() == "up\n"
        process.send_signal(number)
        assert process.wait(TIMEOUT) == number


def test_the_sandbox_sees_only_its_devices(devgate):
    script = """stat -c %F /dev/accel*; ls /sys/class /run /run/devgate | xargs
        cat /sys/class/accel/*/device/device | xargs; ls -A /dev/shm | wc -l"""
    lines = devgate.output(
        "sh", "-c", script, devices=["sim:tpu-v4lite", "sim:tpu-v4"]
    ).splitlines()
    assert lines == [
        *["character special file"] * 2,
        "/run: devgate libdevgate-preload.so /run/devgate: "
        "denials.jsonl gate.sock policy.json policy.txt proc ring.sock /sys/class: accel",
        "0x0056 0x005e",
        "0",
    ]


def test_the_network_is_shared_only_on_request(devgate):
    own = os.readlink("/proc/self/ns/net") + "\n"
    assert devgate.output("readlink", "/proc/self/ns/net") != own
    assert devgate.output("readlink", "/proc/self/ns/net", options=["--network"]) == own


@pytest.mark.root
def test_root_runs_the_command_as_another_user(devgate):
    uid = 1234
    with devgate.start_waiting(options=["--user", str(uid)]) as process:
        init = init_of(process.pid)
        status = Path(f"/proc/{init}/status").read_text()
        process.communicate("\n")
    for line in (
        f"Uid:\t{uid}\t{uid}\t{uid}\t{uid}",
        "Groups:\t ",
        f"CapPrm:\t{0:016}",
        f"CapBnd:\t{0:016}",
        "Seccomp:\t2",
    ):
        assert f"\n{line}\n" in status


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"devices": ["sim:tpu-v9"]}, "unknown device 'sim:tpu-v9' (known: "),
        ({"devices": ["/dev/null"]}, "/dev/null: no profile describes this device"),
        ({"devices": ["ffff:ff:1f.7"]}, "ffff:ff:1f.7: there is no such PCI device"),
        ({"devices": ["loop"]}, "loop: name the device itself"),
        ({"options": ["--policy", "/absent.toml"]}, "/absent.toml: No such file"),
        ({"options": ["--policy", "/dev/zero"]}, "/dev/zero: File too large"),
        ({"options": ["--writable", "/absent"]}, "/absent: No such file"),
        ({"options": ["--user", "no-such-user"]}, "no such user"),
        ({"options": ["--user", "0"]}, " root "),
        ({"options": ["--bogus"]}, "--bogus"),
        (
            {"policy": "version = 1\n[tpu-v4.quota]\npinned = 1\n"},
            "policy.toml:3:10: unknown key 'pinned'",
        ),
        ({"policy": "version = 1\n[tpu-v4\n"}, "policy.toml:2:"),
    ],
)
def test_bad_input_is_named_and_nothing_starts(devgate, settings, message):
    result = devgate.run("echo", "started", **settings)
    assert (result.returncode, result.stdout) == (125, "")
    assert message in result.stderr
    assert not devgate.audit_log.exists()


def test_a_faulty_profile_is_named_and_nothing_starts(devgate):
    text = 'version = 1\nname = "x"\nsummary = "x"\n[node.x]\npath = "/dev/x"\ndescriptor = "y"\n'
    profile = devgate.file("more/x.profile.toml", text)
    result = devgate.run("echo", "started", options=["--profiles", profile.parent])
    assert (result.returncode, result.stdout) == (125, "")
    assert f"{profile}:6:14: unknown descriptor 'y'" in result.stderr


@pytest.mark.parametrize("call", ["kcmp", "pidfd_getfd", "openat2"])
def test_a_missing_kernel_feature_is_named(devgate, call):
    devgate.prefix = [devgate.workload("without_call"), call]
    result = devgate.run("echo", "started")
    assert (result.returncode, result.stdout) == (125, "")
    assert f"this kernel lacks or forbids {call} (" in result.stderr


def test_the_audit_log_is_not_opened_through_a_link(devgate):
    devgate.audit_log.symlink_to(devgate.scratch / "target")
    assert "may hold no symbolic link" in devgate.run("true").stderr
    assert not (devgate.scratch / "target").exists()


@pytest.mark.parametrize(
    "victim", ["devgate-worker", "devgate-escort", "devgate-tracer", "tracer's parent", "devgate"]
)
def test_the_sandbox_ends_with_any_devgate_process(devgate, victim):
    with devgate.start_waiting("echo survived") as process:
        pids = children(process.pid)
        pids |= {
            "init's parent": pids["devgate"],
            "init": init_of(process.pid),
            "devgate": process.pid,
        }
        pids["tracer's parent"], pids["devgate-tracer"] = tracers_of(pids["devgate-escort"])
        os.kill(pids[victim], signal.SIGKILL)
        wait_until(lambda: all(map(is_gone, pids.values())), "every process to end")
        stdout, stderr = process.communicate()
    assert stdout == ""
    if victim != "devgate":
        assert process.returncode == 125
        name = "supervisor" if victim == "devgate-escort" else victim.removeprefix("devgate-")[:6]
        assert f"the {name} died" in stderr


def test_denials_are_counted_though_the_worker_is_killed(devgate):
    refused = "import os, fcntl; fcntl.ioctl(os.open('/dev/accel0', os.O_RDWR), 0x4020DC07)"
    script = f'for i in 1 2 3; do python3 -c "{refused}" 2>/dev/null; done; echo up; read line'
    with devgate.start("sh", "-c", script) as process:
        assert process.stdout.readline() == "up\n"
        os.kill(children(process.pid)["devgate-worker"], signal.SIGKILL)
        process.wait(TIMEOUT)
        assert "refused 3 of 6 device requests" in process.stderr.read()


def test_the_demo_needs_no_root(devgate):
    devgate.give_up_root()
    scripts = devgate.scratch / "tools"
    subprocess.run(["cp", "-r", ROOT / "tools", scripts], check=True)
    result = subprocess.run(
        [*devgate.prefix, scripts / "demo"],
        env=devgate.environment | {"DEVGATE_BUILD": devgate.stage},
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
        cwd="/",
    )
    assert result.returncode == 0, result.stderr
    for shown in ("DMA: ", "interrupt: ", '"rule":"interrupt-registers"', "reg_offset=0x4720008"):
        assert shown in result.stdout


def test_an_installed_tree_finds_its_helpers(devgate):
    install = [
        "meson",
        "install",
        "-C",
        BUILD,
        "--no-rebuild",
        "--destdir",
        devgate.scratch / "root",
    ]
    subprocess.run(install, check=True, capture_output=True)
    words = devgate.command_line(["echo", "hello"])
    words[0] = next(devgate.scratch.glob("root/**/bin/devgate"))
    assert subprocess.check_output(words, env=devgate.environment, text=True) == "hello\n"
