"""How each allocation is watched, and the bytes to put back if the launch must run again.

Its first access decides. If that is a read, or an atomic, the filter guesses that all the others will be too, and gives
it no stamps. Otherwise it gets stamps, and its bytes are saved, for a range that grows to hold what is touched.
"""

from __future__ import annotations

import ctypes
import threading
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptxemu import jit
from ptxemu.jit import U32, Host, divide_up, round_up
from ptxemu.model.unwritten import UNWRITTEN_BYTES
from ptxemu.observers.filter.runtime.experience import Experience
from ptxemu.observers.filter.runtime.planes import Planes
from ptxemu.observers.filter.runtime.suspicion import Suspicion, WrongGuess, give_up
from ptxemu.observers.filter.state import UNDEFINED, UNTOUCHED, Deed, StampedPart, Unstamped
from ptxemu.runtime.allocations import Allocation
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.faults import lanes_in
from ptxemu.runtime.pages import Bytes, host_address
from ptxemu.runtime.unwritten import GRAIN

_LEAST_GROWTH = 1 << 19
_PIECE_BYTES = 1 << 22  # NumPy's temporaries are no larger.
# It gives up rather than take more memory than this.
_TIMES_THE_ARRAYS, _SPARE_BYTES = 3, 32 << 20


class _Saved(NamedTuple):
    """Some bytes of an allocation, and what they held. None is the pattern of what was never written."""

    contents: Bytes
    original: Bytes | None
    stamps: NDArray[np.uint32] | None


@dataclass(eq=False)
class _Watched:
    """`undefined` is the allocation's undefined bits, if it has any."""

    allocation: Allocation
    undefined: Bytes | None
    unstamped: Unstamped | None
    part: Host[StampedPart] = field(default_factory=StampedPart.ctype)
    stamps: NDArray[np.uint32] = field(default_factory=lambda: np.zeros(0, np.uint32))

    @property
    def may_change(self) -> bool:
        return self.allocation.writable and self.unstamped is not Unstamped.READ

    def overlaps(self, other: _Watched) -> bool:
        """What is known of unwritten memory is brought up to date a whole grain at a time."""
        a, b = self.allocation, other.allocation
        share_grains = a.followed is not None and a.followed is b.followed and (a.host | b.host) % GRAIN
        margin = GRAIN - 1 if share_grains else 0
        return a.host - margin < b.host + b.size and b.host - margin < a.host + a.size


