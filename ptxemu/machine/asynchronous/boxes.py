"""TMA as a copy lands: a walk over the rows of a box, between a tensor in global memory and shared memory.

The box was checked in `clipping.py`, so nothing here can go wrong.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ptxemu import jit
from ptxemu.jit import F32, NULL, S64, U8, U16, U32, U64, Value, Variable, otherwise, when, where
from ptxemu.machine.asynchronous import transfers
from ptxemu.machine.floats.formats import TF32_DROPPED_BITS
from ptxemu.machine.floats.rounding import round_off
from ptxemu.model.state import Box, Transfer
from ptxemu.model.tensor_maps import GRAIN, MAX_RANK

SHARED_ALIGNMENT = 128

_TF32_NAN = 0x7FFFE000


def load(transfer: Transfer) -> None:
    """What lies outside the tensor is filled in."""
    box = transfer.box
    fill, padding = (each.broadcast(GRAIN // U16.size).view(U8) for each in (box.fill, box.padding))
    blank = where(jit.iota(GRAIN) < box.piece_bytes, fill, padding)
    with for_each_loaded_piece(box) as (place, offset, present):
        piece = transfer.destination + offset
        with when(present == GRAIN):
            jit.store(piece, jit.load(place, U8, GRAIN))
        with otherwise():
            jit.store(piece, blank)
            with when(present != 0):
                jit.copy(piece, place, present)
        with when(box.rounds), jit.for_range(present, step=4) as at:
            _round_to_tf32(piece + at)


@contextmanager
def for_each_loaded_piece(box: Box) -> Iterator[tuple[Value, Value, Value]]:
    """Its host address in the tensor, its offset in shared memory, and how many of its bytes are inside the tensor."""
    size, swizzle = box.piece_bytes, _Swizzle(box)
    count = box.row_bytes // size
    with for_each_row(box) as (row, start, stop, in_shared), jit.for_range(count) as index:
        offset = index * size
        present = where((offset >= start) & (offset < stop), jit.minimum(stop - offset, size), 0)
        yield row + offset, swizzle(in_shared + index * GRAIN), present


def _round_to_tf32(element: Value) -> None:
    """To nearest even, where `wgmma` alone would truncate."""
    bits = jit.load(element, U32)
    rounded = round_off(bits, TF32_DROPPED_BITS) << TF32_DROPPED_BITS
    jit.store(element, where(jit.is_nan(bits.view(F32)), _TF32_NAN, rounded))


def store(transfer: Transfer) -> None:
    box = transfer.box
    with for_each_stored_piece(box) as (place, offset, _):
        piece, size = transfer.source + offset, stored_bytes(box, place)
        with when((transfer.combine == NULL) & (size == GRAIN)):
            jit.store(place, jit.load(piece, U8, GRAIN))
        with otherwise():
            source = where(box.piece_bytes == GRAIN, piece, jit.spill(_six_bits_of_each(jit.load(piece, U32, 4))))
            transfers.deliver(transfer, place, source, size)


def stored_bytes(box: Box, place: Value) -> Value:
    """Whole pieces are written, so a row that ends within one spills over. Here it stops at the allocation's end."""
    return jit.minimum(box.limit.view(U64) - place.view(U64), box.piece_bytes.to(U64)).to(U32)


def _six_bits_of_each(words: Value) -> Value:
    """The low bits of 16 bytes, packed into the first 12."""
    first, second, third, fourth = (((words >> (8 * at)) & 0x3F) << (6 * at) for at in range(4))
    return (first | second | third | fourth).view(U8)[sorted(range(GRAIN), key=lambda at: at % 4 == 3)]


@contextmanager
def for_each_stored_piece(box: Box) -> Iterator[tuple[Value, Value, Value]]:
    """Its host address in the tensor, its offset in shared memory, and how many of its bytes are inside the row."""
    size, swizzle = box.piece_bytes, _Swizzle(box)
    count = jit.divide_up(box.bytes_to, size)  # A store never starts outside its row.
    with for_each_row(box) as (row, start, stop, in_shared), jit.for_range(where(start < stop, count, 0)) as index:
        offset = index * size
        yield row + offset, swizzle(in_shared + index * GRAIN), jit.minimum(stop - offset, size)


@contextmanager
def for_each_row(box: Box) -> Iterator[tuple[Value, Value, Value, Value]]:
    """Each row's host address, the range of its bytes that are in the tensor, and its offset in shared memory.

    The coordinates count like an odometer. Each goes in steps to its stop, then restarts and carries into the next.
    """
    axes = range(MAX_RANK - 1)
    restarts, stops, steps, dims, strides = (
        [field[axis] for axis in axes] for field in (box.restarts, box.stops, box.steps, box.dims, box.strides)
    )
    coordinates = [Variable(box.starts[axis]) for axis in axes]
    origin, start, stop, pitch, is_gathered = box.origin, box.bytes_from, box.bytes_to, box.pitch, box.is_gathered
    with jit.for_range(box.rows) as index:
        with when(is_gathered, unlikely=True):
            coordinates[0].value = box.restarts[index]
        row, inside = origin, jit.constant(True, jit.BOOL)
        for axis in axes:
            row += coordinates[axis].value * strides[axis]
            inside &= coordinates[axis].value.unsigned < dims[axis].unsigned
        yield row, start, where(inside, stop, 0), index * pitch
        carry = jit.constant(1, S64)
        for axis in axes:
            ahead = coordinates[axis].value + carry * steps[axis]
            carry = ((ahead >= stops[axis]) & ~is_gathered).to(S64)
            coordinates[axis].value = where(carry != 0, restarts[axis], ahead)


class _Swizzle:
    """The number of an atom's 128-byte line in shared memory decides which atom of its row it changes places with."""

    def __init__(self, box: Box) -> None:
        self._start, self._atom, self._mask = box.shared_address, box.atom, jit.maximum(box.swizzle, GRAIN) - 1

    def __call__(self, offset: Value) -> Value:
        return offset ^ (((self._start + offset) // SHARED_ALIGNMENT * self._atom) & self._mask)
