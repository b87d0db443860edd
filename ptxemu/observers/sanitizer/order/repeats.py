"""Whether a write only repeats the value of the write that it races with. Compilers emit those, so they only warn."""

from collections.abc import Callable

from ptxemu import jit
from ptxemu.jit import BOOL, NULL, U8, U32, Value, Variable, when, where
from ptxemu.machine.asynchronous import boxes
from ptxemu.machine.lanes import lane_set
from ptxemu.model.spaces import RANK_SHIFT
from ptxemu.model.state import WARP_SIZE, Box, Transfer, WarpState
from ptxemu.model.tensor_maps import GRAIN
from ptxemu.observers.sanitizer.order.history import lanes_of
from ptxemu.observers.sanitizer.state import WARP_BITS, Footprint, WarpWatch
from ptxemu.observers.sanitizer.terms import Effect, Engine


@jit.routine
def repeats_entry(watch: WarpWatch, earlier: Footprint, lane: Value, overlap: Value) -> Value:
    """For one lane of the current access. Bit i of `overlap` is its byte i."""
    touch = watch.common.touch
    both_write = _stores(earlier) & _stores(touch.entry)
    with when(~(both_write & touch.has_data) | (earlier.engine != touch.entry.engine)):
        jit.leave(both_write & touch.repeats & (earlier.engine == Engine.BULK_WRITE))
    mine, theirs = touch.data[_winner(touch.entry, lane)], _written_by(watch, earlier, touch.memory[lane])
    same = jit.constant(True, BOOL)
    with jit.for_each_bit(overlap) as index, when(jit.load(mine + index, U8) != jit.load(theirs + index, U8)):
        jit.leave(~same)
    return same


@jit.routine
def changes_nothing(watch: WarpWatch) -> Value:
    """Whether the current access is a thread's store of the bytes that are there already."""
    touch = watch.common.touch
    with when(~touch.has_data | (touch.entry.engine != Engine.THREAD)):
        jit.leave(jit.constant(False, BOOL))
    with jit.for_each_bit(lanes_of(touch.entry)) as lane:
        with when(~equal(touch.data[_winner(touch.entry, lane)], touch.memory[lane], touch.entry.size.to(U32))):
            jit.leave(jit.constant(False, BOOL))
    return jit.constant(True, BOOL)


@jit.routine
def bulk_store_repeats(state: WarpState, destination: Value, source: Value, size: Value) -> Value:
    """It has not been queued yet."""

    def is_twin(other: Transfer) -> Value:
        return (other.destination == destination) & (other.source_size >= size)

    earlier = _source_in_flight(state, state.cluster.transfer_count, is_twin)
    return equal(source, where(earlier == NULL, destination, earlier), size)


@jit.routine
def box_store_repeats(state: WarpState, box: Box) -> Value:
    """It is the last in the queue."""
    count = state.cluster.transfer_count - 1

    def is_twin(other: Transfer) -> Value:
        same_kind = other.land == state.cluster.transfers[count].land
        same_start = (other.box.origin == box.origin) & jit.all_of(other.box.restarts == box.restarts)
        return (
            same_kind & same_start & jit.all_of(other.box.starts == box.starts) & (other.source_size >= box.footprint)
        )

    tile = state.block.shared + box.shared_address % (1 << RANK_SHIFT)
    earlier = _source_in_flight(state, count, is_twin)
    with boxes.for_each_stored_piece(box) as (place, offset, _):
        size = boxes.stored_bytes(box, place)
        with when(~equal(tile + offset, where(earlier == NULL, place, earlier + offset), size)):
            jit.leave(jit.constant(False, BOOL))
    return jit.constant(True, BOOL)


@jit.routine
def equal(a: Value, b: Value, size: Value) -> Value:
    with jit.for_range(size) as index, when(jit.load(a + index, U8) != jit.load(b + index, U8)):
        jit.leave(jit.constant(False, BOOL))
    return jit.constant(True, BOOL)


def _winner(access: Footprint, lane: Value) -> Value:
    """Of the lanes that store where this one does, the one whose bytes stay. If they differ, that is a race too."""
    return WARP_SIZE - 1 - jit.leading_zeros(lane_set(access.offsets == access.offsets[lane]))


def _stores(entry: Footprint) -> Value:
    return (entry.effect == Effect.WRITE) | (entry.effect == Effect.REWRITE)


def _source_in_flight(state: WarpState, count: Value, is_twin: Callable[[Transfer], Value]) -> Value:
    found = Variable(NULL)
    with jit.for_range(count) as index:
        other = state.cluster.transfers[index]
        found.value = where((other.barrier == NULL) & is_twin(other), other.source, found.value)
    return found.value


def _written_by(watch: WarpWatch, write: Footprint, memory: Value) -> Value:
    """Where to find what a write put at a host address: a `cp.async` in flight has it at its source."""
    found = Variable(memory)
    with when((write.engine == Engine.COPY) & ((write.agent >> WARP_BITS) == (watch.agent >> WARP_BITS))):
        writer = watch.state.block.warps[write.agent % (1 << WARP_BITS)]
        with jit.for_range(writer.copy_count) as index:
            copy = writer.copies[index]
            with jit.for_each_bit(copy.lanes & lane_set(copy.destination == memory)) as lane:
                size = copy.source_size[lane]
                padded = jit.spill(jit.constant(0, U8, GRAIN))
                jit.copy(padded, where(size == 0, padded, copy.source[lane]), size)
                found.value = padded
    return found.value
