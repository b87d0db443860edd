"""Which bytes have been touched by operations that the host has not waited for. Nothing else can be in a race."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ptxemu.base.byte_runs import ByteMap, ByteRuns
from ptxemu.host.core.buffers import Area
from ptxemu.host.core.streams import Work
from ptxemu.host.tools.sanitizer.order import Clock, Moment
from ptxemu.model.spaces import SLOT_BITS
from ptxemu.observers.contacts import Contact

Touched = dict[tuple[int, Contact], ByteRuns]
"""One operation's bytes, by slot and contact. A kernel's labels are its pcs plus 1."""

_PC_BITS = 28
_MOST_UNPAINTED = 32


class Party(NamedTuple):
    """One side of a conflict."""

    moment: Moment
    contact: Contact
    pc: int


class Clash(NamedTuple):
    address: int
    earlier: Party
    pc: int


class Trail:
    """For each byte of a slot, the last operation of one chain to touch it in one way.

    Whoever follows that one follows the rest. So a check costs the same however many operations there have been.
    """

    def __init__(self, chain: int, contact: Contact) -> None:
        self.chain, self.contact, self.latest = chain, contact, 0
        self._map, self._moments = ByteMap(), dict[int, Moment]()
        self._unpainted: list[ByteRuns] = []  # Most trails are forgotten before anyone looks at them.
        self._start, self._stop = 1 << 63, 0

    def add(self, moment: Moment, runs: ByteRuns) -> None:
        self._moments[moment.time], self.latest = moment, moment.time
        self._start, self._stop = min(self._start, int(runs.starts[0])), max(self._stop, int(runs.stops[-1]))
        self._unpainted.append(runs._replace(labels=runs.labels + (moment.time << _PC_BITS)))
        if len(self._unpainted) > _MOST_UNPAINTED:
            self._paint()

    def clash(self, clock: Clock, runs: ByteRuns) -> Clash | None:
        """With an operation that is not in the clock."""
        known = clock.get(self.chain, 0)
        if known >= self.latest or runs.starts[0] >= self._stop or runs.stops[-1] <= self._start:
            return None
        self._paint()
        if not (found := self._map.first_above((known + 1) << _PC_BITS, runs)):
            return None
        address, ours, theirs = found
        time, label = divmod(ours, 1 << _PC_BITS)
        return Clash(address, Party(self._moments[time], self.contact, label - 1), theirs - 1)

    def unknown_to(self, clock: Clock) -> ByteRuns:
        """Labelled by operation."""
        self._paint()
        runs = self._map.runs
        runs = runs._replace(labels=runs.labels >> _PC_BITS)
        return runs.only(runs.labels > clock.get(self.chain, 0)).joined()

    def _paint(self) -> None:
        for runs in self._unpainted:
            self._map.paint(runs)
        self._unpainted.clear()


class AccessHistory:
    def __init__(self) -> None:
        self._trails: dict[int, dict[tuple[int, Contact], Trail]] = {}

    def add(self, moment: Moment, touched: Touched) -> None:
        for (slot, contact), runs in touched.items():
            trails, key = self._trails.setdefault(slot, {}), (moment.chain, contact & ~Contact.EARLY)
            if key not in trails:
                trails[key] = Trail(*key)
            trails[key].add(moment, runs)

    def trails_in(self, slot: int) -> Iterator[Trail]:
        return iter(self._trails.get(slot, {}).values())

    def forget(self, host: Clock) -> None:
        """All that is submitted from now on follows what the host has waited for."""
        kept = {
            slot: {key: trail for key, trail in trails.items() if trail.latest > host.get(trail.chain, 0)}
            for slot, trails in self._trails.items()
        }
        self._trails = {slot: trails for slot, trails in kept.items() if trails}


def runs_of(area: Area) -> ByteRuns:
    """At the addresses that kernels have for them."""
    start = area.address + (area.buffer.device_address - area.buffer.address if area.buffer else 0)
    if area.span == area.rows.size:
        return ByteRuns(*(np.array([each]) for each in (start, start + area.span, 1)))
    width, height, depth = area.rows
    starts = start + (np.arange(depth)[:, None] * area.slice_pitch + np.arange(height) * area.pitch).ravel()
    return ByteRuns.of(starts, starts + width)


def touched_by(work: Work) -> Touched:
    """For work that says beforehand what it touches."""
    touched: Touched = {}
    for contact, areas in (Contact.READS, work.reads), (Contact.WRITES, work.writes):
        for area in areas:
            if area.buffer and area.span:
                runs, key = runs_of(area), (area.buffer.device_address >> SLOT_BITS, contact)
                if key in touched:
                    runs = ByteRuns.of(*map(np.concatenate, zip(runs, touched[key], strict=True)))
                touched[key] = runs
    return touched
