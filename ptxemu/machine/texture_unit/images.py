"""What the machine knows of a texture or surface, and how a handle leads to it.

The records lie outside the address space. A kernel holds only a handle, which is an index into the launch's table.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

from ptxemu import jit
from ptxemu.jit import BOOL, POINTER, S32, U32, U64, Field, Struct, Value
from ptxemu.machine import faults
from ptxemu.machine.state import WarpState
from ptxemu.machine.warp import Lanes, fault, for_each_value

if TYPE_CHECKING:
    from ptxemu.machine.host.execution import Execution

FIRST_HANDLE = 0x7E00_0000
"""Far from small numbers and from addresses, so that neither passes for a handle."""

CHANNELS = 4
AXES = 3
MAX_FILTERED_WIDTH = 1 << 17
MAX_LEVELS = MAX_FILTERED_WIDTH.bit_length()


class Addressing(enum.IntEnum):
    """What lies beyond the edge."""

    CLAMP = enum.auto()
    BORDER = enum.auto()
    WRAP = enum.auto()
    MIRROR = enum.auto()


class Geometry(enum.IntEnum):
    """A kind of image. An instruction works on one kind alone."""

    TEXTURE_1D = enum.auto()
    TEXTURE_2D = enum.auto()
    TEXTURE_3D = enum.auto()
    TEXTURE_A1D = enum.auto()
    TEXTURE_A2D = enum.auto()
    SURFACE_1D = enum.auto()
    SURFACE_2D = enum.auto()
    SURFACE_3D = enum.auto()

    @classmethod
    def of(cls, kind: str, modifier: str) -> Geometry:
        return cls[f"{kind}_{modifier}".upper()]

    def __str__(self) -> str:
        kind, modifier = self.name.lower().split("_")
        return f"{'layered ' if modifier.startswith('a') else ''}{modifier[-2]}-D {kind}"


class Image(Struct):
    geometry = Field(U32)
    is_surface = Field(BOOL)
    dimensions = Field(U32)
    size = Field(S32, AXES)  # of level 0, in texels, x first; 1 along an absent axis
    layers = Field(U32)  # 0 unless it is layered
    level_count = Field(U32)
    levels = Field(POINTER, MAX_LEVELS)  # where each lies on the host
    address = Field(U64)  # of level 0, on the device

    channels = Field(U32)
    channel_bytes = Field(U32)
    is_float = Field(BOOL)
    is_signed = Field(BOOL)

    normalized_reads = Field(BOOL)
    normalized_coordinates = Field(BOOL)
    filters_texels = Field(BOOL)
    filters_levels = Field(BOOL)
    addressing = Field(U32, AXES)
    border = Field(U32, CHANNELS)  # as a texel would be stored


@contextmanager
def each_image(state: WarpState, handles: Lanes, mask: Value, is_surface: bool) -> Iterator[tuple[Image, Value]]:
    """Loop over the images that the lanes name, which is nearly always one. Gives each with the lanes that name it."""
    launch = state.launch
    with for_each_value(handles, mask) as (handle, lanes):
        index = handle - FIRST_HANDLE
        fault(_invalid_handle, state, jit.where(index < launch.image_count, 0, lanes), handle, is_surface)
        image = Image(jit.Array(launch.images, POINTER)[index])
        fault(_invalid_handle, state, jit.where(image.is_surface == is_surface, 0, lanes), handle, is_surface)
        yield image, lanes


def require_geometry(state: WarpState, lanes: Value, image: Image, geometry: Value) -> None:
    fault(_wrong_geometry, state, jit.where(image.geometry == geometry, 0, lanes), image.geometry, geometry)


def _invalid_handle(execution: Execution, warp: Any, lanes: int, handle: int, is_surface: bool) -> NoReturn:
    wanted, other = ("surface", "texture") if is_surface else ("texture", "surface")
    message = f"{handle:#x} is not the handle of a {wanted} of this launch"
    notes = [f"it is a {other}'s"] if handle - FIRST_HANDLE in range(len(execution.memory.images)) else []
    hint = f"pass a `ptxemu.{wanted.title()}`"
    raise faults.make_fault(execution, warp, lanes, "invalid-handle", message, notes=notes, hint=hint)


def _wrong_geometry(execution: Execution, warp: Any, lanes: int, found: int, wanted: int) -> NoReturn:
    message = f"the instruction needs a {Geometry(wanted)}, but the handle is of a {Geometry(found)}"
    hint = "an axis of channels or layers counts as a dimension unless `channels` or `layered` says what it is"
    raise faults.make_fault(execution, warp, lanes, "invalid-handle", message, hint=hint)
