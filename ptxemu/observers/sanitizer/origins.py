"""Where an undefined value came from, in 31 bits: a pc, and which operand or other cause. 0 is none."""

from ptxemu.jit import Number

NEVER_WRITTEN = 0x7F7F7F7F
"""Of a register that nothing has read yet."""

# The causes that are no operand's index
UNSPECIFIED, NO_RESULT, DISCARDED, PADDING, COPIED, ABSENT_LANE, MEMORY = range(0xF0, 0xF7)
CELL, TILE, UPPER_HALF, METADATA, GUARD = range(0xF7, 0xFC)
_CAUSE_BITS = 8


def at(pc: Number, cause: Number | int) -> Number:
    return ((pc + 1) << _CAUSE_BITS) | cause


def cause_of(origin: Number) -> Number:
    return origin % (1 << _CAUSE_BITS)


def unpack(origin: int) -> tuple[int, int]:
    pc, cause = divmod(origin, 1 << _CAUSE_BITS)
    return pc - 1, cause
