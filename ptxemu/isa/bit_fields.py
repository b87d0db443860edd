"""Counting, finding, extracting and inserting bits."""

from ptxemu import jit
from ptxemu.isa.declaration import instruction
from ptxemu.jit import U32, minimum, where
from ptxemu.machine.lanes import Lanes
from ptxemu.model.conduct import Spread, Unspecified

_NOT_FOUND = U32.highest
_HIGH_BASE = Unspecified("a search from a base above 31", lambda base: base > 31)


def _low_bits(count: Lanes, like: Lanes) -> Lanes:
    """A mask of `count` ones, which may be more than there is room for."""
    return ~(jit.constant(-1, like.type) << count)


@instruction("popc.type", "d:u32 = a", type="b32 b64", sm=20, ptx=2.0)
def popc(a: Lanes) -> Lanes:
    return jit.count_ones(a).to(U32)


@instruction("clz.type", "d:u32 = a", type="b32 b64", sm=20, ptx=2.0)
def clz(a: Lanes) -> Lanes:
    return jit.leading_zeros(a).to(U32)


@instruction("brev.type", "d = a", type="b32 b64", sm=20, ptx=2.0, spread=Spread.PROBE)
def brev(a: Lanes) -> Lanes:
    return jit.reverse_bits(a)


@instruction("bfind{.shiftamt}.type", "d:u32 = a", type="u32 u64 s32 s64", sm=20, ptx=2.0)
def bfind(a: Lanes, shiftamt: bool) -> Lanes:
    """The highest bit that differs from the sign."""
    significant = where(a < 0, ~a, a)
    above = clz(significant)
    return where(significant == 0, _NOT_FOUND, above if shiftamt else a.type.bits - 1 - above)


@instruction("fns.b32", "d = mask, base, offset:s32", sm=30, ptx=6.0, unspecified=_HIGH_BASE)
def fns(mask: Lanes, base: Lanes, offset: Lanes) -> Lanes:
    """The offset-th set bit from `base` on: upwards, or downwards if the offset is negative."""
    downwards = offset < 0
    start = where(downwards, 31 - base, base)
    candidates = (where(downwards, brev(mask), mask) >> start) << start
    candidates &= where(offset == 0, 1 << base, U32.highest)
    rank = jit.maximum(abs(offset).unsigned, 1)
    position = jit.constant(0, U32)
    for width in (16, 8, 4, 2, 1):
        position += where(popc(candidates & _low_bits(position + width, mask)) < rank, jit.constant(width, U32), 0)
    found = where(popc(candidates) < rank, _NOT_FOUND, where(downwards, 31 - position, position))
    # The hardware's search ends at once on the one offset that cannot be negated.
    return where(offset == offset.type.lowest, 0, found)


def _field_bounds(value: Lanes, position: Lanes, length: Lanes) -> tuple[Lanes, Lanes]:
    """The 32-bit forms read only the low byte of each. The field is cut off at the top of the value."""
    width = value.type.bits
    if width == 32:
        position, length = position & 0xFF, length & 0xFF
    return minimum(position, width), minimum(length, width)


def _check_field(position_literal: int | None, length_literal: int | None) -> str | None:
    return (
        "a constant position or length is 0 to 255" if max(position_literal or 0, length_literal or 0) > 255 else None
    )


@instruction(
    "bfe.type", "d = a, position:u32, length:u32",
    type="u32 u64 s32 s64", check=_check_field, sm=20, ptx=2.0, spread=Spread.PROBE,
)  # fmt: skip
def bfe(a: Lanes, position: Lanes, length: Lanes) -> Lanes:
    position, length = _field_bounds(a, position, length)
    spare = a.type.bits - length
    return ((a >> position) << spare) >> spare


@instruction(
    "bfi.type", "d = field, b, position:u32, length:u32",
    type="b32 b64", check=_check_field, sm=20, ptx=2.0, spread=Spread.PROBE,
)  # fmt: skip
def bfi(field: Lanes, b: Lanes, position: Lanes, length: Lanes) -> Lanes:
    position, length = _field_bounds(b, position, length)
    mask = _low_bits(length, b) << position
    return (b & ~mask) | ((field << position) & mask)


def clamp_or_wrap(amount: Lanes, mode: str) -> Lanes:
    return minimum(amount, 32) if mode == "clamp" else amount & 31


@instruction(
    "szext.mode.type", "d = a, width:u32", mode="clamp wrap", type="u32 s32", sm=70, ptx=7.6, spread=Spread.PROBE
)
def szext(a: Lanes, width: Lanes, mode: str) -> Lanes:
    spare = 32 - clamp_or_wrap(width, mode)
    return (a << spare) >> spare


@instruction("bmsk.mode.b32", "d = position, width", mode="clamp wrap", sm=70, ptx=7.6)
def bmsk(position: Lanes, width: Lanes, mode: str) -> Lanes:
    return _low_bits(clamp_or_wrap(width, mode), width) << clamp_or_wrap(position, mode)
