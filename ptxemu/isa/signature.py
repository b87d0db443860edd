"""The notation in which a declaration lists its operands.

Results stand left of `=`, in the order of the text. An operand is `name` or `name:type`, where the type is a PTX
type, a modifier's name, or `wide` for twice `type`; it is `type` by default.

| Notation | In PTX | The function gets |
|---|---|---|
| `a`, `a:u32` | a register or a constant | `Lanes` |
| `a:type+` | the register may be wider | `Lanes` |
| `a?` | it may be left out | `Lanes` or None |
| `#n` | an integer constant | `int`, at compile time |
| `{a:b32*4}`, `{a*vec}` | a list in braces | `list[Lanes]`, as is any b128 |
| `<d:f32*64>` | a long list in braces | `Indexable`, to read and write |
| `[a]`, `[a:shared]` | an address, by default in `space` | `Address` |
| `[map, {at:s32*2}]` | several things in brackets | each of them |
| `d|p:pred?` | two results joined by a bar | |
| `to:label`, `<to:label*0>` | a label, a `.branchtargets` list | its pc |
| `%carry` | nothing: a hidden predicate | `Lanes` |
"""

from __future__ import annotations

import enum
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from ptxemu.isa.types import TYPES, PtxType
from ptxemu.model.spaces import Space


class Syntax(enum.Enum):
    SCALAR = enum.auto()
    CONSTANT = enum.auto()
    LIST = enum.auto()
    INDEXABLE = enum.auto()
    ADDRESS = enum.auto()
    PAIR = enum.auto()
    IMPLICIT = enum.auto()


class Slot(NamedTuple):
    """One operand of a signature. `type` is None for a label; `parts` are the others in its brackets or pair."""

    syntax: Syntax
    name: str
    is_result: bool
    type: PtxType | None = None
    length: int = 1
    wider: bool = False
    optional: bool = False
    space: Space | None = None
    parts: tuple[Slot, ...] = ()


# Up to a comma that is not in square brackets.
_ITEM = re.compile(r"(?:\[[^\]]*\]|[^,\[])+")
_PLAIN = re.compile(r"([#%{<]?)(\w+)(?::(\w+))?(\+?)(?:\*(\w+))?[}>]?")
_MARKS = {"": Syntax.SCALAR, "#": Syntax.CONSTANT, "%": Syntax.IMPLICIT, "{": Syntax.LIST, "<": Syntax.INDEXABLE}


def parse_signature(text: str, modifiers: Mapping[str, Any]) -> tuple[Slot, ...]:
    results, _, inputs = text.replace(" ", "").rpartition("=")
    sides = (results, True), (inputs, False)
    return tuple(_slot(item, is_result, modifiers) for side, is_result in sides for item in _ITEM.findall(side))


def _slot(text: str, is_result: bool, modifiers: Mapping[str, Any]) -> Slot:
    if "|" in text:
        halves = tuple(_slot(half, is_result, modifiers) for half in text.split("|"))
        return Slot(Syntax.PAIR, halves[0].name, is_result, parts=halves)
    optional, text = text.endswith("?"), text.removesuffix("?")
    if text.startswith("["):
        first, *others = text[1:-1].split(",")
        name, _, space = first.partition(":")
        resolved = modifiers[space] if space.endswith("space") else Space(space or modifiers.get("space", "generic"))
        parts = tuple(_slot(other, is_result, modifiers) for other in others)
        return Slot(Syntax.ADDRESS, name, is_result, optional=optional, space=resolved, parts=parts)
    if not (match := _PLAIN.fullmatch(text)):
        raise ValueError(f"{text!r} is not an operand")
    mark, name, type_name, wider, length = match.groups()
    type = _type({"#": "s64", "%": "pred"}.get(mark) or type_name or "type", modifiers)
    count = int(modifiers.get(length, length)) if length else 1
    return Slot(_MARKS[mark], name, is_result, type, count, bool(wider), optional)


def _type(name: str, modifiers: Mapping[str, Any]) -> PtxType | None:
    if name == "wide":
        return TYPES[f"{modifiers['type'].kind}{2 * modifiers['type'].bits}"]
    if name == "label":
        return None
    return modifiers[name] if name.endswith("type") else TYPES[name]
