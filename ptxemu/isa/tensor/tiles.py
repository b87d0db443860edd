"""Moves elements between a warp's fragments and the multiplier's tiles. Each move is a shuffle read off a layout."""

from collections.abc import Sequence

import numpy as np

from ptxemu import jit
from ptxemu.isa.tensor.factors import ROWS
from ptxemu.isa.tensor.layouts import Indices, Layout
from ptxemu.isa.tensor.multiplier import arithmetic_of, multiply
from ptxemu.isa.tensor.products import Product
from ptxemu.jit import F32, U16, U32, U64, Value, where
from ptxemu.machine.floats.formats import HALF
from ptxemu.machine.floats.rounding import narrow
from ptxemu.machine.lanes import Lanes
from ptxemu.model.chips import Chip
from ptxemu.model.state import WARP_SIZE


def joined(registers: Sequence[Lanes]) -> Value:
    """The bits of several registers as one vector, in the order of `Layout.places`."""
    return jit.concatenate([register.unsigned.broadcast(WARP_SIZE) for register in registers])


def split(words: Value) -> list[Lanes]:
    return [words[start : start + WARP_SIZE] for start in range(0, words.count, WARP_SIZE)]


def shuffle(words: Value, bits: int, picks: Indices) -> Value:
    """Words made of the chosen elements of other words. Whole words are moved where that does the job."""
    runs = picks.reshape(-1, words.type.bits // bits)
    length = runs.shape[1]
    if np.array_equal(runs, runs[:, :1] // length * length + np.arange(length)):
        return words[(runs[:, 0] // length).tolist()]
    return words.view(jit.unsigned(bits))[picks.ravel().tolist()].view(words.type)


def a_tiles(layout: Layout, words: Value, height: int = ROWS) -> Value:
    """[tile][word][row]. A tile of 8 rows is filled up with copies."""
    picks = _in_tiles(layout.holders(), height)
    return shuffle(words, layout.bits, picks.reshape(len(picks), ROWS, -1, layout.per_register).swapaxes(1, 2))


def metadata_tile(layout: Layout, register: Lanes, selector: int) -> Value:
    """Each row's nibbles, as a u64."""
    picks = layout.holders(selector)
    padded = np.tile(picks, 16 // picks.shape[1])[:, ::4] // 4
    return shuffle(joined([register]), 16, padded).view(U64)


def scale_words(layout: Layout, register: Lanes, byte: Value, thread: Value) -> Value:
    """A word for each row of the layout, with its chosen scales from the lowest byte on."""
    per_word = layout.per_register // layout.shape[1]
    lanes = [layout.holders(copy)[:, 0] // layout.per_register for copy in range(0, layout.copies, per_word)]
    words, *others = (joined([register])[each.tolist()] for each in lanes)
    for index, other in enumerate(others, 1):
        words = where(thread == index, other, words)
    return words >> (8 * byte)


def sum_tiles(layout: Layout, words: Value, height: int = ROWS) -> Value:
    """[tile][column][row]. f16 is widened."""
    elements = jit.widen_half(words.view(U16)).unsigned if layout.bits == 16 else words
    return elements[_in_tiles(layout.holders(), height).swapaxes(1, 2).ravel().tolist()]


def sum_fragments(layout: Layout, tiles: Value, height: int = ROWS) -> Value:
    """The inverse of `sum_tiles`. It rounds to f16, which changes nothing after an f16 block sum."""
    width = layout.shape[1]
    rows, columns = divmod(layout.places.ravel(), width)
    elements = tiles[((rows // height * width + columns) * ROWS + rows % height).tolist()]
    return narrow(elements.view(F32), HALF).view(U32) if layout.bits == 16 else elements


def multiply_fragments(
    product: Product,
    chip: Chip,
    option: str | None,
    a: Sequence[Lanes],
    b: Sequence[Lanes],
    c: Sequence[Lanes],
    metadata: Value | None = None,
    a_scales: Value | None = None,
    b_scales: Value | None = None,
) -> list[Lanes]:
    """D, for an instruction that has all its operands in one warp's registers."""
    height = min(product.m, ROWS)
    count = product.batch * product.m // height
    columns = product.b.holders().reshape(product.batch, product.k, product.n).swapaxes(1, 2)
    left, right = a_tiles(product.a, joined(a), height), shuffle(joined(b), product.b.bits, columns)
    sums = sum_tiles(product.c, joined(c), height)
    a_at, b_at, sums_at = map(jit.spill, (left, right, sums))
    for tile in range(count):
        multiply(
            arithmetic_of(product, chip, option),
            a_at + tile * _size(left) // count,
            b_at + tile % product.batch * _size(right) // product.batch,
            sums_at + tile * _size(sums) // count,
            jit.constant(product.n, U32),
            metadata,
            a_scales,
            None if b_scales is None else jit.spill(b_scales),
        )
    return split(sum_fragments(product.d, jit.load(sums_at, sums.type, sums.count), height))


def _in_tiles(matrix: Indices, height: int) -> Indices:
    """[tile][row][column]"""
    return matrix.reshape(-1, height, matrix.shape[1])[:, np.arange(ROWS) % height]


def _size(value: Value) -> int:
    return value.count * value.type.size
