"""Where an assembly's functions and its `.global` and `.const` variables lie."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import count

from ptxemu.assembler.assembly import Assembly
from ptxemu.assembler.symbols import FunctionSymbol, VariableSymbol
from ptxemu.jit import round_up
from ptxemu.model.spaces import FIRST_GLOBAL_SLOT, SLOT_BITS, Space, function_address


class Placement:
    """Each global variable takes the next of `slots`, and each function the next of `numbers`.

    Constants lie end to end in the module's own window, which is `const_bytes` long.
    """

    def __init__(self, assembly: Assembly, slots: Iterable[int], numbers: Iterable[int]) -> None:
        self._indices = dict(zip(assembly.functions, numbers, strict=False))
        pairs = zip(assembly.variables_in(Space.GLOBAL), slots, strict=False)
        self._addresses = {variable: slot << SLOT_BITS for variable, slot in pairs}
        self.const_bytes = 0
        for variable in assembly.variables_in(Space.CONST):
            self._addresses[variable] = round_up(self.const_bytes, variable.alignment)
            self.const_bytes = self._addresses[variable] + variable.size

    @classmethod
    def alone(cls, assembly: Assembly) -> Placement:
        """As if no other module were loaded."""
        return cls(assembly, count(FIRST_GLOBAL_SLOT), count())

    def index(self, function: FunctionSymbol) -> int:
        return self._indices[function]

    def address(self, symbol: VariableSymbol | FunctionSymbol) -> int:
        """In the symbol's own space."""
        if isinstance(symbol, FunctionSymbol):
            return function_address(self._indices[symbol])
        return self._addresses[symbol]
