"""What an instruction's function sees when it is part of a region."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ptxemu import jit
from ptxemu.jit import U32, U64, Type, Value, when
from ptxemu.machine.hooks import HookSet
from ptxemu.machine.known_locals import KnownLocals
from ptxemu.machine.lanes import Lanes
from ptxemu.machine.warp import Warp
from ptxemu.model.program import Function, Instruction, Program, Register
from ptxemu.model.state import WARP_SIZE, Frame, Shape, Step, WarpState


class Formation(NamedTuple):
    block: Shape
    cluster: Shape


class Premises(NamedTuple):
    """What is certain in one call of a function. `base` is the local address of its variables, if that is known."""

    program: Program
    function: Function
    formation: Formation
    interleaves_locals: bool
    base: int | None

    def known_locals(self, values: Mapping[int, Lanes]) -> KnownLocals | None:
        if not self.interleaves_locals:
            return None
        return KnownLocals(self.program.local_bytes, self.program.derived(_has_local_variables), values)

    def of_callee(self, callee: Function) -> Premises:
        return self._replace(function=callee, base=None if self.base is None else self.base + self.function.local_bytes)


def _has_local_variables(program: Program) -> bool:
    return any(function.local_variables for function in program.functions)


class FusedWarp(Warp):
    """`give_up` emits the way out to the instruction's plain handler. Without one, rare cases stay in line."""

    is_fused = True

    def __init__(
        self,
        state: WarpState,
        frame: Frame,
        step: Step,
        mask: Value,
        instruction: Instruction,
        premises: Premises,
        give_up: Callable[[], None] | None = None,
        hooks: HookSet = (),
    ) -> None:
        super().__init__(state, frame, step, mask, instruction.form, hooks)
        self._premises, self._give_up, self.may_guess = premises, give_up, give_up is not None

    @property
    def lane(self) -> Lanes:
        return jit.affine(jit.constant(0, U32), range(WARP_SIZE))

    @property
    def locals_base(self) -> Lanes:
        premises = self._premises
        if not premises.interleaves_locals:
            return super().locals_base
        if premises.base is not None:
            return jit.constant(premises.base, U32)
        return jit.load(self.frame.address_of("locals"), U32) & -premises.program.stack_alignment

    @property
    def stack_top(self) -> Lanes:
        premises = self._premises
        return self.locals_base + premises.function.local_bytes if premises.interleaves_locals else super().stack_top

    @property
    def block_rank(self) -> Value:
        return jit.constant(0, U32) if self._premises.formation.cluster == (1, 1, 1) else super().block_rank

    def block_size(self, axis: int) -> Value:
        return jit.constant(self._premises.formation.block[axis], U32)

    def thread_index(self, axis: int) -> Lanes:
        block = self._premises.formation.block
        if block[axis] == 1:
            return jit.constant(0, U32)
        if (row := _row_length(block)) is None:
            return super().thread_index(axis)
        first = jit.load(self.state.address_of(f"tid_{'xyz'[axis]}"), U32, invariant=True)
        if axis == 0:
            base = first if block[0] > WARP_SIZE else jit.constant(0, U32)
            return jit.affine(base, (lane % row for lane in range(WARP_SIZE)), row.bit_length() - 1)
        if axis == 1:
            return jit.affine(first, (lane // row for lane in range(WARP_SIZE)), (WARP_SIZE // row).bit_length() - 1)
        return first

    @contextmanager
    def rarely(self, condition: Value) -> Iterator[None]:
        with when(condition, unlikely=True):
            if self._give_up:
                self._give_up()
            yield


def _row_length(block: Shape) -> int | None:
    """How many consecutive lanes share `%tid.y`, if that is the same in every warp of the block."""
    width, height, depth = block
    if width % WARP_SIZE == 0 or height == depth == 1:
        return WARP_SIZE
    return width if WARP_SIZE % width == 0 and (depth == 1 or width * height % WARP_SIZE == 0) else None


class HeldOperands:
    """Operands as a region has them: registers are values in hand, and numbers are constants."""

    def __init__(self, instruction: Instruction, values: Mapping[Register, Lanes]) -> None:
        self._operands, self._values = instruction.operands, values
        self.results: dict[Register, Lanes] = {}

    def register(self, index: int, type: Type) -> Lanes:
        register = self._operands[index].register
        assert register
        return self._values[register]

    def number(self, index: int) -> Value:
        return jit.constant(self._operands[index].number, U64)

    def write(self, results: Sequence[tuple[int, Lanes]]) -> None:
        self.results = {register: value for index, value in results if (register := self._operands[index].register)}
