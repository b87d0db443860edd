"""One step back through the instructions that work on whole matrices, by the layouts of `isa/tensor`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ptxemu.isa.tensor.descriptors import MatrixDescriptor
from ptxemu.isa.tensor.factors import ROWS
from ptxemu.isa.tensor.layouts import MOVED_MATRIX, Indices, Layout
from ptxemu.isa.tensor.matrix_moves import MovedRows
from ptxemu.isa.tensor.padding import GROUP
from ptxemu.isa.tensor.products import Product
from ptxemu.isa.tensor.sparsity import depth_met
from ptxemu.isa.tensor.wmma import MovedMatrix
from ptxemu.isa.types import TYPES, PtxType, bits_below
from ptxemu.machine.asynchronous.warpgroups import WARPS
from ptxemu.model.program import Binding, Form, Style
from ptxemu.model.state import WARP_SIZE, Multiplication
from ptxemu.observers.why.atlas import Atlas
from ptxemu.observers.why.operands import PastOperands, product_of
from ptxemu.observers.why.terms import AtKey, Cause, Datum, How, Part, meant

_WORD = 4
_A_BYTES = WARP_SIZE * 4 * _WORD

_Matrix = Callable[[int, int], Datum]


def loaded_from(past: PastOperands, register: int, start: int, size: int) -> list[Datum]:
    """The memory that some bytes of one register of a fragment were loaded from."""
    rows, places = past.step.rows, _stored_bytes(past.form)[register, past.lane, start : start + size].tolist()
    keys = [rows[place // rows[0].size].key + place % rows[0].size for place in places]
    return [Datum(AtKey(key), length, past.step.row_time, None) for key, length in _runs(keys)]


def widened_from(past: PastOperands, register: int, start: int, size: int) -> Cause | None:
    """The same, if the load spreads packed elements over bytes."""
    moved = dict(past.form.constants).get("moved_rows")
    if not isinstance(moved, MovedRows) or (bits := moved.stored_bits) == moved.layout.bits:
        return None
    stored = _stored_bytes(past.form)[register, past.lane, start : start + size].tolist()
    places = [divmod(each, GROUP) for each in stored]
    keys = {past.step.rows[row].key + (at * bits + bit) // 8 for row, at in places for bit in (0, bits - 1)}
    sources = tuple(Datum(AtKey(key), 1, past.step.row_time, None) for key in sorted(keys))
    return Cause(How.COMPUTED, past.step.event(past.lane), sources)


def stored_from(past: PastOperands, place: int, size: int) -> list[tuple[int, Datum]]:
    """The same for a store, with each part's lane. `place` counts through all the bytes that it writes."""
    return _held_at(past, _stored_bytes(past.form), range(place, place + size))


def transposed_from(past: PastOperands, start: int, size: int) -> list[tuple[int, Datum]]:
    """To transpose is to store, and then load with `.trans`."""
    places = _bytes_of(MOVED_MATRIX.transposed())[0, past.lane, start : start + size]
    return _held_at(past, _bytes_of(MOVED_MATRIX), places.tolist())


def _held_at(past: PastOperands, table: Indices, places: Sequence[int]) -> list[tuple[int, Datum]]:
    binding, width, found = past.bindings[0], table.shape[2], []
    for first, length in _runs([int(np.argmax(table.ravel() == place)) for place in places], width):
        register, lane, byte = map(int, np.unravel_index(first, table.shape))
        found.append((lane, past.in_lane(lane).one(binding, binding.operands[register]).part(byte, length)))
    return found


@functools.cache
def _stored_bytes(form: Form) -> Indices:
    """[register][lane][byte]: its place among the bytes that the instruction accesses, in their order."""
    stated = dict(form.constants)
    if isinstance(matrix := stated.get("moved"), MovedMatrix):
        return _bytes_of(matrix.layout if stated["order"] == "row" else matrix.layout.transposed())
    rows = stated["moved_rows"]
    assert isinstance(rows, MovedRows)
    return _bytes_of(rows.layout)


def _bytes_of(layout: Layout) -> Indices:
    element, bit = np.divmod(np.arange(0, layout.register_bits, 8), layout.bits)
    return (layout.places[:, :, element] * layout.bits + bit) // 8


def _runs(numbers: Sequence[int], period: int = 1 << 64) -> Iterator[tuple[int, int]]:
    """The first and the length of each run that counts up, but not across a multiple of the period."""
    start = 0
    for at in range(1, len(numbers) + 1):
        if at == len(numbers) or numbers[at] != numbers[at - 1] + 1 or numbers[at] % period == 0:
            yield numbers[start], at - start
            start = at


