"""Checks each access against the history of the lines that it touches.

Two accesses *conflict* if they overlap and one writes. They are in a *data race* unless they are in causality order, or
*morally strong*: both strong, on the very same scalar, at scopes that hold both threads. The unit of work is one warp's
share of one line, so a coalesced or broadcast access costs one or two look-ups, and lanes are told apart only if whole
warps cannot be.
"""

from ptxemu import jit
from ptxemu.jit import POINTER, U8, U32, U64, Value, Variable, otherwise, when, where
from ptxemu.machine.lanes import LANE, Lanes, for_each_value, lane_set
from ptxemu.machine.memory.windows import region_of
from ptxemu.model.spaces import FIRST_GLOBAL_SLOT, SHARED_SLOT, SLOT_BITS
from ptxemu.observers.sanitizer import reports
from ptxemu.observers.sanitizer.order import (
    causality,
    customs,
    history,
    knowledge,
    lockstep,
    observation,
    ordering,
    proxies,
    signals,
    thinning,
    verdicts,
)
from ptxemu.observers.sanitizer.order.history import bytes_at, is_atomic, lanes_collide, lanes_of
from ptxemu.observers.sanitizer.regions import shadow_of
from ptxemu.observers.sanitizer.runtime import bounds_wording
from ptxemu.observers.sanitizer.state import (
    ABSENT,
    LINE_BYTES,
    AllocationShadow,
    Common,
    Footprint,
    History,
    Line,
    WarpWatch,
    exists,
)
from ptxemu.observers.sanitizer.terms import Conflict, Effect, Engine, Reach


@jit.routine
def check(watch: WarpWatch, lanes: Value, sizes: Lanes) -> None:
    """The access is described in `Common.touch`. Memory that is private or read-only cannot race."""
    common, touch = watch.common, watch.common.touch
    with for_each_value((touch.addresses >> SLOT_BITS).to(U32), lanes) as (slot, inside):
        places = Variable(touch.memory.view(U64) + watch.cluster.to_lines)
        racy = Variable(slot == SHARED_SLOT)
        with when((slot >= FIRST_GLOBAL_SLOT) & (region_of(watch.state.launch, slot).writable != 0)):
            shadow = shadow_of(watch.state.launch, slot)
            _note_use(watch, inside, slot, shadow)
            places.value, racy.value = shadow.lines.view(U64) + touch.addresses % (1 << SLOT_BITS), ~shadow.is_input
        with when(racy.value):
            with when(touch.fence != Engine.THREAD):
                touch.fence = where(slot == SHARED_SLOT, jit.constant(Engine.FENCED_SHARED, U32), Engine.FENCED_GLOBAL)
            touch.is_global = slot != SHARED_SLOT
            _check_lines(watch, inside, places.value, sizes)
    # A read with a later time than a strong write has observed it.
    with when((touch.entry.reach != Reach.WEAK) & (touch.entry.effect != Effect.READ)):
        ordering.tick(common)


def _note_use(watch: WarpWatch, lanes: Value, slot: Value, shadow: AllocationShadow) -> None:
    """The reads of an input are not remembered, so it had better not be written: see `runtime/inputs.py`."""
    with when((watch.common.touch.entry.effect != Effect.READ) & ~shadow.was_written, unlikely=True):
        reports.once(watch, bounds_wording.stray_write, where(shadow.lacks_reads, lanes, 0), slot)
        shadow.was_written, shadow.is_input = True, False
    shadow.lacks_reads |= shadow.is_input


def _check_lines(watch: WarpWatch, lanes: Value, places: Lanes, sizes: Lanes) -> None:
    """`places` are the addresses of the lines' records, plus each lane's offset in its line."""
    access = watch.common.touch.entry
    size, offsets = sizes[jit.trailing_zeros(lanes)], places.to(U8) % LINE_BYTES
    with when((lanes & lane_set((sizes != size) | (offsets.to(U32) + size > LINE_BYTES))) == 0):
        access.size = size.to(U8)
        footprints = bytes_at(offsets, size)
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
        access.offsets, access.bytes = where(lane == LANE, offset, ABSENT), bytes_at(offset, access.size)
        touch.line_offset = line - (start & -LINE_BYTES)
        _visit(watch, Line(line.view(POINTER)))
    touch.line_offset = 0


