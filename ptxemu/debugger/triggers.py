"""Breakpoints, watches and stepping as native code, so that the launch runs at the engine's speed between stops.

A *position* is the count of steps that have run. Every stop comes just before a step, which has changed nothing yet.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

import numpy as np

from ptxemu import jit
from ptxemu.engine.observer import Observer
from ptxemu.isa.tensor.tcgen05 import shared_operands
from ptxemu.jit import BOOL, NULL, POINTER, U8, U32, U64, Field, Host, Link, Struct, Value, Variable, when
from ptxemu.machine.hooks import Access, Hooks, WatchedWarp
from ptxemu.machine.lanes import Lanes, lane_set
from ptxemu.machine.memory.unwritten import forget
from ptxemu.machine.memory.windows import window_at
from ptxemu.model.conduct import Act
from ptxemu.model.memory_model import Use
from ptxemu.model.program import Flow, Form
from ptxemu.model.spaces import Space
from ptxemu.model.state import (
    ALL_LANES,
    WARP_SIZE,
    Block,
    Callee,
    Cluster,
    Frame,
    Launch,
    ObserverSlot,
    Step,
    WarpState,
)
from ptxemu.model.tensor_memory import TensorWork
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.pages import Bytes, host_address

ANY = NEVER = U64.highest
_COMPARED_AT_ONCE = 64


class Who(NamedTuple):
    """Warps, by their cluster's index, their block's rank in it, and their index in the block."""

    cluster: int = ANY
    rank: int = ANY
    warp: int = ANY

    def covers(self, other: Who) -> bool:
        return all(ours in (ANY, theirs) for ours, theirs in zip(self, other, strict=True))


@dataclass(frozen=True)
class Trigger:
    """A reason to stop: being at one of `pcs` in at most `depth` calls, or touching `size` bytes at `address`.

    One that `follows` its warp also stops the launch when that warp ends. A `condition` has the last word at one of
    `pcs`, and is given the lanes that are there.
    """

    who: Who
    pcs: Sequence[int] = ()
    lanes: int = ALL_LANES
    depth: int = ANY
    follows: bool = False
    address: int = 0
    size: int = 0
    local_lane: int = 0
    on_reads: bool = False
    condition: Callable[[Execution, Host[WarpState], int], bool] | None = None


class TriggerRecord(Struct):
    who = Field(U64, 3)
    pcs = Field(POINTER)  # a flag for each
    lanes = Field(U32)
    depth = Field(U64)
    follows = Field(BOOL)
    address = Field(U64)
    size = Field(U64)
    local_lane = Field(U32)
    on_reads = Field(BOOL)
    has_condition = Field(BOOL)

    skip = Field(U64)  # how many hits to let pass
    hits = Field(U64)
    last_position = Field(U64)
    fired = Field(BOOL)

    due = Field(BOOL)  # it is hit at the next step, whichever that is
    old_bytes = Field(POINTER)
    compares = Field(BOOL)  # `old_bytes` were taken at the start of this step
    culprit = Field(U64, 3)
    culprit_pc = Field(U32)
    culprit_lanes = Field(U32)  # none, if asynchronous work landed


class Control(Struct):
    position = Field(U64)
    resumed_at = Field(U64)  # the position that it was stopped at, where it must not stop again
    armed = Field(POINTER)  # for each pc, whether any trigger has it
    any_due = Field(BOOL)
    watching = Field(BOOL)
    count = Field(U32)
    triggers = Link(lambda: TriggerRecord)


class Stopped(Exception):
    """Raised through native code, which can then be entered again as if it had paused."""


class _TriggerHooks(Hooks):
    slot = ObserverSlot.DEBUGGER

    @classmethod
    def block_started(cls, launch: Launch, block: Block) -> None:
        # The machine fills only the registers that the kernel could read unwritten, but a user can print any.
        with jit.for_range(block.live_warps) as index:
            forget(block.warps[index].kernel_frame.pointer + Frame.SIZE, launch.kernel.frame_bytes - Frame.SIZE)

    @classmethod
    def frame_started(cls, state: WarpState, lanes: Value, frame: Frame, callee: Callee) -> None:
        forget(frame.pointer + Frame.SIZE, callee.frame_bytes - Frame.SIZE)

    @classmethod
    def before(cls, warp: WatchedWarp) -> None:
        control = Control(cls.native_state(warp.launch))
        with when(warp.step.weight != 0):
            with when(jit.load(control.armed + warp.step.pc, BOOL) | control.any_due, unlikely=True):
                _check(control, warp.state, warp.step)
            control.position += 1
        if _may_land_work(warp.form):
            with when(control.watching, unlikely=True):
                _remember_watched(control, warp.state)

    @classmethod
    def accessed(cls, warp: WatchedWarp, access: Access) -> None:
        if access.use is not Use.LOAD and Act.ASYNC in warp.form.acts:
            return  # Nothing is written until the work lands.
        control = Control(cls.native_state(warp.launch))
        with when(control.watching, unlikely=True):
            size = access.size.to(U64) if isinstance(access.size, Value) else jit.constant(access.size, U64)
            reads, writes = (jit.constant(access.use is not other, BOOL) for other in (Use.STORE, Use.LOAD))
            _touch(control, warp.state, access.pointers, size.broadcast(WARP_SIZE), access.mask, reads, writes)

    @classmethod
    def tensor_work_issued(cls, warp: WatchedWarp, work: TensorWork) -> None:
        control = Control(cls.native_state(warp.launch))
        with when(control.watching, unlikely=True):
            _touch_tiles(control, work)

    @classmethod
    def after(cls, warp: WatchedWarp) -> None:
        control = Control(cls.native_state(warp.launch))
        if _may_land_work(warp.form):
            with when(control.watching, unlikely=True):
                _notice_landings(control, warp.state, warp.step)
        if warp.form.flow is Flow.EXIT:
            with when(warp.state.live == 0):
                _warp_ended(control, warp.state)


class Triggers(Observer):
    """It must be the launch's first observer, so that no other hears of a step that is put off."""

    hooks = _TriggerHooks

    def start(self, execution: Execution) -> int:
        self._length, self._control = len(execution.program.instructions), Control.ctype()
        self.arm([], [], 0, NEVER)
        execution.attach(self)
        return ctypes.addressof(self._control)

    def arm(self, triggers: Sequence[Trigger], skips: Sequence[int], position: int, resumed_at: int) -> None:
        """Afterwards `records` tells what became of each trigger, and `old_bytes` what it watched before its hit."""
        self.conditions = [trigger.condition for trigger in triggers]
        self.records = (TriggerRecord.ctype * len(triggers))()
        self.old_bytes: list[Bytes] = [np.zeros(trigger.size, np.uint8) for trigger in triggers]
        self._pcs = np.zeros((len(triggers), self._length), bool)
        for index, (trigger, skip) in enumerate(zip(triggers, skips, strict=True)):
            record, pcs, old = self.records[index], self._pcs[index], self.old_bytes[index]
            pcs[list(trigger.pcs)] = True
            record.who[:], record.pcs, record.old_bytes = trigger.who, host_address(pcs), host_address(old)
            record.skip, record.has_condition = min(skip, NEVER), trigger.condition is not None
            for name in "lanes", "depth", "follows", "address", "size", "local_lane", "on_reads":
                setattr(record, name, getattr(trigger, name))
        self._armed, control = np.asarray(self._pcs.any(axis=0)), self._control
        control.position, control.resumed_at, control.armed = position, resumed_at, host_address(self._armed)
        control.any_due, control.watching = False, any(trigger.size for trigger in triggers)
        control.count, control.triggers = len(triggers), ctypes.addressof(self.records)