class Allocations:
    def __init__(self, execution: Execution, granule: int, experience: Experience) -> None:
        self._execution, self._granule, self._experience = execution, granule, experience
        self._watched: dict[int, _Watched] = {}
        self._saved: list[_Saved] = []
        self._planes, self._lock, self._bytes_left = Planes(), threading.Lock(), _SPARE_BYTES

    @property
    def stamps(self) -> list[NDArray[np.uint32]]:
        return [self._stamps_of(each, each.part.low, each.part.high) for each in self._watched.values()]

    def prepare(self, slot: int, start: int, stop: int, deed: Deed) -> None:
        """An access is about to touch some offsets of a slot, which is not ready for that."""
        with self._lock:
            watched = self._watched.get(slot) or self._watch(slot, deed)
            if stop > round_up(watched.allocation.size, self._granule) and not watched.unstamped:
                raise Suspicion("an access outside its allocation")
            if not watched.unstamped:
                self._widen(watched, start, stop)
            elif watched.unstamped is not Unstamped.allowing(deed):
                if not watched.allocation.writable:
                    raise Suspicion("a write of what is read-only")
                self._experience.needs_stamps.add(self._place_of(slot))
                raise WrongGuess("an allocation is used in more ways than one")
            self._execution.memory.region(slot).shadow = watched.unstamped or ctypes.addressof(watched.part)

    def record_writes(self) -> None:
        """What a proved launch has written is defined, for the launches that follow."""
        for watched in self._watched.values():
            if watched.undefined is not None:
                for start, stop in _pieces(watched.part.low, watched.part.high):
                    is_unwritten = self._stamps_of(watched, start, stop) == UNDEFINED
                    bits = watched.undefined[start:stop]
                    if not is_unwritten.any():
                        bits.fill(0)
                    elif not is_unwritten.all():
                        bits *= is_unwritten.repeat(self._granule)[: bits.size]

    def restore(self) -> None:
        """Only what the run has touched, since another of Python's threads may be writing the rest."""
        for contents, original, stamps in self._saved:
            if original is None:
                pattern = np.frombuffer(UNWRITTEN_BYTES * (contents.size // 2 + 1), np.uint8)
                original = pattern[host_address(contents) % 2 :][: contents.size]
            if stamps is None:
                contents[:] = original
            elif (is_touched := (stamps != UNTOUCHED) & (stamps != UNDEFINED)).any():
                np.copyto(contents, original, where=is_touched.repeat(self._granule)[: contents.size])

    def release(self) -> None:
        for slot in self._watched:
            self._execution.memory.region(slot).shadow = 0
        self._watched, self._saved = {}, []
        self._planes.give_back()

    def _watch(self, slot: int, deed: Deed) -> _Watched:
        if not (allocation := self._execution.memory.reach(slot)):
            raise Suspicion("an access outside all allocations")
        needs_stamps = allocation.writable and self._place_of(slot) in self._experience.needs_stamps
        watched = _Watched(allocation, None, None if needs_stamps else Unstamped.allowing(deed))
        self._require_apart(watched)
        if (undefined := _undefined_bits(allocation)) is not None:
            watched.undefined, watched.unstamped = undefined, None
            self._require_apart(watched)

        self._watched[slot] = watched
        self._bytes_left += (_TIMES_THE_ARRAYS - (allocation.followed is not None)) * allocation.size
        if watched.unstamped is Unstamped.UPDATED:
            self._save(watched, 0, allocation.size, None)
        elif not watched.unstamped:
            watched.stamps = self._planes.take(divide_up(allocation.size, self._granule) * U32.size).view(np.uint32)
            watched.part.stamps = host_address(watched.stamps)
        return watched

    def _require_apart(self, watched: _Watched) -> None:
        """Stamps go by slot, so they would not see two views of one array meet."""
        if any(
            (watched.may_change or other.may_change) and watched.overlaps(other) for other in self._watched.values()
        ):
            raise Suspicion("arguments that share memory")

    def _place_of(self, slot: int) -> int | None:
        slots = self._execution.configuration.slots
        return slots.index(slot) if slot in slots else None

    def _widen(self, watched: _Watched, start: int, stop: int) -> None:
        """Other host threads go on meanwhile, so each bound moves only when all is ready behind it."""
        part, end = watched.part, round_up(watched.allocation.size, self._granule)
        if part.high == 0:
            part.low = start & -_LEAST_GROWTH
            part.high = part.low
        growth = max(part.high - part.low, _LEAST_GROWTH)
        if start < part.low:
            self._open(watched, low := max(min(start & -_LEAST_GROWTH, part.low - growth), 0), part.low)
            part.low = low
        if stop > part.high:
            self._open(watched, part.high, high := min(max(round_up(stop, _LEAST_GROWTH), part.high + growth), end))
            part.high = high

    def _open(self, watched: _Watched, low: int, high: int) -> None:
        for start, stop in _pieces(low, high):
            stamps = self._stamps_of(watched, start, stop)
            self._spend(stamps.nbytes)
            bits = None if watched.undefined is None else watched.undefined[start:stop]
            if bits is not None and bits.min():
                stamps.fill(UNDEFINED)
                if watched.may_change:
                    self._saved.append(_Saved(watched.allocation.contents[start:stop], None, stamps))
                continue
            stamps.fill(UNTOUCHED)
            if bits is not None and bits.max():
                stamps[np.maximum.reduceat(bits, np.arange(0, bits.size, self._granule)) != 0] = UNDEFINED
            self._save(watched, start, stop, stamps)

    def _save(self, watched: _Watched, start: int, stop: int, stamps: NDArray[np.uint32] | None) -> None:
        if watched.may_change:
            contents = watched.allocation.contents[start:stop]
            self._spend(contents.size)
            (original := self._planes.take(contents.size))[:] = contents
            self._saved.append(_Saved(contents, original, stamps))

    def _spend(self, size: int) -> None:
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise Suspicion("stamps that would take too much memory")

    def _stamps_of(self, watched: _Watched, start: int, stop: int) -> NDArray[np.uint32]:
        return watched.stamps[start // self._granule : stop // self._granule]


def _undefined_bits(allocation: Allocation) -> Bytes | None:
    if (whole := allocation.followed) is None or not whole.unwritten:
        return None
    start = allocation.host - host_address(whole)
    bits = whole.unwritten.undefined_bits(np.asarray(whole), start, start + allocation.size)[start:][: allocation.size]
    return bits if bits.max(initial=0) else None


def _pieces(low: int, high: int) -> list[tuple[int, int]]:
    return [(start, min(start + _PIECE_BYTES, high)) for start in range(low, high, _PIECE_BYTES)]


@jit.callback
def prepare(execution: Execution, slot: int, lanes: int, offsets: NDArray[np.uint64], size: int, deed: int) -> None:
    starts = offsets[lanes_in(lanes)].tolist()
    try:
        execution.attached(Allocations).prepare(slot, min(starts), max(starts) + size, Deed(deed))
    except Suspicion as suspicion:
        give_up(execution, suspicion)
