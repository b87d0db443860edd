"""The order of `tcgen05`'s accesses. All are asynchronous, so each is in nobody's past until it has been waited for.

A band of a column is as large as a `Line`, which keeps its history. An access that follows only the *issue* of an
earlier one is safe if the two are *pipelined*. `runtime/tensor_wording.py` says which pairs are.
"""

from ptxemu import jit
from ptxemu.isa.tensor.tcgen05 import shared_operands
from ptxemu.jit import BOOL, U8, U32, U64, Value, Variable, when, where
from ptxemu.machine.lanes import for_each_value, lane_set
from ptxemu.machine.tensor_memory.cells import cell, for_each_band, unit_of
from ptxemu.model.spaces import RANK_SHIFT, WINDOW_BASES, Space
from ptxemu.model.state import ALL_LANES, WARP_SIZE, Block
from ptxemu.model.tensor_memory import (
    ALL_BANDS,
    COLUMN_BYTES,
    QUARTERS,
    Patch,
    PatchRole,
    SharedTile,
    TensorWork,
    lane_of,
)
from ptxemu.observers.sanitizer import objects, overruns, reports
from ptxemu.observers.sanitizer.order import history, knowledge, ordering, phases, races, thinning
from ptxemu.observers.sanitizer.order.knowledge import join
from ptxemu.observers.sanitizer.runtime import tensor_wording
from ptxemu.observers.sanitizer.state import ABSENT, WARP_BITS, Footprint, History, Line, WarpWatch, watch_of, words
from ptxemu.observers.sanitizer.terms import Effect, Engine, Reach

_TENSOR_ENGINES = Engine.CELL_LOAD, Engine.CELL_STORE, Engine.TENSOR_CORE
_OTHER_ENGINES = jit.constant(~sum(1 << each for each in _TENSOR_ENGINES), U32)
_EVERYONE = jit.constant(ALL_LANES, U32)


@jit.routine
def start_columns(watch: WarpWatch, first: Value, count: Value) -> None:
    history.forget(watch.common, cell(watch.state.block, 0, first) + watch.cluster.to_lines, count * COLUMN_BYTES)
    fewest = watch.block.fewest_columns
    reports.once(watch, tensor_wording.growing_allocation, where(count > fewest, _EVERYONE, 0), fewest, count)
    watch.block.fewest_columns = jit.minimum(fewest, count)


@jit.routine
def end_columns(watch: WarpWatch, first: Value, count: Value) -> None:
    """To free is to write."""
    patch = Patch(jit.scratch(Patch.SIZE))
    patch.column, patch.columns, patch.bands = first, count, ALL_BANDS
    _check_patch(watch, _EVERYONE, watch.state.block, patch, _engine(Engine.THREAD), jit.constant(True, BOOL))


def check_reach(watch: WarpWatch, address: Value) -> None:
    is_foreign = lane_of(address) // WARP_SIZE != watch.state.index % QUARTERS
    reports.once(watch, tensor_wording.out_of_reach, where(is_foreign, _EVERYONE, 0), lane_of(address))


def check_move(watch: WarpWatch, patch: Patch, *, stores: bool) -> None:
    engine = _engine(Engine.CELL_STORE if stores else Engine.CELL_LOAD)
    _check_patch(watch, _EVERYONE, watch.state.block, patch, engine, jit.constant(stores, BOOL))


@jit.routine
def await_moves(watch: WarpWatch, engine: Engine) -> None:
    known = watch.common.knowledge
    knowledge.tidy(known)
    ordering.acquire(
        watch, _EVERYONE, knowledge.of_lanes(known, engine, watch.agent, _EVERYONE, ordering.tick(watch.common))
    )


@jit.routine
def check_work(watch: WarpWatch, work: TensorWork) -> None:
    lanes, engine = 1 << work.lane, _engine(Engine.TENSOR_CORE)
    with jit.for_range(work.block_count) as index:
        block = work.blocks[index]
        for tile in work.a, work.b:
            _check_tile(watch, work.lane, block, tile)
        with jit.for_range(len(PatchRole)) as from_last:
            role = len(PatchRole) - 1 - from_last
            _check_patch(watch, lanes, block, work.patches[role], engine, role == PatchRole.D)
    ordering.tick(watch.common)


@jit.routine
def note_commit(watch: WarpWatch, work: TensorWork) -> None:
    """Its arrival will carry the thread's past, its work so far, and the work that this was pipelined behind."""
    known, lanes = watch.common.knowledge, 1 << work.lane
    knowledge.tidy(known)
    own = knowledge.of_lanes(known, Engine.TENSOR_CORE, watch.agent, lanes, ordering.tick(watch.common))
    views, slot = _commit_slot(work)
    views[slot] = join(known, join(known, own, watch.pipelined), ordering.release(watch, lanes))


@jit.routine
def land_commit(work: TensorWork) -> None:
    watch, (views, slot) = watch_of(work.issuer), _commit_slot(work)
    knowledge.tidy(watch.common.knowledge)
    phases.add_to_phase(watch, work.barrier, views[slot])
    views[slot] = 0


@jit.routine
def fence(watch: WarpWatch, lanes: Value, releases: bool) -> None:
    """It lets relaxed accesses order `tcgen05`'s, and nothing else."""
    known = watch.common.knowledge
    knowledge.tidy(known)

    def restricted(view: Value) -> Value:
        issued = knowledge.weakened(known, view, Engine.TENSOR_ISSUE)
        return join(known, knowledge.without(known, view, _OTHER_ENGINES), issued)

    past = restricted(ordering.release(watch, lanes)) if releases else None
    with ordering.each_scope(Reach.CLUSTER) as scope:
        pointer = ordering.by_scope(watch, "released" if releases else "observed", scope)
        with for_each_value(jit.load(pointer, U32, WARP_SIZE), lanes) as (view, alike):
            if past is None:
                ordering.acquire(watch, alike, restricted(view))
            else:
                old = jit.load(pointer, U32, WARP_SIZE)
                jit.store(pointer, where(jit.from_bitmask(alike), join(known, view, past), old))


