"""What each name means to some lanes, in one of their calls, and what those lanes can read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ptxemu.base.data_model import as_on_linux
from ptxemu.base.errors import LaunchError, did_you_mean
from ptxemu.base.forks import lazy
from ptxemu.debugger import places, warps
from ptxemu.debugger.expressions import values
from ptxemu.debugger.expressions.values import Addressed, Copied, CValue, Scalars, gaps_where, no_gaps
from ptxemu.debugger.variables import c_types
from ptxemu.debugger.variables.c_types import CArray, CMember, CPointer, CRecord, CType, array_of, number_type
from ptxemu.debugger.variables.debug_info import DebugInfo, SourceFrame
from ptxemu.debugger.variables.entries import CVariable
from ptxemu.debugger.variables.locations import Gap, InMemory, Itinerary, Location
from ptxemu.debugger.warps import WarpView
from ptxemu.jit import BOOL
from ptxemu.model.program import Register
from ptxemu.model.spaces import LOCAL_SLOT, SHARED_SLOT, SLOT_BITS, Space, to_generic
from ptxemu.model.state import WARP_SIZE, Frame
from ptxemu.observers.registers import lane_values
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.faults import lanes_in
from ptxemu.runtime.thread_memory import ThreadMemory

WITHOUT_G = "C++ variables are known only if the kernel is compiled with `-G` (`debug=True` in Python)"
_INDEX = c_types.vector_of("uint3", number_type(np.uint32), 3)
_INDICES = {"threadIdx": "%tid", "blockIdx": "%ctaid", "blockDim": "%ntid", "gridDim": "%nctaid"}
_CONSTANTS = {
    "true": (True, bool), "false": (False, bool), "nullptr": (0, np.uint64), "NULL": (0, np.uint64),
    "warpSize": (WARP_SIZE, np.int32), "INFINITY": (np.inf, np.float32), "NAN": (np.nan, np.float32),
}  # fmt: skip


class Vantage:
    """With no `warp`, names still have their meanings, but only global and constant memory can be read."""

    def __init__(
        self, info: DebugInfo, execution: Execution, frame: SourceFrame, warp: WarpView | None = None, lanes: int = 1
    ) -> None:
        self._info, self._execution, self._frame, self._warp = info, execution, frame, warp
        self.lanes = lanes_in(lanes)
        self.callers: Sequence[SourceFrame] = ()
        """All the frames of the backtrace, for a hint."""

    # Names

    def variables(self) -> dict[str, CVariable]:
        """The function's own that have been declared, in that order. An inner one hides its namesake."""
        declared = [variable for variable, pc in self._declarations.items() if pc <= self._frame.pc]
        return {each.name: each for each in sorted(declared, key=lambda each: (not each.is_parameter, each.line))}

    def statics(self) -> dict[str, CVariable]:
        """Those of the function's `__shared__` and `static` variables that are not among `variables`."""
        found = (self._static(name) for name in self._info.statics(self._frame) if name not in self.variables())
        return {each.name: each for each in found if each}

    def variable(self, name: str) -> CValue | None:
        """What the DWARF knows by a name, in C++'s order of look-up. A lambda's captures are members of its `this`."""
        own = self.variables()
        if name in own:
            return self.value_of(own[name])
        this = own["this"].type if "this" in own else None
        fields = this.target.fields() if isinstance(this, CPointer) and isinstance(this.target, CRecord) else {}
        if name in fields:
            return self.member(self._pointed_to(self.value_of(own["this"])), fields[name])
        if name in self._info.statics(self._frame):
            return self.value_of(found) if (found := self._static(name)) else None
        if found := self._global(name):
            return self.value_of(found)
        later = (each for each in self._declarations if each.name == name)
        return next((self.value_of(each) for each in later), None)

    def find(self, name: str) -> CValue | None:
        """A variable, or else what CUDA or the PTX has by that name."""
        if found := self.variable(name):
            return found
        if name in _INDICES:
            return self.register(_INDICES[name])
        if name in _CONSTANTS:
            return Scalars.of(*_CONSTANTS[name]).copied()
        if place := self.places.get(name):
            element = number_type(place.dtype) if place.is_typed else c_types.VOID
            is_one = place.size == element.size and not place.is_argument
            type = element if is_one else array_of(element, (place.size or 0) // (element.size or 1))
            return Addressed(type, np.full(WARP_SIZE, place.address, np.uint64), no_gaps())
        # A compiler's `%r1` must not pass for a variable `r1` of the source.
        spellings = {name} if self._frame.place and self._info.source_map.leads else {name, f"%{name}"}
        registers = self._info.program.function_at(self._frame.pc).registers
        return self.register(name) if any(each.name.partition(".")[0] in spellings for each in registers) else None

    def register(self, name: str) -> CValue:
        """It has the type that the PTX gives it."""
        if name in _INDICES.values() or name == "%laneid":
            return self._thread_register(name)
        registers = warps.registers_named(self._execution, self._frame.pc, name)
        parts = [self._in_register(each, self._type_of(each)) for each in registers]
        if len(parts) == 1:
            return parts[0]
        type = c_types.vector_of(name, parts[0].type, len(parts))
        return Copied(type, np.hstack([each.data for each in parts]), np.hstack([each.gaps for each in parts]))

    def is_type(self, name: str) -> bool:
        return self.type_named([name]) is not None and name not in self.variables() and name not in self.places

    def type_named(self, words: Sequence[str]) -> CType | None:
        if len(words) == 1:
            words = self.template_arguments().get(words[0], words[0]).split()
        unit = self._info.unit_at(self._frame.pc)
        plain = as_on_linux(" ".join(words), self._execution.program.source_at(self._frame.pc))
        return (unit and unit.type_named("".join(words))) or c_types.builtin_type(plain.split())

    def template_arguments(self) -> dict[str, str]:
        """A lambda has those of the function that it is in."""
        owner = self._frame.function.removesuffix("::lambda")
        return self._info.template_arguments(next((x for x in self.callers if x.function == owner), self._frame))

    def definition_of(self, name: str) -> str | None:
        """The text of a template's argument, a macro or a constant."""
        return self.template_arguments().get(name) or self._info.definition_of(name, self._frame)

    def names(self) -> Iterator[str]:
        """Those that a user might want."""
        unit = self._info.unit_at(self._frame.pc)
        yield from (*self.variables(), *self.template_arguments(), *(unit.globals if unit else ()), *_INDICES)
        yield from self.places

    def unknown(self, name: str) -> LaunchError:
        """The error for a name that means nothing here."""
        hint = did_you_mean(name, self.names())
        for level, frame in reversed(list(enumerate(self.callers))):
            if any(each.name == name for scope in frame.scopes for each in scope.variables):
                hint = f"`{frame.function}` has one; select it with `frame {level}`"
        if self._frame.scopes:
            hint = hint or "`info locals` lists what is"
            return LaunchError(f"nothing named `{name}` is in scope in `{self._frame.function}`", hint=hint)
        sources = [each.written.name for each in self._info.program.sources]
        sources += self._info.program.functions[0].files.values()
        if not self._info.has_variables and any(each.endswith((".cu", ".cuh")) for each in sources):
            hint = f"{hint} {WITHOUT_G}" if hint else WITHOUT_G
        return LaunchError(f"nothing is named `{name}`", hint=hint)

    @lazy
    def places(self) -> dict[str, places.Place]:
        """All that names memory in the PTX."""
        return places.memory_names(self._info, self._execution, self._warp, self._frame.pc, self._frame.address)

    @lazy
    def _declarations(self) -> dict[CVariable, int]:
        frame = self._frame
        pairs = ((scope, variable) for scope in frame.scopes for variable in scope.variables if variable.name)
        return {variable: self._info.declared_at(variable, scope, frame) for scope, variable in pairs}

    def _thread_register(self, name: str) -> Copied:
        type, axes = (number_type(np.uint32), [""]) if name == "%laneid" else (_INDEX, [".x", ".y", ".z"])
        if not self._warp:
            return Copied.missing(type, Gap.NOT_LIVE)
        special = self._warp.special_registers()
        data = np.stack([special[name + axis] for axis in axes], axis=1).view(np.uint8)
        return Copied(type, data, np.zeros_like(data))

    def _static(self, name: str) -> CVariable | None:
        return self._info.static_variable(self._info.statics(self._frame)[name], self._frame.pc)

    def _global(self, name: str) -> CVariable | None:
        """The function's own namespaces are searched first. Others may be left out if that leaves no doubt."""
        if not (unit := self._info.unit_at(self._frame.pc)):
            return None
        path = [] if name.startswith("::") else self._frame.function.split("::")[:-1]
        name = name.removeprefix("::")
        for depth in reversed(range(len(path) + 1)):
            if found := unit.globals.get("::".join([*path[:depth], name])):
                return found
        if len(alike := [each for each in unit.globals if each.endswith(f"::{name}")]) > 1:
            raise LaunchError(f"`{name}` could be {' or '.join(alike)}")
        return unit.globals[alike[0]] if alike else None

    # Values

    def value_of(self, variable: CVariable) -> CValue:
        """A reference is followed."""
        found = [self._at(location, variable.type) for location in self._locations(variable)]
        value = found[0] if len(found) == 1 else _agreed([self.read(each) for each in found])
        if isinstance(type := value.type, CArray) and not type.count and isinstance(value, Addressed):
            # That is `extern __shared__`, and has the size that the launch gave.
            count = self._execution.configuration.dynamic_shared_bytes // (type.element.size or 1)
            value = replace(value, type=array_of(type.element, count))
        return self._followed(value)

    def member(self, value: CValue, member: CMember) -> CValue:
        if isinstance(value, Addressed) and not member.bits:
            return self._followed(value.part(member.type, member.offset))
        return self._followed(self.read(value).member(member))

    def read(self, value: CValue) -> Copied:
        if isinstance(value, Copied):
            return value
        size = values.checked_size(value.type)
        data, gaps = np.zeros((WARP_SIZE, size), np.uint8), np.zeros((WARP_SIZE, size), np.uint8)
        readers: dict[int, list[int]] = {}
        for lane in self.lanes:
            # One local address is a different place to each lane.
            address = int(value.addresses[lane])
            readers.setdefault(~lane if (address >> SLOT_BITS) == LOCAL_SLOT else address, []).append(lane)
        for lanes in readers.values():
            data[lanes], gaps[lanes] = self._bytes_at(int(value.addresses[lanes[0]]), size, lanes[0])
        return Copied(value.type, data, np.maximum(gaps, value.gaps[:, None]))

    def _locations(self, variable: CVariable) -> frozenset[Location]:
        frame, home, function = self._frame, variable.home, self._info.program.functions[0]
        if variable.is_parameter and not frame.inlining and frame.pc in range(self._info.body_start(function)):
            # The kernel has yet to fetch its parameters.
            formals = self._info.executable.function.prototype.parameters
            parameters = [each for each in frame.scopes[0].variables if each.is_parameter]
            if len(parameters) == len(formals):
                return frozenset([InMemory(formals[parameters.index(variable)].name)])
        if isinstance(home, Itinerary):
            return home.at(frame.pc)
        # Local memory still holds what an earlier round of a loop left in the variable.
        start = self._declarations.get(variable, -1)
        is_starting = frame.pc == start and frame.place is not None and frame.place.line == variable.line
        is_early = frame.pc < start or (is_starting and isinstance(home, InMemory))
        if is_early and not (variable.is_static or variable.is_parameter):
            return frozenset([Gap.NOT_YET_WRITTEN])
        return frozenset([home])

    def _at(self, location: Location, type: CType) -> CValue:
        if isinstance(location, Register):
            return self._in_register(location, type)
        if isinstance(location, bytes) and len(location) >= type.size:
            data = np.tile(np.frombuffer(location[: type.size], np.uint8), (WARP_SIZE, 1))
            return Copied(type, data, np.zeros_like(data))
        if isinstance(location, InMemory):
            if (addresses := self._addresses_of(location.symbol)) is None:
                return Addressed(type, np.zeros(WARP_SIZE, np.uint64), np.full(WARP_SIZE, Gap.OPTIMIZED_OUT, np.uint8))
            return Addressed(type, addresses + np.uint64(location.offset), no_gaps())
        return Copied.missing(type, location if isinstance(location, Gap) else Gap.UNKNOWN_LOCATION)

    def _addresses_of(self, symbol: str) -> NDArray[np.uint64] | None:
        """None for a variable that nothing uses, which has no room."""
        found = self._info.address_of(symbol, self._frame.pc)
        if found is None:
            return None
        space, offset = found
        bases = np.full(WARP_SIZE, to_generic(space, offset), np.uint64)
        if self._warp and space is Space.SHARED:
            return bases + np.uint64(self._warp.shared_base)
        if self._warp and space is Space.LOCAL and self._frame.address != self._warp.state.kernel_frame:
            return bases + np.array(Frame.host(self._frame.address).locals[:], np.uint64)
        return bases

    def _in_register(self, register: Register, type: CType) -> Copied:
        if not self._warp:
            return Copied.missing(type, Gap.NOT_LIVE)
        raw = np.frombuffer(warps.register_bytes(self._frame.address, register), np.uint8)
        data = (np.unpackbits(raw, bitorder="little") if register.type is BOOL else raw).reshape(WARP_SIZE, -1)
        if data.shape[1] < type.size:
            return Copied.missing(type, Gap.UNKNOWN_LOCATION)
        is_unwritten = values.unwritten_bytes(data)
        if data.shape[1] > type.size:  # What is narrower than its register is extended, and so is never the pattern.
            is_unwritten |= values.unwritten_bytes(np.tile(data, 2))[:, :1]
        gaps = gaps_where(is_unwritten, Gap.NOT_YET_WRITTEN)
        return Copied(type, data[:, : type.size], gaps[:, : type.size], register)

    def _type_of(self, register: Register) -> CType:
        type = warps.type_at(self._execution, self._info.register_types, self._frame.pc, register)
        sample = lane_values(bytes(register.frame_bytes), register, type)
        return number_type(sample.dtype) if sample.ndim == 1 else number_type(f"u{register.type.size}")

    def _bytes_at(self, address: int, size: int, lane: int) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
        """Whole words are read, to tell what was never written."""
        data, gaps = np.zeros(size, np.uint8), np.full(size, Gap.OUT_OF_BOUNDS, np.uint8)
        if not self._warp and (address >> SLOT_BITS) in (SHARED_SLOT, LOCAL_SLOT):
            return data, np.full(size, Gap.NOT_LIVE, np.uint8)
        memory = ThreadMemory(self._execution, self._warp.state, lane) if self._warp else self._execution.memory
        held, lead = memory.bytes_from(address)[:size], address % 4
        data[: len(held)], gaps[: len(held)] = held, Gap.NONE
        words = memory.bytes_from(address - lead)[: (lead + size + 3) // 4 * 4]
        gaps[np.flatnonzero(values.unwritten_bytes(words)[lead : lead + size])] = Gap.NOT_YET_WRITTEN
        return data, gaps

    def _followed(self, value: CValue) -> CValue:
        return self._pointed_to(value) if isinstance(value.type, CPointer) and value.type.is_reference else value

    def _pointed_to(self, value: CValue) -> Addressed:
        assert isinstance(value.type, CPointer)
        pointer = self.read(value).scalars()
        return Addressed(value.type.target, pointer.numbers, pointer.gaps)


def _agreed(candidates: Sequence[Copied]) -> Copied:
    """Where it does not matter which way a lane came, the value is known."""
    first = candidates[0]
    differs = np.any([(each.data != first.data) | (each.gaps != first.gaps) for each in candidates], axis=(0, 2))
    return Copied(first.type, first.data, np.maximum(first.gaps, gaps_where(differs, Gap.NOT_LIVE)[:, None]))
