"""The queue of `wgmma` products. Each lands as late as the rules allow, so a missing wait shows.

Every warp queues its own rows. But kernels let one thread say, after its wait, that the whole warpgroup is done with a
tile. So a wait ends only when all four warps have come to it, and then lands the products of all four.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager

from ptxemu import jit
from ptxemu.jit import U32, Value, Variable, when, where
from ptxemu.machine.warp import Warp, fault
from ptxemu.model.state import MULTIPLICATION_QUEUE_LENGTH, WARP_SIZE, Multiplication, WarpState
from ptxemu.model.traits import Trait
from ptxemu.runtime import faults

WARPS = 4


@contextmanager
def issuing(warp: Warp, landing: jit.Compiled, first_accumulator: int) -> Iterator[Multiplication]:
    """An entry to fill in. In time `landing(state, entry)` is called."""
    state, queue = warp.state, warp.state.multiplications
    _require_warpgroup(warp)
    with when(queue.issued - queue.landed == MULTIPLICATION_QUEUE_LENGTH, unlikely=True):
        _land_oldest(state)
    entry = _entry(state, queue.issued)
    entry.landing, entry.pc, entry.group = jit.pointer_to(landing), warp.step.pc, queue.committed
    entry.frame, entry.accumulators = warp.frame, warp.step.operands[first_accumulator]
    yield entry
    queue.issued += 1


def commit_group(warp: Warp) -> None:
    _require_warpgroup(warp)
    warp.state.multiplications.committed += 1


def wait_groups(warp: Warp, pending: int) -> None:
    """Land the committed groups, but for the newest `pending`."""
    state, queue = warp.state, warp.state.multiplications
    _require_warpgroup(warp)
    with when(queue.committed - queue.awaited > pending):
        queue.awaited = queue.committed - pending
        state.waits_for_warpgroup = True
        warp.sleep()
        _release(state)


def in_flight(state: WarpState) -> Value:
    return state.multiplications.issued - state.multiplications.landed


def land_all(state: WarpState) -> None:
    with jit.for_range(in_flight(state)):
        _land_oldest(state)


@jit.routine
def _release(state: WarpState) -> None:
    """Land the groups that every live warp of this one's warpgroup has asked for, and wake whoever that satisfies."""
    due = Variable(jit.constant(U32.highest, U32))
    with jit.for_range(WARPS) as index, when(_member(state, index).live != 0):
        due.value = jit.minimum(due.value, _member(state, index).multiplications.awaited)
    with jit.for_range(WARPS) as index:
        member = _member(state, index)
        queue = member.multiplications
        with jit.forever() as entries:
            entries.exit_if(in_flight(member) == 0)
            entries.exit_if(_entry(member, queue.landed).group >= due.value)
            _land_oldest(member)
        with when(member.waits_for_warpgroup & (queue.awaited <= due.value)):
            member.blocked = member.waits_for_warpgroup = False


@functools.cache
def _leaving() -> jit.Compiled:
    """Called through a pointer, so that kernels without `wgmma` never compile it."""
    return jit.draft(_leave, [WarpState]).compile()


def _leave(state: WarpState) -> None:
    """The warp has exited, so the others need not wait for it. The last to go leaves the queues as new."""
    land_all(state)
    with when(_is_whole(state)):
        _release(state)
        members = [_member(state, index) for index in range(WARPS)]
        with when(jit.all_of(jit.concatenate([member.live for member in members]) == 0)):
            issued = jit.concatenate([member.multiplications.issued for member in members])
            most = jit.reduce("max", issued)
            busiest = _member(state, jit.trailing_zeros(jit.to_bitmask(issued == most).to(U32)))
            lanes = where(jit.all_of(issued == most), 0, busiest.threads)
            fault(faults.uneven_warpgroup, busiest, lanes, issued, _entry(busiest, most - 1).pc)
            for member in members:
                jit.clear(member.multiplications.pointer, member.multiplications.SIZE)


def _member(state: WarpState, index: Value | int) -> WarpState:
    return state.block.warps[(state.index & -WARPS) + index]


def _entry(state: WarpState, number: Value) -> Multiplication:
    return state.multiplication_entries[number % MULTIPLICATION_QUEUE_LENGTH]


def _land_oldest(state: WarpState) -> None:
    entry = _entry(state, state.multiplications.landed)
    jit.call_pointer(entry.landing, None, state, entry)
    state.multiplications.landed += 1


def _is_whole(state: WarpState) -> Value:
    shape = state.launch.block_shape
    return ((state.index | (WARPS - 1)) + 1) * WARP_SIZE <= shape[0] * shape[1] * shape[2]


def _require_warpgroup(warp: Warp) -> None:
    warp.traits.add(Trait.MULTIPLIES)
    warp.fault_if(~_is_whole(warp.state), faults.partial_warpgroup)
    warp.block.on_exit = jit.pointer_to(_leaving())
