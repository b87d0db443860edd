"""What the assembler makes of a module."""

from dataclasses import dataclass

from ptxemu.assembler.symbols import FunctionSymbol, VariableSymbol
from ptxemu.assembler.targets import Target
from ptxemu.base.errors import UnsupportedError
from ptxemu.base.source import Source
from ptxemu.model.spaces import Space


@dataclass(frozen=True, eq=False)
class Assembly:
    """Functions and variables, which have no addresses yet. Linking changes nothing in it.

    `unsupported` is what keeps every one of its kernels from running.
    """

    source: Source
    target: Target
    functions: tuple[FunctionSymbol, ...]
    variables: tuple[VariableSymbol, ...]
    unsupported: UnsupportedError | None = None

    @property
    def kernels(self) -> list[FunctionSymbol]:
        return [function for function in self.functions if function.is_kernel and function.body]

    def variables_in(self, space: Space) -> list[VariableSymbol]:
        return [variable for variable in self.variables if variable.space is space]
