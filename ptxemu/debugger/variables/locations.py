"""Where a variable is at an instruction.

A variable of NVIDIA's compilers moves to a new register with each assignment. DWARF lists those moves as ranges of the
text, and heeds no branches: in an `else` it names the register that the `then` wrote. So each range's start is taken as
an assignment, and the flow graph says which of them can reach an instruction.
"""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ptxemu.base.forks import lazy
from ptxemu.model.flow import FlowGraph
from ptxemu.model.program import Function, Program, Register


class Gap(enum.IntEnum):
    """Why there is no value. The highest is the one that is told."""

    NONE = 0
    DIVISION_BY_ZERO = enum.auto()
    SHIFT_OUT_OF_RANGE = enum.auto()
    OUT_OF_BOUNDS = enum.auto()
    NOT_YET_WRITTEN = enum.auto()
    NOT_LIVE = enum.auto()
    OPTIMIZED_OUT = enum.auto()
    UNKNOWN_LOCATION = enum.auto()

    def __str__(self) -> str:
        return self.name.lower().replace("_", " ")


class InMemory(NamedTuple):
    """At an offset from a PTX variable or parameter."""

    symbol: str
    offset: int = 0


Location = Register | InMemory | bytes | Gap
"""Bytes are a constant's own."""


class Stay(NamedTuple):
    pcs: range
    location: Location


class _Event(NamedTuple):
    """Just before or after `pc`, the variable comes to be at `location`, or else that register is used for another."""

    pc: int
    is_after: bool
    location: Location
    is_clobber: bool = False


class FunctionFlow:
    """What all the variables of a function share."""

    def __init__(self, program: Program, function: Function) -> None:
        self._pcs, self._instructions = function.pcs, program.instructions
        self.registers = {register.name: register for register in reversed(function.registers)}

    @lazy
    def graph(self) -> FlowGraph:
        return FlowGraph(self._instructions[self._pcs.start : self._pcs.stop], self._pcs.start)

    @lazy
    def writers(self) -> dict[Register, list[int]]:
        found = defaultdict(list)
        for pc in self._pcs:
            for register in self._instructions[pc].writes:
                found[register].append(pc)
        return found


class Itinerary:
    """The stays of one variable, whose scope is the instructions of `scope`."""

    def __init__(self, flow: FunctionFlow, stays: Sequence[Stay], scope: range) -> None:
        self._flow, self._stays, self._scope = flow, stays, scope

    def at(self, pc: int) -> frozenset[Location]:
        """Just before an instruction. If there are several, it depends on the way that a lane came."""
        graph = self._flow.graph
        block = graph.block_of(pc)
        events = (each for each in self._events[block] if (each.pc, each.is_after) <= (pc, False))
        found = _after(events, self._on_entry.get(block, frozenset([Gap.NOT_LIVE])))
        # If it is assigned on only some ways here and is read later, all of them leave it in one register.
        (only, *others) = found - {Gap.NOT_YET_WRITTEN} or found
        if not others and isinstance(only, Register) and (graph.live_in[block] >> graph.register_bits[only]) & 1:
            return frozenset([only])
        return found

    @lazy
    def _events(self) -> dict[int, list[_Event]]:
        """By block, in order."""
        flow, starts = self._flow, {stay.pcs.start for stay in self._stays}
        first, end = flow.graph.blocks[0].start, flow.graph.blocks[-1].stop
        events = [_Event(pcs.stop, False, Gap.NOT_LIVE) for pcs, _ in self._stays if pcs.stop not in starts]
        # A register that is its place from the function's very start holds nothing until it is written.
        events += [
            _Event(pcs.start, False, location)
            for pcs, location in self._stays
            if pcs.start != first or not isinstance(location, Register)
        ]
        for register in {location for _, location in self._stays if isinstance(location, Register)}:
            for pc in flow.writers[register]:
                # Neighbouring ranges in one register are merged, so a write may be all that shows an assignment.
                is_ours = any(pc + 1 in pcs and location is register for pcs, location in self._stays)
                events.append(_Event(pc, True, register, is_clobber=not is_ours))
        # Each round of a loop declares its variables anew.
        if all(each.pc in self._scope or each.is_clobber or each.location is Gap.NOT_LIVE for each in events):
            events += [_Event(each.start, False, Gap.NOT_YET_WRITTEN) for each in self._blocks_outside()]
        by_block = defaultdict(list)
        for event in sorted(events, key=lambda each: (each.pc, each.is_after)):
            if event.pc < end:
                by_block[flow.graph.block_of(event.pc)].append(event)
        return by_block

    def _blocks_outside(self) -> list[range]:
        return [each for each in self._flow.graph.blocks if each.start not in self._scope]

    @lazy
    def _on_entry(self) -> dict[int, frozenset[Location]]:
        """For each block that can be reached."""
        entries: dict[int, frozenset[Location]] = {0: frozenset([Gap.NOT_YET_WRITTEN])}
        pending = [0]
        while pending:
            block = pending.pop()
            leaving = _after(self._events[block], entries[block])
            for successor in self._flow.graph.successors[block]:
                if not leaving <= (known := entries.get(successor, frozenset())):
                    entries[successor] = known | leaving
                    pending.append(successor)
        return entries


def _after(events: Iterable[_Event], locations: frozenset[Location]) -> frozenset[Location]:
    for event in events:
        if not event.is_clobber:
            locations = frozenset([event.location])
        elif event.location in locations:
            locations = (locations - {event.location}) | {Gap.NOT_LIVE}
    return locations
