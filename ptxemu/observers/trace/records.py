"""Turns the native buffer's items into records, which are the objects of a JSON Lines trace."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from ptxemu.isa.types import PtxType
from ptxemu.jit import Host
from ptxemu.model import mbarrier_bits
from ptxemu.model.conduct import Act
from ptxemu.model.program import Flow, Instruction, Program, Register
from ptxemu.model.state import ALL_LANES, WARP_SIZE, Join
from ptxemu.observers.listing import Listing
from ptxemu.observers.registers import RegisterTypes, lane_values
from ptxemu.observers.trace.items import QUEUES, SAME_JOINS, SPACES, USES, AccessItem, StepItem
from ptxemu.observers.trace.request import Filter
from ptxemu.observers.values import as_list

Record = dict[str, Any]


class TypedRecord(NamedTuple):
    """A record, and which of its registers are plain bits: text shows those in hexadecimal."""

    record: Record
    bits: frozenset[str]


class _Results(NamedTuple):
    """Consecutive results of one type. They are converted together, since a call to NumPy costs more than its work."""

    registers: list[Register]
    type: PtxType
    size: int


class _Site(NamedTuple):
    """What all the records of one pc have in common."""

    place: Record
    text: str
    source: str | None
    is_conditional_branch: bool
    is_asynchronous: bool
    results: list[_Results]
    bits: frozenset[str]


class Decoder:
    def __init__(self, program: Program, wanted: Filter) -> None:
        self._program, self._wanted = program, wanted
        self._listing, self._types = Listing(program), RegisterTypes(program)
        self._site = functools.cache(self._describe)
        self._accesses: list[Record] = []
        self._accessing_step = 0
        # By the address of each resident warp: the block that it last ran for, and its divergence stack.
        self._stacks: dict[int, tuple[list[int], list[tuple[int, int]]]] = {}

    def results_of(self, instruction: Instruction) -> dict[Register, PtxType]:
        # The accumulators of a `wgmma` change when it lands, which may be during another warp's step.
        written = {} if Act.ASYNC in instruction.form.acts else self._types.written_by(instruction)
        return {register: type for register, type in written.items() if self._wanted.shows(register)}

    def decode(self, items: memoryview) -> Iterator[TypedRecord]:
        at = 0
        while at < len(items):
            item = StepItem.ctype.from_buffer(items, at)
            if item.is_access:
                self._note_access(AccessItem.ctype.from_buffer(items, at))
                at += AccessItem.SIZE
                continue
            if item.kept:
                yield self._entry(item, items, at + StepItem.SIZE)
            else:
                self._stack_changes(item, items, at + StepItem.SIZE)
            at += item.size

    def unfinished(self, item: Host[StepItem]) -> TypedRecord:
        """The step that the launch ended in."""
        site = self._site(item.pc)
        return TypedRecord(self._head(item, site) | {"unfinished": True} | _source(site), site.bits)

    def _entry(self, item: Host[StepItem], items: memoryview, at: int) -> TypedRecord:
        site = self._site(item.pc)
        record, shown, registers = self._head(item, site), item.mask & self._wanted.lanes, {}
        for written, type, size in site.results:
            values = as_list(lane_values(items[at : at + size], written[0], type))
            for index, register in enumerate(written):
                registers[register.name] = _only(shown, values[index * WARP_SIZE : (index + 1) * WARP_SIZE])
            at += size
        if shown and registers:
            record["registers"] = registers
        if item.number == self._accessing_step:
            record["memory"] = self._accesses
        if site.is_asynchronous:
            record |= _asynchronous_state(item)
        if item.join_depth != SAME_JOINS:
            record |= self._stack_changes(item, items, at)
        return TypedRecord(record | _source(site) if site.source else record, site.bits)

    def _head(self, item: Host[StepItem], site: _Site) -> Record:
        record = {
            "step": item.number,
            "block": item.block[:],
            "warp": item.warp,
            **site.place,
            "instruction": site.text,
            "mask": item.mask,
        }
        if site.is_conditional_branch:
            record["taken"] = item.guarded
        elif item.active != item.mask:
            record["active"] = item.active
        return record

    def _note_access(self, item: Host[AccessItem]) -> None:
        if item.number != self._accessing_step:
            self._accesses, self._accessing_step = [], item.number
        addresses = _only(item.mask & self._wanted.lanes, item.addresses[:])
        access = {"space": SPACES[item.space].value, "use": USES[item.use].value, "bytes": item.width}
        access["addresses"] = addresses
        if item.wavefronts:
            access["wavefronts"], access["ideal_wavefronts"] = item.wavefronts, item.ideal_wavefronts
        if item.sectors:
            access["sectors"], access["ideal_sectors"] = item.sectors, item.ideal_sectors
        self._accesses.append(access)

    def _stack_changes(self, item: Host[StepItem], items: memoryview, at: int) -> Record:
        block, old = self._stacks.get(item.warp_state, (None, []))
        old = old if block == item.block[:] else []
        kept, pushed = [], []
        for join in (Join.ctype * item.join_depth).from_buffer(items, at):
            # Entries stay in order, and one that loses lanes is still the same entry.
            same = next((each for each in old if each[0] == join.pc and not join.lanes & ~each[1]), None)
            if same:
                old.remove(same)
                kept.append(same)
            else:
                pushed.append((join.pc, join.lanes))
        self._stacks[item.warp_state] = item.block[:], kept + pushed
        changes = {"pops": old[::-1], "pushes": pushed}
        return {
            name: [{**self._place(pc), "mask": lanes} for pc, lanes in joins]
            for name, joins in changes.items()
            if joins
        }

    def _place(self, pc: int) -> Record:
        number, file = self._program.line_at(pc)
        return {"line": number} if file is None else {"line": number, "file": file}

    def _describe(self, pc: int) -> _Site:
        instruction = self._program.instructions[pc]
        results = self.results_of(instruction)
        return _Site(
            self._place(pc),
            self._listing.instruction(pc),
            self._listing.origin(pc),
            instruction.form.flow is Flow.BRANCH and instruction.guard is not None,
            bool(instruction.form.acts & (Act.ASYNC | Act.TRACKS)),
            list(_grouped(results)),
            frozenset(register.name for register, type in results.items() if type.kind == "b"),
        )


def _grouped(results: dict[Register, PtxType]) -> Iterator[_Results]:
    for type, group in itertools.groupby(results, results.__getitem__):
        registers = list(group)
        yield _Results(registers, type, sum(each.frame_bytes for each in registers))


def _asynchronous_state(item: Host[StepItem]) -> Record:
    state, barrier = {}, mbarrier_bits.unpack(item.mbarrier_bits)
    if item.mbarrier and barrier.is_valid:
        state["mbarrier"] = {"parity": barrier.parity, "pending": barrier.pending, "bytes": barrier.outstanding}
    if in_flight := {name: count for name, count in zip(QUEUES, item.in_flight, strict=True) if count}:
        state["in_flight"] = in_flight
    return state


def _source(site: _Site) -> Record:
    return {"source": site.source} if site.source else {}


def _only(lanes: int, values: list[Any]) -> list[Any]:
    if lanes == ALL_LANES:
        return values
    return [value if (lanes >> lane) & 1 else None for lane, value in enumerate(values)]
