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
from ptxemu.observers.filter.doubt import suspect_if
from ptxemu.observers.filter.state import STAMPS_AT_ONCE, UNTOUCHED, Deed

_RACE = "a race, or a read of what is undefined"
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
    """`first` points to the stamp of the pattern's start."""
    now, claims = clocks.now_in(state, is_global=manner.is_global), Variable(jit.constant(0, U32))
    with jit.for_range(stencil.length) as index:
        strip = _Strip(stencil.strips)[index]
        place, lanes = first + strip.first * U32.size, strip.lanes & mask
        old, is_touched = jit.load(place, U32, STAMPS_AT_ONCE), lanes != 0
        is_harmless, new = stamps.judge(manner.deed, old, now, _only_lane(lanes), (lanes & (lanes - 1)) != 0)
        suspect_if(jit.any_of(is_touched & ~is_harmless), _RACE)
        if manner.is_global:
            # The stamps in between may be another host thread's.
            jit.store(place, new, is_touched)
            after, before = (stamps.claims_in(where(is_touched, each, UNTOUCHED)) for each in (new, old))
            claims.value += after - before
        else:
            jit.store(place, where(is_touched, new, old))
    _add_claims(state, claims.value, manner)


def stamp_anywhere(state: WarpState, origin: Value, offsets: Lanes, mask: Value, manner: Manner) -> None:
    """The lanes touch these offsets of the memory whose stamps begin at `origin`, and no others."""
    size, granule = manner.size, manner.granule
    suspect_if((mask & lane_set((offsets & (min(size, granule) - 1)) != 0)) != 0, "an access that splits granules")

    # Handlers know no patterns, so the two commonest are looked for here.
    lane = jit.trailing_zeros(mask)
    for stride in size, 0:
        start = offsets[lane] - (lane * stride).to(offsets.type)
        if stencil := stencil_of(tuple(range(0, WARP_SIZE * size, size)) if stride else (0,) * WARP_SIZE, manner):
            is_regular = (mask & lane_set(offsets != start + (LANE * stride).to(offsets.type))) == 0
            # The stamps of the lanes that take no part are read too.
            with when(is_regular & ((start.to(U32) & stencil.phase) == 0) & (start.signed >= 0)):
                _stamp_pattern_apart(state, stamp_at(origin, start, granule), list(stencil), mask, manner)
                jit.leave()

    now, claims = clocks.now_in(state, is_global=manner.is_global), Variable(jit.constant(0, U32))
    places = jit.Array.of(stamp_at(origin, offsets, granule))
    with jit.for_each_bit(mask) as lane:
        old = jit.load(places[lane], U32, manner.stamps_per_lane)
        is_harmless, new = stamps.judge(manner.deed, old, now, lane, jit.constant(False, BOOL))
        suspect_if(~jit.all_of(is_harmless), _RACE)
        jit.store(places[lane], new)
        claims.value += stamps.claims_in(new) - stamps.claims_in(old)
    _add_claims(state, claims.value, manner)


def stamp_at(origin: Value, offset: Value, granule: int) -> Value:
    assert origin.type is POINTER
    return origin + offset // granule * U32.size


@jit.routine
def _stamp_pattern_apart(state: WarpState, first: Value, stencil: list[Value], mask: Value, manner: Manner) -> None:
    stamp_pattern(state, first, Stencil(*stencil), mask, manner)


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
