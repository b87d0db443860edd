"""Texture and surface objects. They are checked and encoded as the library's `Texture` and `Surface` are."""

import ctypes
import enum
import struct
from typing import Any, NamedTuple

from numpy.typing import NDArray

from ptxemu.host.api.images.formats import Channels, DriverChannels
from ptxemu.host.arguments import Address, In, Out, Size, pointer_to
from ptxemu.host.core.arrays import LAYERED, MipmappedArray, TexelArray, TexelFormat
from ptxemu.host.core.buffers import ApiBuffer, Rows
from ptxemu.host.core.call import Call
from ptxemu.host.core.image_objects import ImageObject, ImageObjects
from ptxemu.host.declaration import api
from ptxemu.host.status import ApiError, Refusal, Status, require
from ptxemu.jit import Host
from ptxemu.launch.arguments import Descriptor, description_of
from ptxemu.launch.textures import ImageDescription, Surface, Texture
from ptxemu.model.images import MAX_TEXELS, Image

_ALIGNMENT, _PITCH_ALIGNMENT, _LONGEST_ROW = 512, 32, 1 << 28
_ADDRESS_MODES = "wrap", "clamp", "mirror", "border"
_FILTERS = "point", "linear"
_AS_INTEGERS, _NORMALIZED_COORDINATES, _SRGB = 1, 2, 0x10
_BY_PARAMETER: dict[str | None, int] = {"read": Status.INVALID_NORM_SETTING, "filter": Status.INVALID_FILTER_SETTING}
_INT, _FLOAT, _WORD = ctypes.c_int, ctypes.c_float, ctypes.c_size_t
_LEVELS = (("anisotropy", _INT), ("mip_filter", _INT), ("bias", _FLOAT), ("lowest", _FLOAT), ("highest", _FLOAT))


class _ResourceType(enum.IntEnum):
    ARRAY, MIPMAPPED_ARRAY, LINEAR, PITCHED = range(4)


class _Resource(ctypes.Structure):
    """`where` is an array or an address. The `width` of linear memory is in bytes."""

    _fields_ = (("type", _INT), ("where", _WORD), ("channels", Channels), ("sizes", _WORD * 3))


class _DriverResource(ctypes.Structure):
    _fields_ = (("type", _INT), ("where", _WORD), ("channels", DriverChannels), ("sizes", _WORD * 3))


class _Sampling(ctypes.Structure):
    _fields_ = (
        *(("modes", _INT * 3), ("filter", _INT), ("normalizes_texels", _INT), ("is_srgb", _INT)),
        *(("border", _FLOAT * 4), ("normalizes_coordinates", _INT), *_LEVELS),
    )


class _DriverSampling(ctypes.Structure):
    _fields_ = (("modes", _INT * 3), ("filter", _INT), ("flags", _INT), *_LEVELS, ("border", _FLOAT * 4))

    def for_runtime(self, format: TexelFormat) -> _Sampling:
        """The driver normalizes the integers that it can, unless it is told not to."""
        normalizes = format.dtype.kind != "f" and format.dtype.itemsize <= 2 and not self.flags & _AS_INTEGERS
        flags = normalizes, self.flags & _SRGB, self.border, self.flags & _NORMALIZED_COORDINATES
        return _Sampling(self.modes, self.filter, *flags, *(getattr(self, name) for name, _ in _LEVELS))


class _Texels(NamedTuple):
    format: TexelFormat
    levels: list[NDArray[Any]]
    buffers: list[ApiBuffer]
    is_layered: bool = False
    width: int | None = None
    row_padding: int = 0

    def record(self, checked: Descriptor) -> Host[Image]:
        description = description_of(checked)
        assert isinstance(description, ImageDescription)
        record = description.record([each.address for each in self.buffers])
        record.row_padding = self.row_padding
        if self.width is not None:
            record.size[0] = self.width
        return record


@api("cudaCreateTextureObject cuTexObjectCreate")
def create_texture(call: Call, result: Out[Size], resource: Address, sampling: Address, view: Address) -> None:
    given, texels = _read_resource(call, resource)
    how = pointer_to(_DriverSampling if call.is_driver else _Sampling, call, sampling).get()
    wanted = how.for_runtime(texels.format) if call.is_driver else how
    if view or wanted.is_srgb:
        raise Refusal("a view of a resource" if view else "a texture in sRGB")
    if wanted.anisotropy > 1 and len(texels.levels) > 1:
        raise Refusal("anisotropic filtering", hint="set `maxAnisotropy` to 1")
    with call.checking({} if call.is_driver else _BY_PARAMETER):
        record = texels.record(_texture(texels, wanted))
    record.lowest_level, record.highest_level, record.level_bias = wanted.lowest, wanted.highest, wanted.bias
    result.set(call.process.part(ImageObjects).add(ImageObject("texture", record, texels.buffers, given, bytes(how))))


@api("cudaCreateSurfaceObject cuSurfObjectCreate")
def create_surface(call: Call, result: Out[Size], resource: In[_DriverResource]) -> None:
    require(resource.type == _ResourceType.ARRAY, "a surface is of an array")
    texels = _of_arrays([call.process.handles.find(TexelArray, resource.where)])
    if texels.is_layered:
        raise Refusal("a layered surface")
    with call.checking():
        record = texels.record(Surface(texels.levels[0], channels=texels.format.channels))
    result.set(call.process.part(ImageObjects).add(ImageObject("surface", record, texels.buffers, bytes(resource))))


@api("cudaDestroyTextureObject cuTexObjectDestroy")
def destroy_texture(call: Call, handle: Size) -> None:
    _destroy(call, "texture", handle)


