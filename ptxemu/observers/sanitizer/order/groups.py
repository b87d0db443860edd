"""How threads come to follow asynchronous work that they commit in groups. `phases.py` has the rest.

Such work is recorded when it is issued, under an engine of its own. It is in nobody's past, not even its issuer's,
until a wait puts it there. So touching its memory too early is found as any race is.
"""

from ptxemu import jit
from ptxemu.jit import U32, Value, when, where
from ptxemu.machine.asynchronous import warpgroups
from ptxemu.machine.lanes import lane_set
from ptxemu.model.state import ALL_LANES, WARP_SIZE
from ptxemu.observers.sanitizer import reports
from ptxemu.observers.sanitizer.ledgers import GroupWaits
from ptxemu.observers.sanitizer.order import knowledge
from ptxemu.observers.sanitizer.order.ordering import acquire, tick
from ptxemu.observers.sanitizer.runtime import lifetime_wording
from ptxemu.observers.sanitizer.state import (
    GROUPS_REMEMBERED,
    Groups,
    WarpWatch,
    words,
)
from ptxemu.observers.sanitizer.terms import Engine


@jit.routine
def commit(watch: WarpWatch, groups: Groups, lanes: Value) -> None:
    now = tick(watch.common)
    with jit.for_each_bit(lanes) as lane:
        words(groups, "times")[groups.committed[lane] % GROUPS_REMEMBERED * WARP_SIZE + lane] = now
    groups.committed += jit.from_bitmask(lanes).to(U32)


@jit.routine
def await_groups(watch: WarpWatch, groups: Groups, lanes: Value, pending: Value, engines: Value) -> None:
    """Each lane comes to follow its own work, and not its neighbour's."""
    known, now = watch.common.knowledge, tick(watch.common)
    with jit.for_each_bit(engines & ~(1 << Engine.MAP_READ)) as engine:
        _note_wait(watch, watch.waits[engine], lanes, groups.committed, pending, now)
    with jit.for_each_bit(lanes & lane_set(groups.committed > pending)) as lane:
        knowledge.tidy(known)
        group = groups.committed[lane] - 1 - jit.minimum(pending, GROUPS_REMEMBERED - 1)
        time = words(groups, "times")[group % GROUPS_REMEMBERED * WARP_SIZE + lane]
        with jit.for_each_bit(engines) as engine:
            acquire(watch, 1 << lane, knowledge.of_lanes(known, engine, watch.agent, 1 << lane, time))


def note_store(watch: WarpWatch, lanes: Value) -> None:
    issuing = jit.from_bitmask(lanes)
    watch.storing |= lanes
    watch.store_group = where(issuing, watch.bulk_copies.committed, watch.store_group)
    watch.store_pc = where(issuing, watch.state.pc, watch.store_pc)


def await_stores(watch: WarpWatch, lanes: Value, pending: Value) -> None:
    watch.storing &= ~(lanes & lane_set(watch.bulk_copies.committed - watch.store_group > pending))


def check_exit(watch: WarpWatch, lanes: Value) -> None:
    """Only its own thread can wait for a bulk store, and the block's shared memory goes to another when it ends."""
    with when((lanes & watch.storing) != 0, unlikely=True):
        guilty = lanes & watch.storing
        reports.once(
            watch, lifetime_wording.abandoned_store, guilty, words(watch, "store_pc")[jit.trailing_zeros(guilty)]
        )


@jit.routine
def await_products(watch: WarpWatch, pending: Value) -> None:
    """The wait is for the whole warpgroup. The time of a `wgmma` is the number of its group, which all four share."""
    known, committed = watch.common.knowledge, watch.state.multiplications.committed
    knowledge.tidy(known)
    everyone = jit.constant(ALL_LANES, U32)
    _note_wait(watch, watch.waits[Engine.WGMMA], everyone, committed, pending, watch.state.multiplications.issued)
    with when(committed > pending), jit.for_range(warpgroups.WARPS) as index:
        member = (watch.agent & -warpgroups.WARPS) + index
        acquire(watch, everyone, knowledge.of_lanes(known, Engine.WGMMA, member, everyone, committed - pending))


def start_warp(watch: WarpWatch) -> None:
    watch.reads_maps, watch.mbarrier_count = False, 0
    with when(watch.has_waited):
        jit.clear(watch.waits.pointer, (Engine.WGMMA + 1) * GroupWaits.SIZE)
        watch.has_waited = False


def _note_wait(
    watch: WarpWatch, waits: GroupWaits, lanes: Value, committed: Value, pending: Value, time: Value
) -> None:
    waiting, watch.has_waited = jit.from_bitmask(lanes), True
    covered = where(waiting & (committed > pending), committed - pending, 0)
    waits.awaited = jit.maximum(waits.awaited, covered)
    waits.first_time = where((covered != 0) & (waits.first_time == 0), time, waits.first_time)
    waits.time = where(waiting, time, waits.time)
    waits.committed, waits.pc = where(waiting, committed, waits.committed), where(waiting, watch.state.pc, waits.pc)
