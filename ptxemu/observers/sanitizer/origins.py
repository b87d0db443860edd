"""Where an undefined value came from, in 31 bits: a pc, and which operand or other cause. 0 is none."""

from ptxemu.jit import Number

NEVER_WRITTEN = 0x7F7F7F7F
"""Of a register that nothing has read yet."""

COPIED, ABSENT_LANE, MEMORY = 0xFD, 0xFE, 0xFF
UNSPECIFIED, NO_RESULT, DISCARDED, PADDING = 0xF0, 0xF1, 0xF2, 0xF3
CELL, TILE, UPPER_HALF, METADATA = 0xF4, 0xF5, 0xF6, 0xF7
_CAUSE_BITS = 8


def at(pc: Number, cause: Number | int) -> Number:
    return ((pc + 1) << _CAUSE_BITS) | cause


def cause_of(origin: Number) -> Number:
    return origin % (1 << _CAUSE_BITS)


def unpack(origin: int) -> tuple[int, int]:
    pc, cause = divmod(origin, 1 << _CAUSE_BITS)
    return pc - 1, cause
