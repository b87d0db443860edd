"""A kernel as the rest of ptxemu knows it. `Kernel` is its public face."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from ptxemu.assembler import linker
from ptxemu.assembler.modules import ModuleAssembler
from ptxemu.assembler.symbols import FunctionSymbol
from ptxemu.base.source import KernelNames
from ptxemu.engine.loaded import Loaded
from ptxemu.launch.arguments import Parameter
from ptxemu.launch.storage import Storage
from ptxemu.model.chips import Chip
from ptxemu.model.program import Program

if TYPE_CHECKING:
    from ptxemu.launch.module import Module


class Executable:
    """`entry` has the names that its author used, if it was compiled from another language."""

    def __init__(self, module: Module, function: FunctionSymbol, entry: KernelNames | None) -> None:
        self.module, self.function = module, function
        self.name = entry.name if entry else function.name
        self._written_names = entry.parameters if entry else ()
        self._loaded: dict[tuple[Chip, bool], Loaded] = {}

    @property
    def assembly(self) -> ModuleAssembler:
        return self.module._assembled

    @property
    def storage(self) -> Storage:
        return self.module._storage

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        declared = self.function.prototype.parameters
        names = self._written_names if len(self._written_names) == len(declared) else [""] * len(declared)
        return tuple(
            Parameter(name or each.name, each.type.name, each.size, each.alignment, each.address)
            for name, each in zip(names, declared, strict=True)
        )

    def link(self, *, fmad: bool = False) -> Program:
        """Its warp program. This is where a kernel that can reach an unsupported instruction is refused."""
        return self._contracted_program if fmad else self._program

    def loaded(self, chip: Chip, *, fmad: bool) -> Loaded:
        if (chip, fmad) not in self._loaded:
            self._loaded.setdefault((chip, fmad), Loaded(self.link(fmad=fmad).on(chip)))
        return self._loaded[chip, fmad]

    def compiled_for(self, chip: Chip) -> Executable:
        """Itself, unless it came from a language that is compiled anew for each chip."""
        module = self.module._for_architecture(chip.architecture)
        return self if module is self.module else module.kernel(self.name)._executable

    @cached_property
    def _program(self) -> Program:
        return linker.link(self.assembly, self.function)

    @cached_property
    def _contracted_program(self) -> Program:
        return linker.link(self.assembly, self.function, fmad=True)
