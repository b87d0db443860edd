"""The bits of an mbarrier. Their order is opaque to PTX, and is not the hardware's."""

from __future__ import annotations

from typing import Any, Generic, NamedTuple

from ptxemu import jit
from ptxemu.jit import U64, Number, Value

MBARRIER_BYTES = 8
MOST = (1 << 20) - 1
"""The most arrivals, and the most bytes, that one phase can wait for."""
MOST_IN_V1 = (1 << 9) - 1
"""The most arrivals at a barrier of `.layout::v1`."""


# Copies may land before they are expected, so the count of bytes can be negative. It is stored with this added.
_BIAS = MOST + 1
VALID_TAG, V1_TAG = 0b10, 0b11
# The first bit and the width of each field of `MbarrierContents`.
_FIELDS = (0, 20), (20, 20), (40, 21), (61, 1), (62, 2)


class MbarrierContents(NamedTuple, Generic[Number]):
    """A barrier's fields, in emitted code or in Python."""

    pending: Number  # arrivals that this phase still needs
    expected: Number  # arrivals that each new phase needs
    outstanding: Number  # bytes
    parity: Number
    tag: Number

    @property
    def is_valid(self) -> Any:
        return (self.tag == VALID_TAG) | ((self.tag == V1_TAG) & (self.expected <= MOST_IN_V1))


def unpack(word: Number) -> MbarrierContents[Number]:
    pending, expected, biased, parity, tag = ((word >> start) & ((1 << width) - 1) for start, width in _FIELDS)
    return MbarrierContents(pending, expected, biased - _BIAS, parity, tag)


def pack(contents: MbarrierContents[Value]) -> Value:
    stored = contents._replace(outstanding=contents.outstanding + _BIAS)
    word = jit.constant(0, U64)
    for value, (start, width) in zip(stored, _FIELDS, strict=True):
        word |= (value & ((1 << width) - 1)) << start
    return word
