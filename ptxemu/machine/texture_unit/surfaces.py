"""From a surface's coordinates, of which x counts bytes, to global addresses."""

from __future__ import annotations

from ptxemu import jit
from ptxemu.jit import U32, U64, Value, Variable, where
from ptxemu.machine.lanes import Lanes, lane_set
from ptxemu.machine.texture_unit.handles import each_image, require_geometry
from ptxemu.machine.warp import fault
from ptxemu.model.state import WARP_SIZE, WarpState
from ptxemu.runtime import image_faults


@jit.routine
def addresses_at(
    state: WarpState,
    mask: Value,
    handles: Lanes,
    geometry: Value,
    position: list[Lanes],
    size: Value,
    clamps: Value,
    traps: Value,
) -> tuple[Lanes, Value]:
    """Those of accesses of `size` bytes, and the lanes that have one. Past an edge a lane clamps, traps or has none."""
    addresses, found = Variable(jit.constant(0, U64, WARP_SIZE)), Variable(jit.constant(0, U32))
    with each_image(state, handles, mask, True) as (image, lanes):
        require_geometry(state, lanes, image, geometry)
        misaligned = lanes & lane_set((position[0] & (size - 1)) != 0)
        fault(image_faults.misaligned_surface_access, state, misaligned, position[0], size)
        row_bytes = image.size[0] * (image.channels * image.channel_bytes).signed
        limits = [(row_bytes - size) & -size, image.size[1] - 1, image.size[2] - 1]
        x, y, z = (jit.clamp(each, 0, limit) for each, limit in zip(position, limits, strict=True))
        is_inside = (x == position[0]) & (y == position[1]) & (z == position[2])
        fits = lanes & lane_set((clamps | is_inside) & (row_bytes >= size))
        fault(image_faults.outside_surface, state, where(traps, lanes & ~fits, 0), image, position, size)
        address = image.address + (z * image.size[1] + y).to(U64) * row_bytes.to(U64) + x.to(U64)
        addresses.value = where(jit.from_bitmask(lanes), address, addresses.value)
        found.value |= fits
    return addresses.value, found.value
