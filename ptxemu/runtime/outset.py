"""The memory that a launch began with, which can be had at any later time.

Nothing is copied until the launch is about to write it: each allocation lets native code write only as far as it has
been saved, and a store beyond that calls back, as after a page fault.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from ptxemu.model.images import Image
from ptxemu.model.spaces import FIRST_GLOBAL_SLOT, PARAM_SLOT, SLOT_BITS
from ptxemu.runtime.allocations import Allocation
from ptxemu.runtime.memory import Memory
from ptxemu.runtime.pages import Bytes, host_address, host_bytes
from ptxemu.runtime.snapshots import (
    DeviceSnapshot,
    SavedAllocation,
    SavedArray,
    SavedBytes,
    SavedImage,
    Spot,
    UnwrittenPart,
    level_sizes,
    may_hold_pointers,
    slots_named_in,
)
from ptxemu.runtime.unwritten import GRAIN, Unwritten

# Copying this much costs less than calling back does.
_SAVED_AT_ONCE = 1 << 16


class _Piece(NamedTuple):
    """Bytes as they were, and which of their bits were undefined."""

    host: int
    contents: Bytes
    bits: Bytes | None


def outset_of(memory: Memory) -> Outset:
    """Ask before the launch's first step. All who ask share one."""
    if not isinstance(memory.write_guard, Outset):
        memory.guard_writes(outset := Outset(memory))
        return outset
    return memory.write_guard


