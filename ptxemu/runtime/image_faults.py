"""The wording of faults with textures and surfaces."""

from __future__ import annotations

from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from ptxemu import jit
from ptxemu.jit import Host
from ptxemu.model.images import FIRST_HANDLE, Geometry, Image
from ptxemu.model.state import WarpState
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.faults import lanes_in, make_fault


@jit.callback
def invalid_handle(execution: Execution, warp: Host[WarpState], lanes: int, handle: int, is_surface: bool) -> NoReturn:
    wanted, other = ("surface", "texture") if is_surface else ("texture", "surface")
    message = f"{handle:#x} is not the handle of a {wanted}"
    slot, notes = handle - FIRST_HANDLE, []
    if found := execution.memory.find(slot):
        notes = [f"it is a {other}'s"] if found.image else []
    elif epitaph := execution.memory.device.slots.epitaph(slot):
        notes = [f"it was that of {epitaph}"]
    hint = f"pass a `ptxemu.{wanted.title()}`, or in a whole program a {wanted} object that still exists"
    raise make_fault(execution, warp, lanes, "invalid-handle", message, notes=notes, hint=hint)


@jit.callback
def wrong_geometry(execution: Execution, warp: Host[WarpState], lanes: int, found: int, wanted: int) -> NoReturn:
    message = f"the instruction needs a {Geometry(wanted)}, but the handle is of a {Geometry(found)}"
    hint = "an axis of channels or layers counts as a dimension unless `channels` or `layered` says what it is"
    raise make_fault(execution, warp, lanes, "invalid-handle", message, hint=hint)


@jit.callback
def misaligned_surface_access(
    execution: Execution, warp: Host[WarpState], lanes: int, x: NDArray[np.int32], size: int
) -> NoReturn:
    lane = lanes_in(lanes)[0]
    message = f"{size}-byte surface access at an x that is not a multiple of {size}"
    notes, hint = [f"lane {lane} uses x = {x[lane]}"], "x counts bytes, not texels"
    raise make_fault(execution, warp, lanes, "misaligned", message, notes=notes, hint=hint)


@jit.callback
def outside_surface(
    execution: Execution,
    warp: Host[WarpState],
    lanes: int,
    image: Host[Image],
    position: list[NDArray[np.int32]],
    size: int,
) -> NoReturn:
    lane, used = lanes_in(lanes)[0], image.dimensions
    place = ", ".join(f"{name} = {values[lane]}" for name, values in zip("xyz", position[:used], strict=False))
    extents = [f"{image.size[0] * image.channels * image.channel_bytes} bytes wide"]
    extents += [f"{image.size[1]} high", f"{image.size[2]} deep"]
    notes = [f"lane {lane} uses {place}, and the surface is {', '.join(extents[:used])}"]
    message = f"{size}-byte surface access out of bounds"
    raise make_fault(execution, warp, lanes, "out-of-bounds", message, notes=notes)
