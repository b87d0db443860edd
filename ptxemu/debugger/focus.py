"""What a stopped launch looks like from one lane of one warp, in one of its calls."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ptxemu.base.errors import LaunchError, did_you_mean
from ptxemu.base.options import whole_number
from ptxemu.debugger import matrices, places, tensor_memory, warps
from ptxemu.debugger.expressions.evaluation import Evaluation, parse_one
from ptxemu.debugger.expressions.values import Addressed, CValue
from ptxemu.debugger.expressions.vantage import WITHOUT_G, Vantage
from ptxemu.debugger.variables.c_types import CArray, CNumber, CPointer
from ptxemu.debugger.variables.debug_info import DebugInfo, SourceFrame
from ptxemu.debugger.variables.entries import CVariable
from ptxemu.debugger.variables.locations import Gap
from ptxemu.debugger.warps import Path, WarpView
from ptxemu.isa.dtypes import dtype_of
from ptxemu.isa.tensor.tcgen05.elements import variant_of
from ptxemu.isa.types import TYPES, PtxType
from ptxemu.jit import BOOL
from ptxemu.model.conduct import Act
from ptxemu.model.memory_model import Use
from ptxemu.model.spaces import LOCAL_SLOT, SHARED_SLOT, SLOT_BITS, Space
from ptxemu.observers.registers import element_of, lane_values
from ptxemu.runtime.advice import worded
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.faults import lanes_in
from ptxemu.runtime.thread_memory import ThreadMemory
from ptxemu.runtime.whereabouts import describe_address, describe_allocated


class Held(NamedTuple):
    """A register's values. Only those of `lanes` mean anything."""

    name: str
    type: PtxType
    values: NDArray[Any]
    lanes: int


def type_named(name: str) -> PtxType:
    whole_bytes = {each: type for each, type in TYPES.items() if 8 <= type.bits <= 64}
    if (type := whole_bytes.get(name.removeprefix("."))) is None:
        raise LaunchError(f"values cannot be shown as `{name}`", hint=did_you_mean(name, whole_bytes))
    return type


def element_dtype(type_name: str) -> np.dtype[Any]:
    """That of a pair is that of its halves."""
    return dtype_of(element_of(type_named(type_name)))


