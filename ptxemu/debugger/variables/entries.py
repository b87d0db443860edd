"""The scopes and variables of one file's DWARF."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Concatenate, ParamSpec, TypeVar

from ptxemu.base.demangling import plain_name, signature_of
from ptxemu.base.dwarf import debug_sections
from ptxemu.base.errors import LaunchError
from ptxemu.base.forks import lazy
from ptxemu.base.source import Source
from ptxemu.debugger.variables.c_types import CNumber, CType
from ptxemu.debugger.variables.locations import FunctionFlow, Gap, InMemory, Itinerary, Location, Stay
from ptxemu.debugger.variables.type_entries import (
    RECORD_TAGS,
    Entry,
    TypeReader,
    attribute,
    name_of,
    number,
    operations,
    referred,
    tag_of,
)
from ptxemu.model.program import Function

_Given = ParamSpec("_Given")
_Found = TypeVar("_Found")


@dataclass(eq=False)
class CVariable:
    """`home` is the one place where it always is, or the way it moves. A static one outlives its scope."""

    name: str
    type: CType
    home: Location | Itinerary
    line: int = 0
    is_parameter: bool = False
    is_static: bool = False


@dataclass(eq=False)
class CScope:
    """A block, or with a `function` the whole of a function or of an inlined call. `line` is then its heading's."""

    pcs: range
    symbol: str = ""
    function: str | None = None
    line: int = 0
    variables: list[CVariable] = field(default_factory=list)
    inner: list[CScope] = field(default_factory=list)

    def around(self, pc: int) -> Iterator[CScope]:
        """Itself and those inside it that hold an instruction, outermost first."""
        if pc in self.pcs:
            yield self
            for scope in self.inner:
                yield from scope.around(pc)


def _naming_damage(
    read: Callable[Concatenate[DwarfUnit, _Given], _Found],
) -> Callable[Concatenate[DwarfUnit, _Given], _Found]:
    """For each way into a unit. pyelftools reads only when asked, and has no one class for what it finds wrong."""

    @functools.wraps(read)
    def guarded(unit: DwarfUnit, /, *arguments: _Given.args, **keywords: _Given.kwargs) -> _Found:
        try:
            return read(unit, *arguments, **keywords)
        except Exception as error:
            message = f"the DWARF of {unit.file} is damaged: {error!r}"
            raise LaunchError(message, hint="compile it again, or take `debug` out of its `.target`") from None

    return guarded


