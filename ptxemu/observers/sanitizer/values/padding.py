"""A struct's padding is undefined, and a copy of the whole struct takes it along. That is no fault.

PTX has no structs, so padding is told by its shape. A field that was left unset can look the same, so it still warns.
"""

from ptxemu import jit
from ptxemu.jit import U8, U32, U64, Value, Variable, when, where
from ptxemu.observers.sanitizer import origins
from ptxemu.observers.sanitizer.state import WarpWatch

_WIDEST_ALIGNMENT = 8  # Gaps before wider boundaries are more often whole fields.


@jit.routine
def origin_of_load(watch: WarpWatch, lanes: Value, size: Value, to_undefined: Value, origin: Value) -> Value:
    """The current load finds undefined bits, which come from `origin` unless they are padding in all its lanes."""
    pc, shadows = watch.state.pc, watch.common.touch.memory + to_undefined
    is_padding, first = Variable(watch.common.sites[pc].copies_fields), jit.trailing_zeros(lanes)
    with jit.for_each_bit(where(is_padding.value, lanes, 0)) as lane, jit.for_range(size) as index:
        bits = jit.load(shadows[lane] + index, U8)
        with when((bits != jit.load(shadows[first] + index, U8)) | ((bits != 0) & (bits != U8.highest))):
            is_padding.value = False
        with when(bits != 0):
            is_padding.value &= _aligns_what_follows(shadows[lane] + index)
    cause = origins.cause_of(origin)
    with when(
        is_padding.value & ((cause == origins.MEMORY) | (cause == origins.NO_RESULT) | (cause == origins.PADDING))
    ):
        jit.leave(origins.at(pc, origins.PADDING))
    return where(cause == origins.PADDING, origins.at(pc, origins.MEMORY), origin)


def _aligns_what_follows(shadow: Value) -> Value:
    """Whether an undefined byte is in a gap that follows defined ones, and is shorter than the alignment of its end."""
    offset = (shadow.view(U64) % _WIDEST_ALIGNMENT).to(U32)
    unit = jit.load(shadow + -offset.to(U64), U8, _WIDEST_ALIGNMENT)
    defined = jit.to_bitmask(unit == 0).to(U32) | (1 << _WIDEST_ALIGNMENT)
    start = U32.bits - jit.leading_zeros(defined & ((1 << offset) - 1))
    end = offset + jit.trailing_zeros(defined >> offset)
    return end - start < (end & -end)
