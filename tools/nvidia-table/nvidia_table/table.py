"""Resolves the list of requests against a checkout, and writes the profile."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass, field

from . import Failure
from .checkout import Checkout
from .layout import measure
from .roles import Roles, Table
from .structs import Struct

READ_WRITE = 0xC000_0000
LARGEST_ESCAPE = 0x3FFF
NOT_SUPPORTED = 0x56
HEX_KEYS = ("request", "value", "refused")


@dataclass
class Case:
    """One value of an ioctl's selector. `keys` go to the table as they are."""

    name: str
    struct: str | None = None
    keys: Table = field(default_factory=dict)


@dataclass
class Ioctl:
    name: str
    on: str
    struct: str | None
    roles: Table
    cases: list[Case] = field(default_factory=list)


def base(name: str) -> str:
    """The name of which this one is a variant."""
    return name.partition("/")[0]


def _key(name: str) -> str:
    return name if re.fullmatch(r"\w+", name) else json.dumps(name)


def _assign(key: str, value: object) -> str:
    if isinstance(value, dict):
        text = "{ " + ", ".join(_assign(inner, item) for inner, item in value.items()) + " }"
    else:
        text = f"0x{value:X}" if key in HEX_KEYS else json.dumps(value)
    return f"{key} = {text}"


def _section(kind: str, name: str, keys: Table, **groups: dict[str, Table]) -> list[str]:
    lines = ["", f"[{kind}.{_key(name)}]", *(_assign(key, value) for key, value in keys.items())]
    for group, entries in groups.items():
        lines += [_assign(f"{group}.{_key(entry)}", value) for entry, value in entries.items()]
    return lines


