"""The operands that `tcgen05.mma` and `tcgen05.cp` have in shared memory, whose descriptors only a launch can check."""

from collections.abc import Iterator
from contextlib import contextmanager

from ptxemu import jit
from ptxemu.isa.tensor.descriptors import CHUNK_BYTES, MatrixDescriptor
from ptxemu.jit import U32, Value, Variable, when, where
from ptxemu.machine.warp import fault
from ptxemu.model.memory_model import Use
from ptxemu.model.spaces import Space
from ptxemu.model.state import WarpState
from ptxemu.model.tensor_memory import SharedTile
from ptxemu.runtime import faults

_ROWS_AT_ONCE = 8


def fields_of(tile: SharedTile) -> MatrixDescriptor:
    return MatrixDescriptor.of_tcgen05(tile.descriptor.to(U32), (tile.descriptor >> 32).to(U32))


def chunk_address(tile: SharedTile, row: Value, byte: Value) -> Value:
    fields = fields_of(tile)
    return where(tile.transposed, *(fields.address(row, byte, transposed=each) for each in (True, False)))


@contextmanager
def for_each_chunk(tile: SharedTile) -> Iterator[tuple[Value, Value, Value]]:
    """Its row, its byte in that, and its shared address."""
    with jit.for_range(tile.rows) as row, jit.for_range(tile.row_bytes, step=CHUNK_BYTES) as byte:
        yield row, byte, chunk_address(tile, row, byte)


@jit.routine
def check(state: WarpState, lanes: Value, tile: SharedTile, name: str) -> None:
    """A descriptor must be legal, and its matrix inside shared memory."""
    with when(tile.rows == 0):
        jit.leave()
    descriptor = tile.descriptor
    swizzle, needs_pairs = descriptor >> 61, tile.transposed & (tile.element_bytes == 4)
    complaints = {
        "does not have 1 in bits 46-48, which `tcgen05` needs and `wgmma` does not": ((descriptor >> 46) & 7) != 1,
        "sets one of bits 52-60, which must be 0 on sm_100": ((descriptor >> 52) & 0x1FF) != 0,
        "has a swizzle of 3, 5 or 7 in bits 61-63, which is invalid": (swizzle % 2 == 1) & (swizzle != 1),
        "must have the swizzle 1, in bits 61-63, for transposed tf32": needs_pairs & (swizzle != 1),
        "has the swizzle 1, which cannot transpose anything but tf32": tile.transposed & ~needs_pairs & (swizzle == 1),
    }
    for why, applies in complaints.items():
        message = f"the matrix descriptor {{:#018x}} of {name} {why}"
        fault(faults.invalid_operand, state, where(applies, lanes, 0), message, descriptor)
    feature = "the swizzle of 32-byte units for a matrix that is not transposed"
    fault(faults.refuse, state, where((swizzle == 1) & ~tile.transposed, lanes, 0), feature)

    highest = Variable(jit.constant(0, U32, _ROWS_AT_ONCE))
    with jit.for_range(tile.rows, step=_ROWS_AT_ONCE) as row, jit.for_range(tile.row_bytes, step=CHUNK_BYTES) as byte:
        highest.value = jit.maximum(highest.value, chunk_address(tile, row + jit.iota(_ROWS_AT_ONCE), byte))
    last = jit.reduce("max", highest.value)
    outside = where(last + CHUNK_BYTES > state.launch.shared_bytes, lanes, 0)
    fault(faults.bad_access, state, outside, Space.SHARED, Use.LOAD, last, CHUNK_BYTES, CHUNK_BYTES)
