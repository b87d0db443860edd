"""Right values in wrong places, as a slip in an index leaves them."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ptxemu.harness.comparison.closeness import AnyArray, Mask, Tolerance, distance, is_number

_FARTHEST = 256
_SAMPLED = 16
_ENOUGH = 4

_Indices = NDArray[np.intp]


def reordering(actual: AnyArray, expected: AnyArray, wrong: Mask, tolerance: Tolerance) -> str | None:
    """The first that accounts for every element. Each is tried on a few wrong ones first, which is quick."""
    if wrong.sum() < _ENOUGH:
        return None
    nouns = {-1: "element"} if wrong.ndim == 1 else {-1: "column", -2: "row"}
    sample = np.unravel_index(np.random.default_rng(0).choice(np.flatnonzero(wrong), _SAMPLED), wrong.shape)
    # In an array that counts, values that are all too high by one look just like a shift.
    with np.errstate(all="ignore"):
        is_offset = is_number(actual.dtype) and is_number(expected.dtype) and not np.ptp(distance(actual, expected))
    for axis, noun in nouns.items():
        extent = wrong.shape[axis]
        for words, source in _orders(noun, extent, with_shifts=not is_offset):
            # What is shifted in from outside may be anything, but most of the wrong elements must be accounted for.
            moved = list(sample)
            moved[axis] = source(sample[axis])
            inside = (moved[axis] >= 0) & (moved[axis] < extent)
            theirs, ours = (tuple(each[inside] for each in places) for places in (moved, sample))
            if 2 * inside.sum() <= inside.size or not tolerance.accepts(actual[ours], expected[theirs]).all():
                continue
            sources = source(np.arange(extent))
            kept = np.flatnonzero((sources >= 0) & (sources < extent))
            if tolerance.accepts(actual.take(kept, axis), expected.take(sources[kept], axis)).all():
                return words
    return _swapped_quarters(actual, expected, tolerance)


def _orders(noun: str, extent: int, *, with_shifts: bool) -> Iterator[tuple[str, Callable[[_Indices], _Indices]]]:
    """Each with what it gives for an index: the index where that value belongs."""
    yield f"reversed: the values are right, with the {noun}s in reverse order", lambda at: extent - 1 - at
    for mask in range(1, min(extent, _FARTHEST)):
        what = f"pairs of {noun}s" if mask == 1 else f"{noun}s"
        yield f"swapped {what}: {noun} i has the value of {noun} i ^ {mask}", partial(np.bitwise_xor, mask)
    for low, high in itertools.combinations(range((min(extent, _FARTHEST) - 1).bit_length()), 2):
        words = f"interleaved {noun}s: the values are right, with bits {low} and {high} of the {noun}'s index swapped"
        yield words, partial(_with_bits_swapped, low, high)
    for count in range(1, min(extent // 2, _FARTHEST) + 1) if with_shifts else ():
        for sign, by in ("+", count), ("-", -count):
            yield f"shifted: {noun} i has the value of {noun} i {sign} {count}", partial(np.add, by)


def _with_bits_swapped(low: int, high: int, indices: _Indices) -> _Indices:
    differs = ((indices >> low) ^ (indices >> high)) & 1
    return indices ^ (differs * ((1 << low) | (1 << high)))


def _swapped_quarters(actual: AnyArray, expected: AnyArray, tolerance: Tolerance) -> str | None:
    """As when two registers of a fragment are given in the wrong order."""
    rows, columns = expected.shape[-2:] if expected.ndim > 1 else (1, 1)
    for half in (2, 4, 8, 16, 32):
        if not (rows % (2 * half) or columns % (2 * half)):
            tiles = expected.reshape(-1, rows // (2 * half), 2, half, columns // (2 * half), 2, half)
            if tolerance.accepts(actual, tiles.swapaxes(2, 5).reshape(actual.shape)).all():
                size = f"{2 * half}x{2 * half}"
                return f"swapped quarters: the top right and bottom left of each {size} tile have changed places"
    return None
