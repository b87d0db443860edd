"""The driver's copies of rectangles and boxes, and between contexts."""

import ctypes
import enum

from ptxemu.host.arguments import Address, In, Size
from ptxemu.host.core import transfers
from ptxemu.host.core.arrays import TexelArray
from ptxemu.host.core.buffers import Area, Rows
from ptxemu.host.core.call import Call
from ptxemu.host.core.streams import Context, Stream
from ptxemu.host.core.transfers import Direction, checked_copy
from ptxemu.host.declaration import api
from ptxemu.host.parameters import Extent, PitchedPointer
from ptxemu.host.status import require


class MemoryType(enum.IntEnum):
    HOST, DEVICE, ARRAY, UNIFIED = range(1, 5)


def _sizes(names: str) -> list[tuple[str, type[ctypes.c_size_t]]]:
    return [(name, ctypes.c_size_t) for name in names.split()]


class _RectangleSide(ctypes.Structure):
    _fields_ = (*_sizes("x y"), ("type", ctypes.c_int), *_sizes("host device array pitch"))


class DriverBoxSide(ctypes.Structure):
    """`x` is in bytes, even in an array."""

    _fields_ = (*_sizes("x y z level"), ("type", ctypes.c_int), *_sizes("host device array context pitch height"))


class DriverBoxCopy(ctypes.Structure):
    """A `CUDA_MEMCPY3D`, or a `CUDA_MEMCPY3D_PEER`."""

    _fields_ = (("source", DriverBoxSide), ("target", DriverBoxSide), ("extent", Extent))


class _RectangleCopy(ctypes.Structure):
    _fields_ = (("source", _RectangleSide), ("target", _RectangleSide), *_sizes("width height"))

    def as_box(self) -> DriverBoxCopy:
        source, target = (
            DriverBoxSide(side.x, side.y, 0, 0, side.type, side.host, side.device, side.array, 0, side.pitch)
            for side in (self.source, self.target)
        )
        return DriverBoxCopy(source, target, Extent(self.width, self.height, 1))


@api("cuMemcpy2D_v2 cuMemcpy2DUnaligned_v2")
def copy_2d(call: Call, rectangle: In[_RectangleCopy]) -> None:
    copy_3d(call, rectangle.as_box())


@api("cuMemcpy2DAsync_v2")
def copy_2d_async(call: Call, rectangle: In[_RectangleCopy], stream: Stream) -> None:
    copy_3d_async(call, rectangle.as_box(), stream)


@api("cuMemcpy3D_v2 cuMemcpy3DPeer")
def copy_3d(call: Call, box: In[DriverBoxCopy]) -> None:
    transfers.copy(call, *driver_box_areas(call, box), None)


@api("cuMemcpy3DAsync_v2 cuMemcpy3DPeerAsync")
def copy_3d_async(call: Call, box: In[DriverBoxCopy], stream: Stream) -> None:
    transfers.copy(call, *driver_box_areas(call, box), stream)


@api("cuMemcpyPeer")
def copy_to_context(call: Call, target: Address, to: Context, source: Address, of: Context, size: Size) -> None:
    copy_to_context_async(call, target, to, source, of, size, call.stream())


@api("cuMemcpyPeerAsync")
def copy_to_context_async(
    call: Call, target: Address, to: Context, source: Address, of: Context, size: Size, stream: Stream
) -> None:
    memory = call.process.memory
    checked_copy(call, memory.area(target, size), memory.area(source, size), Direction.DEVICE_TO_DEVICE, stream)


def driver_box_areas(call: Call, box: DriverBoxCopy) -> tuple[Area, Area]:
    """The target and the source."""
    call.context.check()
    return _area(call, box.target, box.extent.rows), _area(call, box.source, box.extent.rows)


def _area(call: Call, side: DriverBoxSide, rows: Rows) -> Area:
    require(side.type in set(MemoryType) and not side.level, "the type of memory or the level is wrong")
    if side.type == MemoryType.ARRAY:
        return call.process.handles.find(TexelArray, side.array).area(rows, side.x, side.y, side.z)
    pitch, height = side.pitch or side.x + rows.width, side.height or side.y + rows.height
    require(rows.height * rows.depth <= 1 or side.x + rows.width <= pitch, "the rows are wider than their pitch")
    pointer = PitchedPointer(side.host if side.type == MemoryType.HOST else side.device, pitch, rows.width, height)
    area = pointer.area(call, rows, side.x, side.y, side.z)
    require(area.buffer or side.type != MemoryType.DEVICE or not rows.size, f"{area.address:#x} is not device memory")
    return area
