"""The native half of the check `nan`. It only raises suspicion, which a walk back from the store then settles.

A cluster is under suspicion once an instruction of it may have made a NaN. From then on, what it writes to global
memory is searched for the NaNs that a GPU makes.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

from ptxemu import jit
from ptxemu.isa.types import TYPES, PtxType
from ptxemu.jit import BOOL, NULL, POINTER, U8, U16, U32, U64, Field, Records, Struct, Value, when
from ptxemu.machine.asynchronous import boxes, transfers
from ptxemu.machine.handlers import FrameOperands, fetch
from ptxemu.machine.hooks import Access, Hooks, WatchedWarp
from ptxemu.machine.lanes import lane_set
from ptxemu.machine.tensor_memory.cells import for_each_band, unit_of
from ptxemu.model.conduct import Act, Formula
from ptxemu.model.memory_model import Use
from ptxemu.model.program import Binding, Form, Style
from ptxemu.model.spaces import FIRST_GLOBAL_SLOT, SLOT_BITS, Space
from ptxemu.model.state import WARP_SIZE, Multiplication, ObserverSlot, Transfer, WarpState
from ptxemu.model.tensor_memory import BAND_LANES, PatchRole, TensorWork
from ptxemu.observers.registers import element_of
from ptxemu.observers.why.landings import for_each_piece
from ptxemu.observers.why.nan_cases import nan_written
from ptxemu.observers.why.operands import product_of, type_of
from ptxemu.observers.why.terms import Oddity

_CLUSTERS_TOLD_APART = 4096
_MOST_ACCESSES = 4
# The upper 16 bits of the NaNs that instructions and compilers make, without the sign.
_MADE = 0x7FFF, 0x7FC0, 0x7FF8


class _Written(Struct):
    pointers = Field(POINTER, WARP_SIZE)
    lanes = Field(U32)
    size = Field(U32)


class NanWatch(Struct):
    position = Field(U64)
    sizes = Field(POINTER)  # for each pc, the sum of the sizes that a NaN which it writes could have
    is_ignored = Field(POINTER)  # for each pc
    odd_inputs = Field(U64)  # the elements of the step at hand that have a NaN among their inputs
    written_count = Field(U32)
    written = Records(_Written, _MOST_ACCESSES)
    suspects = Field(U64, _CLUSTERS_TOLD_APART)  # a cluster's index plus one


class NanHooks(Hooks):
    slot = ObserverSlot.NANS
    follows_landings = True

    @classmethod
    def before(cls, warp: WatchedWarp) -> None:
        watch, form = cls._watch(warp.state), warp.form
        watch.position += warp.step.weight.to(U64)
        if Act.MULTIPLIES in form.acts and Act.ASYNC not in form.acts:
            # Products are exact, so it takes an infinite factor to make a NaN.
            found = _odd_elements(warp, form.inputs[:2], product_of(form).atype, Oddity.INFINITY)
            _suspect_if(watch, warp.state, found != 0)
        elif (type := _float_of(form.inputs[-1:])) and form.acts & (Act.UPDATES | Act.STORES):
            oddity = Oddity.INFINITY if Act.UPDATES in form.acts else Oddity.NAN
            found = _odd_elements(warp, form.inputs[-1:], type, oddity, in_registers=Act.UPDATES in form.acts)
            _suspect_if(watch, warp.state, found != 0)
        elif type := _computed_float(form):
            alike = [each for each in form.inputs if type_of(each) is type]
            watch.odd_inputs = _odd_elements(warp, alike, type, Oddity.NAN, in_text=False)

    @classmethod
    def accessed(cls, warp: WatchedWarp, access: Access) -> None:
        is_global = access.address.space in (Space.GLOBAL, Space.GENERIC)
        if is_global and access.use is not Use.LOAD and not warp.form.acts & (Act.ASYNC | Act.TRACKS):
            watch = cls._watch(warp.state)
            with when(_is_suspect(watch, warp.state) & (watch.written_count < _MOST_ACCESSES), unlikely=True):
                written = watch.written[watch.written_count]
                written.lanes = access.mask & lane_set((access.address.value >> SLOT_BITS) >= FIRST_GLOBAL_SLOT)
                written.pointers, written.size = access.pointers, access.size
                watch.written_count += 1

    @classmethod
    def after(cls, warp: WatchedWarp) -> None:
        watch, form = cls._watch(warp.state), warp.form
        if type := _computed_float(form):
            made = _odd_elements(warp, form.outputs[:1], type, Oddity.NAN) & ~watch.odd_inputs
            _suspect_if(watch, warp.state, (made != 0) & ~jit.load(watch.is_ignored + warp.step.pc, BOOL))
        if form.acts & (Act.STORES | Act.UPDATES | Act.ACCESSES | Act.COPIES):
            with when(watch.written_count != 0, unlikely=True):
                _search_written(watch, warp.step.pc)

    @classmethod
    def transfer_moved(cls, transfer: Transfer, move: object) -> None:
        watch, state = cls._watch(transfer.issuer), transfer.issuer
        plain = transfers.move_bytes, transfers.move_trimmed, transfers.move_masked, transfers.move_payload
        if move in (*plain, boxes.store):
            _suspect_if(watch, state, transfer.combine != NULL)
            # What goes to global memory reports to no mbarrier.
            with when(_is_suspect(watch, state) & (transfer.barrier == NULL)):
                for_each_piece(transfer, move, lambda place, _, size: _search(watch, transfer.pc, place, size))

    @classmethod
    def product_landing(
        cls, state: WarpState, entry: Multiplication, a: Value, b: Value, b_bytes: Value, type: Any
    ) -> None:
        watch = cls._watch(state)

        def search(words: Value) -> None:
            _suspect_if(watch, state, jit.any_of(_are_odd(words, type, Oddity.INFINITY)))

        if not type.is_float:
            return
        search(a)
        with jit.for_range(b_bytes, step=WARP_SIZE * U32.size) as at:
            search(jit.load(b + at, U32, WARP_SIZE))

    @classmethod
    def tensor_work_landed(cls, work: TensorWork) -> None:
        """Any NaN among a product's sums will do: they all have the same bits."""
        d = work.patches[PatchRole.D]
        with when(work.is_product), jit.for_range(work.block_count) as index, for_each_band(d) as (_, _, offset):
            sums = jit.load(unit_of(work.blocks[index]).cells + offset, U32, BAND_LANES) & d.bits
            _suspect_if(cls._watch(work.issuer), work.issuer, jit.any_of(sums == (d.bits >> 1)))

    @classmethod
    def _watch(cls, state: WarpState) -> NanWatch:
        return NanWatch(cls.native_state(state.launch))


