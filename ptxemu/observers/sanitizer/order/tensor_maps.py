"""The tensormap proxy: TMA reads a map in global memory through a cache of its own.

An edit reaches it only by way of a release fence, and then an acquire fence for that map in the block that uses it.
"""

from ptxemu import jit
from ptxemu.jit import U32, U64, Value, Variable, when, where
from ptxemu.machine.lanes import Lanes, for_each_value, lane_set
from ptxemu.machine.memory.windows import region_of
from ptxemu.model.spaces import FIRST_GLOBAL_SLOT, SLOT_BITS
from ptxemu.model.tensor_maps import SIZE
from ptxemu.observers.sanitizer import reports
from ptxemu.observers.sanitizer.ledgers import MAPS_REMEMBERED, AcquiredMaps
from ptxemu.observers.sanitizer.order import history, knowledge, ordering
from ptxemu.observers.sanitizer.order.knowledge import join
from ptxemu.observers.sanitizer.regions import shadow_of
from ptxemu.observers.sanitizer.runtime import lifetime_wording
from ptxemu.observers.sanitizer.state import LINE_BYTES, Line, WarpWatch, words
from ptxemu.observers.sanitizer.terms import Engine, Reach


@jit.routine
def release(watch: WarpWatch, lanes: Value, reach: Value) -> None:
    common, cluster = watch.common, watch.cluster
    knowledge.tidy(common.knowledge)
    past = ordering.release(watch, lanes)
    with when(reach == Reach.GRID):
        common.maps_released = join(common.knowledge, common.maps_released, past)
    with jit.otherwise():
        cluster.maps_released = join(common.knowledge, cluster.maps_released, past)


@jit.routine
def acquire(watch: WarpWatch, lanes: Value, addresses: Lanes) -> None:
    common, maps = watch.common, watch.block.maps
    knowledge.tidy(common.knowledge)
    released = join(common.knowledge, common.maps_released, watch.cluster.maps_released)
    with for_each_value(addresses, lanes) as (address, _):
        found = _places_of(maps, address)
        place = where(found != 0, jit.trailing_zeros(found), maps.count % MAPS_REMEMBERED)
        maps.count += (found == 0).to(U32)
        jit.Array(maps.address_of("addresses"), U64)[place], words(maps, "views")[place] = address, released


@jit.routine
def check_use(watch: WarpWatch, lanes: Value) -> None:
    """A map among the parameters or the constants needs no fence."""
    launch, maps = watch.state.launch, watch.block.maps
    with for_each_value(watch.common.touch.addresses, lanes) as (address, users):
        slot = (address >> SLOT_BITS).to(U32)
        with when((slot >= FIRST_GLOBAL_SLOT) & (region_of(launch, slot).writable != 0)):
            watch.reads_maps, found = True, _places_of(maps, address)
            with when((found != 0) | (maps.count <= MAPS_REMEMBERED)):
                view = where(found != 0, maps.views[jit.trailing_zeros(found) % MAPS_REMEMBERED], 0)
                lines = shadow_of(launch, slot).lines + address % (1 << SLOT_BITS)
                is_edited = _check_edits(watch, users, Line(lines), view)
                stale = where((found == 0) & ~is_edited, users, 0)
                reports.once(watch, lifetime_wording.unacquired_map, stale, jit.constant(0, U32))


def _check_edits(watch: WarpWatch, users: Value, lines: Line, view: Value) -> Value:
    """Returns whether the launch has made any."""
    is_edited = Variable(jit.constant(False, jit.BOOL))
    with jit.for_range(SIZE // LINE_BYTES) as index, history.for_each_entry(lines[index].weak_writes) as edit:
        is_edited.value = True
        with when(edit.engine == Engine.THREAD):
            known = knowledge.times_of(watch.common.knowledge, view, jit.constant(Engine.THREAD, U32), edit.agent)
            unfenced = history.lanes_of(edit) & lane_set(known <= edit.time)
            reports.once(watch, lifetime_wording.unfenced_map, where(unfenced != 0, users, 0), edit.pc)
    return is_edited.value


def _places_of(maps: AcquiredMaps, address: Value) -> Value:
    return lane_set((maps.addresses == address) & (jit.iota(MAPS_REMEMBERED) < maps.count))
