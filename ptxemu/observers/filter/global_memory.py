"""Accesses to global memory. Most allocations are only read, and need no stamps: see `runtime/allocations.py`."""

from __future__ import annotations

from ptxemu import jit
from ptxemu.jit import BOOL, U32, U64, Value, Variable, when
from ptxemu.machine.lanes import Lanes, for_each_value, lane_set
from ptxemu.machine.memory.patterns import pattern_of
from ptxemu.machine.memory.windows import region_of
from ptxemu.model.spaces import SLOT_BITS
from ptxemu.model.state import WARP_SIZE, WarpState
from ptxemu.observers.filter import stamping
from ptxemu.observers.filter.runtime import allocations
from ptxemu.observers.filter.stamping import Manner, Stencil
from ptxemu.observers.filter.state import Deed, StampedPart, Unstamped

_OFFSET = (1 << SLOT_BITS) - 1
# Lanes that take no part may put a pattern's start this far before its slot. No allocation comes so near the next.
_WIDEST_PATTERN = 1 << 30


def check(state: WarpState, at: Lanes, mask: Value, manner: Manner) -> None:
    pattern = pattern_of(at, manner.size)
    if not pattern:
        with when(~is_unstamped(state, at, mask, manner)):
            check_anywhere(state, at, mask, manner)
        return

    with when(~allows(state, (pattern.start + _WIDEST_PATTERN) >> SLOT_BITS, manner.deed)):
        is_done = jit.constant(False, BOOL)
        if stencil := stamping.stencil_of(pattern.offsets, manner):
            span = jit.constant(pattern.span, U64)
            is_done = _check_pattern(state, pattern.start, span, list(stencil), mask, manner)
        with when(~is_done):
            check_anywhere(state, at.broadcast(WARP_SIZE), mask, manner)


def is_unstamped(state: WarpState, at: Lanes, mask: Value, manner: Manner) -> Value:
    """Whether all the lanes are in one allocation, where such accesses need no check."""
    if not Unstamped.allowing(manner.deed):
        return jit.constant(False, BOOL)
    slot = at[jit.trailing_zeros(mask)] >> SLOT_BITS
    return allows(state, slot, manner.deed) & ((mask & lane_set((at >> SLOT_BITS) != slot)) == 0)


@jit.routine
def check_anywhere(state: WarpState, at: Lanes, mask: Value, manner: Manner) -> None:
    offsets = at & _OFFSET
    with for_each_value((at >> SLOT_BITS).to(U32), mask) as (slot, lanes):
        is_ready = Variable(allows(state, slot, manner.deed))
        with when(_is_stamped(part := _part_in(state, slot))):
            is_ready.value = (lanes & ~lane_set(_covers(part, offsets, manner.size))) == 0
        with when(~is_ready.value, unlikely=True):
            jit.call_python(allocations.prepare, slot, lanes, offsets, manner.size, int(manner.deed))
        with when(_is_stamped(part := _part_in(state, slot))):
            stamping.stamp_anywhere(state, part.stamps, offsets, lanes, manner)


@jit.routine
def _check_pattern(
    state: WarpState, start: Value, span: Value, fields: list[Value], mask: Value, manner: Manner
) -> Value:
    """Returns whether it could."""
    stencil, part, offset = Stencil(*fields), _part_in(state, start >> SLOT_BITS), start & _OFFSET
    with when(_is_stamped(part)), when(_covers(part, offset, span) & ((start.to(U32) & stencil.phase) == 0)):
        stamping.stamp_pattern(state, stamping.stamp_at(part.stamps, offset, manner.granule), stencil, mask, manner)
        jit.leave(jit.constant(True, BOOL))
    return jit.constant(False, BOOL)


def _part_in(state: WarpState, slot: Value) -> StampedPart:
    return StampedPart(region_of(state.launch, slot).shadow)


def allows(state: WarpState, slot: Value, deed: Deed) -> Value:
    """Whether an allocation needs no check for such accesses."""
    kind = Unstamped.allowing(deed)
    return _part_in(state, slot).pointer.view(U64) == kind if kind else jit.constant(False, BOOL)


def _is_stamped(part: StampedPart) -> Value:
    return part.pointer.view(U64) > max(Unstamped)


def _covers(part: StampedPart, offset: Value, size: Value | int) -> Value:
    return (offset >= part.low) & (offset + size <= part.high)
