"""Which lane and column of tensor memory hold each element of each operand. Every layout is stated here, once.

The functions are plain integer arithmetic, so they serve Python numbers, NumPy arrays and emitted code alike.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from ptxemu.isa.tensor import layouts
from ptxemu.isa.tensor.layouts import Layout
from ptxemu.model.state import WARP_SIZE
from ptxemu.model.tensor_memory import BAND_LANES, CELL_LANES

_THREAD = np.arange(WARP_SIZE)[:, None]

SPLIT_SHAPE = "16x32bx2"
MOVE_SHAPES = "32x32b", "16x64b", "16x128b", "16x256b", SPLIT_SHAPE
MOST_MOVED = 128
"""Registers, by one instruction."""
REPEATS = [f"x{1 << power}" for power in range(MOST_MOVED.bit_length())]


@functools.cache
def _pattern(shape: str) -> Layout:
    if shape == "16x128b":
        return layouts.left_factor(32, BAND_LANES, 4)
    if shape == "16x256b":
        return layouts.accumulator(32, BAND_LANES, 8)
    lanes, columns = {
        "32x32b": (_THREAD, 0 * _THREAD),
        "16x64b": (_THREAD // 4 + 8 * (_THREAD % 2), _THREAD // 2 % 2),
        SPLIT_SHAPE: (_THREAD % BAND_LANES, _THREAD // BAND_LANES),
    }[shape]
    return Layout(32, lanes, columns)


class CellMove(NamedTuple):
    """What a `tcgen05.ld` or a `tcgen05.st` moves: `repeats` of a shape's pattern, side by side.

    If it `is_packed`, each column of the pattern stands for the low halves of two.
    """

    shape: str
    repeats: int
    is_packed: bool

    @property
    def pattern(self) -> Layout:
        """Its rows are lanes. The two columns of the split shape are in two *parts*, each with its own address."""
        return _pattern(self.shape)

    @property
    def parts(self) -> int:
        return 2 if self.shape == SPLIT_SHAPE else 1

    @property
    def lanes(self) -> int:
        return self.pattern.shape[0]

    @property
    def registers(self) -> int:
        return self.pattern.registers * self.repeats

    @property
    def columns(self) -> int:
        """Of each part."""
        return self.pattern.shape[1] // self.parts * self.repeats * (1 + self.is_packed)

    @property
    def fragment(self) -> Layout:
        """All that it moves. The second part's columns follow the first's."""
        places = [[self.place(thread, each) for each in range(self.registers)] for thread in range(WARP_SIZE)]
        parts, lanes, columns = np.moveaxis(np.array(places), 2, 0)
        halves = np.arange(1 + self.is_packed)
        columns = ((parts * self.columns + columns)[..., None] + halves).reshape(WARP_SIZE, -1)
        return Layout(32 // len(halves), np.repeat(lanes, len(halves), axis=1), columns)

    def column_at(self, repeat: Any, pattern_column: int) -> tuple[int, Any]:
        """The part, and the first column in it."""
        width = self.pattern.shape[1] // self.parts
        part, within = divmod(pattern_column, width)
        return part, (repeat * width + within) * (1 + self.is_packed)

    def place(self, thread: int, register: int) -> tuple[int, int, int]:
        """The part, the lane and the first column."""
        repeat, within = divmod(register, self.pattern.registers)
        part, column = self.column_at(repeat, int(self.pattern.columns[thread, within]))
        return part, int(self.pattern.rows[thread, within]), column


COPIED_QUARTERS = {
    None: (0, 1, 2, 3),
    "warpx2::02_13": (0, 1, 0, 1),
    "warpx2::01_23": (0, 0, 1, 1),
    "warpx4": (0, 0, 0, 0),
}
"""For each multicast of a `tcgen05.cp`: which run of 32 rows each quarter of the lanes takes."""


class AccumulatorLayout(NamedTuple):
    """One block's `rows` of D. With fewer than there are lanes, it `folds` its columns over them, or leaves half idle.

    A in tensor memory, and the sparse metadata, have each row in the lanes that have that row of D.
    """

    rows: int
    columns: int
    folds: bool

    @property
    def is_half(self) -> bool:
        """If so, it may start at lane 16 instead of 0."""
        return self.rows < CELL_LANES and not self.folds

    @property
    def width(self) -> int:
        """In tensor memory."""
        return self.columns if self.is_half else self.columns * self.rows // CELL_LANES

    def place(self, row: Any, column: Any) -> tuple[Any, Any]:
        """The lane and the column."""
        if self.is_half:
            return row % BAND_LANES + row // BAND_LANES * WARP_SIZE, column
        return row + column // self.width * self.rows, column % self.width

    def corners(self) -> dict[int, tuple[int, int]]:
        """For each band that it uses, the row and the column of that band's first element."""
        corners = [(m, n) for m in range(0, self.rows, BAND_LANES) for n in range(0, self.columns, self.width)]
        return {self.place(*corner)[0] // BAND_LANES: corner for corner in corners}


def scale_place(lane: Any, index: Any) -> tuple[Any, Any]:
    """The lane and the column of the scales that a lane of D takes for a row of A, or for one of its own columns.

    So each quarter of the lanes needs a copy of its own.
    """
    return lane // WARP_SIZE * WARP_SIZE + index % WARP_SIZE, index // WARP_SIZE


METADATA_NIBBLES = 4


def metadata_place(lane: Any, piece: Any, *, is_wide: bool) -> tuple[Any, Any, Any]:
    """The lane, column and first bit of a row's `piece`th four nibbles. It `is_wide` for 16- and 32-bit elements."""
    if is_wide:
        return (lane & ~8) | (8 * piece), 0, 2 * (lane & 8)
    return lane, piece // 2, 16 * (piece % 2)


def metadata_pieces(*, is_wide: bool) -> range:
    return range(2 if is_wide else 4)
