"""The words in which the history of a value is told."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple

import numpy as np

from ptxemu.isa.dtypes import dtype_of, from_fields
from ptxemu.isa.types import TYPES, PtxType
from ptxemu.machine.floats.formats import format_named
from ptxemu.model.program import Register
from ptxemu.model.state import Shape
from ptxemu.model.unwritten import UNWRITTEN_BYTES
from ptxemu.observers.registers import element_of


class Actor(NamedTuple):
    """A thread, in a call that is `depth` deep. `warp` counts through its cluster."""

    cluster: int
    warp: int
    lane: int
    depth: int = 0


class InRegister(NamedTuple):
    actor: Actor
    register: Register
    byte: int = 0


class AtKey(NamedTuple):
    key: int


class InText(NamedTuple):
    """A number in an instruction, or a special register with this name."""

    name: str = ""


class Datum(NamedTuple):
    """Some bytes as they were just before a time. `type` is what they are taken for, and `bits` None if unknown."""

    home: InRegister | AtKey | InText
    size: int
    time: int
    bits: int | None
    type: PtxType | None = None

    def part(self, start: int, size: int) -> Datum:
        home = self.home
        if isinstance(home, InRegister):
            home = home._replace(byte=home.byte + start)
        elif isinstance(home, AtKey):
            home = AtKey(home.key + start)
        bits = None if self.bits is None else (self.bits >> (8 * start)) % (1 << (8 * size))
        return Datum(home, size, self.time, bits, self.type if size == self.size else None)

    @property
    def identity(self) -> tuple[object, ...]:
        return self.home, self.size, self.time

    @property
    def is_unwritten(self) -> bool:
        """Whether it holds the pattern that memory starts with."""
        return self.size > 1 and self.bits == int.from_bytes(UNWRITTEN_BYTES * (self.size // 2), "little")

    @property
    def number(self) -> Any:
        """As a NumPy scalar, if it has a type of numbers."""
        if self.bits is None or not self.type or self.type.kind == "b" or self.type.count > 1:
            return None
        if self.type.bits == 8:
            return from_fields(np.array([self.bits]), self.type, 8)[0]
        return np.frombuffer(self.bits.to_bytes(self.size, "little"), dtype_of(self.type))[0]


def meant(type: PtxType | None, size: int) -> PtxType | None:
    """What an operand's type says of so many of its bytes. Plain bits say nothing."""
    if type is None or type.kind == "b":
        return None
    fitting = (each for each in (element_of(type), type) if max(each.size, 1) == size and each.bits not in (2, 4))
    return next(fitting, None)


def element_type(type: PtxType | None) -> PtxType | None:
    return type and element_of(type)


class Occasion(NamedTuple):
    """One thread's part in a step, which came just after `time`."""

    time: int
    pc: int
    actor: Actor
    block: Shape


class How(enum.Enum):
    """What gave a datum its value."""

    # It is the one input, unchanged.
    MOVED = "moved"
    LOADED = "loaded"
    STORED = "stored"
    COPIED = "copied"
    SHUFFLED = "shuffled"
    CHOSEN = "chosen"

    COMPUTED = "computed"
    PIECED = "pieced together"

    # It has no inputs.
    GIVEN = "an input"
    CONSTANT = "a constant"
    FILLED = "filled in, where the copy has no source"
    UNWRITTEN = "never written"
    ABSENT = "from a lane that takes no part"
    UNKNOWN = "written in a way that is not followed"

    @property
    def is_move(self) -> bool:
        return self in _MOVES


_MOVES = {How.MOVED, How.LOADED, How.STORED, How.COPIED, How.SHUFFLED, How.CHOSEN}


class Part(enum.Enum):
    """What an input is to its instruction."""

    OPERAND = enum.auto()
    ADDEND = enum.auto()  # a running total could come by it
    ROW = enum.auto()  # of a product's A. The column of B follows, in the same order.
    COLUMN = enum.auto()
    SCALE = enum.auto()  # those of the row's blocks, then as many of the column's


class Cause(NamedTuple):
    """`type` is the result's, if the instruction gives it one. `condition` chose this cause over another."""

    how: How
    event: Occasion | None = None
    inputs: tuple[Datum, ...] = ()
    parts: tuple[Part, ...] = ()
    type: PtxType | None = None
    condition: Datum | None = None
    is_fixed: bool = True
    """Whether the instruction takes these inputs whatever their values."""
    repeats: int = 1
    """How many lanes of an atomic it stands for."""


class BitRange(NamedTuple):
    """The values whose bits, under a mask, are from `low` to `high`."""

    mask: int = 0
    low: int = 0
    high: int = 0

    def holds(self, bits: int) -> bool:
        return self.low <= (bits & self.mask) <= self.high


_NO_VALUE = BitRange(0, 1, 0)
_INFINITIES = {"f16": 0x7C00, "bf16": 0x7F80, "f32": 0x7F80_0000, "f64": 0x7FF0 << 48, "e5m2": 0x7C, "e4m3": 0x7E}
_ALWAYS_FINITE = "e2m1", "e2m3", "e3m2", "s2f6"
# Bits of no type are taken for the float of their size that has the most NaNs.
_BY_SIZE = {1: "e5m2", 2: "f16", 4: "f32", 8: "f64"}


class Oddity(enum.Enum):
    NAN = "NaN"
    INFINITY = "infinity"

    def band(self, type: PtxType | None, size: int) -> BitRange:
        """e4m3 has no infinity, so its entry above is its largest number."""
        if type and type.name in _ALWAYS_FINITE:
            return _NO_VALUE
        if type and type.name in ("ue8m0", "ue4m3"):
            nan = format_named(type.name).nan_bits
            return BitRange(nan, nan, nan) if self is Oddity.NAN else _NO_VALUE
        name = type.name if type and type.name in _INFINITIES else _BY_SIZE.get(size)
        if name is None or (self is Oddity.INFINITY and name == "e4m3"):
            return _NO_VALUE
        magnitude, infinity = (1 << (8 * size - 1)) - 1, _INFINITIES[name]
        if self is Oddity.NAN:
            return BitRange(magnitude, infinity + 1, magnitude)
        return BitRange(magnitude, infinity, infinity)

    def is_in(self, datum: Datum) -> bool:
        if datum.bits is None or datum.type is TYPES["pred"]:
            return False
        types = [datum.type] if datum.size != 2 or (datum.type and datum.type.is_float) else [None, TYPES["bf16"]]
        return any(self.band(each, datum.size).holds(datum.bits) for each in types)

    @classmethod
    def of(cls, datum: Datum) -> Oddity | None:
        return next((each for each in cls if each.is_in(datum)), None) if datum.type and datum.type.is_float else None
