"""The ways to read a texture. Each takes a handle for each lane, and returns four 32-bit values for each."""

from collections.abc import Callable

from ptxemu import jit
from ptxemu.jit import BOOL, F32, S32, U32, U64, Field, Records, Struct, Value, Variable, otherwise, when, where
from ptxemu.machine.hooks import HookSet
from ptxemu.machine.lanes import Lanes, lane_set
from ptxemu.machine.memory.windows import mapped_window_at
from ptxemu.machine.texture_unit.blending import blended, unblended
from ptxemu.machine.texture_unit.footprint import (
    CORNERS,
    FRACTION_BITS,
    ONE,
    Tap,
    aim,
    corner_count,
    lay_taps,
    level_size,
    new_taps,
)
from ptxemu.machine.texture_unit.handles import each_image, require_geometry
from ptxemu.machine.warp import fault
from ptxemu.model.images import AXES, CHANNELS, MAX_FILTERED_WIDTH, Image
from ptxemu.model.memory_model import Use
from ptxemu.model.spaces import Space
from ptxemu.model.state import ALL_LANES, WARP_SIZE, WarpState
from ptxemu.runtime import faults

_GATHER_ORDER = (0b10, 0b11, 0b01, 0b00)


class _Row(Struct):
    values = Field(U32, WARP_SIZE)


class Request(Struct):
    """What an instruction sends to the texture unit. What it does not mention is 0."""

    lanes = Field(U32)
    geometry = Field(U32)
    wants_halves = Field(BOOL)
    names_level = Field(BOOL)
    handles = Field(U64, WARP_SIZE)
    layer = Field(U32, WARP_SIZE)
    level = Field(U32, WARP_SIZE)  # like the coordinates, the bits of an f32 or an s32
    coordinates = Records(_Row, AXES)
    offsets = Records(_Row, AXES)


