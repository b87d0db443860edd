"""Follows undefined bits through memory, and reports those that reach global memory.

Memory that begins unwritten has a shadow with its undefined bits, and one with an origin for each word, where 0 is
"never written". That is *scratch* memory (shared, local and the heap), where anything may be kept, and `empty` arrays.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ptxemu import jit
from ptxemu.jit import POINTER, U8, U32, U64, Value, Variable, otherwise, when, where
from ptxemu.machine.asynchronous import boxes
from ptxemu.machine.lanes import Lanes, for_each_value, lane_set
from ptxemu.machine.memory.windows import region_of
from ptxemu.model.spaces import FIRST_GLOBAL_SLOT, LOCAL_SLOT, RANK_SHIFT, SHARED_SLOT, SLOT_BITS
from ptxemu.model.state import WARP_SIZE, Box, Transfer
from ptxemu.model.tensor_maps import GRAIN
from ptxemu.observers.sanitizer import origins, reports
from ptxemu.observers.sanitizer.regions import shadow_of
from ptxemu.observers.sanitizer.runtime.plans import Role
from ptxemu.observers.sanitizer.state import WarpWatch, exists
from ptxemu.observers.sanitizer.terms import Sink
from ptxemu.observers.sanitizer.values import padding, probes, registers

Size = int | Lanes


class _Part(NamedTuple):
    """The lanes of the current access that are in one slot, and the distances to its shadows, or zeros."""

    slot: Value
    lanes: Value
    to_undefined: Value
    to_origins: Value
    is_scratch: Value


def undefine(watch: WarpWatch, start: Value, size: Value) -> None:
    """Of the cluster's own memory, from a host address on."""
    jit.clear(start + watch.cluster.to_undefined, size, 0xFF)
    jit.clear(start + watch.cluster.to_origins, size)


@jit.routine
def undefine_locals(watch: WarpWatch, lanes: Value, start: Lanes, size: Lanes) -> None:
    state = watch.state
    with jit.for_each_bit(lanes & lane_set(size != 0)) as lane:
        undefine(watch, state.local + lane * state.launch.local_bytes + start[lane], size[lane])


@jit.routine
def load(watch: WarpWatch, lanes: Value, size: int, executing: Value) -> None:
    """The results are marked as defined already."""
    with _for_each_part(watch, lanes) as part, when(part.to_undefined != 0):
        with when(_undefined_lanes(watch, part, size) != 0):
            found = _origin(watch, part, size)
            origin = padding.origin_of_load(watch, part.lanes, jit.constant(size, U32), part.to_undefined, found)
            loading = where(part.lanes == lanes, executing, part.lanes)
            _load_undefined(watch, loading, part.slot, part.to_undefined, origin)


@jit.routine
def store(watch: WarpWatch, lanes: Value, size: int, executing: Value, marked: Value) -> None:
    """`marked` is false if no operand can be undefined."""
    with _for_each_part(watch, lanes) as part:
        with when(part.to_undefined != 0):
            _fill(watch, part, part.lanes, size, 0)
        with when(marked):
            stored = where(part.lanes == lanes, executing, part.lanes)
            _store_undefined(watch, stored, list(part), jit.constant(size, U32))


@jit.routine
def overwrite(watch: WarpWatch, lanes: Value, size: Size) -> None:
    """With bytes that do not come from registers."""
    with _for_each_part(watch, lanes) as part, when(part.to_undefined != 0):
        _fill(watch, part, part.lanes, size, 0)


@jit.routine
def discard(watch: WarpWatch, lanes: Value, size: Lanes) -> None:
    with _for_each_part(watch, lanes) as part:
        _fill(watch, part, part.lanes, size, 0xFF)
        _set_origins(watch, part, part.lanes, size, origins.at(watch.state.pc, origins.DISCARDED))


