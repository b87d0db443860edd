"""Texture instructions. `machine/texture_unit/` does the work."""

from typing import Any

from ptxemu import jit
from ptxemu.isa.declaration import Since, Unsupported, instruction, unsupported
from ptxemu.isa.movement import pack
from ptxemu.isa.types import PtxType
from ptxemu.jit import BOOL, F32, U32
from ptxemu.machine.floats.formats import HALF
from ptxemu.machine.floats.rounding import narrow
from ptxemu.machine.lanes import Lanes
from ptxemu.machine.texture_unit import reads
from ptxemu.machine.warp import Warp
from ptxemu.model.conduct import Act
from ptxemu.model.images import Geometry
from ptxemu.model.spaces import Address
from ptxemu.model.state import WARP_SIZE

QUERIES = "width height depth"

_RESIDENT = jit.constant(True, BOOL)
_NEWER = {"f16 f16x2": Since(53, 4.2)}


def dimensions(geometry: str) -> int:
    return int(geometry[-2])


def check_lengths(geometry: str, at_length: int, offset_length: int | None = None) -> str | None:
    """A list has 1, 2 or 4 elements. Those that the geometry has no use for are ignored."""
    needs = (
        ("coordinates", at_length, dimensions(geometry) + geometry.startswith("a")),
        ("offsets", offset_length, dimensions(geometry)),
    )
    for what, length, least in needs:
        allowed = [each for each in (1, 2, 4) if each >= least]
        if length is not None and length not in allowed:
            return f"the {what} are a list of {' or '.join(map(str, allowed))}, not {length}"
    return None


def _operands(dtype: PtxType, mode: str | None = None) -> str:
    results = f"{{d:dtype*{2 if dtype.name == 'f16x2' else 4}}}|resident:pred?"
    level = ", level:ctype" if mode == "level" else ""
    return f"{results} = [image, {{at:b32*0}}]{level}, {{offset:s32*0}}?"


def _check_read(
    geometry: str, at_length: int, offset_length: int | None = None, resident_is_sink: bool | None = None
) -> str | Since | None:
    return check_lengths(geometry, at_length, offset_length) or (None if resident_is_sink is None else Since(60, 7.1))


def _check_comparing(geometry: str, ctype: PtxType | None = None) -> str | Unsupported:
    if geometry == "3d" or (ctype and not ctype.is_float):
        return "depth comparison needs `.f32` coordinates in one or two dimensions"
    return Unsupported(frozenset(), "depth comparison in a texture read")


_READ: dict[str, Any] = {"sm": 30, "ptx": 3.1, "newer": _NEWER, "acts": Act.ACCESSES | Act.SAMPLES}
_TEX: dict[str, Any] = {**_READ, "mode": "base level", "geometry": "1d 2d 3d a1d a2d", "ctype": "s32 f32"}
_TLD4: dict[str, Any] = {**_READ, "channel": "r g b a", "geometry": "2d a2d", "dtype": "u32 s32 f32"}


def _comparing_operands(dtype: PtxType, mode: str | None = None) -> str:
    return _operands(dtype, mode) + ", reference:f32"


