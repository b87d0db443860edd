"""What becomes of a finding, and the words that all rules share."""

from __future__ import annotations

import os
from collections.abc import Collection, Hashable, Sequence

from ptxemu.base.demangling import plain_name
from ptxemu.base.errors import FaultKind, KernelFault, located
from ptxemu.base.places import SourceLine
from ptxemu.host.core.origin import CallSite
from ptxemu.host.core.process import Process
from ptxemu.host.core.streams import Context
from ptxemu.host.status import Status
from ptxemu.host.tools.call_stacks import CallStacks
from ptxemu.host.tools.sanitizer.history import Party
from ptxemu.host.tools.sanitizer.order import Moment
from ptxemu.model.program import Program
from ptxemu.model.source_map import source_map
from ptxemu.model.spaces import SLOT_BITS
from ptxemu.observers.contacts import Contact
from ptxemu.observers.sanitizer.options import KINDS, Checks


class HostFindings:
    def __init__(self, process: Process, kinds: Collection[str], ignore_lines: Collection[int | str]) -> None:
        self._process, self.kinds, self._ignore_lines = process, kinds, ignore_lines
        self.stacks = CallStacks(process.client)
        self.has_stopped_program = False
        self._seen: set[Hashable] = set()
        self._checks: dict[Program, Checks] = {}

    def is_wanted(self, kind: FaultKind, *culprits: CallSite | Party, detail: Hashable = None) -> bool:
        """Whether to report it. One kind at the same places counts once."""
        identity = kind, detail, frozenset(map(self._identity, culprits))
        if kind not in self.kinds or identity in self._seen:
            return False
        self._seen.add(identity)
        return not (self._ignore_lines and any(map(self._is_ignored, culprits)))

    def report(self, fault: KernelFault, context: Context | None = None) -> None:
        """As a kernel's fault does, it ruins the context, unless the user wants to keep going."""
        self._process.reporter.fail(fault)
        if context and self._process.settings.faults_are_sticky:
            context.ruin, self.has_stopped_program = context.ruin or Status.LAUNCH_FAILED, True

    def checks_for(self, program: Program) -> Checks:
        """Those of the kernels' own sanitizer, which knows only lines of PTX."""
        if program not in self._checks:
            lines = [*self._ignore_lines]
            lines += [program.line_at(pc).key for each in lines for pc in source_map(program).pcs_named(each)]
            kinds, keep_going = (
                [each for each in KINDS if each in self.kinds],
                not self._process.settings.faults_are_sticky,
            )
            self._checks[program] = Checks(kinds=kinds, ignore_lines=set(lines), keep_going=keep_going)
        return self._checks[program]

    def fault_at(self, party: Party, kind: FaultKind, message: str, notes: Sequence[str], hint: str) -> KernelFault:
        """It shows the party's instruction, if that is a kernel."""
        if not (program := party.moment.program):
            return KernelFault(kind, message, notes=[*notes], hint=hint)
        instruction, source = program.instructions[party.pc], program.source_at(party.pc)
        if place := source_map(program).place_at(party.pc):
            notes = [f"compiled from {place.quoted}", *notes]
        return located(KernelFault(kind, message, instruction.at, notes=notes, hint=hint), source)

    def call(self, site: CallSite, kernel: str | None = None) -> str:
        return f"`{site.spelling}`{self.stacks.place_of(site, kernel)}"

    def operation(self, moment: Moment) -> str:
        stream = moment.stream
        where = "the default stream" if stream.is_legacy else f"stream {self._process.handles.number(stream):#x}"
        where = "" if "Graph" in moment.site.function else f", in {where}"
        if not moment.program:
            return f"{self.call(moment.site)}{where}"
        symbol = moment.program.functions[0].name
        return f"kernel `{plain_name(symbol)}`, launched by {self.call(moment.site, symbol)}{where}"

    def other_side(self, party: Party) -> str:
        text = f"the {noun_for(party.contact)} is by {self.operation(party.moment)}"
        if not (program := party.moment.program):
            return text
        instruction, source = program.instructions[party.pc], program.source_at(party.pc)
        place = source_map(program).place_at(party.pc)
        quoted = [source.line(instruction.at.line).strip(), *([f"compiled from {place.quoted}"] if place else [])]
        return "\n".join([f"{text}, on {program.spell_line(party.pc)}:", *quoted])

    def byte_at(self, address: int) -> str:
        memory, (slot, offset) = self._process.memory, divmod(address, 1 << SLOT_BITS)
        if (buffer := memory.find(address)) and buffer.site:
            place = f"the {buffer.size}-byte buffer from {self.call(buffer.site)}"
            return f"offset {buffer.offset_of(address)} of {place}"
        allocation = memory.device.slots.find(slot)
        name = allocation.name if allocation else memory.device.slots.epitaph(slot)
        return f"offset {offset} of {name}" if name else f"address {address:#x}"

    def _identity(self, culprit: CallSite | Party) -> Hashable:
        if isinstance(culprit, CallSite):
            return culprit.function, self.stacks.of(culprit)
        program = culprit.moment.program
        if not program:
            return self._identity(culprit.moment.site)
        place = source_map(program).place_at(culprit.pc)
        return program, place.site if place else program.line_at(culprit.pc)

    def _is_ignored(self, culprit: CallSite | Party) -> bool:
        if isinstance(culprit, CallSite):
            return self._names(self.stacks.place_of(culprit).line)
        if not (program := culprit.moment.program):
            return self._is_ignored(culprit.moment.site)
        lines = [line for each in self.checks_for(program).ignore_lines for line in program.lines_named(each)]
        return program.line_at(culprit.pc) in lines or self.ignores_launch(culprit.moment)

    def ignores_launch(self, moment: Moment) -> bool:
        kernel = moment.program.functions[0].name if moment.program else None
        return bool(self._ignore_lines) and self._names(self.stacks.place_of(moment.site, kernel).line)

    def _names(self, line: SourceLine | None) -> bool:
        """Whether the user asked to ignore this line of CUDA or of the host's code."""
        given = {os.path.basename(each) for each in self._ignore_lines if isinstance(each, str)}
        return line is not None and f"{os.path.basename(line.file)}:{line.line}" in given


def noun_for(contact: Contact) -> str:
    return "write" if Contact.WRITES in contact else "read"
