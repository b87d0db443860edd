"""How threads come to follow each other, and asynchronous work, through mbarriers and the cluster's barrier.

Between blocks, both the arrival and the wait need `.cluster` scope, and the default is `.cta`. Libraries leave it so
when all that they hand over is asynchronous work. So that passes, and what threads have done passes only as a custom.
"""

from ptxemu import jit
from ptxemu.jit import U32, U64, Value, Variable, otherwise, when, where
from ptxemu.machine.lanes import Lanes, for_each_value
from ptxemu.model.memory_model import Ordering
from ptxemu.model.state import WARP_SIZE, Cluster, Transfer
from ptxemu.observers.sanitizer.ledgers import LANDINGS_REMEMBERED
from ptxemu.observers.sanitizer.order import customs, knowledge, ordering, signals
from ptxemu.observers.sanitizer.order.knowledge import join
from ptxemu.observers.sanitizer.order.ordering import acquire, by_scope, lanes_by_scope, tick
from ptxemu.observers.sanitizer.state import LINE_BYTES, Signal, WarpWatch, line_at, watch_of
from ptxemu.observers.sanitizer.terms import Engine, Reach

# mbarriers


@jit.routine
def arrive(watch: WarpWatch, lanes: Value, barriers: Lanes, order: Ordering) -> None:
    known, state, releases = watch.common.knowledge, watch.state, order.semantics == "release"
    with for_each_value(barriers, lanes) as (barrier, together):
        knowledge.tidy(known)
        signal, in_block = _signal_of(watch, barrier), _offered(watch, together, Reach.BLOCK, releases=releases)
        with when(barrier.view(U64) - state.block.shared.view(U64) < state.launch.shared_bytes.to(U64)):
            signal.arrivals = join(known, signal.arrivals, in_block)
        with otherwise():
            in_cluster = in_block
            if not (releases and order.scope == "cluster"):
                narrow = customs.narrowed(watch, in_block, Engine.NARROW_ARRIVAL)
                in_cluster = join(known, narrow, _offered(watch, together, Reach.CLUSTER, releases=False))
            signal.remote_arrivals = join(known, signal.remote_arrivals, in_cluster)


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
        map_read = knowledge.of_lanes(known, Engine.MAP_READ, watch.agent, transfer.lanes, time)
        add_to_phase(watch, transfer.barrier, map_read)
    landing = watch.cluster.landings[watch.cluster.landing_count % LANDINGS_REMEMBERED]
    landing.destination, landing.source_size = transfer.destination, transfer.source_size
    landing.barrier = transfer.barrier
    watch.cluster.landing_count += 1


def add_to_phase(watch: WarpWatch, barrier: Value, view: Value) -> None:
    signal = _signal_of(watch, barrier)
    signal.arrivals = join(watch.common.knowledge, signal.arrivals, view)


@jit.routine
def complete_phase(watch: WarpWatch, barrier: Value) -> None:
    signal = _signal_of(watch, barrier)
    signal.completed, signal.remote_completed = signal.arrivals, signal.remote_arrivals


@jit.routine
def see_phase(watch: WarpWatch, lanes: Value, barriers: Lanes, order: Ordering) -> None:
    known, acquires = watch.common.knowledge, order.semantics == "acquire"
    with for_each_value(barriers, lanes) as (barrier, together):
        knowledge.tidy(known)
        signal = _signal_of(watch, barrier)
        in_block = Variable(signal.completed)
        with when((remote := signal.remote_completed) != 0):
            if acquires and order.scope == "cluster":
                acquire(watch, together, remote)
            else:
                in_block.value = join(known, in_block.value, customs.narrowed(watch, remote, Engine.NARROW_WAIT))
                _leave_for_fence(watch, together, Reach.CLUSTER, remote)
        if acquires:
            acquire(watch, together, in_block.value)
        else:
            _leave_for_fence(watch, together, Reach.BLOCK, in_block.value)


def _leave_for_fence(watch: WarpWatch, lanes: Value, scope: Reach, view: Value) -> None:
    observed = lanes_by_scope(watch, "observed", scope)
    with for_each_value(jit.load(by_scope(watch, "observed", scope), U32, WARP_SIZE), lanes) as (old, alike):
        new = join(watch.common.knowledge, old, view)
        with jit.for_each_bit(alike) as lane:
            observed[lane] = new


def _signal_of(watch: WarpWatch, barrier: Value) -> Signal:
    offset = (barrier.view(U64) + watch.cluster.to_lines) % LINE_BYTES
    return signals.signal_at(watch.common, line_at(watch, barrier), offset.to(U32))


# The cluster's barrier


@jit.routine
def arrive_in_cluster(watch: WarpWatch, lanes: Value, releases: bool) -> None:
    known, cluster = watch.common.knowledge, watch.cluster
    knowledge.tidy(known)
    cluster.arrivals = join(known, cluster.arrivals, _offered(watch, lanes, Reach.CLUSTER, releases=releases))
    if not releases:
        cluster.arrivals = join(known, cluster.arrivals, customs.arrive_relaxed(watch, lanes))


@jit.routine
def open_cluster_barrier(cluster: Cluster) -> None:
    shared = watch_of(cluster.warps).cluster
    shared.completed = shared.arrivals
    with jit.for_range(cluster.warp_count) as index:
        state = cluster.warps[index]
        watch_of(state).visited = 0  # Even a relaxed barrier keeps the blocks alive.
        watch_of(state).block.has_met |= state.waits_for_cluster
        acquire(watch_of(state), where(state.waits_for_cluster, state.live, 0), shared.completed)


def _offered(watch: WarpWatch, lanes: Value, scope: Reach, *, releases: bool) -> Value:
    """A relaxed arrival carries only what an earlier fence has released."""
    if releases:
        return ordering.release(watch, lanes)
    return ordering.joined(watch, jit.load(by_scope(watch, "released", scope), U32, WARP_SIZE), lanes)
