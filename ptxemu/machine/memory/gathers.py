"""Loads of at most a word for each lane, from anywhere in one window."""

from collections.abc import Callable, Sequence

from ptxemu import jit
from ptxemu.jit import U32, Type, Value, Variable, otherwise, when, where
from ptxemu.machine.lanes import Lanes, lane_set
from ptxemu.machine.memory.windows import Window
from ptxemu.model.state import ALL_LANES, WARP_SIZE

HALF_WARP = WARP_SIZE // 2
_NEAR_BYTES = U32.size * HALF_WARP

OnRows = Callable[[Sequence[Value]], None]
"""It hears the offsets at which the half warps read, if each reads near to its own."""


def suits(type: Type, count: int) -> bool:
    return count == 1 and type.size <= U32.size


def holds(window: Window, at: Lanes, mask: Value, type: Type) -> Value:
    """Whether each lane's access is a good one in the window, at an offset that fits an s32."""
    offsets, size = at - window.origin, jit.minimum(window.size, 1 << 31) & -type.size
    bad = lane_set((offsets >= size) | ((offsets.to(U32) & (type.size - 1)) != 0))
    return ((bad & mask) == 0) & (window.lane_stride == 0)


def load(window: Window, at: Lanes, mask: Value, type: Type, on_rows: OnRows | None = None) -> Lanes:
    """If each half warp reads within 16 words, in any order, it is one vector load and a permutation."""
    offsets, result = (at - window.origin).to(U32), Variable(jit.constant(0, type, WARP_SIZE))
    each, high_half = jit.Array.of(offsets), mask & (-1 << HALF_WARP)
    if is_whole := mask.literal == ALL_LANES:
        starts = [offsets[0], offsets[HALF_WARP]]
    else:
        starts = [each[jit.trailing_zeros(lanes)] for lanes in (mask, where(high_half == 0, mask, high_half))]
    near = offsets - jit.concatenate([start.broadcast(HALF_WARP) for start in starts])
    last = (jit.maximum(*starts) + _NEAR_BYTES).to(window.size.type)
    with when(((lane_set(near >= _NEAR_BYTES) & mask) == 0) & (last <= window.size)):
        if on_rows:
            on_rows(starts)
        rows, picks = [jit.load(window.host + start, U32, HALF_WARP) for start in starts], near >> 2
        words = jit.concatenate([jit.permute(rows[0], picks[:HALF_WARP]), jit.permute(rows[1], picks[HALF_WARP:])])
        result.value = words if type == U32 else (words >> (8 * (near & 3))).to(type)
    with otherwise():
        if is_whole and type == U32 and jit.has_masked_stores():
            result.value = jit.gather(window.host + offsets.signed, U32)
        else:
            # A CPU's gather takes as long for one lane as for all.
            found = jit.Array(jit.scratch(type.size * WARP_SIZE), type)
            with jit.for_each_bit(mask) as lane:
                found[lane] = jit.load(window.host + each[lane], type)
            result.value = jit.load(found.pointer, type, WARP_SIZE)
    return result.value
