"""What becomes of a finding: it is raised, kept for the end, made a warning, or dropped."""

from __future__ import annotations

from ptxemu import jit
from ptxemu.base.errors import KernelFault
from ptxemu.base.places import SourceLine
from ptxemu.jit import Host
from ptxemu.model.program import PtxLine
from ptxemu.observers.sanitizer.options import Checks
from ptxemu.observers.sanitizer.state import Common
from ptxemu.runtime.execution import Execution

_MOST_FAULTS = 1000


class Findings:
    """A read of unwritten memory is *in doubt* until its block's next barrier or its end.

    The write may just be late, in a warp that has not had its turn. Then the real fault is a race, and is found when
    the write comes.
    """

    def __init__(self, execution: Execution, checks: Checks, common: Host[Common]) -> None:
        self._checks, self._common = checks, common
        self._faults, self._warnings = execution.deferred_faults, execution.warnings
        self._ignored = {line for each in checks.ignore_lines for line in execution.program.lines_named(each)}
        self._in_doubt: dict[KernelFault, PtxLine | None] = {}  # with the line that read the memory
        self._seen: set[tuple[object, ...]] = set()

    def warn(self, fault: KernelFault, line: PtxLine, other: PtxLine | None, origin: SourceLine | None) -> None:
        """Each mend is suggested once for a line of the source, however often a compiler has repeated that."""
        if self._is_news(fault, frozenset({line, other}), (fault.hint, origin or line)):
            self._warnings.append(str(fault).replace(f"fault[{fault.kind}]", "warning", 1))

    def add(self, fault: KernelFault, line: PtxLine, other: PtxLine | None, *, in_doubt: bool) -> None:
        """Faults of one kind on the same lines count as one."""
        checks, lines = self._checks, frozenset({line, other})
        if not self._is_news(fault, lines, (fault.kind, lines)):
            return
        if fault.kind in ("race", "async-hazard"):
            explained = [each for each, read_on in self._in_doubt.items() if read_on in lines]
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

    def _is_news(self, fault: KernelFault, lines: frozenset[PtxLine | None], identity: tuple[object, ...]) -> bool:
        if fault.kind not in self._checks.kinds or not lines.isdisjoint(self._ignored) or identity in self._seen:
            return False
        self._seen.add(identity)
        return True


@jit.callback
def settle(execution: Execution) -> None:
    execution.attached(Findings).settle()
