"""Allocations as a program knows them, and the parts of memory that one operation touches."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ptxemu.host.core.origin import CallSite
from ptxemu.host.link.memory import ClientMemory
from ptxemu.runtime.pages import Bytes


class MemoryKind(enum.Enum):
    DEVICE = "device"
    PINNED = "pinned"
    MANAGED = "managed"
    REGISTERED = "registered"
    """The program's own memory. Kernels reach a copy of it, at another address."""


@dataclass(eq=False)
class ApiBuffer:
    kind: MemoryKind
    address: int
    contents: Bytes
    site: CallSite | None = None
    """None for what no call allocated, such as a module's variable."""
    context: object = None
    """The one that takes it along when it is destroyed."""
    flags: int = 0
    device_address: int = 0
    notes: dict[object, object] = field(default_factory=dict)
    """For listeners and other parts to keep things in, each under a key of its own."""
    is_released: bool = False
    """A call has freed it, or has put its freeing in a stream."""
    is_freed: bool = False

    def __post_init__(self) -> None:
        self.device_address = self.device_address or self.address

    @property
    def size(self) -> int:
        return self.contents.size

    def offset_of(self, address: int) -> int:
        """The address may be the host's or the device's."""
        return address - max(start for start in (self.address, self.device_address) if start <= address)


class Rows(NamedTuple):
    """The size of what is copied or filled: `depth` slices of `height` rows of `width` bytes."""

    width: int
    height: int = 1
    depth: int = 1

    @property
    def size(self) -> int:
        return self.width * self.height * self.depth


@dataclass(eq=False, slots=True)
class Area:
    """Rows of bytes, checked to lie in their `buffer`. Without a buffer they are the program's pageable memory."""

    client: ClientMemory
    buffer: ApiBuffer | None
    address: int
    rows: Rows
    pitch: int
    slice_pitch: int

    @property
    def span(self) -> int:
        """From its first byte to its last."""
        width, height, depth = self.rows
        return (depth - 1) * self.slice_pitch + (height - 1) * self.pitch + width if self.rows.size else 0

    @property
    def is_on_device(self) -> bool:
        return bool(self.buffer and self.buffer.kind in (MemoryKind.DEVICE, MemoryKind.MANAGED))

    @property
    def pieces(self) -> list[tuple[int, int]]:
        """The address and size of each run of bytes."""
        width, height, depth = self.rows
        if self.span == self.rows.size:
            return [(self.address, self.span)]
        slices = (self.address + z * self.slice_pitch for z in range(depth))
        return [(start + y * self.pitch, width) for start in slices for y in range(height)]

    @property
    def view(self) -> Bytes | None:
        """The very bytes, by slice, row and column, unless they are only in the program's process."""
        if not self.buffer or self.buffer.kind is MemoryKind.REGISTERED:
            return None
        offset, strides = self.address - self.buffer.address, (self.slice_pitch, self.pitch, 1)
        return np.ndarray(self.rows[::-1], np.uint8, self.buffer.contents.data, offset, strides)

    def read(self) -> Bytes:
        """By slice, row and column. It may be a view."""
        if (data := self.view) is None:
            data = np.empty(self.rows[::-1], np.uint8)
            self.client.read_into(data, self.pieces)
        return data

    def write(self, data: Bytes) -> None:
        """`data` is broadcast to its slices, rows and columns."""
        if (view := self.view) is not None:
            view[...] = data
        else:
            self.client.write_from(np.ascontiguousarray(np.broadcast_to(data, self.rows[::-1])), self.pieces)

    def copy_from(self, source: Area) -> None:
        if source.view is None and (view := self.view) is not None and view.flags.c_contiguous:
            self.client.read_into(view, source.pieces)
        else:
            self.write(source.read())
