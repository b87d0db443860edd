"""Observation order, and the release and acquire patterns that synchronize through it.

A strong write leaves, at each of its scalars, what its thread has released; atomics add to what is there, so that a
chain of them carries it along. A strong read picks that up. Each scope has a view of its own, which only threads within
that scope of the writer may take.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from ptxemu import jit
from ptxemu.jit import U32, U64, Value, when, where
from ptxemu.machine.lanes import for_each_value, lane_set
from ptxemu.model.state import WARP_SIZE
from ptxemu.observers.sanitizer import pools
from ptxemu.observers.sanitizer.order import customs, fence_sc, history, knowledge, ordering, patterns, signals
from ptxemu.observers.sanitizer.order.knowledge import join
from ptxemu.observers.sanitizer.order.ordering import by_scope
from ptxemu.observers.sanitizer.state import Common, Line, Signal, WarpWatch, exists
from ptxemu.observers.sanitizer.terms import Effect, Reach


@jit.routine
def communicate(watch: WarpWatch, line: Line) -> None:
    """The current access is strong. Its lanes take their turns lowest first, as they do in memory."""
    common, touch = watch.common, watch.common.touch
    access, lanes = touch.entry, history.lanes_of(touch.entry)
    # A `red` is no part of an acquire pattern. Nor can a thread tell what an `atom` read, if it drops the result.
    reads = (access.effect == Effect.READ) | (access.effect == Effect.EXCHANGE) | touch.acquires
    writes = access.effect != Effect.READ
    with when(common.any_settled & writes):
        fence_sc.adopt(watch, lanes)
    with when(common.any_settled & ~writes):
        _note_reads(watch, line, lanes)
    fenced = lane_set(jit.load(by_scope(watch, "released", Reach.BLOCK), U32, WARP_SIZE) != 0)
    releasing = where(writes, where(touch.releases, lanes, lanes & (fenced | watch.releasing.lanes)), 0)
    flagging = where(customs.is_flag(watch, lanes), lanes, 0)
    busy = exists(line.signals) | ((releasing | flagging) != 0) | (touch.acquires & (watch.acquiring.lanes != 0))
    with jit.for_each_bit(where(busy, lanes, 0)) as lane:
        knowledge.tidy(common.knowledge)
        with _for_each_signal(line, access.offsets[lane], access.size) as signal:
            with when(reads):
                _observe(watch, line, lane, signal)
            with when(writes):
                fence_sc.overtake(watch, lane, signal)
            with when(access.effect == Effect.WRITE):
                _overwrite(watch, signal)
        with _for_each_scalar(common, access.offsets[lane]) as (offset, size):
            with when(touch.acquires):
                patterns.finish_acquire(watch, lane, _location(line, offset))
            with when((((releasing | flagging) >> lane) & 1) != 0):
                signal = _signal_for(common, line, offset, size)
                with when(((releasing >> lane) & 1) != 0):
                    patterns.release_through(watch, lane, _location(line, offset), signal.released)
                with when(flagging != 0):
                    customs.raise_flag(watch, signal)


@contextmanager
def _for_each_scalar(common: Common, start: Value) -> Iterator[tuple[Value, Value]]:
    """The offset and size of each. An access to a vector is a set of accesses to its elements."""
    access = common.touch.entry
    grain, whole = common.sites[access.pc].grain.to(U32), access.size.to(U32)
    size = where(grain == 0, whole, grain)
    with jit.for_range(whole // size) as index:
        yield start.to(U32) + index * size, size


@contextmanager
def _for_each_signal(line: Line, start: Value, size: Value) -> Iterator[Signal]:
    """Those that overlap only in part count too: unless they are ordered anyway, that is reported by itself."""
    with pools.for_each_linked(line.signals) as signal:
        with when((signal.offset < (start + size).to(U32)) & (signal.offset + signal.size > start.to(U32))):
            yield signal


def _signal_for(common: Common, line: Line, offset: Value, size: Value) -> Signal:
    signal: Signal = signals.signal_at(common, line, offset)
    signal.size = size
    return signal


def _location(line: Line, offset: Value) -> Value:
    return line.pointer.view(U64) + offset.to(U64)


@jit.routine
def _observe(watch: WarpWatch, line: Line, lane: Value, signal: Signal) -> None:
    common, touch = watch.common, watch.common.touch
    stale = where(((touch.stale >> lane) & 1) != 0, signal.overwritten, 0)
    nearest = ordering.distance(common, watch.agent, signal.released.agent)
    with ordering.each_scope() as scope:
        view = join(common.knowledge, where(scope >= nearest, ordering.view_in(signal.released, scope), 0), stale)
        with when(view != 0):
            patterns.acquire_through(watch, lane, _location(line, signal.offset), scope, view)
    customs.see_flag(watch, lane, signal)


def _overwrite(watch: WarpWatch, signal: Signal) -> None:
    """A store that is no atomic ends the chain, whoever began it."""
    with when(watch.state.launch.seed != 0), ordering.each_scope() as scope:
        view = ordering.view_in(signal.released, scope)
        signal.overwritten = join(watch.common.knowledge, signal.overwritten, view)
    signal.released.views = 0


@jit.routine
def _note_reads(watch: WarpWatch, line: Line, lanes: Value) -> None:
    """For whoever next writes what these lanes read."""
    common = watch.common
    with for_each_value(watch.views, lanes) as (view, alike):
        knowledge.tidy(common.knowledge)
        with when(fence_sc.settled_past(watch, view, jit.constant(Reach.BLOCK, U32)) != 0):
            with for_each_value(common.touch.entry.offsets, alike) as (start, _):
                with _for_each_scalar(common, start) as (offset, size):
                    fence_sc.precede(watch, view, alike, _signal_for(common, line, offset, size))
