"""The observer that notes exactly which bytes of global memory a launch touches, how, and by which instruction.

Native code only logs runs of bytes. Python sorts the log whenever it is full.
"""

from __future__ import annotations

import ctypes
import enum
from collections import defaultdict

import numpy as np

from ptxemu import jit
from ptxemu.base.byte_runs import ByteMap, ByteRuns
from ptxemu.engine.observer import Observer
from ptxemu.jit import BOOL, POINTER, U32, U64, Field, Link, Records, Struct, Value, when
from ptxemu.machine.asynchronous import boxes
from ptxemu.machine.hooks import Access, Hooks, WatchedWarp
from ptxemu.machine.lanes import LANE, Lanes, lane_set
from ptxemu.machine.memory.windows import region_of
from ptxemu.model.conduct import Act
from ptxemu.model.memory_model import Ordering, Use
from ptxemu.model.spaces import FIRST_GLOBAL_SLOT, SLOT_BITS, Space
from ptxemu.model.state import WARP_SIZE, Block, Box, Cluster, Launch, ObserverSlot, WarpState
from ptxemu.runtime.execution import Execution

_CAPACITY = 1 << 17
_RECENT_BITS = 12
_CONTACT_BITS = 3
_CONTACT_MASK = (1 << _CONTACT_BITS) - 1


class Contact(enum.IntFlag):
    """How bytes are touched. With neither flag it is a plain read."""

    READS = 0
    WRITES = 1
    STRONG = 2  # atomic or volatile, at a scope that holds other grids
    EARLY = 4  # in a dependent launch, before `griddepcontrol.wait`


class Habit(enum.IntFlag):
    """What a launch has been seen to do."""

    NONE = 0
    RELEASES = enum.auto()  # it orders its accesses before a strong write, for other grids
    LISTENS = enum.auto()  # it reads strongly, or uses an atomic's result
    ADDRESSES_HOST = enum.auto()  # it has a fence or an access at `sys` scope, other than a relaxed atomic
    SHARES_ATOMICS = enum.auto()  # it has an atomic at `sys` scope
    ADMITS = enum.auto()  # it lets a dependent launch start
    ADMITS_EARLY = enum.auto()  # it does so before it has itself waited
    AWAITS = enum.auto()  # it runs `griddepcontrol.wait`


class _Entry(Struct):
    start = Field(U64)
    stop = Field(U64)
    label = Field(U64)  # the pc, and below it the `Contact`


class _Log(Struct):
    entries = Link(lambda: _Entry, fixed=True)
    count = Field(U32)
    habits = Field(U32)
    store_widths = Field(U32)  # each is a power of two, so they are or-ed together
    is_dependent = Field(BOOL)
    recent = Records(_Entry, 1 << _RECENT_BITS)  # by a hash, to keep most repeats out of the log


