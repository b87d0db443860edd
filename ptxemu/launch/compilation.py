"""A module and a kernel as the rest of ptxemu knows them. `Module` and `Kernel` are their public faces."""

from __future__ import annotations

from typing import Any

from ptxemu.assembler import linker
from ptxemu.assembler.assembly import Assembly
from ptxemu.assembler.placement import Placement
from ptxemu.assembler.symbols import FunctionSymbol
from ptxemu.assembler.units import assemble_whole
from ptxemu.base.data_model import as_on_linux
from ptxemu.base.demangling import kernel_names, signature_of
from ptxemu.base.errors import LaunchError, did_you_mean
from ptxemu.base.forks import LOCK, lazy
from ptxemu.base.garbage import collector_paused
from ptxemu.base.source import KernelNames, Source
from ptxemu.engine.loaded import Loaded
from ptxemu.jit import default_float_mode
from ptxemu.launch import pickling
from ptxemu.launch.arguments import Parameter
from ptxemu.launch.cpp_types import readable
from ptxemu.launch.overloads import find_signature
from ptxemu.launch.storage import Storage
from ptxemu.model.chips import Chip
from ptxemu.model.program import Program
from ptxemu.runtime.device import current_device


class Compilation:
    """An assembly, its variables and its kernels.

    A `.cu` file is compiled again for another chip or another instance of a template. Such a variant has a `parent`,
    whose variables it shares, since to the user they are one module.
    """

    @default_float_mode()
    def __init__(self, source: Source, parent: Compilation | None = None) -> None:
        with LOCK, collector_paused():
            self.assembly = assemble_whole(source)
        self.source, self.parent = source, parent
        self._device = current_device()
        entries = {entry.symbol: entry for entry in (*_entries_of(self.assembly), *source.entries)}
        self.by_symbol = {each.name: Executable(self, each, entries.get(each.name)) for each in self.assembly.kernels}
        self.executables = {each.name: each for each in self.by_symbol.values()}
        self._spellings = self.by_symbol | self.executables
        self._by_architecture: dict[int, Compilation] = {}

    @lazy
    def storage(self) -> Storage:
        parent = self.parent.storage if self.parent else None
        with LOCK:
            return Storage(self.assembly, parent.device if parent else self._device, parent)

    @property
    def placement(self) -> Placement:
        return self.storage.placement

    def executable(self, name: str | None) -> Executable:
        """The name may be left out if there is only one kernel."""
        if not name and len(self.executables) == 1:
            return next(iter(self.executables.values()))
        if name and name in self._spellings:
            return self._spellings[name]
        if name and (found := self.source.find_kernel(name)):
            source, symbol = found
            self._spellings[name] = self._variant(source).by_symbol[symbol]
            return self._spellings[name]
        if name and (meant := find_signature(name, map(signature_of, self.by_symbol))):
            return self.by_symbol[meant]
        if not self.executables:
            source = self.source
            hint = "a template needs its arguments, as in `scale<float>`" if source.original else None
            raise self.assembly.unsupported or LaunchError(f"{source.written.name} has no kernel", hint=hint)
        message = f"there is no kernel named `{name}`" if name else "there are several kernels, so name one"
        hint = did_you_mean(name, self.executables) if name else "use `kernel(NAME)`, or `--kernel NAME`"
        raise LaunchError(message, hint=hint, notes=[f"the kernels are {', '.join(self.executables)}"])

    def for_architecture(self, architecture: int) -> Compilation:
        if architecture not in self._by_architecture:
            self._by_architecture[architecture] = self._variant(self.source.for_architecture(architecture))
        return self._by_architecture[architecture]

    def _variant(self, source: Source) -> Compilation:
        return self if source is self.source else Compilation(source, self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Compilation, (self.source,), pickling.pack(self.storage)

    def __setstate__(self, luggage: pickling.Luggage) -> None:
        vars(self)["storage"] = pickling.unpack(self.assembly, luggage)


def _entries_of(assembly: Assembly) -> list[KernelNames]:
    """For PTX that was compiled elsewhere, the symbols are all that there is to go by."""
    if any(unit.source.is_embedded for unit in assembly.units):
        return []  # A program asks for its kernels by symbol.
    return [
        KernelNames(symbol, name, ()) for symbol, name in kernel_names(each.name for each in assembly.kernels).items()
    ]


class Executable:
    """`entry` has the names that its author used, if it was compiled from another language."""

    def __init__(self, compilation: Compilation, function: FunctionSymbol, entry: KernelNames | None) -> None:
        self.compilation, self.function = compilation, function
        self.name = entry.name if entry else function.name
        self._written_names = entry.parameters if entry else ()
        self._loaded: dict[tuple[Chip, bool], Loaded] = {}

    @property
    def assembly(self) -> Assembly:
        return self.compilation.assembly

    @property
    def storage(self) -> Storage:
        return self.compilation.storage

    @lazy
    def parameters(self) -> tuple[Parameter, ...]:
        declared = self.function.prototype.parameters
        names = self._written_names if len(self._written_names) == len(declared) else [""] * len(declared)
        source = self.assembly.units[self.function.unit].source
        types = [as_on_linux(each, source) for each in source.parameter_types(self.function.name)] if declared else []
        spellings = [*map(readable, types)] if len(types) == len(declared) else [""] * len(declared)
        return tuple(
            Parameter(name or each.name, each.type.name, each.size, each.alignment, each.address, spelling or None)
            for name, spelling, each in zip(names, spellings, declared, strict=True)
        )

    def link(self, *, fmad: bool = True) -> Program:
        """Its warp program. This is where a kernel that can reach an unsupported instruction is refused."""
        return self._contracted_program if fmad else self._program

    def loaded(self, chip: Chip, *, fmad: bool) -> Loaded:
        if (chip, fmad) not in self._loaded:
            self._loaded.setdefault((chip, fmad), Loaded(self.link(fmad=fmad).on(chip)))
        return self._loaded[chip, fmad]

    def compiled_for(self, chip: Chip) -> Executable:
        """Itself, unless it came from a language that is compiled anew for each chip."""
        compilation = self.compilation.for_architecture(chip.architecture)
        return self if compilation is self.compilation else compilation.executable(self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Compilation.executable, (self.compilation, self.name)

    @lazy
    def _program(self) -> Program:
        return linker.link(self.assembly, self.function, self.compilation.placement, fmad=False)

    @lazy
    def _contracted_program(self) -> Program:
        return linker.link(self.assembly, self.function, self.compilation.placement, fmad=True)
