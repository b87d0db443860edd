"""TMA as a copy is issued: its map is read and checked, and its box clipped against the tensor and the allocation."""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ptxemu import jit
from ptxemu.jit import NULL, S64, U8, U16, U32, U64, Value, Variable, when, where
from ptxemu.machine.asynchronous import boxes
from ptxemu.machine.memory import windows
from ptxemu.machine.warp import fault
from ptxemu.model import tensor_maps
from ptxemu.model.memory_model import Use
from ptxemu.model.spaces import Space
from ptxemu.model.state import Box, WarpState
from ptxemu.model.tensor_maps import (
    ATOMS,
    CORNER_BITS,
    ELEMENT_BITS,
    ELEMENTS,
    FIRST_PACKED,
    FIRST_PADDED,
    GRAIN,
    MAX_RANK,
    PADDED_ROW,
    SWIZZLES,
    MapRecord,
    Rule,
    TensorGeometry,
)
from ptxemu.model.unwritten import UNWRITTEN_BYTES
from ptxemu.runtime import faults

_ENDLESS = 1 << 62


class Walk(enum.Enum):
    TILE = enum.auto()
    FOUR_ROWS = enum.auto()
    IM2COL = enum.auto()


class BoxRequest(NamedTuple):
    """What the instruction settles. `packs` says whether its route has packed elements and wide swizzle atoms."""

    walk: Walk
    rank: int
    use: Use
    packs: bool


class _Axis(NamedTuple):
    """The fields of a `Box` for one outer dimension."""

    start: Value
    restart: Value
    stop: Value
    step: Value


@jit.routine
def clip(
    state: WarpState,
    lane: Value,
    map: MapRecord,
    corner: list[Value],
    offsets: list[Value],
    request: BoxRequest,
    box: Box,
) -> None:
    """Fill in `box` from a tensor map, the instruction's coordinates and, for im2col, its offsets."""
    # A copy, so that a block on another host thread cannot change the map between its check and its use.
    map = MapRecord(jit.spill(jit.load(map.pointer, U8, tensor_maps.SIZE)))
    geometry, corner = _read_geometry(state, lane, map, request), [coordinate.to(S64) for coordinate in corner]
    for rule in (*tensor_maps.address_rules(map.global_address, geometry.element), *_rules(geometry, corner, request)):
        _enforce(state, lane, rule)
    for offset in offsets:  # A GPU gets them packed into 16 bits, where one that is too big spills into the next.
        most = (1 << CORNER_BITS[request.rank]) - 1
        _enforce(state, lane, Rule(offset > most, f"an im2col offset must be 0 to {most}, not {{}}", (offset,)))

    _describe_rows(box, geometry, corner[0])
    if request.walk is Walk.IM2COL:
        axes, rows = _pixel_axes(geometry, corner, offsets), geometry.box[1]
    else:
        axes = _tile_axes(geometry, corner)
        counts = (jit.divide_up(side, step) for side, step in zip(geometry.box[1:], geometry.steps[1:], strict=True))
        rows = functools.reduce(operator.mul, counts, jit.constant(1, U64))
    box.starts, box.restarts = _outer([each.start for each in axes], 0), _outer([each.restart for each in axes], 0)
    box.stops, box.steps = _outer([each.stop for each in axes], 1), _outer([each.step for each in axes], 1)
    box.dims, box.strides = _outer(geometry.dims[1:], 1), _outer(geometry.strides, 0)
    box.is_gathered = request.walk is Walk.FOUR_ROWS
    if request.walk is Walk.FOUR_ROWS:
        box.restarts, rows = jit.concatenate(corner[1:]), jit.constant(len(corner) - 1, U64)
    box.rows = jit.minimum(rows, U32.highest).to(U32)
    box.size, box.footprint = (
        jit.minimum(rows * width.to(U64), U32.highest).to(U32) for width in (box.row_bytes, box.pitch)
    )

    # Like the hardware's, these sums wrap. Some compilers rely on that, to describe ragged tensors.
    origin = map.global_address + ((corner[0] * geometry.element_bits.signed) >> 3).unsigned
    first, extent = _tile_span(box, axes, origin) if request.walk is Walk.TILE else _walked_span(box, origin)
    # A store writes whole pieces, so its last row may spill over.
    window = windows.mapped_window_at(state, Space.GLOBAL, first, request.use, extent + GRAIN)
    outside = (extent != 0) & ~window.holds(first, extent)
    fault(faults.box_outside_allocation, state, outside.to(U32) << lane, request.use, first, extent)
    if request.use is not Use.LOAD:
        # With several rows, the others show the spill.
        spills = (extent != 0) & ~window.holds(first, jit.round_up(extent, GRAIN)) & jit.all_of(box.dims == 1)
        with when(spills, unlikely=True):
            jit.call_python(faults.check_spill, state, 1 << lane, first, -extent % GRAIN)
    box.origin, box.limit = window.pointer(first) + (origin - first), window.host + window.size


