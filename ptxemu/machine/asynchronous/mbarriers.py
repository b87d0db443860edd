"""An mbarrier: eight bytes of shared memory that count arrivals and bytes, phase after phase.

A phase is complete when no arrival and no byte is outstanding. Like the hardware, a barrier remembers only whether
its phase is odd or even. The order of its bits is opaque to PTX, and is not the hardware's.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Generic, NamedTuple, NoReturn

from ptxemu import jit
from ptxemu.errors import FaultKind
from ptxemu.jit import U64, Number, Value, where
from ptxemu.machine import faults
from ptxemu.machine.memory.allocations import host_bytes
from ptxemu.machine.memory.spaces import RANK_SHIFT, Space
from ptxemu.machine.memory.whereabouts import describe_address
from ptxemu.machine.observer import Observers
from ptxemu.machine.state import Block, WarpState
from ptxemu.machine.warp import fault

if TYPE_CHECKING:
    from ptxemu.machine.host.execution import Execution

SIZE = 8
MOST = (1 << 20) - 1
"""The most arrivals, and the most bytes, that one phase can wait for."""

# Copies may land before they are expected, so the count of bytes can be negative. It is stored with this added.
_BIAS = MOST + 1
_TAG = 0b10
# The first bit and the width of each field of `Contents`.
_FIELDS = (0, 20), (20, 20), (40, 21), (61, 1), (62, 2)


class Contents(NamedTuple, Generic[Number]):
    """A barrier's fields, in emitted code or in Python."""

    pending: Number  # arrivals that this phase still needs
    expected: Number  # arrivals that each new phase needs
    outstanding: Number  # bytes
    parity: Number
    tag: Number

    @property
    def is_valid(self) -> Any:
        return self.tag == _TAG


def unpack(word: Number) -> Contents[Number]:
    pending, expected, biased, parity, tag = ((word >> start) & ((1 << width) - 1) for start, width in _FIELDS)
    return Contents(pending, expected, biased - _BIAS, parity, tag)


def read(barrier: Value) -> Contents[Value]:
    return unpack(jit.load(barrier, U64))


def fresh(count: Value) -> Value:
    """The bits of a barrier in phase 0."""
    count, zero = count.to(U64), jit.constant(0, U64)
    return _pack(Contents(count, count, zero, zero, jit.constant(_TAG, U64)))


def _pack(contents: Contents[Value]) -> Value:
    stored = contents._replace(outstanding=contents.outstanding + _BIAS)
    word = jit.constant(0, U64)
    for value, (start, width) in zip(stored, _FIELDS, strict=True):
        word |= (value & ((1 << width) - 1)) << start
    return word


class Change(NamedTuple):
    """What one operation does to a barrier. `drops` are arrivals that later phases will not wait for."""

    arrivals: Value | int = 0
    bytes: Value | int = 0
    drops: Value | int = 0


def update(state: WarpState, lane: Value, pc: Value, barrier: Value, change: Change, observers: Observers) -> Value:
    """Apply a change for the instruction at `pc`, and return the bits that the barrier had before."""
    amounts = (each.to(jit.S64) if isinstance(each, Value) else jit.constant(each, jit.S64) for each in change)
    before = _update(state, lane, pc, barrier, *amounts)
    for observer in observers:
        with jit.when(read(barrier).parity != unpack(before).parity):
            observer.phase_completed(state, barrier)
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
    fault(_misuse, state, broken.to(jit.U32) << lane, pc, barrier, arrivals, bytes)
    expected, complete = old.expected - drops.unsigned, (pending == 0) & (outstanding == 0)
    parity = old.parity ^ complete.to(U64)
    jit.store(barrier, _pack(Contents(where(complete, expected, pending), expected, outstanding, parity, old.tag)))
    state.cluster.mbarrier_changes += 1
    return word


def require_valid(state: WarpState, lanes: Value, barrier: Value) -> None:
    fault(_misuse, state, where(read(barrier).is_valid, 0, lanes), state.pc, barrier, 0, 0)


def describe(execution: Execution, warp: Any, barrier: int) -> str:
    """Where the barrier at a host address is, and what it waits for."""
    blocks = execution.residents[warp.cluster].blocks
    block = max((each for each in blocks if each.shared <= barrier), key=lambda each: each.shared)
    address = (block.rank << RANK_SHIFT) + barrier - block.shared
    place = describe_address(execution, warp, Space.CLUSTER, address, SIZE).text
    if block.rank != Block.host(warp.block).rank:
        place += f" in the block of rank {block.rank}"
    contents = _contents_at(barrier)
    if not contents.is_valid:
        return f"the mbarrier at {place}"
    return (
        f"the mbarrier at {place}, which is in a phase of parity {contents.parity}, with {contents.pending} of "
        f"{contents.expected} arrivals pending and {contents.outstanding} bytes outstanding"
    )


def _contents_at(barrier: int) -> Contents[int]:
    return unpack(int.from_bytes(host_bytes(barrier, SIZE).tobytes(), "little"))


def _misuse(execution: Execution, warp: Any, lanes: int, pc: int, barrier: int, arrivals: int, bytes: int) -> NoReturn:
    kind: FaultKind = "invalid-operand"
    contents, hint = _contents_at(barrier), None
    if not contents.is_valid:
        kind, message = "uninitialized", "this is not an mbarrier: it was never initialised, or has been invalidated"
        hint = "run `mbarrier.init` first, and synchronise before other threads use the barrier"
    elif abs(contents.outstanding + bytes) > MOST:
        message = f"an mbarrier counts at most {MOST} bytes, not {contents.outstanding + bytes}"
    elif arrivals < 0:
        message = f"an mbarrier waits for at most {MOST} arrivals"
    else:
        message = "more threads arrive at the mbarrier than its phase still waits for"
        hint = "wait for a phase to complete before arriving for the next" if contents.outstanding else None
    notes = [f"it uses {describe(execution, warp, barrier)}"]
    stack = None if pc == warp.pc else [pc]  # A copy lands long after its instruction.
    raise faults.make_fault(execution, warp, lanes, kind, message, notes=notes, hint=hint, stack=stack)
