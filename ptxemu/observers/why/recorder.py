"""The native half of a replay. It writes down the steps of one epoch, and of those before only when each last came."""

from __future__ import annotations

from ptxemu import jit
from ptxemu.isa.tensor.descriptors import CHUNK_BYTES
from ptxemu.isa.tensor.tcgen05 import shared_operands
from ptxemu.isa.tensor.tcgen05.moves import for_each_copied_cell, move_of
from ptxemu.jit import BOOL, NULL, POINTER, U8, U32, U64, Value, Variable, otherwise, when, where
from ptxemu.machine.asynchronous import boxes, transfers
from ptxemu.machine.hooks import Access, Hooks, WatchedWarp
from ptxemu.machine.tensor_memory.cells import cell, first_offset, for_each_band, unit_of
from ptxemu.model.conduct import Act
from ptxemu.model.memory_model import Queue, Use
from ptxemu.model.program import Flow, Form
from ptxemu.model.state import (
    ALL_LANES,
    WARP_SIZE,
    Block,
    Copy,
    Frame,
    Multiplication,
    ObserverSlot,
    Transfer,
    WarpState,
)
from ptxemu.model.tensor_memory import ALL_BANDS, BAND_BYTES, CELL_BYTES, COLUMN_BYTES, Patch, PatchRole, TensorWork
from ptxemu.observers.why import records
from ptxemu.observers.why.landings import for_each_piece
from ptxemu.observers.why.pages import add_chunk, turn_page
from ptxemu.observers.why.records import NO_TAG, ChainLink, Logbook, RowRole, StepPlan

_TO_MEMORY = Act.STORES | Act.UPDATES | Act.COPIES | Act.ACCESSES | Act.ASYNC
_PLAIN = Act.LOADS | Act.STORES | Act.COPIES
_ROLES = {Use.LOAD: RowRole.READ, Use.STORE: RowRole.WRITE, Use.ATOMIC: RowRole.UPDATE}


def _is_recorded(form: Form) -> bool:
    return bool(form.outputs or form.acts & _TO_MEMORY or form.flow is Flow.CALL or move_of(form))


