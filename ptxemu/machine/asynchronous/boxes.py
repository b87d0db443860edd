"""TMA's tiled mode: moving a box between a tensor in global memory and rows in shared memory.

When a copy is issued, its box is clipped against the tensor and checked against the allocation. What lands later is
a plain walk over rows, which can no longer go wrong.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from ptxemu import jit
from ptxemu.jit import F32, NULL, S64, U8, U16, U32, U64, Value, Variable, otherwise, when, where
from ptxemu.machine.asynchronous import transfers
from ptxemu.machine.floats.formats import TF32_DROPPED_BITS
from ptxemu.machine.floats.rounding import round_off
from ptxemu.machine.memory import windows
from ptxemu.machine.warp import fault
from ptxemu.model import tensor_maps
from ptxemu.model.memory_model import Use
from ptxemu.model.spaces import Space
from ptxemu.model.state import Box, Transfer, WarpState
from ptxemu.model.tensor_maps import ELEMENT_SIZES, ELEMENTS, GRAIN, MAX_RANK, SWIZZLES, MapRecord, Rule, TensorGeometry
from ptxemu.runtime import faults

SHARED_ALIGNMENT = 128

_LONGEST_ELEMENT_STRIDE = 8
_TF32_NAN = 0x7FFFE000


@jit.routine
def clip(state: WarpState, lane: Value, map: MapRecord, corner: list[Value], use: Use, box: Box) -> None:
    """Fill in `box` from a tensor map and the coordinates of the box's first element."""
    # A copy, so that a block on another host thread cannot change the map between its check and its use.
    map = MapRecord(jit.spill(jit.load(map.pointer, U8, tensor_maps.SIZE)))
    geometry = _read_geometry(state, lane, map, len(corner))
    size, corner = geometry.element_size.signed, [coordinate.to(S64) for coordinate in corner]
    for rule in _corner_rules(corner, size, use):
        _enforce(state, lane, rule)

    strides = [size, *(stride.signed for stride in geometry.strides)]
    first, extent, empty = map.global_address.signed, size, jit.constant(False, jit.BOOL)
    axes = []
    for axis, (at, stride) in enumerate(zip(corner, strides, strict=True)):
        # Along the innermost dimension the hardware takes every element.
        step = map.element_stride[axis].to(S64) + 1 if axis else jit.constant(1, S64)
        count = jit.divide_up(geometry.box[axis].signed, step)
        start, stop = (jit.clamp(jit.divide_up(edge - at, step), 0, count) for edge in (0, geometry.dims[axis].signed))
        # Like the hardware's, this sum wraps. Some compilers rely on that, to describe ragged tensors.
        first += (at + start * step) * stride
        extent += (stop - start - 1) * step * stride
        empty |= start == stop
        axes.append((count, start, stop, step * stride))
    counts, starts, stops, jumps = zip(*axes, strict=True)

    # A store writes whole pieces, so its last row may spill over.
    window = windows.mapped_window_at(state, Space.GLOBAL, first.unsigned, use, extent.unsigned + GRAIN)
    outside = ~empty & ~window.holds(first.unsigned, extent.unsigned)
    fault(faults.box_outside_allocation, state, outside.to(U32) << lane, use, first.unsigned, extent)

    def outer(values: Sequence[Value], absent: int, type: jit.Type = U32) -> Value:
        return jit.concatenate([*values[1:], *[jit.constant(absent, S64)] * (MAX_RANK - len(values))]).to(type)

    box.first, box.limit = window.pointer(first.unsigned), window.host + window.size
    box.rows, box.strides = outer(counts, 1), outer(jumps, 0, U64)
    box.rows_from, box.rows_to = outer(starts, 0), where(empty, 0, outer(stops, 1))
    box.row_bytes, box.bytes_from, box.bytes_to = ((each[0] * size).to(U32) for each in (counts, starts, stops))
    box.swizzle = geometry.swizzle.to(U32)
    box.fill = where(geometry.nan_fill != 0, tensor_maps.NAN_FILL, jit.constant(0, U16))
    box.rounds = geometry.element >= ELEMENTS.index("tf32")
    rows = functools.reduce(operator.mul, counts[1:], jit.constant(1, S64))
    box.size, box.footprint = (
        jit.minimum(rows * width.to(S64), U32.highest).to(U32) for width in (box.row_bytes, _pitch(box))
    )


