"""What registers and memory hold until something writes them.

A GPU leaves whatever was there. Zeros would hide a sum that nobody cleared, so here it is a pattern that is a NaN in
f16, bf16, f32 and f64, that no GPU computes, and that as an index or an address is far out of bounds.
"""

UNWRITTEN = 0x7FF7
"""The 16 bits at every even address."""
UNWRITTEN_BYTES = UNWRITTEN.to_bytes(2, "little")

_UNWRITTEN_WORD = UNWRITTEN * 0x1_0001
_ELEMENT_SIZES = 1, 2, 4, 8, 16
_SLACK = 1 << 16


def looks_unwritten(address: int) -> bool:
    """Whether a bad address seems to be an unwritten pointer, or a good one plus an unwritten index."""
    if (address >> 32) == _UNWRITTEN_WORD:
        return True
    # The index may have been scaled in 32 bits or in 64. Either way the low word tells, if the rest is a small offset.
    return any((address - _UNWRITTEN_WORD * size + _SLACK) % (1 << 32) < 2 * _SLACK for size in _ELEMENT_SIZES)
