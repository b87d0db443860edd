"""The GPU's own tensor maps, textures and surfaces, made from ptxemu's."""

import ctypes
from collections.abc import Collection
from contextlib import ExitStack
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptxemu.harness.gpu.driver import call, constant, cuda
from ptxemu.harness.recipes.relocation import CapturedValue, PlainAddress
from ptxemu.launch.arguments import AddressOf, Description
from ptxemu.launch.tensor_map import TensorDescription
from ptxemu.launch.textures import ImageDescription, Sampler
from ptxemu.model.images import AXES, MAX_FILTERED_WIDTH, Geometry
from ptxemu.model.tensor_maps import ELEMENTS, GRAIN
from ptxemu.runtime.pages import host_address

_ELEMENT_KINDS = {"u": "UINT", "s": "INT", "f": "FLOAT", "bf": "BFLOAT", "tf": "TFLOAT"}
_PACKED_ELEMENTS = {"b4x16": "16U4_ALIGN8B", "b4x16_p64": "16U4_ALIGN16B", "b6x16_p32": "16U6_ALIGN16B"}
_TEXEL_KINDS = {"u": "UNSIGNED_INT", "i": "SIGNED_INT"}


class Descriptors:
    """`instructions` names those of the kernel, as the driver must be told how a texture will be read."""

    def __init__(self, cleanup: ExitStack, instructions: Collection[str]) -> None:
        self._cleanup, self._surfaces = cleanup, list[tuple[ImageDescription, Any]]()
        self._gathers = any(name.startswith("tld4.") for name in instructions)
        self._fetches = any(fnmatchcase(name, "tex*.1d.*s32") for name in instructions)

    def encode(self, description: Description, address_of: AddressOf) -> bytes:
        """Its value as a parameter."""
        if isinstance(description, TensorDescription):
            return _tensor_map(description, address_of)
        if isinstance(description, CapturedValue):
            return description.filled([self.encode(each, address_of) for each in description.parts])
        if isinstance(description, PlainAddress):
            return description.encode(address_of)
        assert isinstance(description, ImageDescription)
        if description.sampler:
            resource = self._texture_resource(description, address_of)
            sampler = _sampler(description, description.sampler)
            handle = self._create("cuTexObjectCreate", "cuTexObjectDestroy", resource, sampler, None)
        else:
            resource = self._array(description, cuda.CUDA_ARRAY3D_SURFACE_LDST)
            self._surfaces.append((description, resource))
            handle = self._create("cuSurfObjectCreate", "cuSurfObjectDestroy", resource)
        return int(handle).to_bytes(description.size, "little")

    def download(self) -> None:
        for surface, resource in self._surfaces:
            if surface.levels[0].flags.writeable:
                _copy_texels(surface, surface.levels[0], resource.res.array.hArray, host="dst", device="src")

    def _create(self, create: str, destroy: str, *arguments: Any) -> Any:
        handle = call(create, *arguments)
        self._cleanup.callback(getattr(cuda, destroy), handle)
        return handle

    def _texture_resource(self, texture: ImageDescription, address_of: AddressOf) -> Any:
        texels, geometry = texture.levels[0], texture.geometry if len(texture.levels) == 1 else None
        if geometry is Geometry.TEXTURE_1D and (self._fetches or texture.extents[0] > MAX_FILTERED_WIDTH):
            resource = cuda.CUDA_RESOURCE_DESC()
            resource.resType, row = constant(cuda.CUresourcetype, "linear"), resource.res.linear
            row.devPtr, row.sizeInBytes = address_of(texels), texels.nbytes
            row.format, row.numChannels = _texel_format(texels.dtype), texture.channels
            return resource
        if texture.layered:
            return self._array(texture, cuda.CUDA_ARRAY3D_LAYERED)
        is_gathered = self._gathers and geometry is Geometry.TEXTURE_2D
        return self._array(texture, cuda.CUDA_ARRAY3D_TEXTURE_GATHER if is_gathered else 0)

    def _array(self, image: ImageDescription, flags: int) -> Any:
        """A resource that holds a copy of the texels."""
        levels, layout, resource = image.levels, cuda.CUDA_ARRAY3D_DESCRIPTOR(), cuda.CUDA_RESOURCE_DESC()
        layout.Format, layout.NumChannels, layout.Flags = _texel_format(levels[0].dtype), image.channels, flags
        layout.Width, layout.Height, layout.Depth = _extent(image, levels[0])
        if len(levels) == 1:
            arrays = [self._create("cuArray3DCreate", "cuArrayDestroy", layout)]
            resource.resType, resource.res.array.hArray = constant(cuda.CUresourcetype, "array"), arrays[0]
        else:
            mipmap = self._create("cuMipmappedArrayCreate", "cuMipmappedArrayDestroy", layout, len(levels))
            arrays = [call("cuMipmappedArrayGetLevel", mipmap, level) for level in range(len(levels))]
            resource.resType = constant(cuda.CUresourcetype, "mipmapped_array")
            resource.res.mipmap.hMipmappedArray = mipmap
        for texels, array in zip(levels, arrays, strict=True):
            _copy_texels(image, texels, array, host="src", device="dst")
        return resource


