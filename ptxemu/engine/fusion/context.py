"""What an instruction's function sees when it is part of a region."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from ptxemu import jit
from ptxemu.jit import U32, U64, Type, Value, when
from ptxemu.machine.hooks import HookSet
from ptxemu.machine.lanes import Lanes
from ptxemu.machine.warp import Warp
from ptxemu.model.program import Instruction, Register
from ptxemu.model.state import WARP_SIZE, Frame, Step, WarpState

Row = int | None
"""How many consecutive lanes share `%tid.y`, if that is the same in every warp of the block."""


def row_length(block: tuple[int, int, int]) -> Row:
    width, height, depth = block
    if width % WARP_SIZE == 0 or height == depth == 1:
        return WARP_SIZE
    return width if WARP_SIZE % width == 0 and (depth == 1 or width * height % WARP_SIZE == 0) else None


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
        row: Row,
        give_up: Callable[[], None] | None,
        hooks: HookSet = (),
    ) -> None:
        super().__init__(state, frame, step, mask, instruction.form, hooks)
        self._row, self._give_up = row, give_up

    @property
    def lane(self) -> Lanes:
        return jit.affine(jit.constant(0, U32), range(WARP_SIZE))

    def thread_index(self, axis: int) -> Lanes:
        whole, row = super().thread_index(axis), self._row
        if row is None:
            return whole
        first = jit.load(self.state.address_of(f"tid_{'xyz'[axis]}"), U32, invariant=True)
        if axis == 0:
            base = first if row == WARP_SIZE else jit.constant(0, U32)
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
