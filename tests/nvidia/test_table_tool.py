"""devgate-nvidia-table on made-up headers, and the shipped tables against recorded runs."""

import json
import lzma
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TOOL = ROOT / "tools/nvidia-table/devgate-nvidia-table"
FAMILY = ROOT / "drivers/nvidia"
TABLES = sorted((FAMILY / "tables").glob("*.profile.toml"))
TRACES = sorted((ROOT / "tests/nvidia/traces").glob("*.jsonl.xz"))

SDK = "src/common/sdk/nvidia/inc/"
COPIES = "src/nvidia/src/kernel/rmapi/embedded_param_copy.c"
CONVERTERS = "src/nvidia/interface/deprecated/rmapi_deprecated_control.c"
SOURCES = {
    "version.mk": "NVIDIA_VERSION = 999.1.02\n",
    SDK + "nvtypes.h": """
#pragma once
typedef unsigned char NvU8;
typedef unsigned int NvU32;
typedef unsigned long long NvU64;
typedef NvU32 NvHandle;
typedef void *NvP64;
""",
    "kernel-open/common/inc/nv-ioctl.h": """
#define NV_IOCTL_MAGIC 'F'
#define ESC_CONTROL 0x2a
#define ESC_ALLOC (ESC_CONTROL + 1)
#define ESC_CARDS 200
#define ESC_IDS 212
typedef struct {
    NvHandle hClient; NvU32 cmd; NvP64 params; NvU32 paramsSize; NvU32 status;
} CONTROL;
typedef struct {
    struct { NvU32 hClass; NvU32 status; NvP64 parms; } params; int fd;
} ALLOC;
typedef struct {
    NvU8 valid; NvU32 gpu_id; NvU32 other;
} CARD;
""",
    SDK + "class/cl.h": """
#define PLAIN_CLASS 0x10
#define THING_CLASS 0x11
#define UNLISTED_CLASS 0x12
typedef struct {
    NvHandle hParts[3]; NvU32 pad0; struct { NvU32 type; } inner;
    /* more of a class */
} THING;
""",
    SDK + "ctrl/ctrl.h": """
#define CMD_EMPTY (0x101) /* finn: (INTERFACE << 8) | 0x1 */
#define CMD_FLAT (0xcb330102U) /* finn: (INTERFACE << 8) | FLAT_MESSAGE_ID */
#define CMD_LIST (0x103) /* finn: (INTERFACE << 8) | LIST_MESSAGE_ID */
#define CMD_BARE (0x104)
typedef struct FLAT {
    NvU64 words[3];
    /* more of a control */
} FLAT;
typedef struct LIST {
    NvU32 count; NvP64 list; struct { NvU32 flags; NvU32 gpuId; } devices[4];
} LIST;
""",
    "kernel-open/nvidia-uvm/uvm_ioctl.h": """
#define UVM_INITIALIZE 0x30000001
#define UVM_DEINITIALIZE 0x30000002
#define SHARING ((NvU64)0x2)
typedef struct {
    NvU64 flags; NvU32 rmStatus;
} UVM_INITIALIZE_PARAMS;
""",
    "src/nvidia/src/kernel/rmapi/resource_list.h": """
// RS_ENTRY(UNLISTED_CLASS, Api, RS_NONE)
RS_ENTRY(/* name */ PLAIN_CLASS, Api, RS_LIST(classId(A)), /* parameters */ RS_NONE, 0)
RS_ENTRY(/* name */ THING_CLASS, Api, RS_ANY_PARENT, /* parameters */ RS_REQUIRED(THING), 0)
""",
    COPIES: "switch (cmd) { case CMD_LIST: break; }\n",
    CONVERTERS: "",
}
ROLES = """
guard_ioctls = ["ESC_CARDS"]
classes = ["PLAIN_CLASS", "THING_CLASS", "UNLISTED_CLASS"]
controls = ["CMD_EMPTY", "CMD_FLAT", "CMD_LIST", "CMD_LATER"]
uvm = ["UVM_INITIALIZE", "UVM_DEINITIALIZE", "UVM_LATER"]
control.FIRMWARE = { value = 0x8001, size = 12 }
escape.ESC_CARDS = { struct = "CARD", entries = 2 }
escape.ESC_IDS = { struct = "ids", element = "NvU32", entries = 8 }

[escape.ESC_CONTROL]
struct = "CONTROL"
status = "status"
select = "cmd"
cases = "controls"
parameters = "params"
size_field = "paramsSize"

[escape."ESC_ALLOC/OLD"]
struct = "ALLOC"
status = "status"
refused = 0x22
select = "hClass"
cases = "classes"
parameters = "parms"

[struct]
CARD = { show = ["gpu_id"], reviewed.gpu_id = "An output." }
ids = { rename.value = "gpuIds", field.gpuIds = "gpu" }
CONTROL.field.hClient = "client"
ALLOC = { strip = "params.", field.fd = { descriptor = "rm", optional = true } }
THING.field.hParts = "object"
LIST.field."devices.gpuId" = { role = "gpu", used = "count" }
LIST.pointer.list = { direction = "out", element_size = 4, count = "count", max_size = 64 }
UVM_INITIALIZE_PARAMS.field.flags = { set_bits = "SHARING" }
"""


