"""Copying memory, and to and from a module's variables."""

from ptxemu.host.arguments import Address, Int, Out, Size
from ptxemu.host.core.call import Call
from ptxemu.host.core.modules import Registry
from ptxemu.host.core.streams import Stream
from ptxemu.host.core.transfers import Direction, checked_copy
from ptxemu.host.declaration import api
from ptxemu.host.parameters import check_device
from ptxemu.host.status import BadRange, Status, require

_TO, _FROM = Direction.HOST_TO_DEVICE, Direction.DEVICE_TO_HOST


@api("cudaMemcpyAsync")
def copy_async(call: Call, target: Address, source: Address, size: Size, direction: Int, stream: Stream) -> None:
    _copy(call, target, source, size, direction, stream)


@api("cudaMemcpy")
def copy(call: Call, target: Address, source: Address, size: Size, direction: Int) -> None:
    _copy(call, target, source, size, direction, None)


def _declare_for_driver(names: str, direction: Direction) -> None:
    """The driver has the direction in the name."""

    @api(names.format(""))
    def copy(call: Call, target: Address, source: Address, size: Size) -> None:
        _copy(call, target, source, size, direction, None)

    @api(names.format("Async"))
    def copy_async(call: Call, target: Address, source: Address, size: Size, stream: Stream) -> None:
        _copy(call, target, source, size, direction, stream)


_declare_for_driver("cuMemcpy{}", Direction.INFERRED)
_declare_for_driver("cuMemcpyHtoD{}_v2", Direction.HOST_TO_DEVICE)
_declare_for_driver("cuMemcpyDtoH{}_v2", Direction.DEVICE_TO_HOST)
_declare_for_driver("cuMemcpyDtoD{}_v2", Direction.DEVICE_TO_DEVICE)


@api("cudaMemcpyPeer")
def copy_to_peer(call: Call, target: Address, to: Int, source: Address, of: Int, size: Size) -> None:
    copy_to_peer_async(call, target, to, source, of, size, call.stream())


@api("cudaMemcpyPeerAsync")
def copy_to_peer_async(
    call: Call, target: Address, to: Int, source: Address, of: Int, size: Size, stream: Stream
) -> None:
    check_device(to)
    check_device(of)
    _copy(call, target, source, size, Direction.DEVICE_TO_DEVICE, stream)


@api("cudaMemcpyToSymbol")
def copy_to_symbol(call: Call, symbol: Address, source: Address, size: Size, offset: Size, direction: Int) -> None:
    _copy(call, in_symbol(call, symbol, offset, size, direction, _TO), source, size, direction, None)


@api("cudaMemcpyToSymbolAsync")
def copy_to_symbol_async(
    call: Call, symbol: Address, source: Address, size: Size, offset: Size, direction: Int, stream: Stream
) -> None:
    _copy(call, in_symbol(call, symbol, offset, size, direction, _TO), source, size, direction, stream)


@api("cudaMemcpyFromSymbol")
def copy_from_symbol(call: Call, target: Address, symbol: Address, size: Size, offset: Size, direction: Int) -> None:
    _copy(call, target, in_symbol(call, symbol, offset, size, direction, _FROM), size, direction, None)


@api("cudaMemcpyFromSymbolAsync")
def copy_from_symbol_async(
    call: Call, target: Address, symbol: Address, size: Size, offset: Size, direction: Int, stream: Stream
) -> None:
    _copy(call, target, in_symbol(call, symbol, offset, size, direction, _FROM), size, direction, stream)


@api("cudaGetSymbolAddress")
def get_symbol_address(call: Call, address: Out[Address], symbol: Address) -> None:
    address.set(_variable(call, symbol)[0])


@api("cudaGetSymbolSize")
def get_symbol_size(call: Call, size: Out[Size], symbol: Address) -> None:
    size.set(_variable(call, symbol)[1])


def in_symbol(call: Call, symbol: int, offset: int, size: int, direction: int, crossing: Direction) -> int:
    """The address of a part of a variable. `crossing` is the direction that it has if the other side is the host."""
    address, room = _variable(call, symbol)
    if offset + size > room:
        raise BadRange(address, f"it runs {offset + size - room} bytes past the end of a variable of {room}")
    allowed = crossing, Direction.DEVICE_TO_DEVICE, Direction.INFERRED
    require(direction in allowed, "the variable is on the device", Status.INVALID_DIRECTION)
    return address + offset


def _variable(call: Call, symbol: int) -> tuple[int, int]:
    call.context.check()
    variables = call.process.part(Registry).variables
    require(symbol in variables, f"{symbol:#x} is no `__device__` or `__constant__` variable", Status.INVALID_SYMBOL)
    module, name = variables[symbol]
    return module.variable(name)


def _copy(call: Call, target: int, source: int, size: int, direction: int, stream: Stream | None) -> None:
    call.context.check()
    memory = call.process.memory
    checked_copy(call, memory.area(target, size), memory.area(source, size), direction, stream)
