"""First inputs, for the targets whose formats a fuzzer would not find by itself."""

import json
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def policies():
    """One for each family: its shipped files, and those of any that it extends."""
    for family in sorted({path.parent for path in ROOT.glob("drivers/*/*.profile.toml")}):
        folders = [family, *([ROOT / "drivers/vfio"] if family.name == "tpu" else [])]
        yield b"\f".join(
            mark + path.read_bytes()
            for mark, pattern in ((b"", "*.profile.toml"), (b"P", "*.policy.toml"))
            for folder in folders
            for path in sorted(folder.glob(pattern))
        )


def traces():
    for path in sorted(ROOT.glob("tests/formats/trace-*.hex")):
        yield bytes.fromhex(path.read_text())


def containers():
    equal = {"index": 1, "value": 0x5401, "op": "SCMP_CMP_EQ"}
    spec = {
        "root": {"path": "share"},
        "annotations": {"devgate.devices": "sim:tpu-v4", "devgate.policy": "version = 1"},
        "process": {
            "args": ["sh"],
            "env": ["PATH=/bin"],
            "user": {"uid": 0, "gid": 0},
            "capabilities": {"bounding": ["CAP_KILL"]},
        },
        "mounts": [
            {"destination": "/sys", "type": "sysfs", "source": "sysfs", "options": ["ro"]},
            {"destination": "/data", "source": "/usr/lib", "options": ["bind"]},
        ],
        "linux": {
            "namespaces": [{"type": "pid"}, {"type": "mount"}],
            "devices": [{"path": "/dev/null", "type": "c", "major": 1, "minor": 3}],
            "resources": {"devices": [{"allow": False, "access": "rwm"}]},
            "readonlyPaths": ["/proc/sys"],
        },
    }
    seccomp = {
        "defaultAction": "SCMP_ACT_ERRNO",
        "syscalls": [
            {"names": ["seccomp", "socket", "connect", "sendmsg"], "action": "SCMP_ACT_ALLOW"},
            {"names": ["ioctl", "clone"], "action": "SCMP_ACT_ALLOW", "args": [equal]},
        ],
    }
    in_pod = {"io.kubernetes.cri.container-type": "container"}
    in_pod["io.kubernetes.cri.sandbox-namespace"] = "research"
    for changes, words in (
        ({}, "--root /run/runc --log=log create --bundle /usr one"),
        ({"linux": spec["linux"] | {"seccomp": seccomp}}, "exec -d --process file one"),
        ({"annotations": in_pod}, "--systemd-cgroup run -b /usr --pid-file pid one"),
    ):
        yield "\0".join([json.dumps(spec | changes), *words.split()]).encode()


SEEDS = {"policy": policies, "trace": traces, "oci": containers}