class Driver:
    """A made-up checkout, and a list of roles for it."""

    def __init__(self, folder):
        self.folder = folder
        for name, text in (SOURCES | {"roles.toml": ROLES}).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new, 1))

    def add_to_control(self, members):
        self.edit(SDK + "ctrl/ctrl.h", "/* more of a control */", members)

    def add_roles(self, line):
        self.edit("roles.toml", "[struct]\n", f"[struct]\n{line}\n")

    def run(self, *arguments, python=(), **environment):
        roles = self.folder / "roles.toml"
        return subprocess.run(
            [sys.executable, *python, TOOL, self.folder, "--roles", roles, *arguments],
            env=os.environ | environment,
            capture_output=True,
            text=True,
        )

    def table(self):
        result = self.run()
        assert (result.returncode, result.stderr) == (0, "")
        return tomllib.loads(result.stdout)

    def failure(self, *arguments, **options):
        result = self.run(*arguments, **options)
        assert (result.returncode, result.stdout) == (1, "")
        [line] = result.stderr.splitlines()
        assert line.startswith("devgate-nvidia-table: ")
        return line


@pytest.fixture
def driver(tmp_path):
    return Driver(tmp_path)


def test_names_the_branch_and_what_it_lacks(driver):
    table = driver.table()
    assert (table["name"], table["extends"]) == ("nvidia-999", "nvidia")
    assert table["match"] == {"versions": ["999.*"]}
    assert table["absent"] == ["CMD_LATER", "UNLISTED_CLASS", "UVM_LATER"]
    assert table["guard_ioctls"] == ["ESC_CARDS"]


def test_describes_controls(driver):
    table = driver.table()
    assert table["ioctl"]["ESC_CONTROL"] == {
        "on": "rm",
        "request": 0xC018462A,
        "argument": "inout",
        "struct": "CONTROL",
        "status": {"field": "status", "refused": 0x56},
        "select": "cmd",
        "pointer": {
            "params": {"address": "params", "direction": "inout", "size_field": "paramsSize"}
        },
        "case": {
            "CMD_EMPTY": {"value": 0x101, "size": 0},
            "CMD_LIST": {"value": 0x103, "to": "LIST"},
            "FIRMWARE": {"value": 0x8001, "size": 12},
            "CMD_FLAT": {"value": 0xCB330102, "size": 24},
        },
    }
    assert "FLAT" not in table["struct"]
    listed = table["struct"]["LIST"]
    assert listed["size"] == 48
    assert listed["field"] == {
        "count": {"offset": 0, "type": "u32"},
        "list": {"offset": 8, "type": "u64"},
        "devices.gpuId": dict(offset=20, type="u32", count=4, stride=8, role="gpu", used="count"),
    }
    assert listed["pointer"] == {
        "list": dict(address="list", direction="out", element_size=4, count="count", max_size=64)
    }


