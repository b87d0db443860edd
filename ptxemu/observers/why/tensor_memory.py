"""One step back through tensor memory, by the layouts of `isa/tensor/tcgen05`."""

from __future__ import annotations

from bisect import bisect_right

from ptxemu.isa.tensor.sparsity import depth_met
from ptxemu.isa.tensor.tcgen05.elements import ElementPlace, PlacedProduct, variant_of
from ptxemu.isa.tensor.tcgen05.layouts import CellMove
from ptxemu.isa.tensor.tcgen05.moves import move_of
from ptxemu.isa.types import PtxType
from ptxemu.model.spaces import Space
from ptxemu.model.state import WARP_SIZE
from ptxemu.model.tensor_memory import CELL_BYTES, CELL_LANES, TensorWork, cell_offset
from ptxemu.observers.why.atlas import Atlas
from ptxemu.observers.why.epochs import PastRow
from ptxemu.observers.why.operands import PastOperands
from ptxemu.observers.why.records import RowRole
from ptxemu.observers.why.terms import AtKey, Cause, Datum, How, Part, meant

_HALF = CELL_BYTES // 2


def loaded_from(past: PastOperands, move: CellMove, register: int, start: int, size: int) -> list[Datum]:
    """The cells that some bytes of a register came from. The step has a row for the first cell of each part."""
    part, lane, column = move.place(past.lane, register)
    key, time = past.step.rows[part].key + cell_offset(lane, column), past.step.row_time
    if not move.is_packed:
        return [Datum(AtKey(key + start), size, time, None)]
    halves = ((max(start - at, 0), min(start + size - at, _HALF)) for at in (0, _HALF))
    return [
        Datum(AtKey(key + cell_offset(0, half) + low), high - low, time, None)
        for half, (low, high) in enumerate(halves)
        if low < high
    ]


def cause_of_write(past: PastOperands, atlas: Atlas, row: PastRow, datum: Datum, offset: int) -> Cause:
    """Of a `tcgen05` instruction other than a copy."""
    if move := move_of(past.form):
        return _stored(past, move, row, datum, offset)
    if variant_of(past.form):
        return _multiplied(past, atlas, row.key + offset, datum)
    if atlas.space_of(row.key) is Space.TENSOR:
        return Cause(How.UNWRITTEN)  # It has been allocated anew.
    return Cause(How.COMPUTED, past.step.event(row.lane))


def _pieces(past: PastOperands, datum: Datum, size: int) -> Cause:
    return Cause(How.PIECED, past.step.event(past.lane), (datum.part(0, size), datum.part(size, datum.size - size)))


def _stored(past: PastOperands, move: CellMove, row: PastRow, datum: Datum, offset: int) -> Cause:
    """The step has a row for each column of each part."""
    part, column = divmod(row.time - past.step.row_time, move.columns)
    (lane, byte), used = divmod(offset, CELL_BYTES), _HALF if move.is_packed else CELL_BYTES
    if byte >= used:
        return Cause(How.UNWRITTEN)
    if byte + datum.size > used:
        return _pieces(past, datum, used - byte)
    column, half = divmod(column, 1 + move.is_packed)
    repeat, within = divmod(column, move.pattern.shape[1] // move.parts)
    register, thread = divmod(int(move.pattern.holders()[lane, part + within]), WARP_SIZE)
    giver, binding = past.in_lane(thread), past.bindings[0]
    whole = giver.one(binding, binding.operands[repeat * move.pattern.registers + register])
    return giver.passing(How.STORED, datum, [whole.part(half * _HALF + byte, datum.size)])


def _multiplied(past: PastOperands, atlas: Atlas, key: int, datum: Datum) -> Cause:
    """An element of D is a row of A, a column of B, their scales and C, as they were when the product landed."""
    step, variant = past.step, variant_of(past.form)
    assert variant
    work = TensorWork.ctype.from_buffer_copy(step.epoch.pages.data.data, step.data + past.extra)
    placed, event = PlacedProduct.of(variant, work), step.event(past.lane)
    product, (rank, lane, at, byte) = placed.described.product, atlas.cell_at(key)
    block, size = rank % variant.block_count, product.dtype.size
    if (work.disabled[(block * CELL_LANES + lane) // WARP_SIZE] >> (lane % WARP_SIZE)) & 1:
        return Cause(How.MOVED, event, (datum._replace(time=step.row_time),))
    if byte >= size:
        return Cause(How.UNWRITTEN)
    if byte + datum.size > size:
        return _pieces(past, datum, size - byte)
    kept = sorted((each.key, each.data) for each in step.rows if each.role != RowRole.WRITE)

    def read(spot: ElementPlace, type: PtxType | None) -> Datum:
        """An element that is narrower than a byte stands for the byte that it starts in."""
        space, length = Space.TENSOR if spot.in_cells else Space.SHARED, max(type.size, 1) if type else 1
        key = atlas.key_in_block(step.cluster, rank - block + spot.block, space, spot.bit // 8)
        start, data = kept[bisect_right(kept, (key + 1,)) - 1]
        is_whole = type is not None and placed.width_of(type) >= 8
        bits = step.epoch.bits_at(data + key - start, length)
        return Datum(AtKey(key), length, step.row_time, bits, meant(type, length) if is_whole else None)

    row, column = placed.element_at(block, lane, at)
    depths = stored = list(range(product.stored_k))
    if variant.is_sparse:
        spots = [placed.of_nibble(row, index, column) for index in range(placed.nibbles)]
        nibbles = sum((((read(x, None).bits or 0) >> (x.bit % 8)) & 15) << (4 * at) for at, x in enumerate(spots))
        depths = [depth_met(product, each, nibbles) for each in stored]
    inputs = [(read(placed.of_a(row, each, column), product.atype), Part.ROW) for each in stored]
    inputs += [(read(placed.of_b(each, column), product.btype), Part.COLUMN) for each in depths]
    if work.accumulates:
        inputs.append((read(placed.of_d(row, column), product.dtype), Part.ADDEND))
    if product.scaling:
        scales = [placed.of_a_scale(row, index, column) for index in range(product.scaling.blocks)]
        scales += [placed.of_b_scale(index, column, row) for index in range(product.scaling.blocks)]
        inputs += [(read(each, product.scaling.type), Part.SCALE) for each in scales]
    data, parts = zip(*inputs, strict=True)
    return Cause(How.COMPUTED, event, data, parts, product.dtype)
