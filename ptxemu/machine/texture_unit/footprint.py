"""Which texels a read touches, and with what weights. Positions between texels have 8 fraction bits."""

from ptxemu import jit
from ptxemu.jit import F64, POINTER, S32, U32, U64, Field, Struct, Value, Variable, when, where
from ptxemu.machine.floats.formats import SINGLE
from ptxemu.machine.lanes import Lanes, lane_set
from ptxemu.model.images import AXES, Addressing, Image
from ptxemu.model.state import WARP_SIZE

FRACTION_BITS = 8
ONE = 1 << FRACTION_BITS
CORNERS = 1 << AXES
"""A level has room for this many taps. Bit 0 of a corner's number means x + 1, bit 1 y + 1, and bit 2 z + 1."""

_OUTSIDE = -1
_FEWEST_COORDINATE_BITS = 21
# A normalised coordinate keeps a bit more past each of these sizes, as measured on an H200.
_LARGE_PLANES, _LARGE_DEPTHS = (8192, 65536), (2300, 16384)
_LARGEST_NORMALIZED = 32.0
_ALL_EVEN_FROM = 2.0**24
_BEYOND_ANY_EDGE = 2.0**20


class Tap(Struct):
    """One texel for each lane."""

    texel = Field(POINTER, WARP_SIZE)
    weight = Field(S32, WARP_SIZE)
    inside = Field(U32)  # the other lanes read the border colour
    takes_part = Field(U32)  # a weight that was only rounded to 0 still passes on an infinity or a NaN


def new_taps(count: int) -> Tap:
    return Tap(jit.scratch(count * Tap.SIZE))


def level_size(image: Image, level: Lanes) -> list[Lanes]:
    return [jit.maximum(image.size[axis] >> level, 1) for axis in range(AXES)]


def aim(tap: Tap, image: Image, level: Lanes, layer: Lanes, index: list[Lanes]) -> None:
    """Point a tap at a texel. All reads of texels rest on this check, whatever their coordinates were."""
    (x, y, z), size = index, level_size(image, level)
    inside = (level < image.level_count) & (layer < jit.maximum(image.layers, 1))
    for position, extent in zip(index, size, strict=True):
        inside &= position.unsigned < extent.unsigned
    start = jit.gather(image.address_of("levels") + where(inside, level, 0) * POINTER.size, POINTER)
    number = ((layer.signed + z) * size[1] + y) * (size[0] + image.row_padding) + x
    tap.texel = start + where(inside, number, 0).to(U64) * (image.channels * image.channel_bytes).to(U64)
    tap.inside = lane_set(inside)


def corner_count(image: Image, linear: Value) -> Value:
    return where(linear, 1 << image.dimensions, 1)


@jit.routine
def lay_taps(
    taps: Tap,
    image: Image,
    gathers: Value,
    level: Lanes,
    level_weight: Lanes,
    layer: Lanes,
    coordinates: list[Lanes],
    offsets: list[Lanes],
) -> None:
    """Fill in one level's taps: the texel at the coordinates, or the 2, 4 or 8 around them."""
    axes, sizes = [], level_size(image, level)
    for axis, (size, bits) in enumerate(zip(sizes, _coordinate_bits(*sizes), strict=True)):
        found = [Variable(jit.constant(0, S32, WARP_SIZE)) for _ in range(3)]
        with when(axis < image.dimensions):
            values = _neighbours(image, image.addressing[axis], gathers, size, bits, coordinates[axis], offsets[axis])
            for variable, value in zip(found, values, strict=True):
                variable.value = value
        axes.append([variable.value for variable in found])
    firsts, seconds, fractions = zip(*axes, strict=True)

    layer = jit.minimum(layer, jit.maximum(image.layers, 1) - 1)
    with jit.for_range(corner_count(image, gathers | image.filters_texels)) as corner:
        is_second = [((corner >> axis) & 1) == 1 for axis in range(AXES)]
        aim(taps[corner], image, level, layer, list(map(where, is_second, seconds, firsts)))
        _weigh(taps[corner], level_weight, list(fractions), is_second)


