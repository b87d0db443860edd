"""The native half of the trace: items are appended to a buffer, which Python empties whenever it fills."""

from __future__ import annotations

from ptxemu import jit
from ptxemu.jit import BOOL, NULL, POINTER, U32, U64, Field, Link, Records, Struct, Value, Variable, when, where
from ptxemu.machine.asynchronous import warpgroups
from ptxemu.model.memory_model import Use
from ptxemu.model.spaces import Space
from ptxemu.model.state import JOIN_STACK_DEPTH, WARP_SIZE, Block, Frame, Join, Step, WarpState
from ptxemu.runtime.execution import Execution

SPACES, USES = list(Space), list(Use)
SAME_JOINS = U32.highest
QUEUES = "copies", "transfers", "products"


class Span(Struct):
    """Where a register lies in its frame."""

    offset = Field(U32)
    size = Field(U32)


class Recording(Struct):
    """What to record at one pc."""

    kept = Field(BOOL)
    span_count = Field(U32)
    spans = Link(lambda: Span)


class StepItem(Struct):
    """The registers that the step wrote follow it, and then the divergence stack."""

    is_access = Field(BOOL)
    kept = Field(BOOL)  # if not, it is there only because the divergence stack has changed
    size = Field(U32)
    number = Field(U64)
    warp_state = Field(POINTER)
    pc = Field(U32)
    block = Field(U32, 3)
    warp = Field(U32)
    active = Field(U32)
    guarded = Field(U32)  # those of `active` whose guard is true
    mask = Field(U32)
    join_depth = Field(U32)  # or SAME_JOINS
    in_flight = Field(U32, len(QUEUES))
    mbarrier = Field(POINTER)  # the one that its first lane used, if any
    mbarrier_bits = Field(U64)


class AccessItem(Struct):
    """It comes before the item of its step."""

    is_access = Field(BOOL)
    number = Field(U64)
    space = Field(U32)
    use = Field(U32)
    width = Field(U32)
    mask = Field(U32)
    wavefronts = Field(U32)
    ideal_wavefronts = Field(U32)
    sectors = Field(U32)
    ideal_sectors = Field(U32)
    addresses = Field(U64, WARP_SIZE)


class Buffer(Struct):
    plans = Link(lambda: Recording, fixed=True)
    blocks = Field(POINTER, fixed=True)  # three coordinates for each block to trace
    block_count = Field(U32, fixed=True)  # 0 for all
    warps = Field(U32, fixed=True)
    lanes = Field(U32, fixed=True)
    remaining = Field(U64)  # records, until the limit
    start = Field(POINTER, fixed=True)
    used = Field(U32)
    current = Records(StepItem)  # `kept` is true from the start of a step to be recorded until its end


CAPACITY = 1 << 18
_LARGEST_RESULTS = 1 << 16
_HEADROOM = AccessItem.SIZE + StepItem.SIZE + _LARGEST_RESULTS + JOIN_STACK_DEPTH * Join.SIZE


@jit.routine
def choose_warps(buffer: Buffer, block: Block) -> None:
    chosen = Variable(buffer.block_count == 0)
    with jit.for_range(buffer.block_count) as index:
        wanted = jit.load(buffer.blocks + index * 3 * U32.size, U32, 3)
        chosen.value |= jit.reduce("or", wanted ^ block.id) == 0
    with jit.for_range(block.live_warps) as index:
        warp = block.warps[index]
        warp.traced, warp.traced_joins = chosen.value & (((buffer.warps >> index) & 1) != 0), 0


@jit.routine
def begin_step(buffer: Buffer, state: WarpState, step: Step, guarded: Value, mask: Value) -> None:
    item = buffer.current
    item.kept = False
    _make_room(buffer)
    item.number += step.weight.to(U64)
    with when(state.traced):
        # A step whose guard is false in every lane is kept too, if a lane of interest came to it.
        wanted = buffer.plans[step.pc].kept & ((state.active & buffer.lanes) != 0)
        item.kept = wanted & (buffer.remaining != 0)
        item.warp_state, item.pc, item.block, item.warp = state.pointer, step.pc, state.block.id, state.index
        item.active, item.guarded, item.mask, item.mbarrier = state.active, guarded, mask, NULL


def new_access(buffer: Buffer) -> AccessItem:
    _make_room(buffer)
    item = AccessItem(buffer.start + buffer.used)
    jit.clear(item.pointer, AccessItem.SIZE)
    item.is_access, item.number = True, buffer.current.number
    buffer.used += AccessItem.SIZE
    return item


@jit.routine
def end_step(buffer: Buffer, state: WarpState, frame: Frame, step: Step) -> None:
    with when(~state.traced | (step.weight == 0) | (buffer.remaining == 0)):
        jit.leave()
    kept, joins = buffer.current.kept, _digest_joins(state)
    with when(kept | (joins != state.traced_joins)):
        item, size = StepItem(buffer.start + buffer.used), Variable(jit.constant(StepItem.SIZE, U32))
        jit.copy(item.pointer, buffer.current.pointer, StepItem.SIZE)

        def append(source: Value, length: Value) -> None:
            jit.copy(item.pointer + size.value, source, length)
            size.value += length

        plan = buffer.plans[step.pc]
        with jit.for_range(where(kept, plan.span_count, 0)) as index:
            append(frame.pointer + plan.spans[index].offset, plan.spans[index].size)
        item.in_flight = jit.concatenate([state.copy_count, state.cluster.transfer_count, warpgroups.in_flight(state)])
        with when(item.mbarrier != NULL):
            item.mbarrier_bits = jit.load(item.mbarrier, U64)
        item.join_depth = SAME_JOINS
        with when(joins != state.traced_joins):
            item.join_depth, state.traced_joins = state.join_depth, joins
            append(state.joins.pointer, state.join_depth * Join.SIZE)
        item.size = size.value
        buffer.used += size.value
        buffer.remaining -= kept.to(U64)
    buffer.current.kept = False


def _digest_joins(state: WarpState) -> Value:
    digest = Variable(jit.constant(0, U64))
    with jit.for_range(state.join_depth) as index:
        digest.value = digest.value * 0x9E3779B97F4A7C15 + state.joins[index].pc.to(U64) + 1
    return digest.value


def _make_room(buffer: Buffer) -> None:
    """Ctrl-C may end the launch here, so a step makes room for its record before it changes anything."""
    with when(buffer.used > CAPACITY - _HEADROOM, unlikely=True):
        jit.call_python(_drain)


@jit.callback
def _drain(execution: Execution) -> None:
    from ptxemu.observers.trace.tracer import Tracer

    execution.attached(Tracer).drain()
