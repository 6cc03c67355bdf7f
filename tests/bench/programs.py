"""Runs programs, and turns whatever goes wrong into a Failure that names its cause."""

import json
import select
import subprocess
import tempfile
from contextlib import contextmanager

TIMEOUT = 120
ENVIRONMENT = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}


class Failure(Exception):
    """A measurement could not be made."""


class Program:
    """One that prints a line of JSON at each step, and waits for a line before the next."""

    def __init__(self, process, errors):
        self.pid = process.pid
        self._process = process
        self._errors = errors

    def read(self):
        if not select.select([self._process.stdout], [], [], TIMEOUT)[0]:
            raise Failure(f"no answer in {TIMEOUT} s")
        if not (line := self._process.stdout.readline()):
            self.finish()
            raise Failure("the program ended early")
        return json.loads(line)

    def resume(self):
        self._process.stdin.write(b"\n")

    def step(self):
        self.resume()
        return self.read()

    def finish(self):
        self._process.stdin.close()
        if status := self._process.wait(TIMEOUT):
            self._errors.seek(0)
            raise Failure(_describe(status, self._errors.read()))


@contextmanager
def start(command):
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            bufsize=0,
            env=ENVIRONMENT,
            cwd="/",
        ) as process,
    ):
        try:
            yield Program(process, errors)
        finally:
            _stop(process)


def time_rounds(command, count):
    """Each figure's times, round by round. The program itself interleaves."""
    with start(command) as program:
        rounds = [program.read(), *(program.step() for _ in range(count - 1))]
        program.resume()
        program.finish()
    return {name: [figures[name] for figures in rounds] for name in rounds[0]}


def output(command):
    result = subprocess.run(
        command,
        input="",  # not /dev/null: runsc gives its standard streams to `nobody`
        capture_output=True,
        env=ENVIRONMENT,
        cwd="/",
        timeout=TIMEOUT,
    )
    if result.returncode:
        raise Failure(_describe(result.returncode, result.stderr))
    return result.stdout.decode()


def _stop(process):
    # TERM first, so that a sandbox is taken down in order.
    process.terminate()
    try:
        process.wait(10)
    except subprocess.TimeoutExpired:
        process.kill()


def _describe(status, errors):
    return " ".join([f"status {status}:", *errors.decode(errors="replace").splitlines()[-3:]])