@jit.routine
def _visit(watch: WarpWatch, line: Line) -> None:
    common, touch = watch.common, watch.common.touch
    access, site = touch.entry, common.sites[touch.entry.pc]
    effect, weak = access.effect, access.reach == Reach.WEAK
    writes, exchanges = effect != Effect.READ, effect == Effect.EXCHANGE
    overwrites = writes & weak

    def confront(earlier: History, takes_over: Value) -> None:
        all_morally_strong = ~earlier.narrow & (access.reach == Reach.GRID) & (earlier.grain == site.grain)
        with when(takes_over | ~all_morally_strong), history.sweep(common, earlier) as entry:
            with when((entry.bytes & access.bytes) != 0):
                with when(~causality.plainly_follows(watch, entry) & ~customs.both_rewrite(access, entry)):
                    _examine(watch, line, entry)
                entry.bytes &= ~where(takes_over & customs.supersedes(access, entry), access.bytes, 0)

    with when(overwrites & watch.block.signals & touch.is_global, unlikely=True):
        customs.notice_rewrite(watch)
    with when(overwrites & (touch.fence == Engine.FENCED_SHARED)):
        proxies.spare_readers_of_columns(watch, line)
    confront(line.weak_writes, overwrites)
    confront(line.strong_writes, overwrites | exchanges)
    with when(site.is_noncoherent & (exists(line.weak_writes.first) | exists(line.strong_writes.first)), unlikely=True):
        _check_read_only(watch, line)
    with when(writes):
        line.cached |= exists(line.reads.first)
        confront(line.reads, overwrites)
        with when(weak & lanes_collide(access)):
            verdicts.judge_collisions(watch)
    with when(touch.communicates):
        lockstep.check_volatile(watch, line)
        observation.communicate(watch, line)
    with when(overwrites & exists(line.signals)):
        signals.erase(common, line, access.bytes)
    with when(exchanges & lanes_collide(access)):
        _keep_last_lanes(access)
    kept_in = where(writes, where(weak, line.weak_writes.pointer, line.strong_writes.pointer), line.reads.pointer)
    history.record(watch, History(kept_in), access)
    thinning.shorten(watch, History(kept_in))
    access.effect = effect


def _within_scopes(watch: WarpWatch, entry: Footprint) -> Value:
    """Both are strong, and the scope of each holds the other's thread."""
    narrower = jit.minimum(entry.reach, watch.common.touch.entry.reach).to(U32)
    return narrower >= ordering.distance(watch.common, entry.agent, watch.agent)


def _overlap_completely(common: Common, entry: Footprint) -> Value:
    """Scalars are aligned, so those of one size do, or not at all. Two atomics are atomic whatever their sizes."""
    access = common.touch.entry
    grain, other_grain = common.sites[access.pc].grain, common.sites[entry.pc].grain
    return (grain == other_grain) | (grain == 0) | (other_grain == 0) | (is_atomic(access) & is_atomic(entry))


@jit.routine
def _examine(watch: WarpWatch, line: Line, entry: Footprint) -> None:
    common, touch = watch.common, watch.common.touch
    access, engine, within_scopes = touch.entry, entry.engine.to(U32), _within_scopes(watch, entry)
    with when(within_scopes & _overlap_completely(common, entry)):
        jit.leave()
    fence = proxies.fence_needed(watch, entry)
    needs_fence = fence != Engine.THREAD
    with when(causality.below_floor(watch, entry) & ~needs_fence):
        jit.leave()
    racers = Variable(jit.constant(0, U32))
    with for_each_value(watch.views, _involved(access, entry)) as (view, lanes):
        known = knowledge.times_of(common.knowledge, view, where(needs_fence, fence, engine), entry.agent)
        with jit.for_each_bit(where((lanes_of(entry) & lane_set(known <= entry.time)) == 0, 0, lanes)) as lane:
            with when(causality.unordered(watch, entry, lane) != 0):
                racers.value |= (~causality.observed(watch, line, entry, lane)).to(U32) << lane
            with otherwise(), when(needs_fence):
                unfenced = causality.unfollowed(watch, entry, fence, lane)
                with when(unfenced != 0):
                    reports.conflict(watch, jit.constant(Conflict.UNFENCED, U32), lane, entry, unfenced)
    with when(racers.value != 0):
        kind = where(within_scopes, jit.constant(Conflict.PARTIAL_OVERLAP, U32), Conflict.UNORDERED)
        verdicts.judge(watch, line, entry, racers.value, kind)


def _involved(access: Footprint, entry: Footprint) -> Value:
    return lanes_of(access) & lane_set((bytes_at(access.offsets, access.size) & entry.bytes) != 0)


@jit.routine
def _check_read_only(watch: WarpWatch, line: Line) -> None:
    """No fence or barrier brings a write to the non-coherent cache. A write after the read does no harm."""
    access = watch.common.touch.entry
    for writes in line.weak_writes, line.strong_writes:
        with history.for_each_entry(writes) as entry, when(entry.effect != Effect.REWRITE):
            verdicts.judge(watch, line, entry, _involved(access, entry), jit.constant(Conflict.NONCOHERENT, U32))


@jit.routine
def _keep_last_lanes(access: Footprint) -> None:
    """Of the lanes that exchange one word, each observes those before it, so the last stands for all."""
    with for_each_value(access.offsets, lanes_of(access)) as (_, lanes):
        earlier = lanes & ~(1 << (31 - jit.leading_zeros(lanes)))
        access.offsets = where(jit.from_bitmask(earlier), ABSENT, access.offsets)
