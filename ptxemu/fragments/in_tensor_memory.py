"""What the descriptors of a `tcgen05.mma` say, and charts of where its operands and those of a `tcgen05.cp` lie."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ptxemu.base.errors import LaunchError, did_you_mean
from ptxemu.fragments import in_memory
from ptxemu.fragments.chart import Cell, Chart
from ptxemu.isa.tensor.products import WIDEST_N
from ptxemu.isa.tensor.tcgen05.elements import ElementPlace, PlacedProduct
from ptxemu.isa.tensor.tcgen05.instruction_descriptors import (
    KINDS,
    SCALE_COUNTS,
    DescribedProduct,
    ProductVariant,
    describe,
)
from ptxemu.isa.tensor.tcgen05.layouts import COPIED_QUARTERS
from ptxemu.model.state import WARP_SIZE
from ptxemu.model.tensor_memory import BAND_LANES, CELL_BYTES, COLUMN_BYTES
from ptxemu.runtime.descriptors import IllegalDescriptor

_SHAPE = re.compile(r"m(\d{1,3})n(\d{1,3})(?:k\d{1,3})?")
_PLAIN_WORDS = "tcgen05", "mma", "sp", "ws", "block_scale", "cta_group::1", "cta_group::2", ""
_LEGEND = "A cell is lane:column of tensor memory, counted from the operand's address, and then its bits if not all."


def copy_layout(text: str) -> tuple[list[str], list[Chart]]:
    shape = re.search(r"\b(128x256b|128x128b|64x128b|32x128b)\b", text)
    multicast = next((each for each in COPIED_QUARTERS if each and each in text), None)
    rows = int(shape[1].partition("x")[0]) if shape else 0
    multicast = "warpx4" if rows == WARP_SIZE and not multicast else multicast
    quarters = COPIED_QUARTERS[multicast]
    if not shape or rows != WARP_SIZE * len(set(quarters)):
        hint = "the shapes are 128x256b, 128x128b, 64x128b.warpx2::02_13, 64x128b.warpx2::01_23 and 32x128b.warpx4"
        raise LaunchError("no layout is known for this `tcgen05.cp`", hint=hint)
    cells = [[Cell((f"rows {WARP_SIZE * each}-{WARP_SIZE * (each + 1) - 1}",), each)] for each in quarters]
    columns = int(shape[1].partition("x")[2][:-1]) // (8 * CELL_BYTES)
    notes = ["A lane takes one row of the matrix in shared memory, four bytes to a column."]
    name = ".".join(filter(None, ["tcgen05.cp", shape[1], multicast]))
    return [name], [Chart("The rows that the lanes take", notes, ("lane", "column"), (WARP_SIZE, columns), cells)]


def product_layout(text: str, operand: str | None, numbers: list[int]) -> tuple[list[str], list[Chart]]:
    """`numbers` may hold an instruction descriptor, and a matrix descriptor, which is longer."""
    instructions = [each for each in numbers if not each >> 32]
    matrices = [each for each in numbers if each >> 32]
    if instructions[1:] or matrices[1:]:
        raise LaunchError("give at most one instruction descriptor, and one matrix descriptor")
    variant, shape = _variant_named(text, a_in_cells=not matrices and (operand or "").upper() == "A")
    descriptor = instructions[0] if instructions else _usual_descriptor(variant, shape)
    fields = _fields_of(variant, descriptor)
    try:
        described = describe(variant, descriptor)
    except IllegalDescriptor as error:
        problem = f"ptxemu cannot run {error}" if error.is_unsupported else f"the instruction descriptor {error}"
        raise LaunchError(problem, notes=fields) from None
    heading = [
        described.product.name.replace("tcgen05", "tcgen05.mma", 1),
        f"Instruction descriptor {descriptor:#010x} of `.kind::{variant.kind}`",
        *(f"  {line}" for line in fields),
    ]
    if matrices:
        chart = _shared_chart(described, operand or "B", matrices[0])
        return [*heading, *in_memory.heading(matrices[0], is_tcgen05=True)], [chart]
    heading.append(_LEGEND)
    if variant.block_count == 2:
        heading.append("The odd block of the pair has the second half of the rows, in the same places.")
    return heading, _charts_of(described, operand or "")


def _fields_of(variant: ProductVariant, descriptor: int) -> list[str]:
    lines = []
    for name, value in variant.split(descriptor).items():
        first, bits = variant.fields[name]
        place = f"bits {first}-{first + bits - 1}" if bits > 1 else f"bit {first}"
        lines.append(f"{place:11} {name:18} {value}")
    return lines


def _shared_chart(described: DescribedProduct, operand: str, descriptor: int) -> Chart:
    if (name := operand.upper()) not in ("A", "B"):
        raise LaunchError(f"a matrix descriptor is for A or B, not for `{operand}`")
    transposed = described.transposes_a if name == "A" else described.transposes_b
    blocks = described.variant.block_count
    return in_memory.chart(descriptor, described.product, name, transposed=transposed, block_count=blocks)


def _charts_of(described: DescribedProduct, operand: str) -> list[Chart]:
    """Those whose name, or its first word, is `operand`. With none, all."""
    charts = dict(_charts(PlacedProduct(described)))
    asked = {"C": "D", "E": "METADATA"}.get(operand.upper(), operand.upper())
    wanted = [chart for name, chart in charts.items() if asked in ("", name.upper(), name.upper().partition(" ")[0])]
    if not wanted:
        hint = f"there are {', '.join(charts)}; with a matrix descriptor, A and B in shared memory"
        raise LaunchError(f"this product has no operand `{operand}` in tensor memory", hint=hint)
    return wanted


def _variant_named(text: str, *, a_in_cells: bool) -> tuple[ProductVariant, tuple[int, int] | None]:
    opcode = re.split(r"[\[%;]", re.sub(r"^\s*@\S+", "", text))[0]
    words = [word.removeprefix("kind::") for word in re.split(r"[.\s]", opcode) if not word.startswith("collector::")]
    vectors = {word for counts in SCALE_COUNTS.values() for word in counts if word}
    known = [*_PLAIN_WORDS, *KINDS, *vectors]
    for word in words:
        if word not in known and not _SHAPE.fullmatch(word):
            raise LaunchError(f"no layout is known for `{word[:40]}`", hint=did_you_mean(word, known))
    kind = next((word for word in words if word in KINDS), "f16")
    vector = next((word for word in words if word in vectors), None)
    counts = SCALE_COUNTS.get(kind, {None: 0})
    if vector not in counts:
        choices = ", ".join(f"`.{each}`" for each in counts if each) or "none"
        raise LaunchError(f"of the ways to count scales, `.kind::{kind}` takes {choices}")
    blocks, is_stationary = 1 + ("cta_group::2" in words), "ws" in words
    if is_stationary and (blocks == 2 or counts[vector]):
        raise LaunchError("`.ws` is for one block, and has no block scales")
    shape = next(filter(None, map(_SHAPE.fullmatch, words)), None)
    variant = ProductVariant(kind, blocks, "sp" in words, is_stationary, counts[vector], a_in_cells)
    return variant, (int(shape[1]), int(shape[2])) if shape else None


def _usual_descriptor(variant: ProductVariant, shape: tuple[int, int] | None) -> int:
    """For that shape or else the tallest and narrowest, with the first types of its kind and the widest sums."""
    kind, (m, n) = KINDS[variant.kind], shape or (variant.heights[-1], variant.widths(transposes_bytes=False)[0])
    if m % 16 or n % 8 or max(m, n) > WIDEST_N:
        hint = "M is 32, 64, 128 or 256, and N a multiple of 8"
        raise LaunchError(f"no `tcgen05.mma` has the shape m{m}n{n}", hint=hint)
    values = {"sparse": int(variant.is_sparse), "M / 16": m // 16, "N / 8": n // 8, "scales' type": 1}
    values |= {"A's type": min(kind.factors), "B's type": min(kind.factors), "D's type": max(kind.sums, default=0)}
    return sum(values.get(name, 0) << first for name, (first, _) in variant.fields.items())


def _charts(placed: PlacedProduct) -> Iterator[tuple[str, Chart]]:
    described, product = placed.described, placed.described.product
    layout, variant = described.accumulator, described.variant

    def chart(
        title: str, axes: str, shape: tuple[int, int], span: tuple[int, int], bits: int, at: Callable[..., ElementPlace]
    ) -> Chart:
        spots: Any = at(*np.mgrid[: shape[0] : span[0], : shape[1] : span[1]]).bit
        cells = [[_cell(bit, bits, span[0]) for bit in row] for row in spots.tolist()]
        down, across = axes.split()
        return Chart(title, [], (down, across), span, cells)

    rows, width = layout.rows, layout.width
    title = f"D: {rows} x {product.n} of {product.dtype}, in {width} columns. Each run takes neighbouring columns"
    yield "D", chart(title, "m n", (rows, product.n), (BAND_LANES, 8), product.dtype.bits, placed.of_d)
    if variant.a_in_cells:
        title, per_cell = f"A: {rows} x {product.stored_k} of {product.atype}", 32 // product.factor_bits
        title += ", repeated for each run of D's columns" * (width < product.n)
        yield "A", chart(title, "m k", (rows, product.stored_k), (BAND_LANES, per_cell), 32, placed.of_a)
    if variant.is_sparse:
        yield "metadata", chart("Sparse metadata", "m nibble", (rows, placed.nibbles), (8, 4), 16, placed.of_nibble)
    if count := variant.scale_count:
        copies = ". Each quarter of the lanes reads a copy of its own"
        of_a = chart(f"Scales of A{copies}", "m scale", (rows, count), (WARP_SIZE, 1), 8, placed.of_a_scale)
        yield "scales of A", of_a
        shape, span = (product.n, count), (min(width, WARP_SIZE), 1)
        of_b = chart(f"Scales of B{copies}", "n scale", shape, span, 8, lambda n, index: placed.of_b_scale(index, n))
        yield "scales of B", of_b


def _cell(first_bit: int, bits: int, lanes: int) -> Cell:
    column, within = divmod(first_bit, 8 * COLUMN_BYTES)
    lane, bit = divmod(within, 8 * CELL_BYTES)
    parts = [f"{lane}-{lane + lanes - 1}", str(column)]
    if bits < 8 * CELL_BYTES:
        parts.append(f"{bit}-{bit + bits - 1}")
    return Cell(tuple(parts), lane // WARP_SIZE)