class RecorderHooks(Hooks):
    slot = ObserverSlot.REPLAY
    counts_traffic = True
    follows_landings = True

    @classmethod
    def before(cls, warp: WatchedWarp) -> None:
        logbook, state, form = cls._logbook(warp.state), warp.state, warp.form
        logbook.position += warp.step.weight.to(U64)
        if _is_recorded(form):
            # Lanes that must wait for the rest of their warp will come again.
            with when(warp.mask == ALL_LANES if Act.CONVERGES in form.acts else warp.mask != 0):
                number = state.multiplications.issued if form.queue is Queue.MULTIPLICATIONS else jit.constant(0, U32)
                _add_step(logbook, state, warp.frame, warp.step.pc * 2, warp.mask, number.to(U64), _flag(True))

    @classmethod
    def accessed(cls, warp: WatchedWarp, access: Access) -> None:
        """Asynchronous work is written down when it lands, and an mbarrier holds no value."""
        if _is_recorded(warp.form) and not warp.form.acts & (Act.ASYNC | Act.TRACKS):
            size = access.size.to(U32) if isinstance(access.size, Value) else jit.constant(access.size, U32)
            role, keeps = jit.constant(_ROLES[access.use], U8), _flag(not warp.form.acts & _PLAIN)
            _add_rows(cls._logbook(warp.state), warp.state, access.mask, access.pointers, _each(size), role, keeps)

    @classmethod
    def texels_read(cls, state: WarpState, lanes: Value, addresses: Value, pointers: Value, size: Value) -> None:
        role = jit.constant(RowRole.READ, U8)
        _add_rows(cls._logbook(state), state, lanes, pointers, _each(size.to(U32)), role, _flag(True))

    @classmethod
    def shuffled(cls, warp: WatchedWarp, sources: Value, givers: Value) -> None:
        logbook, has_value = cls._logbook(warp.state), ((givers >> sources) & 1) != 0
        _add_data(logbook, jit.spill(_each(where(has_value, sources, WARP_SIZE).to(U8))), jit.constant(WARP_SIZE, U32))

    @classmethod
    def copy_landing(cls, state: WarpState, copy: Copy, lanes: Value) -> None:
        logbook = cls._logbook(state)
        _add_landing(logbook, state, copy.pc, lanes, jit.constant(0, U64))
        destinations, sources = (jit.Array(copy.address_of(name), POINTER) for name in ("destination", "source"))
        with jit.for_each_bit(lanes) as lane:
            present = jit.Array(copy.address_of("source_size"), U32)[lane]
            with when(present != 0):
                _add_moved(logbook, state, lane, destinations[lane], sources[lane], present, RowRole.COPY)
            with when(present != copy.size):
                _add_moved(logbook, state, lane, destinations[lane] + present, NULL, copy.size - present, RowRole.FILL)

    @classmethod
    def transfer_issued(cls, warp: WatchedWarp, transfer: Transfer) -> None:
        """No sanitizer watches a replay, so the stamp is free."""
        logbook = cls._logbook(warp.state)
        transfer.stamp = jit.concatenate([logbook.step_count, logbook.epoch])

    @classmethod
    def transfer_staging(cls, transfer: Transfer, staged: Value) -> None:
        logbook, state, lane = cls._begin_transfer(transfer)
        with jit.for_range(transfer.source_size, step=records.LONGEST_PIECE) as at:
            size = jit.minimum(transfer.source_size - at, records.LONGEST_PIECE)
            _add_moved(logbook, state, lane, staged + at, transfer.source + at, size, RowRole.COPY)

    @classmethod
    def transfer_moving(cls, transfer: Transfer, move: object) -> None:
        if move is transfers.finish_copies:
            return
        logbook, state, lane = cls._begin_transfer(transfer)

        def add(destination: Value, source: Value, size: Value) -> None:
            if move is transfers.move_payload:
                role = where(transfer.combine == NULL, jit.constant(RowRole.WRITE, U8), RowRole.UPDATE)
            elif source is NULL:
                role = jit.constant(RowRole.FILL, U8)
            else:
                rounds = transfer.box.rounds if move is boxes.load else _flag(False)
                role = where(rounds, jit.constant(RowRole.ROUND, U8), RowRole.COPY)
                role = where(transfer.combine == NULL, role, RowRole.COMBINE)
            _add_row(logbook, state, lane, destination, source, size, role, transfer.combine != NULL)

        for_each_piece(transfer, move, add)

    @classmethod
    def product_landing(
        cls, state: WarpState, entry: Multiplication, a: Value, b: Value, b_bytes: Value, type: object
    ) -> None:
        logbook, number, lanes = cls._logbook(state), state.multiplications.landed.to(U64), jit.constant(ALL_LANES, U32)
        _add_step(logbook, state, entry.frame, entry.pc * 2 + 1, lanes, number, entry.accumulates)
        _add_data(logbook, entry.pointer, jit.constant(Multiplication.SIZE, U32))
        _add_data(logbook, jit.spill(a), jit.constant(a.count * a.type.size, U32))
        _add_data(logbook, b, b_bytes)

    @classmethod
    def columns_allocated(cls, warp: WatchedWarp, first: Value, count: Value) -> None:
        with jit.for_range(first + count, start=first) as column:
            _add_cells(cls._logbook(warp.state), warp.state, cell(warp.block, 0, column), COLUMN_BYTES, RowRole.WRITE)

    @classmethod
    def cells_accessed(cls, warp: WatchedWarp, address: Value, patches: list[Patch], use: Use) -> None:
        """A store is written down as if it landed at once."""
        logbook, move = cls._logbook(warp.state), move_of(warp.form)
        assert move
        for patch in patches:
            first = unit_of(warp.block).cells + first_offset(patch)
            with jit.for_range(move.columns if use is Use.STORE else 1) as column:
                _add_cells(logbook, warp.state, first + column * COLUMN_BYTES, move.lanes * CELL_BYTES, _ROLES[use])

    @classmethod
    def tensor_work_landing(cls, work: TensorWork) -> None:
        logbook, state = cls._logbook(work.issuer), work.issuer
        _add_landing(logbook, state, work.pc, 1 << work.lane, jit.constant(0, U64))
        with when(work.is_product):
            _add_data(logbook, work.pointer, jit.constant(TensorWork.SIZE, U32))
            with jit.for_range(work.block_count) as index:
                _add_operands(logbook, work, work.blocks[index])
        with otherwise(), for_each_copied_cell(work) as (place, source):
            _add_moved(logbook, state, work.lane, place, source, jit.constant(CELL_BYTES, U32), RowRole.COPY)

    @classmethod
    def _logbook(cls, state: WarpState) -> Logbook:
        return Logbook(cls.native_state(state.launch))

    @classmethod
    def _begin_transfer(cls, transfer: Transfer) -> tuple[Logbook, WarpState, Value]:
        logbook, state = cls._logbook(transfer.issuer), transfer.issuer
        _add_landing(logbook, state, transfer.pc, transfer.lanes, transfer.stamp.view(U64))
        return logbook, state, jit.trailing_zeros(transfer.lanes)