def _may_land_work(form: Form) -> bool:
    """In memory, that is. A product lands in registers."""
    in_memory = bool(form.acts & (Act.ASYNC | Act.TRACKS)) and Act.TENSOR_CORE not in form.acts
    return in_memory or form.flow is Flow.EXIT


@jit.routine
def _check(control: Control, state: WarpState, step: Step) -> None:
    stop = Variable(jit.constant(False, BOOL))
    control.any_due = False
    with jit.for_range(control.count) as index:
        trigger = control.triggers[index]
        lanes = trigger.lanes & state.active
        is_here = jit.load(trigger.pcs + step.pc, BOOL) & _concerns(trigger, state) & (lanes != 0)
        is_new = control.position != control.resumed_at
        is_hit = Variable((trigger.due | (is_here & _within(trigger.depth, state))) & is_new)
        with when(is_hit.value & trigger.has_condition):
            is_hit.value = jit.call_python(_holds, state, index, lanes, returns=U32) != 0
        with when(is_hit.value):
            trigger.hits += 1
            trigger.last_position, trigger.fired = control.position, trigger.hits > trigger.skip
            stop.value |= trigger.fired
        trigger.due = False
    with when(stop.value):
        jit.call_python(_stop, state.cluster)


@jit.callback
def _holds(execution: Execution, state: Host[WarpState], index: int, lanes: int) -> int:
    condition = execution.attached(Triggers).conditions[index]
    return int(condition is None or condition(execution, state, lanes))


