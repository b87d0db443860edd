"""Multiplies tiles, for `mma`, `wmma`, `wgmma` and `tcgen05.mma` alike. In memory, as words (see `factors.py`):

    A     [word][row]      16 rows
    B     [column][word]   a multiple of 8 columns
    sums  [column][row]    C before and D after, as f32, f64 or s32
    scales of B  [column]  a word each, with the first scale in its lowest byte

So a vector is 16 rows, and an element of B is a scalar that they share.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import NamedTuple

from ptxemu import jit
from ptxemu.isa.tensor.block_sum import Adder, ScalesOfColumn, Summands, add_block, add_groups
from ptxemu.isa.tensor.factors import COLUMNS, ROWS, Columns, Factors, Packing, Scales, unpack
from ptxemu.isa.tensor.products import Product, Scaling
from ptxemu.isa.types import TYPES, PtxType
from ptxemu.jit import F32, S32, S64, U32, Value, Variable
from ptxemu.machine.floats.arithmetic import multiply_add
from ptxemu.machine.floats.formats import canonical
from ptxemu.machine.floats.rounding import Rounding
from ptxemu.model.chips import Chip

_GROUP_ADDER = Adder(TYPES["f32"], kept_bits=35, lowest_exponent=-139)
_GROUP_WORDS = 2


class Method(enum.Enum):
    BLOCKS = enum.auto()  # block sums, chained from C
    BLOCKS_THEN_C = enum.auto()  # chained from zero, and C added afterwards
    GROUPS = enum.auto()  # one block sum of scaled groups
    NO_TENSOR_CORE = enum.auto()  # ordinary f32 additions
    FUSED = enum.auto()  # f64 multiply-adds
    INTEGER = enum.auto()


class Arithmetic(NamedTuple):
    """All that decides a tile's product. `words` counts those of a row of A. `option` is a modifier, if any."""

    method: Method
    a: Packing
    b: Packing
    result: PtxType
    words: int
    is_sparse: bool
    option: str | None
    adder: Adder | None = None
    blocks: tuple[Summands, ...] = ()
    scaling: Scaling | None = None

    @property
    def b_words(self) -> int:
        return self.words * (2 if self.is_sparse else 1)


def arithmetic_of(product: Product, chip: Chip, option: str | None = None) -> Arithmetic:
    """How a chip computes a product. `option` is a rounding mode, `satfinite`, `and` or `xor`."""
    atype, btype, core = product.atype, product.btype, chip.tensor_core
    bits = product.factor_bits
    a, b = Packing(atype, atype, bits), Packing(btype, btype, bits)
    words = product.stored_k * bits // max(bits, 32)
    result = product.dtype if product.dtype is product.ctype else TYPES["f32"]
    common = result, words, product.is_sparse, option
    if a.unpacked is not F32:
        return Arithmetic(Method.FUSED if atype.is_float else Method.INTEGER, a, b, *common)
    if product.batch > 1 and not core.has_quad_pairs:
        return Arithmetic(Method.NO_TENSOR_CORE, a, b, *common)
    if bits == 4:
        groups = _in_steps(words, _GROUP_WORDS, a.planes)
        return Arithmetic(Method.GROUPS, a, b, *common, _GROUP_ADDER, groups, product.scaling)

    adder = Adder(result, core.kept_bits, core.lowest_exponent_f16 if result.bits == 16 else core.lowest_exponent_f32)
    block_words = core.block // 2
    if bits == 8 and product.opcode.startswith("mma") and not core.mma_has_fp8:
        # The compiler widens the factors, and makes two f16 instructions of this one.
        halves = tuple(Summands(range(words), range(plane, plane + 2)) for plane in (0, 2))
        a, b = Packing(atype, TYPES["f16"], bits), Packing(btype, TYPES["f16"], bits)
        return Arithmetic(Method.BLOCKS_THEN_C, a, b, *common, adder, halves)
    if bits == 8:
        adder = adder._replace(kept_bits=core.kept_bits_fp8, fraction_bits=min(core.kept_bits_fp8, 23))
    if (product.opcode, atype.name) == ("wmma", "tf32"):
        block_words = 4  # The compiler makes two m16n8k4 of it.
    return Arithmetic(Method.BLOCKS, a, b, *common, adder, _in_steps(words, block_words, a.planes), product.scaling)


def _in_steps(words: int, step: int, planes: int) -> tuple[Summands, ...]:
    return tuple(Summands(range(start, min(start + step, words)), range(planes)) for start in range(0, words, step))


@jit.routine
def multiply(
    arithmetic: Arithmetic,
    a: Value,
    b: Value,
    sums: Value,
    columns: Value,
    metadata: Value | None,
    a_scales: Value | None = None,
    b_scales: Value | None = None,
) -> None:
    """`a`, `b`, `sums` and `b_scales` are pointers.

    `metadata` is each row's nibbles in a u64, if A is sparse. `a_scales` is each row's scales in a u32.
    """
    type, words = arithmetic.a.unpacked, arithmetic.words
    left = unpack(arithmetic.a, a, words * ROWS, ROWS)
    row_scales = [] if a_scales is None else _unpack_scales(arithmetic, a_scales)

    with jit.for_range(columns, step=COLUMNS) as first:
        tile = b + first * (arithmetic.b_words * type.size)
        if metadata is None:
            right = unpack(arithmetic.b, tile, COLUMNS * words, 1)
        else:
            right = unpack(arithmetic.b, _select(arithmetic, tile, metadata), COLUMNS * words * ROWS, ROWS)
        tile_sums = Columns(sums + first * (ROWS * type.size), type)
        if b_scales is None:
            _METHODS[arithmetic.method](arithmetic, left, right, tile_sums)
        else:
            scales = _scales_of_column(
                row_scales, _unpack_scales(arithmetic, jit.load(b_scales + first * 4, U32, COLUMNS))
            )
            _add_scaled(arithmetic, left, right, tile_sums, scales)