def _flag(value: bool) -> Value:
    return jit.constant(value, BOOL)


def _each(value: Value) -> Value:
    return value.broadcast(WARP_SIZE)


def _add_landing(logbook: Logbook, state: WarpState, pc: Value, lanes: Value, detail: Value) -> None:
    _add_step(logbook, state, state.kernel_frame, pc * 2 + 1, lanes, detail, _flag(True))


def _add_cells(logbook: Logbook, state: WarpState, pointer: Value, size: int, role: RowRole) -> None:
    _add_moved(logbook, state, jit.constant(0, U32), pointer, NULL, jit.constant(size, U32), role)


def _add_operands(logbook: Logbook, work: TensorWork, block: Block) -> None:
    """All that a product reads of one block is kept."""
    state, read = work.issuer, jit.constant(RowRole.READ, U8)
    for tile in work.a, work.b:
        with shared_operands.for_each_chunk(tile) as (_, _, address):
            size = jit.constant(CHUNK_BYTES, U32)
            _add_row(logbook, state, work.lane, block.shared + address, NULL, size, read, _flag(True))
    written = where(work.accumulates, jit.constant(RowRole.UPDATE, U8), RowRole.WRITE)
    with jit.for_range(len(PatchRole)) as number:
        patch, role = work.patches[number], where(number == PatchRole.D, written, read)
        is_whole = patch.bands == ALL_BANDS
        size = where(is_whole, jit.constant(COLUMN_BYTES, U32), BAND_BYTES)
        with for_each_band(patch) as (band, _, offset), when(~is_whole | (band == 0)):
            _add_row(logbook, state, work.lane, unit_of(block).cells + offset, NULL, size, role, role != RowRole.WRITE)


def _add_moved(
    logbook: Logbook, state: WarpState, lane: Value, destination: Value, source: Value, size: Value, role: RowRole
) -> None:
    _add_row(logbook, state, lane, destination, source, size, jit.constant(role, U8), _flag(False))