@api("cudaDestroySurfaceObject cuSurfObjectDestroy")
def destroy_surface(call: Call, handle: Size) -> None:
    _destroy(call, "surface", handle)


@api("cudaGetTextureObjectResourceDesc cuTexObjectGetResourceDesc")
def get_resource_of_texture(call: Call, result: Address, handle: Size) -> None:
    texture = call.process.part(ImageObjects).find("texture", handle)
    _give_back(call, result, texture.resource, _DriverResource if call.is_driver else _Resource)


@api("cudaGetTextureObjectTextureDesc cuTexObjectGetTextureDesc")
def get_sampling(call: Call, result: Address, handle: Size) -> None:
    texture = call.process.part(ImageObjects).find("texture", handle)
    _give_back(call, result, texture.sampling, _DriverSampling if call.is_driver else _Sampling)


@api("cudaGetSurfaceObjectResourceDesc cuSurfObjectGetResourceDesc")
def get_resource_of_surface(call: Call, result: Address, handle: Size) -> None:
    call.memory.write(result, call.process.part(ImageObjects).find("surface", handle).resource)


def _give_back(call: Call, result: int, given: bytes, layout: type[ctypes.Structure]) -> None:
    if len(given) != ctypes.sizeof(layout):
        raise Refusal("a look at a texture that the other API made")
    call.memory.write(result, given)


def _destroy(call: Call, kind: str, handle: int) -> None:
    """Like a GPU, it passes over what is no object. Kernels that were launched before still find this one."""
    images = call.process.part(ImageObjects)
    if images.has(kind, handle):
        call.process.scheduler.wait(call.context.frontier())
    if images.has(kind, handle):  # Unless another thread has destroyed it meanwhile.
        images.remove(handle, f"that `{call.site.function}` has destroyed")


def _texture(texels: _Texels, wanted: _Sampling) -> Texture:
    dimensions = texels.levels[0].ndim - (texels.format.channels > 1) - texels.is_layered
    modes, filters = wanted.modes[:dimensions], (wanted.filter, wanted.mip_filter)
    require({*modes} <= {0, 1, 2, 3} and {*filters} <= {0, 1}, "there is no such mode of addressing or filtering")
    # A texture that is read as integers takes the bits of the border's floats.
    are_integers = texels.format.dtype.kind != "f" and not wanted.normalizes_texels
    return Texture(
        texels.levels,
        channels=texels.format.channels,
        filter=_FILTERS[wanted.filter],
        address=[_ADDRESS_MODES[mode] for mode in modes],
        normalized=bool(wanted.normalizes_coordinates),
        read="normalized" if wanted.normalizes_texels else "element",
        border=struct.unpack("4I" if are_integers else "4f", wanted.border),
        layered=texels.is_layered,
        mip_filter=_FILTERS[wanted.mip_filter],
    )


def _read_resource(call: Call, address: int) -> tuple[bytes, _Texels]:
    call.context.check()
    resource = pointer_to(_DriverResource if call.is_driver else _Resource, call, address).get()
    match resource.type:
        case _ResourceType.ARRAY:
            texels = _of_arrays([call.process.handles.find(TexelArray, resource.where)])
        case _ResourceType.MIPMAPPED_ARRAY:
            texels = _of_arrays(call.process.handles.find(MipmappedArray, resource.where).levels)
        case _ResourceType.LINEAR:
            format = resource.channels.format
            texels = _of_memory(call, resource.where, format, (resource.sizes[0] // format.size,), 0)
        case _ResourceType.PITCHED:
            width, height, pitch = resource.sizes
            format = resource.channels.format
            require(pitch % _PITCH_ALIGNMENT == 0 and 0 < width * format.size <= pitch, f"the pitch cannot be {pitch}")
            require(0 < height * (pitch // format.size) <= MAX_TEXELS, f"the height cannot be {height}")
            texels = _of_memory(call, resource.where, format, (width, height), pitch)
        case _:
            raise ApiError(Status.INVALID_VALUE, f"there is no type of resource {resource.type}")
    return bytes(resource), texels


def _of_arrays(levels: list[TexelArray]) -> _Texels:
    texels, buffers = [each.texels for each in levels], [each.buffer for each in levels]
    return _Texels(levels[0].format, texels, buffers, bool(levels[0].flags & LAYERED))


def _of_memory(call: Call, address: int, format: TexelFormat, extents: tuple[int, ...], pitch: int) -> _Texels:
    """Its one level shows the texels as if they lay end to end, and the record then says how far apart rows are."""
    require(address % _ALIGNMENT == 0, f"a texture starts on a multiple of {_ALIGNMENT} bytes")
    require(extents[0] <= _LONGEST_ROW, f"a texture is at most {_LONGEST_ROW} texels wide")
    if not (buffer := call.process.memory.find(address)):
        raise ApiError(Status.INVALID_VALUE, f"{address:#x} is not memory that the GPU can reach")
    if call.process.memory.area(address, 1).view is None:
        raise Refusal("a texture over registered memory")
    contents, (width, *height) = buffer.contents[address - buffer.address :], extents
    if height:
        call.process.memory.area(address, Rows(width * format.size, *height), pitch)
    elif (excess := width * format.size - contents.size) > 0:
        warning = f"warning: a texture runs {excess} bytes past the end of its buffer, and reads as 0 there"
        call.process.reporter.tell_once(warning)
        width = contents.size // format.size
    require(contents.size >= format.size, "the buffer is smaller than a texel")
    level = format.view(contents, (max(width, 1), *height))
    return _Texels(format, [level], [buffer], width=width, row_padding=pitch and pitch // format.size - width)
