import math
from fractions import Fraction

import numpy as np
import pytest

from ptxemu import jit
from ptxemu.jit import F32, S8, S32, S64, U8, U16, U32, target
from tests.jit.native import FLOATS, INTEGERS, LANES, agrees_by_element, edges, native, wrapped


@pytest.mark.parametrize("type", INTEGERS, ids=str)
def test_functions_of_one_integer(type):
    def digits(a):
        return format(a % (1 << type.bits), f"0{type.bits}b")

    def field(position, width):
        return lambda a: jit.bit_field(a, position, width), lambda a: wrapped(a >> position, type.resized(width))

    operations = {
        "count_ones": (jit.count_ones, lambda a: digits(a).count("1")),
        "leading_zeros": (jit.leading_zeros, lambda a: (digits(a) + "1").index("1")),
        "trailing_zeros": (jit.trailing_zeros, lambda a: (digits(a)[::-1] + "1").index("1")),
        "reverse_bits": (jit.reverse_bits, lambda a: int(digits(a)[::-1], 2)),
        "round_up": (lambda a: jit.round_up(a, 16), lambda a: a + (-a % 16)),
        "divide_up": (lambda a: jit.divide_up(a & 63, 7), lambda a: math.ceil((a & 63) / 7)),
        "middle field": field(2, 3),
        "top field": field(type.bits - 5, 5),
        "whole field": field(0, type.bits),
    }
    agrees_by_element(operations, type, literals=edges(type))


@pytest.mark.parametrize("type", INTEGERS, ids=str)
def test_functions_of_two_integers(type):
    operations = {
        "minimum": (jit.minimum, min),
        "maximum": (jit.maximum, max),
        "clamp": (lambda a, b: jit.clamp(a, b, 100), lambda a, b: min(max(a, b), 100)),
        "multiply_high": (jit.multiply_high, lambda a, b: (a * b) >> type.bits),
    }
    agrees_by_element(operations, type, type, literals=[0, type.lowest + 1, type.highest])


@pytest.mark.parametrize("source", [S8, U8, S32, U32, S64], ids=str)
def test_clamping_to_any_type(source):
    operations = {
        type: (lambda a, to=type: jit.clamp_to(a, to), lambda a, to=type: min(max(a, to.lowest), to.highest))
        for type in INTEGERS
    }
    agrees_by_element(operations, source)


@pytest.mark.parametrize("type", FLOATS, ids=str)
def test_functions_of_floats(type):
    def in_range(a):
        return abs(a) < 2.0 ** (type.bits - 1)

    unary = {
        "square_root": (jit.square_root, np.sqrt),
        "floor": (jit.floor, np.floor),
        "ceiling": (jit.ceiling, np.ceil),
        "truncate": (jit.truncate, np.trunc),
        "round_to_even": (jit.round_to_even, np.rint),
        "is_nan": (jit.is_nan, np.isnan),
        # Whatever comes out is one number, and not poison.
        "truncate_in_range": (
            lambda a: (whole := jit.truncate_in_range(a)) ^ jit.where(in_range(a), 0, whole),
            lambda a: int(a) if in_range(a) else 0,
        ),
    }
    binary = {
        "minimum": (jit.minimum, lambda a, b: a if a < b else b),
        "maximum": (jit.maximum, lambda a, b: a if a > b else b),
        "copy_sign": (jit.copy_sign, np.copysign),
    }
    agrees_by_element(unary, type, literals=edges(type))
    agrees_by_element(binary, type, type, literals=[0.0, -0.0, math.nan])


def rounded_once(a, b, c):
    if not (np.isfinite(a) and np.isfinite(b)):
        return a * b + c
    if not np.isfinite(c):
        return c
    exact, limits = Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c)), np.finfo(a.dtype)
    if not exact:
        return a * b + c
    exponent = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
    unit = Fraction(2) ** (max(exponent, limits.minexp) - limits.nmant)
    size = round(abs(exact) / unit) * unit
    return (math.inf if size > Fraction(float(limits.max)) else float(size)) * (1 if exact > 0 else -1)


@pytest.mark.parametrize("type", FLOATS, ids=str)
def test_a_fused_multiply_add_rounds_once(type):
    error = (lambda a, b: jit.fused_multiply_add(a, b, -(a * b)), lambda a, b: rounded_once(a, b, -(a * b)))
    agrees_by_element({"any sum": (jit.fused_multiply_add, rounded_once)}, type, type, type)
    agrees_by_element({"the product's error": error}, type, type)


@pytest.mark.parametrize("type", FLOATS, ids=str)
def test_elementary_functions_are_close(type):
    names = ["sin", "cos", "exp2", "log2"]
    run = native(lambda a: {name: jit.elementary(name, a) for name in names}, (type, LANES))
    for numbers in np.resize(np.array(edges(type), type.dtype), (5, LANES)):
        for name, results in run(numbers).items():
            with np.errstate(all="ignore"):
                np.testing.assert_allclose(results, getattr(np, name)(numbers), rtol=4 * np.finfo(type.dtype).eps)


def test_every_half_widens_exactly():
    run = native(lambda a: {"vector": jit.widen_half(a), "scalar": jit.widen_half(a[1])}, (U16, 32))
    bits = np.arange(1 << 16).astype(np.uint16)
    wide = bits.astype(np.uint32)
    quiet = ((wide & 0x8000) << 16) | 0x7FC00000 | ((wide & 0x3FF) << 13)
    with np.errstate(invalid="ignore"):
        halves = bits.view(np.float16)
        expected = np.where(np.isnan(halves), quiet, halves.astype(np.float32).view(np.uint32)).reshape(-1, 32)
    results = [run(row) for row in bits.reshape(-1, 32)]
    assert np.array_equal([each["vector"].view(np.uint32) for each in results], expected)
    assert np.array_equal([each["scalar"].view(np.uint32) for each in results], expected[:, 1:2])


@pytest.mark.skipif(not target.has("f16c"), reason="the CPU has no instruction for it")
def test_narrowing_to_a_half_rounds_to_nearest():
    narrowed = (lambda a: jit.widen_half(jit.narrow_half(a)), np.float16)
    agrees_by_element({"narrow_half": narrowed}, F32, literals=[65519.0, 65520.0, 2.0**-25, 2049.0, 2051.0])
