"""What `tools/test --thread` must leave out."""

import functools
import subprocess

from support import BUILD

# TSan adds a thread, and only a process with one thread can enter a user namespace.
FROM_THE_RELEASE_BUILD = ("devgate", "devgate-launch", "devgate-tracer", "libdevgate-admin.so")

GRPC = "TSan cannot see the locks of the system's gRPC"
# Parts of tests' ids, by the reason to skip them.
SKIPPED = {
    GRPC: ("grpc", "test_finding_the_daemon.py", "test_kubelet_plugin.py"),
    "TSan cannot see the order that sockets or another process give to accesses": (
        "amd guard:",
        "rule coverage:",
        "worker: a release that finds no lane",
        "test_memory_sequences.py",
    ),
    "it runs programs that cannot have TSan": (
        "test_an_installed_tree_finds_its_helpers",
        "test_tracer_confinement.py",
    ),
    "`devgate policy` cannot load models that have TSan": (
        "test_policy_review.py",
        "test_a_rule_that_is_copied_into_a_change",
        "test_an_expected_refusal_is_recorded",
        "test_explain_judges_a_nested_field",
    ),
    "it faults on purpose": ("nvidia: a driver whose struct has grown",),
}


@functools.cache
def is_on():
    return b"libtsan" in subprocess.check_output(["ldd", BUILD / "tools/devgate"])


def reason_to_skip(item):
    if not is_on():
        return None
    if "start_daemon" in item.fixturenames:
        return GRPC
    name = item.nodeid.lower()
    return next((why for why, parts in SKIPPED.items() if any(p in name for p in parts)), None)