@instruction(
    "tex{.mode}.geometry.v4.dtype.ctype", _comparing_operands, dtype="u32 s32 f32 f16", **_TEX, check=_check_comparing
)
@instruction("tex{.mode}.geometry.v2.dtype.ctype", _comparing_operands, dtype="f16x2", **_TEX, check=_check_comparing)
@instruction("tex{.mode}.geometry.v4.dtype.ctype", _operands, dtype="u32 s32 f32 f16", **_TEX, check=_check_read)
@instruction("tex{.mode}.geometry.v2.dtype.ctype", _operands, dtype="f16x2", **_TEX, check=_check_read)
def tex(
    warp: Warp,
    image: Address,
    at: list[Lanes],
    offset: list[Lanes] | None,
    geometry: str,
    dtype: PtxType,
    ctype: PtxType,
    level: Lanes | None = None,
) -> tuple[list[Lanes], Lanes]:
    # Integer coordinates in one dimension are `tex1Dfetch`, which reads plain memory and knows no offsets.
    plain_memory = geometry == "1d" and not ctype.is_float
    request = _request(warp, image, geometry, at, None if plain_memory else offset, offset_bits=4)
    request.wants_halves = wants_halves = dtype.name in ("f16", "f16x2")
    if level is not None:
        request.level, request.names_level = level.unsigned, True
    if ctype.is_float:
        channels = reads.sample(warp.state, request, warp.hooks)
    else:
        channels = reads.fetch(warp.state, request, jit.constant(level is not None, BOOL), warp.hooks)
    if not wants_halves:
        return [channel.view(dtype.lanes) for channel in channels], _RESIDENT
    halves = [narrow(channel.view(F32), HALF) for channel in channels]
    if dtype.name == "f16x2":
        halves = [pack(halves[:2]), pack(halves[2:])]
    return halves, _RESIDENT


@instruction("tld4.channel.geometry.v4.dtype.f32", _comparing_operands, **_TLD4, check=_check_comparing)
@instruction("tld4.channel.geometry.v4.dtype.f32", _operands, **_TLD4, check=_check_read)
def tld4(
    warp: Warp, image: Address, at: list[Lanes], offset: list[Lanes] | None, channel: str, geometry: str, dtype: PtxType
) -> tuple[list[Lanes], Lanes]:
    request = _request(warp, image, geometry, at, offset, offset_bits=6)
    texels = reads.gather(warp.state, request, jit.constant("rgba".index(channel), U32), warp.hooks)
    return [texel.view(dtype.lanes) for texel in texels], _RESIDENT


@instruction("txq.query.b32", "d = [image]", query=QUERIES, sm=30, ptx=3.1, acts=Act.NOTHING)
@instruction("txq.level.query.b32", "d = [image], lod:s32", query=QUERIES, sm=30, ptx=4.3, acts=Act.NOTHING)
def txq(warp: Warp, image: Address, query: str, lod: Lanes | None = None) -> Lanes:
    return extent(warp, image, query, is_surface=False, level=lod)


def extent(warp: Warp, image: Address, query: str, *, is_surface: bool, level: Lanes | None = None) -> Lanes:
    axis, level = jit.constant(QUERIES.split().index(query), U32), jit.constant(0, U32) if level is None else level
    handles = image.value.broadcast(WARP_SIZE)
    return reads.extent(warp.state, warp.mask, handles, is_surface, axis, level.unsigned.broadcast(WARP_SIZE))


def _request(
    warp: Warp, image: Address, geometry: str, at: list[Lanes], offsets: list[Lanes] | None, *, offset_bits: int
) -> reads.Request:
    request = reads.Request(jit.scratch(reads.Request.SIZE))
    jit.clear(request.pointer, reads.Request.SIZE)
    request.lanes, request.handles, request.geometry = warp.mask, image.value, Geometry.of("texture", geometry)
    if geometry.startswith("a"):
        request.layer, *at = at
    for axis in range(dimensions(geometry)):
        request.coordinates[axis].values = at[axis]
        if offsets is not None:
            request.offsets[axis].values = jit.bit_field(offsets[axis], 0, offset_bits).unsigned
    return request


for _opcode in "tex", "tld4":
    unsupported(f"{_opcode}.cube", "cubemap textures")
    unsupported(f"{_opcode}.acube", "cubemap textures")
unsupported("tex.2dms", "multisample textures")
unsupported("tex.a2dms", "multisample textures")
unsupported("tex.grad", "choosing a mip level by gradients (`tex.grad`)")
unsupported("istypep", "texture and surface references (`istypep`)")

# An H100's driver does not load a kernel that asks a texture object for these.
for _query in (
    *("channel_data_type", "channel_order", "normalized_coords", "array_size", "num_mipmap_levels", "num_samples"),
    *("force_unnormalized_coords", "filter_mode", "addr_mode_0", "addr_mode_1", "addr_mode_2"),
):
    unsupported(f"txq.{_query}")
