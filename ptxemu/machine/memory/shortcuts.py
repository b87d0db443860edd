"""Quick ways to load and store. Each gives what the general way of `access.py` would, and falls back on that."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from ptxemu import jit
from ptxemu.jit import U8, U32, U64, Type, Value, Variable, otherwise, when, where
from ptxemu.machine.known_locals import KnownLocals
from ptxemu.machine.lanes import LANE, Lanes, lane_set
from ptxemu.machine.memory import gathers, interleaved, patterns
from ptxemu.machine.memory.gathers import HALF_WARP
from ptxemu.machine.memory.rows import for_each_lane, from_rows
from ptxemu.machine.memory.windows import Window, translate, window_at
from ptxemu.machine.warp import Warp, fault
from ptxemu.model.memory_model import Use
from ptxemu.model.spaces import WINDOW_BASES, Address, Space
from ptxemu.model.state import ALL_LANES, WARP_SIZE, WarpState
from ptxemu.runtime import faults

_LONGEST_COPY_IN_LINE = 32
_STRIDES_AHEAD = 2
_MOST_PREFETCHES = 8

GeneralLoad = Callable[[WarpState, Space, Lanes, Value, Type, int], list[Lanes]]
GeneralCopy = Callable[[WarpState, Lanes, Lanes, Value, Value], None]
GeneralStore = Callable[[WarpState, Space, Lanes, Value, Value, int], None]


def load(warp: Warp, address: Address, type: Type, count: int, *, in_general: GeneralLoad) -> list[Lanes]:
    """These cases are told apart while emitting: one address for all lanes, a known pattern, or any addresses."""
    size, raw = type.size * count, jit.unsigned(type.bits)
    space, at = _plainest(warp, address, size)
    if at.count == 1 and is_common(space, warp.known_locals, may_guess=warp.may_guess):
        pointer = _translate_one(warp, space, at, size)
        return [jit.load(pointer + index * type.size, type) for index in range(count)]
    if space is Space.LOCAL and warp.known_locals and (known := warp.known_locals.recall(at, type, count)):
        return known
    results = [Variable(jit.constant(0, raw, WARP_SIZE)) for _ in range(count)]

    def keep(values: list[Lanes]) -> None:
        for result, value in zip(results, values, strict=True):
            result.value = value

    def load_anywhere() -> None:
        keep(_load_lanes(warp.state, space, at.broadcast(WARP_SIZE), warp.mask, raw, count, in_general))

    def load_outside_locals() -> None:
        if pattern := _pattern(warp, space, at, size):
            window = _window_at(warp, space, pattern.start, Use.LOAD)
            with warp.rarely(~window.holds_for_all_lanes(pattern.start, pattern.span, size)):
                load_anywhere()
            with otherwise():
                _prefetch(warp, space, window.pointer(pattern.start), pattern.lines())
                keep(patterns.read(window.pointer(pattern.start), pattern, raw))
        elif warp.may_guess and space in (Space.GLOBAL, Space.SHARED) and gathers.suits(type, count):
            window = _window_at(warp, space, warp.first(at), Use.LOAD)
            warp.leave_to_handler_if(~gathers.holds(window, at, warp.mask, raw))
            keep([gathers.load(window, at, warp.mask, raw, functools.partial(_prefetch, warp, space, window.host))])
        else:
            load_anywhere()

    def load_alike(local: Value) -> None:
        keep(interleaved.load_alike(warp.state, local, raw, count))

    _by_space(warp, Address(space, at), size, load_alike, load_outside_locals)
    return [result.value.view(type) for result in results]


def store(warp: Warp, address: Address, elements: list[Lanes], *, in_general: GeneralStore) -> None:
    size = elements[0].type.size * len(elements)
    space, at = _plainest(warp, address, size)

    def raw() -> list[Lanes]:
        return [element.unsigned.broadcast(WARP_SIZE) for element in elements]

    def store_anywhere() -> None:
        _store_lanes(warp.state, space, at.broadcast(WARP_SIZE), warp.mask, raw(), in_general)

    def store_outside_locals() -> None:
        if not (pattern := _pattern(warp, space, at, size)):
            store_anywhere()
            return
        window = _window_at(warp, space, pattern.start, Use.STORE)
        with warp.rarely(~window.holds_for_all_lanes(pattern.start, pattern.span, size)):
            store_anywhere()
        with otherwise():
            _prefetch(warp, space, window.pointer(pattern.start), pattern.lines())
            patterns.write(window.pointer(pattern.start), pattern, raw(), warp.mask, is_private=space is Space.SHARED)

    def store_alike(local: Value) -> None:
        interleaved.store_alike(warp.state, local, [element.unsigned for element in elements], warp.mask)

    _by_space(warp, Address(space, at), size, store_alike, store_outside_locals)
    if space is Space.LOCAL and warp.known_locals:
        warp.known_locals.note(at, size, {index * each.type.size: each for index, each in enumerate(elements)})


def copy_locals(warp: Warp, destination: Lanes, source: Lanes, size: Value, *, in_general: GeneralCopy) -> None:
    state, known = warp.state, warp.known_locals
    if not known:
        with when(state.launch.interleaves_locals):
            interleaved.copy(state, warp.first(destination), warp.first(source), size, warp.mask)
        with otherwise():
            in_general(state, destination, source, size, warp.mask)
        return
    length = int(size.literal or 0)
    if length <= _LONGEST_COPY_IN_LINE and min(destination.zero_bits, source.zero_bits, size.zero_bits) >= 2:
        for offset in range(0, length, interleaved.WORD):
            word = interleaved.load_alike(state, source + offset, U32, 1)
            interleaved.store_alike(state, destination + offset, word, warp.mask)
    else:
        interleaved.copy(state, destination, source, size, warp.mask)
    known.note(destination, length, {} if source.literal is None else known.within(int(source.literal), length))


def locate(warp: Warp, address: Address, size: Lanes | int, alignment: int, use: Use, mask: Value) -> Lanes:
    """As `translate`. Fused code has the usual case in line, in which all lanes are in one window."""
    space, at = address
    if not warp.is_fused or space not in (Space.GLOBAL, Space.SHARED):
        return translate(warp.state, space, at, size, alignment, use, mask)
    window = _window_at(warp, space, at[jit.trailing_zeros(mask)], use)
    is_good = window.holds(at, size.to(at.type) if isinstance(size, Value) else size) & ((at & (alignment - 1)) == 0)
    pointers = Variable(window.pointer(at).broadcast(WARP_SIZE))
    with when((mask & ~lane_set(is_good)) != 0, unlikely=True):
        pointers.value = translate(warp.state, space, at, size, alignment, use, mask)
    return pointers.value


def is_common(space: Space, known_locals: KnownLocals | None, *, may_guess: bool) -> bool:
    """Whether one address means the same bytes for all lanes. In local memory it does not."""
    if space is Space.GENERIC:
        return may_guess and known_locals is not None and not known_locals.has_variables
    return space is not Space.LOCAL


def _plainest(warp: Warp, address: Address, size: int) -> Address:
    """Unoptimised code reaches its local variables by generic addresses, which are often constants."""
    if address.space is not Space.GENERIC or address.value.literal is None or not warp.known_locals:
        return address
    offset = int(address.value.literal) - WINDOW_BASES[Space.LOCAL]
    return Address(Space.LOCAL, jit.constant(offset, U32)) if warp.known_locals.holds(offset, size) else address


def _by_space(
    warp: Warp, address: Address, size: int, alike: Callable[[Value], None], in_other_cases: Callable[[], None]
) -> None:
    """`alike` is for one good address in interleaved local memory."""
    (space, at), known = address, warp.known_locals
    if not known or at.count > 1 or not (space is Space.LOCAL or (space is Space.GENERIC and known.has_variables)):
        in_other_cases()
    elif space is Space.LOCAL and at.literal is not None and known.holds(int(at.literal), size):
        alike(at)
    else:
        missed = ~interleaved.holds(jit.constant(known.size, U32), space, at, size)
        with warp.rarely(missed) if space is Space.LOCAL else when(missed):
            in_other_cases()
        with otherwise():
            alike(interleaved.local_address(space, at))


def _window_at(warp: Warp, space: Space, at: Value, use: Use) -> Window:
    if space is Space.SHARED and warp.is_fused and warp.block_rank.literal == 0:
        zero = jit.constant(0, U32)
        return Window(zero, warp.launch.shared_bytes, warp.block.shared, zero)
    return window_at(warp.state, space, at, use)


def _translate_one(warp: Warp, space: Space, at: Value, size: int) -> Value:
    """The host pointer for a load in which all lanes have the same address."""
    window = _window_at(warp, space, at, Use.LOAD)
    missed = ~window.holds_for_all_lanes(at, size, size)
    if space not in (Space.GLOBAL, Space.GENERIC):
        fault(faults.bad_access, warp.state, where(missed, warp.mask, 0), space, Use.LOAD, at, size, size)
        return window.pointer(at)
    pointer = Variable(window.pointer(at))
    with warp.rarely(missed) if warp.is_fused else when(missed, unlikely=True):
        pointer.value = warp.first(translate(warp.state, space, at, size, size, Use.LOAD, warp.mask))
    return pointer.value


def _pattern(warp: Warp, space: Space, at: Lanes, size: int) -> patterns.Pattern | None:
    return patterns.pattern_of(at, size) if warp.is_fused and space is not Space.LOCAL else None


@jit.routine
def _load_lanes(
    state: WarpState, space: Space, at: Lanes, mask: Value, type: Type, count: int, in_general: GeneralLoad
) -> list[Lanes]:
    """These are told apart at run time, quickest first: whole vectors, lanes within one window, and the general way."""
    size = type.size * count
    if space in (Space.LOCAL, Space.GENERIC):
        with when(interleaved.is_touched(state, space, at, mask)):
            interleaved.load(state, space, at, mask, type, count)
    if gathers.suits(type, count) and space is not Space.LOCAL:
        window = window_at(state, space, at[jit.trailing_zeros(mask)], Use.LOAD)
        with when(gathers.holds(window, at, mask, type)):
            jit.leave([gathers.load(window, at, mask, type)])
    elif space is not Space.LOCAL:
        window = window_at(state, space, at[0], Use.LOAD)
        in_a_row = (mask & lane_set(at != at[0] + (LANE * size).to(at.type))) == 0
        with when(in_a_row & window.holds_for_all_lanes(at[0], WARP_SIZE * size, size)):
            jit.leave(from_rows(window.pointer(at[0]), type, count))
    with _in_one_window(state, space, Use.LOAD, at, size, mask) as pointer_of:
        rows = jit.scratch(WARP_SIZE * size)
        for_each_lane(mask, lambda lane: jit.store(rows + lane * size, jit.load(pointer_of(lane), U8, size)))
        jit.leave(from_rows(rows, type, count))
    return in_general(state, space, at, mask, type, count)


@jit.routine
def _store_lanes(
    state: WarpState, space: Space, at: Lanes, mask: Value, elements: list[Lanes], in_general: GeneralStore
) -> None:
    """The same three ways as a load."""
    if space in (Space.LOCAL, Space.GENERIC):
        with when(interleaved.is_touched(state, space, at, mask)):
            interleaved.store(state, space, at, mask, elements)
    size, rows = elements[0].type.size * len(elements), jit.interleave(elements)
    window = window_at(state, space, at[0], Use.STORE)
    starts = [at[0], at[HALF_WARP]]
    expected = jit.concatenate([start + jit.iota(HALF_WARP, at.type) * size for start in starts])
    low_fits, high_fits = (window.holds_for_all_lanes(start, HALF_WARP * size, size) for start in starts)
    with when((mask == ALL_LANES) & jit.all_of(at == expected) & low_fits & high_fits):
        jit.store(window.pointer(starts[0]), rows[: rows.count // 2])
        jit.store(window.pointer(starts[1]), rows[rows.count // 2 :])
        jit.leave()
    source = jit.spill(rows)
    with _in_one_window(state, space, Use.STORE, at, size, mask) as pointer_of:
        for_each_lane(mask, lambda lane: jit.store(pointer_of(lane), jit.load(source + lane * size, U8, size)))
        jit.leave()
    in_general(state, space, at, mask, source, size)


def _prefetch(warp: Warp, space: Space, pointer: Value, offsets: Sequence[Value | int]) -> None:
    """A GPU hides a wait for memory behind other warps. The host needs a guess: that strides stay the same."""
    if space not in (Space.GLOBAL, Space.GENERIC) or len(offsets) > _MOST_PREFETCHES:
        return
    recent, slot = jit.Array(warp.state.address_of("recent_addresses"), U64), warp.step.recent_access
    first = (pointer + offsets[0]).view(U64)
    ahead, recent[slot] = pointer + (first - recent[slot]) * _STRIDES_AHEAD, first
    for offset in offsets:
        jit.prefetch(ahead + offset)


@contextmanager
def _in_one_window(
    state: WarpState, space: Space, use: Use, at: Lanes, size: int, mask: Value
) -> Iterator[Callable[[Value], Value]]:
    """A block that runs if every lane's access is good and in the same window. It gets each lane's host pointer."""
    window = window_at(state, space, at[jit.trailing_zeros(mask)], use)
    with when((mask & ~lane_set(window.holds(at, size) & ((at & (size - 1)) == 0))) == 0):
        offsets = jit.Array.of(at - window.origin + (LANE * window.lane_stride).to(at.type))
        yield lambda lane: window.host + offsets[lane]
