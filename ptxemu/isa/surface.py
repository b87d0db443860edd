"""Surface instructions: loads and stores by coordinates, of which x counts bytes."""

from __future__ import annotations

from typing import Any

from ptxemu import jit
from ptxemu.isa.declaration import instruction, unsupported
from ptxemu.isa.movement import check_vector
from ptxemu.isa.texture import QUERIES, check_lengths, dimensions, extent
from ptxemu.isa.types import PtxType
from ptxemu.jit import BOOL, S32, U32, Value, where
from ptxemu.machine.lanes import Lanes
from ptxemu.machine.memory import access
from ptxemu.machine.memory.rows import from_rows, read_each, to_rows, write_each
from ptxemu.machine.texture_unit import surfaces
from ptxemu.machine.warp import Warp
from ptxemu.model.conduct import Act
from ptxemu.model.images import AXES, Geometry
from ptxemu.model.memory_model import Use
from ptxemu.model.spaces import Address, Space
from ptxemu.model.state import WARP_SIZE


def _check(geometry: str, at_length: int, type: PtxType, vec: int) -> str | None:
    return check_vector(type, vec) or check_lengths(geometry, at_length)


_ACCESS: dict[str, Any] = {
    "geometry": "1d 2d 3d",
    "vec": "v2 v4",
    "type": "b8 b16 b32 b64",
    "edge": "trap clamp zero",
    "check": _check,
    "sm": 30,
    "ptx": 3.1,
    "acts": Act.ACCESSES,
}


@instruction("suld.b.geometry{.ca|cg|cs|cv}{.vec}.type.edge", "{d:type+*vec} = [image, {at:s32*0}]", **_ACCESS)
def suld(warp: Warp, image: Address, at: list[Lanes], geometry: str, type: PtxType, vec: int, edge: str) -> list[Lanes]:
    size = type.size * vec
    pointers, lanes = _locate(warp, image, at, geometry, edge, size, Use.LOAD)
    rows = read_each(pointers, lanes, size)
    return [where(jit.from_bitmask(lanes), element, 0) for element in from_rows(rows, type.lanes, vec)]


@instruction("sust.b.geometry{.wb|cg|cs|wt}{.vec}.type.edge", "[image, {at:s32*0}], {c:type+*vec}", **_ACCESS)
def sust(warp: Warp, image: Address, at: list[Lanes], c: list[Lanes], geometry: str, type: PtxType, edge: str) -> None:
    size = type.size * len(c)
    pointers, lanes = _locate(warp, image, at, geometry, edge, size, Use.STORE)
    write_each(pointers, lanes, to_rows(c), size)


@instruction("suq.query.b32", "d = [image]", query=QUERIES, sm=30, ptx=3.1, acts=Act.NOTHING)
def suq(warp: Warp, image: Address, query: str) -> Lanes:
    return extent(warp, image, query, is_surface=True)


def _locate(
    warp: Warp, image: Address, at: list[Lanes], geometry: str, edge: str, size: int, use: Use
) -> tuple[Lanes, Value]:
    """Host pointers, and the lanes that have one. From its address on, this is a global access like any other."""
    used = at[: dimensions(geometry)]
    position = [each.broadcast(WARP_SIZE) for each in used + [jit.constant(0, S32)] * (AXES - len(used))]
    addresses, lanes = surfaces.addresses_at(
        warp.state,
        warp.mask,
        image.value.broadcast(WARP_SIZE),
        jit.constant(Geometry.of("surface", geometry), U32),
        position,
        jit.constant(size, S32),
        jit.constant(edge == "clamp", BOOL),
        jit.constant(edge == "trap", BOOL),
    )
    return access.locate(warp, Address(Space.GLOBAL, addresses), size, use, alignment=1, mask=lanes), lanes


for _opcode in "suld", "sust":
    unsupported(f"{_opcode}.a1d", "layered surfaces")
    unsupported(f"{_opcode}.a2d", "layered surfaces")
unsupported("sust.p", "formatted surface stores (`sust.p`)")
unsupported("sured", "surface reductions (`sured`)")
for _query in "channel_data_type", "channel_order", "array_size", "memory_layout":
    unsupported(f"suq.{_query}")
