"""Checked loads and stores: from each lane's address to host memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ptxemu import jit
from ptxemu.jit import NULL, U8, U32, U64, Type, Value, Variable, otherwise, when, where
from ptxemu.machine import faults
from ptxemu.machine.memory import patterns
from ptxemu.machine.memory.spaces import (
    LOCAL_SLOT,
    RANK_SHIFT,
    SHARED_SLOT,
    SLOT_BITS,
    WINDOW_BASES,
    Address,
    Space,
)
from ptxemu.machine.observer import WEAK, Access, Ordering, Use
from ptxemu.machine.state import ALL_LANES, RECENT_LOADS, WARP_SIZE, WarpState
from ptxemu.machine.warp import LANE, Lanes, Warp, fault, lane_set

_HALF_WARP = WARP_SIZE // 2


class Window(NamedTuple):
    """The addresses from `origin` on, `size` of them, lie at `host`. In local memory, each lane has its own."""

    origin: Value
    size: Value
    host: Value
    lane_stride: Value

    def holds(self, address: Value, size: Value | int) -> Value:
        offset = address - self.origin
        return (offset <= self.size - size) & (self.size >= size)

    def pointer(self, address: Value) -> Value:
        return self.host + (address - self.origin)

    def holds_for_all_lanes(self, address: Value, size: int, alignment: int) -> Value:
        """Whether a scalar address starts `size` bytes that are the same memory for every lane."""
        return self.holds(address, size) & ((address & (alignment - 1)) == 0) & (self.lane_stride == 0)


def window_at(state: WarpState, space: Space, address: Value, use: Use) -> Window:
    """The only window that a scalar address could be in."""
    launch, zero = state.launch, jit.constant(0, U32)

    match space:
        case Space.GLOBAL:
            slot = jit.minimum(address >> SLOT_BITS, launch.last_slot)
            allocation = launch.regions[slot]
            extent = allocation.readable if use is Use.LOAD else allocation.writable
            return Window(slot << SLOT_BITS, extent, allocation.host_address, zero)
        case Space.CONST | Space.PARAM:
            region = launch.const_window if space is Space.CONST else launch.param_window
            return Window(zero, region.size if use is Use.LOAD else zero, region.host_address, zero)
        case Space.LOCAL:
            return Window(zero, launch.local_bytes, state.local, launch.local_bytes)
        case Space.SHARED:
            own = state.block.rank << RANK_SHIFT
            return Window(where(address >= own, own, 0), launch.shared_bytes, state.block.shared, zero)
        case Space.CLUSTER:
            rank = jit.minimum(address >> RANK_SHIFT, state.cluster.block_count - 1)
            block = state.cluster.blocks[rank]
            return Window(rank << RANK_SHIFT, where(block.live_warps == 0, 0, launch.shared_bytes), block.shared, zero)
        case Space.GENERIC:
            window = window_at(state, Space.GLOBAL, address, use)
            for inner, slot_number in (Space.CLUSTER, SHARED_SLOT), (Space.LOCAL, LOCAL_SLOT):
                base, inside = WINDOW_BASES[inner], (address >> SLOT_BITS) == slot_number
                origin, size, *rest = window_at(state, inner, (address - base).to(U32), use)
                widened = origin.to(U64) + base, size.to(U64), *rest
                window = Window(*(where(inside, new, old) for new, old in zip(widened, window, strict=True)))
            return window


def locate(
    warp: Warp,
    address: Address,
    size: Lanes | int,
    use: Use,
    *,
    alignment: int | None = None,
    mask: Value | None = None,
    ordering: Ordering = WEAK,
    data: Lanes | None = None,
) -> Lanes:
    """Check an access, announce it, and return each lane's host pointer. It is aligned to its size by default."""
    mask = warp.mask if mask is None else mask
    if alignment is None:
        assert isinstance(size, int)
        alignment = size
    pointers = _locate(warp.state, address.space, address.value, size, alignment, use, mask)
    for observer in warp.observers:
        observer.accessed(warp, Access(address, size, use, ordering, mask, pointers, data))
    return pointers


def load(warp: Warp, address: Address, type: Type, count: int = 1, ordering: Ordering = WEAK) -> list[Lanes]:
    """`count` consecutive elements for each lane."""
    space, at, size = address.space, address.value, type.size * count
    if warp.observers:
        locate(warp, address, size, Use.LOAD, ordering=ordering)
    if at.count == 1 and space not in (Space.LOCAL, Space.GENERIC):
        window = window_at(warp.state, space, at, Use.LOAD)
        bad = where(window.holds_for_all_lanes(at, size, size), 0, warp.mask)
        fault(faults.bad_access, warp.state, bad, space, Use.LOAD, at, size, size)
        return [jit.load(window.pointer(at) + index * type.size, type) for index in range(count)]
    raw, pattern = jit.unsigned(type.bits), _pattern(warp, address, size)
    results = [Variable(jit.constant(0, raw, WARP_SIZE)) for _ in range(count)]

    def keep(values: list[Lanes]) -> None:
        for result, value in zip(results, values, strict=True):
            result.value = value

    def load_anywhere() -> None:
        keep(_load_lanes(warp.state, space, at.broadcast(WARP_SIZE), warp.mask, raw, count))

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


