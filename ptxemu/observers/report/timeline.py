"""The observer that notes which lanes ran when, for each warp of one block."""

from __future__ import annotations

import ctypes
from typing import NamedTuple

from ptxemu import jit
from ptxemu.engine.observer import Observer
from ptxemu.jit import U32, U64, Field, Link, Records, Struct, when
from ptxemu.machine.hooks import Hooks, WatchedWarp
from ptxemu.model.program import PtxLine
from ptxemu.model.state import ObserverSlot, Step, WarpState
from ptxemu.observers.steps import BlockLike, block_in, number_below
from ptxemu.runtime.execution import Execution

_STRETCHES_KEPT = 1000


class StretchRecord(Struct):
    steps = Field(U64)
    active = Field(U32)
    live = Field(U32)
    first_pc = Field(U32)
    last_pc = Field(U32)


class WarpRecord(Struct):
    count = Field(U32)
    steps_left_out = Field(U64)
    stretches = Records(StretchRecord, _STRETCHES_KEPT)


class BlockRecord(Struct):
    id = Field(U32, 3, fixed=True)
    warps = Link(lambda: WarpRecord, fixed=True)


class Stretch(NamedTuple):
    """Consecutive steps of one set of lanes. `live` are those that had not exited."""

    steps: int
    active: int
    live: int
    first_line: PtxLine
    last_line: PtxLine


class WarpHistory(NamedTuple):
    warp: int
    stretches: list[Stretch]
    steps_left_out: int


class _TimelineHooks(Hooks):
    slot = ObserverSlot.TIMELINE

    @classmethod
    def before(cls, warp: WatchedWarp) -> None:
        _note_step(BlockRecord(cls.native_state(warp.launch)), warp.state, warp.step)


class Timeline(Observer):
    """Once the launch has ended, `histories` has an entry for each warp of `block`. `warp` is the one to show first."""

    hooks = _TimelineHooks

    def __init__(self, block: BlockLike = 0, warp: int | None = None) -> None:
        self._wanted, self.warp = block, warp

    def start(self, execution: Execution) -> int:
        self.block = block_in(execution.configuration.grid, self._wanted, "report")
        number_below(execution.plan.warps_per_block, self.warp or 0, "warp", "report")
        self._warps = (WarpRecord.ctype * execution.plan.warps_per_block)()
        self._record = BlockRecord.ctype()
        self._record.id[:], self._record.warps = self.block, ctypes.addressof(self._warps)
        return ctypes.addressof(self._record)

    def finish(self, execution: Execution) -> None:
        line_at = execution.program.line_at
        self.histories: list[WarpHistory] = []
        for index, warp in enumerate(self._warps):
            stretches = [
                Stretch(each.steps, each.active, each.live, line_at(each.first_pc), line_at(each.last_pc))
                for each in warp.stretches[: warp.count]
            ]
            self.histories.append(WarpHistory(index, stretches, warp.steps_left_out))


@jit.routine
def _note_step(block: BlockRecord, state: WarpState, step: Step) -> None:
    with when((step.weight == 0) | (jit.reduce("or", state.block.id ^ block.id) != 0)):
        jit.leave()
    warp = block.warps[state.index]
    last = warp.stretches[jit.maximum(warp.count, 1) - 1]
    with when((last.active != state.active) | (last.live != state.live) | (warp.steps_left_out != 0)):
        with when(warp.count == _STRETCHES_KEPT):
            warp.steps_left_out += 1
            jit.leave()
        new = warp.stretches[warp.count]
        new.active, new.live, new.first_pc = state.active, state.live, step.pc
        warp.count += 1
    current = warp.stretches[warp.count - 1]
    current.steps += 1
    current.last_pc = step.pc
