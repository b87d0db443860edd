"""Texture and surface objects, as arguments of a launch."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptxemu.base.errors import LaunchError, did_you_mean
from ptxemu.jit import Host
from ptxemu.launch.arguments import AddressOf, Description, Descriptor, flag
from ptxemu.launch.arrays import as_array
from ptxemu.launch.given import Given
from ptxemu.model.images import AXES, CHANNELS, MAX_FILTERED_WIDTH, MAX_TEXELS, Addressing, Geometry, Image
from ptxemu.runtime.pages import host_address

_FORMATS = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "float16", "float32")
_FILTERS = ("point", "linear")

# An H100's limits: width, then height, then depth or layers. A row wider than `MAX_FILTERED_WIDTH` is plain memory.
_LARGEST = {
    Geometry.TEXTURE_1D: (1 << 28,),
    Geometry.TEXTURE_2D: (MAX_FILTERED_WIDTH, 65536),
    Geometry.TEXTURE_3D: (16384, 16384, 16384),
    Geometry.TEXTURE_A1D: (32768, 2048),
    Geometry.TEXTURE_A2D: (32768, 32768, 2048),
    Geometry.SURFACE_1D: (32768,),
    Geometry.SURFACE_2D: (131072, 65536),
    Geometry.SURFACE_3D: (16384, 16384, 16384),
}
_LARGEST_MIPMAP = {Geometry.TEXTURE_1D: (32768,), Geometry.TEXTURE_2D: (32768, 32768)}
_DEEPEST_VOLUME = 8192, 8192, 32768


@dataclass(frozen=True)
class Sampler:
    """How a texture is read. `border` is `border_colour` as the bits of a texel."""

    normalized: bool
    normalized_reads: bool
    filters_texels: bool
    filters_levels: bool
    addressing: tuple[Addressing, ...]
    border: tuple[int, ...]
    border_colour: tuple[float, ...]

    def describe(self, image: Host[Image]) -> None:
        # A mipmap's coordinates are normalised whatever was asked for, though it repeats only if that was.
        image.normalized_coordinates = self.normalized or image.level_count > 1
        image.normalized_reads = self.normalized_reads
        image.filters_texels, image.filters_levels = self.filters_texels, self.filters_levels
        # A texture repeats only under normalised coordinates.
        kept = tuple(Addressing) if self.normalized else (Addressing.BORDER,)
        image.addressing[: image.dimensions] = [mode if mode in kept else Addressing.CLAMP for mode in self.addressing]
        image.border[:], image.highest_level = self.border, image.level_count - 1


@dataclass(frozen=True, eq=False)
class ImageDescription(Description):
    """Arrays of texels, which are used where they lie. The kernel receives a handle. A surface has no `sampler`."""

    kind: str
    levels: tuple[NDArray[Any], ...]
    channels: int
    layered: bool
    sampler: Sampler | None = None

    @property
    def extents(self) -> tuple[int, ...]:
        """Of level 0, x first."""
        return self.levels[0].shape[::-1][self.channels > 1 :]

    @property
    def dimensions(self) -> int:
        return len(self.extents) - self.layered

    @property
    def geometry(self) -> Geometry:
        return Geometry.of(self.kind, f"{'a' * self.layered}{self.dimensions}d")

    def arrays(self) -> Sequence[NDArray[Any]]:
        return self.levels

    def encode(self, address_of: AddressOf, given: Given) -> bytes:
        image = self.record([address_of(level) for level in self.levels])
        return given.lend_image(f"a {self.kind}", image, self).to_bytes(self.size, "little")

    def record(self, addresses: Sequence[int]) -> Host[Image]:
        image, dtype = Image.ctype(), self.levels[0].dtype
        image.geometry, image.dimensions = self.geometry, self.dimensions
        image.size[:] = (*self.extents[: self.dimensions], 1, 1)[:AXES]
        image.layers, image.level_count = self.extents[-1] * self.layered, len(self.levels)
        image.levels[: len(self.levels)] = [host_address(level) for level in self.levels]
        image.address, image.later_addresses[: len(addresses) - 1] = addresses[0], addresses[1:]
        image.channels, image.channel_bytes = self.channels, dtype.itemsize
        image.is_float, image.is_signed = dtype.kind == "f", dtype.kind == "i"
        image.is_surface = self.sampler is None
        if self.sampler:
            self.sampler.describe(image)
        return image

    def __str__(self) -> str:
        texel = f"{self.levels[0].dtype}{f' x {self.channels}' * (self.channels > 1)}"
        return f"{_spell(self.extents)} of {texel}"


class Surface(Descriptor):
    """A surface object over an array shaped `([depth,] [height,] width[, channels])`, which `sust` changes in place."""

    def __init__(self, array: Any, *, channels: int = 1) -> None:
        super().__init__(_image("surface", [array], channels, layered=False))


class Texture(Descriptor):
    """A texture object. `texels` is shaped `([layers or depth,] [height,] width[, channels])`, or lists mip levels.

    `filter` and `mip_filter` are "point" or "linear". `address` is "clamp", "border", "wrap" or "mirror", or one of
    those for each dimension, x first. With `normalized`, coordinates run from 0 to 1. With `read="normalized"`, 8- and
    16-bit integers are read as floats from 0 or -1 to 1.
    """

    def __init__(
        self,
        texels: Any,
        *,
        channels: int = 1,
        filter: str = "point",
        address: str | Sequence[str] = "clamp",
        normalized: bool = False,
        read: str = "element",
        border: Sequence[float] = (0, 0, 0, 0),
        layered: bool = False,
        mip_filter: str = "point",
    ) -> None:
        levels = texels if isinstance(texels, list | tuple) else [texels]
        if not levels:
            raise LaunchError("a texture needs at least one mip level")
        image = _image("texture", levels, channels, flag("layered", layered))
        _check_levels(image)
        normalized = flag("normalized", normalized)
        filters_texels = _choice("filter", filter, _FILTERS) == "linear"
        filters_levels = _choice("mip_filter", mip_filter, _FILTERS) == "linear" and len(levels) > 1
        normalized_reads = _choice("read", read, ("element", "normalized")) == "normalized"
        modes = _address_modes(address, image)

        dtype = image.levels[0].dtype
        can_normalize = dtype.kind != "f" and dtype.itemsize <= 2
        if normalized_reads and not can_normalize:
            raise LaunchError(f"only 8- and 16-bit integers can be read as normalized, not {dtype}", parameter="read")
        if (filters_texels or filters_levels) and not (dtype.kind == "f" or normalized_reads):
            hint = 'add `read="normalized"`' if can_normalize else "convert the texels to float32"
            message = f"linear filtering gives floats, but this texture is read as {dtype}"
            raise LaunchError(message, hint=hint, parameter="filter")
        texel = tuple(_border_texel(border, dtype, normalized_reads))
        sampler = Sampler(normalized, normalized_reads, filters_texels, filters_levels, modes, texel, tuple(border))
        super().__init__(replace(image, sampler=sampler))


def _image(kind: str, levels: Sequence[Any], channels: int, layered: bool) -> ImageDescription:
    if not isinstance(channels, numbers.Integral) or channels not in (1, 2, 4):
        raise LaunchError(f"a {kind} has 1, 2 or 4 channels, not {channels!r}")
    arrays = tuple(_texel_array(kind, level, channels) for level in levels)
    image = ImageDescription(kind, arrays, int(channels), layered)
    if not 1 <= image.dimensions <= AXES - layered:
        axes = f"{'layers, ' if layered else '[depth,] '}[height,] width{', channels' * (channels > 1)}"
        raise LaunchError(f"a {kind}'s texels are shaped ({axes}), not {arrays[0].shape}")
    check_size(kind, image.geometry, image.extents, len(arrays))
    return image


def check_size(kind: str, geometry: Geometry, extents: Sequence[int], level_count: int) -> None:
    name, shapes, limit = str(geometry), [_LARGEST[geometry]], f"{kind} size"
    if level_count > 1 and geometry in _LARGEST_MIPMAP:
        name, shapes = f"{geometry} with mip levels", [_LARGEST_MIPMAP[geometry]]
    elif geometry is Geometry.TEXTURE_3D:
        shapes.append(_DEEPEST_VOLUME)
    if all(any(map(operator.gt, extents, largest)) for largest in shapes):
        message = f"a {name} is at most {' or '.join(map(_spell, shapes))} texels, not {_spell(extents)}"
        raise LaunchError(message, limit=limit)
    if math.prod(extents) > MAX_TEXELS:
        raise LaunchError(f"a {kind} has at most {MAX_TEXELS} texels", limit=limit)


def _check_levels(image: ImageDescription) -> None:
    first, sizes = image.levels[0], image.extents[: image.dimensions]
    if len(image.levels) > (most := max(sizes).bit_length()):
        raise LaunchError(f"a texture of {_spell(sizes)} has at most {most} mip levels, not {len(image.levels)}")
    for number, level in enumerate(image.levels):
        halved = [max(size >> number, 1) for size in reversed(sizes)]
        shape = (*first.shape[: image.layered], *halved, *[image.channels] * (image.channels > 1))
        if (level.shape, level.dtype) != (shape, first.dtype):
            wanted, found = f"{first.dtype} shaped {shape}", f"{level.dtype} shaped {level.shape}"
            raise LaunchError(f"mip level {number} must be {wanted}, not {found}")


def _address_modes(address: str | Sequence[str], image: ImageDescription) -> tuple[Addressing, ...]:
    names = address if isinstance(address, list | tuple) else [address] * image.dimensions
    if len(names) != image.dimensions:
        raise LaunchError(f"`address` lists {len(names)} modes, but this is a {image.geometry}")
    known = {mode.name.lower(): mode for mode in Addressing}
    return tuple(known[_choice("address", name, list(known))] for name in names)


def _texel_array(kind: str, value: Any, channels: int) -> NDArray[Any]:
    if (array := as_array(value)) is None:
        raise LaunchError(f"a {kind}'s texels must be an array, not {type(value).__name__}")
    if array.dtype.name not in _FORMATS:
        raise LaunchError(f"a {kind}'s texels cannot be {array.dtype}", hint=f"use one of {', '.join(_FORMATS)}")
    if not array.flags.c_contiguous:
        raise LaunchError(f"the {kind}'s array is not C-contiguous", hint="pass a copy from `np.ascontiguousarray`")
    if not array.size:
        raise LaunchError(f"the {kind}'s array is empty")
    if channels > 1 and array.shape[-1:] != (channels,):
        raise LaunchError(f"with {channels} channels the last axis must be {channels}, but the shape is {array.shape}")
    # A view of its own keeps the shape that was checked.
    return np.asarray(array).view()


def _border_texel(colour: Any, dtype: np.dtype[Any], normalized: bool) -> list[int]:
    """The border colour is stored as a texel is, and then filtered like one."""
    values = colour.tolist() if isinstance(colour, np.ndarray) else colour
    is_list = isinstance(values, list | tuple) and len(values) == CHANNELS
    if not is_list or not all(isinstance(value, numbers.Real) for value in values):
        raise LaunchError(f"`border` must be {CHANNELS} numbers, not {colour!r}")
    mask = (1 << (8 * dtype.itemsize)) - 1
    if dtype.kind != "f" and not normalized:
        if not all(-(2**31) <= value < 2**32 and value == int(value) for value in values):
            raise LaunchError(f"`border` must be 32-bit integers for a texture read as {dtype}, not {colour!r}")
        return [int(value) & mask for value in values]
    try:
        with np.errstate(over="raise", under="ignore"):
            floats = np.array(values, np.float64).astype(np.float32)
    except (FloatingPointError, OverflowError):
        raise LaunchError(f"`border` does not fit in float32: {colour!r}") from None
    if normalized:
        return [_denormalize(value, dtype) & mask for value in floats.tolist()]
    with np.errstate(all="ignore"):
        nearest = floats.astype(dtype)
    toward_zero: list[int] = (nearest.view(f"u{dtype.itemsize}") - (abs(nearest) > abs(floats))).tolist()
    return toward_zero


def _denormalize(value: float, dtype: np.dtype[Any]) -> int:
    """Cut to four more bits than the texel has, scale, and round with ties toward zero."""
    largest = int(np.iinfo(dtype).max)
    steps = 16 * (largest + 1)
    value = 0.0 if math.isnan(value) else min(max(value, -1.0 if dtype.kind == "i" else 0.0), 1.0)
    magnitude = (int(abs(value) * steps) * largest + steps // 2 - 1) // steps
    return -magnitude if value < 0 else magnitude


def _choice(name: str, value: Any, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        message = f"`{name}` must be {', '.join(map(repr, choices[:-1]))} or {choices[-1]!r}, not {value!r}"
        raise LaunchError(message, hint=did_you_mean(str(value), choices))
    return value


def _spell(extents: Sequence[int]) -> str:
    return " x ".join(map(str, extents))
