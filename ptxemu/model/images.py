"""The record of a texture or surface. It lies outside the address space: a kernel holds only a handle."""

from __future__ import annotations

import enum

from ptxemu.jit import BOOL, F32, POINTER, S32, U32, U64, Field, Struct

FIRST_HANDLE = 0x7E00_0000
"""Far from small numbers and from addresses, so that neither passes for a handle."""


CHANNELS = 4
AXES = 3
MAX_FILTERED_WIDTH = 1 << 17
MAX_TEXELS = 2**31 - 1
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
    row_padding = Field(S32)  # texels from the end of one row to the start of the next, in pitched memory
    address = Field(U64)  # of level 0, on the device
    later_addresses = Field(U64, MAX_LEVELS - 1)  # of the others, which only observers need

    channels = Field(U32)
    channel_bytes = Field(U32)
    is_float = Field(BOOL)
    is_signed = Field(BOOL)

    normalized_reads = Field(BOOL)
    normalized_coordinates = Field(BOOL)
    filters_texels = Field(BOOL)
    filters_levels = Field(BOOL)
    lowest_level = Field(F32)
    highest_level = Field(F32)
    level_bias = Field(F32)  # added to a level that an instruction names
    addressing = Field(U32, AXES)
    border = Field(U32, CHANNELS)  # as a texel would be stored
