"""Reads and blind atomics take nothing over, so their lists would grow without end. This keeps them short."""

from ptxemu import jit
from ptxemu.jit import BOOL, NULL, POINTER, S32, U8, U32, U64, Field, Struct, Value, Variable, otherwise, when, where
from ptxemu.machine.lanes import LANE
from ptxemu.model.state import WARP_SIZE
from ptxemu.observers.sanitizer import pools
from ptxemu.observers.sanitizer.order import history, ordering
from ptxemu.observers.sanitizer.order.history import bytes_at, lanes_of
from ptxemu.observers.sanitizer.state import ABSENT, LINE_BYTES, MERGED, WARP_BITS, Footprint, History, WarpWatch
from ptxemu.observers.sanitizer.terms import Effect, Engine, Reach

_THIN_AFTER = 24
_MOST_SPARED = 256
_WARPS = 1 << WARP_BITS
_EARLIER_EPOCH, _NEIGHBOURS, _STRANGERS, _GROUPS = range(_WARPS, _WARPS + 4)


class _Coverage(Struct):
    """The bytes for which one and two accesses of a group have been kept, and for a warp, those of each lane."""

    once = Field(U64)
    twice = Field(U64)
    newest = Field(POINTER)
    by_lane = Field(U64, WARP_SIZE)


def shorten(watch: WarpWatch, past: History) -> None:
    """The current access has just been recorded there."""
    with when(watch.common.is_large, unlikely=True):
        _merge_ended(watch, past)
    with when(past.growth >= _THIN_AFTER, unlikely=True):
        _thin(watch, past)


@jit.routine
def _thin(watch: WarpWatch, past: History) -> None:
    """For each byte, keep two accesses from each group.

    Each warp of this block is a group. So is all that the block did before its last barrier, all the rest of its
    cluster, and all the rest of the grid. That loses nothing while a writer follows all of a group or none. Where it
    may follow just some, many more are spared: those of the block's other lanes, and those of other blocks.
    """
    common, groups = watch.common, _Coverage(jit.scratch(_GROUPS * _Coverage.SIZE))
    with jit.for_range(_GROUPS) as index:
        groups[index].newest = NULL
    kept = Variable(jit.constant(0, S32))
    insiders, outsiders = (Variable(jit.constant(0, U32)) for _ in range(2))
    with history.sweep(common, past) as entry:
        distance = ordering.distance(common, watch.agent, entry.agent)
        number = _group_of(watch, entry, distance)
        group = groups[number]
        with when(group.newest == NULL):
            group.newest, group.once, group.twice, group.by_lane = entry.pointer, 0, 0, 0
        is_repeat = _repeats(entry, Footprint(group.newest))
        is_covered = (entry.bytes & ~where(is_repeat, group.once, group.twice)) == 0

        is_plain_read = (entry.reach == Reach.WEAK) & (entry.effect == Effect.READ)
        is_spared = Variable(jit.constant(False, BOOL))
        with when(distance != Reach.BLOCK):
            is_blind = (entry.effect == Effect.UPDATE) & (entry.reach == Reach.GRID) & ~common.is_large
            may_be_followed = common.any_released | (distance == Reach.CLUSTER)
            is_spared.value = may_be_followed & (is_plain_read | is_blind) & (outsiders.value < _MOST_SPARED)
            outsiders.value += (is_covered & is_spared.value).to(U32)
        with otherwise(), when(is_plain_read & (number < _WARPS) & (entry.engine == Engine.THREAD)):
            by_lane = where(entry.offsets != ABSENT, bytes_at(entry.offsets, entry.size) & entry.bytes, 0)
            is_spared.value = jit.any_of((by_lane & ~group.by_lane) != 0) & (insiders.value < _MOST_SPARED)
            insiders.value += (is_covered & is_spared.value).to(U32)
            group.by_lane |= by_lane

        entry.bytes = where(is_covered & ~is_spared.value, 0, entry.bytes)
        group.twice |= where(is_repeat, 0, group.once & entry.bytes)
        group.once |= entry.bytes
        kept.value += (entry.bytes != 0).to(S32)
    past.growth = -kept.value


def _group_of(watch: WarpWatch, entry: Footprint, distance: Value) -> Value:
    is_settled = (entry.time < watch.block.floor) & (entry.engine == Engine.THREAD)
    outside = where(distance == Reach.CLUSTER, jit.constant(_NEIGHBOURS, U32), _STRANGERS)
    return where(distance == Reach.BLOCK, where(is_settled, _EARLIER_EPOCH, entry.agent % _WARPS), outside)


def _repeats(entry: Footprint, other: Footprint) -> Value:
    same_threads = (entry.agent == other.agent) & (lanes_of(entry) == lanes_of(other))
    return same_threads & (entry.engine == other.engine) & (entry.pc == other.pc)


@jit.routine
def _merge_ended(watch: WarpWatch, past: History) -> None:
    """Nobody can ever follow a block that has ended without releasing. So one entry stands for all such blocks'.

    Reads stay apart, since their own warps tell whether the values matter.
    """
    common, before = watch.common, past.first.next
    all_have_ended = (common.resident_count == 1) & ~common.any_released & ~common.any_settled
    with when(~all_have_ended | (past.first.effect == Effect.READ) | (before.pointer == NULL)):
        jit.leave()
    with when(ordering.distance(common, watch.agent, before.agent) != Reach.GRID):
        jit.leave()  # This cluster has been here already.

    def can_merge(entry: Footprint) -> Value:
        has_ended = ordering.distance(common, watch.agent, entry.agent) == Reach.GRID
        return has_ended & (entry.engine == Engine.THREAD) & (entry.size >= LINE_BYTES // WARP_SIZE)

    with history.sweep(common, past) as entry, when(can_merge(entry)):
        with pools.for_each_linked(entry.next) as older, when((older.pc == entry.pc) & (older.effect == entry.effect)):
            with when(can_merge(older) & (older.size == entry.size) & (entry.bytes != 0)):
                _absorb(entry, older)


def _absorb(merged: Footprint, entry: Footprint) -> None:
    """From then on, lane i stands for whoever touched the line's i-th element."""
    merged.bytes, merged.time, entry.bytes = merged.bytes | entry.bytes, MERGED, 0
    starts = LANE * merged.size.to(U32)
    is_touched = (starts < LINE_BYTES) & ((bytes_at(starts, merged.size) & merged.bytes) != 0)
    merged.offsets = where(is_touched, starts.to(U8), ABSENT)
