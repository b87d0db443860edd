"""An mbarrier: eight bytes of shared memory that count arrivals and bytes, phase after phase.

A phase is complete when no arrival and no byte is outstanding. Like the hardware, a barrier remembers only whether
its phase is odd or even.
"""

from __future__ import annotations

from typing import NamedTuple

from ptxemu import jit
from ptxemu.jit import U64, Value, where
from ptxemu.machine.hooks import HookSet
from ptxemu.machine.lanes import Lanes
from ptxemu.machine.memory import access, cluster_memory
from ptxemu.machine.warp import Warp, fault
from ptxemu.model.mbarrier_bits import MBARRIER_BYTES, MOST, MbarrierContents, pack, unpack
from ptxemu.model.memory_model import WEAK, Ordering, Use
from ptxemu.model.spaces import Address
from ptxemu.model.state import WarpState
from ptxemu.runtime import faults


def locate(
    warp: Warp, barrier: Address, use: Use, ordering: Ordering = WEAK, *, remote: bool, mask: Value | None = None
) -> Lanes:
    """The host address of each lane's barrier."""
    barrier = cluster_memory.in_shared(warp, barrier, remote=remote)
    return access.locate(warp, barrier, MBARRIER_BYTES, use, ordering=ordering, mask=mask)


def read(barrier: Value) -> MbarrierContents[Value]:
    return unpack(jit.load(barrier, U64))


def fresh(count: Value, tag: int) -> Value:
    """The bits of a barrier in phase 0."""
    count, zero = count.to(U64), jit.constant(0, U64)
    return pack(MbarrierContents(count, count, zero, zero, jit.constant(tag, U64)))


class Change(NamedTuple):
    """What one operation does to a barrier. `drops` are arrivals that later phases will not wait for."""

    arrivals: Value | int = 0
    bytes: Value | int = 0
    drops: Value | int = 0


def update(state: WarpState, lane: Value, pc: Value, barrier: Value, change: Change, hooks: HookSet) -> Value:
    """Apply a change for the instruction at `pc`, and return the bits that the barrier had before."""
    amounts = (each.to(jit.S64) if isinstance(each, Value) else jit.constant(each, jit.S64) for each in change)
    before = _update(state, lane, pc, barrier, *amounts)
    for hook in hooks:
        with jit.when(read(barrier).parity != unpack(before).parity):
            hook.phase_completed(state, barrier)
    return before


@jit.routine
def _update(
    state: WarpState, lane: Value, pc: Value, barrier: Value, arrivals: Value, bytes: Value, drops: Value
) -> Value:
    """Every arrival and every byte, whether from a thread or from a copy, is counted here."""
    word = jit.load(barrier, U64)
    old = unpack(word)
    pending, outstanding = old.pending - arrivals.unsigned, old.outstanding + bytes.unsigned
    broken = ~old.is_valid | (pending > MOST) | (abs(outstanding.signed) > MOST) | (drops.unsigned > old.expected)
    fault(faults.mbarrier_misuse, state, broken.to(jit.U32) << lane, pc, barrier, arrivals, bytes)
    expected, complete = old.expected - drops.unsigned, (pending == 0) & (outstanding == 0)
    parity = old.parity ^ complete.to(U64)
    jit.store(
        barrier, pack(MbarrierContents(where(complete, expected, pending), expected, outstanding, parity, old.tag))
    )
    state.cluster.mbarrier_changes += 1
    return word


def require_valid(state: WarpState, lanes: Value, barrier: Value) -> None:
    fault(faults.mbarrier_misuse, state, where(read(barrier).is_valid, 0, lanes), state.pc, barrier, 0, 0)
