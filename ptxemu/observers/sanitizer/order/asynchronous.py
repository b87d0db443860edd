"""How threads come to follow asynchronous work and each other, through groups, mbarriers and proxy fences.

Such work is recorded when it is issued, under an engine of its own. It is in nobody's past, not even its issuer's,
until a wait puts it there. So touching its memory too early is found as any race is.
"""

from ptxemu import jit
from ptxemu.jit import BOOL, POINTER, U32, U64, Value, when, where
from ptxemu.machine.asynchronous import warpgroups
from ptxemu.machine.lanes import Lanes, for_each_value, lane_set
from ptxemu.model.mbarrier_bits import MBARRIER_BYTES
from ptxemu.model.spaces import RANK_SHIFT
from ptxemu.model.state import ALL_LANES, WARP_SIZE, Cluster, Transfer
from ptxemu.observers.sanitizer import reports
from ptxemu.observers.sanitizer.order import knowledge, ordering, signals
from ptxemu.observers.sanitizer.order.knowledge import join
from ptxemu.observers.sanitizer.order.ordering import acquire, by_scope, tick
from ptxemu.observers.sanitizer.runtime import wording
from ptxemu.observers.sanitizer.runtime.nodes import BRANCHES
from ptxemu.observers.sanitizer.state import (
    GROUPS_REMEMBERED,
    LINE_BYTES,
    Engine,
    Groups,
    Line,
    Reach,
    Signal,
    WarpWatch,
    watch_of,
    words,
)


def engine_for(barrier: Value) -> Value:
    """Work that reports to one mbarrier says nothing about work that reports to another."""
    number = barrier.to(U32) % (1 << RANK_SHIFT) // MBARRIER_BYTES
    return Engine.TRANSACTION + number % (BRANCHES - Engine.TRANSACTION)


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
    known = watch.common.knowledge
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
        reports.once(watch, wording.abandoned_store, guilty, words(watch, "store_pc")[jit.trailing_zeros(guilty)])


@jit.routine
def await_products(watch: WarpWatch, pending: Value) -> None:
    """The wait is for the whole warpgroup. The time of a `wgmma` is the number of its group, which all four share."""
    known, committed = watch.common.knowledge, watch.state.multiplications.committed
    knowledge.tidy(known)
    everyone = jit.constant(ALL_LANES, U32)
    with when(committed > pending), jit.for_range(warpgroups.WARPS) as index:
        member = (watch.agent & -warpgroups.WARPS) + index
        acquire(watch, everyone, knowledge.of_lanes(known, Engine.WGMMA, member, everyone, committed - pending))


@jit.routine
def proxy_fence(watch: WarpWatch, lanes: Value, engines: Value) -> None:
    """What the lanes follow has now gone through the fence, and whoever comes to follow them will know."""
    known = watch.common.knowledge
    knowledge.tidy(known)
    past = ordering.release(watch, lanes)
    acquire(watch, lanes, knowledge.relabelled(known, past, jit.constant(Engine.THREAD, U32), engines))


# mbarriers


@jit.routine
def arrive(watch: WarpWatch, lanes: Value, barriers: Lanes, releases: Value) -> None:
    with for_each_value(barriers, lanes) as (barrier, together):
        knowledge.tidy(watch.common.knowledge)
        _add(watch, barrier, _offered(watch, together, releases, Reach.BLOCK))


@jit.routine
def note_issue(watch: WarpWatch, transfer: Transfer, engine: Value) -> None:
    transfer.stamp = jit.concatenate([engine, tick(watch.common)])


@jit.routine
def land(transfer: Transfer) -> None:
    watch = watch_of(transfer.issuer)
    known, engine, time = watch.common.knowledge, transfer.stamp[0], transfer.stamp[1]
    knowledge.tidy(known)
    _add(watch, transfer.barrier, knowledge.of_lanes(known, engine, watch.agent, transfer.lanes, time))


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


@jit.routine
def open_cluster_barrier(cluster: Cluster) -> None:
    shared = watch_of(cluster.warps).cluster
    shared.completed = shared.arrivals
    with jit.for_range(cluster.warp_count) as index:
        state = cluster.warps[index]
        watch_of(state).visited = 0  # Even a relaxed barrier keeps the blocks alive.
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


def _add(watch: WarpWatch, barrier: Value, view: Value) -> None:
    signal = _signal_of(watch, barrier)
    signal.arrivals = join(watch.common.knowledge, signal.arrivals, view)
