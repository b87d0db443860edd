"""An access must stay inside the variable that its address comes from. `runtime/provenance.py` says which that is."""

from ptxemu import jit
from ptxemu.jit import U32, U64, Value, when, where
from ptxemu.machine.lanes import Lanes, lane_set
from ptxemu.model.spaces import LOCAL_SLOT, RANK_SHIFT, SHARED_SLOT, SLOT_BITS
from ptxemu.model.state import Frame
from ptxemu.observers.sanitizer import reports
from ptxemu.observers.sanitizer.site_records import Bounds
from ptxemu.observers.sanitizer.state import WarpWatch, exists
from ptxemu.observers.sanitizer.values import registers

_LOCAL_SLOT = jit.constant(LOCAL_SLOT, U64)


@jit.routine
def check(watch: WarpWatch, lanes: Value, sizes: Lanes) -> None:
    """The current access may be to shared or local memory, and its bounds are known."""
    state, addresses = watch.state, watch.common.touch.addresses
    bounds, owner = registers.bounds_at(state.frame, state.pc), jit.Variable(state.frame.pointer)
    lanes &= lane_set((addresses >> SLOT_BITS) == where(bounds.is_local, _LOCAL_SLOT, SHARED_SLOT))
    with when((lanes == 0) | bounds.is_constant):
        jit.leave()
    with when(bounds.root != 0):
        _check_rooted(watch, lanes, bounds, sizes)
        jit.leave()
    with jit.for_range(bounds.depth.to(U32)):
        owner.value = Frame(owner.value).caller.pointer
    start = bounds.start + where(bounds.is_local, Frame(owner.value).locals, 0)
    _check_inside(watch, lanes, bounds, _offsets(addresses) - start, sizes)


@jit.routine
def check_constant(watch: WarpWatch, lanes: Value, addresses: Lanes, sizes: Lanes) -> None:
    bounds = registers.bounds_at(watch.state.frame, watch.state.pc)
    with when(bounds.is_constant):
        _check_inside(watch, lanes, bounds, addresses - bounds.start, sizes)


@jit.routine
def start_tile(watch: WarpWatch, start: Value) -> None:
    """A `wgmma` is about to read a tile, which should lie in one variable."""
    watch.tile = Bounds(jit.NULL)
    with jit.for_range(watch.common.shared_variable_count) as index:
        variable = watch.common.shared_variables[index]
        with when(start - variable.start < variable.size):
            watch.tile = variable


def check_tile(watch: WarpWatch, lanes: Value, sizes: Lanes) -> None:
    with when(exists(watch.tile)):
        _check_inside(watch, lanes, watch.tile, _offsets(watch.common.touch.addresses) - watch.tile.start, sizes)


def _check_rooted(watch: WarpWatch, lanes: Value, bounds: Bounds, sizes: Lanes) -> None:
    roots = registers.read(watch.state.frame.pointer + bounds.root, bounds.root_size.to(U32))
    places = _offsets(watch.common.touch.addresses)
    # A stored pointer may be the end of one variable as well as the start of the next.
    is_sure = ~bounds.is_loaded | (((roots >> SLOT_BITS) == SHARED_SLOT) & (places >= _offsets(roots)))
    with jit.for_range(watch.common.shared_variable_count) as index:
        variable = watch.common.shared_variables[index]
        users = lanes & lane_set(is_sure & (_offsets(roots) == variable.start))
        _check_inside(watch, users, variable, places - variable.start, sizes)


def _offsets(addresses: Lanes) -> Lanes:
    return addresses.to(U32) % (1 << RANK_SHIFT)


def _check_inside(watch: WarpWatch, lanes: Value, bounds: Bounds, offsets: Lanes, sizes: Lanes) -> None:
    outside = (offsets > bounds.size) | (offsets + sizes > bounds.size)
    reports.overrun(watch, lanes & lane_set(outside), bounds, offsets.signed, sizes)
