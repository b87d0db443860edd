"""Copies and fills, and the rules for which of them a call waits for."""

from __future__ import annotations

import enum
from dataclasses import dataclass

import numpy as np

from ptxemu.host.core.buffers import Area, MemoryKind
from ptxemu.host.core.call import Call
from ptxemu.host.core.streams import Operation, Stream, Work
from ptxemu.host.status import BadRange, Status, require
from ptxemu.runtime.pages import Bytes


class Direction(enum.IntEnum):
    """Every address says by itself where it is, so a direction is only checked."""

    HOST_TO_HOST, HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE, INFERRED = range(5)


TO_DEVICE = Direction.HOST_TO_DEVICE, Direction.DEVICE_TO_DEVICE
FROM_DEVICE = Direction.DEVICE_TO_HOST, Direction.DEVICE_TO_DEVICE


@dataclass(eq=False)
class Copying(Work):
    target: Area
    source: Area
    staged: Bytes | None = None
    """The source as it was at the call, if it is pageable."""

    def __post_init__(self) -> None:
        self.reads, self.writes = [self.source] if self.staged is None else [], [self.target]

    def run(self, operation: Operation) -> None:
        if self.staged is None:
            self.target.copy_from(self.source)
        else:
            self.target.write(self.staged)
            self.staged = None


@dataclass(eq=False)
class Filling(Work):
    target: Area
    element: bytes

    def __post_init__(self) -> None:
        self.writes = [self.target]

    def run(self, operation: Operation) -> None:
        element = np.frombuffer(self.element, np.uint8)
        is_one_byte = len(set(self.element)) == 1
        self.target.write(element[:1] if is_one_byte else np.tile(element, self.target.rows.width // element.size))


def copy(call: Call, target: Area, source: Area, stream: Stream | None) -> None:
    """Without a stream it is the plain kind of call, which waits unless the copy stays in device memory.

    The `Async` kind returns at once only if the GPU can reach both sides by itself. It first copies a pageable source,
    and waits for a pageable target, or for a copy that does not involve the GPU at all.
    """
    work = Copying(target, source)
    if stream is None:
        stream, wait = call.stream(), not (_is_device_memory(target) and _is_device_memory(source))
    elif stream.capture:
        wait = False
    else:
        wait = not target.buffer or not (target.is_on_device or source.is_on_device)
        if not wait and not source.buffer:
            work = Copying(target, source, source.read())
    if target.rows.size:
        call.submit(work, stream, wait=wait)


def checked_copy(call: Call, target: Area, source: Area, direction: int, stream: Stream | None) -> None:
    check_direction(target, source, direction)
    copy(call, target, source, stream)


def check_direction(target: Area, source: Area, direction: int) -> None:
    require(0 <= direction <= Direction.INFERRED, f"there is no direction {direction}", Status.INVALID_DIRECTION)
    for name, area, on_device in ("target", target, TO_DEVICE), ("source", source, FROM_DEVICE):
        if direction in on_device and area.rows.size and not area.buffer:
            raise BadRange(area.address, f"the {name}, {area.address:#x}, is not device memory")


def fill(call: Call, target: Area, element: bytes, stream: Stream | None) -> None:
    """Even the plain kind of call, without a stream, waits only if the host can see the memory."""
    wait = stream is None and not _is_device_memory(target)
    stream = stream or call.stream()
    if target.rows.size:
        if not target.buffer:
            raise BadRange(target.address, f"{target.address:#x} is not memory that the GPU can reach")
        require(target.address % len(element) == 0, f"{target.address:#x} is not a multiple of {len(element)}")
        call.submit(Filling(target, element), stream, wait=wait)


def _is_device_memory(area: Area) -> bool:
    return bool(area.buffer and area.buffer.kind is MemoryKind.DEVICE)
