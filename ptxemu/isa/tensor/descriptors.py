"""Where a `wgmma` or a `tcgen05` instruction finds a matrix in shared memory.

This is plain integer arithmetic, so it serves Python numbers, NumPy arrays and emitted code alike.
"""

from __future__ import annotations

from typing import Any, NamedTuple

CHUNK_BYTES = 16
"""Descriptors count in these, and a swizzle moves them whole."""


class MatrixDescriptor(NamedTuple):
    """The fields of a 64-bit matrix descriptor, with the start and the two offsets in bytes."""

    start: Any
    leading_offset: Any
    stride_offset: Any
    base_offset: Any
    swizzle_mode: Any
    moves_pairs: Any = 0
    """1 if the swizzle moves two chunks at a time, in atoms of 4 rows. Only `tcgen05` has that, for transposed tf32."""

    @staticmethod
    def of(low: Any, high: Any) -> MatrixDescriptor:
        """From its two 32-bit halves."""
        start, leading, stride = ((field & 0x3FFF) * CHUNK_BYTES for field in (low, low >> 16, high))
        return MatrixDescriptor(start, leading, stride, (high >> 17) & 7, (high >> 30) & 3)

    @staticmethod
    def of_tcgen05(low: Any, high: Any) -> MatrixDescriptor:
        """Its swizzle has one more bit, below the others."""
        fields, moves_pairs = MatrixDescriptor.of(low, high), (high >> 29) & 1
        return fields._replace(swizzle_mode=fields.swizzle_mode | moves_pairs, moves_pairs=moves_pairs)

    @property
    def width_bits(self) -> Any:
        """Modes 0 to 3 have rows of 16 (no swizzle), 128, 64 and 32 bytes."""
        return 4 + ((4 - self.swizzle_mode) & 3)

    def address(self, outer: Any, byte: Any, *, transposed: bool) -> Any:
        """The shared address of a byte of the matrix's row `outer`, as rows lie in memory.

        These run along k: `outer` is a row of A or a column of B. If `transposed`, they run across it, and `outer` is
        k. They are stored in atoms of 8 rows of the swizzle's width, and the two offsets lead from atom to atom.
        """
        along, across, width_bits = self.leading_offset, self.stride_offset, self.width_bits
        if transposed:
            # With no swizzle, the offsets trade places.
            difference = (3 - self.swizzle_mode) // 3 * (across - along)
            along, across = along + difference, across - difference
        within_width, height_bits = (1 << width_bits) - 1, 3 - self.moves_pairs
        in_atom = ((outer & ((1 << height_bits) - 1)) << width_bits) + (byte & within_width)
        plain = self.start + (outer >> height_bits) * across + (byte >> width_bits) * along + in_atom
        return plain ^ ((((plain >> 7) - self.base_offset) * (CHUNK_BYTES << self.moves_pairs)) & within_width)