@jit.routine
def update(watch: WarpWatch, lanes: Value, size: Lanes, replaces: Value, marked: Value) -> None:
    """An atomic. Unless it `replaces` the word, what was undefined stays so."""
    state = watch.state
    with _for_each_part(watch, lanes) as part:
        with when(part.to_undefined != 0):
            spoilt = _undefined_lanes(watch, part, size)
            with when(spoilt != 0):
                origin = _origin(watch, part, size)
                registers.spoil_results(state, registers.plan_of(watch, state.pc), spoilt, origin)
                with when(~replaces & ~part.is_scratch):
                    reports.undefined(watch, jit.constant(Sink.STORE, U32), spoilt, origin)
                _fill(watch, part, where(replaces | ~part.is_scratch, spoilt, 0), size, 0)
        with when(marked):
            bits, origin = registers.undefined_data(state.frame, registers.plan_of(watch, state.pc), part.lanes)
            guilty = part.lanes & lane_set(bits != 0)
            with when(~part.is_scratch):
                reports.undefined(watch, jit.constant(Sink.STORE, U32), guilty, origin)
            with otherwise():
                _fill(watch, part, guilty, size, 0xFF)
                _set_origins(watch, part, guilty, size, origin)


@jit.routine
def pick_up(watch: WarpWatch, lanes: Value, size: Lanes) -> None:
    """An asynchronous copy reads what it will `put_down` in shared memory."""
    touch = watch.common.touch
    touch.source_bits, touch.source_sizes, touch.source_box = jit.NULL, size, Box(jit.NULL)
    with _for_each_part(watch, lanes) as part, when(part.to_undefined != 0):
        spoilt = jit.from_bitmask(_undefined_lanes(watch, part, size))
        touch.source_bits = where(spoilt, touch.memory + part.to_undefined, touch.source_bits)


@jit.routine
def pick_up_box(watch: WarpWatch, slot: Value, box: Box) -> None:
    touch = watch.common.touch
    touch.source_bits, touch.source_box = jit.NULL, Box(jit.NULL)
    with when(_is_mapped(watch, slot)):
        touch.box_to_undefined = shadow_of(watch.state.launch, slot).to_undefined
        touch.source_box = Box(where(touch.box_to_undefined == 0, jit.NULL, box.pointer))


@jit.routine
def put_down(watch: WarpWatch, lanes: Value, size: Lanes) -> None:
    """What was undefined in the copy's source is undefined in its destination."""
    touch, origin = watch.common.touch, origins.at(watch.state.pc, origins.COPIED)
    with _for_each_part(watch, lanes) as part:
        _fill(watch, part, part.lanes, size, 0)
        spoilt = part.lanes & lane_set((touch.source_bits != jit.NULL) | exists(touch.source_box))
        with jit.for_each_bit(spoilt) as lane:
            bits = _pointers(watch)[lane] + part.to_undefined
            with when(exists(touch.source_box)):
                _copy_box_bits(bits, touch.source_box, touch.box_to_undefined)
            with otherwise():
                jit.copy(bits, touch.source_bits[lane], touch.source_sizes[lane])
        _set_origins(watch, part, spoilt, size, origin)


@jit.routine
def mix_in(watch: WarpWatch, lanes: Value, size: Lanes) -> None:
    """As `put_down`, for a reduction: what was undefined in its destination stays so."""
    touch, origin = watch.common.touch, origins.at(watch.state.pc, origins.COPIED)
    with _for_each_part(watch, lanes & lane_set(touch.source_bits != jit.NULL)) as part:
        with jit.for_each_bit(part.lanes) as lane, jit.for_range(size[lane]) as offset:
            place = _pointers(watch)[lane] + offset
            with when(jit.load(touch.source_bits[lane] + offset, U8) != 0):
                jit.store(place + part.to_undefined, jit.constant(U8.highest, U8))
                jit.store(_word_of(place) + part.to_origins, origin)


@jit.routine
def overwrite_box(watch: WarpWatch, slot: Value, box: Box, replaces: Value) -> None:
    """A tensor store, or unless it `replaces` what was there, a tensor reduction."""
    with when(~_is_mapped(watch, slot)):
        jit.leave()
    distance = shadow_of(watch.state.launch, slot).to_undefined
    with when(distance != 0), boxes.for_each_row(box) as (row, start, stop, _), when(start < stop):
        bits, size = row + start + distance, stop - start
        with when(~replaces), when(_defined_prefix(bits, size) < size):
            origin = origins.at(watch.state.pc, origins.COPIED)
            reports.undefined(watch, jit.constant(Sink.STORE, U32), watch.state.active, origin)
        jit.clear(bits, size)


