"""Tables for native code, by pc, of what can be told from the program's text."""

import ctypes
from collections.abc import Sequence

from ptxemu.jit import Host
from ptxemu.model.program import NamedVariable, Placed, Program
from ptxemu.model.spaces import Space
from ptxemu.observers.sanitizer.runtime import facts, provenance
from ptxemu.observers.sanitizer.site_records import Bounds, Site
from ptxemu.observers.sanitizer.state import Common


class Sites:
    """A `Site` for each instruction, and `Bounds` for each instruction of each trace."""

    def __init__(self, program: Program, dynamic_shared_bytes: int) -> None:
        instructions, self._dynamic_shared_bytes = program.instructions, dynamic_shared_bytes
        self.records = (Site.ctype * len(instructions)).from_buffer_copy(program.derived(facts.of_sites))
        self.variables: list[NamedVariable] = []
        self._tables: dict[provenance.TracedFunction, ctypes.Array[Host[Bounds]]] = {}
        for trace in program.derived(provenance.traces):
            self.records[trace.function.pcs.start].bounds = self._bounds(trace)
            self.records[trace.function.pcs.start].result_bytes = trace.function.result_bytes

    def describe_shared(self, common: Host[Common], variables: Sequence[Placed]) -> None:
        """For the addresses whose variable is known only as they are used."""
        self._shared = (Bounds.ctype * len(variables))()
        for bounds, each in zip(self._shared, variables, strict=True):
            variable = NamedVariable(Space.SHARED, each.name, each.offset, each.size)
            self._describe(bounds, provenance.VariablePointer(variable))
        common.shared_variables, common.shared_variable_count = ctypes.addressof(self._shared), len(variables)

    def _bounds(self, trace: provenance.TracedFunction) -> int:
        """The address at which the table would have pc 0."""
        pcs = trace.function.pcs
        if trace not in self._tables:
            table = self._tables[trace] = (Bounds.ctype * len(pcs))()
            for pc, source in trace.addressed.items():
                if isinstance(source, provenance.VariablePointer):
                    self._describe(table[pc - pcs.start], source)
                elif isinstance(source, provenance.RootedPointer):
                    bounds, root = table[pc - pcs.start], source.root
                    bounds.known, bounds.is_loaded = True, source.is_loaded
                    bounds.root, bounds.root_size = root.offset, root.type.size
            for pc, callee in trace.calls.items():
                table[pc - pcs.start].callee = self._bounds(callee) if callee else 0
        return ctypes.addressof(self._tables[trace]) - pcs.start * Bounds.SIZE

    def _describe(self, bounds: Host[Bounds], pointer: provenance.VariablePointer) -> None:
        variable = pointer.variable
        bounds.known, bounds.is_local, bounds.depth = True, variable.space is Space.LOCAL, pointer.depth
        bounds.start, bounds.is_constant = variable.offset, variable.space is Space.CONST
        bounds.size = self._dynamic_shared_bytes if variable.size is None else variable.size
        bounds.variable = len(self.variables)
        self.variables.append(variable)
