"""Where each element of one product's operands is, for the tools that show them. It emits no code.

Indices may be Python numbers or NumPy arrays. Rows and columns count through the whole product, which a pair shares.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ptxemu.isa.tensor.descriptors import CHUNK_BYTES, MatrixDescriptor
from ptxemu.isa.tensor.tcgen05.instruction_descriptors import DescribedProduct, ProductVariant, describe
from ptxemu.isa.tensor.tcgen05.layouts import METADATA_NIBBLES, metadata_pieces, metadata_place, scale_place
from ptxemu.isa.types import PtxType, bits_below
from ptxemu.model.program import Form
from ptxemu.model.tensor_memory import BAND_LANES, PatchRole, cell_offset, column_of, lane_of


class ElementPlace(NamedTuple):
    """An element starts at a `bit` of a block's tensor memory, as the host has that, or of its shared memory."""

    block: Any
    in_cells: bool
    bit: Any


def variant_of(form: Form) -> ProductVariant | None:
    variant = dict(form.constants).get("variant")
    return variant if isinstance(variant, ProductVariant) else None


class PlacedProduct(NamedTuple):
    """A product with its other operands. Each is an address in tensor memory, or a matrix descriptor."""

    described: DescribedProduct
    d: int = 0
    a: int = 0
    b: int = 0
    metadata: int = 0
    a_scales: int = 0
    b_scales: int = 0

    @staticmethod
    def of(variant: ProductVariant, work: Any) -> PlacedProduct:
        """From the host's view of a `TensorWork`."""
        described = describe(variant, work.instruction_descriptor)
        d, a, metadata, a_scales, b_scales = (patch.column for patch in work.patches)
        first_lane = 0 if work.patches[PatchRole.D].bands & 1 else BAND_LANES
        a = a if variant.a_in_cells else work.a.descriptor
        metadata -= described.selector
        return PlacedProduct(described, d + (first_lane << 16), a, work.b.descriptor, metadata, a_scales, b_scales)

    def element_at(self, block: int, lane: int, column: int) -> tuple[int, int]:
        """The row and the column of D that a cell holds."""
        layout = self.described.accumulator
        band, within = divmod(lane - lane_of(self.d), BAND_LANES)
        row, first = layout.corners()[band]
        return block * layout.rows + row + within, first + column - column_of(self.d)

    def of_d(self, row: Any, column: Any) -> ElementPlace:
        block, lane, at = self._in_d(row, column)
        return _in_cells(block, lane, column_of(self.d) + at, 0)

    def of_a(self, row: Any, depth: Any, column: Any = 0) -> ElementPlace:
        """`depth` counts the elements that are stored. Where D is folded, each `column` has its own copy of A."""
        described = self.described
        block, lane, _ = self._in_d(row, column)
        if described.variant.a_in_cells:
            room = described.product.factor_bits
            word, bit = divmod(depth * room + bits_below(described.product.atype, room), 32)
            return _in_cells(block, lane, column_of(self.a) + word, bit)
        line, type = row % described.accumulator.rows, described.product.atype
        return ElementPlace(block, False, self._in_shared(self.a, line, depth, type, transposed=described.transposes_a))

    def of_b(self, depth: Any, column: Any) -> ElementPlace:
        described, product = self.described, self.described.product
        block, line = divmod(column, product.n // described.variant.block_count)
        return ElementPlace(
            block, False, self._in_shared(self.b, line, depth, product.btype, transposed=described.transposes_b)
        )

    def of_a_scale(self, row: Any, index: Any, column: Any = 0) -> ElementPlace:
        block, lane, _ = self._in_d(row, column)
        lane, at = scale_place(lane, row % self.described.accumulator.rows)
        return _in_cells(block, lane, column_of(self.a_scales) + at, 8 * (self.described.first_a_scale + index))

    def of_b_scale(self, index: Any, column: Any, row: Any = 0) -> ElementPlace:
        block, lane, in_d = self._in_d(row, column)
        lane, at = scale_place(lane, in_d)
        return _in_cells(block, lane, column_of(self.b_scales) + at, 8 * (self.described.first_b_scale + index))

    @property
    def nibbles(self) -> int:
        """How many a row's metadata has."""
        return METADATA_NIBBLES * len(metadata_pieces(is_wide=self.described.is_wide))

    def of_nibble(self, row: Any, index: Any, column: Any = 0) -> ElementPlace:
        block, lane, _ = self._in_d(row, column)
        lane, at, bit = metadata_place(lane, index // METADATA_NIBBLES, is_wide=self.described.is_wide)
        at += column_of(self.metadata) + self.described.selector
        return _in_cells(block, lane, at, bit + 4 * (index % METADATA_NIBBLES))

    def _in_d(self, row: Any, column: Any) -> tuple[Any, Any, Any]:
        layout = self.described.accumulator
        lane, at = layout.place(row % layout.rows, column)
        return row // layout.rows, lane + lane_of(self.d), at

    def _in_shared(self, descriptor: int, line: Any, depth: Any, type: PtxType, *, transposed: bool) -> Any:
        fields, bits = MatrixDescriptor.of_tcgen05(descriptor % (1 << 32), descriptor >> 32), self.width_of(type)
        outer, inner = (depth, line) if transposed else (line, depth)
        chunk, within = divmod(inner, 8 * CHUNK_BYTES // self.described.product.factor_bits)
        return 8 * fields.address(outer, chunk * CHUNK_BYTES, transposed=transposed) + within * bits

    def width_of(self, type: PtxType) -> int:
        """Of a factor, in bits."""
        return self.described.padded_bits(type) or type.bits


def _in_cells(block: Any, lane: Any, column: Any, bit: Any) -> ElementPlace:
    return ElementPlace(block, True, 8 * cell_offset(lane, column) + bit)
