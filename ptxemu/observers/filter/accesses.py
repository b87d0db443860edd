"""Sends each access to the checks of the space that it is in."""

from __future__ import annotations

from ptxemu import jit
from ptxemu.jit import U32, Value, when
from ptxemu.machine.hooks import Intent, WatchedWarp
from ptxemu.machine.lanes import Lanes, lane_set
from ptxemu.model.conduct import Act
from ptxemu.model.memory_model import Use
from ptxemu.model.spaces import LOCAL_SLOT, SHARED_SLOT, SLOT_BITS, WINDOW_BASES, Space
from ptxemu.model.state import WARP_SIZE, Frame, WarpState
from ptxemu.observers.filter import global_memory, local_memory, shared_memory, twins
from ptxemu.observers.filter.doubt import suspect, suspect_if
from ptxemu.observers.filter.stamping import Manner
from ptxemu.observers.filter.state import Deed, Granules, SiteLimits


def site_of(warp: WatchedWarp) -> SiteLimits:
    return SiteLimits(warp.frame.shadow)[warp.step.pc]


def check(warp: WatchedWarp, intent: Intent, granules: Granules, *, is_lone: bool) -> None:
    state, (space, at), mask, deed = warp.state, intent.address, intent.mask, _deed_of(warp, intent)
    deed = Deed.LONE_READ if is_lone else deed
    # A `cp.async` may read fewer bytes than it is aligned to. To count them all can only suspect more.
    size = intent.alignment if deed is Deed.LATE_READ else intent.size
    assert isinstance(size, int)
    in_shared, in_global = Manner(deed, size, granules.in_shared, False), Manner(deed, size, granules.in_global, True)

    match space:
        case Space.PARAM:
            pass
        case Space.CONST:
            inside = shared_memory.holds(site_of(warp).const, at, size)
            suspect_if((mask & ~lane_set(inside)) != 0, "an overrun of a constant variable")
        case Space.LOCAL:
            _check_local(state, warp.frame, site_of(warp), at, mask, in_shared)
        case Space.SHARED | Space.CLUSTER:
            shared_memory.check(state, site_of(warp).shared, at, mask, _whole_granules(in_shared))
        case Space.GLOBAL:
            global_memory.check(state, at, mask, _whole_granules(in_global))
        case Space.GENERIC:
            manners = _whole_granules(in_shared), _whole_granules(in_global)
            with when(~global_memory.is_unstamped(state, at, mask, in_global)):
                _check_generic(state, warp.frame, site_of(warp), at.broadcast(WARP_SIZE), mask, *manners)


def check_twin_store(warp: WatchedWarp, at: Lanes, elements: list[Lanes], granule: int, pooled: int) -> None:
    manner = _whole_granules(Manner(Deed.TWIN_WRITE, elements[0].type.size * len(elements), granule, False))
    twins.check(warp.state, site_of(warp).shared, at, elements, warp.mask, manner, pooled)


def _deed_of(warp: WatchedWarp, intent: Intent) -> Deed:
    """A strong load or store counts as a plain one: it is suspect just if it does communicate."""
    acts = warp.form.acts
    if Act.ASYNC in acts:
        return Deed.LATE_READ if intent.use is Use.LOAD else Deed.LATE_WRITE
    if intent.use is Use.ATOMIC:
        return Deed.GRID_UPDATE if intent.ordering.scope in ("gpu", "sys") else Deed.BLOCK_UPDATE
    if intent.use is Use.STORE:
        return Deed.WRITE
    return Deed.CACHED_READ if Act.NONCOHERENT in acts else Deed.READ


def _whole_granules(manner: Manner) -> Manner:
    """A write of part of a granule would make all of it defined. `runtime/granules.py` chooses granules to suit."""
    if not manner.deed.reads and manner.size < manner.granule:
        suspect("a write of part of a granule")
    return manner


@jit.routine
def _check_generic(
    state: WarpState, frame: Frame, site: SiteLimits, at: Lanes, mask: Value, in_shared: Manner, in_global: Manner
) -> None:
    shared, local = (mask & lane_set((at >> SLOT_BITS) == slot) for slot in (SHARED_SLOT, LOCAL_SLOT))
    # Whatever the low 32 bits hide is outside the window, and faults.
    with when(shared != 0):
        shared_memory.check_anywhere(state, site.shared, (at - WINDOW_BASES[Space.SHARED]).to(U32), shared, in_shared)
    with when(local != 0):
        _check_local(state, frame, site, (at - WINDOW_BASES[Space.LOCAL]).to(U32), local, in_shared)
    with when((rest := mask & ~shared & ~local) != 0):
        global_memory.check_anywhere(state, at, rest, in_global)


def _check_local(state: WarpState, frame: Frame, site: SiteLimits, at: Lanes, mask: Value, manner: Manner) -> None:
    if manner.deed.reads or manner.deed is Deed.WRITE:
        local_memory.check(state, frame, site, at, mask, manner.size, manner.deed is Deed.WRITE)
    else:
        suspect("an atomic or a copy in local memory")
