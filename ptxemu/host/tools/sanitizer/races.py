"""Two operations race if they share a byte, one of them writes it, and neither comes before the other.

Two strong accesses do not race. And kernels can order themselves: one that reads a flag strongly follows the one that
released it.
"""

from collections.abc import Iterator

from ptxemu.host.core.streams import NON_BLOCKING
from ptxemu.host.tools.sanitizer.findings import HostFindings, noun_for
from ptxemu.host.tools.sanitizer.history import AccessHistory, Clash, Party, Touched
from ptxemu.host.tools.sanitizer.order import Moment, joined
from ptxemu.observers.contacts import Contact, Habit


def check(moment: Moment, touched: Touched, history: AccessHistory, findings: HostFindings) -> None:
    """For an operation that has just ended."""
    partners = _follow_signals(moment, touched, history)
    for contact, (address, other, pc) in _clashes(moment, touched, history):
        party = Party(moment, contact, pc)
        if Contact.STRONG in (contact & other.contact) or other.moment in partners:
            continue
        is_early = other.moment.is_in(moment.clock)
        # Unless a grid lets the next one start sooner, its reads are over by then. Its writes may not yet show.
        if is_early and Contact.WRITES not in other.contact and Habit.ADMITS not in other.moment.habits:
            continue
        if findings.is_wanted("race", party, other):
            _report(party, other, address, findings, is_early=is_early)
            if moment.stream.context.ruin:
                return


def _clashes(moment: Moment, touched: Touched, history: AccessHistory) -> Iterator[tuple[Contact, Clash]]:
    for (slot, contact), runs in touched.items():
        clock = (moment.early_clock or {}) if Contact.EARLY in contact else moment.clock
        for trail in history.trails_in(slot):
            if Contact.WRITES in (contact | trail.contact) and (clash := trail.clash(clock, runs)):
                yield contact, clash


def _follow_signals(moment: Moment, touched: Touched, history: AccessHistory) -> set[Moment]:
    """Returns the kernels that it has told of something, which may have ended first."""
    listeners: set[Moment] = set()
    if not moment.habits & (Habit.LISTENS | Habit.RELEASES):
        return listeners
    strong = {(slot, contact): runs for (slot, contact), runs in touched.items() if Contact.STRONG in contact}
    for contact, (_, other, _) in _clashes(moment, strong, history):
        if Contact.STRONG not in other.contact:
            continue
        if _signals(other.moment, other.contact) and Habit.LISTENS in moment.habits:
            moment.clock = joined([moment.clock, other.moment.clock])
            if moment.early_clock is not None:
                moment.early_clock = joined([moment.early_clock, other.moment.clock])
        elif _signals(moment, contact) and Habit.LISTENS in other.moment.habits:
            listeners.add(other.moment)
    return listeners


def _signals(moment: Moment, contact: Contact) -> bool:
    return Contact.WRITES in contact and Habit.RELEASES in moment.habits


def _report(party: Party, other: Party, address: int, findings: HostFindings, *, is_early: bool) -> None:
    moment, streams = party.moment, (party.moment.stream, other.moment.stream)
    where = "in another stream"
    hint = "record an event after the one, and `cudaStreamWaitEvent` for it before the other"
    if is_early:
        where = "of the grid that it depends on"
        hint = "call `cudaGridDependencySynchronize` (`griddepcontrol.wait`) first"
    elif moment.site is other.moment.site and moment.site.launches_a_graph:
        where, hint = "in another node of the graph", "make one node depend on the other"
    elif moment.site is other.moment.site:
        where = "in other work that the same kernel has led to"
        hint = "on the device, only a stream or an event orders launches, and each block has its own default stream"
    elif any(each.is_legacy for each in streams) and any(each.flags & NON_BLOCKING for each in streams):
        hint = f"the default stream and a non-blocking one do not wait for each other: {hint}"
    subject = "this" if moment.program else "a"
    message = f"{subject} {noun_for(party.contact)} of global memory races with a {noun_for(other.contact)} {where}"
    notes = [
        f"it is by {findings.operation(moment)}",
        f"both touch {findings.byte_at(address)}",
        findings.other_side(other).replace("the ", "the other ", 1),
    ]
    findings.report(findings.fault_at(party, "race", message, notes, hint), moment.stream.context)
