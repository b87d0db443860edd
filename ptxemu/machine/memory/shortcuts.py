"""Quick ways to load and store. Each gives what the general way of `access.py` would, and falls back on that."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ptxemu import jit
from ptxemu.jit import U8, U32, U64, Type, Value, Variable, otherwise, when, where
from ptxemu.machine.lanes import LANE, Lanes, lane_set
from ptxemu.machine.memory import patterns
from ptxemu.machine.memory.rows import from_rows
from ptxemu.machine.memory.windows import Window, translate, window_at
from ptxemu.machine.warp import Warp, fault
from ptxemu.model.memory_model import Use
from ptxemu.model.spaces import (
    Address,
    Space,
)
from ptxemu.model.state import ALL_LANES, RECENT_LOADS, WARP_SIZE, WarpState
from ptxemu.runtime import faults

_HALF_WARP = WARP_SIZE // 2

GeneralLoad = Callable[[WarpState, Space, Lanes, Value, Type, int], list[Lanes]]
GeneralStore = Callable[[WarpState, Space, Lanes, Value, Value, int], None]


def load(warp: Warp, address: Address, type: Type, count: int, *, in_general: GeneralLoad) -> list[Lanes]:
    """These cases are told apart while emitting: one address for all lanes, a known pattern, or any addresses."""
    space, at, size = address.space, address.value, type.size * count
    if at.count == 1 and space not in (Space.LOCAL, Space.GENERIC):
        pointer = _translate_one(warp, space, at, size)
        return [jit.load(pointer + index * type.size, type) for index in range(count)]
    raw, pattern = jit.unsigned(type.bits), _pattern(warp, address, size)
    results = [Variable(jit.constant(0, raw, WARP_SIZE)) for _ in range(count)]

    def keep(values: list[Lanes]) -> None:
        for result, value in zip(results, values, strict=True):
            result.value = value

    def load_anywhere() -> None:
        keep(_load_lanes(warp.state, space, at.broadcast(WARP_SIZE), warp.mask, raw, count, in_general))

    if pattern:
        window = window_at(warp.state, space, pattern.start, Use.LOAD)
        with warp.rarely(~window.holds_for_all_lanes(pattern.start, pattern.span, size)):
            load_anywhere()
        with otherwise():
            keep(patterns.read(window.pointer(pattern.start), pattern, raw))
    elif warp.is_fused and space is Space.GLOBAL and size == type.size == 4:
        window = window_at(warp.state, space, at[0], Use.LOAD)
        _prefetch_next_round(warp, window, at)
        with _nearby_words(window, at, warp.mask) as words:
            keep([words])
        with otherwise():
            load_anywhere()
    else:
        load_anywhere()
    return [result.value.view(type) for result in results]


def store(warp: Warp, address: Address, elements: list[Lanes], *, in_general: GeneralStore) -> None:
    size = elements[0].type.size * len(elements)
    raw = [element.unsigned.broadcast(WARP_SIZE) for element in elements]
    arguments = warp.state, address.space, address.value.broadcast(WARP_SIZE), warp.mask, raw, in_general
    if not (pattern := _pattern(warp, address, size)):
        _store_lanes(*arguments)
        return
    window = window_at(warp.state, address.space, pattern.start, Use.STORE)
    with warp.rarely(~window.holds_for_all_lanes(pattern.start, pattern.span, size)):
        _store_lanes(*arguments)
    with otherwise():
        patterns.write(window.pointer(pattern.start), pattern, raw, warp.mask)


def _translate_one(warp: Warp, space: Space, at: Value, size: int) -> Value:
    """The host pointer for a load in which all lanes have the same address."""
    window = window_at(warp.state, space, at, Use.LOAD)
    missed = ~window.holds_for_all_lanes(at, size, size)
    if space is not Space.GLOBAL:
        fault(faults.bad_access, warp.state, where(missed, warp.mask, 0), space, Use.LOAD, at, size, size)
        return window.pointer(at)
    pointer = Variable(window.pointer(at))
    with warp.rarely(missed) if warp.is_fused else when(missed, unlikely=True):
        pointer.value = warp.first(translate(warp.state, space, at, size, size, Use.LOAD, warp.mask))
    return pointer.value


def _pattern(warp: Warp, address: Address, size: int) -> patterns.Pattern | None:
    """In local memory, which a generic address may point into, each lane's address means different bytes."""
    if not warp.is_fused or address.space in (Space.LOCAL, Space.GENERIC):
        return None
    return patterns.pattern_of(address.value, size)