@jit.routine
def _add_step(
    logbook: Logbook, state: WarpState, frame: Frame, plan_index: Value, mask: Value, detail: Value, carries: Value
) -> None:
    """Unless it `carries`, what it writes owes nothing to what was there."""
    is_full = logbook.step_count == records.STEP_CAPACITY
    is_full |= logbook.row_count > records.ROW_CAPACITY - records.ROW_HEADROOM
    is_full |= logbook.data_bytes > records.DATA_CAPACITY - records.DATA_HEADROOM
    with when(is_full, unlikely=True):
        jit.call_python(turn_page)
    plan, pc = logbook.plans[plan_index], plan_index >> 1
    warp = state.block.rank * (state.cluster.warp_count // state.cluster.block_count) + state.index
    with when(logbook.is_recording):
        step = logbook.steps[logbook.step_count]
        step.position, step.cluster, step.block, step.warp = logbook.position, state.cluster.index, state.block.id, warp
        step.pc, step.mask, step.depth, step.is_landing = pc, mask, _depth_of(frame), (plan_index & 1) != 0
        step.data, step.first_row, step.detail = logbook.data_bytes, logbook.row_count, detail
        at = Variable(logbook.data + logbook.data_bytes)
        with jit.for_range(plan.span_count) as index:
            jit.copy(at.value, frame.pointer + plan.spans[index].offset, plan.spans[index].size)
            at.value += plan.spans[index].size
    with otherwise():
        jit.Array(logbook.last_runs, U32)[warp * logbook.pc_count + pc] = logbook.epoch + 1
    logbook.step_count += 1
    logbook.data_bytes += plan.data_bytes
    with when(plan.link_count != 0, unlikely=True):
        chase, after = logbook.chase, _time(logbook, logbook.step_count)
        is_ours = (state.cluster.index == chase.cluster) & (warp == chase.warp) & (((mask >> chase.lane) & 1) != 0)
        with when(is_ours & (after <= chase.limit) & (_depth_of(frame) == chase.depth)):
            _extend_chains(logbook, plan, frame, after, carries)


def _extend_chains(logbook: Logbook, plan: StepPlan, frame: Frame, after: Value, carries: Value) -> None:
    tags = logbook.chase.tags
    with jit.for_range(plan.link_count) as index:
        link = plan.links[index]
        target = tags[link.target]
        with when(carries & (link.source != NO_TAG) & _holds(link, frame.pointer + link.source_offset)):
            source = tags[link.source]
            target.start, target.origin = source.start, source.origin
            target.length = source.length + link.weight.to(U64)
        with otherwise():
            target.start, target.origin, target.length = after, link.target, 0


def _holds(link: ChainLink, pointer: Value) -> Value:
    word = jit.spill(jit.constant(0, U64))
    jit.copy(word, pointer, link.size)
    bits = jit.load(word, U64) & link.mask
    return (bits >= link.low) & (bits <= link.high)


def _time(logbook: Logbook, index: Value) -> Value:
    return (logbook.epoch.to(U64) << records.EPOCH_SHIFT) + index.to(U64)


def _depth_of(frame: Frame) -> Value:
    depth, caller = Variable(jit.constant(0, U32)), Variable(frame.caller.pointer)
    with jit.forever() as calls:
        calls.exit_if(caller.value == NULL)
        depth.value += 1
        caller.value = Frame(caller.value).caller.pointer
    return depth.value


def _add_data(logbook: Logbook, source: Value, size: Value) -> None:
    with when(logbook.is_recording):
        jit.copy(logbook.data + logbook.data_bytes, source, size)
    logbook.data_bytes += size


@jit.routine
def _add_rows(
    logbook: Logbook, state: WarpState, lanes: Value, pointers: Value, sizes: Value, role: Value, keeps: Value
) -> None:
    with when(~logbook.is_recording & (role == RowRole.READ) & ~keeps):
        logbook.row_count += jit.count_ones(lanes)
        jit.leave()
    each_pointer, each_size = jit.Array.of(pointers), jit.Array.of(sizes)
    with jit.for_each_bit(lanes) as lane:
        _add_row(logbook, state, lane, each_pointer[lane], NULL, each_size[lane], role, keeps)


@jit.routine
def _add_row(
    logbook: Logbook,
    state: WarpState,
    lane: Value,
    pointer: Value,
    source: Value,
    size: Value,
    role: Value,
    keeps: Value,
) -> None:
    """If it `keeps` them, the bytes that are there now are written down, and then those of the source."""
    key = _key_of(logbook, state, pointer)
    with when(logbook.is_recording):
        row = logbook.rows[logbook.row_count]
        row.key, row.source, row.size, row.role = key, _key_of(logbook, state, source), size, role
        row.step, row.data, row.lane = logbook.step_count - 1, logbook.data_bytes, lane.to(U8)
    with when(~logbook.is_recording & (role != RowRole.READ)):
        _note_write(logbook, key, size)
    logbook.row_count += 1
    with when(keeps):
        _add_data(logbook, pointer, size)
        with when(source != NULL):
            _add_data(logbook, source, size)
    chase = logbook.chase
    with when((chase.key - key < size.to(U64)) & (role != RowRole.READ), unlikely=True):
        tag, after = chase.tags, _time(logbook, logbook.row_count)
        is_update = (role == RowRole.UPDATE) | (role == RowRole.COMBINE) | chase.follows_stores
        with when(after <= chase.limit):
            with when(is_update & _holds(chase.link, pointer + (chase.key - key))):
                tag.length += 1
            with otherwise():
                tag.start, tag.length = after, 0


def _key_of(logbook: Logbook, state: WarpState, pointer: Value) -> Value:
    offset = pointer.view(U64) - state.cluster.pointer.view(U64)
    own = ((state.cluster.index % records.CLUSTER_NUMBERS) << records.CLUSTER_SHIFT) + records.IN_CLUSTER
    return where(offset < logbook.cluster_bytes, own + offset, pointer.view(U64))


def _note_write(logbook: Logbook, key: Value, size: Value) -> None:
    """Clusters share their granules, which at worst leads to an epoch for nothing."""
    start = where(key >= records.IN_CLUSTER, key % (1 << records.CLUSTER_SHIFT), key)
    last = (start + size.to(U64) - 1) >> records.GRANULE_BITS
    per_chunk = 1 << (records.CHUNK_BITS - records.GRANULE_BITS)
    with jit.for_range(last + 1, start=start >> records.GRANULE_BITS) as granule:
        chunks, number = jit.Array(logbook.last_writes, POINTER), granule // per_chunk % records.CHUNKS
        with when(chunks[number] == NULL, unlikely=True):
            jit.call_python(add_chunk, number)
        jit.Array(chunks[number], U32)[granule % per_chunk] = logbook.epoch + 1
