"""What names stand for, and the scopes that hold them."""

from __future__ import annotations

import math
import re
import string
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ptxemu.base.errors import AssemblyError, UnsupportedError
from ptxemu.base.source import Position
from ptxemu.isa.types import TYPES, PtxType
from ptxemu.jit import U64
from ptxemu.model.program import Instruction, Placed, Register
from ptxemu.model.spaces import Space
from ptxemu.syntax import nodes

_NUMBERED = re.compile(r"(.*\D)(\d{1,20})")


class RegisterGroup(NamedTuple):
    """A vector register, or a b128, which is held as two halves."""

    elements: tuple[Register, ...]
    is_b128: bool = False


def make_register(name: str, type: PtxType, vector: int = 1) -> Register | RegisterGroup:
    if type.bits == 128:
        return RegisterGroup(tuple(Register(f"{name}.{half}", "b64", U64) for half in ("lo", "hi")), is_b128=True)
    if vector > 1:
        return RegisterGroup(tuple(Register(f"{name}.{axis}", type.name, type.lanes) for axis in "xyzw"[:vector]))
    return Register(name, type.name, type.lanes)


class Relocation(NamedTuple):
    """Bytes of an initial value that are known only once `symbol` is placed: `(address + addend) >> shift`."""

    offset: int
    size: int
    symbol: VariableSymbol | FunctionSymbol
    addend: int
    shift: int
    generic: bool


@dataclass(eq=False)
class VariableSymbol:
    """A declared object. A `.reg` one has no space. Only a local or a parameter knows its `address`."""

    name: str
    at: Position
    space: Space | None
    type: PtxType = TYPES["b8"]
    vector: int = 1
    dimensions: tuple[int, ...] = ()
    alignment: int = 1
    linkage: str | None = None
    """`extern`, `visible`, `weak` or `common`; None if the name is private to its module."""
    is_managed: bool = False
    is_unsized: bool = False
    address: int = 0
    initial: bytes = b""
    relocations: tuple[Relocation, ...] = ()
    on_stack: bool = False
    """A `.param` of a call or a function, which lives in local memory."""
    is_formal: bool = False
    is_input: bool = False
    unit: int = 0

    @property
    def is_extern(self) -> bool:
        return self.linkage == "extern"

    @property
    def element_size(self) -> int:
        return max(self.type.size, 1) * self.vector

    @property
    def size(self) -> int:
        return self.element_size * math.prod(self.dimensions)


@dataclass(eq=False)
class LabelSymbol:
    """`index` is that of the instruction after it."""

    name: str
    index: int = -1


class Prototype(NamedTuple):
    """The results and parameters of a function, with their places in the area where a call passes them."""

    results: tuple[VariableSymbol, ...]
    parameters: tuple[VariableSymbol, ...]
    size: int


class Opaque(NamedTuple):
    """A name whose use is valid but not supported, or whose declaration has already been reported as an error."""

    feature: str | None


class AlreadyReported(Exception):
    """This statement fails only because an earlier one did."""


@dataclass(eq=False)
class Body:
    """A function's instructions, not yet linked, and what they need."""

    instructions: list[Instruction] = field(default_factory=list)
    labels: list[LabelSymbol] = field(default_factory=list)
    local_variables: list[Placed] = field(default_factory=list)
    shared_variables: list[VariableSymbol] = field(default_factory=list)
    local_bytes: int = 0
    local_alignment: int = 16
    outgoing_bytes: int = 0
    callees: list[FunctionSymbol] = field(default_factory=list)
    calls_indirectly: bool = False
    unsupported: UnsupportedError | None = None
    supplied: bool = False


@dataclass(eq=False)
class FunctionSymbol:
    name: str
    at: Position
    is_kernel: bool
    prototype: Prototype
    directives: dict[str, tuple[int | str, ...]]
    body: Body | None = None
    address_taken: bool = False
    linkage: str | None = None
    unit: int = 0

    @property
    def is_extern(self) -> bool:
        return self.linkage == "extern"


Linkable = VariableSymbol | FunctionSymbol
"""What the units of a linked module can share. Its `unit` is the index of the one that declares it."""

Symbol = Register | RegisterGroup | VariableSymbol | FunctionSymbol | Opaque
Labelled = LabelSymbol | Prototype | nodes.Directive


class Scope:
    """Labels are visible throughout their block, other names from their declaration on."""

    def __init__(self, outer: Scope | None = None) -> None:
        self.outer = outer
        self.names: dict[str, Symbol] = {}
        self.labels: dict[str, Labelled] = {}
        self.reported: set[str] = outer.reported if outer else set()
        self.ranges: dict[str, tuple[int, VariableSymbol]] = {}
        self._lowest_numbers: dict[str, int] = {}

    def declare(self, name: str, symbol: Symbol, at: Position) -> None:
        if self.find_here(name) is not None:
            raise AssemblyError(f"`{name}` is declared twice", at)
        self.names[name] = symbol
        if stem_and_number := _NUMBERED.fullmatch(name):
            stem, number = stem_and_number[1], int(stem_and_number[2])
            self._lowest_numbers[stem] = min(number, self._lowest_numbers.get(stem, number))

    def declare_registers(self, stem: VariableSymbol, count: int) -> None:
        """`%r<count>`. Each register comes to exist when it is first used."""
        if stem.name in self.ranges:
            raise AssemblyError(f"`{stem.name}<{count}>` is declared twice", stem.at)
        if self._lowest_numbers.get(stem.name, count) < count:
            raise AssemblyError(f"`{stem.name}{self._lowest_numbers[stem.name]}` is declared twice", stem.at)
        self.ranges[stem.name] = count, stem

    def find(self, name: str) -> Symbol | None:
        scope: Scope | None = self
        while scope:
            if (symbol := scope.find_here(name)) is not None:
                return symbol
            scope = scope.outer
        return None

    def find_label(self, name: str) -> Labelled | None:
        return next((scope.labels[name] for scope in self._chain() if name in scope.labels), None)

    def range_of(self, name: str) -> str | None:
        """A description of the register range that the name just misses."""
        stem = name.rstrip(string.digits)
        counts = (scope.ranges[stem][0] for scope in self._chain() if stem in scope.ranges)
        return next((f"`{stem}<{count}>` declares `{stem}0` to `{stem}{count - 1}`" for count in counts), None)

    def visible_names(self) -> Iterator[str]:
        for scope in self._chain():
            yield from (*scope.names, *scope.labels)
            yield from (f"{stem}{n}" for stem, (count, _) in scope.ranges.items() for n in range(min(count, 100)))

    def find_here(self, name: str) -> Symbol | None:
        if (symbol := self.names.get(name)) is not None or not self.ranges:
            return symbol
        stem = name.rstrip(string.digits)
        if stem == name or stem not in self.ranges or len(name) - len(stem) > 20:
            return None
        (count, declared), number = self.ranges[stem], int(name[len(stem) :])
        if number >= count:
            return None
        canonical = f"{stem}{number}"
        return self.names.setdefault(canonical, make_register(canonical, declared.type, declared.vector))

    def _chain(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.outer
