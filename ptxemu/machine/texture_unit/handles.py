"""How a handle leads to the record of a texture or surface. It names a slot, which holds no bytes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ptxemu import jit
from ptxemu.jit import U32, Value
from ptxemu.machine.lanes import Lanes, for_each_value
from ptxemu.machine.memory.windows import region_of
from ptxemu.machine.warp import fault
from ptxemu.model.images import FIRST_HANDLE, Geometry, Image
from ptxemu.model.spaces import SLOT_BITS
from ptxemu.model.state import WarpState
from ptxemu.runtime import image_faults, services


@contextmanager
def each_image(state: WarpState, handles: Lanes, mask: Value, is_surface: bool) -> Iterator[tuple[Image, Value]]:
    """Loop over the images that the lanes name, which is nearly always one. Gives each with the lanes that name it."""
    with for_each_value(handles, mask) as (handle, lanes):
        slot = handle - FIRST_HANDLE
        region = region_of(state.launch, slot)

        def is_unknown() -> Value:
            return ((region.origin >> SLOT_BITS) != slot) | (region.image == jit.NULL)

        with jit.when(is_unknown(), unlikely=True):
            jit.call_python(services.reach, slot)
            fault(image_faults.invalid_handle, state, jit.where(is_unknown(), lanes, 0), handle, is_surface)
        image = Image(region.image)
        of_other_kind = jit.where(image.is_surface == is_surface, 0, lanes)
        fault(image_faults.invalid_handle, state, of_other_kind, handle, is_surface)
        yield image, lanes


def require_geometry(state: WarpState, lanes: Value, image: Image, geometry: Value) -> None:
    """A 2-D image of one row also passes for a 1-D one, since programs make such arrays with a height of 1."""
    as_a_row = jit.where(image.is_surface, jit.constant(Geometry.SURFACE_1D, U32), Geometry.TEXTURE_1D)
    is_one_row = (image.dimensions == 2) & (image.layers == 0) & (image.size[1] == 1)
    fits = (image.geometry == geometry) | (is_one_row & (geometry == as_a_row))
    fault(image_faults.wrong_geometry, state, jit.where(fits, 0, lanes), image.geometry, geometry)
