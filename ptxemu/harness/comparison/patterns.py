"""The shapes that kernels' mistakes tend to take."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from ptxemu.harness.comparison.closeness import AnyArray, Mask, Tolerance, bits
from ptxemu.harness.comparison.reorderings import reordering

# A pattern that has too few wrong elements behind it would fit by chance.
_ENOUGH = 2
_SMALLEST_TILE = 4


def patterns(
    actual: AnyArray, expected: AnyArray, wrong: Mask, tolerance: Tolerance, before: AnyArray | None
) -> Iterator[str]:
    """What the wrong elements have in common."""
    if _is_transposed(actual, expected, wrong, tolerance):
        yield "transposed: the values are right, with rows and columns swapped"
        return
    if reordered := reordering(actual, expected, wrong, tolerance):
        yield reordered
        return
    if unwritten := _never_written(actual, wrong, before):
        yield unwritten
    if wrong.sum() >= _ENOUGH or wrong.flat[-1]:
        yield from filter(None, [_ragged_edge(wrong) or _one_tile(wrong)])


def _is_transposed(actual: AnyArray, expected: AnyArray, wrong: Mask, tolerance: Tolerance) -> bool:
    if actual.ndim < 2 or wrong.sum() < _ENOUGH:
        return False
    swapped = np.swapaxes(expected, -1, -2)
    # Either side may be the one that was laid out by columns.
    candidates = swapped.reshape(actual.shape), np.swapaxes(expected.reshape(swapped.shape), -1, -2)
    return any(tolerance.accepts(actual, np.ascontiguousarray(each)).all() for each in candidates)


def _never_written(actual: AnyArray, wrong: Mask, before: AnyArray | None) -> str | None:
    values = bits(actual)[wrong]
    if before is not None:
        same = (values == bits(before)[wrong]).all()
        return "never written: every wrong element still has its value from before the launch" if same else None
    if not values.view(np.uint8).any():
        return "never written, perhaps: every wrong element is zero"
    with np.errstate(invalid="ignore"):
        return "never written, perhaps: every wrong element is NaN" if (actual != actual)[wrong].all() else None


def _ragged_edge(wrong: Mask) -> str | None:
    """All that is wrong lies past the last whole tile, for the largest tile that fits so."""
    axes = ["element"] if wrong.ndim == 1 else ["row", "column"]
    wrong = np.asarray(wrong.any(axis=tuple(range(wrong.ndim - 2))))
    indices = np.nonzero(wrong)
    fits = []
    for starts in itertools.product(*([None, *_last_tiles(extent)] for extent in wrong.shape)):
        edges = [(axis, start) for axis, start in enumerate(starts) if start is not None]
        if edges and np.logical_or.reduce([indices[axis] >= start for axis, start in edges]).all():
            area = wrong.size - math.prod(start or extent for start, extent in zip(starts, wrong.shape, strict=True))
            fits.append((area, " and ".join(f"{axes[axis]}s from {start} on" for axis, start in edges)))
    if not fits:
        return None
    area, where = min(fits)
    return f"the ragged edge: only {where}, past the last whole tile" if 2 * len(indices[0]) > area else None


def _last_tiles(extent: int) -> set[int]:
    """Where a last, partial tile would begin, for each likely size of tile."""
    sizes = (_SMALLEST_TILE << shift for shift in range(9))
    return {extent - extent % size for size in sizes if extent % size and extent > size}


def _one_tile(wrong: Mask) -> str | None:
    spans = []
    for index, extent in zip(np.nonzero(wrong), wrong.shape, strict=True):
        first, last = int(index.min()), int(index.max())
        size = 1 << (first ^ last).bit_length()
        start = first - first % size
        spans.append(range(start, min(start + size, extent)))
    area = math.prod(map(len, spans))
    if area == wrong.size or area < _SMALLEST_TILE or 2 * wrong.sum() <= area:
        return None
    size_text = "x".join(str(len(span)) for span in spans[-2:])
    return f"one tile: only the {size_text} at [{', '.join(f'{span.start}:{span.stop}' for span in spans)}]"
