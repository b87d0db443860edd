"""What becomes of a finding: it is raised, kept for the end, made a warning, or dropped.

Native code calls the `*_wording.py` files through `reports.py`, and they `submit` what they have worded.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from ptxemu import jit
from ptxemu.base.errors import FaultKind, KernelFault, caution_of
from ptxemu.jit import Host
from ptxemu.model.source_map import source_map
from ptxemu.model.state import WarpState
from ptxemu.observers.sanitizer.options import Checks
from ptxemu.observers.sanitizer.state import Common
from ptxemu.runtime import faults
from ptxemu.runtime.advice import Hint
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.locations import set_other, site_of

_MOST_FAULTS = 1000


class Findings:
    """A read of unwritten memory is *in doubt* until its block's next barrier or its end.

    The write may just be late, in a warp that has not had its turn. Then the real fault is a race, and is found when
    the write comes.
    """

    def __init__(self, execution: Execution, checks: Checks, common: Host[Common]) -> None:
        self._checks, self._common = checks, common
        self._faults, self._warnings = execution.deferred_faults, execution.warnings
        self._program, lines = execution.program, source_map(execution.program)
        # To ignore a line of source code is to ignore all that it calls, whether or not that was inlined.
        of_source = (each for each in checks.ignore_lines if not self._program.lines_named(each))
        self._ignored_calls = lines.with_callees(pc for each in of_source for pc in lines.pcs_named(each))
        self._ignored = self._ignored_calls.union(*map(lines.pcs_named, checks.ignore_lines))
        self._in_doubt: dict[KernelFault, Hashable] = {}  # with the site that read the memory
        self._seen: set[tuple[object, ...]] = set()

    def warn(self, fault: KernelFault, stack: Sequence[int], other_pc: int | None) -> None:
        """Each mend is suggested once for a line of the source, however often a compiler has repeated that."""
        line = fault.source.site[0] if fault.source else self._program.line_at(stack[0])
        if self._is_news(fault, stack, other_pc, (fault.hint, line)):
            self._warnings.append(caution_of(fault))

    def add(self, fault: KernelFault, stack: Sequence[int], other_pc: int | None, *, in_doubt: bool) -> None:
        """Faults of one kind on the same lines, reached by the same calls, count as one."""
        checks, here = self._checks, site_of(self._program, stack[:1])
        other = None if other_pc is None else site_of(self._program, [other_pc])
        # Only this side's calls are known, so the same pair seen from its other side would look like a new one.
        if here != other and (fault.kind, other, here) in self._seen:
            return
        if not self._is_news(fault, stack, other_pc, (fault.kind, frozenset({site_of(self._program, stack), other}))):
            return
        self._seen.add((fault.kind, here, other))
        if fault.kind in ("race", "async-hazard"):
            explained = [each for each, read_at in self._in_doubt.items() if read_at in (here, other)]
            self._faults[:] = [each for each in self._faults if each not in explained]
        self._faults.append(fault)
        if in_doubt:
            self._in_doubt[fault] = other
            self._common.in_doubt = True
        elif self._faults[0] not in self._in_doubt and (not checks.keep_going or len(self._faults) >= _MOST_FAULTS):
            self.settle()

    def settle(self) -> None:
        self._in_doubt, self._common.in_doubt = {}, False
        if len(self._faults) >= (_MOST_FAULTS if self._checks.keep_going else 1):
            self.finish()
            first, *others = self._faults
            first.others = tuple(others)
            self._faults.clear()
            raise first

    def finish(self) -> None:
        if not self._checks.keep_going:
            del self._faults[1:]

    def _is_news(
        self, fault: KernelFault, stack: Sequence[int], other_pc: int | None, identity: tuple[object, ...]
    ) -> bool:
        is_ignored = stack[0] in self._ignored or other_pc in self._ignored or not self._ignored_calls.isdisjoint(stack)
        if fault.kind not in self._checks.kinds or is_ignored or identity in self._seen:
            return False
        self._seen.add(identity)
        return True


def submit(
    execution: Execution,
    warp: Host[WarpState],
    lanes: int,
    kind: FaultKind,
    message: str,
    notes: Sequence[str] = (),
    hint: Hint = None,
    *,
    pc: int | None = None,
    other_pc: int | None = None,
    warning: bool = False,
    in_doubt: bool = False,
    is_global: bool = False,
) -> None:
    """The finding is at the warp's current instruction, unless `pc` says otherwise."""
    if kind in ("race", "async-hazard") and not is_global and source_map(execution.program).is_managed:
        if warning:
            return  # It does no harm, and the user could do nothing about it.
        warning, hint = True, "only the compiler can mend this: report it, or try other options or another release"
    stack = faults.call_stack(warp.pc, warp.frame) if pc is None else [pc]
    fault = faults.make_fault(execution, warp, lanes, kind, message, notes=notes, hint=hint, stack=stack)
    program, findings = execution.program, execution.attached(Findings)
    if other_pc is not None:
        set_other(fault, program, other_pc)
    stack = faults.written_calls(program, stack)
    if warning:
        findings.warn(fault, stack, other_pc)
    else:
        findings.add(fault, stack, other_pc, in_doubt=in_doubt and execution.runs_to_end)


@jit.callback
def settle(execution: Execution) -> None:
    execution.attached(Findings).settle()