def _is_mapped(watch: WarpWatch, slot: Value) -> Value:
    """A box that lies wholly outside its tensor may name any address."""
    return (slot >= FIRST_GLOBAL_SLOT) & ((region_of(watch.state.launch, slot).origin >> SLOT_BITS) == slot)


def _copy_box_bits(destination: Value, box: Box, to_undefined: Value) -> None:
    """The tensor copy itself, made from one shadow to the other."""
    transfer = Transfer(jit.scratch(Transfer.SIZE))
    jit.copy(transfer.box.pointer, box.pointer, Box.SIZE)
    transfer.destination, transfer.box.origin = destination, box.origin + to_undefined
    transfer.box.fill, transfer.box.padding, transfer.box.rounds = 0, 0, False
    boxes.load(transfer)


@jit.routine
def pass_parameter(watch: WarpWatch, lanes: Value) -> None:
    plan = registers.plan_of(watch, watch.state.pc)
    for distance in watch.cluster.to_undefined, watch.cluster.to_origins:
        probes.replay(watch, plan, lanes, jit.constant(LOCAL_SLOT, U32), distance)


@jit.routine
def multiply(watch: WarpWatch, lanes: Value, size: int) -> None:
    """A `wgmma` reads a tile. If any of it is undefined, so are all of the warp's accumulators."""
    state = watch.state
    with _for_each_part(watch, lanes) as part, when(_undefined_lanes(watch, part, size) != 0):
        registers.spoil_results(state, registers.plan_of(watch, state.pc), state.live, _origin(watch, part, size))


@jit.routine
def sample(watch: WarpWatch, lanes: Value, size: Lanes) -> None:
    """A read of a texture or a surface. If any of a texel is undefined, so are all of the lane's results."""
    state = watch.state
    with _for_each_part(watch, lanes) as part, when(part.to_undefined != 0):
        spoilt = _undefined_lanes(watch, part, size)
        registers.spoil_results(state, registers.plan_of(watch, state.pc), spoilt, _origin(watch, part, size))


@jit.routine
def send(watch: WarpWatch, lanes: Value, size: Lanes) -> None:
    """A bulk copy reads what it will store to global memory."""
    with _for_each_part(watch, lanes) as part:
        guilty = _undefined_lanes(watch, part, size)
        with when(guilty != 0):
            reports.undefined(watch, jit.constant(Sink.STORE, U32), guilty, _origin(watch, part, size))


@jit.routine
def send_box(watch: WarpWatch, lane: Value, box: Box) -> None:
    """A tensor store reads only the part of its box that is inside the tensor."""
    tile = watch.state.block.shared + box.shared_address % (1 << RANK_SHIFT)
    with boxes.for_each_stored_piece(box) as (_, offset, stored):
        shadow, size = tile + offset + watch.cluster.to_undefined, stored * GRAIN // box.piece_bytes
        with when(jit.any_of((jit.load(shadow, U8, GRAIN) != 0) & (jit.iota(GRAIN) < size))):
            origin = _origin_at(watch, tile + offset + _defined_prefix(shadow, size), watch.cluster.to_origins)
            reports.undefined(watch, jit.constant(Sink.STORE, U32), 1 << lane, origin)


@contextmanager
def _for_each_part(watch: WarpWatch, lanes: Value) -> Iterator[_Part]:
    common, cluster = watch.common, watch.cluster
    with for_each_value((common.touch.addresses >> SLOT_BITS).to(U32), lanes) as (slot, inside):
        resident = (slot == SHARED_SLOT) | (slot == LOCAL_SLOT)
        to_undefined = Variable(where(resident, cluster.to_undefined, 0))
        to_origins, is_scratch = Variable(cluster.to_origins), Variable(resident)
        with when(slot >= FIRST_GLOBAL_SLOT):
            shadow = shadow_of(watch.state.launch, slot)
            to_undefined.value, to_origins.value = shadow.to_undefined, shadow.to_origins
            is_scratch.value = shadow.is_scratch
        yield _Part(slot, inside, to_undefined.value, to_origins.value, is_scratch.value)