def _outer(values: Sequence[Value], absent: int) -> Value:
    return jit.concatenate(
        [*(each.signed for each in values), *[jit.constant(absent, S64)] * (MAX_RANK - 1 - len(values))]
    )


def _describe_rows(box: Box, geometry: TensorGeometry, first: Value) -> None:
    """Along the innermost dimension the hardware takes every element, whatever its stride."""
    count, bits = geometry.box[0].signed, geometry.element_bits.signed
    start, stop = (jit.clamp(edge - first, 0, count) for edge in (0, geometry.dims[0].signed))
    box.row_bytes, box.bytes_from, box.bytes_to = (((each * bits) >> 3).to(U32) for each in (count, start, stop))
    box.piece_bytes = where(geometry.element >= FIRST_PADDED, (GRAIN * bits) >> 3, GRAIN).to(U32)
    box.swizzle, box.atom = geometry.swizzle.to(U32), geometry.atom.to(U32)
    box.pitch = jit.maximum(box.row_bytes // box.piece_bytes * GRAIN, box.swizzle)
    box.fill = where(geometry.nan_fill != 0, tensor_maps.NAN_FILL, jit.constant(0, U16))
    box.padding = int.from_bytes(UNWRITTEN_BYTES, "little")
    box.rounds = (geometry.element >= ELEMENTS.index("tf32")) & (geometry.element < FIRST_PACKED)


def _tile_axes(geometry: TensorGeometry, corner: list[Value]) -> list[_Axis]:
    outer = zip(corner[1 : len(geometry.dims)], geometry.box[1:], geometry.steps[1:], strict=True)
    return [_Axis(at, at, at + side.signed, step.signed) for at, side, step in outer]


def _pixel_axes(geometry: TensorGeometry, corner: list[Value], offsets: list[Value]) -> list[_Axis]:
    """The filter's base goes from corner to corner of each image, and what is read lies at the offsets from it."""
    assert geometry.corners
    axes = []
    for axis, (lower, upper) in enumerate(zip(*geometry.corners, strict=True), 1):
        shift = offsets[axis - 1].to(S64) if offsets else 0
        stop = geometry.dims[axis].signed + upper
        axes.append(_Axis(corner[axis] + shift, lower + shift, stop + shift, geometry.steps[axis].signed))
    return [*axes, _Axis(corner[-1], corner[-1], jit.constant(_ENDLESS, S64), geometry.steps[-1].signed)]


def _tile_span(box: Box, axes: list[_Axis], origin: Value) -> tuple[Value, Value]:
    """The address of the first byte that is inside the tensor, and the length from there to the last, or 0."""
    first, extent = origin + box.bytes_from.to(U64), (box.bytes_to - box.bytes_from).to(U64)
    is_empty = extent == 0
    for axis, (at, _, end, step) in enumerate(axes):
        count, stride = jit.divide_up(end - at, step), box.strides[axis]
        start, stop = (jit.clamp(jit.divide_up(edge - at, step), 0, count) for edge in (0, box.dims[axis]))
        first += ((at + start * step) * stride).unsigned
        extent += ((stop - start - 1) * step * stride).unsigned
        is_empty |= start == stop
    return first, where(is_empty, 0, extent)


def _walked_span(box: Box, origin: Value) -> tuple[Value, Value]:
    """The same, of rows that are in no order."""
    lowest, highest = (Variable(jit.constant(each, U64)) for each in (U64.highest, 0))
    box.origin = NULL + (origin + box.bytes_from.to(U64))
    with boxes.for_each_row(box) as (row, start, stop, _), when(start < stop):
        lowest.value = jit.minimum(lowest.value, row.view(U64))
        highest.value = jit.maximum(highest.value, row.view(U64))
    extent = jit.minimum(highest.value - lowest.value, _ENDLESS) + (box.bytes_to - box.bytes_from).to(U64)
    is_empty = highest.value < lowest.value
    return where(is_empty, origin, lowest.value), where(is_empty, 0, extent)


def _read_geometry(state: WarpState, lane: Value, map: MapRecord, request: BoxRequest) -> TensorGeometry:
    """The map is only bytes that the kernel could have written, so nothing in it is trusted."""
    rank, is_im2col = request.rank, request.walk is Walk.IM2COL
    element, swizzle, atom = map.elemtype, map.swizzle_mode, map.swizzle_atomicity
    limits = [(element, len(ELEMENTS)), (swizzle, len(SWIZZLES)), (atom, len(ATOMS)), (map.rank, MAX_RANK)]
    limits += [(map.fill_mode, 2), (map.interleave_layout, 3), (map.is_im2col, 2)]
    garbage = functools.reduce(operator.or_, (value >= limit for value, limit in limits))
    _enforce(state, lane, Rule(garbage, "these 128 bytes are not a tensor map"))
    lacking = {"an interleaved layout": map.interleave_layout != 0, "8-byte flips": atom == tensor_maps.FLIPPING}
    for feature, is_used in lacking.items():
        fault(faults.refuse, state, is_used.to(U32) << lane, f"a tensor map with {feature}")
    complaint = f"the map is {{}}-dimensional, but the instruction is `.{rank}d`"
    _enforce(state, lane, Rule(map.rank + 1 != rank, complaint, (map.rank.to(U32) + 1,)))
    complaint = "the map is tiled, but the instruction is for im2col" if is_im2col else "the map is for im2col"
    _enforce(state, lane, Rule(map.is_im2col != int(is_im2col), complaint))

    def counts(field: Value, length: int) -> list[Value]:
        return [field[axis].to(U64) + 1 for axis in range(length)]

    lower, upper = ([each[axis].to(S64) for axis in range(rank - 2)] for each in (map.lower_corner, map.upper_corner))
    return TensorGeometry(
        element,
        jit.vector(ELEMENT_BITS, U64)[element],
        counts(map.global_dim, rank),
        [map.global_stride[axis] for axis in range(rank - 1)],
        counts(map.box_dim, 2 if is_im2col else rank),
        counts(map.element_stride, rank),
        jit.vector(SWIZZLES, U64)[swizzle],
        jit.vector(ATOMS, U64)[atom],
        map.fill_mode,
        (lower, upper) if is_im2col else None,
    )


def _rules(geometry: TensorGeometry, corner: list[Value], request: BoxRequest) -> Iterator[Rule]:
    yield from tensor_maps.rules(geometry)
    element, start = geometry.element, corner[0] * geometry.element_bits.signed
    if not request.packs:
        complaint = "packed elements and swizzle atoms need sm_100, or on sm_120 a `.shared::cta` destination"
        yield Rule(geometry.is_blackwells, complaint)
    complaint = f"a box of padded elements must start at a multiple of {PADDED_ROW}, not at {{}}"
    yield Rule((element >= FIRST_PADDED) & (corner[0] % PADDED_ROW != 0), complaint, (corner[0],))
    yield Rule(
        start % (8 * GRAIN) != 0, "the box must start a multiple of 16 bytes into its row, not {}", (start >> 3,)
    )
    if request.walk is Walk.FOUR_ROWS:
        yield Rule(geometry.box[1] != 1, "to move four rows, the map's box must have one, not {}", (geometry.box[1],))
    if request.use is Use.LOAD:
        yield Rule((element >= FIRST_PADDED) & (geometry.atom == 64), "padded elements cannot load in 64-byte atoms")
    else:
        lowest = functools.reduce(jit.minimum, corner)
        yield Rule(lowest < 0, "a store cannot start at a negative coordinate, such as {}", (lowest,))
        yield Rule(element == FIRST_PADDED, f"elements of {ELEMENTS[FIRST_PADDED]} can only be loaded")
    for axis, (lower, upper) in enumerate(zip(*geometry.corners or ((), ()), strict=True), 1):
        at, last = corner[axis], geometry.dims[axis].signed + upper - 1
        complaint = f"coordinate {axis} must be within the corners, from {{}} to {{}}, but it is {{}}"
        yield Rule((at < lower) | (at > last), complaint, (lower, last, at))
        if request.use is not Use.LOAD:
            complaint = "a store's corners must stay inside the tensor, but they are {} and {}"
            yield Rule((lower < 0) | (upper > 0), complaint, (lower, upper))


def _enforce(state: WarpState, lane: Value, rule: Rule) -> None:
    fault(faults.invalid_operand, state, rule.broken.to(U32) << lane, f"tensor copy: {rule.complaint}", *rule.values)
