"""What a data race comes to: a fault, a warning, or nothing if the value that it spoils is never used."""

from ptxemu import jit
from ptxemu.jit import U32, Value, Variable, otherwise, when, where
from ptxemu.machine.lanes import for_each_value
from ptxemu.observers.sanitizer import reports
from ptxemu.observers.sanitizer.order import causality, customs, history, lockstep, repeats
from ptxemu.observers.sanitizer.runtime import suspects
from ptxemu.observers.sanitizer.state import Footprint, Line, WarpWatch
from ptxemu.observers.sanitizer.terms import Conflict, Custom, Effect, Engine


@jit.routine
def judge(watch: WarpWatch, line: Line, entry: Footprint, racers: Value, kind: Value) -> None:
    """Some lanes of the current access are in a `Conflict` with an earlier one."""
    common, touch = watch.common, watch.common.touch
    access = touch.entry
    by_threads = (entry.engine == Engine.THREAD) & (access.engine == Engine.THREAD)

    def opponents(lane: Value) -> Value:
        return where(
            kind == Conflict.NONCOHERENT,
            history.overlapping(entry, access, lane),
            causality.unordered(watch, entry, lane),
        )

    guilty, theirs, twins = (Variable(jit.constant(0, U32)) for _ in range(3))
    with jit.for_each_bit(racers) as lane:
        racing, custom = opponents(lane), Variable(jit.constant(Custom.NONE, U32))
        overlap = (entry.bytes & history.bytes_at(access.offsets[lane], access.size)) >> access.offsets[lane]
        with when(repeats.repeats_entry(watch, entry, lane, overlap)):
            twins.value |= 1 << lane
            reports.conflict(watch, jit.constant(Conflict.SAME_VALUE, U32), lane, entry, racing)
        with otherwise(), when(~_in_lockstep(watch, entry, lane, racing)):
            with when(by_threads):
                custom.value = customs.excuse(watch, line, entry, lane, racing, kind)
            with otherwise(), when(entry.engine == Engine.THREAD):
                custom.value = customs.excuse_asynchronous(watch, line, entry, lane, racing)
            with when(custom.value == Custom.NONE):
                guilty.value |= 1 << lane
                theirs.value |= racing
            with otherwise():
                reports.customary(watch, custom.value, lane, entry, racing)
    with when(twins.value != 0):
        customs.notice_rewrite(watch)

    reads, was_read = access.effect == Effect.READ, entry.effect == Effect.READ
    loader = common.sites[where(reads, access.pc, entry.pc)]
    with when((guilty.value != 0) & by_threads & (reads | was_read) & ~loader.value_matters):
        details = touch, entry, guilty.value, theirs.value, kind
        guilty.value = jit.call_python(suspects.examine, *details, returns=U32)
    with when(guilty.value != 0):
        lane = jit.trailing_zeros(guilty.value)
        reports.conflict(watch, kind, lane, entry, opponents(lane))


@jit.routine
def judge_collisions(watch: WarpWatch) -> None:
    """Lanes of one weak store write the same bytes."""
    touch = watch.common.touch
    access = touch.entry
    with for_each_value(access.offsets, history.lanes_of(access)) as (_, lanes):
        first = jit.trailing_zeros(lanes)
        with jit.for_each_bit(lanes & (lanes - 1)) as lane:
            same = Variable(touch.has_data)
            with when(touch.has_data):
                same.value = repeats.equal(touch.data[lane], touch.data[first], access.size.to(U32))
            with when(~same.value & customs.hold_one_total(watch, lane, first)):
                reports.customary(watch, jit.constant(Custom.POOLED_TOTAL, U32), lane, access, 1 << first)
            with otherwise():
                kind = where(same.value, jit.constant(Conflict.SAME_VALUE, U32), Conflict.UNORDERED)
                reports.conflict(watch, kind, lane, access, 1 << first)


def _in_lockstep(watch: WarpWatch, entry: Footprint, lane: Value, racing: Value) -> Value:
    """If so, that is warned of."""
    with when(follows := lockstep.follows_matrix_store(watch, entry, lane)):
        reports.conflict(watch, jit.constant(Conflict.LOCKSTEP, U32), lane, entry, racing)
    return follows
