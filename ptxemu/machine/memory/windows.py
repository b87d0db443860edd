"""Which host memory lies behind an address, and the check that an access stays inside it."""

from typing import NamedTuple

from ptxemu import jit
from ptxemu.jit import NULL, U32, U64, Value, Variable, when, where
from ptxemu.machine.hooks import WatchedWarp
from ptxemu.machine.lanes import LANE, Lanes, lane_set
from ptxemu.machine.warp import fault
from ptxemu.model.memory_model import Use
from ptxemu.model.spaces import LOCAL_SLOT, RANK_SHIFT, REGION_ROWS, SHARED_SLOT, SLOT_BITS, WINDOW_BASES, Space
from ptxemu.model.state import WARP_SIZE, Launch, Region, WarpState
from ptxemu.runtime import faults, services

_RANGE_BYTES = {Space.CLUSTER: 1 << 32, Space.LOCAL: 1 << 24, Space.CONST: 1 << 16, Space.PARAM: 1 << 16}


class Window(NamedTuple):
    """The addresses from `origin` on, `size` of them, lie at `host`. In local memory, each lane has its own."""

    origin: Value
    size: Value
    host: Value
    lane_stride: Value

    def holds(self, address: Value, size: Value | int) -> Value:
        offset = address - self.origin
        return (offset <= self.size - size) & (self.size >= size)

    def pointer(self, address: Value) -> Value:
        return self.host + (address - self.origin)

    def holds_for_all_lanes(self, address: Value, size: int, alignment: int) -> Value:
        """Whether a scalar address starts `size` bytes that are the same memory for every lane."""
        return self.holds(address, size) & ((address & (alignment - 1)) == 0) & (self.lane_stride == 0)


def is_in_space(warp: WatchedWarp, a: Lanes, space: Space) -> Lanes:
    """Whether a generic address is in the range that is set aside for a space. It need not be a valid one."""

    def inside(window: Space) -> Lanes:
        base = warp.launch.const_base if window is Space.CONST else WINDOW_BASES[window]
        return a - base < _RANGE_BYTES[window]

    if space is Space.GLOBAL:
        # Whatever is in no window is global, null included, and the hardware keeps parameters there too.
        return ~(inside(Space.CLUSTER) | inside(Space.LOCAL) | inside(Space.CONST))
    if space is Space.SHARED:
        return ((a - WINDOW_BASES[space]) >> RANK_SHIFT) == warp.block.rank.to(U64)
    return inside(space)


def region_of(launch: Launch, slot: Value) -> Region:
    return launch.regions[slot % REGION_ROWS]


def window_at(state: WarpState, space: Space, address: Value, use: Use) -> Window:
    """The only window that a scalar address could be in."""
    launch, zero = state.launch, jit.constant(0, U32)

    match space:
        case Space.GLOBAL:
            region = region_of(launch, address >> SLOT_BITS)
            host, extent = region.host_address, region.readable if use is Use.LOAD else region.writable
            # Another host thread may be filling the row in. Whichever of its fields is still zero, nothing is inside.
            return Window(region.origin, where(host == NULL, 0, extent), host, zero)
        case Space.CONST | Space.PARAM:
            fixed = launch.const_window if space is Space.CONST else launch.param_window
            return Window(zero, fixed.size if use is Use.LOAD else zero, fixed.host_address, zero)
        case Space.LOCAL:
            return Window(zero, launch.local_bytes, state.local, launch.local_bytes)
        case Space.SHARED:
            own = state.block.rank << RANK_SHIFT
            return Window(where(address >= own, own, 0), launch.shared_bytes, state.block.shared, zero)
        case Space.CLUSTER:
            rank = jit.minimum(address >> RANK_SHIFT, state.cluster.block_count - 1)
            block = state.cluster.blocks[rank]
            return Window(rank << RANK_SHIFT, where(block.live_warps == 0, 0, launch.shared_bytes), block.shared, zero)
        case _:
            assert space is Space.GENERIC
            window = window_at(state, Space.GLOBAL, address, use)
            for inner, slot_number in (Space.CLUSTER, SHARED_SLOT), (Space.LOCAL, LOCAL_SLOT):
                base, inside = WINDOW_BASES[inner], (address >> SLOT_BITS) == slot_number
                origin, size, *rest = window_at(state, inner, (address - base).to(U32), use)
                widened = origin.to(U64) + base, size.to(U64), *rest
                window = Window(*(where(inside, new, old) for new, old in zip(widened, window, strict=True)))
            return window


def mapped_window_at(state: WarpState, space: Space, address: Value, use: Use, size: Value | int = 1) -> Window:
    """As `window_at`, but if the device has an allocation there that the launch has not touched yet, it is mapped."""
    if space in (Space.GLOBAL, Space.GENERIC) and use is Use.LOAD:
        with when(~window_at(state, space, address, use).holds(address, 1), unlikely=True):
            jit.call_python(services.reach, address >> SLOT_BITS)
    elif space in (Space.GLOBAL, Space.GENERIC):
        with when(~window_at(state, space, address, use).holds(address, size), unlikely=True):
            jit.call_python(services.reach_to_write, address, size)
    return window_at(state, space, address, use)


def translate(
    state: WarpState, space: Space, at: Lanes, size: Lanes | int, alignment: int, use: Use, mask: Value
) -> Lanes:
    """Each lane's host pointer. It faults if a lane of the mask is misaligned, or outside its window."""
    # Size and alignment are passed at run time, so that one routine serves them all.
    sizes = size.to(U32) if isinstance(size, Value) else jit.constant(size, U32)
    return _translate(state, space, use, at.broadcast(WARP_SIZE), sizes, jit.constant(alignment, U32), mask)


@jit.routine
def _translate(
    state: WarpState, space: Space, use: Use, at: Lanes, size: Lanes, alignment: Value, mask: Value
) -> Lanes:
    """One pass for each window that the lanes point into, which is nearly always one."""
    pointers, pending = Variable(NULL.broadcast(WARP_SIZE)), Variable(mask)
    bad = Variable(mask & lane_set((at.to(U32) & (alignment - 1)) != 0))
    with jit.forever() as windows:
        windows.exit_if(pending.value == 0)
        lane = jit.trailing_zeros(pending.value)
        window = mapped_window_at(state, space, at[lane], use, size.to(at.type)[lane])
        inside = window.holds(at, size.to(at.type))
        pointers.value = where(inside, window.pointer(at) + LANE * window.lane_stride, pointers.value)
        bad.value |= (1 << lane) & ~lane_set(inside)
        pending.value &= ~(lane_set(inside) | (1 << lane))
    fault(faults.bad_access, state, bad.value, space, use, at, size, alignment)
    return pointers.value