class Builder:
    def __init__(self, checkout: Checkout, roles: Roles) -> None:
        self.checkout = checkout
        self.roles = roles
        self.absent: set[str] = set()
        self.ioctls = [
            Ioctl(name, "rm", escape["struct"], escape, self._cases(name, escape))
            for name, escape in roles.escapes.items()
            if self._present(name)
        ] + [self._uvm(name) for name in roles.uvm if self._present(name)]

        cases = [case for ioctl in self.ioctls for case in ioctl.cases]
        users: list[Ioctl | Case] = [*self.ioctls, *cases]
        types = {user.struct: user.struct for user in users if user.struct}
        types |= {e["struct"]: e["element"] for e in roles.escapes.values() if "element" in e}
        constants = ["NV_IOCTL_MAGIC", *(base(ioctl.name) for ioctl in self.ioctls)]
        constants += [base(case.name) for case in cases if "value" not in case.keys]
        constants += [
            keys["set_bits"]
            for name in types
            for keys in roles.structs.get(name, {}).get("field", {}).values()
            if "set_bits" in keys
        ]
        self.values, layouts = measure(checkout, constants, types.values())
        entries = {ioctl.struct: ioctl.roles.get("entries") for ioctl in self.ioctls}
        self.structs = {
            name: Struct(name, layouts[c_type], roles.structs.get(name, {}), entries.get(name))
            for name, c_type in types.items()
        }

    def _present(self, name: str, exists: bool = True) -> bool:
        if exists and self.checkout.has(base(name)):
            return True
        self.absent.add(base(name))
        return False

    def _uvm(self, name: str) -> Ioctl:
        # A missing struct is an error for any other, as the driver might still copy one.
        if name == "UVM_DEINITIALIZE":
            return Ioctl(name, "uvm", None, {})
        return Ioctl(name, "uvm", f"{name}_PARAMS", {"status": "rmStatus"})

    def _control(self, name: str, keys: Table) -> Case | None:
        if "value" in keys and not self.checkout.has(name):
            return Case(name, None, {"value": keys["value"], "size": keys["size"]})
        if not self._present(name):
            return None
        struct = keys.get("struct") or self.checkout.control_parameters(name)
        return Case(name, struct, {} if struct else {"size": 0})

    def _cases(self, name: str, escape: Table) -> list[Case]:
        cases = [Case(n, None, keys) for n, keys in escape.get("case", {}).items()]
        cases = [case for case in cases if self._present(case.name)]
        if escape.get("cases") == "classes":
            variant = name.removeprefix(base(name))
            for each in self.roles.classes:
                if self._present(each, each in self.checkout.classes):
                    struct = self.checkout.classes[each]
                    cases.append(Case(each + variant, struct, {} if struct else {"size": 0}))
        elif escape.get("cases") == "controls":
            cases += filter(None, (self._control(*item) for item in self.roles.controls.items()))
        return cases

    def _value(self, case: Case) -> int:
        return int(case.keys["value"]) if "value" in case.keys else self.values[base(case.name)]

    def faults(self) -> list[str]:
        faults = []
        handled: dict[str | None, set[str]] = defaultdict(set)
        mentioned: dict[str | None, set[str]] = defaultdict(set)
        of_classes = set()
        for ioctl in self.ioctls:
            keys = ("status", "select", "parameters", "size_field")
            handled[ioctl.struct].update(ioctl.roles[key] for key in keys if key in ioctl.roles)
            if ioctl.on == "rm" and self.structs[ioctl.struct or ""].size > LARGEST_ESCAPE:
                faults.append(f"{ioctl.name}: its struct is too large for a request number")
            owners: dict[int, Case] = {}
            for case in ioctl.cases:
                mentioned[ioctl.struct].update(case.keys.get("zero", []))
                if ioctl.roles.get("cases") == "classes":
                    of_classes.add(case.struct)
                if (owner := owners.setdefault(self._value(case), case)) is not case:
                    faults.append(f"{case.name} has the same number as {owner.name}")
                if (file := self.checkout.followed.get(case.name)) and not (
                    case.struct and self.structs[case.struct].pointers
                ):
                    faults.append(
                        f"{case.name}: {file} follows a pointer in "
                        f"{case.struct or 'its parameters'}, and no field has that role"
                    )
        for name, struct in self.structs.items():
            faults += struct.faults(name in of_classes, handled[name], mentioned[name])
        described = {ioctl.name for ioctl in self.ioctls}
        faults += [
            f"the guard needs {name}, which {self.checkout.version} lacks"
            for name in self.roles.guard_ioctls
            if name not in described
        ]
        return faults

    def _case_keys(self, case: Case) -> Table:
        keys: Table = {"value": self._value(case)}
        if case.struct:
            struct = self.structs[case.struct]
            if struct.is_needed():
                keys["to"] = struct.name
            else:
                keys["size"] = struct.size
        return keys | case.keys

    def _ioctl_lines(self, ioctl: Ioctl) -> list[str]:
        roles = ioctl.roles
        keys: Table = {"on": ioctl.on, "request": self.values[base(ioctl.name)], "argument": "none"}
        if ioctl.struct:
            size = self.structs[ioctl.struct].size
            keys |= {"argument": "inout", "struct": ioctl.struct}
            if ioctl.on == "rm":
                keys["request"] |= READ_WRITE | size << 16 | self.values["NV_IOCTL_MAGIC"] << 8
            if "entries" in roles:
                keys["element_size"] = size // roles["entries"]
        if "status" in roles:
            refused = roles.get("refused", NOT_SUPPORTED)
            keys["status"] = {"field": roles["status"], "refused": refused}
        if "select" in roles:
            keys["select"] = roles["select"]
        pointers = {}
        if address := roles.get("parameters"):
            pointers[address] = {"address": address, "direction": "inout"}
            if "size_field" in roles:
                pointers[address]["size_field"] = roles["size_field"]
        cases = {case.name: self._case_keys(case) for case in sorted(ioctl.cases, key=self._value)}
        return _section("ioctl", ioctl.name, keys, pointer=pointers, case=cases)

    def text(self) -> str:
        version, branch = self.checkout.version, self.checkout.branch
        lines = [
            f"# Made by devgate-nvidia-table from the headers of {version}. Do not edit.",
            "version = 1",
            f'name = "nvidia-{branch}"',
            f'summary = "An NVIDIA GPU on the {branch} driver branch"',
            'extends = "nvidia"',
            "absent = [",
            *(f'  "{name}",' for name in sorted(self.absent)),
            "]",
            _assign("guard_ioctls", self.roles.guard_ioctls),
            "",
            "[match]",
            f'versions = ["{branch}.*"]',
        ]
        arguments = {ioctl.struct for ioctl in self.ioctls}
        for name, struct in sorted(self.structs.items()):
            if name in arguments or struct.is_needed():
                pointers = {
                    address: {"address": address} | keys
                    for address, keys in struct.pointers.items()
                    if address in struct.members
                }
                fields = struct.fields(self.values)
                size = {"size": struct.size}
                lines += _section("struct", name, size, field=fields, pointer=pointers)
        for ioctl in self.ioctls:
            lines += self._ioctl_lines(ioctl)
        return "\n".join(lines) + "\n"


def make(checkout: Checkout, roles: Roles) -> str:
    builder = Builder(checkout, roles)
    if faults := builder.faults():
        raise Failure(*faults)
    return builder.text()