@jit.routine
def sample(state: WarpState, request: Request, hooks: HookSet) -> list[Lanes]:
    """Float coordinates: address, filter, and choose or blend levels."""

    def read(image: Image, lanes: Value, results: _Row) -> None:
        last = image.level_count - 1
        wanted = request.level.view(F32) + where(request.names_level, image.level_bias, 0.0)
        detail = jit.clamp(jit.clamp(wanted, image.lowest_level, image.highest_level), 0.0, last.to(F32))
        _require_filterable(state, lanes, image)

        position = jit.truncate_in_range(detail * ONE)
        position = where(image.filters_levels, position, (position + ONE // 2) & -ONE)
        first, fraction = (position >> FRACTION_BITS).unsigned, position & (ONE - 1)
        levels, taps = image.filters_levels.to(U32) + 1, new_taps(2 * CORNERS)
        with jit.for_range(levels) as index:
            level, weight = jit.minimum(first + index, last), where(index == 0, ONE - fraction, fraction)
            lay_taps(taps[index * CORNERS], image, jit.constant(False, BOOL), level, weight, *_place(request))
            if hooks:
                with jit.for_range(corner_count(image, image.filters_texels)) as corner:
                    tap = taps[index * CORNERS + corner]
                    _announce(state, image, tap, lanes & tap.takes_part, hooks)

        with jit.for_range(image.channels) as channel:
            with when(image.filters_texels | image.filters_levels):
                corners = corner_count(image, image.filters_texels)
                results[channel].values = blended(image, taps, levels, corners, channel)
            with otherwise():
                results[channel].values = unblended(image, taps, channel)

    return _for_each_texture(state, request, read)


@jit.routine
def gather(state: WarpState, request: Request, channel: Value, hooks: HookSet) -> list[Lanes]:
    """One channel of each of the four texels that linear filtering would blend."""

    def read(image: Image, lanes: Value, results: _Row) -> None:
        taps, single = new_taps(CORNERS), jit.constant(1, U32)
        level, weight = jit.constant(0, U32, WARP_SIZE), jit.constant(ONE, S32, WARP_SIZE)
        lay_taps(taps, image, jit.constant(True, BOOL), level, weight, *_place(request))
        with when(channel < image.channels), jit.for_range(CHANNELS) as index:
            tap = taps[jit.vector(_GATHER_ORDER, U32)[index]]
            _announce(state, image, tap, lanes, hooks)
            with when(image.is_float | image.normalized_reads):
                tap.weight, tap.takes_part = ONE, ALL_LANES
                results[index].values = blended(image, tap, single, single, channel)
            with otherwise():
                results[index].values = unblended(image, tap, channel)

    return _for_each_texture(state, request, read)


@jit.routine
def fetch(state: WarpState, request: Request, clamps: Value, hooks: HookSet) -> list[Lanes]:
    """Integer coordinates: one texel, or zeros if there is none. `clamps` limits all but the level to the image."""

    def read(image: Image, lanes: Value, results: _Row) -> None:
        tap, level = new_taps(1), request.level
        layer, coordinates, offsets = _place(request)
        index = [coordinate.signed + offset for coordinate, offset in zip(coordinates, offsets, strict=True)]
        nearest = [jit.clamp(each, 0, size - 1) for each, size in zip(index, level_size(image, level), strict=True)]
        layer = where(clamps, jit.minimum(layer, jit.maximum(image.layers, 1) - 1), layer)
        aim(tap, image, level, layer, [where(clamps, *pair) for pair in zip(nearest, index, strict=True)])
        _announce(state, image, tap, lanes, hooks)
        with jit.for_range(image.channels) as channel:
            results[channel].values = where(jit.from_bitmask(tap.inside), unblended(image, tap, channel), 0)

    return _for_each_texture(state, request, read)


@jit.routine
def extent(state: WarpState, mask: Value, handles: Lanes, is_surface: bool, axis: Value, level: Lanes) -> Lanes:
    """The number of texels along an axis. Layers follow the last axis, and what is absent measures 0."""
    result = Variable(jit.constant(0, U32, WARP_SIZE))
    with each_image(state, handles, mask, is_surface) as (image, lanes):
        # A row of a texture is one texel high.
        flat = jit.constant(0, U32) if is_surface else (axis == 1).to(U32)
        beyond = jit.maximum(where(axis == image.dimensions, image.layers, 0), flat)
        size = where(axis < image.dimensions, jit.maximum(image.size[axis].unsigned >> level, 1), beyond)
        result.value = where(jit.from_bitmask(lanes), where(level < image.level_count, size, 0), result.value)
    return result.value


def _announce(state: WarpState, image: Image, tap: Tap, lanes: Value, hooks: HookSet) -> None:
    if not hooks:
        return
    size, padding = image.channels * image.channel_bytes, image.row_padding.to(U64)
    with jit.for_range(image.level_count) as level:
        width, height, depth = (each.to(U64) for each in level_size(image, level.signed))
        rows = height * depth * jit.maximum(image.layers, 1).to(U64)
        extent = (rows * (width + padding) - padding) * size.to(U64)
        host = jit.Array(image.address_of("levels"), U64)[level]
        offsets = tap.texel.view(U64) - host
        readers = lanes & tap.inside & lane_set(offsets < extent)
        later = jit.Array(image.address_of("later_addresses"), U64)[jit.maximum(level, 1) - 1]
        start = where(level == 0, image.address, later)
        with when(readers != 0):
            # Observers trust that an address and a pointer are the same memory, and a capture could say anything.
            window = mapped_window_at(state, Space.GLOBAL, start, Use.LOAD)
            with when(window.holds(start, extent) & (window.pointer(start).view(U64) == host)):
                for hook in hooks:
                    hook.texels_read(state, readers, start + offsets, tap.texel, size)


def _place(request: Request) -> tuple[Lanes, list[Lanes], list[Lanes]]:
    coordinates = [request.coordinates[axis].values.view(F32) for axis in range(AXES)]
    return request.layer, coordinates, [request.offsets[axis].values.signed for axis in range(AXES)]


def _require_filterable(state: WarpState, lanes: Value, image: Image) -> None:
    message = f"a texture more than {MAX_FILTERED_WIDTH} texels wide can be read only with integer coordinates"
    fault(faults.invalid_operand, state, where(image.size[0] > MAX_FILTERED_WIDTH, lanes, 0), message)


def _for_each_texture(state: WarpState, request: Request, read: Callable[[Image, Value, _Row], None]) -> list[Lanes]:
    """`read` fills in the channels that the texture has. The others are 0, alpha too."""
    merged = [Variable(jit.constant(0, U32, WARP_SIZE)) for _ in range(CHANNELS)]
    results = _Row(jit.scratch(CHANNELS * _Row.SIZE))
    with each_image(state, request.handles, request.lanes, False) as (image, lanes):
        require_geometry(state, lanes, image, request.geometry)
        mismatch = request.wants_halves & ~(image.is_float | image.normalized_reads)
        fault(faults.invalid_operand, state, where(mismatch, lanes, 0), "a texture of integers cannot be read as f16")
        jit.clear(results.pointer, CHANNELS * _Row.SIZE)
        read(image, lanes, results)
        for channel, variable in enumerate(merged):
            variable.value = where(jit.from_bitmask(lanes), results[channel].values, variable.value)
    return [variable.value for variable in merged]
