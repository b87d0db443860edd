"""The types of C++, as far as reading a value needs them. Qualifiers and typedefs are gone."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ptxemu.base.forks import lazy
from ptxemu.isa.dtypes import dtype_of, is_floating
from ptxemu.isa.types import TYPES


@dataclass(eq=False)
class CType:
    """On its own, a type whose values cannot be read, such as `void`."""

    name: str
    size: int


@dataclass(eq=False)
class CNumber(CType):
    """An enumeration has `enumerators`."""

    dtype: np.dtype[Any]
    enumerators: Mapping[str, int] = field(default_factory=dict)

    @lazy
    def is_floating(self) -> bool:
        return is_floating(self.dtype)


@dataclass(eq=False)
class CWideInteger(CType):
    """NumPy has no integer of 128 bits, so it can be shown but not computed with."""

    is_signed: bool


@dataclass(eq=False)
class CPointer(CType):
    target: CType
    is_reference: bool = False


@dataclass(eq=False)
class CArray(CType):
    """The `count` of an `extern __shared__` one is 0."""

    element: CType
    count: int


class CMember(NamedTuple):
    """A base class and an anonymous union have no name. `bits` are a bit field's, counted from `offset`."""

    name: str
    type: CType
    offset: int
    bits: range | None = None


@dataclass(eq=False)
class CRecord(CType):
    """A struct, a class or a union."""

    members: list[CMember] = field(default_factory=list)

    def fields(self) -> dict[str, CMember]:
        """Those of its bases too, unless its own hide them."""
        found: dict[str, CMember] = {}
        for member in self.members:
            if member.name:
                found[member.name] = member
            elif isinstance(member.type, CRecord):
                for name, each in member.type.fields().items():
                    found.setdefault(name, each._replace(offset=member.offset + each.offset))
        return found


_NAMES = {
    "bool": "bool", "int8": "char", "uint8": "unsigned char", "int16": "short", "uint16": "unsigned short",
    "int32": "int", "uint32": "unsigned", "int64": "long", "uint64": "unsigned long", "float16": "half",
    "bfloat16": "__nv_bfloat16", "float32": "float", "float64": "double",
}  # fmt: skip
# To C++ these are structs around an integer. The last four are CUTLASS's.
SMALL_FLOATS = {
    "__half": "f16", "__nv_bfloat16": "bf16", "__nv_fp8_e4m3": "e4m3", "__nv_fp8_e5m2": "e5m2",
    "half_t": "f16", "bfloat16_t": "bf16", "float_e4m3_t": "e4m3", "float_e5m2_t": "e5m2",
}  # fmt: skip
_PTX_TYPES = SMALL_FLOATS | {
    "bool": "pred", "char": "s8", "short": "s16", "int": "s32", "long": "s64", "longlong": "s64", "uchar": "u8",
    "ushort": "u16", "uint": "u32", "ulong": "u64", "ulonglong": "u64", "size_t": "u64", "uintptr_t": "u64",
    "float": "f32", "double": "f64", "half": "f16", "nv_bfloat16": "bf16",
    **{f"{u}int{bits}_t": f"{u or 's'}{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)},
}  # fmt: skip
_INTEGER_WORDS = {"signed", "unsigned", "char", "short", "int", "long"}

VOID = CType("void", 0)


@functools.cache
def number_type(dtype: Any) -> CNumber:
    dtype = np.dtype(dtype)
    return CNumber(_NAMES.get(dtype.name, dtype.name), dtype.itemsize, dtype)


def pointer_to(target: CType, *, is_reference: bool = False) -> CPointer:
    mark = "&" if is_reference else "*"
    name = target.name.replace("[", f"({mark})[", 1) if isinstance(target, CArray) else target.name + mark
    return CPointer(name, 8, target, is_reference)


def array_of(element: CType, count: int) -> CArray:
    stem, bracket, inner = element.name.partition("[")
    return CArray(f"{stem}[{count or ''}]{bracket}{inner}", element.size * count, element, count)


def vector_of(name: str, element: CType, count: int) -> CRecord:
    members = [CMember(axis, element, index * element.size) for index, axis in enumerate("xyzw"[:count])]
    return CRecord(name, element.size * count, members)


def builtin_type(words: Sequence[str]) -> CType | None:
    """One that every CUDA program knows, such as `unsigned long`, `half` or `float4`."""
    name = " ".join(words)
    if set(words) <= _INTEGER_WORDS:
        size = 1 if "char" in words else 2 if "short" in words else 8 if "long" in words else 4
        return number_type(f"{'u' if 'unsigned' in words else 'i'}{size}")
    if name in _PTX_TYPES:
        return number_type(dtype_of(TYPES[_PTX_TYPES[name]]))
    if (vector := re.fullmatch(r"(\w+)([1-4])", name)) and vector[1] in _PTX_TYPES:
        return vector_of(name, number_type(dtype_of(TYPES[_PTX_TYPES[vector[1]]])), int(vector[2]))
    return VOID if name == "void" else None
