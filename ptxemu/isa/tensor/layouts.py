"""Which thread and register hold each element of a matrix. Every layout is stated here, once, as a NumPy table.

A thread's share of a matrix is its *fragment*. The 32 lanes form 8 *quads* of 4, and nearly every layout is tiled
from one pattern: a quad holds a row, and each of its lanes a run of neighbouring elements.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptxemu.base.forks import lazy

Indices = NDArray[np.intp]

_LANE = np.arange(32)[:, None]
_QUAD, _IN_QUAD = divmod(_LANE, 4)


@dataclass(frozen=True, eq=False)
class Layout:
    """Element i of thread t's fragment is at `rows[t, i]`, `columns[t, i]`. It is `bits` wide.

    Elements fill a thread's registers in order, each register from its low end. Some layouts hold several copies.
    """

    bits: int
    rows: Indices
    columns: Indices

    def __post_init__(self) -> None:
        holders = np.bincount(self.places.ravel(), minlength=self.shape[0] * self.shape[1])
        if holders.min() != holders.max() or self.rows.shape[1] % self.per_register:
            raise ValueError("a layout must fill whole registers, and hold every element equally often")

    @lazy
    def shape(self) -> tuple[int, int]:
        return int(self.rows.max()) + 1, int(self.columns.max()) + 1

    @property
    def threads(self) -> int:
        return len(self.rows)

    @property
    def register_bits(self) -> int:
        return max(self.bits, 32)

    @property
    def per_register(self) -> int:
        return self.register_bits // self.bits

    @property
    def registers(self) -> int:
        """How many each thread has."""
        return int(self.rows.shape[1]) // self.per_register

    @property
    def copies(self) -> int:
        return self.rows.size // (self.shape[0] * self.shape[1])

    @property
    def places(self) -> Indices:
        """The row-major position of each element, by register, then thread, then element of the register."""
        places = self.rows * self.shape[1] + self.columns
        return places.reshape(self.threads, -1, self.per_register).swapaxes(0, 1)

    def holders(self, copy: int = 0) -> Indices:
        """The inverse of `places`: for each element of the matrix, its flat index there."""
        return np.argsort(self.places.ravel(), kind="stable").reshape(*self.shape, self.copies)[..., copy]

    def distribute(self, matrix: NDArray[Any]) -> NDArray[Any]:
        """A matrix as fragments: a row for each thread."""
        return matrix[self.rows, self.columns]

    def collect(self, fragments: NDArray[Any], copy: int = 0) -> NDArray[Any]:
        """The inverse of `distribute`."""
        return fragments.reshape(self.threads, -1, self.per_register).swapaxes(0, 1).ravel()[self.holders(copy)]

    def transposed(self) -> Layout:
        return Layout(self.bits, self.columns, self.rows)

    def tiled(self, corners: Sequence[tuple[int, int]]) -> Layout:
        """Each thread holds one such fragment for the tile at each corner, in order."""
        rows, columns = zip(*((self.rows + row, self.columns + column) for row, column in corners), strict=True)
        return Layout(self.bits, np.hstack(rows), np.hstack(columns))

    def for_warpgroup(self) -> Layout:
        """Four warps hold one such matrix each, one below the other."""
        rows = np.vstack([self.rows + warp * self.shape[0] for warp in range(4)])
        return Layout(self.bits, rows, np.vstack([self.columns] * 4))


def _layout(bits: int, rows: Indices, columns: Indices) -> Layout:
    return Layout(bits, *np.broadcast_arrays(rows, columns))


def _by_quads(bits: int, run: int, height: int, width: int) -> Layout:
    """Tiles of 8 rows by 4 runs cover the matrix down, then across. Over 16 rows, 16 are finished first."""
    tile = _layout(bits, _QUAD, _IN_QUAD * run + np.arange(run))
    band = min(height, 16)
    tops, lefts = range(0, height, band), range(0, width, 4 * run)
    return tile.tiled([(top + down, left) for top in tops for left in lefts for down in range(0, band, 8)])


def left_factor(bits: int, m: int, k: int) -> Layout:
    """A. A register holds neighbours in a row."""
    return _by_quads(bits, max(32 // bits, 1), m, k)


def right_factor(bits: int, k: int, n: int) -> Layout:
    """B. A register holds neighbours in a column, and 8 columns are finished before the next 8."""
    return left_factor(bits, 8, k).transposed().tiled([(0, left) for left in range(0, n, 8)])


def accumulator(bits: int, m: int, n: int) -> Layout:
    """C and D. A lane holds pairs of neighbours in a row, whatever their width."""
    return _by_quads(bits, 2, m, n)


def sparse_metadata(bits: int, chunks: int) -> Layout:
    """For 16 rows of a sparse A with elements of `bits`: a nibble for each chunk of a row, to say what is stored.

    A row's nibbles need 1, 2 or 4 lanes of a quad. The instruction's selector says which copy is read.
    """
    share, nibble = _IN_QUAD % (chunks // 4), np.arange(8)
    if bits >= 16:
        return _layout(4, _QUAD + 8 * (nibble // 4), 4 * share + nibble % 4)
    return _layout(4, _QUAD + 8 * (share % 2), 8 * (share // 2) + nibble)


def row_scales(blocks: int) -> Layout:
    """The scales of 16 rows of A, a byte each. The instruction chooses a pair of lanes of each quad, and the bytes."""
    return _layout(8, _QUAD + 8 * (_IN_QUAD % 2), np.arange(4) % blocks)


def column_scales(blocks: int) -> Layout:
    """The scales of 8 columns of B. Here it chooses one lane of each quad."""
    return _layout(8, np.arange(4) % blocks, _QUAD)


MOVED_MATRIX = left_factor(16, 8, 8)
"""Each matrix of `ldmatrix`, `stmatrix` and `movmatrix`. With `.trans` it is transposed."""


@functools.cache
def moved_matrices(shape: str, count: int, trans: bool) -> Layout:
    """All that an `ldmatrix` or `stmatrix` moves, as it lies in memory: lane i gives the address of row i."""
    one = {
        "m8n8": MOVED_MATRIX,
        "m8n16": left_factor(8, 8, 16),
        "m16n16": left_factor(8, 16, 16),
        "m16n8": replace(accumulator(16, 16, 8), bits=8),
    }[shape]
    one = one.transposed() if trans else one
    return one.tiled([(index * one.shape[0], 0) for index in range(count)])


# In Volta's f16 m8n8k4, quads q and q + 4 work on product q of four. Its matrices lie one below the other here.
_PRODUCT, _UPPER = _QUAD % 4, _QUAD // 4


def quad_pair_left_factor(order: str) -> Layout:
    element, top = np.arange(4), 8 * _PRODUCT + 4 * _UPPER
    return _layout(16, top + _IN_QUAD, element) if order == "row" else _layout(16, top + element, _IN_QUAD)


def quad_pair_right_factor(order: str) -> Layout:
    element, top, left = np.arange(4), 4 * _PRODUCT, 4 * _UPPER
    if order == "row":
        return _layout(16, top + _IN_QUAD, left + element)
    return _layout(16, top + element, left + _IN_QUAD)


def quad_pair_accumulator(bits: int) -> Layout:
    element, top = np.arange(8), 8 * _PRODUCT + 4 * _UPPER
    if bits == 16:
        return _layout(bits, top + _IN_QUAD, element)
    return _layout(bits, top + (_LANE & 1) + (element & 2), (element & 4) + (_LANE & 2) + (element & 1))
