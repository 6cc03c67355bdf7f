"""The merged seccomp profile, by making calls in containers with it and with the engine's alone."""

import json
from pathlib import Path

import pytest
from containers import cause, needs, succeed

pytestmark = [pytest.mark.root, pytest.mark.release_only, needs("runc", "crun", "busybox")]

PODMANS = Path("/usr/share/containers/seccomp.json")
TIOCSTI, TIOCLINUX, TCGETS, FIONREAD = 0x5412, 0x541C, 0x5401, 0x541B
CLONE_FS, CLONE_NEWUSER = 0x200, 0x10000000

# Where nothing stops one, it fails harmlessly or changes only its own process.
OURS = {
    "pidfd_getfd": "438,-1",
    "remap_file_pages": "216",
    "io_uring_setup": "425",
    "io_uring_enter": "426,-1",
    "io_uring_register": "427,-1",
    "process_madvise": "440,-1",
    "add_key": "248",
    "keyctl": "250,-1",
    "request_key": "249",
    "clone3": "435",
    "TIOCSTI": f"16,-1,{TIOCSTI}",
    "TIOCSTI with high bits": f"16,-1,{TIOCSTI | 1 << 40}",
    "TIOCLINUX": f"16,-1,{TIOCLINUX}",
    "unshare a user namespace": f"272,{CLONE_NEWUSER}",
    "clone a user namespace": f"56,{CLONE_NEWUSER | CLONE_FS}",
    "i386": "i386",
    "x32": str(39 | 1 << 30),
}
NEAR = {request ^ 1 << bit for request in (TIOCSTI, TIOCLINUX) for bit in range(32)}
OTHERS = {
    "getppid": "110",
    "getsid": "124",
    "unshare": f"272,{CLONE_FS}",
    "ioctl of another file": f"16,-2,{TCGETS}",
    **{hex(request): f"16,-1,{request}" for request in (TCGETS, FIONREAD, *NEAR)},
}


def rule(names, action, *conditions, **more):
    args = [
        {"index": index, "op": f"SCMP_CMP_{op}", "value": value} for index, op, value in conditions
    ]
    return {"names": names.split(), "action": f"SCMP_ACT_{action}", "args": args, **more}


def profile(default, *rules):
    architectures = ["SCMP_ARCH_X86_64", "SCMP_ARCH_X86", "SCMP_ARCH_X32"]
    return {
        "defaultAction": f"SCMP_ACT_{default}",
        "architectures": architectures,
        "syscalls": rules,
    }


def all_but(*left_out):
    """A rule that allows podman's long list, and each call of ours."""
    names = max((entry["names"] for entry in json.loads(PODMANS.read_text())["syscalls"]), key=len)
    names = {*names, "socket", "arch_prctl", *list(OURS)[:10]}
    return rule(" ".join(names - set(left_out)), "ALLOW")


def profiles():
    return {
        "none": None,
        "allows by default": profile(
            "ALLOW",
            rule("getsid", "ERRNO", errnoRet=13),
            rule("ioctl unshare", "LOG"),
            rule("keyctl", "KILL_PROCESS", (0, "NE", 0)),
        ),
        "denies some requests": profile(
            "ALLOW",
            rule("ioctl", "ALLOW"),
            rule("ioctl", "ERRNO", (1, "EQ", FIONREAD), errnoRet=13),
        ),
        "fails by default": profile("ERRNO", all_but("getsid")),
        "kills by default": profile("KILL_PROCESS", all_but("getsid", "keyctl", "unshare")),
        "kills for some calls": profile("ALLOW", rule("get_mempolicy mbind userfaultfd", "KILL")),
        "allows some requests": profile(
            "ERRNO",
            all_but("ioctl"),
            rule("ioctl", "ALLOW", (1, "LE", TIOCLINUX + 1), (0, "NE", 2**64 - 2)),
            rule("ioctl", "ALLOW", (1, "EQ", TIOCSTI | 1 << 20), (1, "EQ", TIOCSTI | 1 << 40)),
        ),
    }


@pytest.mark.skipif(not PODMANS.exists(), reason="needs podman's profile")
@pytest.mark.parametrize("runtime", ["runc", "crun"], indirect=True)
def test_the_merge_adds_our_denials_and_changes_nothing_else(daemon, runtime):
    calls = OURS | OTHERS

    def outcomes(result):
        return dict(zip(calls, succeed(result).split(), strict=True))

    for name, given in profiles().items():
        if given:
            runtime.spec["linux"]["seccomp"] = given
        before = outcomes(runtime.unwrapped(*runtime.words("run", ["raw_calls", *calls.values()])))
        runtime.leave_running()
        # Not through devgate-enter, whose own filter would hide a fault in the profile.
        after = outcomes(runtime.unwrapped("exec", "one", "raw_calls", *calls.values()))
        if name != "allows some requests":
            succeed(runtime("exec", "one", "tpu-demo"))
        succeed(runtime("delete", "--force", "one"))

        assert (before["TIOCSTI"], before["getppid"]) == ("EBADF", "ok"), name
        for call in OTHERS:
            assert after[call] == before[call], (name, call)
        for call in OURS:
            denials = {"killed"} if before[call] == "killed" else {"EPERM", "ENOSYS", "killed"}
            assert after[call] in denials, (name, call)


def test_a_profile_must_leave_room_for_our_filter(daemon, runtime):
    for given, reason in (
        (profile("ALLOW", rule("mkdir", "NOTIFY")), "a listener of its own"),
        (profile("ALLOW", rule("seccomp", "ERRNO", (1, "NE", 0))), "denies seccomp"),
    ):
        runtime.spec["linux"]["seccomp"] = given
        assert reason in cause(runtime.run("true"))
