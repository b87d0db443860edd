"""What the machine knows of a texture or surface, and how a handle leads to it.

The records lie outside the address space. A kernel holds only a handle, which is an index into the launch's table.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ptxemu import jit
from ptxemu.jit import POINTER, Value
from ptxemu.machine.lanes import Lanes, for_each_value
from ptxemu.machine.warp import fault
from ptxemu.model.images import (
    FIRST_HANDLE,
    Image,
)
from ptxemu.model.state import WarpState
from ptxemu.runtime.faults import invalid_handle, wrong_geometry


@contextmanager
def each_image(state: WarpState, handles: Lanes, mask: Value, is_surface: bool) -> Iterator[tuple[Image, Value]]:
    """Loop over the images that the lanes name, which is nearly always one. Gives each with the lanes that name it."""
    launch = state.launch
    with for_each_value(handles, mask) as (handle, lanes):
        index = handle - FIRST_HANDLE
        fault(invalid_handle, state, jit.where(index < launch.image_count, 0, lanes), handle, is_surface)
        image = Image(jit.Array(launch.images, POINTER)[index])
        fault(invalid_handle, state, jit.where(image.is_surface == is_surface, 0, lanes), handle, is_surface)
        yield image, lanes


def require_geometry(state: WarpState, lanes: Value, image: Image, geometry: Value) -> None:
    fault(wrong_geometry, state, jit.where(image.geometry == geometry, 0, lanes), image.geometry, geometry)
