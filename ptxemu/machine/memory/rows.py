"""Registers hold one element of all lanes side by side, and memory one lane's elements. *Rows* are the latter."""

from collections.abc import Callable

from ptxemu import jit
from ptxemu.jit import U8, U32, Type, Value, otherwise, when
from ptxemu.machine.lanes import Lanes
from ptxemu.model.state import ALL_LANES, WARP_SIZE


def to_rows(elements: list[Lanes]) -> Value:
    """A pointer to a copy of the elements, in which each lane's lie together, lane after lane."""
    return jit.spill(jit.interleave([element.broadcast(WARP_SIZE) for element in elements]))


def from_rows(rows: Value, type: Type, count: int) -> list[Lanes]:
    """The inverse of `to_rows`."""
    block = jit.load(rows, type, WARP_SIZE * count)
    return [block[index::count] for index in range(count)]


def read_each(pointers: Lanes, mask: Value, size: int) -> Value:
    """Copy `size` bytes for each lane into scratch memory, lane after lane, and point to that."""
    table, rows = jit.Array.of(pointers), jit.scratch(WARP_SIZE * size)
    with jit.for_each_bit(mask) as lane:
        jit.store(rows + lane * size, jit.load(table[lane], U8, size))
    return rows


def write_each(pointers: Lanes, mask: Value, rows: Value, size: int) -> None:
    """The inverse of `read_each`."""
    table = jit.Array.of(pointers)
    with jit.for_each_bit(mask) as lane:
        jit.store(table[lane], jit.load(rows + lane * size, U8, size))


def for_each_lane(mask: Value, body: Callable[[Value], None]) -> None:
    """For a whole warp, the loop is unrolled."""
    with when(mask == ALL_LANES):
        for each in range(WARP_SIZE):
            body(jit.constant(each, U32))
    with otherwise(), jit.for_each_bit(mask) as lane:
        body(lane)
