"""From stored texels to one channel of a result, which is 32 bits whatever the format."""

from ptxemu import jit
from ptxemu.jit import F32, F64, S32, S64, U8, U16, U32, Field, Struct, Value, Variable, otherwise, when, where
from ptxemu.machine.floats.formats import DOUBLE, HALF, SINGLE, power_of_two
from ptxemu.machine.lanes import Lanes, lane_set
from ptxemu.machine.texture_unit.footprint import CORNERS, FRACTION_BITS, ONE, Tap
from ptxemu.model.images import Image
from ptxemu.model.state import ALL_LANES, WARP_SIZE

_PLANE_CORNERS = 4
_TEXEL_GUARD_BITS = 4
_SUM_GUARD_BITS = 15
_EXPONENT_STEP = 4
_WIDENED_HALF_NAN = 0x7FFFE000


@jit.routine
def unblended(image: Image, tap: Tap, channel: Value) -> Lanes:
    texel = _texel(image, tap, channel)
    with when(image.normalized_reads):
        jit.leave(_normalize(texel.signed, (1 << (8 * image.channel_bytes - image.is_signed.to(U32))) - 1))
    return texel


def blended(image: Image, taps: Tap, levels: Value, corners: Value, channel: Value) -> Lanes:
    """The weighted sum of `corners` taps in each of one or two `levels`."""
    result = Variable(jit.constant(0, U32, WARP_SIZE))
    with when(image.is_float):
        result.value = _blend_floats(image, taps, levels, corners, channel)
    with otherwise():
        result.value = _blend_integers(image, taps, levels, corners, channel)
    return result.value


@jit.routine
def _texel(image: Image, tap: Tap, channel: Value) -> Lanes:
    """An integer widened by its sign, or a float as the bits of an f32."""
    size, stored = image.channel_bytes, Variable(jit.constant(0, U32, WARP_SIZE))
    for type in U8, U16, U32:
        with when(size == type.size):
            stored.value = jit.gather(tap.texel + channel * type.size, type).to(U32)
    bits = where(jit.from_bitmask(tap.inside), stored.value, image.border[channel])
    with when(image.is_float & (size == 2)):
        # Unlike a conversion, this leaves a signalling NaN as it is.
        is_special = (bits & HALF.exponent_mask) == HALF.exponent_mask
        special = ((bits >> 15) << 31) | SINGLE.exponent_mask | ((bits & 0x3FF) << 13)
        jit.leave(where(is_special, special, jit.widen_half(bits.to(U16)).unsigned))
    spare = where(image.is_signed, 32 - 8 * size, 0)
    return ((bits.signed << spare) >> spare).unsigned


def _normalize(value: Lanes, largest: Value) -> Lanes:
    return jit.maximum(value.to(F32) / largest.to(F32), -1.0).unsigned


