"""Child processes, and the refusals that the audit log must show for each."""

import contextlib
import json
import os
import traceback

refusals = []  # a rule, an errno and a part of the detail, for each one that this process met


def errno_of(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except OSError as error:
        return error.errno
    return 0


@contextlib.contextmanager
def refused(chip, errno, rule, detail=""):
    """The body must fail by this rule, and leave no trace in the chip's journal."""
    before = chip.journal()
    try:
        yield
    except OSError as error:
        assert error.errno == errno, f"{error}, and not {os.strerror(errno)}"
    else:
        raise AssertionError(f"{rule} refused nothing")
    assert chip.journal() == before, f"{before} became {chip.journal()}"
    refusals.append((rule, errno, detail))


class Child:
    """Makes a call in a forked process, whose exit closes what it opened."""

    def __init__(self, call):
        self.report, writer = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            refusals.clear()
            failure = ""
            try:
                call()
            except BaseException:
                failure = traceback.format_exc()
            with open(writer, "w") as report:
                json.dump({"failure": failure, "refusals": refusals}, report)
            os._exit(0)
        os.close(writer)

    def outcome(self):
        with open(self.report) as report:
            text = report.read()
        if status := os.waitpid(self.pid, 0)[1]:
            return {"failure": f"it ended with wait status {status:#x}", "refusals": []}
        return json.loads(text)

    def join(self):
        outcome = self.outcome()
        assert not outcome["failure"], outcome["failure"]
        refusals.extend(outcome["refusals"])
