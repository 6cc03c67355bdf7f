"""The manual's examples do what they show.

A `console` block is run. Each page starts on a fresh host with no daemon, as the user `me` in
/home/me. Each command has a shell of its own, and may start with `sudo` or `sudo -u USER`. One that
ends with `&` is left running once it has printed what the page shows. In output, `...` stands for
anything, and ids, digests, times and spacing may differ. A later command may use a sandbox's id.

A block whose first line is a comment with a file's name is saved under that name.

A `sh` block needs hardware, an engine or systemd, so only its subcommands and flags are checked.
"""

import contextlib
import functools
import os
import re
import shlex
import signal
import subprocess
import tempfile
import time

import pytest
from manual import FILE_NAME, blocks_of
from support import BUILD, ROOT, TIMEOUT

pytestmark = [pytest.mark.release_only, pytest.mark.own_daemon]

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

SANDBOX_ID = r"\b[0-9a-f]{12}\b"
DIGEST = r"\b[0-9a-f]{16}\b"
TIME = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?Z?"
# A hand-over runs in the background, so what these commands show can lag.
REPEATABLE = re.compile(r"(sudo (-u \w+ )?)?devgate (devices|status|log)\b")

ME = 61900
FRESH_HOST = f"""
mount --bind "$0" /usr/local
for path in /run /var/lib /var/log /dev/shm /home /tmp; do mount -t tmpfs none $path; done
chmod 755 /run /var/lib /var/log /home
mkdir /run/upper /run/work
mount -t overlay -o lowerdir=/etc,upperdir=/run/upper,workdir=/run/work none /etc
rm -rf /etc/devgate /etc/systemd/system
echo me:x:{ME}:{ME}::/home/me:/bin/sh >>/etc/passwd
echo me:x:{ME}: >>/etc/group
install -d -o me -g me /home/me
ip link set lo up
echo ready
read line
"""
# The machine may have no sudo, so a command that starts with it gets root's shell and this.
SUDO = f"""sudo() {{
    local user=root
    if [ "$1" = -u ]; then user=$2; shift 2; fi
    setpriv --reuid="$user" --regid="$(id -g "$user")" --init-groups \\
        env SUDO_USER=me SUDO_UID={ME} SUDO_GID={ME} "$@"
}}"""
ENVIRONMENT = {
    "PATH": "/usr/local/tools:/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME": "/home/me",
    "TZ": "UTC",
}


def name_of(page):
    return str(page.relative_to(ROOT))


def examples_in(block):
    """Each command of a console block, with the output that is shown for it."""
    before, *parts = re.split(r"(?m)^\$ ((?:.*\\\n)*.*)\n", block)
    assert not before, f"a console block must start with a command:\n{block}"
    return zip(parts[::2], parts[1::2], strict=True)


def match_output(shown, printed):
    """Maps each sandbox id that is shown to the real one. Gives None if the output differs."""
    pattern, ids = "", []
    for part in re.split(rf"(\s*\.\.\.\s*|{TIME}|{DIGEST}|{SANDBOX_ID}|\s+)", shown.strip()):
        if part.strip() == "...":
            pattern += ".*?"
        elif re.fullmatch(SANDBOX_ID, part):
            pattern += f"({SANDBOX_ID})"
            ids.append(part)
        else:
            varying = (kind for kind in (TIME, DIGEST, r"\s+") if re.fullmatch(kind, part))
            pattern += next(varying, re.escape(part))
    found = re.fullmatch(pattern, printed.strip(), re.DOTALL)
    return found and dict(zip(ids, found.groups(), strict=True))


