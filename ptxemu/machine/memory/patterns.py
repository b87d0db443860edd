"""Accesses whose lanes lie at known distances from each other: one range check, and a few plain vector moves."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ptxemu import jit
from ptxemu.jit import U32, Type, Value
from ptxemu.machine.lanes import Lanes
from ptxemu.model.state import ALL_LANES, WARP_SIZE

_VECTOR_BYTES = 64
_MASKED_STORES = 2


class Pattern(NamedTuple):
    """Lane i touches `size` bytes at `start + offsets[i]`. The least offset is 0."""

    start: Value
    offsets: tuple[int, ...]
    size: int

    @property
    def span(self) -> int:
        return max(self.offsets) + self.size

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
    elements = pattern.span // type.size

    def pick(indices: Sequence[int]) -> Value:
        low, high = min(indices), max(indices)
        width = 1 << (high - low).bit_length()
        if width > min(elements, 4 * len(indices)) or len(indices) * type.size > _VECTOR_BYTES:
            return jit.concatenate([pick(indices[: len(indices) // 2]), pick(indices[len(indices) // 2 :])])
        low = min(low, elements - width)
        block = jit.load(pointer + low * type.size, type, width)
        return block[[index - low for index in indices]].broadcast(len(indices))

    return [
        pick([offset // type.size + column for offset in pattern.offsets])
        for column in range(pattern.size // type.size)
    ]


def write(pointer: Value, pattern: Pattern, elements: list[Lanes], mask: Value) -> None:
    """Only the lanes of the mask write, lowest first."""
    rows, count, runs = jit.interleave(elements), len(elements), list(pattern.runs())
    is_whole = mask.literal == ALL_LANES
    if not any(pattern.offsets):
        last = WARP_SIZE - 1 - jit.leading_zeros(mask)
        jit.store(pointer, jit.concatenate([element[last] for element in elements]))
    elif is_whole or (jit.has_masked_stores() and len(runs) <= _MASKED_STORES and min(map(len, runs)) > 1):
        for run in runs:
            chosen = None if is_whole else jit.from_bitmask(mask)[[lane for lane in run for _ in elements]]
            jit.store(pointer + pattern.offsets[run.start], rows[run.start * count : run.stop * count], chosen)
    else:
        offsets, values = jit.Array(jit.table(np.array(pattern.offsets, np.uint32)), U32), jit.spill(rows)
        with jit.for_each_bit(mask) as lane:
            jit.store(pointer + offsets[lane], jit.load(values + lane * pattern.size, rows.type, count))
