"""The copies that are only for arrays. Widths and offsets along x are in bytes."""

from ptxemu.host.api.pitched import check_array_direction, pitched_area
from ptxemu.host.arguments import Address, Int, Size
from ptxemu.host.core.arrays import TexelArray
from ptxemu.host.core.buffers import Area, Rows
from ptxemu.host.core.call import Call
from ptxemu.host.core.streams import Stream
from ptxemu.host.core.transfers import Direction, checked_copy
from ptxemu.host.declaration import api

_Corner = tuple[TexelArray, Size, Size]
"""An array, and x and y in it."""
_InRow = tuple[TexelArray, Size]
_Pitched = tuple[Address, Size]
_Size = tuple[Size, Size]
_Side = tuple[TexelArray, int, int] | tuple[int, int]


@api("cudaMemcpy2DToArray")
def rectangle_in(call: Call, target: _Corner, source: _Pitched, size: _Size, direction: Int) -> None:
    _copy_rectangle(call, target, source, size, direction, None)


@api("cudaMemcpy2DToArrayAsync")
def rectangle_in_async(call: Call, target: _Corner, source: _Pitched, size: _Size, direction: Int, to: Stream) -> None:
    _copy_rectangle(call, target, source, size, direction, to)


@api("cudaMemcpy2DFromArray")
def rectangle_out(call: Call, target: _Pitched, source: _Corner, size: _Size, direction: Int) -> None:
    _copy_rectangle(call, target, source, size, direction, None)


@api("cudaMemcpy2DFromArrayAsync")
def rectangle_out_async(call: Call, target: _Pitched, source: _Corner, size: _Size, direction: Int, to: Stream) -> None:
    _copy_rectangle(call, target, source, size, direction, to)


@api("cudaMemcpy2DArrayToArray")
def rectangle_across(call: Call, target: _Corner, source: _Corner, size: _Size, direction: Int) -> None:
    _copy_rectangle(call, target, source, size, direction, None)


@api("cudaMemcpyToArray")
def stretch_in(call: Call, target: _Corner, source: Address, size: Size, direction: Int) -> None:
    _copy_stretch(call, target, source, size, direction, None)


@api("cudaMemcpyToArrayAsync")
def stretch_in_async(call: Call, target: _Corner, source: Address, size: Size, direction: Int, to: Stream) -> None:
    _copy_stretch(call, target, source, size, direction, to)


@api("cudaMemcpyFromArray")
def stretch_out(call: Call, target: Address, source: _Corner, size: Size, direction: Int) -> None:
    _copy_stretch(call, target, source, size, direction, None)


@api("cudaMemcpyFromArrayAsync")
def stretch_out_async(call: Call, target: Address, source: _Corner, size: Size, direction: Int, to: Stream) -> None:
    _copy_stretch(call, target, source, size, direction, to)


@api("cudaMemcpyArrayToArray")
def stretch_across(call: Call, target: _Corner, source: _Corner, size: Size, direction: Int) -> None:
    _copy_stretch(call, target, source, size, direction, None)


@api("cuMemcpyHtoA_v2 cuMemcpyDtoA_v2")
def driver_in(call: Call, target: _InRow, source: Address, size: Size) -> None:
    _copy_stretch(call, (*target, 0), source, size, Direction.INFERRED, None)


@api("cuMemcpyHtoAAsync_v2")
def driver_in_async(call: Call, target: _InRow, source: Address, size: Size, stream: Stream) -> None:
    _copy_stretch(call, (*target, 0), source, size, Direction.INFERRED, stream)


@api("cuMemcpyAtoH_v2 cuMemcpyAtoD_v2")
def driver_out(call: Call, target: Address, source: _InRow, size: Size) -> None:
    _copy_stretch(call, target, (*source, 0), size, Direction.INFERRED, None)


@api("cuMemcpyAtoHAsync_v2")
def driver_out_async(call: Call, target: Address, source: _InRow, size: Size, stream: Stream) -> None:
    _copy_stretch(call, target, (*source, 0), size, Direction.INFERRED, stream)


@api("cuMemcpyAtoA_v2")
def driver_across(call: Call, target: _InRow, source: _InRow, size: Size) -> None:
    _copy_stretch(call, (*target, 0), (*source, 0), size, Direction.INFERRED, None)


def _copy_rectangle(call: Call, target: _Side, source: _Side, size: _Size, direction: int, to: Stream | None) -> None:
    def area(side: _Side) -> Area:
        return side[0].area(Rows(*size), *side[1:]) if len(side) == 3 else pitched_area(call, *side, Rows(*size))

    check_array_direction(len(target) == 3, len(source) == 3, direction)
    checked_copy(call, area(target), area(source), direction, to)


def _copy_stretch(
    call: Call, target: _Corner | int, source: _Corner | int, size: int, direction: int, to: Stream | None
) -> None:
    def area(side: _Corner | int) -> Area:
        return call.process.memory.area(side, size) if isinstance(side, int) else side[0].stretch(size, *side[1:])

    check_array_direction(isinstance(target, tuple), isinstance(source, tuple), direction)
    checked_copy(call, area(target), area(source), direction, to)