class FreshHost:
    """Mount and network namespaces in which devgate is installed, and has never run."""

    def __init__(self, stage, cleanup):
        self.cleanup = cleanup
        self.ids = {}
        holder = subprocess.Popen(
            ["unshare", "--mount", "--net", "sh", "-ec", FRESH_HOST, stage],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        cleanup.enter_context(holder)
        assert holder.stdout.readline() == b"ready\n"
        self.enter = ["nsenter", f"--target={holder.pid}", "--mount", "--net"]

    def words(self, command, as_root):
        user = [] if as_root else ["setpriv", "--reuid=me", "--regid=me", "--init-groups"]
        script = f"{SUDO}\ncd\n{command}"
        return [*self.enter, *user, "bash", "-c", script]

    def save(self, path, text):
        words = self.words(f"mkdir -p $(dirname {path}); cat >{path}", path.startswith("/"))
        subprocess.run(words, input=text, text=True, env=ENVIRONMENT, check=True)

    def start(self, command):
        """Gives the process, and a function that reads all that it has printed."""
        output = self.cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        process = subprocess.Popen(
            self.words(command, as_root=command.startswith("sudo ")),
            env=ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        self.cleanup.callback(self.stop, process)
        return process, lambda: os.pread(output.fileno(), 1 << 24, 0).decode()

    @staticmethod
    def stop(process):
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGTERM)
        process.wait(TIMEOUT)

    def check(self, command, shown):
        command = re.sub(SANDBOX_ID, lambda found: self.ids.get(found[0], found[0]), command)
        in_background = command.endswith("&")
        process, printed = self.start(command.removesuffix("&"))
        deadline = time.monotonic() + 20
        while True:
            if not in_background:
                process.wait(TIMEOUT)
            has_ended = process.poll() is not None
            if (ids := match_output(shown, printed())) is not None:
                break
            may_change = REPEATABLE.match(command) or not has_ended
            assert may_change and time.monotonic() < deadline, f"$ {command}\n{printed()}"
            time.sleep(0.05)
            if has_ended:
                process, printed = self.start(command)
        assert shown.strip() or not process.returncode, f"$ {command}\nfailed silently"
        self.ids |= ids


@pytest.fixture
def host(stage):
    with contextlib.ExitStack() as cleanup:
        yield FreshHost(stage, cleanup)


@pytest.mark.root
@pytest.mark.parametrize("page", [p for p in PAGES if "```console" in p.read_text()], ids=name_of)
def test_console_examples_print_what_they_show(host, page):
    for language, text in blocks_of(page):
        if language == "console":
            for command, shown in examples_in(text):
                host.check(command, shown)
        elif language != "sh" and (named := FILE_NAME.match(text)):
            host.save(named[1], text)


def test_only_what_varies_may_differ_in_output():
    shown = "ID  TENANT\n5d1c09e2a7b4  alice ...\n"
    assert match_output(shown, "ID TENANT\n0123456789ab alice 7\n") == {
        "5d1c09e2a7b4": "0123456789ab"
    }
    assert match_output(shown, "ID TENANT\n0123456789ab bob 7\n") is None
    assert match_output("one\n", "one\ntwo\n") is None
    assert match_output("", "one\n") is None


@functools.cache
def help_of(program, *subcommands):
    words = [BUILD / "tools" / program, *subcommands, "--help"]
    return subprocess.check_output(words, text=True)


def devgate_commands_in(block):
    """The words of each call of devgate or devgated, up to the command that it is to run."""
    start = r"(?:^|\$\(|[|;&] )(?:sudo (?:-u \w+ )?)?(?:\w+=\S+ )*(?:\S+/)?"
    for call in re.findall(rf"(?m){start}(devgated? .*)", block.replace("\\\n", " ")):
        yield shlex.split(re.split(r" -- |[|;&)]", call)[0], comments=True)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_examples_that_are_not_run_use_real_subcommands_and_flags(page):
    blocks = "".join(text for language, text in blocks_of(page) if language == "sh")
    for program, *words in devgate_commands_in(blocks):
        command = [program]
        while "Subcommands:" in help_of(*command) and words and not words[0].startswith("-"):
            assert f"\n  {words[0]} " in help_of(*command), (command, words)
            command.append(words.pop(0))
        flags = {word.partition("=")[0] for word in words if word.startswith("--")}
        assert flags <= set(re.findall(r"--[a-z-]+", help_of(*command))), (command, words)
