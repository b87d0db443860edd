"""What nvcc's own code calls before `main`, to tell the runtime of each unit's kernels and variables."""

import functools

from ptxemu.host.arguments import Address, Out
from ptxemu.host.core import fatbins
from ptxemu.host.core.call import Call
from ptxemu.host.core.handles import new_number
from ptxemu.host.core.images import source_of_fatbins
from ptxemu.host.core.modules import DeviceFunction, DeviceModule, Registry
from ptxemu.host.core.process import Process
from ptxemu.host.declaration import api


@api("__cudaRegisterFatBinary")
def register_module(call: Call, wrapper: Address) -> int:
    units, number = fatbins.read_wrapped(call.memory, wrapper), new_number()

    @call.process.also_in_forks
    def register(process: Process) -> None:
        module = DeviceModule(process, functools.partial(source_of_fatbins, process, units))
        process.handles.add(module, number)
        process.part(Registry).modules[module] = {}

    return number


@api("__cudaRegisterFatBinaryEnd")
def end_registration(call: Call, module: DeviceModule) -> None:
    pass


@api("__cudaRegisterFunction")
def register_kernel(call: Call, module: Address, host_function: Address, _: Address, symbol: str) -> None:
    @call.process.also_in_forks
    def register(process: Process) -> None:
        process.part(Registry).functions[host_function] = process.handles.find(DeviceModule, module).function(symbol)


@api("__cudaRegisterVar")
def register_variable(call: Call, module: Address, host_variable: Address, _: Address, name: str) -> None:
    @call.process.also_in_forks
    def register(process: Process) -> None:
        process.part(Registry).variables[host_variable] = process.handles.find(DeviceModule, module), name


@api("__cudaRegisterManagedVar")
def register_managed_variable(call: Call, module: Address, pointer: Address, _: Address, name: str) -> None:
    @call.process.also_in_forks
    def register(process: Process) -> None:
        process.part(Registry).modules.setdefault(process.handles.find(DeviceModule, module), {})[pointer] = name


@api("__cudaInitModule")
def initialize_module(call: Call, module: DeviceModule) -> int:
    """The host calls this before it first touches a `__managed__` variable."""
    call.process.initialize()
    call.process.part(Registry).bind_managed_variables(module)
    return True


@api("__cudaUnregisterFatBinary")
def unregister_module(call: Call, module: DeviceModule) -> None:
    """The program is most likely ending. What nobody waited for still runs, to show its faults, but prints too late."""
    call.show_printed()
    call.process.scheduler.catch_up()
    if call.process.printed:
        call.process.printed.clear()
        call.process.reporter.tell_once(
            "note: a kernel's output is lost, as on a GPU, since the program ended without waiting for it\n"
            " = hint: call `cudaDeviceSynchronize` after the launch"
        )
    call.process.part(Registry).remove(module)
    module.unload()


@api("__cudaGetKernel cudaGetKernel cudaGetFuncBySymbol")
def get_kernel(call: Call, result: Out[DeviceFunction], function: DeviceFunction) -> None:
    result.set(function)