def test_describes_classes_as_variants(driver):
    table = driver.table()
    alloc = table["ioctl"]["ESC_ALLOC/OLD"]
    assert (alloc["request"], alloc["status"]["refused"]) == (0xC018462B, 0x22)
    assert alloc["case"] == {
        "PLAIN_CLASS/OLD": {"value": 0x10, "size": 0},
        "THING_CLASS/OLD": {"value": 0x11, "to": "THING"},
    }
    assert list(table["struct"]["ALLOC"]["field"]) == ["hClass", "status", "parms", "fd"]
    assert table["struct"]["THING"]["field"] == {
        "hParts": {"offset": 0, "type": "u32", "count": 3, "role": "object"},
        "inner.type": {"offset": 16, "type": "u32"},
    }


def test_describes_arrays_sized_by_the_request(driver):
    table = driver.table()
    cards = table["ioctl"]["ESC_CARDS"]
    assert (cards["request"], cards["element_size"]) == (0xC01846C8, 12)
    assert table["struct"]["CARD"] == {
        "size": 24,
        "field": {"gpu_id": {"offset": 4, "type": "u32", "count": 2, "stride": 12}},
    }
    assert table["struct"]["ids"] == {
        "size": 32,
        "field": {"gpuIds": {"offset": 0, "type": "u32", "count": 8, "role": "gpu"}},
    }


def test_describes_uvm(driver):
    table = driver.table()
    ioctls = table["ioctl"]
    assert ioctls["UVM_DEINITIALIZE"] == {"on": "uvm", "request": 0x30000002, "argument": "none"}
    assert ioctls["UVM_INITIALIZE"]["request"] == 0x30000001
    assert ioctls["UVM_INITIALIZE"]["status"]["field"] == "rmStatus"
    assert table["struct"]["UVM_INITIALIZE_PARAMS"]["field"]["flags"]["set_bits"] == 2


def test_writes_a_file_and_keeps_it_after_a_failure(driver):
    output = driver.folder / "out.toml"
    assert driver.run("--output", output).stdout == ""
    table = driver.table()
    driver.add_to_control("NvP64 data;")
    driver.failure("--output", output)
    assert tomllib.loads(output.read_text()) == table


@pytest.mark.parametrize(
    ("members", "name", "seems"),
    [
        ("NvP64 data;", "data", "a pointer"),
        ("char *text;", "text", "a pointer"),
        ("void (*callback)(void);", "callback", "a pointer"),
        ("NvU64 pData;", "pData", "a pointer"),
        ("NvU64 cpuAddress;", "cpuAddress", "a pointer"),
        ("struct { union { NvU32 a; NvP64 b; } u; } rows[2];", "rows.u.b", "a pointer"),
        ("union { NvU32 a; NvP64 b; };", "b", "a pointer"),
        ("int fd;", "fd", "a descriptor"),
        ("int rmCtrlFd;", "rmCtrlFd", "a descriptor"),
        ("NvU64 capDescriptor;", "capDescriptor", "a descriptor"),
        ("NvHandle hClientList[4];", "hClientList", "a client handle"),
        ("NvU32 hRoot;", "hRoot", "a client handle"),
        ("struct { NvU32 gpuIds[2]; } groups[2];", "groups.gpuIds", "a GPU id"),
    ],
)
def test_a_field_needs_a_role_or_a_review(driver, members, name, seems):
    driver.add_to_control(members)
    assert f"FLAT.{name} looks like {seems}, and has no role" in driver.failure()
    driver.add_roles(f'FLAT.reviewed."{name}" = "It is harmless."')
    assert "FLAT" not in driver.table()["struct"]


def test_a_handle_needs_a_role_only_in_a_class(driver):
    driver.add_to_control("NvHandle hMemory;")
    driver.table()
    driver.edit(SDK + "class/cl.h", "/* more of a class */", "NvHandle hMemory;")
    assert "THING.hMemory looks like an object handle" in driver.failure()