@jit.callback
def _stop(execution: Execution, cluster: Host[Cluster]) -> NoReturn:
    cluster.steps -= 1  # The scheduler has counted the step that will not run now.
    raise Stopped


@jit.routine
def _touch(
    control: Control, state: WarpState, pointers: Lanes, sizes: Lanes, mask: Value, reads: Value, writes: Value
) -> None:
    with _each_watch(control, state) as (trigger, watched):
        start, first = pointers.view(U64), watched.view(U64)
        lanes = mask & lane_set((start < first + trigger.size) & (first < start + sizes))
        with when((lanes != 0) & jit.where(trigger.on_reads, reads, writes) & ~trigger.due):
            with when(trigger.hits >= trigger.skip):
                jit.copy(trigger.old_bytes, watched, trigger.size)
            _blame(control, trigger, state, state.pc, lanes)


@jit.routine
def _touch_tiles(control: Control, work: TensorWork) -> None:
    reads, writes = jit.constant(True, BOOL), jit.constant(False, BOOL)
    for tile in work.a, work.b:
        with jit.for_range(work.block_count) as index, shared_operands.for_each_chunk(tile) as (_, _, address):
            pointers = (work.blocks[index].shared + address).broadcast(WARP_SIZE)
            sizes = tile.used_bytes.to(U64).broadcast(WARP_SIZE)
            _touch(control, work.issuer, pointers, sizes, 1 << work.lane, reads, writes)


@jit.routine
def _remember_watched(control: Control, state: WarpState) -> None:
    """Asynchronous work announces nothing when it lands, so watched memory is compared around the steps that may."""
    with _each_watch(control, state) as (trigger, watched):
        trigger.compares = ((state.copy_count | state.cluster.transfer_count) != 0) & ~trigger.on_reads & ~trigger.due
        with when(trigger.compares):
            jit.copy(trigger.old_bytes, watched, trigger.size)


@jit.routine
def _notice_landings(control: Control, state: WarpState, step: Step) -> None:
    with _each_watch(control, state) as (trigger, watched):
        with when(trigger.compares & ~trigger.due):
            changed, whole = Variable(jit.constant(False, BOOL)), trigger.size & -_COMPARED_AT_ONCE
            for start, stop, count in (0, whole, _COMPARED_AT_ONCE), (whole, trigger.size, 1):
                with jit.for_range(stop, start=start, step=count) as at:
                    old, new = jit.load(trigger.old_bytes + at, U8, count), jit.load(watched + at, U8, count)
                    changed.value |= jit.any_of(old != new)
            with when(changed.value):
                _blame(control, trigger, state, step.pc, jit.constant(0, U32))


@jit.routine
def _warp_ended(control: Control, state: WarpState) -> None:
    with jit.for_range(control.count) as index:
        trigger = control.triggers[index]
        with when(trigger.follows & _concerns(trigger, state)):
            trigger.due = control.any_due = True
            trigger.skip = 0


@contextmanager
def _each_watch(control: Control, state: WarpState) -> Iterator[tuple[TriggerRecord, Value]]:
    """The watches on memory that this warp can reach, with their host pointers."""
    with jit.for_range(control.count) as index:
        trigger = control.triggers[index]
        window = window_at(state, Space.GENERIC, trigger.address, Use.LOAD)
        with when((trigger.size != 0) & _concerns(trigger, state) & window.holds(trigger.address, trigger.size)):
            yield trigger, window.pointer(trigger.address) + trigger.local_lane * window.lane_stride


def _blame(control: Control, trigger: TriggerRecord, state: WarpState, pc: Value, lanes: Value) -> None:
    trigger.due = control.any_due = True
    trigger.culprit, trigger.culprit_pc, trigger.culprit_lanes = _who(state), pc, lanes


def _who(state: WarpState) -> Value:
    return jit.concatenate([state.cluster.index, state.block.rank.to(U64), state.index.to(U64)])


def _concerns(trigger: TriggerRecord, state: WarpState) -> Value:
    return jit.all_of((trigger.who == _who(state)) | (trigger.who == ANY))


def _within(depth: Value, state: WarpState) -> Value:
    """Whether the running path is in at most `depth` calls."""
    frame = Variable(state.frame.caller.pointer)
    with jit.for_range(jit.where(depth == ANY, 0, depth)), when(frame.value != NULL):
        frame.value = Frame(frame.value).caller.pointer
    return (depth == ANY) | (frame.value == NULL)
