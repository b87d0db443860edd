"""The tensormap proxy: TMA reads a map in global memory through a cache of its own.

An edit reaches it only by way of a release fence, and then an acquire fence for that map in the block that uses it.
Each of the four must follow the one before.
"""

from ptxemu import jit
from ptxemu.jit import BOOL, NULL, U32, Value, Variable, when, where
from ptxemu.machine.lanes import Lanes, for_each_value, lane_set
from ptxemu.machine.memory.windows import region_of
from ptxemu.model.spaces import FIRST_GLOBAL_SLOT, SLOT_BITS
from ptxemu.model.tensor_maps import SIZE
from ptxemu.observers.sanitizer import pools, reports
from ptxemu.observers.sanitizer.ledgers import AcquiredMap
from ptxemu.observers.sanitizer.order import history, knowledge, ordering
from ptxemu.observers.sanitizer.regions import shadow_of
from ptxemu.observers.sanitizer.runtime import lifetime_wording
from ptxemu.observers.sanitizer.state import LINE_BYTES, Footprint, Line, WarpWatch, exists
from ptxemu.observers.sanitizer.terms import Engine, Reach

_RELEASED = jit.constant(Engine.MAP_RELEASED, U32)


def start_block(watch: WarpWatch) -> None:
    with pools.for_each_linked(watch.block.maps) as acquired:
        acquired.view = 0
        pools.give_back(watch.common.maps, acquired)
    watch.block.maps = AcquiredMap(NULL)


@jit.routine
def release(watch: WarpWatch, lanes: Value, reach: Value) -> None:
    common, known = watch.common, watch.common.knowledge
    knowledge.tidy(known)
    released = knowledge.part(known, ordering.release(watch, lanes), Engine.THREAD, Engine.MAP_RELEASED)
    ordering.acquire(watch, lanes, released)
    with when(reach == Reach.GRID):
        common.maps_released = knowledge.join(known, common.maps_released, released)


@jit.routine
def acquire(watch: WarpWatch, lanes: Value, addresses: Lanes) -> None:
    common = watch.common
    with for_each_value(addresses, lanes) as (address, alike):
        knowledge.tidy(common.knowledge)
        acquired, past = AcquiredMap(pools.take(common.maps, AcquiredMap)), ordering.joined(watch, watch.views, alike)
        acquired.view = knowledge.part(common.knowledge, past, Engine.MAP_RELEASED, Engine.MAP_RELEASED)
        acquired.address, acquired.agent, acquired.time = address, watch.agent, common.clock
        acquired.next, watch.block.maps = watch.block.maps, acquired


@jit.routine
def check_use(watch: WarpWatch, lanes: Value) -> None:
    """A map among the parameters or the constants needs no fence."""
    launch, addresses = watch.state.launch, watch.common.touch.addresses
    with jit.for_each_bit(lanes) as lane:
        address = addresses[lane]
        slot = (address >> SLOT_BITS).to(U32)
        with when((slot >= FIRST_GLOBAL_SLOT) & (region_of(launch, slot).writable != 0)):
            watch.reads_maps = True
            _check_edits(watch, lane, address, Line(shadow_of(launch, slot).lines + address % (1 << SLOT_BITS)))


def _check_edits(watch: WarpWatch, lane: Value, address: Value, lines: Line) -> None:
    is_edited = Variable(jit.constant(False, BOOL))
    with jit.for_range(SIZE // LINE_BYTES) as index, history.for_each_entry(lines[index].weak_writes) as edit:
        is_edited.value = True
        with when(edit.engine == Engine.THREAD):
            unfenced = where(_is_acquired(watch, lane, address, edit), 0, 1 << lane)
            reports.once(watch, lifetime_wording.unfenced_map, unfenced, edit.pc)
    with when(~is_edited.value):
        stale = where(_is_acquired(watch, lane, address, Footprint(NULL)), 0, 1 << lane)
        reports.once(watch, lifetime_wording.unacquired_map, stale, jit.constant(0, U32))


@jit.routine
def _is_acquired(watch: WarpWatch, lane: Value, address: Value, edit: Footprint) -> Value:
    """Whether a lane follows a fence of its block for the map, which an edit had reached, unless that is null."""
    with pools.for_each_linked(watch.block.maps) as acquired, when(acquired.address == address):
        times = knowledge.times_of(watch.common.knowledge, watch.views[lane], ordering.THREAD, acquired.agent)
        with when(
            (acquired.agent == watch.agent) | (acquired.time < watch.block.floor) | jit.any_of(times > acquired.time)
        ):
            with when(~exists(edit)):
                jit.leave(jit.constant(True, BOOL))
            is_near = ordering.distance(watch.common, watch.agent, edit.agent) != Reach.GRID
            with when(_holds(watch, acquired.view, edit) & (is_near | _holds(watch, watch.common.maps_released, edit))):
                jit.leave(jit.constant(True, BOOL))
    return jit.constant(False, BOOL)


def _holds(watch: WarpWatch, view: Value, edit: Footprint) -> Value:
    times = knowledge.times_of(watch.common.knowledge, view, _RELEASED, edit.agent)
    return (history.lanes_of(edit) & lane_set(times <= edit.time)) == 0