def test_only_the_chosen_member_of_a_union_counts(driver):
    driver.add_to_control("union { struct { int fd; } used; struct { NvP64 p; } other; } data;")
    driver.add_roles('FLAT = { union = "data.used", field."data.used.fd".descriptor = "rm" }')
    assert list(driver.table()["struct"]["FLAT"]["field"]) == ["data.used.fd"]


@pytest.mark.parametrize(
    ("file", "text"), [(COPIES, "case CMD_FLAT:"), (CONVERTERS, "V2_CONVERTER(_CMD_FLAT)")]
)
def test_a_pointer_that_the_driver_follows_needs_its_role(driver, file, text):
    (driver.folder / file).write_text(text)
    assert f"CMD_FLAT: {Path(file).name} follows a pointer in FLAT" in driver.failure()


def test_a_role_for_a_missing_field_fails_unless_it_varies(driver):
    driver.add_roles("FLAT.field.gone = { zero = true }")
    assert "FLAT has no field gone" in driver.failure()
    driver.add_roles('FLAT.varies = ["gone"]')
    driver.table()


@pytest.mark.parametrize(
    ("members", "roles", "message"),
    [
        ("union { int a, b; } u;", 'show = ["u.a", "u.b"]', "FLAT.u.b overlaps u.a"),
        ("struct { int a[2], b; } s[2];", 'show = ["s.a"]', "FLAT.s.a has a shape"),
        ("int rest[];", "brief = true", "FLAT: rest is an array of no fixed length"),
        ("int a;", 'pointer.a = { direction = "in", element_size = 1 }', "one 64-bit address"),
        ("no such type;", "brief = true", "the headers do not compile"),
    ],
)
def test_a_layout_that_cannot_be_described(driver, members, roles, message):
    driver.add_to_control(members)
    driver.add_roles(f"FLAT.{roles}")
    assert message in driver.failure()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"CMD_LATER"', '"CMD_BARE"', "CMD_BARE: its header does not name its struct"),
        ('struct = "CARD"', 'struct = "GONE"', "the headers of 999.1.02 do not define GONE"),
        ("0x8001", "0x101", "FIRMWARE has the same number as CMD_EMPTY"),
        ('["ESC_CARDS"]', '["UVM_LATER"]', "the guard needs UVM_LATER"),
        ("entries = 2", "entries = 2000", "too large for a request number"),
        ("entries = 2", "entires = 2", "ESC_CARDS has the unknown key entires"),
        ("entries = 2", 'entries = "2"', "entries must be of type int"),
        ('"client"', '"cleint"', "CONTROL.hClient: role must be one of"),
        (", max_size = 64", "", "LIST.list needs the key max_size"),
        ('"An output."', '""', "CARD.gpu_id is marked as reviewed without a reason"),
        ("[struct]", "[struct", "roles.toml: "),
    ],
)
def test_a_fault_in_the_roles(driver, old, new, message):
    driver.edit("roles.toml", old, new)
    assert message in driver.failure()


@pytest.mark.parametrize("file", ["version.mk", COPIES, CONVERTERS])
def test_a_wrong_folder(driver, file):
    (driver.folder / file).unlink()
    assert f"not a checkout of open-gpu-kernel-modules: it has no {file}" in driver.failure()


def test_no_roles(driver):
    (driver.folder / "roles.toml").unlink()
    assert "roles.toml: No such file" in driver.failure()


def test_no_compiler(driver):
    assert "cannot run the C compiler cc" in driver.failure(PATH=str(driver.folder), CC="")


def test_no_pyelftools(driver):
    assert "install python3-pyelftools" in driver.failure(python=["-I", "-S"])


def load(path):
    return tomllib.loads(path.read_text())


def base(name):
    return name.partition("/")[0]


def requests(table):
    """The names of the requests that a rule should name: cases, and ioctls that have none."""
    return {base(name) for key, each in table["ioctl"].items() for name in each.get("case", [key])}


