"""Who follows whom: the causality order of the PTX memory model, kept as a view for each thread.

Every access is stamped with the launch's clock. To *release* is to pack a thread's past into a view, and to *acquire*
is to join one to its own. Only synchronization does either, so the order in which warps happen to run orders nothing.
The two commonest cases, a barrier of the whole block or of the whole warp, need no view: each just raises a floor.
"""

from contextlib import AbstractContextManager

from ptxemu import jit
from ptxemu.jit import U32, U64, Struct, Value, Variable, otherwise, when, where
from ptxemu.machine.lanes import Lanes, for_each_value, lane_set
from ptxemu.model.state import WARP_SIZE, Block, WarpState
from ptxemu.observers.sanitizer.order import knowledge
from ptxemu.observers.sanitizer.order.knowledge import join
from ptxemu.observers.sanitizer.runtime import shadows
from ptxemu.observers.sanitizer.runtime.nodes import NODE
from ptxemu.observers.sanitizer.state import WARP_BITS, Common, Scoped, WarpWatch, watch_of, words
from ptxemu.observers.sanitizer.terms import Engine, Reach

THREAD = jit.constant(Engine.THREAD, U32)


def tick(common: Common) -> Value:
    """A time after every access so far, and after none to come."""
    common.clock += 1
    with when(common.clock == NODE, unlikely=True):
        jit.call_python(shadows.out_of_time)
    return common.clock


def distance(common: Common, agent: Value, other: Value) -> Value:
    """The narrowest scope that holds both."""
    block, other_block = agent >> WARP_BITS, other >> WARP_BITS
    same_cluster = block // common.blocks_per_cluster == other_block // common.blocks_per_cluster
    return where(block == other_block, Reach.BLOCK, where(same_cluster, jit.constant(Reach.CLUSTER, U32), Reach.GRID))


def by_scope(watch: WarpWatch, field: str, scope: Value | int) -> Value:
    """A pointer to each lane's view for one scope."""
    return watch.address_of(field) + (scope - Reach.BLOCK) * (WARP_SIZE * U32.size)


def lanes_by_scope(watch: WarpWatch, field: str, scope: Value | int) -> jit.Array:
    return jit.Array(by_scope(watch, field, scope), U32)


def each_scope(
    widest: Value | Reach = Reach.GRID, narrowest: Value | Reach = Reach.BLOCK
) -> AbstractContextManager[Value]:
    return jit.for_range(widest + 1, start=narrowest)


def view_in(record: Struct, scope: Value) -> Value:
    """Of a record that has `views`, one for each scope."""
    return words(record, "views")[scope - Reach.BLOCK]


def add_view(common: Common, record: Struct, scope: Value, view: Value) -> None:
    words(record, "views")[scope - Reach.BLOCK] = join(common.knowledge, view_in(record, scope), view)


def claim(watch: WarpWatch, scoped: Scoped) -> None:
    """Before a warp adds to them: the narrow views were for another's block or cluster, which may not be its own."""
    with each_scope(distance(watch.common, watch.agent, scoped.agent) - 1) as scope:
        words(scoped, "views")[scope - Reach.BLOCK] = 0
    scoped.agent = watch.agent


def joined(watch: WarpWatch, views: Lanes, lanes: Value, start: Value | None = None) -> Value:
    """All that some lanes' views hold, and `start`."""
    return _joined(watch, views, lanes, jit.constant(0, U32) if start is None else start)


@jit.routine
def _joined(watch: WarpWatch, views: Lanes, lanes: Value, start: Value) -> Value:
    result = Variable(start)
    with for_each_value(views, lanes) as (view, _):
        result.value = join(watch.common.knowledge, result.value, view)
    return result.value


@jit.routine
def release(watch: WarpWatch, lanes: Value) -> Value:
    """All that these lanes have done, and all that they follow."""
    floor = watch.block.floor
    times = where(jit.from_bitmask(lanes), tick(watch.common), jit.maximum(watch.floor, floor))
    own = knowledge.of_block(watch.common.knowledge, THREAD, watch.agent, times, floor)
    return joined(watch, watch.views, lanes, own)


@jit.routine
def acquire(watch: WarpWatch, lanes: Value, view: Value) -> None:
    with for_each_value(watch.views, lanes) as (old, alike):
        watch.views = where(jit.from_bitmask(alike), join(watch.common.knowledge, old, view), watch.views)


def learn(watch: WarpWatch, lane: Value, view: Value) -> None:
    """One lane acquires through memory, which the lanes that it meets may count on: see `customs.meet`."""
    views, watch.has_news = words(watch, "views"), True
    views[lane] = join(watch.common.knowledge, views[lane], view)


@jit.routine
def start_block(block: Block) -> None:
    cluster, first = block.warps.cluster, watch_of(block.warps)
    number = (cluster.index * cluster.block_count.to(U64)).to(U32) + block.rank
    first.block.floor = first.block.barriers = 0
    first.block.polls = first.block.signals = False
    first.cluster.arrivals = first.cluster.completed = 0
    with jit.for_range(block.live_warps) as index:
        watch = first[index]
        watch.agent, watch.floor = (number << WARP_BITS) | index, 0
        watch.aligned_barrier = U32.highest
        watch.views = watch.released = watch.observed = watch.overtaken = 0
        watch.met_at, watch.has_news = 0, False
        watch.copies.committed = watch.bulk_copies.committed = watch.storing = 0
        watch.product_fences = watch.visited = watch.pipelined = 0


@jit.routine
def synchronize_lanes(watch: WarpWatch, lanes: Value, members: Lanes) -> None:
    """Each of `lanes` follows its members from now on."""
    knowledge.tidy(watch.common.knowledge)
    threads = watch.state.threads
    with when((lanes & lane_set((members & threads) == threads)) == watch.state.live):
        watch.views = joined(watch, watch.views, threads)
        watch.floor = tick(watch.common)
        jit.leave()
    with for_each_value(members, lanes) as (group, alike):
        acquire(watch, alike, release(watch, group & threads))


@jit.routine
def arrive_at_barrier(state: WarpState) -> None:
    watch = watch_of(state)
    with when(state.barrier_request != 0):
        knowledge.tidy(watch.common.knowledge)
        arrivals = words(watch.block, "barriers")
        arrivals[state.barrier] = join(watch.common.knowledge, arrivals[state.barrier], release(watch, state.threads))


@jit.routine
def open_barrier(block: Block, number: Value) -> None:
    """A barrier with no count waits for each thread to arrive or exit, so it follows those that have exited too."""
    first, barrier, cluster = watch_of(block.warps), block.barriers[number], block.warps.cluster
    knowledge.tidy(first.common.knowledge)
    arrivals = words(first.block, "barriers")
    view = Variable(arrivals[number])
    arrivals[number] = 0
    warp_count = cluster.warp_count // cluster.block_count
    with when((jit.count_ones(barrier.waiting) == warp_count) | (barrier.expected == 0)):
        with jit.for_range(warp_count) as index:
            view.value = joined(first, first[index].views, block.warps[index].threads, view.value)
        first.block.floor = tick(first.common)
        with jit.for_each_bit(barrier.waiting) as index:
            first[index].views = view.value
    with otherwise():
        with jit.for_each_bit(barrier.waiting) as index:
            acquire(first[index], block.warps[index].live, view.value)
