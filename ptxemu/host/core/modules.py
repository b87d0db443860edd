"""Modules and their kernels. Like the driver, it assembles a module only when something in it is first used."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from ptxemu.assembler.symbols import VariableSymbol
from ptxemu.base.source import Source
from ptxemu.host.core.handles import Handle
from ptxemu.host.core.process import Process
from ptxemu.host.core.streams import Context
from ptxemu.host.status import ApiError, Status
from ptxemu.launch.compilation import Compilation, Executable
from ptxemu.launch.preparation import Options
from ptxemu.model.program import Program
from ptxemu.model.spaces import RESERVED_SHARED_BYTES, Space
from ptxemu.runtime.device import using


class DeviceModule(Handle):
    def __init__(self, process: Process, source: Callable[[], Source], compilation: Compilation | None = None) -> None:
        self.process, self._source = process, source
        self._compilation = compilation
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
            function.options_by_shape.clear()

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
    options_by_shape: dict[Hashable, Options] = field(default_factory=dict)
    """Of the launches that have been found to be legal since then."""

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
        self.modules: dict[DeviceModule, dict[int, str]] = {}
        """Each with its `__managed__` variables, by the address of the pointer that the host reaches one through."""
        self._process = process
        process.on_reset.append(self._reload)

    def bind_managed_variables(self, module: DeviceModule) -> None:
        for pointer, name in self.modules.get(module, {}).items():
            address, _ = module.variable(name)
            self.variables[address] = module, name
            self._process.client.memory.write(pointer, address.to_bytes(8, "little"))

    def remove(self, module: DeviceModule) -> None:
        self.modules.pop(module, None)
        self.functions = {key: function for key, function in self.functions.items() if function.module is not module}
        self.variables = {key: variable for key, variable in self.variables.items() if variable[0] is not module}

    def _reload(self, context: Context) -> None:
        for module in self.modules if context is self._process.primary_context else ():
            module.reload()
            self.bind_managed_variables(module)
