"""What nvcc's own code calls before `main`, to tell the runtime of each unit's kernels and variables."""

import functools

from ptxemu.host.arguments import Address, Out
from ptxemu.host.core import fatbins
from ptxemu.host.core.call import Call
from ptxemu.host.core.modules import DeviceFunction, DeviceModule, Registry, source_of_fatbins
from ptxemu.host.declaration import api


@api("__cudaRegisterFatBinary")
def register_module(call: Call, wrapper: Address) -> int:
    process, units = call.process, fatbins.read_wrapped(call.memory, wrapper)
    module = DeviceModule(process, functools.partial(source_of_fatbins, process, units))
    process.part(Registry).modules[module] = {}
    return process.handles.number(module)


@api("__cudaRegisterFatBinaryEnd")
def end_registration(call: Call, module: DeviceModule) -> None:
    pass


@api("__cudaRegisterFunction")
def register_kernel(call: Call, module: DeviceModule, host_function: Address, _: Address, symbol: str) -> None:
    call.process.part(Registry).functions[host_function] = module.function(symbol)


@api("__cudaRegisterVar")
def register_variable(call: Call, module: DeviceModule, host_variable: Address, _: Address, name: str) -> None:
    call.process.part(Registry).variables[host_variable] = module, name


@api("__cudaRegisterManagedVar")
def register_managed_variable(call: Call, module: DeviceModule, pointer: Address, _: Address, name: str) -> None:
    call.process.part(Registry).modules.setdefault(module, {})[pointer] = name


@api("__cudaInitModule")
def initialize_module(call: Call, module: DeviceModule) -> int:
    """The host calls this before it first touches a `__managed__` variable."""
    call.process.part(Registry).bind_managed_variables(module)
    return True


@api("__cudaUnregisterFatBinary")
def unregister_module(call: Call, module: DeviceModule) -> None:
    """The program is most likely ending. By now a GPU would have run even what nobody waited for."""
    call.process.scheduler.catch_up()
    call.process.part(Registry).remove(module)
    module.unload()


@api("__cudaGetKernel cudaGetKernel cudaGetFuncBySymbol")
def get_kernel(call: Call, result: Out[DeviceFunction], function: DeviceFunction) -> None:
    result.set(function)
