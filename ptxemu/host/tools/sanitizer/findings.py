"""What becomes of a finding, and the words that all rules share."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence

from ptxemu.base.demangling import plain_name
from ptxemu.base.errors import FaultKind, KernelFault
from ptxemu.base.forks import lazy
from ptxemu.base.places import SourceLine
from ptxemu.host.core.origin import CallSite
from ptxemu.host.core.process import Process
from ptxemu.host.core.streams import Context
from ptxemu.host.status import Status
from ptxemu.host.tools.call_stacks import CallStacks
from ptxemu.host.tools.sanitizer.history import Party
from ptxemu.host.tools.sanitizer.order import Moment
from ptxemu.model.source_map import source_map
from ptxemu.model.spaces import SLOT_BITS
from ptxemu.observers.contacts import Contact
from ptxemu.observers.sanitizer.options import NAMEABLE_KINDS, Checks
from ptxemu.runtime.locations import placed, quote, site_of


class HostFindings:
    def __init__(self, process: Process, kinds: Collection[str], ignore_lines: Collection[int | str]) -> None:
        self._process, self.kinds, self._ignore_lines = process, kinds, ignore_lines
        self.stacks = CallStacks(process.client)
        self.has_stopped_program = False
        self._seen: set[Hashable] = set()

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

    @lazy
    def checks(self) -> Checks:
        """Those of the kernels' own sanitizer."""
        kinds = [each for each in NAMEABLE_KINDS if each in self.kinds]
        keep_going = not self._process.settings.faults_are_sticky
        return Checks(kinds=kinds, ignore_lines=self._ignore_lines, keep_going=keep_going)

    def fault_at(self, party: Party, kind: FaultKind, message: str, notes: Sequence[str], hint: str) -> KernelFault:
        """It shows the party's instruction, if that is a kernel."""
        fault = KernelFault(kind, message, notes=notes, hint=hint)
        return placed(fault, party.moment.program, [party.pc]) if party.moment.program else fault

    def call(self, site: CallSite, kernel: str | None = None) -> str:
        return f"`{site.spelling}`{self.stacks.place_of(site, kernel)}"

    def operation(self, moment: Moment) -> str:
        stream = moment.stream
        where = "the default stream" if stream.is_legacy else f"stream {self._process.handles.number(stream):#x}"
        where = "" if moment.site.launches_a_graph else f", in {where}"
        if not moment.program:
            return f"{self.call(moment.site)}{where}"
        symbol = moment.program.functions[0].name
        return f"kernel `{plain_name(symbol)}`, launched by {self.call(moment.site, symbol)}{where}"

    def other_side(self, party: Party) -> str:
        text = f"the {noun_for(party.contact)} is by {self.operation(party.moment)}"
        return f"{text}, {quote(party.moment.program, party.pc)}" if party.moment.program else text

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
        return program, site_of(program, [culprit.pc])

    def _is_ignored(self, culprit: CallSite | Party) -> bool:
        if isinstance(culprit, CallSite):
            return self._names(self.stacks.place_of(culprit).line)
        if not (program := culprit.moment.program):
            return self._is_ignored(culprit.moment.site)
        is_named = any(culprit.pc in source_map(program).pcs_named(each) for each in self._ignore_lines)
        return is_named or self.ignores_launch(culprit.moment)

    def ignores_launch(self, moment: Moment) -> bool:
        kernel = moment.program.functions[0].name if moment.program else None
        return bool(self._ignore_lines) and self._names(self.stacks.place_of(moment.site, kernel).line)

    def _names(self, line: SourceLine | None) -> bool:
        """Whether the user asked to ignore this line of CUDA or of the host's code."""
        given = (each.rpartition(":") for each in self._ignore_lines if isinstance(each, str))
        return line is not None and any(line.line == int(number) and line.is_in(file) for file, _, number in given)


def noun_for(contact: Contact) -> str:
    return "write" if Contact.WRITES in contact else "read"
