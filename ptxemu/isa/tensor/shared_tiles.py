"""Reads the operands of a `wgmma` or a `tcgen05.mma` from shared memory. A *line* is a row of A or a column of B."""

from typing import NamedTuple

import numpy as np

from ptxemu import jit
from ptxemu.isa.tensor.descriptors import CHUNK_BYTES, MatrixDescriptor
from ptxemu.isa.tensor.factors import ROWS
from ptxemu.isa.tensor.padding import spread
from ptxemu.isa.tensor.tiles import shuffle
from ptxemu.jit import BOOL, U32, Value, Variable, when
from ptxemu.machine.memory import access
from ptxemu.machine.warp import Warp
from ptxemu.model.memory_model import Use
from ptxemu.model.spaces import Address, Space
from ptxemu.model.state import WARP_SIZE, WarpState

LINES = 8
_CHUNK_WORDS = CHUNK_BYTES // 4


class SharedMatrix(NamedTuple):
    """A matrix in shared memory, with `words` in a line. Each element takes `element_bytes` of them.

    If `padded_bits` is not 0, each chunk begins with 16 elements of so many bits, which are read as a byte each.
    """

    words: int
    transposed: bool
    element_bytes: int = 2
    padded_bits: int = 0
    is_tcgen05: bool = False

    @property
    def lines(self) -> int:
        """How many are read at a time."""
        return max(LINES, CHUNK_BYTES // self.element_bytes) if self.transposed else LINES

    @property
    def chunks(self) -> int:
        return self.lines * self.words // _CHUNK_WORDS

    def addresses(self, descriptor: Value, first: Value) -> Value:
        """Of each chunk of the lines from `first` on."""
        decode = MatrixDescriptor.of_tcgen05 if self.is_tcgen05 else MatrixDescriptor.of
        fields, chunk = decode(descriptor.to(U32), (descriptor >> 32).to(U32)), jit.iota(self.chunks)
        per_row = self.lines * self.element_bytes // CHUNK_BYTES if self.transposed else self.words // _CHUNK_WORDS
        outer, byte = chunk // per_row, chunk % per_row * CHUNK_BYTES
        outer, byte = (outer, byte + first * self.element_bytes) if self.transposed else (outer + first, byte)
        addresses: Value = fields.address(outer, byte, transposed=self.transposed)
        return addresses


def check(warp: Warp, source: SharedMatrix, descriptor: Value, first: Value, count: int) -> None:
    """Check and announce the reads of `count` lines, when they are issued. Lane i stands for chunk i of 8 lines."""
    for hook in warp.hooks:
        hook.tile_described(warp, descriptor)
    lines = jit.constant(count, U32)
    # Unless somebody watches, they need be gone through only to word a fault.
    needed = jit.constant(True, BOOL)
    if not warp.is_observed:
        low, high = _span(source, descriptor, first, lines)
        for hook in warp.hooks:
            hook.tile_spanned(warp, descriptor, low, high)
        needed = high > warp.launch.shared_bytes
    with when(needed), jit.for_range(first + lines, start=first, step=LINES) as line:
        addresses = source.addresses(descriptor, line)[[lane % source.chunks for lane in range(WARP_SIZE)]]
        mask = jit.constant((1 << source.chunks) - 1, U32)
        access.locate(warp, Address(Space.SHARED, addresses), CHUNK_BYTES, Use.LOAD, mask=mask)


@jit.routine
def _span(source: SharedMatrix, descriptor: Value, first: Value, count: Value) -> tuple[Value, Value]:
    lowest, highest = (Variable(jit.constant(each, U32, source.chunks)) for each in (U32.highest, 0))
    with jit.for_range(first + count, start=first, step=LINES) as line:
        addresses = source.addresses(descriptor, line)
        lowest.value, highest.value = jit.minimum(lowest.value, addresses), jit.maximum(highest.value, addresses)
    return jit.reduce("min", lowest.value), jit.reduce("max", highest.value) + CHUNK_BYTES


@jit.routine
def read_lines(
    state: WarpState, source: SharedMatrix, descriptor: Value, first: Value, count: Value, out: Value
) -> None:
    """Copy lines that have passed `check` to `out`, as [line][word]."""
    shared = state.block.shared
    with jit.for_range(count, step=source.lines) as line:
        addresses = jit.Array.of(source.addresses(descriptor, first + line))
        words = jit.concatenate([jit.load(shared + addresses[at], U32, _CHUNK_WORDS) for at in range(source.chunks)])
        if source.padded_bits:
            words = spread(words, source.padded_bits)
        if source.transposed:
            elements = np.arange(source.chunks * CHUNK_BYTES // source.element_bytes)
            words = shuffle(words, 8 * source.element_bytes, elements.reshape(-1, source.lines).T)
        jit.store(out + line * (source.words * 4), words)


def a_tile(state: WarpState, source: SharedMatrix, descriptor: Value, first: Value) -> Value:
    """[word][row]"""
    count = ROWS * source.words
    rows = jit.scratch(count * 4)
    read_lines(state, source, descriptor, first, jit.constant(ROWS, U32), rows)
    return shuffle(jit.load(rows, U32, count), 32, np.arange(count).reshape(ROWS, -1).T)
