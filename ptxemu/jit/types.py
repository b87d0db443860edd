"""The element types of emitted values."""

from __future__ import annotations

import enum
from typing import NamedTuple


class Kind(enum.StrEnum):
    BOOL = "b"
    UNSIGNED = "u"
    SIGNED = "i"
    FLOAT = "f"
    POINTER = "p"


class Type(NamedTuple):
    kind: Kind
    bits: int

    @property
    def size(self) -> int:
        """Bytes in memory."""
        return (self.bits + 7) // 8

    @property
    def is_float(self) -> bool:
        return self.kind is Kind.FLOAT

    @property
    def is_signed(self) -> bool:
        return self.kind is Kind.SIGNED

    @property
    def is_integer(self) -> bool:
        return self.kind in (Kind.SIGNED, Kind.UNSIGNED)

    @property
    def lowest(self) -> int:
        return -(1 << (self.bits - 1)) if self.is_signed else 0

    @property
    def highest(self) -> int:
        return self.lowest + (1 << self.bits) - 1

    @property
    def dtype(self) -> str:
        """NumPy's name for it."""
        return f"{'u' if self.kind is Kind.POINTER else self.kind}{self.size}"

    def resized(self, bits: int) -> Type:
        return Type(self.kind, bits)

    def ir(self, count: int = 1) -> str:
        if self.kind is Kind.FLOAT:
            element = "float" if self.bits == 32 else "double"
        else:
            element = "ptr" if self.kind is Kind.POINTER else f"i{self.bits}"
        return element if count == 1 else f"<{count} x {element}>"

    def mangled(self, count: int = 1) -> str:
        """Its part of an overloaded intrinsic's name."""
        element = "p0" if self.kind is Kind.POINTER else f"{'f' if self.is_float else 'i'}{self.bits}"
        return element if count == 1 else f"v{count}{element}"

    def __repr__(self) -> str:
        return f"{self.kind}{self.bits}"


def unsigned(bits: int) -> Type:
    return Type(Kind.UNSIGNED, bits)


def signed(bits: int) -> Type:
    return Type(Kind.SIGNED, bits)


BOOL = Type(Kind.BOOL, 1)
U8, U16, U32, U64 = map(unsigned, (8, 16, 32, 64))
S8, S16, S32, S64 = map(signed, (8, 16, 32, 64))
F32, F64 = Type(Kind.FLOAT, 32), Type(Kind.FLOAT, 64)
POINTER = Type(Kind.POINTER, 64)
