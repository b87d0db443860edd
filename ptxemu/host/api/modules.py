"""Code that a program loads itself. A library is a module that belongs to no context."""

import enum
from collections.abc import Callable

from ptxemu.base.source import Source
from ptxemu.host.arguments import Address, Int, Out, Size, UInt, pointer_to
from ptxemu.host.core import images
from ptxemu.host.core.buffers import MemoryKind
from ptxemu.host.core.call import Call
from ptxemu.host.core.kernel_attributes import kernel_attribute, set_kernel_attribute
from ptxemu.host.core.linking import DriverModule
from ptxemu.host.core.modules import DeviceFunction, DeviceModule
from ptxemu.host.core.streams import Context
from ptxemu.host.declaration import api
from ptxemu.host.jit_options import JitArguments, JitOptions
from ptxemu.host.parameters import check_device
from ptxemu.host.status import Refusal, Status, require

_Options = tuple[Address, Address, UInt]
"""Arrays of their numbers and their values, and how many there are."""
_NO_OPTIONS = 0, 0, 0
_EAGER, _LOADED = 1, 1


class _LibraryOption(enum.IntEnum):
    HOST_TABLE, BINARY_IS_PRESERVED = range(2)


@api("cuModuleLoadDataEx")
def load_data_with(call: Call, result: Out[DeviceModule], image: Address, options: JitArguments) -> None:
    result.set(_load(call, lambda: images.source_at(call.process, image, "<ptx>"), options, call.context))


@api("cuModuleLoadData cuModuleLoadFatBinary")
def load_data(call: Call, result: Out[DeviceModule], image: Address) -> None:
    load_data_with(call, result, image, _NO_OPTIONS)


@api("cuModuleLoad")
def load_file(call: Call, result: Out[DeviceModule], path: str) -> None:
    result.set(_load(call, lambda: _source_in_file(call, path), _NO_OPTIONS, call.context))


@api("cuLibraryLoadData cudaLibraryLoadData")
def load_library_data(call: Call, result: Out[DeviceModule], image: Address, jit: _Options, own: _Options) -> None:
    result.set(_load_library(call, lambda: images.source_at(call.process, image, "<ptx>"), jit, own))


@api("cuLibraryLoadFromFile cudaLibraryLoadFromFile")
def load_library_file(call: Call, result: Out[DeviceModule], path: str, jit: _Options, own: _Options) -> None:
    result.set(_load_library(call, lambda: _source_in_file(call, path), jit, own))


@api("cuModuleUnload")
def unload(call: Call, module: DeviceModule) -> None:
    context = module.context if isinstance(module, DriverModule) else None
    require(context, "the module is a library's or the runtime's", Status.NOT_PERMITTED)
    call.process.scheduler.wait(call.current_context.frontier())
    module.unload()


@api("cuLibraryUnload cudaLibraryUnload")
def unload_library(call: Call, library: DriverModule) -> None:
    require(not library.context, "it is a module", Status.INVALID_HANDLE)
    for context in {call.process.primary_context, *call.process.handles.every(Context)}:
        call.process.scheduler.wait(context.frontier())
    library.unload()


@api("cuModuleGetFunction cuLibraryGetKernel cudaLibraryGetKernel")
def get_function(call: Call, result: Out[DeviceFunction], module: DeviceModule, name: str) -> None:
    require(name in module.compilation.by_symbol, f"the module has no kernel `{name}`", Status.NOT_FOUND)
    result.set(module.function(name))


@api("cuModuleGetFunctionCount cuLibraryGetKernelCount cudaLibraryGetKernelCount")
def count_functions(call: Call, count: Out[UInt], module: DeviceModule) -> None:
    count.set(len(module.compilation.by_symbol))


@api("cuModuleEnumerateFunctions cuLibraryEnumerateKernels cudaLibraryEnumerateKernels")
def list_functions(call: Call, functions: Out[DeviceFunction], room: UInt, module: DeviceModule) -> None:
    functions.write([module.function(symbol) for symbol in module.compilation.by_symbol][:room])


@api("cuModuleGetGlobal_v2 cuLibraryGetGlobal cudaLibraryGetGlobal")
def get_global(
    call: Call, address: Out[Address] | None, size: Out[Size] | None, module: DeviceModule, name: str
) -> None:
    for result, value in zip((address, size), module.variable(name), strict=True):
        if result:
            result.set(value)


@api("cuLibraryGetManaged cudaLibraryGetManaged")
def get_managed(
    call: Call, address: Out[Address] | None, size: Out[Size] | None, module: DeviceModule, name: str
) -> None:
    buffer = call.process.memory.find(module.variable(name)[0])
    require(buffer and buffer.kind is MemoryKind.MANAGED, f"`{name}` is not managed", Status.NOT_FOUND)
    get_global(call, address, size, module, name)


@api("cuLibraryGetModule")
def get_module_of_library(call: Call, result: Out[DeviceModule], library: DeviceModule) -> None:
    call.context.check()
    result.set(library)


@api("cuKernelGetFunction")
def get_function_of_kernel(call: Call, result: Out[DeviceFunction], kernel: DeviceFunction) -> None:
    call.context.check()
    result.set(kernel)


@api("cuFuncGetModule cuKernelGetLibrary")
def get_module(call: Call, result: Out[DeviceModule], function: DeviceFunction) -> None:
    result.set(function.module)


@api("cuKernelGetAttribute")
def get_kernel_attribute(call: Call, value: Out[Int], attribute: Int, kernel: DeviceFunction, device: Int) -> None:
    check_device(device)
    value.set(kernel_attribute(kernel, attribute))


@api("cuKernelSetAttribute")
def change_kernel_attribute(call: Call, attribute: Int, value: Int, kernel: DeviceFunction, device: Int) -> None:
    check_device(device)
    set_kernel_attribute(kernel, attribute, value)


@api("cuFuncSetBlockShape", has_effect=False)
def set_block_shape(call: Call, function: DeviceFunction, shape: tuple[Int, Int, Int]) -> None:
    """Only `cuLaunchGrid` would use it, which is refused. PyCUDA calls this, and then `cuLaunchKernel`."""
    require(min(shape) > 0, f"a block cannot have the shape {shape}")


@api("cuModuleGetLoadingMode")
def get_loading_mode(call: Call, mode: Out[Int]) -> None:
    mode.set(_EAGER)


@api("cuFuncIsLoaded")
def is_loaded(call: Call, state: Out[Int], function: DeviceFunction) -> None:
    state.set(_LOADED)


@api("cuFuncLoad", has_effect=False)
def load_function(call: Call, function: DeviceFunction) -> None:
    call.context.check()


def _load(call: Call, source: Callable[[], Source], options: JitArguments, context: Context | None) -> DriverModule:
    with JitOptions(call, options).logging():
        return DriverModule(call.process, source(), context)


def _load_library(call: Call, source: Callable[[], Source], jit: _Options, own: _Options) -> DriverModule:
    own_numbers, _, own_count = own
    for option in pointer_to(Int, call, own_numbers).read(own_count):
        require(option in set(_LibraryOption), f"a library has no option {option}")
        if option == _LibraryOption.HOST_TABLE:
            raise Refusal("a library with a table of the host's functions")
    numbers, values, count = jit
    return _load(call, source, (count, numbers, values), None)


def _source_in_file(call: Call, path: str) -> Source:
    return images.source_in(call.process, images.read_file(call.process, path), path)
