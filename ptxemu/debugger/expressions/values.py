"""A value of C++ in each lane. Every array here has a row for each of the 32, whether it is running or not."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ptxemu.base.errors import LaunchError
from ptxemu.base.limits import MAX_VALUE_BYTES
from ptxemu.debugger.variables.c_types import CMember, CNumber, CPointer, CType, number_type
from ptxemu.debugger.variables.locations import Gap
from ptxemu.model.program import Register
from ptxemu.model.state import WARP_SIZE
from ptxemu.model.unwritten import UNWRITTEN, UNWRITTEN_BYTES

Gaps = NDArray[np.uint8]
"""Members of `Gap`."""

_UNWRITTEN_WORD = int.from_bytes(UNWRITTEN_BYTES * 2, "little")


class Scalars(NamedTuple):
    """A number or a pointer for each lane. Where there is a gap, the number means nothing."""

    type: CNumber | CPointer
    numbers: NDArray[Any]
    gaps: Gaps

    @classmethod
    def of(cls, numbers: ArrayLike, dtype: Any) -> Scalars:
        return cls(number_type(dtype), np.full(WARP_SIZE, numbers, dtype), no_gaps())

    def copied(self) -> Copied:
        data = np.ascontiguousarray(self.numbers).view(np.uint8).reshape(WARP_SIZE, -1)
        return Copied(self.type, data, np.broadcast_to(self.gaps[:, None], data.shape))


@dataclass(frozen=True)
class Addressed:
    """It is in memory, and has not been read. The gaps are those of its addresses."""

    type: CType
    addresses: NDArray[np.uint64]
    gaps: Gaps

    def part(self, type: CType, offset: int) -> Addressed:
        return Addressed(type, self.addresses + np.uint64(offset), self.gaps)


@dataclass(frozen=True)
class Copied:
    """Its bytes, and a gap for each. `register` is where they came from, if it is one."""

    type: CType
    data: NDArray[np.uint8]
    gaps: Gaps
    register: Register | None = None

    @classmethod
    def missing(cls, type: CType, gap: Gap) -> Copied:
        shape = WARP_SIZE, checked_size(type)
        return cls(type, np.broadcast_to(np.uint8(0), shape), np.broadcast_to(np.uint8(gap), shape))

    def part(self, type: CType, offset: int) -> Copied:
        return Copied(type, self.data[:, offset : offset + type.size], self.gaps[:, offset : offset + type.size])

    def member(self, member: CMember) -> Copied:
        if not (member.bits and isinstance(member.type, CNumber)):
            return self.part(member.type, member.offset)
        first, stop = member.bits.start // 8, (member.bits.stop + 7) // 8
        held = self.part(CType("", stop - first), member.offset + first)
        bits = np.unpackbits(held.data, axis=1, bitorder="little")[:, member.bits.start % 8 :][:, : len(member.bits)]
        padding = "edge" if member.type.dtype.kind == "i" else "constant"
        whole = np.pad(bits, [(0, 0), (0, 8 * member.type.size - len(member.bits))], padding)  # type: ignore[call-overload]
        data = np.packbits(whole, axis=1, bitorder="little")
        return Copied(member.type, data, np.broadcast_to(held.gaps.max(axis=1, keepdims=True), data.shape))

    def elements(self, type: CNumber | CPointer) -> tuple[NDArray[Any], Gaps]:
        """Its bytes as a row of numbers for each lane, and their gaps."""
        dtype = type.dtype if isinstance(type, CNumber) else np.dtype(np.uint64)
        numbers = np.ascontiguousarray(self.data).view(dtype)
        gaps = self.gaps.reshape(WARP_SIZE, -1, type.size).max(axis=2)
        return numbers, np.maximum(gaps, gaps_where(_unwritten_numbers(numbers), Gap.NOT_YET_WRITTEN))

    def scalars(self) -> Scalars:
        assert isinstance(self.type, CNumber | CPointer)
        numbers, gaps = self.elements(self.type)
        return Scalars(self.type, numbers[:, 0], gaps[:, 0])


CValue = Addressed | Copied


def no_gaps() -> Gaps:
    return np.zeros(WARP_SIZE, np.uint8)


def gaps_where(condition: ArrayLike, gap: Gap) -> Gaps:
    return np.asarray(condition, np.uint8) * np.uint8(gap)


def checked_size(type: CType) -> int:
    if type.size > MAX_VALUE_BYTES:
        message = f"a `{type.name}` is too large to show: the most is {MAX_VALUE_BYTES} bytes"
        raise LaunchError(message, hint="take a part of it, as in `a[0]@64`")
    return type.size


def unwritten_bytes(data: NDArray[np.uint8]) -> NDArray[np.bool]:
    """Of rows that begin at an aligned word. Less than a word of the pattern could be a real number."""
    whole = data.shape[-1] // 4 * 4
    found = np.zeros(data.shape, bool)
    found[..., :whole] = np.repeat(np.ascontiguousarray(data[..., :whole]).view("u4") == _UNWRITTEN_WORD, 4, axis=-1)
    return found


def _unwritten_numbers(numbers: NDArray[Any]) -> NDArray[np.bool]:
    """For the types in which even less of the pattern is no value that a kernel makes."""
    if numbers.dtype == bool:
        return np.asarray(numbers.view(np.uint8) >= min(UNWRITTEN_BYTES))
    if numbers.itemsize == 2 and numbers.dtype.kind not in "iu":
        return np.asarray(numbers.view(np.uint16) == UNWRITTEN)
    return np.zeros(numbers.shape, bool)
