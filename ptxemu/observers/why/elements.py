"""Elements of arrays, and sets of them, as a user writes those."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Index = tuple[int, ...]


class Element(NamedTuple):
    """`at` is empty if the name stands for just this."""

    name: str
    at: Index = ()
    dtype: np.dtype[Any] | None = None

    def __str__(self) -> str:
        return f"{self.name}[{','.join(map(str, self.at))}]" if self.at else self.name


def index_at(array: NDArray[Any], offset: int) -> Index | None:
    """Of the element that holds the byte so far from the first. None if that lies in a gap."""
    strides, shape = array.strides, array.shape
    offset += sum((length - 1) * -stride for length, stride in zip(shape, strides, strict=True) if stride < 0)
    index = [0] * array.ndim
    for axis in sorted(range(array.ndim), key=lambda axis: -abs(strides[axis])):
        if strides[axis]:
            steps = min(offset // abs(strides[axis]), shape[axis] - 1)
            offset -= steps * abs(strides[axis])
            index[axis] = steps if strides[axis] > 0 else shape[axis] - 1 - steps
    return tuple(index) if offset < array.itemsize else None


def spell_indices(name: str, indices: set[Index], most: int, *, is_whole: bool) -> str:
    """As slices, such as `a[5,0:128]`. The ragged part that a search found before it gave up would only mislead."""
    if indices == {()}:
        return name
    boxes: list[tuple[range, ...]] = [tuple(range(at, at + 1) for at in index) for index in indices]
    for axis in reversed(range(len(boxes[0]))):
        lines: dict[tuple[range, ...], list[int]] = {}
        for box in boxes:
            lines.setdefault(box[:axis] + box[axis + 1 :], []).append(box[axis].start)
        boxes = [(*rest[:axis], run, *rest[axis:]) for rest, starts in lines.items() for run in _runs(sorted(starts))]
    if len(boxes) > 1 and not is_whole:
        return name
    boxes.sort(key=lambda box: [each.start for each in box])
    words = [f"{name}[{','.join(map(_spell_range, box))}]" for box in boxes[:most]]
    if left := sum(math.prod(map(len, box)) for box in boxes[most:]):
        words.append(f"{left} more of {name}")
    return ", ".join(words)


def _runs(numbers: Sequence[int]) -> Iterator[range]:
    """Evenly spaced ones. It takes three to show a stride other than 1."""
    start = 0
    while start < len(numbers):
        stop = start + 1
        stride = numbers[stop] - numbers[start] if stop < len(numbers) else 1
        while stop < len(numbers) and numbers[stop] - numbers[stop - 1] == stride:
            stop += 1
        if stride != 1 and stop - start < 3:
            stop, stride = start + 1, 1
        yield range(numbers[start], numbers[stop - 1] + 1, stride)
        start = stop


def _spell_range(run: range) -> str:
    return str(run.start) if len(run) == 1 else f"{run.start}:{run.stop}" + f":{run.step}" * (run.step != 1)