def load(transfer: Transfer) -> None:
    """What lies outside the tensor is filled in."""
    box = transfer.box
    fill = box.fill.broadcast(GRAIN // U16.size).view(U8)
    with for_each_loaded_piece(box) as (place, offset, present):
        piece = transfer.destination + offset
        with when(present == GRAIN):
            jit.store(piece, jit.load(place, U8, GRAIN))
        with otherwise():
            jit.store(piece, fill)
            with when(present != 0):
                jit.copy(piece, place, present)
        with when(box.rounds), jit.for_range(present, step=4) as at:
            _round_to_tf32(piece + at)


@contextmanager
def for_each_loaded_piece(box: Box) -> Iterator[tuple[Value, Value, Value]]:
    """Its host address in the tensor, its offset in shared memory, and how many of its bytes are inside the tensor."""
    with for_each_row(box) as (row, start, stop, in_shared), jit.for_range(box.row_bytes, step=GRAIN) as offset:
        present = where((offset >= start) & (offset < stop), jit.minimum(stop - offset, GRAIN), 0)
        yield row + offset, _swizzled(box, in_shared + offset), present


def _round_to_tf32(element: Value) -> None:
    """To nearest even, where `wgmma` alone would truncate."""
    bits = jit.load(element, U32)
    rounded = round_off(bits, TF32_DROPPED_BITS) << TF32_DROPPED_BITS
    jit.store(element, where(jit.is_nan(bits.view(F32)), _TF32_NAN, rounded))


def store(transfer: Transfer) -> None:
    """Whole pieces are written, so a row that ends within one spills over. Here it stops at the allocation's end."""
    box = transfer.box
    with for_each_stored_piece(box) as (place, offset, _):
        piece, room = transfer.source + offset, box.limit.view(U64) - place.view(U64)
        with when((transfer.combine == NULL) & (room >= GRAIN)):
            jit.store(place, jit.load(piece, U8, GRAIN))
        with otherwise():
            transfers.deliver(transfer, place, piece, jit.minimum(room, GRAIN).to(U32))


@contextmanager
def for_each_stored_piece(box: Box) -> Iterator[tuple[Value, Value, Value]]:
    """Its host address in the tensor, its offset in shared memory, and how many of its bytes are inside the row."""
    with for_each_row(box) as (row, start, stop, in_shared), jit.for_range(stop, start=start, step=GRAIN) as offset:
        yield row + offset, _swizzled(box, in_shared + offset), jit.minimum(stop - offset, GRAIN)


@contextmanager
def for_each_row(box: Box) -> Iterator[tuple[Value, Value, Value, Value]]:
    """Each row's host address, the range of its bytes that are in the tensor, and its offset in shared memory."""
    in_shared = Variable(jit.constant(0, U32))
    row, inside = box.first + -box.bytes_from.to(S64), jit.constant(True, jit.BOOL)
    with ExitStack() as loops:
        for axis in reversed(range(MAX_RANK - 1)):
            index = loops.enter_context(jit.for_range(box.rows[axis]))
            row += (index - box.rows_from[axis]).to(U64) * box.strides[axis]
            inside &= (index >= box.rows_from[axis]) & (index < box.rows_to[axis])
        yield row, box.bytes_from, where(inside, box.bytes_to, 0), in_shared.value
        in_shared.value += _pitch(box)


def _pitch(box: Box) -> Value:
    """From one row to the next in shared memory."""
    return jit.maximum(box.row_bytes, box.swizzle)


def _swizzled(box: Box, offset: Value) -> Value:
    """The number of a piece's 128-byte line in shared memory decides which piece of its row it changes places with."""
    line = (box.shared_address + offset) // SHARED_ALIGNMENT
    return offset ^ ((line * GRAIN) & (jit.maximum(box.swizzle, GRAIN) - 1))


def _read_geometry(state: WarpState, lane: Value, map: MapRecord, rank: int) -> TensorGeometry:
    """The map is only bytes that the kernel could have written, so nothing in it is trusted."""
    element, swizzle = map.elemtype, map.swizzle_mode
    garbage = (element >= len(ELEMENTS)) | (swizzle >= len(SWIZZLES)) | (map.fill_mode > 1) | (map.rank >= MAX_RANK)
    _enforce(state, lane, Rule(garbage | (map.interleave_layout > 2), "these 128 bytes are not a tensor map"))
    fault(faults.interleaved_tensor_map, state, (map.interleave_layout != 0).to(U32) << lane)
    complaint = f"the map is {{}}-dimensional, but the instruction is `.{rank}d`"
    _enforce(state, lane, Rule(map.rank + 1 != rank, complaint, (map.rank + 1,)))
    geometry = TensorGeometry(
        element,
        jit.vector(ELEMENT_SIZES, U64)[element],
        [map.global_dim[axis].to(U64) + 1 for axis in range(rank)],
        [map.global_stride[axis] for axis in range(rank - 1)],
        [map.box_dim[axis].to(U64) + 1 for axis in range(rank)],
        jit.vector(SWIZZLES, U64)[swizzle],
        map.fill_mode,
    )
    for rule in (tensor_maps.address_rule(map.global_address), *tensor_maps.rules(geometry)):
        _enforce(state, lane, rule)
    for step in (map.element_stride[axis] for axis in range(rank)):
        _enforce(state, lane, Rule(step >= _LONGEST_ELEMENT_STRIDE, "element strides are 1 to 8, not {}", (step + 1,)))
    return geometry


def _corner_rules(corner: list[Value], element_size: Value, use: Use) -> Iterator[Rule]:
    start = corner[0] * element_size
    yield Rule(start % GRAIN != 0, "the box must start a multiple of 16 bytes into its row, not {}", (start,))
    if use is not Use.LOAD:
        lowest = functools.reduce(jit.minimum, corner)
        yield Rule(lowest < 0, "a store cannot start at a negative coordinate, such as {}", (lowest,))


def _enforce(state: WarpState, lane: Value, rule: Rule) -> None:
    fault(faults.invalid_operand, state, rule.broken.to(U32) << lane, f"tensor copy: {rule.complaint}", *rule.values)