def _tensor_map(tensor_map: TensorDescription, address_of: AddressOf) -> bytes:
    element, _, dims, strides, box, steps, swizzle, atom, nan_fill, corners = tensor_map.geometry
    name, _, flushing = ELEMENTS[element].partition(".")
    kind = name.rstrip("0123456789")
    type = _PACKED_ELEMENTS.get(name) or _ELEMENT_KINDS[kind] + name.removeprefix(kind) + "_ftz" * bool(flushing)
    swizzling = f"swizzle_{swizzle}B" + f"_atom_{atom}B" * (atom != GRAIN)
    encoded = call(
        "cuTensorMapEncodeIm2col" if corners else "cuTensorMapEncodeTiled",
        constant(cuda.CUtensorMapDataType, type),
        len(dims),
        address_of(tensor_map.tensor),
        [*map(cuda.cuuint64_t, dims)],
        [*map(cuda.cuuint64_t, strides or [0])],
        *([*map(list, corners), *box] if corners else [[*map(cuda.cuuint32_t, box)]]),
        [*map(cuda.cuuint32_t, steps)],
        constant(cuda.CUtensorMapInterleave, "none"),
        constant(cuda.CUtensorMapSwizzle, swizzling if swizzle else "none"),
        constant(cuda.CUtensorMapL2promotion, "none"),
        constant(cuda.CUtensorMapFloatOOBfill, "nan_request_zero_fma" if nan_fill else "none"),
    )
    return ctypes.string_at(encoded.getPtr(), tensor_map.size)


def _texel_format(dtype: np.dtype[Any]) -> Any:
    name = {"f2": "half", "f4": "float"}.get(dtype.str[1:]) or f"{_TEXEL_KINDS[dtype.kind]}{8 * dtype.itemsize}"
    return constant(cuda.CUarray_format, name)


def _extent(image: ImageDescription, texels: NDArray[Any]) -> tuple[int, ...]:
    """Width, height, and depth or layers, with 0 for an axis that is absent."""
    sizes = texels.shape[::-1][image.channels > 1 :]
    return (sizes[0], 0, sizes[1]) if image.layered and len(sizes) == 2 else (*sizes, 0, 0)[:AXES]


def _copy_texels(image: ImageDescription, texels: NDArray[Any], array: Any, *, host: str, device: str) -> None:
    """`host` and `device` say which is "src" and which "dst"."""
    copy, (width, height, depth) = cuda.CUDA_MEMCPY3D(), (max(size, 1) for size in _extent(image, texels))
    copy.WidthInBytes, copy.Height, copy.Depth = width * image.channels * texels.itemsize, height, depth
    fields = {
        f"{host}MemoryType": constant(cuda.CUmemorytype, "host"),
        f"{host}Host": host_address(texels),
        f"{host}Pitch": copy.WidthInBytes,
        f"{host}Height": height,
        f"{device}MemoryType": constant(cuda.CUmemorytype, "array"),
        f"{device}Array": array,
    }
    for name, value in fields.items():
        setattr(copy, name, value)
    call("cuMemcpy3D", copy)


def _sampler(texture: ImageDescription, wanted: Sampler) -> Any:
    sampler = cuda.CUDA_TEXTURE_DESC()
    integers = texture.levels[0].dtype.kind != "f" and not wanted.normalized_reads
    modes = [*(mode.name for mode in wanted.addressing), "wrap", "wrap"][:AXES]
    sampler.addressMode = [constant(cuda.CUaddress_mode, mode) for mode in modes]
    sampler.filterMode = constant(cuda.CUfilter_mode, "linear" if wanted.filters_texels else "point")
    sampler.mipmapFilterMode = constant(cuda.CUfilter_mode, "linear" if wanted.filters_levels else "point")
    sampler.maxMipmapLevelClamp = len(texture.levels) - 1
    sampler.flags = (cuda.CU_TRSF_READ_AS_INTEGER * integers) | (
        cuda.CU_TRSF_NORMALIZED_COORDINATES * wanted.normalized
    )
    # The field is of floats, whose bits are taken as they are.
    colour = np.array(wanted.border_colour).astype("i8" if integers else "f4")
    sampler.borderColor = (colour.astype("u4").view("f4") if integers else colour).tolist()
    return sampler
