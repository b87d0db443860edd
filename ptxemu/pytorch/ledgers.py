"""What work on streams has done to the bytes of each storage, for as long as that work may be unfinished.

PyTorch's allocator gives freed memory to the next tensor of the stream that allocated it, and waits for no other stream
unless `record_stream` has named that. So a new tensor takes over the unfinished work of any that it could replace.
"""

from __future__ import annotations

import itertools
import math
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from ptxemu.base.byte_runs import ByteMap, ByteRuns
from ptxemu.pytorch import streams
from ptxemu.pytorch.places import allocated_size
from ptxemu.pytorch.streams import HOST_CLOCK, Clock

# The allocator keeps the blocks up to this size apart from the larger ones.
_LARGEST_SMALL_BLOCK = 1 << 20


class ViewBytes(NamedTuple):
    """The bytes of a storage that a view covers. They are listed only if two streams meet there."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    element: int

    @classmethod
    def of(cls, tensor: Any) -> ViewBytes:
        return cls(tensor.storage_offset(), tuple(tensor.shape), tensor.stride(), tensor.element_size())

    def span(self) -> range:
        if not math.prod(self.shape):
            return range(0)
        last = self.offset + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return range(self.offset * self.element, (last + 1) * self.element)

    def runs(self) -> ByteRuns:
        starts, length = np.array([self.offset], np.int64), 1
        for stride, size in sorted(zip(self.strides, self.shape, strict=True)):
            if stride == length:
                length *= size
            elif stride:
                starts = np.add.outer(np.arange(size) * stride, starts).ravel()
        return ByteRuns.of(starts * self.element, (starts + length) * self.element)


class ListedBytes(NamedTuple):
    """Those that a launch was seen to touch. The arrays of their runs are held as bytes, which can be hashed."""

    starts: bytes
    stops: bytes

    def span(self) -> range:
        return range(np.frombuffer(self.starts, np.int64)[0], np.frombuffer(self.stops, np.int64)[-1])

    def runs(self) -> ByteRuns:
        return ByteRuns.of(np.frombuffer(self.starts, np.int64), np.frombuffer(self.stops, np.int64))


class StorageTouch(NamedTuple):
    bytes: ViewBytes | ListedBytes
    writes: bool
    is_atomic: bool = False

    def conflicts_with(self, other: StorageTouch) -> bool:
        if not (self.writes or other.writes) or (self.is_atomic and other.is_atomic):
            return False
        ours, theirs = self.bytes.span(), other.bytes.span()
        if max(ours.start, theirs.start) >= min(ours.stop, theirs.stop):
            return False
        (painted := ByteMap()).paint(self.bytes.runs())
        return painted.first_above(0, other.bytes.runs()) is not None


class StreamUse(NamedTuple):
    """`turn` is the work's number on its stream."""

    stream: int
    turn: int
    work: str
    touch: StorageTouch

    def has_ended(self, clock: Clock) -> bool:
        return self.turn <= clock.get(self.stream, 0)


_Block = tuple[int, int]
"""The stream that allocated some memory, and its size."""
_freed: dict[_Block, dict[int, StreamUse]] = {}
"""The last use by each stream of any such block that has been freed."""


class StorageLedger:
    """It lasts as long as its storage. `block` is None if the allocator's part is not known."""

    def __init__(self, block: _Block | None = None) -> None:
        self._block = block
        self._uses: dict[int, OrderedDict[StorageTouch, StreamUse]] = defaultdict(OrderedDict)
        self.taken_over: list[StreamUse] = _uses_of_blocks_for(*block) if block else []
        self.awaited: set[int] = set()
        """The streams whose work the allocator lets end before it uses the memory again."""

    def add(self, use: StreamUse) -> None:
        uses = self._uses[use.stream]
        uses[use.touch] = use
        uses.move_to_end(use.touch)
        while uses and next(iter(uses.values())).has_ended(HOST_CLOCK):
            uses.popitem(last=False)

    def unfinished(self, clock: Clock) -> Iterator[StreamUse]:
        """Each stream's latest comes first."""
        for uses in self._uses.values():
            yield from itertools.takewhile(lambda use: not use.has_ended(clock), reversed(uses.values()))

    def __del__(self) -> None:
        if not self._block:
            return
        for use in self.unfinished(HOST_CLOCK):
            if use.stream == self._block[0] or use.stream not in self.awaited:
                latest = _freed.setdefault(self._block, {})
                if use.stream not in latest or use.turn > latest[use.stream].turn:
                    latest[use.stream] = use


def ledger_of(storage: Any) -> StorageLedger:
    if not has_ledger(storage):
        storage.ledger = StorageLedger()
    ledger: StorageLedger = storage.ledger
    return ledger


def has_ledger(storage: Any) -> bool:
    return hasattr(storage, "ledger")


def note_allocation(storage: Any) -> None:
    """A backward pass runs on one stream here, and on those of its forward pass on a GPU."""
    if isinstance(storage, torch.UntypedStorage) and not streams.is_in_backward_pass():
        storage.ledger = StorageLedger((streams.current_stream().stream_id, allocated_size(storage.nbytes())))


def _uses_of_blocks_for(stream: int, size: int) -> list[StreamUse]:
    """The unfinished ones, of the freed blocks that the allocator could hand out."""
    found = []
    for block, latest in [*_freed.items()] if streams.has_side_streams() else ():
        if not (unfinished := [use for use in [*latest.values()] if not use.has_ended(HOST_CLOCK)]):
            _freed.pop(block, None)
        is_in_pool = block[0] == stream and (block[1] > _LARGEST_SMALL_BLOCK) == (size > _LARGEST_SMALL_BLOCK)
        if is_in_pool and size <= block[1]:
            found += unfinished
    return found
