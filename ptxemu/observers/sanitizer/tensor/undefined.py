"""Follows undefined bits through tensor memory, whose shadows are those of shared memory.

An element of D is undefined if any bit is that it comes from: of its row of A, its column of B, their scales, or C.
So garbage in rows that nobody reads does no harm.
"""

from ptxemu import jit
from ptxemu.isa.tensor.descriptors import CHUNK_BYTES
from ptxemu.isa.tensor.tcgen05 import landing, moves, shared_operands
from ptxemu.isa.tensor.tcgen05.layouts import METADATA_NIBBLES, CellMove, metadata_pieces
from ptxemu.isa.tensor.tcgen05.moves import REGISTER_BYTES
from ptxemu.jit import U8, U32, U64, Value, Variable, otherwise, when, where
from ptxemu.machine.tensor_memory.cells import cell, first_offset, for_each_band, unit_of
from ptxemu.model.state import WARP_SIZE, Block
from ptxemu.model.tensor_memory import (
    BAND_LANES,
    CELL_LANES,
    COLUMN_BYTES,
    LOW_HALF,
    Patch,
    PatchRole,
    SharedTile,
    TensorWork,
)
from ptxemu.observers.sanitizer import origins
from ptxemu.observers.sanitizer.runtime.plans import Role
from ptxemu.observers.sanitizer.state import WarpWatch, watch_of
from ptxemu.observers.sanitizer.values import contents, registers

_MOST_COLUMNS = 256


def start_columns(watch: WarpWatch, first: Value, count: Value) -> None:
    contents.undefine(watch, cell(watch.state.block, 0, first), count * COLUMN_BYTES)


def load(watch: WarpWatch, move: CellMove, patches: list[Patch]) -> None:
    """The results are marked as defined already."""
    origin = Variable(jit.constant(0, U32))
    for patch in patches:
        origin.value = _either(origin.value, _origin_in(watch, patch))
    with when(origin.value != 0):
        _mark_results(watch, moves.to_registers(move, _shadows(watch, patches)), origin.value)


def store(watch: WarpWatch, move: CellMove, patches: list[Patch], marked: Value) -> None:
    bits, origin = jit.scratch(move.registers * REGISTER_BYTES), Variable(jit.constant(0, U32))
    jit.clear(bits, move.registers * REGISTER_BYTES)
    with when(marked):
        origin.value = _collect_data(watch, bits)
    moves.to_cells(move, bits, _shadows(watch, patches), LOW_HALF)
    for patch in patches:
        _set_origins(watch, patch, _either(origin.value, origins.at(watch.state.pc, origins.UPPER_HALF)))


@jit.routine
def land(work: TensorWork) -> None:
    watch = watch_of(work.issuer)
    with when(work.is_product):
        _multiply(watch, work)
    with otherwise(), moves.for_each_copied_cell(work) as (place, source):
        to_bits, to_origins = watch.cluster.to_undefined, watch.cluster.to_origins
        jit.store(place + to_bits, jit.load(source + to_bits, U32))
        jit.store(place + to_origins, _either(jit.load(source + to_origins, U32), origins.at(work.pc, origins.TILE)))


def _either(first: Value, second: Value) -> Value:
    return where(first != 0, first, second)


def _shadows(watch: WarpWatch, patches: list[Patch]) -> list[Value]:
    return [unit_of(watch.state.block).cells + first_offset(each) + watch.cluster.to_undefined for each in patches]


def _origins_at(watch: WarpWatch, pointer: Value, count: int, bits: Value, pc: Value) -> Value:
    """For each of some cells: 0 if these bits of it are defined."""
    origin = _either(jit.load(pointer + watch.cluster.to_origins, U32, count), origins.at(pc, origins.CELL))
    return where((jit.load(pointer + watch.cluster.to_undefined, U32, count) & bits) != 0, origin, 0)


@jit.routine
def _origin_in(watch: WarpWatch, patch: Patch) -> Value:
    with for_each_band(patch) as (_, _, offset):
        found = _origins_at(watch, unit_of(watch.state.block).cells + offset, BAND_LANES, patch.bits, watch.state.pc)
        with when(jit.any_of(found != 0)):
            jit.leave(jit.reduce("max", found))
    return jit.constant(0, U32)


@jit.routine
def _set_origins(watch: WarpWatch, patch: Patch, origin: Value) -> None:
    with for_each_band(patch) as (_, _, offset):
        jit.store(unit_of(watch.state.block).cells + offset + watch.cluster.to_origins, origin.broadcast(BAND_LANES))


@jit.routine
def _mark_results(watch: WarpWatch, bits: Value, origin: Value) -> None:
    state = watch.state
    with registers.for_each_register(registers.plan_of(watch, state.pc), Role.RESULT) as operand:
        own = jit.load(bits + operand.index * REGISTER_BYTES, U32, WARP_SIZE)
        registers.set_undefined(state, operand, state.live, own.to(U64), origin)


@jit.routine
def _collect_data(watch: WarpWatch, bits: Value) -> Value:
    """The list comes after the address. Returns an origin, if any of it is undefined."""
    state = watch.state
    plan = registers.plan_of(watch, state.pc)
    with registers.for_each_register(plan, Role.DATA) as operand:
        jit.store(bits + (operand.index - 1) * REGISTER_BYTES, registers.undefined_bits(state.frame, operand).to(U32))
    origin: Value = registers.undefined_data(state.frame, plan, state.live)[1]
    return origin


