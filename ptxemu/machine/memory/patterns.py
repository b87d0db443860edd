"""Accesses whose lanes lie at known distances from each other: one range check, and a few plain vector moves."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ptxemu import jit
from ptxemu.jit import BOOL, U8, U32, Type, Value, when
from ptxemu.machine.lanes import Lanes
from ptxemu.machine.memory.rows import for_each_lane, from_rows
from ptxemu.model.state import ALL_LANES, HOST_CACHE_LINE, WARP_SIZE

_VECTOR_BYTES = 64
_MOST_PIECES = 8
_MOST_SHARED_PLACES = 4
_MOST_LINES = 16


class Pattern(NamedTuple):
    """Lane i touches `size` bytes at `start + offsets[i]`. The least offset is 0."""

    start: Value
    offsets: tuple[int, ...]
    size: int

    @property
    def span(self) -> int:
        return max(self.offsets) + self.size

    def lines(self) -> list[int]:
        """An offset in each cache line that it touches, if its start is aligned."""
        return sorted({offset & -HOST_CACHE_LINE for offset in self.offsets})

    def runs(self) -> Iterator[range]:
        """The stretches of lanes that touch consecutive bytes."""
        first = 0
        for lane in range(1, WARP_SIZE + 1):
            if lane == WARP_SIZE or self.offsets[lane] != self.offsets[lane - 1] + self.size:
                yield range(first, lane)
                first = lane


def pattern_of(address: Lanes, size: int) -> Pattern | None:
    """Only if all lanes are aligned whenever one is."""
    if address.count == 1:
        return Pattern(address, (0,) * WARP_SIZE, size)
    if not isinstance(address, jit.Affine) or any(offset % size or abs(offset) >> 29 for offset in address.offsets):
        return None
    least = min(address.offsets)
    return Pattern(address.base + least, tuple(offset - least for offset in address.offsets), size)


def read(pointer: Value, pattern: Pattern, type: Type) -> list[Lanes]:
    """Every lane reads, active or not."""
    elements, count = pattern.span // type.size, pattern.size // type.size
    if len(pattern.lines()) > _MOST_LINES:
        return _read_scattered(pointer, _table_of(pattern), type, count)

    def pick(indices: Sequence[int]) -> Value:
        low, high = min(indices), max(indices)
        width = 1 << (high - low).bit_length()
        if width > min(elements, 4 * len(indices)) or len(indices) * type.size > _VECTOR_BYTES:
            return jit.concatenate([pick(indices[: len(indices) // 2]), pick(indices[len(indices) // 2 :])])
        low = min(low, elements - width)
        block = jit.load(pointer + low * type.size, type, width)
        return block[[index - low for index in indices]].broadcast(len(indices))

    return [pick([offset // type.size + column for offset in pattern.offsets]) for column in range(count)]


def write(pointer: Value, pattern: Pattern, elements: list[Lanes], mask: Value, *, is_private: bool) -> None:
    """Only the lanes of the mask write, lowest first. No other host thread uses memory that `is_private`."""
    rows, count, runs = jit.interleave(elements), len(elements), list(pattern.runs())
    is_whole, pieces = mask.literal == ALL_LANES, _pieces(pattern, rows.type.size)
    can_mask = is_private or jit.has_masked_stores()
    runs_are_quicker = is_whole and len(runs) <= 2 * len(pieces)
    if len(set(pattern.offsets)) <= _MOST_SHARED_PLACES:
        _write_winners(pointer, pattern, elements, mask)
    elif pieces and can_mask and not runs_are_quicker:
        for start, sources in pieces:
            picks = [source or 0 for source in sources]
            chosen = jit.vector([source is not None for source in sources], BOOL)
            chosen &= jit.from_bitmask(mask)[[pick // count for pick in picks]]
            (jit.blend if is_private else jit.store)(pointer + start, rows[picks], chosen)
    elif is_whole and len(runs) <= _MOST_PIECES:
        for run in runs:
            jit.store(pointer + pattern.offsets[run.start], rows[run.start * count : run.stop * count])
    else:
        _write_scattered(pointer, _table_of(pattern), rows, mask)


def _write_winners(pointer: Value, pattern: Pattern, elements: list[Lanes], mask: Value) -> None:
    """Of the lanes that store to each place, only the highest need."""
    for offset in sorted(set(pattern.offsets)):
        writers = mask & sum(1 << lane for lane, own in enumerate(pattern.offsets) if own == offset)
        with when(writers != 0):
            last = WARP_SIZE - 1 - jit.leading_zeros(writers)
            jit.store(pointer + offset, jit.concatenate([element[last] for element in elements]))


def _table_of(pattern: Pattern) -> Value:
    return jit.table(np.array(pattern.offsets, np.uint32))


@jit.routine
def _read_scattered(pointer: Value, table: Value, type: Type, count: int) -> list[Lanes]:
    offsets, size = jit.Array(table, U32), type.size * count
    rows = jit.scratch(WARP_SIZE * size)
    for lane in range(WARP_SIZE):
        jit.store(rows + lane * size, jit.load(pointer + offsets[lane], U8, size))
    return from_rows(rows, type, count)


@jit.routine
def _write_scattered(pointer: Value, table: Value, rows: Value, mask: Value) -> None:
    offsets, values, size = jit.Array(table, U32), jit.spill(rows), rows.type.size * rows.count // WARP_SIZE
    for_each_lane(mask, lambda lane: jit.store(pointer + offsets[lane], jit.load(values + lane * size, U8, size)))


def _pieces(pattern: Pattern, element_size: int) -> list[tuple[int, list[int | None]]]:
    """A few vectors that cover a store: where each starts, and which element of the rows goes to each of its own.

    There are none if lanes overlap, or are too far apart.
    """
    elements, per_lane = pattern.span // element_size, pattern.size // element_size
    sources = {
        offset // element_size + column: lane * per_lane + column
        for lane, offset in enumerate(pattern.offsets)
        for column in range(per_lane)
    }
    if len(sources) < WARP_SIZE * per_lane:
        return []
    width, pieces = min(_VECTOR_BYTES // element_size, WARP_SIZE), []
    while sources:
        start = min(*sources, elements - width)
        pieces.append((start * element_size, [sources.pop(start + index, None) for index in range(width)]))
    return pieces if len(pieces) <= _MOST_PIECES else []