def _coordinate_bits(width: Lanes, height: Lanes, depth: Lanes) -> list[Lanes]:
    """The fraction bits of each normalised coordinate. Depth counts for all three, and the plane for x and y."""

    def bits_for(size: Lanes, steps: tuple[int, int]) -> Lanes:
        return _FEWEST_COORDINATE_BITS + (size > steps[0]).to(S32) + (size > steps[1]).to(S32)

    of_depth = bits_for(depth, _LARGE_DEPTHS)
    of_plane = jit.maximum(bits_for(jit.maximum(width, height), _LARGE_PLANES), of_depth)
    return [of_plane, of_plane, of_depth]


@jit.routine
def _neighbours(
    image: Image, mode: Value, gathers: Value, size: Lanes, bits: Lanes, coordinate: Lanes, offset: Lanes
) -> list[Lanes]:
    """Along one axis: the texel at or before a coordinate, the next, and how far the coordinate is towards that."""
    x = _in_texels(image, mode, size, bits, coordinate)
    nearest = jit.truncate_in_range(jit.floor(x)).to(S32) * ONE
    # Texel i has its centre at i + 1/2.
    between = jit.truncate_in_range(jit.floor(x * ONE + 0.5)).to(S32) - ONE // 2
    position = where(gathers | image.filters_texels, between, nearest) + offset * ONE
    position = where((mode == Addressing.CLAMP) & ~gathers, jit.clamp(position, 0, (size - 1) * ONE), position)
    first = position >> FRACTION_BITS
    return [_address(mode, size, first), _address(mode, size, first + 1), position & (ONE - 1)]


def _in_texels(image: Image, mode: Value, size: Lanes, bits: Lanes, coordinate: Lanes) -> Lanes:
    """Every step is exact in f64."""
    normal = where(abs(coordinate) >= SINGLE.smallest_normal, coordinate, 0.0)
    u = jit.clamp(normal, -_ALL_EVEN_FROM, _ALL_EVEN_FROM).to(F64)
    x = Variable(u)
    with when(image.normalized_coordinates):
        steps = (1 << bits).to(F64)
        u = jit.floor(u * steps) / steps
        u = where(_repeats(mode), u - 2.0 * jit.floor(u * 0.5), jit.minimum(u, _LARGEST_NORMALIZED))
        x.value = u * size.to(F64)
    return jit.clamp(x.value, -_BEYOND_ANY_EDGE, _BEYOND_ANY_EDGE)


def _repeats(mode: Value) -> Value:
    return (mode == Addressing.WRAP) | (mode == Addressing.MIRROR)


def _address(mode: Value, size: Lanes, index: Lanes) -> Lanes:
    outside = where(mode == Addressing.BORDER, _OUTSIDE, jit.clamp(index, 0, size - 1))
    result = Variable(where(index.unsigned < size.unsigned, index, outside))
    with when(_repeats(mode)):
        period = where(mode == Addressing.MIRROR, 2 * size, size)
        # CPUs divide vectors of floats, but not of integers.
        phase = index - period * jit.truncate_in_range(jit.floor(index.to(jit.F32) / period.to(jit.F32)))
        result.value = where(phase < size, phase, period - 1 - phase)
    return result.value


def _weigh(tap: Tap, level_weight: Lanes, fractions: list[Lanes], is_second: list[Value]) -> None:
    """Split the level's weight between planes, then columns, then rows. Each split rounds, and loses nothing."""

    def split(whole: Lanes, fraction: Lanes, takes_rounded_share: Value) -> Lanes:
        share = (whole * fraction + ONE // 2) >> FRACTION_BITS
        return where(takes_rounded_share, share, whole - share)

    (a, b, c), (right, up, back) = fractions, is_second
    plane = split(level_weight, ONE - c, ~back)
    column = split(plane, a, right)
    tap.weight = split(column, where(right, b, ONE - b), right == up)
    tap.takes_part = lane_set((plane != 0) & ~(right & (a == 0)) & ~(up & (b == 0)))