def _multiply(watch: WarpWatch, work: TensorWork) -> None:
    """`of_rows` and `of_columns` get an origin for each row of A and column of B, which is 0 if it is defined."""
    d = work.patches[PatchRole.D]
    of_rows, of_columns = jit.scratch(CELL_LANES * U32.size), jit.scratch(_MOST_COLUMNS * U32.size)
    b_scales, pc = work.patches[PatchRole.B_SCALES], work.pc
    jit.clear(of_columns, _MOST_COLUMNS * U32.size)
    lines = where(work.b.transposed, work.b.row_bytes // work.b.element_bytes, work.b.rows)
    with jit.for_range(work.block_count) as index:
        _find_in_lines(watch, work.blocks[index], work.b, pc, of_columns + index * lines * U32.size)
    with jit.for_range(work.block_count) as index:
        block = work.blocks[index]
        jit.clear(of_rows, CELL_LANES * U32.size)
        _find_in_lines(watch, block, work.a, pc, of_rows)
        with jit.for_each_bit(d.bands) as band:
            enabled = landing.enabled_lanes(work, index, band)
            in_shared = jit.load(of_rows + landing.first_row(work, band) * U32.size, U32, BAND_LANES)
            of_lanes = _either(in_shared, _find_in_lanes(watch, work, block, band))
            with jit.for_range(d.columns) as column:
                of_column = Variable(jit.Array(of_columns, U32)[landing.first_column(work, band) + column])
                with when((b_scales.columns != 0) & (of_column.value == 0)):
                    scale = landing.scale_cells(block, b_scales, band, column)
                    of_column.value = _origins_at(watch, scale, 1, b_scales.bits, pc)
                place = cell(block, band * BAND_LANES, d.column + column)
                of_c = _origins_at(watch, place, BAND_LANES, where(work.accumulates, d.bits, 0), pc)
                origin = _either(of_c, _either(of_lanes, of_column.value))
                for distance, value in (
                    (watch.cluster.to_undefined, where(origin != 0, U32.highest, ~d.bits)),
                    (watch.cluster.to_origins, _either(origin, origins.at(pc, origins.UPPER_HALF))),
                ):
                    jit.store(place + distance, where(enabled, value, jit.load(place + distance, U32, BAND_LANES)))


@jit.routine
def _find_in_lines(watch: WarpWatch, block: Block, tile: SharedTile, pc: Value, found: Value) -> None:
    """Give each row of A or column of B an origin, if any of it is undefined."""
    with shared_operands.for_each_chunk(tile) as (row, byte, address):
        chunk = block.shared + address
        bits = jit.load(chunk + watch.cluster.to_undefined, U8, CHUNK_BYTES)
        spoilt = jit.to_bitmask((bits != 0) & (jit.iota(CHUNK_BYTES) < tile.used_bytes)).to(U32)
        with jit.for_each_bit(spoilt) as at:
            stored = jit.load(chunk + (at & -U32.size) + watch.cluster.to_origins, U32)
            # A byte may hold parts of two narrow elements.
            ends = (at * CHUNK_BYTES + each for each in (0, CHUNK_BYTES - 1))
            for end in ends:
                line = where(tile.transposed, (byte + end // tile.used_bytes) // tile.element_bytes, row)
                jit.Array(found, U32)[line] = _either(stored, origins.at(pc, origins.TILE))


def _find_in_lanes(watch: WarpWatch, work: TensorWork, block: Block, band: Value) -> Value:
    """The same for what a band's rows have in tensor memory."""
    a, metadata, scales = (work.patches[role] for role in (PatchRole.A, PatchRole.METADATA, PatchRole.A_SCALES))
    found = Variable(jit.constant(0, U32, BAND_LANES))
    with jit.for_range(a.column + a.columns, start=a.column) as column:
        place = cell(block, band * BAND_LANES, column)
        found.value = _either(found.value, _origins_at(watch, place, BAND_LANES, a.bits, work.pc))
    with when(scales.columns != 0):
        place = landing.scale_cells(block, scales, band, landing.first_row(work, band))
        found.value = _either(found.value, _origins_at(watch, place, BAND_LANES, scales.bits, work.pc))
    for is_wide in True, False:
        with when((metadata.columns != 0) & ((work.b.element_bytes > 1) == is_wide)):
            start = cell(block, 0, metadata.column)
            undefined = landing.metadata_of(start + watch.cluster.to_undefined, band, is_wide=is_wide) != 0
            found.value = _either(found.value, where(undefined, origins.at(work.pc, origins.CELL), 0))
            nibbles = landing.metadata_of(start, band, is_wide=is_wide)
            with jit.for_range(METADATA_NIBBLES * len(metadata_pieces(is_wide=is_wide))) as index:
                is_valid = ((work.valid_metadata >> ((nibbles >> (4 * index)).to(U32) & 15)) & 1) != 0
                found.value = _either(found.value, where(is_valid, 0, origins.at(work.pc, origins.METADATA)))
    return found.value
