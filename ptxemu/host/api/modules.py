"""The driver's modules, which a program loads itself."""

from ptxemu.base.source import Source
from ptxemu.host.arguments import Address, Out, Size
from ptxemu.host.core import fatbins
from ptxemu.host.core.call import Call
from ptxemu.host.core.modules import DeviceFunction, DeviceModule, source_of_fatbins
from ptxemu.host.declaration import api
from ptxemu.host.status import Refusal, Status, require
from ptxemu.syntax import decode_source


@api("cuModuleLoadData cuModuleLoadFatBinary")
def load_data(call: Call, result: Out[DeviceModule], image: Address) -> None:
    call.context.check()
    source = _source_at(call, image)
    module = DeviceModule(call.process, lambda: source)
    if unresolved := module.compilation.assembly.unresolved:
        raise unresolved
    result.set(module)


@api("cuModuleUnload")
def unload(call: Call, module: DeviceModule) -> None:
    call.process.scheduler.wait(call.current_context.frontier())
    module.unload()


@api("cuModuleGetFunction")
def get_function(call: Call, result: Out[DeviceFunction], module: DeviceModule, name: str) -> None:
    require(name in module.compilation.by_symbol, f"the module has no kernel `{name}`", Status.NOT_FOUND)
    result.set(module.function(name))


@api("cuModuleGetGlobal_v2")
def get_global(
    call: Call, address: Out[Address] | None, size: Out[Size] | None, module: DeviceModule, name: str
) -> None:
    for result, value in zip((address, size), module.variable(name), strict=True):
        if result:
            result.set(value)


def _source_at(call: Call, image: int) -> Source:
    magic = call.memory.read(image, 4)
    if magic == fatbins.WRAPPER_MAGIC:
        return source_of_fatbins(call.process, fatbins.read_wrapped(call.memory, image))
    if magic == fatbins.FATBIN_MAGIC:
        return source_of_fatbins(call.process, [fatbins.read_fatbin(call.memory, image)])
    if magic == b"\x7fELF":
        raise Refusal("a cubin, which holds machine code", hint="load PTX", status=Status.NO_BINARY_FOR_GPU)
    return decode_source(call.memory.string(image), "<ptx>")