class Outset:
    def __init__(self, memory: Memory) -> None:
        device = self._device = memory.device
        self._earlier_blocks = set(device.heap.blocks)
        next_slot = memory.slots_for_malloc[0] if memory.slots_for_malloc else device.slots.latest + 1
        self._settings = next_slot, device.heap.room, device.stack_bytes
        self.allocations: dict[int, Allocation] = {}
        """Those that the launch has mapped, if they were there before it."""
        self._unwritten: dict[int, Unwritten] = {}
        self._saved_bytes: dict[int, int] = {}
        self._pieces: list[_Piece] = []
        self._extents = np.zeros((0, 2), np.int64)

    def allow(self, slot: int, allocation: Allocation, end: int) -> int:
        """How many of an allocation's bytes may be written now, which is at least `end` or all."""
        if allocation.on_heap and slot not in self._earlier_blocks:
            return allocation.size
        if slot not in self.allocations:
            self.allocations[slot] = allocation
            if allocation.followed is not None and allocation.followed.unwritten:
                self._unwritten[slot] = allocation.followed.unwritten
        saved = self._saved_bytes.get(slot, 0)
        if allocation.writable and saved < allocation.size and (end > saved or not saved):
            stop = min(max(end, 2 * saved, _SAVED_AT_ONCE), allocation.size)
            bits = self._bits_of(slot, allocation)
            contents = allocation.contents[saved:stop].copy()
            self._pieces.append(
                _Piece(allocation.host + saved, contents, None if bits is None else bits[saved:stop].copy())
            )
            saved = self._saved_bytes[slot] = stop
        return saved

    def snapshot(
        self, arrays: Mapping[str, NDArray[Any]], slots: Iterable[int] = (), *, follows_pointers: bool = True
    ) -> DeviceSnapshot:
        """Of what has been mapped and of these `slots`, and of what those seem to point to."""
        snapshot, found = DeviceSnapshot(*self._settings), dict(self.allocations)
        found |= {slot: each for slot in slots if slot not in found and (each := self._find(slot))}
        if follows_pointers:
            self._follow_pointers(found, snapshot)
        spans = _merged(span for each in found.values() for span in _spans_of(each))

        def spot_of(host: int) -> Spot:
            index = bisect_right(spans, host, key=lambda span: span[0]) - 1
            return Spot(index, host - spans[index][0])

        snapshot.stretches = [SavedBytes(self._as_it_was(low, high - low)) for low, high in spans]
        for slot, each in sorted(found.items()):
            if each.image:
                record = Image.ctype.from_buffer_copy(Image.host(each.image))
                levels = [spot_of(low) for low, _ in _spans_of(each)]
                snapshot.images[slot] = SavedImage(each.name, record, levels)
            else:
                spot = spot_of(each.host)
                saved = SavedAllocation(each.name, spot, each.size, each.writable, each.dtype, each.on_heap)
                snapshot.allocations[slot] = saved
                self._add_unwritten(snapshot.stretches, spot, slot, each)
        for name, array in arrays.items():
            if (address := address_of(array, found)) is not None:
                snapshot.arrays[name] = SavedArray(address, array.dtype, array.shape, array.strides)
        return snapshot

    def _find(self, slot: int) -> Allocation | None:
        allocation = self._device.slots.find(slot)
        return None if allocation and allocation.on_heap and slot not in self._earlier_blocks else allocation

    def _follow_pointers(self, found: dict[int, Allocation], snapshot: DeviceSnapshot) -> None:
        """Numbers can look like pointers, and someone else's array must not be taken along for that."""
        pending = list(found.items())
        while pending:
            holder, allocation = pending.pop()
            if allocation.image:
                named: Iterable[tuple[int, int]] = [(Image.host(allocation.image).address >> SLOT_BITS, 0)]
            elif may_hold_pointers(allocation.dtype):
                named = slots_named_in(self._as_it_was(allocation.host, allocation.size))
            else:
                continue
            for slot, offset in (each for each in named if each[0] not in found):
                if (target := self._find(slot)) and (offset <= target.size or holder == PARAM_SLOT):
                    found[slot] = target
                    pending.append((slot, target))
                elif not target and offset < (1 << 32) and (epitaph := self._device.slots.epitaph(slot)):
                    snapshot.vacancies[slot] = epitaph

    def _as_it_was(self, host: int, size: int) -> Bytes:
        contents = host_bytes(host, size).copy()
        for piece in self._pieces_over(host, size):
            _paste(piece.contents, piece.host - host, contents)
        return contents

    def _pieces_over(self, host: int, size: int) -> list[_Piece]:
        """The latest first, so that the earliest copy of a byte is pasted last. There may be many thousands."""
        if len(self._extents) != len(self._pieces):
            self._extents = np.array([(each.host, each.host + each.contents.size) for each in self._pieces], np.int64)
        overlaps = (self._extents[:, 0] < host + size) & (host < self._extents[:, 1])
        return [self._pieces[index] for index in np.flatnonzero(overlaps)[::-1]]

    def _bits_of(self, slot: int, allocation: Allocation) -> Bytes | None:
        whole = allocation.followed
        unwritten = self._unwritten.get(slot) or (None if whole is None else whole.unwritten)
        if whole is None or not unwritten or unwritten.known_bits is None:
            return None
        return unwritten.known_bits[allocation.host - host_address(whole) :][: allocation.size]

    def _add_unwritten(self, stretches: list[SavedBytes], spot: Spot, slot: int, allocation: Allocation) -> None:
        if (whole := allocation.followed) is None or not whole.unwritten:
            return
        contents, start = stretches[spot.stretch].contents, allocation.host - spot.offset
        unwritten, first = self._unwritten.get(slot, whole.unwritten), start - host_address(whole)
        bits = None if unwritten.known_bits is None else unwritten.known_bits[first:][: contents.size].copy()
        for piece in self._pieces_over(start, contents.size):
            if bits is not None and piece.bits is not None:
                _paste(piece.bits, piece.host - start, bits)
        stretches[spot.stretch] = SavedBytes(contents, UnwrittenPart(unwritten.dtype, first % GRAIN, bits))


def address_of(array: NDArray[Any], allocations: Mapping[int, Allocation]) -> int | None:
    """Where the device has an array's first element. Of several places, that in the tightest allocation."""
    host, (low, high) = host_address(array), byte_bounds(array)
    holders = [
        (each.size, (slot << SLOT_BITS) + host - each.host)
        for slot, each in allocations.items()
        if slot >= FIRST_GLOBAL_SLOT and each.host <= low and high <= each.host + each.size
    ]
    return min(holders)[1] if holders else None


def _spans_of(allocation: Allocation) -> Iterator[tuple[int, int]]:
    if allocation.image:
        record = Image.host(allocation.image)
        yield from ((host, host + size) for host, size in zip(record.levels, level_sizes(record), strict=False))
    else:
        yield allocation.host, allocation.host + allocation.size


def _merged(spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for low, high in sorted(set(spans)):
        if merged and low < merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], high)
        else:
            merged.append((low, high))
    return merged


def _paste(piece: Bytes, offset: int, whole: Bytes) -> None:
    """As much of it as lies within the whole."""
    start, stop = max(offset, 0), min(offset + piece.size, whole.size)
    if start < stop:
        whole[start:stop] = piece[start - offset : stop - offset]
