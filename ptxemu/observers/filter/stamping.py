"""Applies the rules of `stamps.py` to the granules that a warp touches: as vectors if their pattern is known."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from ptxemu import jit
from ptxemu.jit import BOOL, F32, POINTER, S32, U32, U64, Field, Struct, Value, Variable, when, where
from ptxemu.machine.lanes import LANE, Lanes, lane_set
from ptxemu.model.state import WARP_SIZE, WarpState
from ptxemu.observers.filter import clocks, stamps
from ptxemu.observers.filter.doubt import suspect, suspect_if
from ptxemu.observers.filter.state import STAMPS_AT_ONCE, Deed

_RACE = "a race, or a read of what is undefined"
_SHORTEST_ROW = 4
_PREFETCH_BYTES = 256
_MOST_STRIPS = 16
"""With more than this for each stamp of a lane, it is quicker to go lane by lane."""


class Manner(NamedTuple):
    """What is known of an access while its code is emitted."""

    deed: Deed
    size: int
    granule: int
    is_global: bool

    @property
    def stamps_per_lane(self) -> int:
        return max(self.size // self.granule, 1)


class _Strip(Struct):
    """Consecutive stamps, and the lanes that touch each."""

    lanes = Field(U32, STAMPS_AT_ONCE, fixed=True)
    first = Field(U32, fixed=True)


class Stencil(NamedTuple):
    """A pattern of addresses, as a table of strips. It fits a start with no bits of `phase`."""

    strips: Value
    length: Value
    phase: Value


def stencil_of(offsets: tuple[int, ...], manner: Manner) -> Stencil | None:
    table = _strips(offsets, manner.size, manner.granule)
    if len(table) > _MOST_STRIPS + manner.stamps_per_lane * 2:
        return None
    # Lanes that are whole granules apart stay so, wherever in a granule they start.
    phase = manner.granule - 1 if any(offset % manner.granule for offset in offsets) else manner.size - 1
    return Stencil(jit.table(table), jit.constant(len(table), U32), jit.constant(phase | (manner.size - 1), U32))


def stamp_pattern(state: WarpState, first: Value, stencil: Stencil, mask: Value, manner: Manner) -> None:
    """`first` points to the stamp of the pattern's start. For what may be twins, its routine returns false."""
    now, claims = clocks.now_in(state, is_global=manner.is_global), Variable(jit.constant(0, U32))
    with jit.for_range(stencil.length) as index:
        strip = _Strip(stencil.strips)[index]
        place, lanes = first + strip.first * U32.size, strip.lanes & mask
        with when(jit.any_of(is_touched := lanes != 0)):
            old = jit.load(place, U32, STAMPS_AT_ONCE)
            is_harmless, new = stamps.judge(manner.deed, old, now, _only_lane(lanes), (lanes & (lanes - 1)) != 0)
            with when(jit.any_of(is_touched & ~is_harmless), unlikely=True):
                if manner.deed is Deed.TWIN_WRITE:
                    jit.leave(jit.constant(False, BOOL))
                suspect(_RACE)
            if manner.is_global:
                # The stamps in between may be another host thread's.
                jit.store(place, new, is_touched)
                jit.prefetch(place + _PREFETCH_BYTES)
                after, before = (stamps.claims_in(each, is_touched) for each in (new, old))
                claims.value += after - before
            else:
                jit.store(place, where(is_touched, new, old))
    _add_claims(state, claims.value, manner)


def all_below(first: Value, offsets: tuple[int, ...], mask: Value, limit: Value, manner: Manner) -> Value:
    """Whether all the stamps that the lanes of a pattern touch are less than a limit."""
    are_below = jit.constant(True, BOOL)
    for row in _strips(offsets, manner.size, manner.granule):
        width = 1 << int(np.flatnonzero(row[:STAMPS_AT_ONCE])[-1]).bit_length()
        is_touched = (jit.vector(row[:width].tolist(), U32) & mask) != 0
        found = jit.load(first + int(row[STAMPS_AT_ONCE]) * U32.size, U32, width)
        are_below &= ~jit.any_of(is_touched & (found >= limit))
    return are_below


def stamp_anywhere(state: WarpState, origin: Value, offsets: Lanes, mask: Value, manner: Manner) -> None:
    """The lanes touch these offsets of the memory whose stamps begin at `origin`, and no others."""
    size, granule = manner.size, manner.granule
    suspect_if((mask & lane_set((offsets & (min(size, granule) - 1)) != 0)) != 0, "an access that splits granules")

    pending = Variable(mask)
    if stencil := stencil_of(tuple(range(0, WARP_SIZE * size, size)), manner):
        # Most lanes lie in a few rows, such as those of a tile.
        starts = offsets - (LANE * size).to(offsets.type)
        with jit.forever() as rows:
            start = starts[jit.trailing_zeros(pending.value)]
            row = pending.value & lane_set(starts == start)
            rows.exit_if(
                (jit.count_ones(row) < _SHORTEST_ROW) | ((start.to(U32) & stencil.phase) != 0) | (start.signed < 0)
            )
            stamp_pattern(state, stamp_at(origin, start, granule), stencil, row, manner)
            pending.value &= ~row
            with when(pending.value == 0):
                jit.leave()
    _stamp_each_lane(state, stamp_at(origin, offsets, granule), pending.value, manner)


@jit.routine
def _stamp_each_lane(state: WarpState, pointers: Lanes, mask: Value, manner: Manner) -> None:
    now, claims = clocks.now_in(state, is_global=manner.is_global), Variable(jit.constant(0, U32))
    places, others = jit.Array.of(pointers), mask & (mask - 1)
    is_broadcast = (others != 0) & ((mask & lane_set(pointers != places[jit.trailing_zeros(mask)])) == 0)
    with jit.for_each_bit(where(is_broadcast, mask & ~others, mask)) as lane:
        old = jit.load(places[lane], U32, manner.stamps_per_lane)
        is_harmless, new = stamps.judge(manner.deed, old, now, lane, is_broadcast)
        suspect_if(~jit.all_of(is_harmless), _RACE)
        jit.store(places[lane], new)
        claims.value += stamps.claims_in(new) - stamps.claims_in(old)
    _add_claims(state, claims.value, manner)


def stamp_at(origin: Value, offset: Value, granule: int) -> Value:
    assert origin.type is POINTER
    return origin + offset // granule * U32.size


def _add_claims(state: WarpState, claims: Value, manner: Manner) -> None:
    if manner.is_global:
        clocks.ledger_of(state).claims += claims.to(U64)


def _only_lane(lanes: Value) -> Value:
    """The number of the one bit in each set. As a float's exponent, since few CPUs count the zeros of a vector."""
    return ((lanes.view(S32).to(F32).view(U32) >> 23) - 127) & (WARP_SIZE - 1)


@functools.cache
def _strips(offsets: tuple[int, ...], size: int, granule: int) -> np.ndarray[tuple[int, int], np.dtype[np.uint32]]:
    touching: dict[int, int] = {}
    for lane, offset in enumerate(offsets):
        for index in range(offset // granule, (offset + size - 1) // granule + 1):
            touching[index] = touching.get(index, 0) | (1 << lane)
    firsts: list[int] = []
    for index in sorted(touching):
        if not firsts or index >= firsts[-1] + STAMPS_AT_ONCE:
            firsts.append(index)
    table = np.zeros((len(firsts), _Strip.SIZE // U32.size), np.uint32)
    for row, first in zip(table, firsts, strict=True):
        row[: STAMPS_AT_ONCE + 1] = *(touching.get(first + index, 0) for index in range(STAMPS_AT_ONCE)), first
    return table