def ruled(kind, quiet=False):
    rules = load(FAMILY / "nvidia.policy.toml")["nvidia"][kind].values()
    return {name for rule in rules if rule.get("quiet", False) == quiet for name in rule["ioctls"]}


def number(buffer, field):
    data = bytes.fromhex(buffer["in"]).ljust(buffer["size"], b"\0")
    start = field["offset"]
    return int.from_bytes(data[start : start + int(field["type"][1:]) // 8], "little")


def expected_buffers(buffer, struct, sizes):
    """The offset of each pointer that is not null, and the size of what it points to."""
    fields, found = struct.get("field", {}), {}
    for name, pointer in (struct.get("pointer", {}) | sizes).items():
        size = pointer["element_size"]
        for factor in ("count", "times"):
            size *= number(buffer, fields[pointer[factor]]) if factor in pointer else 1
        assert size <= pointer.get("max_size", size)
        if size and number(buffer, fields[name]):
            found[fields[name]["offset"]] = size
    return found


def check_call(table, call):
    """Holds one recorded ioctl against the table, and gives its name."""
    on = "uvm" if "uvm" in call["node"] else "rm"
    [(name, ioctl)] = [
        (name, ioctl)
        for name, ioctl in table["ioctl"].items()
        if (ioctl["on"], ioctl["request"]) == (on, int(call["request"], 0))
    ]
    buffers = call["buffers"]
    if ioctl["argument"] == "none":
        assert not buffers
        return name

    structs, sizes = [table["struct"][ioctl["struct"]]], {}
    fields = structs[0]["field"]
    assert buffers[0]["size"] == structs[0]["size"], name
    if "select" in ioctl:
        value = number(buffers[0], fields[ioctl["select"]])
        [(name, case)] = [item for item in ioctl["case"].items() if item[1]["value"] == value]
        structs.append(table["struct"][case["to"]] if "to" in case else case)
        for address, pointer in ioctl.get("pointer", {}).items():
            sizes[address] = {"element_size": structs[1]["size"]}
            if "size_field" in pointer:
                assert number(buffers[0], fields[pointer["size_field"]]) == structs[1]["size"], name

    for index, buffer in enumerate(buffers):
        struct = structs[index] if index < len(structs) else {}
        recorded = {b["offset"]: b["size"] for b in buffers if b.get("parent") == index}
        assert recorded == expected_buffers(buffer, struct, {} if index else sizes), name
        for field in struct.get("field", {}).values():
            assert not (field.get("must_be_zero") and number(buffer, field)), name
    return base(name)


@pytest.mark.parametrize("trace", TRACES, ids=lambda path: path.name.removesuffix(".jsonl.xz"))
def test_the_580_table_and_the_policy_agree_with_a_recording(trace):
    table = load(FAMILY / "tables/nvidia-580.profile.toml")
    with lzma.open(trace, "rt") as lines:
        calls = [call for call in map(json.loads, lines) if call["call"] == "ioctl"]
    assert calls
    assert {check_call(table, call) for call in calls} <= ruled("allow") | ruled("deny", quiet=True)


@pytest.mark.parametrize("path", TABLES, ids=lambda path: path.name)
def test_a_table_accounts_for_each_listed_name(path):
    roles, table = load(FAMILY / "roles.toml"), load(path)
    listed = {*roles["classes"], *roles["controls"], *roles["control"], *roles["uvm"]}
    for name, escape in roles["escape"].items():
        if "cases" not in escape:
            listed |= set(map(base, escape.get("case", [name])))
    assert requests(table) | set(table["absent"]) == listed
    assert not requests(table) & set(table["absent"])
    # No rule names an ioctl that has cases, which would cover those added later too.
    assert ruled("allow") | ruled("deny", quiet=True) | ruled("require") <= listed


def test_no_listed_name_is_absent_from_every_branch():
    assert len(TABLES) >= 4 and TRACES
    assert not set.intersection(*(set(load(path)["absent"]) for path in TABLES))
