"""Until the host has waited for an operation, it may not write what that touches, nor read what that writes.

Pinned, managed and registered pages are guarded, which catches the very instruction. But a system call fails on a
guarded page, so a page that a large operation covers only in part stays open: the rest of it may be where the next file
is being read to. There, at the ends of a registered buffer, and in pageable memory, snapshots find the host's writes.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator

import numpy as np

from ptxemu.base.byte_runs import ByteRuns
from ptxemu.base.errors import KernelFault
from ptxemu.host.core.buffers import ApiBuffer, MemoryKind
from ptxemu.host.core.origin import CallSite
from ptxemu.host.core.process import Process
from ptxemu.host.core.streams import Operation
from ptxemu.host.link.caller import Caller
from ptxemu.host.tools.sanitizer.findings import HostFindings, noun_for
from ptxemu.host.tools.sanitizer.guards import NO_WRITING, PAGE, SHUT, Guardable, HostAccess, PageGuards
from ptxemu.host.tools.sanitizer.history import AccessHistory, Party, Touched, runs_of
from ptxemu.host.tools.sanitizer.order import HappensBefore, Moment
from ptxemu.host.tools.sanitizer.snapshots import Snapshots
from ptxemu.jit import divide_up
from ptxemu.model.spaces import SLOT_BITS
from ptxemu.observers.contacts import Contact, Habit
from ptxemu.runtime.pages import Bytes


class Hazards:
    def __init__(
        self,
        process: Process,
        order: HappensBefore,
        history: AccessHistory,
        findings: HostFindings,
        running: Collection[Operation],
    ) -> None:
        self._memory, self._order, self._history, self._findings = process.memory, order, history, findings
        self._snapshots, self._guards = Snapshots(process.client.memory), process.part(PageGuards)
        self._guards.on_access, self._guards.on_crash = self._check_access, self._explain_crash
        self._levels: dict[int, Bytes] = {}
        """By slot, as they should be. They only rise until the host learns something, and are then worked out anew."""
        self._stale_slots: set[int] = set()
        self._running = running
        self._is_wanted = "async-hazard" in findings.kinds

    def talks_to_host(self, moment: Moment, touched: Touched) -> bool:
        """A kernel that sets or polls a flag of the host's can be waited for without any call."""
        flags = (slot for slot, contact in touched if Contact.STRONG in contact)
        return Habit.ADDRESSES_HOST in moment.habits and any(map(self._is_visible, flags))

    def starting(self, operation: Operation) -> None:
        for area in operation.work.writes:
            if not area.buffer or area.buffer.kind is not MemoryKind.DEVICE:
                self._settle(_overlapping(area.address, area.address + area.span))

    def ran(self, operation: Operation, moment: Moment, touched: Touched) -> None:
        if not self._is_wanted or not (parts := list(self._in_host_memory(operation, touched))):
            return
        for contact, runs, _ in parts:
            if Contact.WRITES in contact:
                self._snapshots.drop(_overlapping(int(runs.starts[0]), int(runs.stops[-1])))
        if moment.is_in(self._order.host):
            return
        self._guard(touched)
        for contact, runs, is_guarded in parts:
            if not (operation.is_synchronous or _is_shared_atomic(moment, contact)):
                self._take_snapshots(moment, contact, runs, is_guarded=is_guarded)

    def freed(self, buffer: ApiBuffer, site: CallSite) -> None:
        if self._levels.pop(slot := buffer.device_address >> SLOT_BITS, None) is not None:
            self._stale_slots.add(slot)
        if buffer.kind is MemoryKind.REGISTERED:
            self._guards.remove_registered(buffer, site.caller)

    def host_has_learnt(self) -> None:
        self._settle(lambda moment, start, stop: moment.is_in(self._order.host))
        self._stale_slots.update(self._levels)
        self._levels.clear()

    def update_guards(self, caller: Caller) -> None:
        while self._stale_slots:
            slot = self._stale_slots.pop()
            self._guards.set(caller, slot, self._levels_for(slot))

    @property
    def has_stale_guards(self) -> bool:
        return bool(self._stale_slots)

    def _guard(self, touched: Touched) -> None:
        for (slot, contact), runs in touched.items():
            if part := self._guards.part_of(slot):
                self._stale_slots.add(slot)
                if slot in self._levels:
                    _raise_levels(self._levels[slot], part, contact, ByteRuns.of(runs.starts, runs.stops))

    def _take_snapshots(self, moment: Moment, contact: Contact, runs: ByteRuns, *, is_guarded: bool) -> None:
        start, stop = int(runs.starts[0]), int(runs.stops[-1])
        only_ends = is_guarded and stop - start > 2 * PAGE
        for first, last in [(start, start + PAGE), (stop - PAGE, stop)] if only_ends else [(start, stop)]:
            self._snapshots.take(moment, contact, runs, first, last)

    def _is_visible(self, slot: int) -> bool:
        return slot in self._memory.registered or self._memory.shared.pages_in(slot) is not None

    def _in_host_memory(self, operation: Operation, touched: Touched) -> Iterator[tuple[Contact, ByteRuns, bool]]:
        """Its runs there, at the host's addresses, and whether they can be guarded."""
        for (slot, contact), runs in touched.items():
            if self._is_visible(slot):
                buffer = self._memory.registered.get(slot)
                shift = buffer.address - buffer.device_address if buffer else 0
                is_guarded = bool(self._guards.part_of(slot))
                yield contact, ByteRuns(runs.starts + shift, runs.stops + shift, runs.labels), is_guarded
        for contact, areas in (Contact.READS, operation.work.reads), (Contact.WRITES, operation.work.writes):
            yield from ((contact, runs_of(area), False) for area in areas if not area.buffer and area.span)

    def _levels_for(self, slot: int) -> Bytes | None:
        if not (part := self._guards.part_of(slot)):
            return None
        if slot not in self._levels:
            levels = np.zeros(divide_up(part.size, PAGE), np.uint8)
            for trail in self._history.trails_in(slot):
                if trail.latest > self._order.host.get(trail.chain, 0):
                    _raise_levels(levels, part, trail.contact, trail.unknown_to(self._order.host))
            if not levels.any():
                return levels
            self._levels[slot] = levels
        return self._levels[slot].copy()

    def _check_access(self, caller: Caller, access: HostAccess) -> bool:
        self.update_guards(caller)
        buffer = self._memory.find(access.address)
        address = access.address + (buffer.device_address - buffer.address if buffer else 0)
        byte = ByteRuns.of(address, address + 1)
        for trail in self._history.trails_in(address >> SLOT_BITS):
            clash = (access.writes or Contact.WRITES in trail.contact) and trail.clash(self._order.host, byte)
            if clash and not _is_shared_atomic(clash.earlier.moment, trail.contact):
                self._snapshots.drop(_of(clash.earlier.moment))
                self._report(access.address, clash.earlier, self._site_of(caller, access), writes=access.writes)
                return False
        return True

    def _settle(self, is_due: Callable[[Moment, int, int], bool]) -> None:
        if self._running:  # It may be their writes that show.
            self._snapshots.drop(is_due)
        for address, party in self._snapshots.settle(is_due):
            self._report(address, party, None, writes=True)

    def _report(self, address: int, party: Party, site: CallSite | None, *, writes: bool) -> None:
        findings, moment = self._findings, party.moment
        if not findings.is_wanted("async-hazard", party, *[site] if site else []):
            return
        what = "a kernel" if moment.program else f"`{moment.site.function}`"
        verb = "writing" if Contact.WRITES in party.contact else "reading"
        message = f"the host {'writes' if writes else 'reads'} memory that {what} may still be {verb}"
        notes = [
            f"the host touches {findings.byte_at(address)}",
            *([f"it does so{place}"] if site and (place := str(findings.stacks.place_of(site))) else []),
            f"the {noun_for(party.contact)} is by {findings.operation(moment)}",
        ]
        hint = "first wait for that, as with `cudaStreamSynchronize` or `cudaDeviceSynchronize`"
        findings.report(findings.fault_at(party, "async-hazard", message, notes, hint), moment.stream.context)

    def _explain_crash(self, caller: Caller, access: HostAccess) -> None:
        """The processor does not say which address it was, if the host cannot have such a one. A register holds it."""
        pointers = [each for each in access.registers if each >> 47 and self._memory.find(each)]
        site = self._site_of(caller, access) if pointers and not access.address else None
        if site and self._findings.is_wanted("out-of-bounds", site):
            message = f"the host crashes{self._findings.stacks.place_of(site)}, on a pointer to device memory"
            notes, hint = [f"it points to {self._findings.byte_at(pointers[0])}"], "copy the data, with `cudaMemcpy`"
            self._findings.report(KernelFault("out-of-bounds", message, notes=notes, hint=hint))

    def _site_of(self, caller: Caller, access: HostAccess) -> CallSite:
        site = CallSite("", access.pc + 1, 0, caller)
        self._findings.stacks.record(site)
        return site


def _raise_levels(levels: Bytes, part: Guardable, contact: Contact, runs: ByteRuns) -> None:
    """On each page that a small run touches, and on each that a large one covers wholly."""
    starts, stops = (np.clip(each - part.device_address, 0, part.size) for each in (runs.starts, runs.stops))
    is_small = runs.sizes <= PAGE
    firsts = (starts + (PAGE - 1) * ~is_small) // PAGE
    lasts = (stops + (PAGE - 1) * (is_small | (stops == part.size))) // PAGE
    opened, closed = (np.bincount(each, minlength=levels.size + 1) for each in (firsts, lasts))
    level = SHUT if Contact.WRITES in contact else NO_WRITING
    levels[(np.cumsum(opened - closed)[:-1] > 0) & (levels < level)] = level


def _overlapping(first: int, last: int) -> Callable[[Moment, int, int], bool]:
    return lambda moment, start, stop: start < last and first < stop


def _of(owner: Moment) -> Callable[[Moment, int, int], bool]:
    return lambda moment, start, stop: moment is owner


def _is_shared_atomic(moment: Moment, contact: Contact) -> bool:
    """The host's own atomics may meet one at `sys` scope."""
    return Contact.STRONG in contact and Habit.SHARES_ATOMICS in moment.habits
