"""CUDA's arrays. A GPU hides how it lays out their texels; here they lie row after row in a buffer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptxemu.host.core.buffers import ApiBuffer, Area, Rows
from ptxemu.host.core.handles import Handle
from ptxemu.host.core.memory import AddressSpace
from ptxemu.host.status import require
from ptxemu.runtime.pages import Bytes

LAYERED = 1


class TexelFormat(NamedTuple):
    dtype: np.dtype[Any]
    channels: int

    @property
    def size(self) -> int:
        return self.dtype.itemsize * self.channels

    def view(self, contents: Bytes, extents: tuple[int, ...]) -> NDArray[Any]:
        """The first texels of some memory, shaped as a `Texture` takes them. `extents` has x first."""
        return np.ndarray((*extents[::-1], *[self.channels] * (self.channels > 1)), self.dtype, contents.data)


@dataclass(eq=False)
class TexelArray(Handle):
    memory: AddressSpace
    buffer: ApiBuffer
    format: TexelFormat
    extent: tuple[int, int, int]
    """Width, height, and depth or layers, with 0 for an axis that is absent."""
    flags: int
    is_level: bool = False

    @property
    def rows(self) -> Rows:
        width, height, depth = self.extent
        return Rows(width * self.format.size, height or 1, depth or 1)

    @property
    def texels(self) -> NDArray[Any]:
        return self.format.view(self.buffer.contents, tuple(filter(None, self.extent)))

    def area(self, rows: Rows, x: int = 0, y: int = 0, z: int = 0) -> Area:
        """The rows that start at byte `x` of row `y` of slice `z`."""
        pitch, height, depth = self.rows
        fits = x + rows.width <= pitch and y + rows.height <= height and z + rows.depth <= depth
        require(fits or not rows.size, "the copy runs past the edge of the array")
        offset = x + pitch * (y + height * z) if rows.size else 0
        return self.memory.area(self.buffer.address + offset, rows, pitch, pitch * height)

    def stretch(self, size: int, x: int, y: int = 0) -> Area:
        """Bytes that go on from one row into the next."""
        start = x + y * self.rows.width
        require(x < self.rows.width and start + size <= self.buffer.size, "the copy runs past the end of the array")
        return self.memory.area(self.buffer.address + start, size)


@dataclass(eq=False)
class MipmappedArray(Handle):
    levels: list[TexelArray]
