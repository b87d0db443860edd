"""What the assembler makes of a module."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ptxemu.assembler.symbols import FunctionSymbol, Linkable, VariableSymbol
from ptxemu.assembler.targets import Target
from ptxemu.base.errors import AssemblyError, UnsupportedError
from ptxemu.base.source import Source
from ptxemu.model.spaces import Space


class Unit(NamedTuple):
    """One file of an assembly. `names` are what its code means by each name outside its functions."""

    source: Source
    target: Target
    names: Mapping[str, Linkable]
    files: Mapping[int, str]


@dataclass(frozen=True, eq=False)
class Assembly:
    """Functions and variables, which have no addresses yet. Linking changes nothing in it.

    `unsupported` and `unresolved` each keep every one of its kernels from running.
    """

    source: Source
    target: Target
    functions: tuple[FunctionSymbol, ...]
    variables: tuple[VariableSymbol, ...]
    units: tuple[Unit, ...]
    unsupported: UnsupportedError | None = None
    unresolved: AssemblyError | None = None
    warnings: tuple[str, ...] = ()

    @property
    def symbols(self) -> list[Linkable]:
        return [*self.functions, *self.variables]

    @property
    def kernels(self) -> list[FunctionSymbol]:
        return [function for function in self.functions if function.is_kernel and function.body]

    def variables_in(self, space: Space) -> list[VariableSymbol]:
        return [variable for variable in self.variables if variable.space is space]
