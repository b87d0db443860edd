"""Checks each access against the history of the lines that it touches.

Two accesses race if they overlap, one writes, neither follows the other, and they are not both strong at a scope that
holds both threads. The unit of work is one warp's share of one line, so a coalesced or broadcast access costs one or
two look-ups, and lanes are told apart only if whole warps cannot be.
"""

from ptxemu import jit
from ptxemu.jit import BOOL, POINTER, U8, U32, U64, Value, Variable, otherwise, when, where
from ptxemu.machine.lanes import LANE, Lanes, for_each_value, lane_set
from ptxemu.machine.memory.windows import region_of
from ptxemu.model.spaces import FIRST_GLOBAL_SLOT, SHARED_SLOT, SLOT_BITS
from ptxemu.observers.sanitizer import reports
from ptxemu.observers.sanitizer.order import history, knowledge, lockstep, ordering, proxies, repeats, signals
from ptxemu.observers.sanitizer.order.history import lanes_of
from ptxemu.observers.sanitizer.regions import shadow_of
from ptxemu.observers.sanitizer.state import (
    ABSENT,
    LINE_BYTES,
    WARP_BITS,
    Conflict,
    Effect,
    Engine,
    Footprint,
    History,
    Line,
    Reach,
    WarpWatch,
    exists,
)

_ALL_BYTES = jit.constant(-1, U64)


@jit.routine
def check(watch: WarpWatch, lanes: Value, sizes: Lanes) -> None:
    """The access is described in `Common.touch`. Memory that is private or read-only cannot race."""
    common, touch = watch.common, watch.common.touch
    with for_each_value((touch.addresses >> SLOT_BITS).to(U32), lanes) as (slot, inside):
        places = Variable(touch.memory.view(U64) + watch.cluster.to_lines)
        racy = Variable(slot == SHARED_SLOT)
        with when((slot >= FIRST_GLOBAL_SLOT) & (region_of(watch.state.launch, slot).writable != 0)):
            lines = shadow_of(watch.state.launch, slot).lines
            places.value, racy.value = lines.view(U64) + touch.addresses % (1 << SLOT_BITS), True
        with when(racy.value):
            with when(touch.fence != Engine.THREAD):
                touch.fence = where(slot == SHARED_SLOT, jit.constant(Engine.FENCED_SHARED, U32), Engine.FENCED_GLOBAL)
            _check_lines(watch, inside, places.value, sizes)
    # A read with a later time than a strong write has observed it.
    with when((touch.entry.reach != Reach.WEAK) & (touch.entry.effect != Effect.READ)):
        ordering.tick(common)


def _check_lines(watch: WarpWatch, lanes: Value, places: Lanes, sizes: Lanes) -> None:
    """`places` are the addresses of the lines' records, plus each lane's offset in its line."""
    access = watch.common.touch.entry
    size, offsets = sizes[jit.trailing_zeros(lanes)], places.to(U8) % LINE_BYTES
    with when((lanes & lane_set((sizes != size) | (offsets.to(U32) + size > LINE_BYTES))) == 0):
        access.size = size.to(U8)
        footprints = _footprint(offsets, size)
        with for_each_value(places & -LINE_BYTES, lanes) as (line, together):
            present = jit.from_bitmask(together)
            access.offsets = where(present, offsets, ABSENT)
            access.bytes = jit.reduce("or", where(present, footprints, 0))
            _visit(watch, Line(line.view(POINTER)))
    with otherwise(), jit.for_each_bit(lanes) as lane:
        _check_range(watch, lane, places[lane], places[lane] + sizes[lane].to(U64))


@jit.routine
def _check_range(watch: WarpWatch, lane: Value, start: Value, end: Value) -> None:
    touch = watch.common.touch
    access, touch.has_data = touch.entry, False
    with jit.for_range(end, start=start & -LINE_BYTES, step=LINE_BYTES) as line:
        first = jit.maximum(start, line)
        offset, access.size = (first - line).to(U8), (jit.minimum(end, line + LINE_BYTES) - first).to(U8)
        access.offsets, access.bytes = where(lane == LANE, offset, ABSENT), _footprint(offset, access.size)
        _visit(watch, Line(line.view(POINTER)))


def _footprint(offset: Value, size: Value) -> Value:
    return ~(_ALL_BYTES << size) << offset


def _lanes_collide(entry: Footprint) -> Value:
    return jit.count_ones(entry.bytes).to(U32) != jit.count_ones(lanes_of(entry)) * entry.size.to(U32)


@jit.routine
def _visit(watch: WarpWatch, line: Line) -> None:
    access = watch.common.touch.entry
    writes, weak = access.effect != Effect.READ, access.reach == Reach.WEAK
    overwrites, exchanges = writes & weak, access.effect == Effect.EXCHANGE

    def confront(earlier: History, takes_over: Value) -> None:
        all_strong = ~earlier.narrow & (access.reach == Reach.GRID)
        with when(takes_over | ~all_strong), history.sweep(watch.common, earlier) as entry:
            with when((entry.bytes & access.bytes) != 0):
                with when(~_plainly_follows(watch, entry)):
                    _examine(watch, line, entry)
                entry.bytes &= ~where(takes_over, access.bytes, 0)

    confront(line.weak_writes, overwrites)
    confront(line.strong_writes, overwrites | exchanges)
    with when(writes):
        confront(line.reads, overwrites)
        with when(weak & _lanes_collide(access)):
            _report_collisions(watch)
    with when(watch.common.touch.communicates):
        lockstep.check_volatile(watch, line)
        signals.communicate(watch, line)
    with when(overwrites & exists(line.signals)):
        signals.erase(watch.common, line, access.bytes)
    with when(exchanges & _lanes_collide(access)):
        _keep_last_lanes(access)
    kept_in = where(writes, where(weak, line.weak_writes.pointer, line.strong_writes.pointer), line.reads.pointer)
    history.record(watch, History(kept_in), access)