@jit.routine
def _blend_integers(image: Image, taps: Tap, levels: Value, corners: Value, channel: Value) -> Lanes:
    """The result has 16 bits, so 8-bit texels are scaled up: by 65535/255, or by nearly 32767/127."""
    running = Variable(jit.constant(0, S32, WARP_SIZE))
    with jit.for_range(levels) as level, jit.for_range(corners) as corner:
        tap = taps[level * CORNERS + corner]
        running.value += tap.weight * _texel(image, tap, channel).signed
    total = running.value
    from_u8 = (257 * total + ONE // 2) >> FRACTION_BITS
    from_s8 = total + (((total >> 4) + (total >> 12) + 4) >> 3)
    from_16_bits = (total + ONE // 2) >> FRACTION_BITS
    scaled = where(image.channel_bytes == 2, from_16_bits, where(image.is_signed, from_s8, from_u8))
    return _normalize(scaled, where(image.is_signed, jit.constant(32767, U32), 65535))


class _Row(Struct):
    values = Field(F64, WARP_SIZE)


class _FloatBlend:
    """The hardware aligns floats to a common exponent and adds them as integers. They fit in an f64, exactly."""

    def __init__(self, image: Image, channel: Value) -> None:
        self.image, self.channel = image, channel
        self.is_half = image.channel_bytes == 2
        self.fraction_bits = where(self.is_half, jit.constant(HALF.fraction_bits, S64), SINGLE.fraction_bits)
        self.least_exponent = where(self.is_half, jit.constant(1 - HALF.bias, S64), 1 - SINGLE.bias)
        self.top_exponent = Variable(self.least_exponent.broadcast(WARP_SIZE))
        self.total = Variable(jit.constant(0.0, F64, WARP_SIZE))
        self.non_finite = Variable(jit.constant(0.0, F32, WARP_SIZE))
        self.all_minus_zero = Variable(jit.constant(ALL_LANES, U32))

    def add_level(self, taps: Tap, corners: Value) -> None:
        planes, sums = jit.divide_up(corners, _PLANE_CORNERS), _Row(jit.scratch(2 * _Row.SIZE))
        with jit.for_range(planes) as plane:
            sums[plane].values = self._plane_sum(taps[plane * _PLANE_CORNERS], jit.minimum(corners, _PLANE_CORNERS))
        exponent = jit.round_up(self.top_exponent.value, _EXPONENT_STEP)
        unit = exponent - self.fraction_bits - _SUM_GUARD_BITS
        self.total.value = jit.floor(self.total.value * power_of_two(-unit))
        with jit.for_range(planes) as plane:
            self.total.value += jit.floor(sums[plane].values * power_of_two(-unit))
        self.total.value *= power_of_two(unit)

    def result(self) -> Lanes:
        total, non_finite = self.total.value, self.non_finite.value
        unit = jit.maximum(_exponent(total), self.least_exponent - (~self.is_half).to(S64)) - self.fraction_bits
        magnitude = jit.floor(abs(total) * power_of_two(-unit) + 0.5) * power_of_two(unit)
        magnitude = where(magnitude < SINGLE.smallest_normal, 0.0, magnitude).to(F32)
        finite = where((total < 0.0) | jit.from_bitmask(self.all_minus_zero.value), -magnitude, magnitude)
        nan = where(self.is_half, jit.constant(_WIDENED_HALF_NAN, U32), SINGLE.nan_bits)
        return where(jit.is_nan(non_finite), nan, where(non_finite == 0.0, finite, non_finite).unsigned)

    def _plane_sum(self, taps: Tap, corners: Value) -> Lanes:
        texels = _Row(jit.scratch(_PLANE_CORNERS * _Row.SIZE))
        exponent = Variable(self.least_exponent.broadcast(WARP_SIZE))
        with jit.for_range(corners) as corner:
            texel = where(taps[corner].weight == 0, 0.0, self._finite_texel(taps[corner])).to(F64)
            texels[corner].values = texel
            exponent.value = jit.maximum(exponent.value, _exponent(texel))
        self.top_exponent.value = jit.maximum(self.top_exponent.value, exponent.value)

        unit = exponent.value - self.fraction_bits - _TEXEL_GUARD_BITS
        total = Variable(jit.constant(0.0, F64, WARP_SIZE))
        with jit.for_range(corners) as corner:
            total.value += jit.truncate(texels[corner].values * power_of_two(-unit)) * taps[corner].weight.to(F64)
        return total.value * power_of_two(unit - FRACTION_BITS)

    def _finite_texel(self, tap: Tap) -> Lanes:
        """Infinities, NaNs and the signs of zeros bypass the adder."""
        texel = _texel(self.image, tap, self.channel).view(F32)
        is_finite, is_zero = abs(texel) < float("inf"), abs(texel) < SINGLE.smallest_normal
        self.non_finite.value += where(jit.from_bitmask(tap.takes_part) & ~is_finite, texel, 0.0)
        self.all_minus_zero.value &= ~tap.takes_part | lane_set(is_zero & (texel.signed < 0))
        return where(is_finite & ~is_zero, texel, 0.0)


@jit.routine
def _blend_floats(image: Image, taps: Tap, levels: Value, corners: Value, channel: Value) -> Lanes:
    blend = _FloatBlend(image, channel)
    with jit.for_range(levels) as level:
        blend.add_level(taps[level * CORNERS], corners)
    return blend.result()


def _exponent(value: Lanes) -> Lanes:
    return (abs(value).signed >> DOUBLE.fraction_bits) - DOUBLE.bias