@jit.routine
def _load_lanes(
    state: WarpState, space: Space, at: Lanes, mask: Value, type: Type, count: int, in_general: GeneralLoad
) -> list[Lanes]:
    """These are told apart at run time, quickest first: whole vectors, lanes within one window, and the general way."""
    size = type.size * count

    window = window_at(state, space, at[0], Use.LOAD)
    if size == type.size == 4:
        with _nearby_words(window, at, mask) as words:
            jit.leave([words])
    else:
        in_a_row = (mask & lane_set(at != at[0] + (LANE * size).to(at.type))) == 0
        with when(in_a_row & window.holds_for_all_lanes(at[0], WARP_SIZE * size, size)):
            jit.leave(from_rows(window.pointer(at[0]), type, count))
    with _in_one_window(state, space, Use.LOAD, at, size, mask) as pointer_of:
        rows = jit.scratch(WARP_SIZE * size)
        _for_each_lane(mask, lambda lane: jit.store(rows + lane * size, jit.load(pointer_of(lane), U8, size)))
        jit.leave(from_rows(rows, type, count))
    return in_general(state, space, at, mask, type, count)


@jit.routine
def _store_lanes(
    state: WarpState, space: Space, at: Lanes, mask: Value, elements: list[Lanes], in_general: GeneralStore
) -> None:
    """The same three ways as a load."""
    size, rows = elements[0].type.size * len(elements), jit.interleave(elements)
    window = window_at(state, space, at[0], Use.STORE)
    starts = [at[0], at[_HALF_WARP]]
    expected = jit.concatenate([start + jit.iota(_HALF_WARP, at.type) * size for start in starts])
    low_fits, high_fits = (window.holds_for_all_lanes(start, _HALF_WARP * size, size) for start in starts)
    with when((mask == ALL_LANES) & jit.all_of(at == expected) & low_fits & high_fits):
        jit.store(window.pointer(starts[0]), rows[: rows.count // 2])
        jit.store(window.pointer(starts[1]), rows[rows.count // 2 :])
        jit.leave()
    source = jit.spill(rows)
    with _in_one_window(state, space, Use.STORE, at, size, mask) as pointer_of:
        _for_each_lane(mask, lambda lane: jit.store(pointer_of(lane), jit.load(source + lane * size, U8, size)))
        jit.leave()
    in_general(state, space, at, mask, source, size)


def _prefetch_next_round(warp: Warp, window: Window, at: Lanes) -> None:
    """A GPU hides a load's wait behind other warps. The host needs a guess: the next stride will be like the last."""
    recent, slot = jit.Array(warp.state.address_of("last_loaded"), U64), warp.step.pc % RECENT_LOADS
    stride = at[0] - recent[slot]
    recent[slot] = at[0]
    for lane in (0, _HALF_WARP - 1, _HALF_WARP, WARP_SIZE - 1):
        jit.prefetch(window.pointer(at[lane] + stride))


@contextmanager
def _nearby_words(window: Window, at: Lanes, mask: Value) -> Iterator[Lanes]:
    """A block that runs if each half warp reads within 16 words, in any order: one vector load and a permutation."""
    starts = [at[0], at[_HALF_WARP]]
    offsets = at - jit.concatenate([start.broadcast(_HALF_WARP) for start in starts])
    near = (mask & lane_set((offsets & ~(4 * (_HALF_WARP - 1))) != 0)) == 0
    low_fits, high_fits = (window.holds_for_all_lanes(start, 4 * _HALF_WARP, 4) for start in starts)
    with when(near & low_fits & high_fits):
        words = offsets.to(U32) >> 2
        low, high = (jit.load(window.pointer(start), U32, _HALF_WARP) for start in starts)
        yield jit.concatenate([jit.permute(low, words[:_HALF_WARP]), jit.permute(high, words[_HALF_WARP:])])


@contextmanager
def _in_one_window(
    state: WarpState, space: Space, use: Use, at: Lanes, size: int, mask: Value
) -> Iterator[Callable[[Value], Value]]:
    """A block that runs if every lane's access is good and in the same window. It gets each lane's host pointer."""
    window = window_at(state, space, at[jit.trailing_zeros(mask)], use)
    with when((mask & ~lane_set(window.holds(at, size) & ((at & (size - 1)) == 0))) == 0):
        offsets = jit.Array.of(at - window.origin + (LANE * window.lane_stride).to(at.type))
        yield lambda lane: window.host + offsets[lane]


def _for_each_lane(mask: Value, body: Callable[[Value], None]) -> None:
    """For a whole warp, the loop is unrolled."""
    with when(mask == ALL_LANES):
        for each in range(WARP_SIZE):
            body(jit.constant(each, U32))
    with otherwise():
        with jit.for_each_bit(mask) as lane:
            body(lane)
