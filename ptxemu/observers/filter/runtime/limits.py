"""The variable that each address must stay in, as tables by pc. They come from the exact sanitizer's own analysis."""

from __future__ import annotations

import ctypes

from ptxemu.jit import U32, Host
from ptxemu.model.program import Flow, Program
from ptxemu.model.spaces import Space
from ptxemu.observers.filter.state import SiteLimits
from ptxemu.observers.sanitizer.runtime.provenance import (
    Provenance,
    RootedPointer,
    TracedFunction,
    VariablePointer,
    traces,
)


class LimitTables:
    """Each frame points to one: a function has a table for each set of variables that it is passed."""

    def __init__(self, program: Program, dynamic_shared_bytes: int) -> None:
        self._program, self.dynamic_shared_bytes = program, dynamic_shared_bytes
        self._tables: dict[TracedFunction, ctypes.Array[Host[SiteLimits]]] = {}
        self._plain = (SiteLimits.ctype * len(program.instructions))()
        self.plain = ctypes.addressof(self._plain)
        """For all functions, when nothing is known of their arguments."""
        for trace in program.derived(traces):
            self._fill(self.plain, trace)

    def _table_for(self, trace: TracedFunction) -> int:
        """The address at which it would have pc 0."""
        pcs, is_new = trace.function.pcs, trace not in self._tables
        if is_new:
            self._tables[trace] = (SiteLimits.ctype * len(pcs))()
        address = ctypes.addressof(self._tables[trace]) - pcs.start * SiteLimits.SIZE
        if is_new:
            self._fill(address, trace)
        return address

    def _fill(self, address: int, trace: TracedFunction) -> None:
        shared_bytes = self._program.shared_bytes(self.dynamic_shared_bytes)
        SiteLimits.host(address + trace.function.pcs.start * SiteLimits.SIZE).result_bytes = trace.function.result_bytes
        for pc in trace.function.pcs:
            if (instruction := self._program.instructions[pc]).form.takes_warp:
                site, callee = SiteLimits.host(address + pc * SiteLimits.SIZE), trace.calls.get(pc)
                site.shared.size, site.const.size = shared_bytes, U32.highest
                site.exits = instruction.form.flow is Flow.EXIT and not instruction.guard
                site.callee = self._table_for(callee) if callee else self.plain
                self._narrow(site, trace.addressed.get(pc))

    def _narrow(self, site: Host[SiteLimits], source: Provenance) -> None:
        if isinstance(source, RootedPointer):
            site.shared.size = 0  # Only a register tells which variable, and fused code may not have kept that.
        elif isinstance(source, VariablePointer):
            variable = source.variable
            limits = {Space.LOCAL: site.local, Space.CONST: site.const}.get(variable.space, site.shared)
            limits.start = variable.offset
            limits.size = self.dynamic_shared_bytes if variable.size is None else variable.size
            site.is_local, site.depth = variable.space is Space.LOCAL, source.depth