def _below_floor(watch: WarpWatch, entry: Footprint) -> Value:
    in_block = ((entry.agent >> WARP_BITS) == (watch.agent >> WARP_BITS)) & (entry.time < watch.block.floor)
    return (entry.engine == Engine.THREAD) & (in_block | ((entry.agent == watch.agent) & (entry.time < watch.floor)))


def _plainly_follows(watch: WarpWatch, entry: Footprint) -> Value:
    """The common cases: a barrier lies between, or each lane meets only its own earlier access."""
    touch = watch.common.touch
    access, follows = touch.entry, Variable(_below_floor(watch, entry) & (touch.fence == Engine.THREAD))
    with when(~follows.value & (entry.agent == access.agent) & (access.engine == Engine.THREAD)):
        follows.value = history.alike(entry, access) & ~_lanes_collide(access)
    return follows.value


@jit.routine
def _unfollowed(watch: WarpWatch, entry: Footprint, engine: Value, lane: Value) -> Value:
    """The lanes of an earlier access that overlap this lane's, and are not in its past as `engine` knows it."""
    access = watch.common.touch.entry
    start = access.offsets[lane]
    overlapping = lane_set((entry.offsets < start + access.size) & (entry.offsets + entry.size > start))
    known = knowledge.times_of(watch.common.knowledge, watch.views[lane], engine, entry.agent)
    lanes = lanes_of(entry) & overlapping & lane_set(known <= entry.time)
    with when(engine == Engine.THREAD):
        jit.leave(where(_below_floor(watch, entry), 0, where(entry.agent == watch.agent, lanes & ~(1 << lane), lanes)))
    return lanes


@jit.routine
def _examine(watch: WarpWatch, line: Line, entry: Footprint) -> None:
    common, touch = watch.common, watch.common.touch
    access, engine = touch.entry, entry.engine.to(U32)
    with when(jit.minimum(entry.reach, access.reach).to(U32) >= ordering.distance(common, entry.agent, watch.agent)):
        jit.leave()
    fence = proxies.fence_needed(watch, entry)
    needs_fence = fence != Engine.THREAD
    involved = lanes_of(access) & lane_set((_footprint(access.offsets, access.size) & entry.bytes) != 0)
    with when(_below_floor(watch, entry) & ~needs_fence):
        jit.leave()
    with for_each_value(watch.views, involved) as (view, lanes):
        known = knowledge.times_of(common.knowledge, view, where(needs_fence, fence, engine), entry.agent)
        with jit.for_each_bit(where((lanes_of(entry) & lane_set(known <= entry.time)) == 0, 0, lanes)) as lane:
            racing = _unfollowed(watch, entry, engine, lane)
            with when(racing != 0):
                with when(~_observed(watch, line, entry, lane)):
                    _report_race(watch, entry, lane, racing)
            with otherwise(), when(needs_fence):
                unfenced = _unfollowed(watch, entry, fence, lane)
                with when(unfenced != 0):
                    reports.conflict(watch, jit.constant(Conflict.UNFENCED, U32), lane, entry, unfenced)


def _observed(watch: WarpWatch, line: Line, write: Footprint, lane: Value) -> Value:
    """Whether this lane follows a strong read that saw a strong write. It then follows the write, though no more."""
    access, found = watch.common.touch.entry, Variable(jit.constant(False, BOOL))
    with when((write.reach != Reach.WEAK) & (write.effect != Effect.READ)), history.for_each_entry(line.reads) as read:
        start = access.offsets[lane]
        readers = lanes_of(read) & lane_set((read.offsets < start + access.size) & (read.offsets + read.size > start))
        with when((read.reach != Reach.WEAK) & (read.time > write.time) & (readers != 0)):
            found.value |= _unfollowed(watch, read, read.engine.to(U32), lane) != readers
    return found.value


def _report_race(watch: WarpWatch, entry: Footprint, lane: Value, racing: Value) -> None:
    access = watch.common.touch.entry
    overlap = (entry.bytes >> access.offsets[lane]) & ~(_ALL_BYTES << access.size)
    kind = _kind(repeats.repeats_entry(watch, entry, lane, overlap))
    kind = where(lockstep.follows_matrix_store(watch, entry, lane), Conflict.LOCKSTEP, kind)
    reports.conflict(watch, kind, lane, entry, racing)


def _kind(same_value: Value) -> Value:
    return where(same_value, jit.constant(Conflict.SAME_VALUE, U32), Conflict.UNORDERED)


@jit.routine
def _report_collisions(watch: WarpWatch) -> None:
    """Lanes of one weak store write the same bytes."""
    touch = watch.common.touch
    access = touch.entry
    with for_each_value(access.offsets, lanes_of(access)) as (_, lanes):
        first = jit.trailing_zeros(lanes)
        with jit.for_each_bit(lanes & (lanes - 1)) as lane:
            same = Variable(touch.has_data)
            with when(touch.has_data):
                same.value = repeats.equal(touch.data[lane], touch.data[first], access.size.to(U32))
            reports.conflict(watch, _kind(same.value), lane, access, 1 << first)


@jit.routine
def _keep_last_lanes(access: Footprint) -> None:
    """Of the lanes that exchange one word, each observes those before it, so the last stands for all."""
    with for_each_value(access.offsets, lanes_of(access)) as (_, lanes):
        earlier = lanes & ~(1 << (31 - jit.leading_zeros(lanes)))
        access.offsets = where(jit.from_bitmask(earlier), ABSENT, access.offsets)
