"""What the sections share: the built programs, scratch files and a loop device."""

import fcntl
import itertools
import os
import shutil
import tempfile
from contextlib import ExitStack
from errno import EEXIST
from pathlib import Path

from support import BUILD, wait_until

LOOP_SET_FD, LOOP_CLR_FD, LOOP_CTL_ADD, LOOP_CTL_REMOVE = 0x4C00, 0x4C01, 0x4C80, 0x4C81
LOOP_BYTES = 3 << 20
MODEL = "sim:tpu-v4"


class Rig(ExitStack):
    def __init__(self, quick):
        super().__init__()
        self.quick = quick
        self._numbers = itertools.count()
        self._loop = None
        # Not in /tmp, which every kind of sandbox hides.
        folder = tempfile.TemporaryDirectory(prefix="devgate-bench-", dir="/var/tmp")
        self.folder = Path(self.enter_context(folder))
        self.folder.chmod(0o755)
        self.devgate = self.folder / "tools/devgate"

    def stage(self):
        """Copies the programs to where a sandbox's user can read them."""
        objects = shutil.ignore_patterns("*.p", "*.a")
        for built in ("client", "tools", "tests/bench", "tests/programs/workloads"):
            shutil.copytree(BUILD / built, self.folder / built, symlinks=True, ignore=objects)
        for path in self.folder.rglob("*"):
            if not path.is_symlink():
                path.chmod(0o755)

    def pick(self, full, quick):
        return quick if self.quick else full

    def program(self, name):
        return self.folder / "tests/bench" / name

    def fresh_path(self):
        return self.folder / f"scratch-{next(self._numbers)}"

    def sandbox(self, device, audit=None):
        """The words that go before a command. With no daemon, the worker is of this build."""
        audit = audit or self.fresh_path()
        options = ["--device", device, "--audit", audit, "--readable", self.folder]
        return [self.devgate, "run", "--no-daemon", *options, "--"]

    def loop(self):
        """The node of a loop device of our own, with LOOP_BYTES behind it."""
        if self._loop is None:
            control = self._open("/dev/loop-control")
            number = _add_loop(control)
            self.callback(wait_until, lambda: _remove_loop(control, number), "the loop device")
            image = self._open(self.fresh_path(), os.O_CREAT)
            os.ftruncate(image, LOOP_BYTES)
            device = self._open(f"/dev/loop{number}")
            fcntl.ioctl(device, LOOP_SET_FD, image)
            self.callback(fcntl.ioctl, device, LOOP_CLR_FD)
            self._loop = f"/dev/loop{number}"
        return self._loop

    def _open(self, path, flags=0):
        descriptor = os.open(path, os.O_RDWR | flags, 0o600)
        self.callback(os.close, descriptor)
        return descriptor


def _add_loop(control):
    for number in itertools.count(4000):
        try:
            return fcntl.ioctl(control, LOOP_CTL_ADD, number)
        except OSError as error:
            if error.errno != EEXIST:
                raise


def _remove_loop(control, number):
    try:
        return fcntl.ioctl(control, LOOP_CTL_REMOVE, number) >= 0
    except OSError:  # udev may still have it open
        return False