def _float_of(bindings: tuple[Binding, ...]) -> PtxType | None:
    """The type of the first, if that is of floats."""
    type = type_of(bindings[0]) if bindings and bindings[0].style in (Style.VALUE, Style.LIST) else None
    return type if type and type.is_float else None


def _computed_float(form: Form) -> PtxType | None:
    """Its result's type, if it could make a NaN by arithmetic or take one from its text."""
    only_passes = form.acts & (Act.LOADS | Act.UPDATES | Act.MULTIPLIES) or form.formula is Formula.CONVERSION
    return None if only_passes else _float_of(form.outputs)


def _odd_elements(
    warp: WatchedWarp,
    bindings: Sequence[Binding],
    type: PtxType,
    oddity: Oddity,
    *,
    in_registers: bool = True,
    in_text: bool = True,
) -> Value:
    """A bit for each element of each executing lane, if any of these operands has that odd."""
    found = [jit.constant(0, U64)]
    for index in (index for each in bindings for index in each.operands if type.is_float):
        kind = warp.form.kinds[index]
        is_wanted = in_registers if kind.register else (in_text and kind.has_number)
        if is_wanted:
            words = jit.where(warp.executing, fetch(warp, FrameOperands(warp), index).unsigned, 0)
            is_odd = _are_odd(words, type, oddity)
            found.append((jit.to_bitmask(is_odd) if is_odd.count <= 64 else jit.any_of(is_odd)).to(U64))
    return functools.reduce(operator.or_, found)


def _are_odd(words: Value, type: PtxType, oddity: Oddity) -> Value:
    """For each element. The two factors of a product may be different kinds of fp8, so both count as e5m2."""
    element = element_of(type) if type.bits != 8 else TYPES["e5m2"]
    mask, low, high = oddity.band(element, element.size)
    magnitudes = words.view(jit.unsigned(element.bits)) & mask
    return (magnitudes >= low) & (magnitudes <= high)


def _suspects(watch: NanWatch) -> jit.Array:
    return jit.Array(watch.address_of("suspects"), U64)


def _suspect_if(watch: NanWatch, state: WarpState, condition: Value) -> None:
    with when(condition, unlikely=True):
        _suspects(watch)[state.cluster.index % _CLUSTERS_TOLD_APART] = state.cluster.index + 1


def _is_suspect(watch: NanWatch, state: WarpState) -> Value:
    return _suspects(watch)[state.cluster.index % _CLUSTERS_TOLD_APART] > state.cluster.index


@jit.routine
def _search_written(watch: NanWatch, pc: Value) -> None:
    count, watch.written_count = watch.written_count, 0
    with jit.for_range(count) as index:
        written = watch.written[index]
        with jit.for_each_bit(written.lanes) as lane:
            _search(watch, pc, jit.Array(written.address_of("pointers"), POINTER)[lane], written.size)


@jit.routine
def _search(watch: NanWatch, pc: Value, start: Value, size: Value) -> None:
    """A float shows by its upper 16 bits. A piece is aligned to its elements, or is just those bits."""
    sizes = jit.Array(watch.sizes, U8)[pc].to(U32)
    with jit.for_range(size - size % 2, step=2) as at:
        upper, end = jit.load(start + at, U16) & 0x7FFF, at + 2
        # Like `sizes`, this is a sum: of the sizes of the aligned floats that could end here.
        ending = jit.where(end % 4 == 0, jit.constant(2 + 4, U32), 2)
        fitting = sizes & jit.where((size == 2) | (end % 8 == 0), 2 + 4 + 8, ending)
        with when((fitting != 0) & functools.reduce(operator.or_, (upper == each for each in _MADE))):
            narrowest = jit.minimum(fitting & -fitting, size)
            jit.call_python(nan_written, watch.position, pc, start + (end - narrowest), narrowest)
    with jit.for_range(jit.where((sizes & 1) != 0, size, 0)) as at, when((jit.load(start + at, U8) & 0x7F) == 0x7F):
        jit.call_python(nan_written, watch.position, pc, start + at, jit.constant(1, U32))
