"""What a matrix descriptor says, and a chart of the shared memory that it selects."""

import numpy as np

from ptxemu.base.errors import LaunchError
from ptxemu.fragments.chart import Cell, Chart
from ptxemu.isa.tensor.descriptors import CHUNK_BYTES, MatrixDescriptor
from ptxemu.isa.tensor.layouts import Indices
from ptxemu.isa.tensor.products import Product

_RANGES_SHOWN = 8


def heading(value: int, *, is_tcgen05: bool = False) -> list[str]:
    fields = _decoded(value, is_tcgen05)
    swizzle = f"{1 << fields.width_bits} bytes" if fields.swizzle_mode else "none"
    lines = [
        f"Matrix descriptor {value:#018x}",
        f"  bits  0-13  start           {fields.start:#x}",
        f"  bits 16-29  leading offset  {fields.leading_offset} bytes",
        f"  bits 32-45  stride offset   {fields.stride_offset} bytes",
        f"  bits 49-51  base offset     {fields.base_offset}",
        f"  bits {61 if is_tcgen05 else 62}-63  swizzle         {swizzle}{', in units of 32' * fields.moves_pairs}",
    ]
    if is_tcgen05:
        lines.insert(4, f"  bits 46-48  must be 1       {(value >> 46) & 7}")
        value &= ~(7 << 46)
    is_idle = [_decoded(value & ~(1 << bit), is_tcgen05) == fields for bit in range(64)]
    if stray := [str(bit) for bit in range(64) if is_idle[bit] and (value >> bit) & 1]:
        lines.append(f"  set, but in no field: bit {', '.join(stray)}")
    return lines


def chart(value: int, product: Product, operand: str, *, transposed: bool, block_count: int = 1) -> Chart:
    """A row for each row that the matrix has in memory, and a cell for every 16 bytes. A pair has half each."""
    bits, is_tcgen05 = product.factor_bits, product.opcode.startswith("tcgen05")
    if transposed and bits != 16 and not is_tcgen05:
        raise LaunchError(f"only a matrix of f16 or bf16 can be transposed, not one of {product.atype}")
    m, n = product.m // block_count, product.n // block_count
    extents = {"m": m, "k": product.stored_k} if operand == "A" else {"n": n, "k": product.k}
    down, across = reversed(extents) if transposed else extents
    outer, byte = np.ogrid[: extents[down], : extents[across] * bits // 8 : CHUNK_BYTES]
    addresses = _decoded(value, is_tcgen05).address(outer, byte, transposed=transposed)

    title = f"{operand} of {product.name}, {'transposed' if transposed else 'K-major'}"
    notes = [f"Each cell is the shared address of {CHUNK_BYTES} bytes.", _extent(addresses)]
    # Chunks of one colour lie in the same banks.
    cells = [[Cell((f"{address:#06x}",), address // CHUNK_BYTES) for address in row] for row in addresses.tolist()]
    return Chart(title, notes, (down, across), (1, 8 * CHUNK_BYTES // bits), cells)


def _decoded(value: int, is_tcgen05: bool) -> MatrixDescriptor:
    return (MatrixDescriptor.of_tcgen05 if is_tcgen05 else MatrixDescriptor.of)(value & 0xFFFFFFFF, value >> 32)


def _extent(addresses: Indices) -> str:
    distinct = np.unique(addresses)
    runs = np.split(distinct, np.flatnonzero(np.diff(distinct) > CHUNK_BYTES) + 1)
    ranges = [f"{run[0]:#x}-{run[-1] + CHUNK_BYTES - 1:#x}" for run in runs]
    where = ", ".join(ranges if len(ranges) <= _RANGES_SHOWN else [*ranges[:3], "...", ranges[-1]])
    overlap = " Some are read for more than one cell." * (distinct.size < addresses.size)
    return f"In all, {distinct.size * CHUNK_BYTES:,} bytes: {where}.{overlap}"
