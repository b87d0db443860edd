"""Which bytes of an allocation nobody has written, from one launch to the next.

The sanitizer follows the writes of the launches that it watches. Those of the host, and of other launches, show only
in that the bytes no longer hold the pattern.
"""

import copy
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ptxemu.model.unwritten import UNWRITTEN, UNWRITTEN_BYTES
from ptxemu.runtime.pages import Bytes, host_address, host_bytes, zeroed_pages

GRAIN = 16
"""Memory that is followed starts at a multiple of this, and is padded to one."""

# Real data matches a byte or two of the pattern all the time, and this many seldom.
_TELLING_BYTES = 4
_CHUNK_BYTES = 1 << 22


def fill_with_pattern(contents: Bytes) -> None:
    contents.view(np.uint16).fill(UNWRITTEN)


class Unwritten:
    """It follows `size` bytes of elements of `dtype`, which all hold the pattern at first."""

    def __init__(self, size: int, dtype: np.dtype[Any] | None = None) -> None:
        self._size, self.dtype = size, dtype
        self._element_bytes = 1 if dtype is None else int(np.gcd(dtype.itemsize, 8))
        # In a 16-bit float the pattern is a NaN that nothing computes, so even one is telling.
        self._tells_alone = self._element_bytes >= (2 if dtype and "float" in dtype.name else _TELLING_BYTES)
        self._bits: Bytes | None = None

    def undefined_bits(self, contents: Bytes, start: int, stop: int) -> Bytes:
        """A mask for each byte of `contents`, brought up to date from `start` to `stop`. The caller keeps it so."""
        if self._bits is None:
            self._bits = zeroed_pages(self._size) if self._size > _CHUNK_BYTES else np.zeros(self._size, np.uint8)
            self._bits.fill(0xFF)
        for first in range(start - start % GRAIN, stop, _CHUNK_BYTES):
            part = slice(first, min(first + _CHUNK_BYTES, stop + -stop % GRAIN))
            self._notice_writes(contents[part], self._bits[part])
        return self._bits

    @property
    def known_bits(self) -> Bytes | None:
        """The masks as they were last left, or None if nobody has asked for them."""
        return self._bits

    def copy(self) -> Self:
        return copy.deepcopy(self)

    def _notice_writes(self, contents: Bytes, bits: Bytes) -> None:
        if not bits.max(initial=0) or (holds_pattern := contents.view(np.uint16) == UNWRITTEN).all():
            return
        if bits.min() and not holds_pattern.any():
            bits.fill(0)
            return
        undefined = bits != 0
        pattern = np.frombuffer(UNWRITTEN_BYTES, np.uint8)
        changed = undefined & (contents.reshape(-1, 2) != pattern).reshape(-1)
        if not changed.any():
            return
        undefined &= ~changed.reshape(-1, self._element_bytes).any(axis=1).repeat(self._element_bytes)
        bits[~(undefined if self._tells_alone else _long_runs(undefined))] = 0


def _long_runs(flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Only the flags that lie in a telling number of them in a row."""
    count = len(flags) - _TELLING_BYTES + 1
    starts = np.logical_and.reduce([flags[offset : offset + count] for offset in range(_TELLING_BYTES)])
    kept = np.zeros_like(flags)
    for offset in range(_TELLING_BYTES):
        kept[offset : offset + count] |= starts
    return kept


class FollowedBytes(np.ndarray[Any, np.dtype[np.uint8]]):
    """Memory that starts unwritten. Arrays that are views of it lead here by their `base`."""

    unwritten: Unwritten | None = None

    @classmethod
    def of(cls, size: int, dtype: np.dtype[Any] | None = None) -> Self:
        memory = cls(max(size + -size % GRAIN, GRAIN), np.uint8)
        memory.renew(dtype)
        return memory

    @classmethod
    def over(cls, contents: Bytes, dtype: np.dtype[Any]) -> Self:
        """Another's memory, which starts at a multiple of `GRAIN`. So its padding is in its page, and is only read."""
        contents[-1:] = UNWRITTEN_BYTES[0]
        fill_with_pattern(contents[: contents.size - contents.size % 2])
        memory = host_bytes(host_address(contents), contents.size + -contents.size % GRAIN).view(cls)
        memory.unwritten = Unwritten(memory.size, dtype)
        return memory

    def renew(self, dtype: np.dtype[Any] | None = None) -> None:
        fill_with_pattern(self)
        self.unwritten = Unwritten(self.size, dtype)
