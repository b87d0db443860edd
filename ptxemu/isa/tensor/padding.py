"""Elements of 4 and 6 bits in shared memory: 16 of them lie packed at the start of each 16 bytes."""

from ptxemu import jit
from ptxemu.jit import U8, U16, U32, Value

GROUP = 16
PADDED_BITS = {"b4x16_p64": 4, "b6x16_p32": 6}


def spread(words: Value, bits: int) -> Value:
    """As many words again, with each element in the low bits of a byte."""
    packed = words.view(U8)
    starts = [8 * (at - at % GROUP) + at % GROUP * bits for at in range(packed.count)]
    pairs = packed[[start // 8 + next for start in starts for next in (0, 1)]].view(U16)
    return ((pairs >> jit.vector([start % 8 for start in starts], U16)) & ((1 << bits) - 1)).to(U8).view(U32)
