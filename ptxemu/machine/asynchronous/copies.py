"""The queue of `cp.async` copies. Each lands as late as the rules allow, so a missing wait reads stale data."""

from ptxemu import jit
from ptxemu.jit import POINTER, U8, U32, Value, otherwise, when, where
from ptxemu.machine.asynchronous import queues
from ptxemu.machine.hooks import HookSet, following_landings
from ptxemu.machine.lanes import LANE, Lanes, lane_set
from ptxemu.machine.warp import Warp
from ptxemu.model.state import COPY_QUEUE_LENGTH, WARP_SIZE, Copy, WarpState
from ptxemu.model.traits import Trait

_WIDEST = 16
_EVEN_UNCOMMITTED = queues.group_count(-1)


def issue(warp: Warp, destination: Lanes, source: Lanes, size: int, source_size: Lanes) -> None:
    """Queue a copy between host pointers. Bytes past `source_size` are written as zeros."""
    warp.traits.add(Trait.COPIES)
    state = warp.state
    with when(state.copy_count == COPY_QUEUE_LENGTH, unlikely=True):
        land_all(state, warp.hooks)
    copy = state.copies[state.copy_count]
    copy.lanes, copy.size, copy.pc, copy.group = warp.mask, size, warp.step.pc, state.copy_group
    copy.destination, copy.source, copy.source_size = destination, source, source_size
    copy.number = state.copies_issued
    state.copies_issued += 1
    state.copy_count += 1


def preview(source: Lanes, lanes: Value, size: int, source_size: Lanes) -> Lanes:
    """Pointers to the bytes that each lane would write if its copy landed now."""
    rows = jit.scratch(WARP_SIZE * size)
    jit.clear(rows, WARP_SIZE * size)
    sources, sizes = jit.Array.of(source), source_size.broadcast(WARP_SIZE)
    with jit.for_each_bit(lanes & lane_set(sizes != 0)) as lane:
        jit.copy(rows + lane * size, sources[lane], sizes[lane])
    return rows + LANE * size


def commit_group(warp: Warp) -> None:
    warp.state.copy_group += warp.executing.to(U32)


def wait_groups(warp: Warp, pending: Value) -> None:
    """Land each executing lane's committed groups, but for the newest `pending`."""
    _land(warp.state, warp.mask, pending, warp.state.copies_issued, following_landings(warp.hooks))


def land_all(state: WarpState, hooks: HookSet) -> None:
    with when(state.copy_count != 0):
        land_earlier(state, state.threads, state.copies_issued, hooks)


def land_earlier(state: WarpState, lanes: Value, number: Value, hooks: HookSet) -> None:
    """Land some lanes' copies, committed or not, that came before the warp's copy of this number."""
    _land(state, lanes, _EVEN_UNCOMMITTED, number, following_landings(hooks))


@jit.routine
def _land(state: WarpState, lanes: Value, pending: Value, before: Value, hooks: HookSet) -> None:
    def land_due_lanes(copy: Copy) -> Value:
        due = copy.lanes & lanes & lane_set(queues.is_awaited(copy.group, state.copy_group, pending))
        due = where((before - copy.number).signed > 0, due, 0)
        for hook in hooks:
            with when(due != 0):
                hook.copy_landing(state, copy, due)
        _move_bytes(copy, due)
        copy.lanes &= ~due
        return copy.lanes != 0

    state.copy_count = queues.sweep(state.copies, state.copy_count, land_due_lanes)


def _move_bytes(copy: Copy, lanes: Value) -> None:
    destinations, sources = (jit.Array(copy.address_of(name), POINTER) for name in ("destination", "source"))
    source_sizes = jit.Array(copy.address_of("source_size"), U32)
    with jit.for_each_bit(lanes) as lane:
        destination, source, present = destinations[lane], sources[lane], source_sizes[lane]
        with when(present == _WIDEST):
            jit.store(destination, jit.load(source, U8, _WIDEST))
        with otherwise():
            jit.copy(destination, where(present == 0, destination, source), present)
            jit.clear(destination + present, copy.size - present)