def _pointers(watch: WarpWatch) -> jit.Array:
    return jit.Array(watch.common.touch.address_of("memory"), POINTER)


def _size_in(size: Size, lane: Value) -> Value:
    return size[lane] if isinstance(size, Value) else jit.constant(size, U32)


def _undefined_lanes(watch: WarpWatch, part: _Part, size: Size) -> Value:
    if isinstance(size, int):
        word, shadows = jit.unsigned(8 * min(size, 8)), watch.common.touch.memory + part.to_undefined
        words = [jit.gather(shadows + at, word, jit.from_bitmask(part.lanes)) for at in range(0, size, word.size)]
        return lane_set((words[0] | words[-1]) != 0)  # No access is announced in pieces of more than two.
    found = Variable(jit.constant(0, U32))
    with jit.for_each_bit(part.lanes) as lane:
        clean = _defined_prefix(_pointers(watch)[lane] + part.to_undefined, size[lane])
        found.value |= (clean < size[lane]).to(U32) << lane
    return found.value


@jit.routine
def _defined_prefix(shadow: Value, size: Value) -> Value:
    with jit.for_range(size) as offset, when(jit.load(shadow + offset, U8) != 0):
        jit.leave(offset)
    return size


def _origin(watch: WarpWatch, part: _Part, size: Size) -> Value:
    """Of the first undefined byte that the part touches."""
    origin = Variable(jit.constant(0, U32))
    with jit.for_each_bit(part.lanes) as lane, when(origin.value == 0):
        pointer, length = _pointers(watch)[lane], _size_in(size, lane)
        clean = _defined_prefix(pointer + part.to_undefined, length)
        with when(clean < length):
            origin.value = _origin_at(watch, pointer + clean, part.to_origins)
    return origin.value


def _origin_at(watch: WarpWatch, pointer: Value, to_origins: Value) -> Value:
    stored = jit.load(_word_of(pointer) + to_origins, U32)
    return where(stored == 0, origins.at(watch.state.pc, origins.MEMORY), stored)


def _word_of(pointer: Value) -> Value:
    return (pointer.view(U64) & -U32.size).view(POINTER)


def _fill(watch: WarpWatch, part: _Part, lanes: Value, size: Size, byte: int) -> None:
    with jit.for_each_bit(lanes) as lane:
        jit.clear(_pointers(watch)[lane] + part.to_undefined, _size_in(size, lane), byte)


def _set_origins(watch: WarpWatch, part: _Part, lanes: Value, size: Size, origin: Value) -> None:
    with jit.for_each_bit(lanes) as lane, jit.for_range(_size_in(size, lane), step=U32.size) as offset:
        jit.store(_word_of(_pointers(watch)[lane] + offset) + part.to_origins, origin)


@jit.routine
def _load_undefined(watch: WarpWatch, lanes: Value, slot: Value, to_undefined: Value, origin: Value) -> None:
    plan = registers.plan_of(watch, watch.state.pc)
    probes.replay(watch, plan, lanes, slot, to_undefined)
    with registers.for_each_register(plan, Role.RESULT) as operand:
        registers.set_undefined(watch.state, operand, lanes, probes.result(watch, plan, operand), origin)


@jit.routine
def _store_undefined(watch: WarpWatch, lanes: Value, fields: list[Value], size: Value) -> None:
    plan, part = registers.plan_of(watch, watch.state.pc), _Part(*fields)
    bits, origin = registers.undefined_data(watch.state.frame, plan, lanes)
    with when(~part.is_scratch):
        reports.undefined(watch, jit.constant(Sink.STORE, U32), lanes & lane_set(bits != 0), origin)
    with otherwise(), when(origin != 0):
        probes.replay(watch, plan, lanes, part.slot, part.to_undefined)
        _set_origins(watch, part, part.lanes, size.broadcast(WARP_SIZE), origin)
