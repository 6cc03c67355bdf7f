"""Joins a struct's layout to the roles of its fields, and finds the fields that lack one."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace

from .layout import Layout, Member
from .roles import Table

POINTER_NAME = re.compile(r"^pp?[A-Z]|(?i:ptr|pointer|buffers?$|addr(ess(es)?)?$)")
DESCRIPTOR_NAME = re.compile(r"(^|_)fds?($|_|[A-Z])|F[Dd]s?($|[A-Z_])|(?i:descriptor|os_?event)")
CLIENT_NAME = re.compile(r"(?i)client|^h_?root")
GPU_NAME = re.compile(r"(?i)gpu_?id")
PADDING_NAME = re.compile(r"(?i)^_*(pad(ding)?|reserved|rsvd)_?\d*$")


def suspicion(member: Member, in_class: bool) -> str | None:
    """What a member seems to be, if that is something that cannot be passed on unexamined."""
    name = member.name.rpartition(".")[2]
    if member.is_pointer or (member.width == 8 and POINTER_NAME.search(name)):
        return "a pointer"
    if member.width < 4:
        return None
    if DESCRIPTOR_NAME.search(name):
        return "a descriptor"
    if CLIENT_NAME.search(name):
        return "a client handle"
    if GPU_NAME.search(name):
        return "a GPU id"
    return "an object handle" if in_class and member.is_handle else None


def _shape(member: Member) -> tuple[int, int] | None:
    """The count and stride, unless nested arrays leave the entries unevenly spaced."""
    count, stride = 1, member.arrays[-1][1] if member.arrays else member.width
    for outer_count, outer_stride in reversed(member.arrays):
        if outer_stride != count * stride:
            return None
        count *= outer_count
    return count, stride


class Struct:
    """One struct as the table shows it."""

    def __init__(self, name: str, layout: Layout, roles: Table, entries: int | None) -> None:
        self.name = name
        self.size = layout.size * (entries or 1)
        self._roles = roles
        self._keys: dict[str, Table] = roles.get("field", {})
        self.pointers: dict[str, Table] = roles.get("pointer", {})
        self.members: dict[str, Member] = {}

        chosen = roles.get("union", "")
        for member in layout.members:
            if chosen and member.name.startswith(chosen.rpartition(".")[0] + "."):
                if not member.name.startswith(chosen + "."):
                    continue
                member = replace(member, in_union=False)
            if entries:
                member = replace(member, arrays=((entries, layout.size), *member.arrays))
            # A type that is a plain number has no member's name to take.
            short = member.name.removeprefix(roles.get("strip", "")) or "value"
            short = str(roles.get("rename", {}).get(short, short))
            self.members[short] = replace(member, name=short)

    def _referred_to(self) -> list[str]:
        return [
            keys[key]
            for field, keys in (self._keys | self.pointers).items()
            for key in ("used", "count", "times")
            if key in keys and field in self.members
        ]

    def _named(self) -> list[str]:
        return [*self._keys, *self.pointers, *self._roles.get("show", []), *self._referred_to()]

    def is_needed(self) -> bool:
        """Whether the table must say more of it than its size."""
        return "show" in self._roles or any(name in self.members for name in self._named())

    def shown(self) -> list[Member]:
        named = set(self._named())
        return [
            member
            for member in self.members.values()
            if member.name in named
            or not (
                self._roles.get("brief")
                or member.arrays
                or member.in_union
                or member.is_bit_field
                or PADDING_NAME.search(member.name.rpartition(".")[2])
            )
        ]

    def faults(self, in_class: bool, handled: set[str], mentioned: set[str]) -> Iterator[str]:
        """An ioctl's own keys explain the fields in `handled`, and only name the `mentioned`."""
        reviewed = self._roles.get("reviewed", {})
        explained = {field for field, keys in self._keys.items() if keys.keys() - {"used"}}
        explained |= {*self.pointers, *reviewed, *handled}
        for member in self.members.values():
            if member.name not in explained and (seems := suspicion(member, in_class)):
                yield f"{self.name}.{member.name} looks like {seems}, and has no role"

        for name in dict.fromkeys([*self._named(), *reviewed, *sorted(handled | mentioned)]):
            if name not in self.members and name not in self._roles.get("varies", []):
                yield f"{self.name} has no field {name}"
        for name in self.pointers.keys() & self.members.keys():
            if self.members[name].width != 8 or self.members[name].arrays:
                yield f"{self.name}.{name} is not one 64-bit address"

        owners: dict[int, str] = {}
        for member in self.shown():
            shape = _shape(member)
            if not shape or member.is_bit_field or member.width not in (1, 2, 4, 8):
                yield f"{self.name}.{member.name} has a shape that a table cannot describe"
                continue
            for index, byte in itertools.product(range(shape[0]), range(member.width)):
                owner = owners.setdefault(member.offset + index * shape[1] + byte, member.name)
                if owner != member.name:
                    yield f"{self.name}.{member.name} overlaps {owner}"
                    break

    def fields(self, values: dict[str, int]) -> dict[str, Table]:
        fields = {}
        for member in self.shown():
            field: Table = {"offset": member.offset, "type": f"u{member.width * 8}"}
            if member.arrays and (shape := _shape(member)):
                field["count"] = shape[0]
                if shape[1] != member.width:
                    field["stride"] = shape[1]
            field |= self._keys.get(member.name, {})
            if "set_bits" in field:
                field["set_bits"] = values[field["set_bits"]]
            fields[member.name] = field
        return fields
