"""Words a mismatch: how many elements, the first few, a map of them all, and their pattern."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ptxemu.harness.comparison.closeness import AnyArray, Mask, Tolerance, bits, distance, is_number, ulps_apart
from ptxemu.harness.comparison.leftovers import sign_of_unwritten
from ptxemu.harness.comparison.patterns import patterns
from ptxemu.isa.dtypes import is_floating

_LISTED = 5
_MAP_ROWS, _MAP_COLUMNS = 24, 64


def describe_mismatch(
    actual: AnyArray,
    expected: AnyArray,
    tolerance: Tolerance,
    *,
    before: AnyArray | None = None,
    sanitizer: str | None = None,
    explain: Callable[[int], str | None] | None = None,
) -> str | None:
    """None if they match. `before` is what `actual` held before the launch.

    `sanitizer` is how the user would turn that on, for a hint. `explain` gives one for an element, by its flat index.

    A scalar is expected of every element, and a flat array takes the other's shape.
    """
    if expected.dtype.type is np.void and expected.itemsize == actual.itemsize:
        expected = expected.view(actual.dtype)
    if actual.dtype != expected.dtype and not (is_number(actual.dtype) and is_number(expected.dtype)):
        return f"the type is {actual.dtype}, but {expected.dtype} is expected"
    shape = expected.shape if actual.ndim <= 1 and actual.size == expected.size else actual.shape
    if expected.ndim and (expected.size != actual.size or (expected.ndim > 1 and expected.shape != shape)):
        swapped = expected.ndim == 2 and expected.shape[::-1] == shape and tolerance.accepts(actual, expected.T).all()
        return f"the shape is {actual.shape}, but {expected.shape} is expected" + ": it is transposed" * bool(swapped)
    shape = shape or (1,)
    actual = actual.reshape(shape)
    expected = expected.reshape(shape) if expected.ndim else np.broadcast_to(expected, shape)
    wrong = ~tolerance.accepts(actual, expected)
    if not wrong.any():
        return None

    lines = [f"{wrong.sum()} of {wrong.size} elements differ" + f" by more than {tolerance}" * bool(str(tolerance))]
    before = None if before is None else before.view(actual.dtype).reshape(shape)
    lines += [f"pattern: {pattern}" for pattern in patterns(actual, expected, wrong, tolerance, before)]
    for flat in np.flatnonzero(wrong)[:_LISTED]:
        index = np.unravel_index(flat, shape)
        place = ", ".join(map(str, index))
        found, wanted = (_element(each, index, actual.dtype) for each in (actual, expected))
        lines.append(f"[{place}] is {found}, expected {wanted}")
    if is_number(actual.dtype):
        lines += _largest_error(actual[wrong], expected[wrong])
    lines += _map(wrong) if wrong.size > _LISTED else []
    if sanitizer and (sign := sign_of_unwritten(actual[wrong], expected[wrong])):
        lines.append(f"hint: {sign}; `{sanitizer}` finds where such a value is used")
    if explain and (hint := explain(int(np.argmax(wrong)))):
        lines.append(f"hint: {hint}")
    return "\n  ".join(lines)


def _element(array: AnyArray, index: tuple[np.intp, ...], dtype: np.dtype[Any]) -> str:
    """A float of the result's own type comes with its bits."""
    if not is_floating(dtype) or array.dtype != dtype:
        return str(array[index])
    return f"{array[index]!s} ({int(bits(array)[index]):#0{2 + 2 * array.itemsize}x})"


def _largest_error(actual: AnyArray, expected: AnyArray) -> list[str]:
    with np.errstate(all="ignore"):
        apart = distance(actual, expected)
        ulps = ulps_apart(actual, expected) if is_floating(actual.dtype) else None
    if not (finite := np.isfinite(apart if ulps is None else apart + ulps)).any():
        return []
    in_ulps = "" if ulps is None else f", and {ulps[finite].max():.0f} in ulps"
    return [f"the largest error is {apart[finite].max():.6g}{in_ulps}"]


def _map(wrong: Mask) -> list[str]:
    """A character for each cell of elements. A flat array is wrapped into rows."""
    if wrong.ndim == 1:
        columns = _MAP_COLUMNS * _cell(wrong.size, _MAP_COLUMNS * _MAP_ROWS // 3)
        height, width, stride = 1, columns // _MAP_COLUMNS, columns
        rows = [wrong[None, start : start + columns] for start in range(0, wrong.size, columns)]
        cell = f"{width} element{'s' * (width > 1)}"
    else:
        table = wrong.reshape(-1, wrong.shape[-1])
        height, width = _cell(table.shape[0], _MAP_ROWS), _cell(table.shape[1], _MAP_COLUMNS)
        rows, stride = [table[start : start + height] for start in range(0, len(table), height)], height
        cell = f"{height}x{width} elements" if height * width > 1 else "1 element"
    lines = [f"map, {cell} to a character (# wrong, + partly wrong, . right):"]
    margin = len(str((len(rows) - 1) * stride))
    for number, row in enumerate(rows):
        cells = (row[:, start : start + width] for start in range(0, row.shape[1], width))
        marks = "".join("#" if each.all() else "+" if each.any() else "." for each in cells)
        lines.append(f"  {number * stride:>{margin}} {marks}")
    return lines


def _cell(extent: int, most: int) -> int:
    """A power of two, so that cells line up with tiles."""
    return 1 << (-(-extent // most) - 1).bit_length()