class _ContactHooks(Hooks):
    slot = ObserverSlot.CONTACTS

    @classmethod
    def block_started(cls, launch: Launch, block: Block) -> None:
        with jit.for_range(block.live_warps) as index:
            _set_early(block.warps[index], _log_of(launch).is_dependent)

    @classmethod
    def before(cls, warp: WatchedWarp) -> None:
        form, log = warp.form, _log_of(warp.launch)
        if Act.AWAITS_GRID in form.acts:
            with when(warp.mask != 0):
                _set_early(warp.state, jit.constant(False, BOOL))
                log.habits |= int(Habit.AWAITS)
        if Act.ADMITS_GRID in form.acts:
            with when(warp.mask != 0):
                log.habits |= int(Habit.ADMITS) | (_is_early(warp.state).to(U32) * int(Habit.ADMITS_EARLY))
        if form.fence and form.fence.proxy is None and form.fence.ordering.scope in ("gpu", "sys"):
            with when(warp.mask != 0):
                log.habits |= int(Habit.RELEASES | (Habit.ADDRESSES_HOST * (form.fence.ordering.scope == "sys")))

    @classmethod
    def accessed(cls, warp: WatchedWarp, access: Access) -> None:
        space, log = access.address.space, _log_of(warp.launch)
        if access.ordering.semantics != "weak" and access.use is not Use.STORE:
            _learn_from_cluster(warp.cluster, warp.state)
        if space not in (Space.GLOBAL, Space.GENERIC, Space.CONST):
            return
        starts = access.address.value.to(U64).broadcast(WARP_SIZE)
        starts = starts + warp.launch.const_base if space is Space.CONST else starts
        size = access.size.to(U64) if isinstance(access.size, Value) else jit.constant(access.size, U64)
        lanes = access.mask & lane_set((starts >> SLOT_BITS) >= FIRST_GLOBAL_SLOT)
        contact = _contact_of(access.use, access.ordering)
        with when(lanes != 0):
            if Contact.STRONG in contact:
                log.habits |= int(_habits_of(access.use, access.ordering, has_result=bool(warp.form.outputs)))
            if access.use is Use.STORE and isinstance(access.size, int):
                log.store_widths |= access.size
            _note_lanes(log, lanes, starts, starts + size, _label(warp.state, warp.step.pc, contact))

    @classmethod
    def texels_read(cls, state: WarpState, lanes: Value, addresses: Value, pointers: Value, size: Value) -> None:
        label = _label(state, state.pc, Contact.READS)
        _note_lanes(_log_of(state.launch), lanes, addresses, addresses + size.to(U64), label)

    @classmethod
    def box_accessed(cls, warp: WatchedWarp, tensor: Value, box: Box, use: Use) -> None:
        _note_box(warp.launch, tensor >> SLOT_BITS, box, _label(warp.state, warp.step.pc, _contact_of(use, Ordering())))

    # Often one warp waits for the earlier grid, and the others for that warp.

    @classmethod
    def barrier_opened(cls, block: Block, number: Value) -> None:
        cls.cluster_barrier_opened(block.warps.cluster)

    @classmethod
    def cluster_barrier_opened(cls, cluster: Cluster) -> None:
        with when(_log_of(cluster.launch).is_dependent), jit.for_range(cluster.warp_count) as index:
            _learn_from_cluster(cluster, cluster.warps[index])

    @classmethod
    def phase_seen(cls, warp: WatchedWarp, lanes: Value, barriers: Value, ordering: Ordering) -> None:
        _learn_from_cluster(warp.cluster, warp.state)


class ContactLog(Observer):
    """Once the launch has ended, `touched` has its bytes. A run's label is a pc plus 1."""

    hooks = _ContactHooks

    def __init__(self, *, is_dependent: bool) -> None:
        self._record, self._entries = _Log.ctype(), np.empty((_CAPACITY, 3), np.int64)
        self._record.entries, self._record.is_dependent = self._entries.ctypes.data, is_dependent
        self._maps: dict[tuple[int, Contact], ByteMap] = defaultdict(ByteMap)
        self.touched: dict[tuple[int, Contact], ByteRuns] = {}
        """By slot and contact."""

    @property
    def habits(self) -> Habit:
        return Habit(self._record.habits)

    @property
    def store_widths(self) -> list[int]:
        return [1 << bit for bit in range(U32.bits) if (self._record.store_widths >> bit) & 1]

    def start(self, execution: Execution) -> int:
        return ctypes.addressof(self._record)

    def finish(self, execution: Execution) -> None:
        self.sort_entries()
        self.touched = {key: each.runs for key, each in self._maps.items()}

    def sort_entries(self) -> None:
        starts, stops, labels = self._entries[: self._record.count].T
        keys = ((starts >> SLOT_BITS) << _CONTACT_BITS) | (labels & _CONTACT_MASK)
        order = np.argsort(keys, kind="stable")
        for group in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if order.size else ():
            slot, contact = divmod(int(keys[group[0]]), 1 << _CONTACT_BITS)
            runs = ByteRuns.of(starts[group], stops[group], (labels[group] >> _CONTACT_BITS) + 1)
            self._maps[slot, Contact(contact)].paint(runs)
        self._record.count = 0


