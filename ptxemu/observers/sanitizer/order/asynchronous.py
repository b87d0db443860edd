"""How threads come to follow asynchronous work and each other, through groups and mbarriers.

Such work is recorded when it is issued, under an engine of its own. It is in nobody's past, not even its issuer's,
until a wait puts it there. So touching its memory too early is found as any race is.
"""

from ptxemu import jit
from ptxemu.jit import BOOL, POINTER, U32, U64, Value, when, where
from ptxemu.machine.asynchronous import warpgroups
from ptxemu.machine.lanes import Lanes, for_each_value, lane_set
from ptxemu.model.state import ALL_LANES, WARP_SIZE, Cluster, Transfer
from ptxemu.observers.sanitizer import reports
from ptxemu.observers.sanitizer.ledgers import LANDINGS_REMEMBERED, GroupWaits
from ptxemu.observers.sanitizer.order import customs, knowledge, ordering, signals
from ptxemu.observers.sanitizer.order.knowledge import join
from ptxemu.observers.sanitizer.order.ordering import acquire, by_scope, tick
from ptxemu.observers.sanitizer.runtime import lifetime_wording
from ptxemu.observers.sanitizer.state import (
    GROUPS_REMEMBERED,
    LINE_BYTES,
    Groups,
    Line,
    Signal,
    WarpWatch,
    watch_of,
    words,
)
from ptxemu.observers.sanitizer.terms import Engine, Reach

# Groups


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
    watch.reads_maps = False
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


# mbarriers


@jit.routine
def arrive(watch: WarpWatch, lanes: Value, barriers: Lanes, releases: Value) -> None:
    with for_each_value(barriers, lanes) as (barrier, together):
        knowledge.tidy(watch.common.knowledge)
        add_to_phase(watch, barrier, _offered(watch, together, releases, Reach.BLOCK))


@jit.routine
def note_issue(watch: WarpWatch, transfer: Transfer, engine: Value) -> None:
    transfer.stamp = jit.concatenate([engine, tick(watch.common)])


@jit.routine
def land(transfer: Transfer) -> None:
    watch = watch_of(transfer.issuer)
    known, engine, time = watch.common.knowledge, transfer.stamp[0], transfer.stamp[1]
    knowledge.tidy(known)
    add_to_phase(watch, transfer.barrier, knowledge.of_lanes(known, engine, watch.agent, transfer.lanes, time))
    with when(watch.reads_maps):
        add_to_phase(
            watch, transfer.barrier, knowledge.of_lanes(known, Engine.MAP_READ, watch.agent, transfer.lanes, time)
        )
    landing = watch.cluster.landings[watch.cluster.landing_count % LANDINGS_REMEMBERED]
    landing.destination, landing.source_size = transfer.destination, transfer.source_size
    landing.barrier = transfer.barrier
    watch.cluster.landing_count += 1


@jit.routine
def complete_phase(watch: WarpWatch, barrier: Value) -> None:
    signal = _signal_of(watch, barrier)
    signal.completed = signal.arrivals


@jit.routine
def see_phase(watch: WarpWatch, lanes: Value, barriers: Lanes, acquires: Value) -> None:
    with for_each_value(barriers, lanes) as (barrier, together):
        knowledge.tidy(watch.common.knowledge)
        completed = _signal_of(watch, barrier).completed
        with when(acquires):
            acquire(watch, together, completed)
        with jit.otherwise(), jit.for_each_bit(together) as lane:
            observed = jit.Array(by_scope(watch, "observed", Reach.BLOCK), U32)
            observed[lane] = join(watch.common.knowledge, observed[lane], completed)


# The cluster's barrier


@jit.routine
def arrive_in_cluster(watch: WarpWatch, lanes: Value, releases: Value) -> None:
    known = watch.common.knowledge
    knowledge.tidy(known)
    watch.cluster.arrivals = join(known, watch.cluster.arrivals, _offered(watch, lanes, releases, Reach.CLUSTER))
    with when(~releases):
        watch.cluster.arrivals = join(known, watch.cluster.arrivals, customs.arrive_relaxed(watch, lanes))


@jit.routine
def open_cluster_barrier(cluster: Cluster) -> None:
    shared = watch_of(cluster.warps).cluster
    shared.completed = shared.arrivals
    with jit.for_range(cluster.warp_count) as index:
        state = cluster.warps[index]
        watch_of(state).visited = 0  # Even a relaxed barrier keeps the blocks alive.
        watch_of(state).block.has_met |= state.waits_for_cluster
        acquire(watch_of(state), where(state.waits_for_cluster, state.live, 0), shared.completed)


def _offered(watch: WarpWatch, lanes: Value, releases: Value, scope: Reach) -> Value:
    """A relaxed arrival carries only what an earlier fence has released."""
    view = jit.Variable(jit.constant(0, U32))
    with when(releases):
        view.value = ordering.release(watch, lanes)
    with jit.otherwise():
        view.value = ordering.joined(
            watch, jit.load(by_scope(watch, "released", scope), U32, WARP_SIZE), lanes, view.value
        )
    return view.value


def _signal_of(watch: WarpWatch, barrier: Value) -> Signal:
    place = barrier.view(U64) + watch.cluster.to_lines
    line = Line((place & -LINE_BYTES).view(POINTER))
    return signals.signal_at(watch.common, line, (place % LINE_BYTES).to(U32), jit.constant(True, BOOL))


def add_to_phase(watch: WarpWatch, barrier: Value, view: Value) -> None:
    signal = _signal_of(watch, barrier)
    signal.arrivals = join(watch.common.knowledge, signal.arrivals, view)
