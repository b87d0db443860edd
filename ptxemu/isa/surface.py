"""Surface instructions: loads and stores by coordinates, of which x counts bytes."""

from __future__ import annotations

from typing import Any

from ptxemu import jit
from ptxemu.isa.declaration import instruction, unsupported
from ptxemu.isa.movement import check_vector
from ptxemu.isa.texture import QUERIES, check_lengths, dimensions, extent
from ptxemu.isa.types import PtxType
from ptxemu.jit import BOOL, S32, U32, U64, Value, Variable, where
from ptxemu.machine.lanes import Lanes, lane_set
from ptxemu.machine.memory import access
from ptxemu.machine.memory.rows import from_rows, read_each, to_rows, write_each
from ptxemu.machine.texture_unit.handles import each_image, require_geometry
from ptxemu.machine.warp import Warp, fault
from ptxemu.model.conduct import Act
from ptxemu.model.images import AXES, Geometry
from ptxemu.model.memory_model import Use
from ptxemu.model.spaces import Address, Space
from ptxemu.model.state import WARP_SIZE, WarpState
from ptxemu.runtime import faults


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
    addresses, lanes = _addresses(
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


@jit.routine
def _addresses(
    state: WarpState,
    mask: Value,
    handles: Lanes,
    geometry: Value,
    position: list[Lanes],
    size: Value,
    clamps: Value,
    traps: Value,
) -> tuple[Lanes, Value]:
    addresses, found = Variable(jit.constant(0, U64, WARP_SIZE)), Variable(jit.constant(0, U32))
    with each_image(state, handles, mask, True) as (image, lanes):
        require_geometry(state, lanes, image, geometry)
        fault(
            faults.misaligned_surface_access,
            state,
            lanes & lane_set((position[0] & (size - 1)) != 0),
            position[0],
            size,
        )
        row_bytes = image.size[0] * (image.channels * image.channel_bytes).signed
        limits = [(row_bytes - size) & -size, image.size[1] - 1, image.size[2] - 1]
        x, y, z = nearest = [jit.clamp(each, 0, limit) for each, limit in zip(position, limits, strict=True)]
        unmoved = (nearest[0] == position[0]) & (nearest[1] == position[1]) & (nearest[2] == position[2])
        fits = lanes & lane_set((clamps | unmoved) & (row_bytes >= size))
        fault(faults.outside_surface, state, where(traps, lanes & ~fits, 0), image, position, size)
        address = image.address + (z * image.size[1] + y).to(U64) * row_bytes.to(U64) + x.to(U64)
        addresses.value = where(jit.from_bitmask(lanes), address, addresses.value)
        found.value |= fits
    return addresses.value, found.value


for _opcode in "suld", "sust":
    unsupported(f"{_opcode}.a1d", "layered surfaces")
    unsupported(f"{_opcode}.a2d", "layered surfaces")
unsupported("sust.p", "formatted surface stores (`sust.p`)")
unsupported("sured", "surface reductions (`sured`)")
for _query in "channel_data_type", "channel_order", "array_size", "memory_layout":
    unsupported(f"suq.{_query}")
