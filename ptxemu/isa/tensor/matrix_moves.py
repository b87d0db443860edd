"""`ldmatrix`, `stmatrix` and `movmatrix`: small matrices, most often 8 x 8 of 16-bit elements.

In memory, each register's worth is 8 rows of 16 bytes, anywhere. Lane i gives the address of row i.
"""

from typing import Any, NamedTuple

from ptxemu import jit
from ptxemu.isa.declaration import BLACKWELL, Since, instruction
from ptxemu.isa.tensor import padding
from ptxemu.isa.tensor.layouts import MOVED_MATRIX, Layout, moved_matrices
from ptxemu.isa.tensor.notation import ON_FRAGMENTS
from ptxemu.isa.tensor.tiles import joined, shuffle, split
from ptxemu.isa.types import PtxType
from ptxemu.jit import S8, U32
from ptxemu.machine.control import rendezvous
from ptxemu.machine.lanes import LANE, Lanes
from ptxemu.machine.memory import access
from ptxemu.machine.warp import Warp
from ptxemu.model.conduct import Act, Spread
from ptxemu.model.memory_model import Use
from ptxemu.model.spaces import SHARED_SLOT, SLOT_BITS, Address, Space
from ptxemu.runtime import faults

_ROWS, _ROW_BYTES = 8, 16


class MovedRows(NamedTuple):
    """`height` is one matrix's. An element takes `stored_bits` in memory, which may be fewer than in a register."""

    layout: Layout
    height: int
    stored_bits: int
    is_signed: bool = False


def _moved_rows(
    shape: str, count: str, trans: bool = False, packing: str | None = None, stored_type: PtxType | None = None
) -> MovedRows:
    layout = moved_matrices(shape, int(count[1]), trans)
    height = layout.shape[0] // int(count[1])
    if stored_type:
        return MovedRows(layout, height, stored_type.bits, stored_type.is_signed)
    return MovedRows(layout, height, padding.PADDED_BITS[packing] if packing else layout.bits)


def _rows(warp: Warp, address: Address, count: int, use: Use, data: Lanes | None = None) -> jit.Array:
    """The host pointer of each row."""
    rendezvous.converge(warp)
    if address.space is Space.GENERIC:
        elsewhere = ((address.value >> SLOT_BITS) != SHARED_SLOT) & (count * _ROWS > LANE)
        message = f"`{warp.form.opcode}` needs an address in shared memory, not {{:#x}}"
        warp.fault_if(elsewhere, faults.invalid_operand, message, address.value)
    mask = jit.constant((1 << (count * _ROWS)) - 1, U32)
    return jit.Array.of(access.locate(warp, address, _ROW_BYTES, use, mask=mask, data=data))


def _check_order(words: tuple[str, ...], packing: str | None = None) -> str | None:
    return f"`.b8x16` comes before `.{packing}`" if packing and words.index(packing) < words.index("b8x16") else None


def _loaded(moved_rows: MovedRows) -> str:
    return f"{{d:b32*{moved_rows.layout.registers}}} = [a]"


def _stored(moved_rows: MovedRows) -> str:
    return f"[a], {{b:b32*{moved_rows.layout.registers}}}"


_MOVE: dict[str, Any] = {"count": "x1 x2 x4", "space": "shared shared::cta", "derived": {"moved_rows": _moved_rows}}
_LOAD: dict[str, Any] = _MOVE | {"acts": Act.LOADS | Act.CONVERGES, "check": _check_order}
_STORE: dict[str, Any] = _MOVE | {"acts": Act.STORES | Act.CONVERGES}
_NEW: dict[str, Any] = {"sm": BLACKWELL, "ptx": 8.6}
_BYTES: dict[str, Any] = _LOAD | _NEW | {"packing": list(padding.PADDED_BITS)}
_SQUARE_OF_BYTES: dict[str, Any] = _BYTES | {"shape": "m16n16", "count": "x1 x2"}


@instruction(
    "ldmatrix.sync.aligned.shape.count{.space}.s8.stored_type", _loaded,
    shape="m8n16", stored_type="s4", sm=f"90a {BLACKWELL}", ptx=9.4, **_LOAD,
)  # fmt: skip
@instruction("ldmatrix.sync.aligned.shape.count{.space}.b8x16.packing", _loaded, shape="m8n16", **_BYTES)
@instruction("ldmatrix.sync.aligned.shape.count.trans{.space}.b8x16.packing", _loaded, **_SQUARE_OF_BYTES)
@instruction("ldmatrix.sync.aligned.shape.count.trans{.space}.b8", _loaded, **_SQUARE_OF_BYTES)
@instruction(
    "ldmatrix.sync.aligned.shape.count{.trans}{.space}.b16", _loaded,
    shape="m8n8", sm=75, ptx=6.5, newer={"shared::cta": Since(75, 7.8)}, **_LOAD,
)  # fmt: skip
def ldmatrix(warp: Warp, a: Address, moved_rows: MovedRows) -> list[Lanes]:
    layout, height, stored_bits, is_signed = moved_rows
    rows, registers = _rows(warp, a, layout.registers, Use.LOAD), []
    for first in range(0, layout.shape[0], height):
        words = jit.concatenate([jit.load(rows[first + row], U32, _ROW_BYTES // 4) for row in range(height)])
        if stored_bits < layout.bits:
            words = padding.spread(words, stored_bits)
        if is_signed:
            words = jit.bit_field(words.view(S8), 0, stored_bits).view(U32)
        registers += split(shuffle(words, layout.bits, layout.places[: height // _ROWS]))
    return registers


@instruction("stmatrix.sync.aligned.shape.count.trans{.space}.b8", _stored, shape="m16n8", **_STORE, **_NEW)
@instruction("stmatrix.sync.aligned.shape.count{.trans}{.space}.b16", _stored, shape="m8n8", sm=90, ptx=7.8, **_STORE)
def stmatrix(warp: Warp, a: Address, b: list[Lanes], moved_rows: MovedRows) -> None:
    layout = moved_rows.layout
    matrices = [shuffle(joined([register]), layout.bits, layout.holders()[:_ROWS]) for register in b]
    data = jit.spill(jit.concatenate(matrices)) + LANE * _ROW_BYTES if warp.is_observed else None
    rows = _rows(warp, a, len(b), Use.STORE, data)
    for index, matrix in enumerate(matrices):
        for row in range(_ROWS):
            jit.store(rows[index * _ROWS + row], matrix[4 * row : 4 * row + 4])


@instruction(
    "movmatrix.sync.aligned.m8n8.trans.b16", "d:b32 = a:b32", sm=75, ptx=7.8, acts=ON_FRAGMENTS, spread=Spread.PROBE
)
def movmatrix(warp: Warp, a: Lanes) -> Lanes:
    rendezvous.converge(warp)
    return shuffle(joined([a]), 16, MOVED_MATRIX.distribute(MOVED_MATRIX.holders().T))
