"""Reads the list of requests and roles. Its own opening comment describes the keys."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import Failure

Table = dict[str, Any]

ROLE_NAMES = ("client", "object", "gpu", "gpu-list", "gpu-uuid")
TOP_KEYS: dict[str, type] = {
    "guard_ioctls": list,
    "classes": list,
    "controls": list,
    "uvm": list,
    "escape": dict,
    "control": dict,
    "struct": dict,
}
ESCAPE_KEYS: dict[str, type] = {
    "struct": str,
    "entries": int,
    "element": str,
    "status": str,
    "refused": int,
    "select": str,
    "cases": str,
    "case": dict,
    "parameters": str,
    "size_field": str,
}
CASE_KEYS: dict[str, type] = {"zero": list, "effect": str}
CONTROL_KEYS: dict[str, type] = {"struct": str, "value": int, "size": int}
STRUCT_KEYS: dict[str, type] = {
    "field": dict,
    "pointer": dict,
    "reviewed": dict,
    "show": list,
    "brief": bool,
    "strip": str,
    "rename": dict,
    "union": str,
    "varies": list,
}
FIELD_KEYS: dict[str, type] = {
    "role": str,
    "used": str,
    "descriptor": str,
    "optional": bool,
    "none": int,
    "zero": bool,
    "must_be_zero": bool,
    "set_bits": str,
}
POINTER_KEYS: dict[str, type] = {
    "direction": str,
    "element_size": int,
    "count": str,
    "times": str,
    "max_size": int,
}
CHOICES = {
    "role": ROLE_NAMES,
    "descriptor": ("rm", "uvm"),
    "direction": ("in", "out", "inout"),
    "cases": ("classes", "controls"),
}


@dataclass(frozen=True)
class Roles:
    guard_ioctls: list[str]
    escapes: dict[str, Table]
    uvm: list[str]
    classes: list[str]
    controls: dict[str, Table]
    structs: dict[str, Table]


def _check(where: str, table: Any, keys: dict[str, type], *required: str) -> None:
    if not isinstance(table, dict):
        raise Failure(f"{where} must be a table")
    for key, value in table.items():
        if key not in keys:
            raise Failure(f"{where} has the unknown key {key}")
        if type(value) is not keys[key]:
            raise Failure(f"{where}: {key} must be of type {keys[key].__name__}")
        if isinstance(value, list) and not all(isinstance(item, str) for item in value):
            raise Failure(f"{where}: {key} must list names")
        if key in CHOICES and value not in CHOICES[key]:
            raise Failure(f"{where}: {key} must be one of {', '.join(CHOICES[key])}")
    for key in required:
        if key not in table:
            raise Failure(f"{where} needs the key {key}")


def _check_struct(name: str, struct: Table) -> None:
    _check(name, struct, STRUCT_KEYS)
    fields = struct.get("field", {})
    for field, keys in fields.items():
        if isinstance(keys, str):
            fields[field] = keys = {"role": keys}
        _check(f"{name}.{field}", keys, FIELD_KEYS)
    for field, keys in struct.get("pointer", {}).items():
        needed = ("max_size",) if isinstance(keys, dict) and "count" in keys else ()
        _check(f"{name}.{field}", keys, POINTER_KEYS, "direction", "element_size", *needed)
    for field, reason in struct.get("reviewed", {}).items():
        if not reason or not isinstance(reason, str):
            raise Failure(f"{name}.{field} is marked as reviewed without a reason")


def _read(document: Table) -> Roles:
    _check("the file", document, TOP_KEYS)
    for name, escape in document.get("escape", {}).items():
        _check(name, escape, ESCAPE_KEYS, "struct")
        if "cases" in escape:
            _check(name, escape, ESCAPE_KEYS, "select", "parameters")
        for case, keys in escape.get("case", {}).items():
            _check(name, escape, ESCAPE_KEYS, "select")
            _check(case, keys, CASE_KEYS)
    for name, control in document.get("control", {}).items():
        _check(name, control, CONTROL_KEYS)
        if "struct" not in control:
            _check(name, control, CONTROL_KEYS, "value", "size")
    for name, struct in document.get("struct", {}).items():
        _check_struct(name, struct)
    return Roles(
        guard_ioctls=document.get("guard_ioctls", []),
        escapes=document.get("escape", {}),
        uvm=document.get("uvm", []),
        classes=document.get("classes", []),
        controls={name: {} for name in document.get("controls", [])} | document.get("control", {}),
        structs=document.get("struct", {}),
    )


def load(path: Path) -> Roles:
    try:
        with path.open("rb") as stream:
            return _read(tomllib.load(stream))
    except (Failure, tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise Failure(f"{path}: {error}") from None