class Focus:
    """`view` is None once the launch has finished. `level` counts `frames` outwards, from 0 for the innermost."""

    def __init__(self, info: DebugInfo, execution: Execution, view: WarpView | None, lane: int | None) -> None:
        self._info, self._execution, self._types = info, execution, info.register_types
        self.view, self.level = view, 0
        alive = lanes_in(view.state.live) if view else []
        first = lanes_in(view.paths()[0].lanes)[0] if view and alive else 0
        self.lane = lane if lane in alive else first

    @property
    def is_running(self) -> bool:
        """Whether there is a warp, and it has not exited."""
        return bool(self.view and self.view.state.live)

    @property
    def warp(self) -> WarpView:
        if not self.view:
            raise LaunchError("the launch has finished, so no warp is running", hint="`reverse-step` goes back into it")
        self.view.calls(self.lane)  # This refuses a warp that has exited.
        return self.view

    @property
    def path(self) -> Path:
        return next(path for path in self.warp.paths() if (path.lanes >> self.lane) & 1)

    @property
    def calls(self) -> list[tuple[int, int]]:
        return self.warp.calls(self.lane)

    @property
    def frames(self) -> list[SourceFrame]:
        return self._info.frames(self.calls)

    @property
    def source_frame(self) -> SourceFrame:
        return self.frames[self.level]

    @property
    def depth(self) -> int:
        """How many real calls deep the selected frame is."""
        return self.source_frame.depth if self.view else 0

    @property
    def pc(self) -> int:
        return self.source_frame.pc

    @property
    def frame(self) -> int:
        """The address of the registers."""
        return self.source_frame.address

    @property
    def vantage(self) -> Vantage:
        """That of the selected lane's path. Where no lane is running, it is the kernel's heading."""
        if not self.is_running:
            return Vantage(self._info, self._execution, self._info.frames_at(0)[-1], lanes=1 << self.lane)
        vantage = Vantage(self._info, self._execution, self.source_frame, self.view, self.path.lanes)
        vantage.callers = self.frames
        return vantage

    def variables(self) -> dict[str, CVariable]:
        if not self.source_frame.scopes:
            hint = "select a caller with `frame N`" if self._info.has_variables else WITHOUT_G
            raise LaunchError(f"the variables of `{self.source_frame.function}` are not known", hint=hint)
        return self.vantage.variables() | self.vantage.statics()

    def evaluate(self, text: str) -> CValue:
        return Evaluation(vantage := self.vantage, parse_one(vantage, text)).value()

    def registers(self, name: str, type_name: str | None = None) -> list[Held]:
        """One register, or the elements of a vector."""
        warp, wanted = self.warp, type_named(type_name) if type_name else None
        if (special := warp.special_registers().get("%" + name.removeprefix("%"))) is not None:
            return [Held(name, TYPES["u32"], special, warp.state.live)]
        found = []
        for register in warps.registers_named(self._execution, self.pc, name):
            type = wanted or warps.type_at(self._execution, self._types, self.pc, register)
            if register.type is not BOOL and type.bits > register.type.bits:
                raise LaunchError(f"`{register.name}` is {register.type.bits} bits wide, so it is not a `.{type}`")
            values = lane_values(warps.register_bytes(self.frame, register), register, type)
            found.append(Held(register.name, type, values, warp.lanes_using(self.frame)))
        return found

    def results_of(self, pc: int, frame: int, lanes: int) -> list[Held]:
        """What the instruction that `lanes` have just run wrote, if they are still in its call and did not wait."""
        instruction, state = self._execution.program.instructions[pc], self.warp.state
        if Act.ASYNC in instruction.form.acts or frame != self.frame:
            return []
        lanes &= sum(path.lanes for path in self.warp.paths() if path.pc != pc) & state.live
        return [
            Held(register.name, type, lane_values(warps.register_bytes(frame, register), register, type), lanes)
            for register, type in self._types.written_by(instruction).items()
            if lanes and register.name
        ]

    def memory(
        self, where: str, dtype: DTypeLike | None = None, count: int | None = None, *, most: int | None = None
    ) -> tuple[int, NDArray[Any]]:
        """An address and a copy of what is there. With no `count`: all that a name holds or one element, or `most`."""
        wanted = element_dtype(dtype) if isinstance(dtype, str) else None if dtype is None else np.dtype(dtype)
        count = None if count is None else whole_number("count", count, 1)
        if tensor_memory.is_tensor_address(where):
            address, element = tensor_memory.find_cell(where, self._address_in), wanted or np.dtype(np.uint32)
            return address, tensor_memory.read_cells(self.warp, address, element, count, most or 1)
        address, element, size, *_ = self._find_memory(where, wanted)
        execution, is_private = self._execution, (address >> SLOT_BITS) in (SHARED_SLOT, LOCAL_SLOT)
        memory = ThreadMemory(execution, self.warp.state, self.lane) if is_private else execution.memory
        rest = memory.bytes_from(address)
        if count is None:
            size = (len(rest) if most else 0) if size is None else size
            whole = max(size // element.itemsize, 1)
            count = min(whole, most or whole)
        if len(rest) < (needed := count * element.itemsize):
            if is_private:
                place = describe_address(execution, self.warp.state, Space.GENERIC, address, needed)
            else:
                place = describe_allocated(execution.memory, Space.GENERIC, address, needed, Use.LOAD)
            message = f"cannot read {needed} bytes at {address:#x}, {place.text}"
            raise LaunchError(message, hint=worded(place.hint, execution.program))
        return address, rest[:needed].copy().view(element)

    def matrices(self, which: str | None, type_name: str | None = None) -> list[matrices.ShownMatrix]:
        is_letter, program = not which or which.upper() in ("A", "B", "C", "D"), self._execution.program
        type = type_named(type_name) if type_name else None
        if is_letter and any(variant_of(each.form) for each in program.instructions):
            return matrices.in_memory(self.warp, self.pc, self.frame, self.lane, which and which.upper(), type)
        wanted = which and (which.upper() if is_letter else warps.registers_named(self._execution, self.pc, which)[0])
        fragments = matrices.find_fragments(program, self.pc, wanted)
        return [matrices.shown(self.warp, self.frame, fragment, type) for fragment in fragments]

    def _find_memory(self, where: str, dtype: np.dtype[Any] | None) -> places.Place:
        """`+BYTES` at the end counts bytes, even after a C expression."""
        vantage, (text, moved) = self.vantage, places.without_offset(where)
        base = places.base_of(text) or ""
        is_of_ptx = base.startswith("%") or base[:1].isdigit() or base in vantage.places or self.has_register(base)
        if base and is_of_ptx and vantage.variable(base) is None:
            return places.find_memory(where, vantage.places, self._address_in, dtype)
        place = self._place_of(text)
        place = place._replace(dtype=dtype or place.dtype)
        return places.Place(place.address + moved, place.dtype) if moved else place

    def _place_of(self, text: str) -> places.Place:
        """A pointer stands for what it points to: all the rest of an argument's array, or else one element."""
        vantage, value = self.vantage, self.evaluate(text)
        if isinstance(value.type, CPointer):
            pointer, type = vantage.read(value).scalars(), value.type.target
            value = Addressed(type, pointer.numbers, pointer.gaps)
            whole = vantage.places.get(text)
            is_whole = whole is not None and whole.address == value.addresses[self.lane]
            size = whole.size if whole and is_whole else type.size or None
        else:
            type, size = value.type, value.type.size
        if not isinstance(value, Addressed):
            raise LaunchError(f"`{text}` is not in memory", hint="`print` shows it, and `break ... if` can wait for it")
        if gap := value.gaps[self.lane]:
            raise LaunchError(f"`{text}` is {Gap(gap)} in lane {self.lane}")
        while isinstance(type, CArray):
            type = type.element
        place = places.Place(int(value.addresses[self.lane]), size=size)
        if isinstance(type, CNumber):
            return place._replace(dtype=type.dtype)
        return place._replace(dtype=np.dtype(np.uint8)) if (size or 0) % place.dtype.itemsize else place

    def has_register(self, name: str) -> bool:
        registers = self._info.program.function_at(self.pc).registers if self.is_running else []
        return any({name, f"%{name}"} & {each.name, each.name.partition(".")[0]} for each in registers)

    def _address_in(self, name: str) -> tuple[int, int]:
        register = warps.registers_named(self._execution, self.pc, name)[0]
        if register.type.bits < 32:
            raise LaunchError(f"`{register.name}` is too narrow to hold an address")
        values = np.frombuffer(warps.register_bytes(self.frame, register), f"u{register.type.size}")
        return int(values[self.lane]), register.type.size