def store(warp: Warp, address: Address, elements: list[Lanes], ordering: Ordering = WEAK) -> None:
    """Where lanes store to the same address, the highest wins."""
    size = elements[0].type.size * len(elements)
    if warp.observers:
        locate(warp, address, size, Use.STORE, ordering=ordering, data=to_rows(elements) + LANE * size)
    raw = [element.unsigned.broadcast(WARP_SIZE) for element in elements]
    arguments = warp.state, address.space, address.value.broadcast(WARP_SIZE), warp.mask, raw
    if not (pattern := _pattern(warp, address, size)):
        _store_lanes(*arguments)
        return
    window = window_at(warp.state, address.space, pattern.start, Use.STORE)
    with warp.rarely(~window.holds_for_all_lanes(pattern.start, pattern.span, size)):
        _store_lanes(*arguments)
    with otherwise():
        patterns.write(window.pointer(pattern.start), pattern, raw, warp.mask)


def _pattern(warp: Warp, address: Address, size: int) -> patterns.Pattern | None:
    """In local memory, which a generic address may point into, each lane's address means different bytes."""
    if not warp.is_fused or address.space in (Space.LOCAL, Space.GENERIC):
        return None
    return patterns.pattern_of(address.value, size)


def to_rows(elements: list[Lanes]) -> Value:
    """A pointer to a copy of the elements, in which each lane's lie together, lane after lane."""
    return jit.spill(jit.interleave([element.broadcast(WARP_SIZE) for element in elements]))


def from_rows(rows: Value, type: Type, count: int) -> list[Lanes]:
    """The inverse of `to_rows`."""
    block = jit.load(rows, type, WARP_SIZE * count)
    return [block[index::count] for index in range(count)]


def read_each(pointers: Lanes, mask: Value, size: int) -> Value:
    """Copy `size` bytes for each lane into scratch memory, lane after lane, and point to that."""
    table, rows = jit.Array.of(pointers), jit.scratch(WARP_SIZE * size)
    with jit.for_each_bit(mask) as lane:
        jit.store(rows + lane * size, jit.load(table[lane], U8, size))
    return rows


def write_each(pointers: Lanes, mask: Value, rows: Value, size: int) -> None:
    """The inverse of `read_each`."""
    table = jit.Array.of(pointers)
    with jit.for_each_bit(mask) as lane:
        jit.store(table[lane], jit.load(rows + lane * size, U8, size))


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


@jit.routine
def _load_lanes(state: WarpState, space: Space, at: Lanes, mask: Value, type: Type, count: int) -> list[Lanes]:
    """Three ways, quickest first: whole vectors, lane by lane within one window, and lane by lane anywhere."""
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
    return from_rows(read_each(_locate(state, space, at, size, size, Use.LOAD, mask), mask, size), type, count)


@jit.routine
def _store_lanes(state: WarpState, space: Space, at: Lanes, mask: Value, elements: list[Lanes]) -> None:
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
    write_each(_locate(state, space, at, size, size, Use.STORE, mask), mask, source, size)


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


def _locate(
    state: WarpState, space: Space, at: Lanes, size: Lanes | int, alignment: int, use: Use, mask: Value
) -> Lanes:
    # Size and alignment are passed at run time, so that one routine serves them all.
    sizes = size.to(U32) if isinstance(size, Value) else jit.constant(size, U32)
    return _translate(state, space, use, at.broadcast(WARP_SIZE), sizes, jit.constant(alignment, U32), mask)


@jit.routine
def _translate(
    state: WarpState, space: Space, use: Use, at: Lanes, size: Lanes, alignment: Value, mask: Value
) -> Lanes:
    """One pass for each window that the lanes point into, which is nearly always one."""
    pointers, pending = Variable(NULL.broadcast(WARP_SIZE)), Variable(mask)
    bad = Variable(mask & lane_set((at.to(U32) & (alignment - 1)) != 0))
    with jit.forever() as windows:
        windows.exit_if(pending.value == 0)
        lane = jit.trailing_zeros(pending.value)
        window = window_at(state, space, at[lane], use)
        inside = window.holds(at, size.to(at.type))
        pointers.value = where(inside, window.pointer(at) + LANE * window.lane_stride, pointers.value)
        bad.value |= (1 << lane) & ~lane_set(inside)
        pending.value &= ~(lane_set(inside) | (1 << lane))
    fault(faults.bad_access, state, bad.value, space, use, at, size, alignment)
    return pointers.value
