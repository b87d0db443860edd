"""Making, describing and freeing arrays."""

import ctypes
import math

from ptxemu.host.api.allocation import free_when_idle
from ptxemu.host.api.images.formats import Channels, DriverChannels
from ptxemu.host.arguments import In, Out, Size, UInt
from ptxemu.host.core.arrays import LAYERED, MipmappedArray, TexelArray, TexelFormat
from ptxemu.host.core.buffers import MemoryKind
from ptxemu.host.core.call import Call
from ptxemu.host.core.image_objects import ImageObjects
from ptxemu.host.declaration import api
from ptxemu.host.parameters import Extent, check_flags
from ptxemu.host.status import Refusal, require
from ptxemu.launch.textures import check_size
from ptxemu.model.images import MAX_FILTERED_WIDTH, Geometry

_SURFACE, _GATHER = 2, 8
_REFUSED = {4: "a cubemap", 0x10: "an array of depths", 0x40: "a sparse array", 0x80: "an array that is mapped later"}


class _DriverArray(ctypes.Structure):
    _fields_ = (("extent", Extent), ("channels", DriverChannels), ("flags", ctypes.c_uint))


class _FlatDriverArray(ctypes.Structure):
    _fields_ = (("width", ctypes.c_size_t), ("height", ctypes.c_size_t), ("channels", DriverChannels))


@api("cudaMalloc3DArray")
def allocate(call: Call, result: Out[TexelArray | None], channels: In[Channels], extent: Extent, flags: UInt) -> None:
    result.set(None)
    result.set(_levels(call, channels.format, extent, flags, 1)[0])


@api("cudaMallocArray")
def allocate_flat(
    call: Call, result: Out[TexelArray | None], channels: In[Channels], width: Size, height: Size, flags: UInt
) -> None:
    allocate(call, result, channels, Extent(width, height, 0), flags)


@api("cuArray3DCreate_v2")
def driver_allocate(call: Call, result: Out[TexelArray], wanted: In[_DriverArray]) -> None:
    result.set(_levels(call, wanted.channels.format, wanted.extent, wanted.flags, 1)[0])


@api("cuArrayCreate_v2")
def driver_allocate_flat(call: Call, result: Out[TexelArray], wanted: In[_FlatDriverArray]) -> None:
    driver_allocate(call, result, _DriverArray(Extent(wanted.width, wanted.height, 0), wanted.channels))


@api("cudaMallocMipmappedArray")
def allocate_mipmapped(
    call: Call, result: Out[MipmappedArray], channels: In[Channels], extent: Extent, count: UInt, flags: UInt
) -> None:
    result.set(_mipmapped(_levels(call, channels.format, extent, flags, count)))


@api("cuMipmappedArrayCreate")
def driver_allocate_mipmapped(call: Call, result: Out[MipmappedArray], wanted: In[_DriverArray], count: UInt) -> None:
    result.set(_mipmapped(_levels(call, wanted.channels.format, wanted.extent, wanted.flags, count)))


@api("cudaGetMipmappedArrayLevel cuMipmappedArrayGetLevel")
def get_level(call: Call, result: Out[TexelArray], array: MipmappedArray, level: UInt) -> None:
    require(level < len(array.levels), f"it has {len(array.levels)} levels")
    result.set(array.levels[level])


@api("cudaFreeArray cuArrayDestroy")
def free(call: Call, array: TexelArray | None) -> None:
    """A level goes only with its mipmapped array."""
    if array and not array.is_level:
        free_when_idle(call, array.buffer)


@api("cudaFreeMipmappedArray cuMipmappedArrayDestroy")
def free_mipmapped(call: Call, array: MipmappedArray | None) -> None:
    if array:
        free_when_idle(call, *(level.buffer for level in array.levels))


@api("cudaArrayGetInfo")
def describe(
    call: Call, channels: Out[Channels] | None, extent: Out[Extent] | None, flags: Out[UInt] | None, array: TexelArray
) -> None:
    if channels:
        channels.set(Channels.of(array.format))
    if extent:
        extent.set(Extent(*array.extent))
    if flags:
        flags.set(array.flags)


@api("cudaGetChannelDesc")
def get_channels(call: Call, channels: Out[Channels], array: TexelArray) -> None:
    describe(call, channels, None, None, array)


@api("cuArray3DGetDescriptor_v2")
def driver_describe(call: Call, result: Out[_DriverArray], array: TexelArray) -> None:
    result.set(_DriverArray(Extent(*array.extent), DriverChannels.of(array.format), array.flags))


@api("cuArrayGetDescriptor_v2")
def driver_describe_flat(call: Call, result: Out[_FlatDriverArray], array: TexelArray) -> None:
    require(not array.extent[2], "the array has a depth")
    result.set(_FlatDriverArray(*array.extent[:2], DriverChannels.of(array.format)))


def _levels(call: Call, format: TexelFormat, extent: Extent, flags: int, count: int) -> list[TexelArray]:
    """Each is half as large as the last, but for its layers. There are only as many as that allows."""
    call.check_capture_allows(context := call.context)
    for flag, feature in _REFUSED.items():
        if flags & flag:
            raise Refusal(feature)
    check_flags(flags, LAYERED | _SURFACE | _GATHER)
    width, height, depth = sizes = extent.width, extent.height, extent.depth
    is_layered, present = bool(flags & LAYERED), list(filter(None, sizes))
    has_its_axes = depth if is_layered else height or not depth
    require(0 < width <= MAX_FILTERED_WIDTH and has_its_axes, "no array has that shape")
    geometry = Geometry.of("texture", f"{'a' * is_layered}{len(present) - is_layered}d")
    require(geometry is Geometry.TEXTURE_2D or not flags & _GATHER, "only a 2-D array is for gathering")
    count = min(max(count, 1), max(width, height, 0 if is_layered else depth).bit_length())
    with call.checking():
        check_size("array", geometry, present, count)

    call.process.part(ImageObjects)  # It ends an array when its buffer is freed.
    levels, memory = [], call.process.memory
    for level in range(count):
        x, y, z = (size and max(size >> level, 1) for size in sizes)
        own = x, y, depth if is_layered else z
        buffer = memory.allocate(MemoryKind.DEVICE, math.prod(filter(None, own)) * format.size, call.site, context)
        buffer.notes[TexelArray] = array = TexelArray(memory, buffer, format, own, flags)
        levels.append(array)
    return levels


def _mipmapped(levels: list[TexelArray]) -> MipmappedArray:
    for level in levels:
        level.is_level = True
    levels[0].buffer.notes[MipmappedArray] = array = MipmappedArray(levels)
    return array
