"""IEEE 754 in exact fractions, as a reference. A number is a Fraction, or a float if it is a zero, infinite or NaN."""

import functools
import math
from fractions import Fraction
from typing import NamedTuple

import ml_dtypes
import numpy as np
from hypothesis import strategies as st

MODES = ("rn", "rz", "rm", "rp")
DTYPES = {
    "f64": np.float64,
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}


class Limits(NamedTuple):
    width: int
    places: int
    lowest_exponent: int
    largest: Fraction


@functools.cache
def limits(type):
    info = ml_dtypes.finfo(DTYPES[type])
    return Limits(info.bits, info.nmant, info.minexp, Fraction(float(info.max)))


def from_bits(bits, type):
    return np.array(bits, f"u{limits(type).width // 8}").view(DTYPES[type])


def to_bits(array):
    return array.view(f"u{array.itemsize}").tolist()


def numbers(array):
    with np.errstate(invalid="ignore"):
        return [Fraction(x) if x and math.isfinite(x) else x for x in array.astype(np.float64).tolist()]


def is_negative(x):
    return x < 0 or (x == 0 and math.copysign(1, x) < 0)


def to_whole(x, mode):
    return {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}[mode](x)


def rounded(x, type, mode="rn", *, ftz=False):
    """The float that is x in `type`. With `ftz`, exponents have no lower limit, and then subnormals are zero."""
    if isinstance(x, float):
        return x
    _, places, lowest, largest = limits(type)
    exponent = x.numerator.bit_length() - x.denominator.bit_length()
    exponent -= abs(x) < Fraction(2) ** exponent
    ulp = Fraction(2) ** ((exponent if ftz else max(exponent, lowest)) - places)
    magnitude = abs(to_whole(x / ulp, mode)) * ulp
    if magnitude > largest:
        magnitude = math.inf if mode in ("rn", "rm" if x < 0 else "rp") else largest
    elif ftz and magnitude < Fraction(2) ** lowest:
        magnitude = 0
    return -float(magnitude) if x < 0 else float(magnitude)


def flushed(x, type):
    return math.copysign(0, x) if abs(x) < 2.0 ** limits(type).lowest_exponent else x


def _like(x):
    """A float that behaves like x beside a zero, an infinity or a NaN."""
    return np.float64(x if isinstance(x, float) else -1 if x < 0 else 1)


def _special(function, *operands):
    with np.errstate(all="ignore"):
        return float(function(*map(_like, operands)))


def product(a, b):
    return _special(np.multiply, a, b) if float in (type(a), type(b)) else a * b


def quotient(a, b):
    return _special(np.divide, a, b) if float in (type(a), type(b)) else a / b


def total(a, b, mode):
    if not (math.isfinite(_like(a)) and math.isfinite(_like(b))):
        return _special(np.add, a, b)
    negative = is_negative(a) | is_negative(b) if mode == "rm" else is_negative(a) & is_negative(b)
    return Fraction(a) + Fraction(b) or (-0.0 if negative else 0.0)


def root(a):
    """Exact, or strictly between the same two multiples of 2^-700 as the root."""
    if isinstance(a, float) or a < 0:
        return _special(np.sqrt, a)
    scaled = int(a * 2**1400)
    whole = math.isqrt(scaled)
    return Fraction(2 * whole + (whole * whole != scaled), 2**701)


def assert_same(got, expected, *operands):
    """Zeros differ by their sign, and all NaNs are alike."""
    with np.errstate(invalid="ignore"):
        results = got.astype(np.float64).tolist()
    for index, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        assert result.hex() == float(wanted).hex(), [hex(to_bits(each)[index]) for each in operands]


def edge_arrays(type, count=1, size=48):
    """`count` arrays whose exponents and fractions lie at or near their ends, or near those of the first array."""
    width, places, lowest, _ = limits(type)
    top, one, full = (1 << width - 1 - places) - 1, 1 - lowest, (1 << places) - 1
    exponents = [0, 1, 2, places, one // 2, one - places - 1, one - 1, one, one + 1, one + places, top - 1, top]

    def draw(seed):
        random, shape = np.random.default_rng(seed), (count, size)

        def either(*choices):
            return np.choose(random.integers(len(choices), size=shape), choices)

        exponent = either(random.choice(exponents, shape), random.integers(top, size=shape))
        exponent = either(exponent, exponent, exponent[0] + random.integers(-2, 3, shape), one - exponent[0])
        cut = random.integers(places + 1, size=shape)
        fraction = random.integers(full + 1, size=shape)
        fraction = either(fraction, fraction >> cut << cut, 1 << cut, full >> cut << cut, random.integers(-2, 3, shape))
        fields = (random.integers(2, size=shape) << width - 1) | exponent.clip(0, top) << places | fraction & full
        return list(from_bits(fields, type))

    return st.integers(0, 2**32).map(draw)