def product_cause(past: PastOperands, atlas: Atlas, datum: Datum, register: int, start: int) -> Cause:
    """An element of D is one of C, a row of A and a column of B."""
    stated, event = dict(past.form.constants), past.step.event(past.lane)
    whole = product_of(past.form)
    product = replace(whole, m=ROWS) if past.step.is_landing else whole
    size = product.dtype.size
    if start % size + datum.size > size:
        return Cause(How.PIECED, event, tuple(datum.part(at, size) for at in range(0, datum.size, size)))
    element = register * product.d.per_register + start // size
    row, column = int(product.d.rows[past.lane, element]), int(product.d.columns[past.lane, element])

    if past.step.is_landing:
        a, b, nibbles, accumulates = _of_warpgroup(past, atlas, product, row)
        c = [_held(past, past.form.outputs[0], product.c, product.ctype)(row, column)] if accumulates else []
        scales = []
    else:
        left, right, total, *others = past.bindings
        a, b = _held(past, left, product.a, product.atype), _held(past, right, product.b, product.btype)
        c = [_held(past, total, product.c, product.ctype)(row, column)]
        nibbles = _nibbles(past, others[0], product.metadata, stated["selector"], row) if product.is_sparse else 0
        scales = _scales(past, product, others[-4:], row, column) if product.scaling else []
    # Volta's instruction makes four products, which lie one below the other.
    first = row // product.m * product.k
    depths = [depth_met(product, at, nibbles) if product.is_sparse else at for at in range(product.stored_k)]
    factors = [*(a(row, at) for at in range(product.stored_k)), *(b(first + depth, column) for depth in depths)]
    parts = (*[Part.ROW] * len(depths), *[Part.COLUMN] * len(depths), *[Part.ADDEND] * len(c))
    return Cause(How.COMPUTED, event, (*factors, *c, *scales), (*parts, *[Part.SCALE] * len(scales)), product.dtype)


def _scales(past: PastOperands, product: Product, bindings: Sequence[Binding], row: int, column: int) -> list[Datum]:
    """Those of A's row, then those of B's column. Each register is followed by the selectors for it."""
    assert product.scaling
    type, blocks = product.scaling

    def chosen(name: str, register: Binding, selectors: Binding) -> _Matrix:
        byte, thread = (each.bits or 0 for each in past.every([selectors]))
        return _held(past, register, product.fragments[name], type, (thread * _WORD + byte) // blocks)

    a, b = chosen("SFA", *bindings[:2]), chosen("SFB", *bindings[2:])
    return [*(a(row, block) for block in range(blocks)), *(b(block, column) for block in range(blocks))]


def _held(past: PastOperands, binding: Binding, layout: Layout, type: PtxType, copy: int = 0) -> _Matrix:
    """An element that is narrower than a byte stands for the byte."""
    size = max(type.size, 1)
    if bits_below(type, layout.bits):
        type = TYPES["e2m3"]  # An e2m1 that is padded to a byte has the same value as this.

    def element(row: int, column: int) -> Datum:
        register, lane, bit = _holders(layout, copy)[row][column]
        whole = past.in_lane(lane).one(binding, binding.operands[register])
        return whole.part(bit // 8, size)._replace(type=meant(type, size))

    return element


@functools.lru_cache(64)
def _holders(layout: Layout, copy: int) -> list[list[list[int]]]:
    """[row][column]: the register, the lane and the bit."""
    register, lane, element = np.unravel_index(layout.holders(copy), layout.places.shape)
    holders: list[list[list[int]]] = np.stack([register, lane, element * layout.bits], axis=-1).tolist()
    return holders


def _nibbles(past: PastOperands, binding: Binding, layout: Layout, selector: object, row: int) -> int:
    assert isinstance(selector, int)
    words = [
        (past.in_lane(lane).one(binding, binding.operands[0]), bit) for _, lane, bit in _holders(layout, selector)[row]
    ]
    return sum((((word.bits or 0) >> bit) & 15) << (4 * at) for at, (word, bit) in enumerate(words))


def _of_warpgroup(past: PastOperands, atlas: Atlas, product: Product, row: int) -> tuple[_Matrix, _Matrix, int, bool]:
    """A, B, the row's metadata, and whether C counts. They are as they were when the product landed."""
    step, stated, bits = past.step, dict(past.form.constants), product.atype.bits
    entry = Multiplication.ctype.from_buffer_copy(step.epoch.pages.data.data, step.data + past.extra)
    a_at, size, actor = past.extra + Multiplication.SIZE, max(bits // 8, 1), step.actor(past.lane)

    def in_shared(descriptor: int, line: int, depth: int, at: int, transposed: object, type: PtxType) -> Datum:
        fields = MatrixDescriptor.of(descriptor % (1 << 32), descriptor >> 32)
        outer, byte = (depth, line * size) if transposed else (line, depth * bits // 8)
        key = atlas.shared_key(actor, fields.address(outer, byte, transposed=bool(transposed)))
        return Datum(AtKey(key), size, step.row_time, step.bits_at(at, size), meant(type, size))

    def a(row: int, depth: int) -> Datum:
        word, byte = divmod(depth * bits // 8, _WORD)
        at = a_at + (word * ROWS + row) * _WORD + byte
        line = actor.warp % atlas.warps_per_block % WARPS * ROWS + row
        return in_shared(entry.a_descriptor, line, depth, at, stated.get("trans_a"), product.atype)

    def b(depth: int, column: int) -> Datum:
        at = a_at + _A_BYTES + (column * product.k + depth) * bits // 8
        return in_shared(entry.b_descriptor, column, depth, at, stated.get("trans_b"), product.btype)

    left: _Matrix = a
    if (binding := past.bindings[0]).style is Style.LIST:
        issues = past.history.runs_before(actor, (step.pc,), step.time)
        issue = next(each for each in issues if not each.is_landing and each.detail == step.detail)
        left = _held(PastOperands(past.history, issue, past.lane), binding, product.a, product.atype)
    return left, b, entry.metadata[row], entry.accumulates
