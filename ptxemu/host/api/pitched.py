"""Copying rectangles and boxes, whose rows lie a pitch apart."""

import ctypes

from ptxemu.host.arguments import Address, In, Int, Size
from ptxemu.host.core import transfers
from ptxemu.host.core.arrays import TexelArray
from ptxemu.host.core.buffers import Area, Rows
from ptxemu.host.core.call import Call
from ptxemu.host.core.streams import Stream
from ptxemu.host.core.transfers import FROM_DEVICE, TO_DEVICE, Direction, check_direction, checked_copy
from ptxemu.host.declaration import api
from ptxemu.host.parameters import Extent, PitchedPointer
from ptxemu.host.status import Status, require

_Side = tuple[Address, Size]
"""An address and a pitch."""
_LARGEST_PITCH = (1 << 31) - 1


class BoxSide(ctypes.Structure):
    """An array or a pointer, and where in it the box starts."""

    _fields_ = (
        ("array", ctypes.c_size_t),
        ("x", ctypes.c_size_t),
        ("y", ctypes.c_size_t),
        ("z", ctypes.c_size_t),
        ("pointer", PitchedPointer),
    )


class BoxCopy(ctypes.Structure):
    """A `cudaMemcpy3DParms`."""

    _fields_ = (("source", BoxSide), ("target", BoxSide), ("extent", Extent), ("direction", ctypes.c_int))


@api("cudaMemcpy2D")
def copy_2d(call: Call, target: _Side, source: _Side, width: Size, height: Size, direction: Int) -> None:
    rows = Rows(width, height)
    checked_copy(call, pitched_area(call, *target, rows), pitched_area(call, *source, rows), direction, None)


@api("cudaMemcpy2DAsync")
def copy_2d_async(
    call: Call, target: _Side, source: _Side, width: Size, height: Size, direction: Int, stream: Stream
) -> None:
    rows = Rows(width, height)
    checked_copy(call, pitched_area(call, *target, rows), pitched_area(call, *source, rows), direction, stream)


@api("cudaMemcpy3D")
def copy_3d(call: Call, box: In[BoxCopy]) -> None:
    transfers.copy(call, *box_areas(call, box), None)


@api("cudaMemcpy3DAsync")
def copy_3d_async(call: Call, box: In[BoxCopy], stream: Stream) -> None:
    transfers.copy(call, *box_areas(call, box), stream)


def pitched_area(call: Call, address: int, pitch: int, rows: Rows) -> Area:
    is_possible = rows.height <= 1 or rows.width <= pitch <= _LARGEST_PITCH
    require(is_possible, f"rows of {rows.width} bytes cannot have a pitch of {pitch}", Status.INVALID_PITCH)
    require(not rows.size or not 0 < pitch < rows.width, "the row is wider than its pitch")
    return call.process.memory.area(address, rows, pitch)


def box_areas(call: Call, box: BoxCopy) -> tuple[Area, Area]:
    """The target and the source."""
    sides = box.target, box.source
    arrays = [call.process.handles.find(TexelArray, side.array) if side.array else None for side in sides]
    # With an array, the width counts its texels, and so does a position in it.
    units = {array.format.size for array in arrays if array} or {1}
    require(len(units) == 1, "the arrays' texels differ in size")
    require(not any(side.array and side.pointer.address for side in sides), "a side is both an array and a pointer")
    unit = units.pop()
    rows = box.extent.rows._replace(width=box.extent.width * unit)
    target, source = (
        array.area(rows, side.x * unit, side.y, side.z)
        if array
        else side.pointer.area(call, rows, side.x, side.y, side.z)
        for side, array in zip(sides, arrays, strict=True)
    )
    check_array_direction(bool(box.target.array), bool(box.source.array), box.direction)
    check_direction(target, source, box.direction)
    return target, source


def check_array_direction(to_array: bool, from_array: bool, direction: int) -> None:
    agrees = (direction in TO_DEVICE or not to_array) and (direction in FROM_DEVICE or not from_array)
    require(agrees or direction == Direction.INFERRED, "an array is on the device", Status.INVALID_DIRECTION)
