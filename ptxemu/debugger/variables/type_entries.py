"""From DWARF's entries for types to those of `c_types.py`."""

from __future__ import annotations

from typing import Any

from ptxemu.base.demangling import variable_name
from ptxemu.debugger.variables import c_types
from ptxemu.debugger.variables.c_types import CArray, CMember, CNumber, CRecord, CType, CWideInteger

Entry = Any
"""A `DIE` of pyelftools."""

RECORD_TAGS = "structure_type", "class_type", "union_type"
# DWARF's DW_ATE_ numbers, as NumPy's letters.
_ENCODINGS = {2: "b", 4: "f", 5: "i", 6: "i", 7: "u", 8: "u", 16: "u"}
# nvcc 13.0 gives a base class as a member with such a name.
_BASE_PREFIX = "__b_"
_DAMAGED = CType("damaged", 0)


def tag_of(entry: Entry) -> str:
    return str(entry.tag).removeprefix("DW_TAG_")


def attribute(entry: Entry, name: str, default: Any = None) -> Any:
    found = entry.attributes.get(f"DW_AT_{name}")
    return found.value if found else default


def number(entry: Entry, name: str, default: int = 0) -> int:
    if not isinstance(value := attribute(entry, name, default), int):
        raise ValueError(f"a {name} is no number")
    return value


def referred(entry: Entry, name: str) -> Entry | None:
    return entry.get_DIE_from_attribute(f"DW_AT_{name}") if f"DW_AT_{name}" in entry.attributes else None


def name_of(entry: Entry) -> str:
    """What is in a namespace, a class or an enumeration comes mangled."""
    return variable_name(attribute(entry, "name", b"").decode(errors="replace"))


def operations(entry: Entry, expression: list[int]) -> list[tuple[str, list[Any]]]:
    from elftools.dwarf.dwarf_expr import DWARFExprParser

    if not hasattr(entry.cu, "expression_parser"):  # It is slow to make.
        entry.cu.expression_parser = DWARFExprParser(entry.cu.structs)
    parsed = entry.cu.expression_parser.parse_expr(expression)
    return [(each.op_name.removeprefix("DW_OP_"), each.args) for each in parsed]


class TypeReader:
    def __init__(self) -> None:
        self._known: dict[int, CType] = {}

    def type_of(self, entry: Entry) -> CType:
        """Of a variable or a member, or what a type is made from."""
        return self.read(type) if (type := referred(entry, "type")) else c_types.VOID

    def read(self, entry: Entry) -> CType:
        if entry.offset not in self._known:
            self._known[entry.offset] = self._read(entry)
        return self._known[entry.offset]

    def _read(self, entry: Entry) -> CType:
        tag, name, size = tag_of(entry), name_of(entry), max(number(entry, "byte_size"), 0)
        match tag:
            case "base_type":
                return _base_type(name, size, _ENCODINGS.get(attribute(entry, "encoding")))
            case "typedef" | "const_type" | "volatile_type" | "restrict_type":
                return self.type_of(entry)
            case "pointer_type" | "reference_type" | "rvalue_reference_type":
                return c_types.pointer_to(self.type_of(entry), is_reference=tag != "pointer_type")
            case "array_type":
                type = self.type_of(entry)
                for bound in reversed(list(entry.iter_children())):
                    type = c_types.array_of(type, max(number(bound, "count", number(bound, "upper_bound", -1) + 1), 0))
                return type
            case "enumeration_type":
                values = {name_of(each): number(each, "const_value") for each in entry.iter_children()}
                is_unsigned = any(value >= (1 << (8 * size - 1)) for value in values.values())
                return CNumber(name, size, c_types.number_type(f"{'u' if is_unsigned else 'i'}{size}").dtype, values)
        if tag not in RECORD_TAGS:
            return CType(name or "function", 0)
        if name in c_types.SMALL_FLOATS and (small := c_types.builtin_type([name])) and small.size == size:
            return small
        # It is known before its members are, since they may point to it.
        self._known[entry.offset] = record = CRecord(name, size)
        children = (each for each in entry.iter_children() if tag_of(each) in ("member", "inheritance"))
        members = [self._member(each) for each in children if not attribute(each, "declaration")]
        record.members = [each if _fits(each, record) else CMember(each.name, _DAMAGED, 0) for each in members]
        return record

    def _member(self, entry: Entry) -> CMember:
        name, type, offset = name_of(entry), self.type_of(entry), attribute(entry, "data_member_location", 0)
        if isinstance(offset, list):
            steps = operations(entry, offset)
            if [step for step, _ in steps] != ["plus_uconst"]:
                return CMember(name or type.name, CType("virtual base", 0), 0)
            offset = steps[0][1][0]
        bits = None
        if width := number(entry, "bit_size"):
            # DWARF 2 counts from the top of the integer that holds the field.
            lowest = 8 * number(entry, "byte_size", type.size) - number(entry, "bit_offset") - width
            bits = range(lowest, lowest + width)
        return CMember("" if name.startswith(_BASE_PREFIX) else name, type, offset, bits)


def _fits(member: CMember, record: CRecord) -> bool:
    bits = member.bits or range(8 * member.type.size)
    is_inside = min(member.offset, bits.start) >= 0 and 8 * member.offset + bits.stop <= 8 * record.size
    return is_inside and len(bits) <= 8 * member.type.size and not _is_or_fills(record, member.type)


def _is_or_fills(record: CRecord, type: CType) -> bool:
    """A struct that held itself would have no end."""
    while isinstance(type, CArray):
        type = type.element
    inner = type.members if isinstance(type, CRecord) and type.size == record.size else []
    return type is record or any(_is_or_fills(record, each.type) for each in inner)


def _base_type(name: str, size: int, kind: str | None) -> CType:
    if size == 16 and kind in ("i", "u"):
        return CWideInteger(name, size, kind == "i")
    if kind is None or size not in (1, 2, 4, 8):
        return CType(name, size)
    return CNumber(name, size, c_types.number_type(f"{kind}{size}").dtype)
