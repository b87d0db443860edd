"""Modules and their kernels. Like the driver, it assembles a module only when something in it is first used."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ptxemu.assembler.symbols import VariableSymbol
from ptxemu.base.linked_source import LinkedSource
from ptxemu.base.source import Source
from ptxemu.host.core import fatbins
from ptxemu.host.core.handles import Handle
from ptxemu.host.core.process import Process
from ptxemu.host.status import ApiError, Status
from ptxemu.launch.compilation import Compilation, Executable
from ptxemu.model.program import Program
from ptxemu.model.spaces import RESERVED_SHARED_BYTES, Space
from ptxemu.runtime.device import using
from ptxemu.syntax import decode_source

DEFAULT_SHARED_BYTES = 48 << 10
"""A block gets more only if its kernel has opted in."""


class DeviceModule(Handle):
    def __init__(self, process: Process, source: Callable[[], Source]) -> None:
        self.process, self._source = process, source
        self._compilation: Compilation | None = None
        self._functions: dict[str, DeviceFunction] = {}

    @property
    def compilation(self) -> Compilation:
        if not self._compilation:
            with using(self.process.memory.device):
                self._compilation = Compilation(self._source())
        return self._compilation

    def function(self, symbol: str) -> DeviceFunction:
        """Whether there is such a kernel shows when it is used."""
        if symbol not in self._functions:
            self._functions[symbol] = DeviceFunction(self, symbol)
        return self._functions[symbol]

    def variable(self, name: str) -> tuple[int, int]:
        """Its address and size."""
        storage, symbol = self.compilation.storage, self._variable_named(name)
        base = storage.const_base if symbol.space is Space.CONST else 0
        return base + storage.placement.address(symbol), symbol.size

    def reload(self) -> None:
        """Its variables and its kernels' attributes start afresh."""
        self._compilation = None
        for function in self._functions.values():
            function.attributes.clear()

    def unload(self) -> None:
        for handle in self, *self._functions.values():
            self.process.handles.remove(handle)

    def _variable_named(self, name: str) -> VariableSymbol:
        for symbol in self.compilation.storage.contents:
            if symbol.name == name:
                return symbol
        raise ApiError(Status.NOT_FOUND, f"the module has no variable `{name}`")


@dataclass(eq=False)
class DeviceFunction(Handle):
    """A kernel. It stands for both a `CUfunction` and a `CUkernel`."""

    module: DeviceModule
    symbol: str
    attributes: dict[int, int] = field(default_factory=dict)
    """Those that the program has set, by their number."""

    @property
    def executable(self) -> Executable:
        if executable := self.module.compilation.by_symbol.get(self.symbol):
            return executable
        raise ApiError(Status.NOT_FOUND, f"the module has no kernel `{self.symbol}`")

    @property
    def program(self) -> Program:
        process = self.module.process
        return self.executable.loaded(process.chip, fmad=process.settings.options.fmad).program

    @property
    def parameter_bytes(self) -> int:
        return max((each.offset + each.size for each in self.executable.parameters), default=0)

    @property
    def static_shared_bytes(self) -> int:
        return max(self.program.static_shared_bytes - RESERVED_SHARED_BYTES, 0)


class Registry:
    """What nvcc's code has told the runtime before `main`: which host address stands for what on the device."""

    def __init__(self, process: Process) -> None:
        self.functions: dict[int, DeviceFunction] = {}
        self.variables: dict[int, tuple[DeviceModule, str]] = {}


def source_of_fatbins(process: Process, units: Sequence[bytes]) -> Source:
    name = f"<PTX of {process.name}>"
    sources = [decode_source(fatbins.ptx_in(unit, process.chip), name) for unit in units]
    return sources[0] if len(sources) == 1 else LinkedSource.of(sources)
