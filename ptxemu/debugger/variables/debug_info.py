"""All that is known of a kernel's source before it runs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ptxemu.assembler.symbols import VariableSymbol
from ptxemu.base.demangling import variable_name
from ptxemu.base.forks import lazy
from ptxemu.base.places import SourcePlace
from ptxemu.base.source_files import is_library_file
from ptxemu.debugger.variables import omissions
from ptxemu.debugger.variables.entries import CScope, CVariable, DwarfUnit, function_name, static_key
from ptxemu.debugger.variables.locations import FunctionFlow, InMemory
from ptxemu.launch.compilation import Executable
from ptxemu.launch.compile_options import CompiledSource
from ptxemu.model.program import Function, Program
from ptxemu.model.source_map import source_map
from ptxemu.model.spaces import Space
from ptxemu.observers.registers import RegisterTypes


class SourceFrame(NamedTuple):
    """One function of a backtrace. Under `-G` an inlined call is one too, and shares the rest with its caller.

    `address` is that of the registers' frame, and `depth` counts the real calls that led to it. `inlining` counts the
    inlined ones since. `scopes` start with the function's own, and are empty if there is no DWARF.
    """

    pc: int
    address: int
    depth: int
    inlining: int
    function: str
    place: SourcePlace | None
    scopes: tuple[CScope, ...]

    @property
    def is_users(self) -> bool:
        return self.place is not None and not is_library_file(self.place.file)


class DebugInfo:
    """`aliases` are other names for the kernel's parameters."""

    def __init__(self, executable: Executable, program: Program) -> None:
        self.executable, self.program, self.source_map = executable, program, source_map(program)
        self.register_types = RegisterTypes(program)
        self.aliases: dict[str, str] = {}
        self._debugged = {unit.source.name for unit in executable.assembly.units if "debug" in unit.target.options}
        self._scopes: dict[int, CScope | None] = {}
        self._frames: dict[int, list[SourceFrame]] = {}
        self._addresses: dict[int, dict[str, tuple[Space, int]]] = {}
        self._template_arguments: dict[CScope, dict[str, str]] = {}
        self._statics: dict[CScope, dict[str, str]] = {}
        self._definitions: dict[tuple[str, str], str | None] = {}
        self._declared_at: dict[CVariable, int] = {}

    @lazy
    def has_variables(self) -> bool:
        """Whether the kernel was compiled with `-G`."""
        return self.scope_of(self.program.functions[0]) is not None

    def unit_at(self, pc: int) -> DwarfUnit | None:
        source = self.program.source_at(pc)
        return source.derived(DwarfUnit) if source.name in self._debugged else None

    def scope_of(self, function: Function) -> CScope | None:
        if function.index not in self._scopes:
            unit = None if function.supplied else self.unit_at(function.pcs.start)
            flow = FunctionFlow(self.program, function)
            self._scopes[function.index] = unit.scope_of(function, flow) if unit else None
        return self._scopes[function.index]

    def frames(self, calls: Sequence[tuple[int, int]]) -> list[SourceFrame]:
        """From the pc and the frame's address of each real call. Both lists begin with the innermost."""
        return [
            frame._replace(address=address, depth=len(calls) - 1 - index)
            for index, (pc, address) in enumerate(calls)
            for frame in self.frames_at(pc)
        ]

    def frames_at(self, pc: int) -> list[SourceFrame]:
        """Those that one instruction is in, innermost first, as if its function had no caller."""
        if pc not in self._frames:
            self._frames[pc] = list(self._frames_at(pc))[::-1]
        return self._frames[pc]

    def _frames_at(self, pc: int) -> Iterator[SourceFrame]:
        function = self.program.function_at(pc)
        groups: list[tuple[CScope, ...]] = []
        for scope in whole.around(pc) if (whole := self.scope_of(function)) else ():
            groups.append((scope,) if scope.function else (*groups.pop(), scope))
        if not groups:
            yield SourceFrame(pc, 0, 0, 0, function_name(function.name), self.source_map.place_at(pc), ())
        places = self.source_map.chain_at(pc)[::-1]
        for inlining, scopes in enumerate(groups):
            place = places[inlining] if inlining < len(places) else None
            yield SourceFrame(pc, 0, 0, inlining, scopes[0].function or "", place, scopes)

    def body_start(self, function: Function) -> int:
        """Under `-G`, a function first fetches its parameters, in instructions that are charged to no column."""
        for pc in function.pcs if self.scope_of(function) else ():
            frames = self.frames_at(pc)
            if len(frames) > 1 or (frames[0].place and frames[0].place.column):
                return pc
        return function.pcs.start

    def declared_at(self, variable: CVariable, scope: CScope, frame: SourceFrame) -> int:
        """The first instruction of its scope that is not from above its declaration."""
        if variable not in self._declared_at:
            places = ((pc, self.place_in(pc, frame.inlining)) for pc in scope.pcs)
            later = (pc for pc, place in places if place and place.line >= variable.line)
            self._declared_at[variable] = scope.pcs.start if variable.is_parameter else next(later, scope.pcs.stop)
        return self._declared_at[variable]

    def place_in(self, pc: int, inlining: int) -> SourcePlace | None:
        """An instruction's place in the function that is so many inlined calls deep."""
        return next((each.place for each in self.frames_at(pc) if each.inlining == inlining), None)

    def address_of(self, symbol: str, pc: int) -> tuple[Space, int] | None:
        """Of a PTX variable or parameter, as the code at `pc` names it. A local one's counts from its call's base."""
        return self._addresses_at(pc).get(symbol)

    def statics(self, frame: SourceFrame) -> dict[str, str]:
        """The symbols of a function's `__shared__` and `static` variables, by their names."""
        if not frame.scopes:
            return {}
        if (scope := frame.scopes[0]) not in self._statics:
            symbols = (each for each in self._addresses_at(frame.pc) if is_declared_in(each, scope.symbol))
            self._statics[scope] = {variable_name(symbol): symbol for symbol in symbols}
        return self._statics[scope]

    def static_variable(self, symbol: str, pc: int) -> CVariable | None:
        """None if its type is not to be had."""
        if not (unit := self.unit_at(pc)):
            return None
        key = static_key(symbol)
        type = unit.static_types.get(key) or self.program.source_at(pc).derived(omissions.static_types).get(key)
        return CVariable(variable_name(symbol), type, InMemory(symbol), is_static=True) if type else None

    def definition_of(self, name: str, frame: SourceFrame) -> str | None:
        """The text of a constant that the DWARF lacks."""
        if not (frame.scopes and frame.place):
            return None
        file, source = frame.place.file, self.program.source_at(frame.pc)
        if (file, name) not in self._definitions:
            defines = source.options.defines if isinstance(source, CompiledSource) else ()
            self._definitions[file, name] = omissions.constant_definition(name, self.source_map.lines_of(file), defines)
        return self._definitions[file, name]

    def _addresses_at(self, pc: int) -> dict[str, tuple[Space, int]]:
        function = self.program.function_at(pc)
        if function.index not in self._addresses:
            self._addresses[function.index] = self._addresses_in(function)
        return self._addresses[function.index]

    def _addresses_in(self, function: Function) -> dict[str, tuple[Space, int]]:
        assembly, program = self.executable.assembly, self.program
        symbol = next(each for each in assembly.functions if each.name == function.name)
        shared = {each.name: each.offset for each in program.shared_variables}
        # The linker renames private namesakes.
        variables = {each.name.partition(".")[0]: each for each in assembly.variables if each.unit == symbol.unit}
        variables |= {name: x for name, x in assembly.units[symbol.unit].names.items() if isinstance(x, VariableSymbol)}
        found: dict[str, tuple[Space, int]] = {}
        for name, each in variables.items():
            if each.space in (Space.GLOBAL, Space.CONST):
                found[name] = each.space, self.executable.compilation.placement.address(each)
            elif each.space is Space.SHARED and (each.is_extern or each.name in shared):
                found[name] = each.space, shared.get(each.name, program.dynamic_shared_offset)
        for each in symbol.prototype.parameters:
            found[each.name] = Space.PARAM if symbol.is_kernel else Space.LOCAL, each.address
        return found | {each.name: (Space.LOCAL, each.offset) for each in function.local_variables}

    def template_arguments(self, frame: SourceFrame) -> dict[str, str]:
        if not (frame.scopes and frame.place):
            return {}
        if (scope := frame.scopes[0]) not in self._template_arguments:
            lines = self.source_map.lines_of(frame.place.file)
            self._template_arguments[scope] = omissions.template_arguments(frame.function, lines, scope.line)
        return self._template_arguments[scope]


def is_declared_in(variable: str, function: str) -> bool:
    """Both are symbols. A lambda has the variables of the function that it is in."""
    owner = re.match(r"_ZZ(.*)E\d+\w+$", variable)
    if not owner:
        return False
    prefix = f"_ZZ{function[2:]}E" if function.startswith("_Z") else f"_ZZ{len(function)}{function}E"
    return variable.startswith(prefix) or function.startswith(f"_ZZ{owner[1]}E")