def _engine(engine: Engine) -> Value:
    return jit.constant(engine, U32)


def _commit_slot(work: TensorWork) -> tuple[jit.Array, Value]:
    slot = (work.pointer.view(U64) - unit_of(work.blocks).work.pointer.view(U64)) // TensorWork.SIZE
    return words(watch_of(work.blocks.warps).block, "commits"), slot


def _describe(watch: WarpWatch, engine: Value, writes: Value) -> Footprint:
    access = watch.common.touch.entry
    access.agent, access.pc, access.time = watch.agent, watch.state.pc, watch.common.clock
    access.engine, access.reach = engine.to(U8), Reach.WEAK
    access.effect = where(writes, jit.constant(Effect.WRITE, U8), Effect.READ)
    return access


@jit.routine
def _check_tile(watch: WarpWatch, lane: Value, block: Block, tile: SharedTile) -> None:
    """Its reads of shared memory are the issuing thread's, through the async proxy."""
    with when(tile.rows == 0):
        jit.leave()
    touch, fields, sizes = watch.common.touch, shared_operands.fields_of(tile), tile.used_bytes.broadcast(WARP_SIZE)
    with when(block.pointer == watch.state.block.pointer):
        objects.check_swizzle(watch, fields.start, 1 << fields.width_bits)
    overruns.start_tile(watch, fields.start)
    _describe(watch, _engine(Engine.TENSOR_CORE), jit.constant(False, BOOL))
    touch.fence = Engine.FENCED_SHARED
    touch.has_data = touch.repeats = touch.communicates = False
    with shared_operands.for_each_chunk(tile) as (_, _, address):
        touch.addresses = (address + (block.rank << RANK_SHIFT)).to(U64) + WINDOW_BASES[Space.CLUSTER]
        touch.memory = block.shared + address
        overruns.check_tile(watch, 1 << lane, sizes)
        races.check(watch, 1 << lane, sizes)


@jit.routine
def _check_patch(watch: WarpWatch, lanes: Value, block: Block, patch: Patch, engine: Value, writes: Value) -> None:
    common = watch.common
    knowledge.tidy(common.knowledge)
    access, view = _describe(watch, engine, writes), ordering.joined(watch, watch.views, lanes)
    access.offsets, access.size, access.bytes = where(jit.from_bitmask(lanes), jit.constant(0, U8), ABSENT), 1, 1
    examined = [Variable(jit.constant(0, U32, 4)) for _ in range(2)]
    with for_each_band(patch) as (band, column, offset):
        line = Line(unit_of(block).cells + offset + watch.cluster.to_lines)
        pasts = (line.weak_writes, jit.constant(True, BOOL)), (line.reads, writes)
        for (earlier, conflicts), last in zip(pasts, examined, strict=True):
            with when(conflicts), history.sweep(common, earlier) as entry:
                # Most of a patch has one past.
                key = jit.concatenate([entry.agent, entry.time, entry.pc, history.lanes_of(entry)])
                with when(jit.any_of(key != last.value)):
                    last.value = key
                    _examine(watch, view, entry, block.rank, band, column)
                entry.bytes = where(writes, 0, entry.bytes)
        kept_in = where(writes, line.weak_writes.pointer, line.reads.pointer)
        with when(engine != Engine.THREAD):
            history.record(watch, History(kept_in), access)
            thinning.shorten(watch, History(kept_in))


@jit.routine
def _examine(watch: WarpWatch, view: Value, entry: Footprint, rank: Value, band: Value, column: Value) -> None:
    known, access, theirs = watch.common.knowledge, watch.common.touch.entry, history.lanes_of(entry)

    def follows(engine: Value) -> Value:
        return (theirs & lane_set(knowledge.times_of(known, view, engine, entry.agent) <= entry.time)) == 0

    with when(follows(entry.engine.to(U32))):
        jit.leave()
    in_block = ((entry.agent >> WARP_BITS) == (watch.agent >> WARP_BITS)) & (entry.time < watch.block.floor)
    in_warp = (entry.agent == watch.agent) & ((entry.time < watch.floor) | ((theirs & history.lanes_of(access)) != 0))
    follows_issue = in_block | in_warp | follows(_engine(Engine.THREAD)) | follows(_engine(Engine.TENSOR_ISSUE))
    is_queued = follows_issue & (entry.engine == Engine.TENSOR_CORE) & (access.engine == Engine.TENSOR_CORE)
    with when(is_queued & ((entry.agent != watch.agent) | (theirs != history.lanes_of(access)))):
        behind = knowledge.of_lanes(known, Engine.TENSOR_CORE, entry.agent, theirs, entry.time + 1)
        watch.pipelined = join(known, watch.pipelined, behind)
    # All that the verdict depends on, so that a harmless pair does not hide a harmful one of the same instructions.
    facts = [entry.effect == Effect.READ, access.effect == Effect.READ, entry.agent == watch.agent, follows_issue]
    case = (entry.pc << len(facts)) | jit.to_bitmask(jit.concatenate(facts)).to(U32)
    details = follows_issue, access, entry, rank, band, column
    reports.once(watch, tensor_wording.hazard, history.lanes_of(access), case, *details)