class DwarfUnit:
    """`globals` has the enumerators too. Their names include their namespaces."""

    def __init__(self, source: Source) -> None:
        self.file, self._sections, self._types = source.name, debug_sections(source), TypeReader()
        self._functions: dict[str, Entry] = {}
        self._type_entries: dict[str, Entry] = {}
        self._enumerations: list[Entry] = []
        self._global_entries: list[Entry] = []
        self._static_entries: list[Entry] = []
        self._note_all()

    @_naming_damage
    def _note_all(self) -> None:
        for unit in self._sections.info.iter_CUs() if self._sections.info else ():
            for entry in unit.iter_DIEs():
                self._note(entry, tag_of(entry))

    def _note(self, entry: Entry, tag: str) -> None:
        if tag == "subprogram" and (start := self._sections.symbol_at(attribute(entry, "low_pc", 0))):
            self._functions[start[0]] = entry
        elif tag == "variable" and _symbol_of(entry).startswith("_ZZ"):
            self._static_entries.append(entry)
        elif tag == "variable" and tag_of(entry.get_parent()) in ("compile_unit", "namespace"):
            self._global_entries.append(entry)
        elif tag in (*RECORD_TAGS, "typedef", "enumeration_type") and not attribute(entry, "declaration"):
            self._type_entries.setdefault(name_of(entry), entry)
            self._enumerations += [entry] * (tag == "enumeration_type")

    @_naming_damage
    def type_named(self, name: str) -> CType | None:
        """DWARF gives a type without its namespace."""
        entry = self._type_entries.get(name) or self._type_entries.get(name.rpartition("::")[2])
        return self._types.read(entry) if entry and name else None

    @lazy
    @_naming_damage
    def globals(self) -> dict[str, CVariable]:
        found = {}
        for type in map(self._types.read, self._enumerations):
            for name, value in type.enumerators.items() if isinstance(type, CNumber) else ():
                found[name] = CVariable(name, type, _constant(value))
        for entry in self._global_entries:
            home = self._fixed_location(entry, None)
            found[name_of(entry)] = CVariable(name_of(entry), self._types.type_of(entry), home, is_static=True)
        return found

    @lazy
    @_naming_damage
    def static_types(self) -> dict[str, CType]:
        """Of the static variables of functions, by `static_key`. They are not always told of in their scopes."""
        return {static_key(_symbol_of(each)): self._types.type_of(each) for each in self._static_entries}

    @_naming_damage
    def scope_of(self, function: Function, flow: FunctionFlow) -> CScope | None:
        starts = (label for label, pc in function.labels.items() if pc == function.pcs.start)
        entry = next((self._functions[label] for label in starts if label in self._functions), None)
        return self._scope(entry, function, flow) if entry else None

    def _scope(self, entry: Entry, function: Function, flow: FunctionFlow) -> CScope:
        scope = CScope(self._pcs(function, attribute(entry, "low_pc", 0), attribute(entry, "high_pc", 0)))
        declared = referred(entry, "abstract_origin") or entry
        if tag_of(entry) != "lexical_block":
            scope.symbol, scope.line = _symbol_of(declared), number(declared, "decl_line")
            scope.function = function_name(scope.symbol)
        for child in entry.iter_children():
            if tag_of(child) in ("lexical_block", "inlined_subroutine"):
                scope.inner.append(self._scope(child, function, flow))
            elif tag_of(child) in ("variable", "formal_parameter"):
                scope.variables.append(self._variable(child, scope, function, flow))
        # What an inlined call makes no use of, and its `__shared__` arrays, are told of only once for all calls.
        if declared is not entry:
            present = {each.name for around in _blocks_of(scope) for each in around.variables}
            missing = (each for each in _declarations(declared) if name_of(each) not in present)
            scope.variables += [self._variable(each, scope, function, flow) for each in missing]
        return scope

    def _variable(self, entry: Entry, scope: CScope, function: Function, flow: FunctionFlow) -> CVariable:
        declared = referred(entry, "abstract_origin") or entry
        home: Location | Itinerary
        if isinstance(offset := attribute(entry, "location"), int):
            stays = []
            for each in self._sections.info.location_lists().get_location_list_at_offset(offset, entry):
                pcs = self._pcs(function, each.begin_offset, each.end_offset)
                stays.append(Stay(pcs, self._location(entry, each.loc_expr, flow)))
            home = Itinerary(flow, stays, scope.pcs)
        elif not isinstance(home := self._fixed_location(entry, flow), InMemory | bytes | Gap):
            home = Itinerary(flow, [Stay(function.pcs, home)], scope.pcs)
        return CVariable(
            name_of(declared),
            self._types.type_of(declared),
            home,
            number(declared, "decl_line"),
            is_parameter=tag_of(entry) == "formal_parameter",
            is_static=attribute(declared, "MIPS_linkage_name") is not None,
        )

    def _fixed_location(self, entry: Entry, flow: FunctionFlow | None) -> Location:
        if (value := attribute(entry, "const_value")) is not None:
            return _constant(value)
        return self._location(entry, attribute(entry, "location", []), flow)

    def _location(self, entry: Entry, expression: list[int], flow: FunctionFlow | None) -> Location:
        match operations(entry, expression):
            case []:
                return Gap.OPTIMIZED_OUT
            case [("regx", [code])] if flow:
                # The number spells the register's name. One that no instruction uses has no room in the frame.
                name = code.to_bytes((code.bit_length() + 7) // 8, "big").decode(errors="replace")
                return flow.registers.get(name, Gap.NOT_LIVE)
            case [("addr", [address]), *rest] if all(step == "plus_uconst" for step, _ in rest):
                if symbol := self._sections.symbol_at(address):
                    return InMemory(symbol[0], symbol[1] + sum(amount for _, (amount,) in rest))
            case [(step, []), ("stack_value", [])] if step.startswith("lit"):
                return _constant(int(step.removeprefix("lit")))
            case [("lit0", []), ("not", []), ("stack_value", [])]:
                return _constant(-1)
            case [("constu" | "consts", [value]), ("stack_value", [])] | [("implicit_value", [value])]:
                return _constant(value)
        return Gap.UNKNOWN_LOCATION

    def _pcs(self, function: Function, low: int, high: int) -> range:
        start, stop = (self._sections.symbol_at(address) for address in (low, high))
        if not start or not stop or not {start[0], stop[0]} <= function.labels.keys():
            return range(0)
        return range(function.labels[start[0]], function.labels[stop[0]])


def static_key(symbol: str) -> str:
    """The same from either compiler, although their symbols for private names differ."""
    return str(signature_of(symbol))


def function_name(symbol: str) -> str:
    """That of a lambda would hold all the parameters of the function that it is in."""
    return re.sub(r"\(.*\)( const)?::'lambda\d*'.*", "::lambda", plain_name(symbol))


def _symbol_of(entry: Entry) -> str:
    symbol: bytes = attribute(entry, "MIPS_linkage_name") or attribute(entry, "name", b"?")
    return symbol.decode(errors="replace")


def _constant(value: Any) -> bytes:
    """An integer is made wide enough for any type, which takes the bytes that it needs."""
    return (value % (1 << 128)).to_bytes(16, "little") if isinstance(value, int) else bytes(value)


def _blocks_of(scope: CScope) -> Iterator[CScope]:
    yield scope
    for inner in scope.inner:
        if not inner.function:
            yield from _blocks_of(inner)


def _declarations(function: Entry) -> Iterator[Entry]:
    """Its parameters, and the variables of its body's own block."""
    for child in function.iter_children():
        for entry in child.iter_children() if tag_of(child) == "lexical_block" else [child]:
            if tag_of(entry) in ("variable", "formal_parameter"):
                yield entry
