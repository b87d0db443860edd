"""The native half of the trace: items are appended to a buffer, which Python empties whenever it fills."""

from __future__ import annotations

from ptxemu import jit
from ptxemu.jit import NULL, U32, U64, Value, Variable, when, where
from ptxemu.machine.asynchronous import warpgroups
from ptxemu.model.state import JOIN_STACK_DEPTH, Block, Frame, Join, Step, WarpState
from ptxemu.observers.trace.drain import drain
from ptxemu.observers.trace.items import CAPACITY, SAME_JOINS, AccessItem, Buffer, StepItem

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
        cluster, products = state.cluster, warpgroups.in_flight(state)
        item.in_flight = jit.concatenate(
            [state.copy_count, cluster.transfer_count, products, cluster.tensor_work_count]
        )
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
        jit.call_python(drain)