@jit.callback
def _sort_entries(execution: Execution) -> None:
    execution.attached(ContactLog).sort_entries()


def _contact_of(use: Use, ordering: Ordering) -> Contact:
    is_strong = ordering.scope in ("gpu", "sys") or (use is Use.ATOMIC and ordering.scope is None)
    return Contact(Contact.WRITES * (use is not Use.LOAD) + Contact.STRONG * is_strong)


def _habits_of(use: Use, ordering: Ordering, *, has_result: bool) -> Habit:
    """Of a strong access."""
    habits = Habit.LISTENS if has_result else Habit.NONE
    if ordering.semantics in ("release", "acq_rel"):
        habits |= Habit.RELEASES
    if ordering.scope == "sys":
        only_counts = use is Use.ATOMIC and ordering.semantics == "relaxed"
        habits |= Habit.SHARES_ATOMICS if only_counts else Habit.ADDRESSES_HOST
    return habits


def _log_of(launch: Launch) -> _Log:
    return _Log(_ContactHooks.native_state(launch))


def _early_flag(state: WarpState) -> Value:
    return state.address_of("observer_state") + ObserverSlot.CONTACTS * POINTER.size


def _is_early(state: WarpState) -> Value:
    return jit.load(_early_flag(state), U64) != 0


def _set_early(state: WarpState, is_early: Value) -> None:
    jit.store(_early_flag(state), is_early.to(U64))


def _label(state: WarpState, pc: Value, contact: Contact) -> Value:
    return (pc.to(U64) << _CONTACT_BITS) | (_is_early(state).to(U64) * int(Contact.EARLY)) | int(contact)


@jit.routine
def _learn_from_cluster(cluster: Cluster, state: WarpState) -> None:
    with when(_is_early(state), unlikely=True), jit.for_range(cluster.warp_count) as index:
        with when(~_is_early(cluster.warps[index])):
            _set_early(state, jit.constant(False, BOOL))


@jit.routine
def _note_lanes(log: _Log, lanes: Value, starts: Lanes, stops: Lanes, label: Value) -> None:
    """Lanes that repeat or carry on from their neighbours make one run."""
    before = [0, *range(WARP_SIZE - 1)]
    follows = (LANE > 0) & (starts >= starts[before]) & (starts <= stops[before]) & (stops >= stops[before])
    joined = lanes & (lanes << 1) & lane_set(follows)
    all_starts, all_stops = jit.Array.of(starts), jit.Array.of(stops)
    lasts = jit.Variable(lanes & ~(joined >> 1))
    with jit.for_each_bit(lanes & ~joined) as first:
        _note(log, all_starts[first], all_stops[jit.trailing_zeros(lasts.value)], label)
        lasts.value &= lasts.value - 1


@jit.routine
def _note_box(launch: Launch, slot: Value, box: Box, label: Value) -> None:
    host = region_of(launch, slot).host_address.view(U64)
    with boxes.for_each_row(box) as (row, start, stop, _), when(start < stop):
        address = (slot << SLOT_BITS) + (row + start).view(U64) - host
        _note(_log_of(launch), address, address + (stop - start).to(U64), label)


@jit.routine
def _note(log: _Log, start: Value, stop: Value, label: Value) -> None:
    recent = log.recent[((start * 0x9E3779B97F4A7C15) >> (64 - _RECENT_BITS)).to(U32)]
    is_repeat = (recent.start == start) & (recent.stop >= stop) & (((recent.label ^ label) & _CONTACT_MASK) == 0)
    with when(is_repeat | (start == stop)):
        jit.leave()
    with when(log.count == _CAPACITY, unlikely=True):
        jit.call_python(_sort_entries)
    for entry in recent, log.entries[log.count]:
        entry.start, entry.stop, entry.label = start, stop, label
    log.count += 1
