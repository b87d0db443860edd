"""Moves between tensor memory and registers, and from shared memory to tensor memory."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ptxemu import jit
from ptxemu.isa.declaration import instruction, unsupported
from ptxemu.isa.tensor.descriptors import CHUNK_BYTES
from ptxemu.isa.tensor.tcgen05 import operands, shared_operands
from ptxemu.isa.tensor.tcgen05.layouts import COPIED_QUARTERS, MOST_MOVED, MOVE_SHAPES, REPEATS, SPLIT_SHAPE, CellMove
from ptxemu.isa.tensor.tcgen05.management import BY_WARP, IN_GROUPS, TCGEN05, block_count
from ptxemu.jit import U32, Value
from ptxemu.machine.asynchronous import tensor_work
from ptxemu.machine.control import rendezvous
from ptxemu.machine.lanes import Lanes
from ptxemu.machine.tensor_memory import cells, stores
from ptxemu.machine.warp import Warp
from ptxemu.model.conduct import Act
from ptxemu.model.memory_model import Use
from ptxemu.model.program import Form
from ptxemu.model.spaces import Address
from ptxemu.model.state import WARP_SIZE
from ptxemu.model.tensor_memory import (
    ALL_BANDS,
    BAND_LANES,
    BANDS,
    CELL_BYTES,
    CELL_LANES,
    COLUMN_BYTES,
    LOW_HALF,
    Patch,
    PatchRole,
    TensorWork,
)
from ptxemu.model.unwritten import UNWRITTEN

REGISTER_BYTES = WARP_SIZE * CELL_BYTES

unsupported("tcgen05.ld.red", "`tcgen05.ld.red`", sm="103f 110f")
unsupported("tcgen05.ld.spcompress", "`tcgen05.ld.spcompress`", sm="107f")
# The manual gives these only in figures, or leaves open which lanes they touch.
unsupported("tcgen05.shift", "`tcgen05.shift`", sm="100a 103a 107a 110a")
unsupported("tcgen05.cp.4x256b", "`tcgen05.cp.4x256b`", sm=TCGEN05["sm"])
unsupported("tcgen05.cp.b8x16", "a `tcgen05.cp` that widens 4- or 6-bit elements", sm=TCGEN05["sm"])


def move_of(form: Form) -> CellMove | None:
    """What an instruction moves between registers and tensor memory, if anything."""
    move = dict(form.constants).get("move")
    return move if isinstance(move, CellMove) else None


def to_registers(move: CellMove, parts: Sequence[Value]) -> Value:
    """From a pointer to the first cell of each part, to a pointer to [register][thread]."""
    registers = jit.scratch(move.registers * REGISTER_BYTES)
    _gather(move.shape, move.is_packed, jit.constant(move.repeats, U32), list(parts), registers)
    return registers


def to_cells(move: CellMove, registers: Value, parts: Sequence[Value], upper_half: int) -> None:
    """The inverse. Nothing says what unpacking leaves in the `upper_half` of a cell."""
    _scatter(move.shape, move.is_packed, jit.constant(move.repeats, U32), list(parts), registers, upper_half)


def _pattern_columns(move: CellMove, repeat: Value, parts: list[Value]) -> list[Value]:
    places = (move.column_at(repeat, each) for each in range(move.pattern.shape[1]))
    return [parts[part] + column * COLUMN_BYTES for part, column in places]


@jit.routine
def _gather(shape: str, is_packed: bool, repeats: Value, parts: list[Value], registers: Value) -> None:
    move = CellMove(shape, 1, is_packed)

    def read(pointer: Value) -> Value:
        low = jit.load(pointer, U32, move.lanes)
        return (low & LOW_HALF) | (jit.load(pointer + COLUMN_BYTES, U32, move.lanes) << 16) if is_packed else low

    with jit.for_range(repeats) as repeat:
        by_rows = jit.interleave([read(each) for each in _pattern_columns(move, repeat, parts)])
        jit.store(registers + repeat * (move.registers * REGISTER_BYTES), by_rows[move.pattern.places.ravel().tolist()])


@jit.routine
def _scatter(shape: str, is_packed: bool, repeats: Value, parts: list[Value], registers: Value, upper: int) -> None:
    move = CellMove(shape, 1, is_packed)
    with jit.for_range(repeats) as repeat:
        words = jit.load(registers + repeat * (move.registers * REGISTER_BYTES), U32, move.registers * WARP_SIZE)
        for pointer, holders in zip(_pattern_columns(move, repeat, parts), move.pattern.holders().T, strict=True):
            column = words[holders.tolist()]
            for half, value in enumerate([column & LOW_HALF, column >> 16] if is_packed else [column]):
                jit.store(pointer + half * COLUMN_BYTES, value | ((upper << 16) * is_packed))


def _locate(warp: Warp, move: CellMove, address: Address, split: int, use: Use) -> list[Patch]:
    rendezvous.converge(warp)
    cells.group_of(warp, 1)
    first, bits = cells.uniform(warp, address.value, "address"), LOW_HALF if move.is_packed else U32.highest
    starts = [first, first + split % (1 << 32)][: move.parts]
    patches = [cells.warps_patch(warp, each, move.lanes, move.columns, bits) for each in starts]
    for hook in warp.hooks:
        hook.cells_accessed(warp, first, patches, use)
    return patches


def _move(shape: str, repeats: str, packing: str | None) -> CellMove:
    return CellMove(shape, int(repeats[1:]), packing is not None)


def _check(move: CellMove) -> str | None:
    return (
        f"it would move {move.registers} registers; the most is {MOST_MOVED}" if move.registers > MOST_MOVED else None
    )


def _load_operands(move: CellMove) -> str:
    return f"{{loaded:b32*{move.registers}}} = [address:tensor]" + ", #split" * (move.shape == SPLIT_SHAPE)


def _store_operands(move: CellMove) -> str:
    return "[address:tensor]" + ", #split" * (move.shape == SPLIT_SHAPE) + f", {{data:b32*{move.registers}}}"


_MOVES: dict[str, Any] = {
    "shape": MOVE_SHAPES, "repeats": REPEATS, "derived": {"move": _move},
    "check": _check, "acts": BY_WARP, **TCGEN05,
}  # fmt: skip


@instruction("tcgen05.ld.sync.aligned.shape.repeats{.packing}.b32", _load_operands, packing="pack::16b", **_MOVES)
def load(warp: Warp, move: CellMove, address: Address, split: int = 0) -> list[Lanes]:
    patches = _locate(warp, move, address, split, Use.LOAD)
    registers = to_registers(move, [cells.unit_of(warp.block).cells + cells.first_offset(each) for each in patches])
    return [jit.load(registers + index * REGISTER_BYTES, U32, WARP_SIZE) for index in range(move.registers)]


@instruction("tcgen05.st.sync.aligned.shape.repeats{.packing}.b32", _store_operands, packing="unpack::16b", **_MOVES)
def store(warp: Warp, move: CellMove, address: Address, data: list[Lanes], split: int = 0) -> None:
    patches, registers = _locate(warp, move, address, split, Use.STORE), jit.scratch(len(data) * REGISTER_BYTES)
    for index, value in enumerate(data):
        jit.store(registers + index * REGISTER_BYTES, value.broadcast(WARP_SIZE))
    staged = cells.unit_of(warp.block).staged_cells
    to_cells(move, registers, [staged + cells.first_offset(each) for each in patches], UNWRITTEN)
    for patch in patches:
        stores.stage(warp.state, patch, warp.step.pc)


_COPIES: dict[str, Any] = {"acts": Act.TENSOR_MEMORY | Act.ASYNC | Act.ASYNC_PROXY, **IN_GROUPS}
_COPY, _COPY_OPERANDS = "tcgen05.cp.cta_group.shape", "[destination:tensor], source:b64"


@instruction(f"{_COPY}.multicast", _COPY_OPERANDS, shape="32x128b", multicast="warpx4", **_COPIES)
@instruction(f"{_COPY}.multicast", _COPY_OPERANDS, shape="64x128b", multicast="warpx2::02_13 warpx2::01_23", **_COPIES)
@instruction(_COPY, _COPY_OPERANDS, shape="128x256b 128x128b", **_COPIES)
def copy(
    warp: Warp, destination: Address, source: Lanes, shape: str, cta_group: str, multicast: str | None = None
) -> None:
    """Each row of a matrix goes to a lane. In a pair, each block copies from its own shared memory."""
    rows, row_bits = map(int, shape.removesuffix("b").split("x"))
    first_rows = [COPIED_QUARTERS[multicast][band // 2] * WARP_SIZE + band % 2 * BAND_LANES for band in range(BANDS)]
    blocks = operands.live_group(warp, block_count(cta_group))
    with jit.for_each_bit(warp.mask) as lane:
        work = tensor_work.draft(warp, lane, blocks, block_count(cta_group))
        work.compute, work.first_rows = jit.pointer_to(_copying()), jit.vector(first_rows, U32)
        tile, patch = work.a, work.patches[PatchRole.D]
        tile.descriptor, tile.rows, tile.row_bytes, tile.used_bytes = source[lane], rows, row_bits // 8, CHUNK_BYTES
        patch.columns, patch.bands, patch.bits = row_bits // 32, ALL_BANDS, U32.highest
        operands.place(work, PatchRole.D, destination.value[lane])
        shared_operands.check(warp.state, 1 << lane, tile, "the source")
        tensor_work.issue(warp, work)


@contextmanager
def for_each_copied_cell(work: TensorWork) -> Iterator[tuple[Value, Value]]:
    """The host addresses of the cell and of its source."""
    first_rows, patch = jit.Array(work.address_of("first_rows"), U32), work.patches[PatchRole.D]
    with jit.for_range(work.block_count) as index, jit.for_range(CELL_LANES) as lane:
        block, row = work.blocks[index], first_rows[lane // BAND_LANES] + lane % BAND_LANES
        with jit.for_range(patch.columns) as column:
            source = shared_operands.fields_of(work.a).address(row, column * CELL_BYTES, transposed=False)
            yield cells.cell(block, lane, patch.column + column), block.shared + source


@functools.cache
def _copying() -> jit.Compiled:
    def land(work: TensorWork) -> None:
        with for_each_copied_cell(work) as (cell, source):
            jit.store(cell, jit.load(source, U32))

    return jit.draft(land, [TensorWork], optimize=True).compile()
