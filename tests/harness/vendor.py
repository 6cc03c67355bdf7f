#!/usr/bin/python3
"""Installs vendors' published Python packages for the tests, once. Run it to install them all.

Each tests/programs/clients/NAME.requirements.txt gets a virtual environment. The file pins
all that is installed: pip follows no dependencies, so those that the tests do not need stay out.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

_PYTHON = "/usr/bin/python3"
_CLIENTS = Path(__file__).resolve().parents[1] / "programs/clients"
_SUFFIX = ".requirements.txt"
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "devgate" / "vendor"


class Interpreter(NamedTuple):
    command: list[str]
    readable: Path  # What a sandbox must see to run the command.


def is_installed(name: str) -> bool:
    return (_environment(name) / "complete").exists()


def install(name: str) -> None:
    environment = _environment(name)
    _CACHE.mkdir(parents=True, exist_ok=True)
    with (_CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if is_installed(name):
            return
        pip = [environment / "bin/pip", "install", "--no-deps", "--only-binary=:all:"]
        for command in (
            [_PYTHON, "-m", "venv", "--clear", environment],
            [*pip, "--requirement", _requirements(name)],
        ):
            subprocess.run(command, check=True, umask=0o022)
        (environment / "complete").touch()


def publish(name: str, folder: Path) -> Interpreter:
    """Puts the packages in a new folder, since a sandbox's user cannot enter the cache."""
    (packages,) = _environment(name).glob("lib/python*/site-packages")
    shutil.copytree(packages, folder, copy_function=_link_or_copy)
    # -S keeps the system's packages from standing in for one that is not pinned.
    return Interpreter(["env", f"PYTHONPATH={folder}", _PYTHON, "-S"], folder)


def publish_program(name: str, folder: Path) -> Path:
    """Like publish, for a package that is one self-contained program of the same name."""
    _link_or_copy(str(_environment(name) / "bin" / name), str(folder / name))
    return folder / name


def _requirements(name: str) -> Path:
    return _CLIENTS / f"{name}{_SUFFIX}"


def _environment(name: str) -> Path:
    digest = hashlib.sha256(_requirements(name).read_bytes()).hexdigest()[:8]
    return _CACHE / f"{name}-{digest}"


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


if __name__ == "__main__":
    for requirements in sorted(_CLIENTS.glob(f"*{_SUFFIX}")):
        install(requirements.name.removesuffix(_SUFFIX))