def _unpack_scales(arithmetic: Arithmetic, words: Value) -> list[Scales]:
    assert arithmetic.scaling
    return [Scales.of(words, index, arithmetic.scaling.type) for index in range(arithmetic.scaling.blocks)]


def _scales_of_column(of_rows: list[Scales], of_columns: list[Scales]) -> ScalesOfColumn:
    stored = [(jit.Array.of(each.value), jit.Array.of(each.exponent)) for each in of_columns]

    def scales(column: Value) -> list[Scales]:
        pairs = zip(of_rows, stored, strict=True)
        return [row.times(Scales(values[column], exponents[column])) for row, (values, exponents) in pairs]

    return scales


def _add_scaled(arithmetic: Arithmetic, a: Factors, b: Factors, sums: Columns, scales: ScalesOfColumn) -> None:
    assert arithmetic.adder
    if arithmetic.method is Method.GROUPS:
        add_groups(arithmetic.adder, arithmetic.blocks, a, b, sums, scales)
    else:
        (block,) = arithmetic.blocks
        add_block(arithmetic.adder, block, a, b, sums, scales)


def _select(arithmetic: Arithmetic, tile: Value, metadata: Value) -> Value:
    """For each row, the half of B that its stored elements meet: [column][word][row]. The rest is never looked at.

    Two bits of metadata choose among four units: of 16 bits for wide types (half a tf32), else of 8 (two of 4 bits).
    So each word of A draws on two words of B.
    """
    chosen = jit.scratch(COLUMNS * arithmetic.words * ROWS * 4)
    with jit.for_range(arithmetic.words) as word, jit.for_range(COLUMNS) as column:
        index = column * arithmetic.words + word
        low, high = (jit.load(tile + (index * 8 + offset), U32) for offset in (0, 4))
        if arithmetic.a.bits >= 16:
            choices = (metadata >> (word * 4)).to(U32)
            picks = [jit.where((choices & (2 << at)) == 0, low, high) >> (((choices >> at) & 1) * 16) for at in (0, 2)]
        else:
            choices = (metadata >> (word * 8)).to(U32)
            picks = [(low if at < 4 else high) >> (((choices >> at) & 3) * 8) for at in (0, 2, 4, 6)]
        unit = 32 // len(picks)
        placed = [(pick & ((1 << unit) - 1)) << (index * unit) for index, pick in enumerate(picks)]
        jit.store(chosen + index * (ROWS * 4), sum(placed[1:], placed[0]))
    return chosen


def _chain_blocks(arithmetic: Arithmetic, a: Factors, b: Factors, sums: Columns) -> None:
    assert arithmetic.adder
    for block in arithmetic.blocks:
        add_block(arithmetic.adder, block, a, b, sums)


def _chain_blocks_then_add(arithmetic: Arithmetic, a: Factors, b: Factors, sums: Columns) -> None:
    products = Columns.scratch(F32)
    jit.clear(products.pointer, COLUMNS * ROWS * F32.size)
    _chain_blocks(arithmetic, a, b, products)
    with jit.for_range(COLUMNS) as column:
        sums.put(column, canonical(sums.at(column) + products.at(column)))


def _by_columns(
    add: Callable[[Arithmetic, Factors, Factors, Value], Value],
) -> Callable[[Arithmetic, Factors, Factors, Columns], None]:
    def add_to_tile(arithmetic: Arithmetic, a: Factors, b: Factors, sums: Columns) -> None:
        with jit.for_range(COLUMNS) as column:
            sums.put(column, add(arithmetic, a, b.column(column), sums.at(column)))

    return add_to_tile


def _add_as_ieee(arithmetic: Arithmetic, a: Factors, b: Factors, c: Value) -> Value:
    p0, p1, p2, p3 = (a.value(word, plane) * b.value(word, plane) for word in (0, 1) for plane in (0, 1))
    if arithmetic.result.bits == 16:
        return canonical(c + (p0 + p1) + (p2 + p3))
    return canonical(c + (p0 + 0.0 + p1 + p2 + p3))


def _fuse(arithmetic: Arithmetic, a: Factors, b: Factors, c: Value) -> Value:
    total = Variable(c)
    with jit.for_range(arithmetic.words) as word:
        total.value = multiply_add(
            a.value(word, 0), b.value(word, 0).broadcast(ROWS), total.value, Rounding.of(arithmetic.option)
        )
    return total.value


def _add_integers(arithmetic: Arithmetic, a: Factors, b: Factors, c: Value) -> Value:
    def term(x: Value, y: Value) -> Value:
        if arithmetic.a.type.bits == 1:
            return jit.count_ones(x & y if arithmetic.option == "and" else x ^ y)
        return x * y

    total = Variable(jit.constant(0, S32, ROWS))
    with jit.for_range(arithmetic.words) as word:
        for plane in range(arithmetic.a.planes):
            total.value += term(a.value(word, plane), b.value(word, plane))
    if arithmetic.option == "satfinite":
        return jit.clamp_to(c.to(S64) + total.value.to(S64), S32).to(S32)
    return c + total.value


_METHODS = {
    Method.BLOCKS: _chain_blocks,
    Method.BLOCKS_THEN_C: _chain_blocks_then_add,
    Method.NO_TENSOR_CORE: _by_columns(_add_as_ieee),
    Method.FUSED: _by_columns(_fuse),
    Method.INTEGER: _by_columns(_add_integers),
}
