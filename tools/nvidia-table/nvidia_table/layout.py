"""Asks the C compiler for the values of constants and the layouts of types."""

import math
import os
import shlex
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from . import Failure
from .checkout import INCLUDE_DIRS, Checkout

VALUE, TYPE = "devgate_value_", "devgate_type_"
ALIASES = ("DW_TAG_typedef", "DW_TAG_const_type", "DW_TAG_volatile_type")


@dataclass(frozen=True)
class Member:
    """A scalar at any depth of a struct, or all the like scalars of an array."""

    name: str
    offset: int
    width: int = 0
    is_pointer: bool = False
    is_handle: bool = False
    in_union: bool = False
    is_bit_field: bool = False
    # The count and stride of each array that holds it, outermost first.
    arrays: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True)
class Layout:
    size: int
    members: list[Member]


def _attribute(die: Any, name: str, default: Any = None) -> Any:
    found = die.attributes.get("DW_AT_" + name)
    if found is None:
        return default
    return found.value.decode() if isinstance(found.value, bytes) else found.value


def _target(die: Any) -> Any:
    return die.get_DIE_from_attribute("DW_AT_type")


def _counts(array: Any) -> list[int]:
    return [
        _attribute(bounds, "count", _attribute(bounds, "upper_bound", -1) + 1)
        for bounds in array.iter_children()
    ]


def _size(die: Any) -> int:
    if die.tag in ALIASES:
        return _size(_target(die))
    if die.tag == "DW_TAG_array_type":
        return math.prod(_counts(die)) * _size(_target(die))
    # Clang gives no size for a pointer.
    return int(_attribute(die, "byte_size", 8))


def _members(die: Any, place: Member) -> Iterator[Member]:
    if die.tag in ALIASES:
        name = _attribute(die, "name")
        yield from _members(
            _target(die),
            replace(
                place,
                is_pointer=place.is_pointer or name == "NvP64",
                is_handle=place.is_handle or name == "NvHandle",
            ),
        )
    elif die.tag == "DW_TAG_array_type":
        array = (math.prod(_counts(die)), _size(_target(die)))
        if not array[0]:
            raise Failure(f"{place.name} is an array of no fixed length")
        yield from _members(_target(die), replace(place, arrays=(*place.arrays, array)))
    elif die.tag in ("DW_TAG_structure_type", "DW_TAG_union_type"):
        for child in die.iter_children():
            if child.tag == "DW_TAG_member":
                inner = replace(
                    place,
                    name=".".join(filter(None, (place.name, _attribute(child, "name")))),
                    offset=place.offset + _attribute(child, "data_member_location", 0),
                    in_union=place.in_union or die.tag == "DW_TAG_union_type",
                    is_bit_field=_attribute(child, "bit_size") is not None,
                )
                yield from _members(_target(child), inner)
    else:
        is_pointer = place.is_pointer or die.tag == "DW_TAG_pointer_type"
        yield replace(place, width=_size(die), is_pointer=is_pointer)


def _compile(checkout: Checkout, constants: list[str], types: list[str], output: Path) -> None:
    for name in constants + types:
        if not checkout.has(name):
            raise Failure(f"the headers of {checkout.version} do not define {name}")
    headers = sorted({checkout.header_of[name].resolve() for name in constants + types})
    lines = ["#include <nvtypes.h>", *(f'#include "{header}"' for header in headers)]
    lines += ['_Static_assert(sizeof(void *) == 8, "the compiler must be for a 64-bit machine");']
    lines += [f"enum {{ {VALUE}{name} = {name} }} holds_{name};" for name in constants]
    lines += [f"{name} {TYPE}{name};" for name in types]

    compiler = shlex.split(os.environ.get("CC", "")) or ["cc"]
    includes = [f"-I{checkout.folder / folder}" for folder in INCLUDE_DIRS]
    try:
        result = subprocess.run(
            [*compiler, "-gdwarf-4", "-w", "-DNV_LINUX", *includes, "-xc", "-c", "-", "-o", output],
            input="\n".join(lines) + "\n",
            capture_output=True,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise Failure(
            f"cannot run the C compiler {compiler[0]}: {error.strerror}; install gcc, or set CC"
        ) from None
    if result.returncode != 0:
        said = result.stderr.splitlines() or [f"status {result.returncode}"]
        first = next((line for line in said if "error" in line), said[0])
        raise Failure(f"the headers do not compile: {first}")


def measure(
    checkout: Checkout, constants: Iterable[str], types: Iterable[str]
) -> tuple[dict[str, int], dict[str, Layout]]:
    """The value of each constant, and the layout of each type."""
    try:
        from elftools.elf.elffile import ELFFile  # type: ignore[import-not-found, unused-ignore]
    except ImportError:
        raise Failure("pyelftools is missing; install python3-pyelftools") from None

    values: dict[str, int] = {}
    layouts: dict[str, Layout] = {}
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "layouts.o"
        _compile(checkout, sorted(set(constants)), sorted(set(types)), output)
        with output.open("rb") as stream:
            for unit in ELFFile(stream).get_dwarf_info().iter_CUs():
                for die in unit.iter_DIEs():
                    name = _attribute(die, "name", "")
                    if name.startswith(VALUE):
                        values[name.removeprefix(VALUE)] = _attribute(die, "const_value") % 2**32
                    elif name.startswith(TYPE):
                        name = name.removeprefix(TYPE)
                        try:
                            members = list(_members(_target(die), Member("", 0)))
                        except Failure as failure:
                            raise Failure(f"{name}: {failure}") from None
                        layouts[name] = Layout(_size(_target(die)), members)
    return values, layouts
