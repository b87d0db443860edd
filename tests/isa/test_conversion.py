from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ptxemu import AssemblyError, evaluate
from tests import exact
from tests.exact import DTYPES, MODES, assert_same, edge_arrays, from_bits, numbers, to_bits

PRECISIONS = [exact.limits(type).places + 1 for type in ("bf16", "f16", "f32", "f64")]


def dtype(integer_type):
    return np.dtype(f"{integer_type[0].replace('s', 'i')}{int(integer_type[1:]) // 8}")


def edge_integers(type):
    """Sums of a few powers of two, which make ties at every precision, and near misses."""

    def draw(seed):
        random = np.random.default_rng(seed)
        top, other = random.integers(8 * dtype(type).itemsize, size=(2, 256))
        powers = np.array([top, top - random.choice(PRECISIONS, 256), other, np.zeros_like(top)]).clip(0)
        terms = random.integers(-1, 2, powers.shape) << powers
        return terms.sum(axis=0).astype(dtype(type))

    return st.integers(0, 2**32).map(draw)


def every_value(type):
    return from_bits(range(1 << exact.limits(type).width), type)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("types", ["f32.f64", "f16.f64", "bf16.f64", "f16.f32", "bf16.f32", "f16.bf16", "bf16.f16"])
@settings(max_examples=4)
@given(data=st.data())
def test_narrowing_rounds_once(mode, types, data):
    target, source = types.split(".")
    # The target's edges, and what lies halfway to their neighbours or just beside that.
    [edges], [a] = data.draw(edge_arrays(target)), data.draw(edge_arrays(source))
    with np.errstate(all="ignore"):
        following = from_bits(edges.view(f"u{edges.itemsize}") + 1, target)
        ties = ((edges.astype(np.float64) + following.astype(np.float64)) / 2).astype(DTYPES[source])
    tie_bits = ties.view(f"u{ties.itemsize}")
    a = np.concatenate([a, ties, from_bits(tie_bits + 1, source), from_bits(tie_bits - 1, source)])
    assert_same(evaluate(f"cvt.{mode}.{types} d, a;", a=a), [exact.rounded(x, target, mode) for x in numbers(a)], a)


@pytest.mark.parametrize("types", ["f32.f16", "f32.bf16", "f64.f16", "f64.bf16"])
def test_widening_keeps_every_value(types):
    a = every_value(types.split(".")[1])
    with np.errstate(invalid="ignore"):
        assert_same(evaluate(f"cvt.{types} d, a;", a=a), a.astype(np.float64), a)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("types", ["f32.s32", "f32.u64", "f64.s64", "f16.s16", "bf16.s64"])
@settings(max_examples=4)
@given(data=st.data())
def test_integers_round_once(mode, types, data):
    target, source = types.split(".")
    a = data.draw(edge_integers(source))
    expected = [exact.rounded(Fraction(x), target, mode) for x in a.tolist()]
    assert_same(evaluate(f"cvt.{mode}.{types} d, a;", a=a), expected, a)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("types", ["s32.f32", "u64.f32", "u8.f64", "s64.f64", "s16.f16"])
@settings(max_examples=4)
@given(data=st.data())
def test_floats_round_and_saturate_to_integers(mode, types, data):
    target, source = types.split(".")
    info, [a] = np.iinfo(dtype(target)), data.draw(edge_arrays(source, size=192))
    a = np.concatenate([a, np.array([info.min, info.max, info.max - 0.5, -0.5, 2.5], a.dtype)])
    of_nan = (info.min or 1 << info.bits - 1) if "64" in types else 0
    expected = [of_nan if x != x else exact.to_whole(min(max(x, info.min), info.max), mode) for x in numbers(a)]
    assert evaluate(f"cvt.{mode}i.{types} d, a;", a=a).tolist() == expected


@pytest.mark.parametrize("types", ["u8.s32", "s16.u64", "u64.s8", "s32.u32"])
@settings(max_examples=4)
@given(data=st.data())
def test_integers_wrap_or_saturate(types, data):
    target, source = types.split(".")
    info, a = np.iinfo(dtype(target)), data.draw(edge_integers(source))
    assert np.array_equal(evaluate(f"cvt.{types} d, a;", a=a), a.astype(info.dtype))
    assert evaluate(f"cvt.sat.{types} d, a;", a=a).tolist() == [min(max(x, info.min), info.max) for x in a.tolist()]


@pytest.mark.parametrize("type", ["e4m3", "e5m2"])
def test_every_fp8_conversion_agrees_with_ml_dtypes(type):
    small, halves, largest = every_value(type), every_value("f16"), float(exact.limits(type).largest)
    widened = evaluate(f"cvt.rn.f16x2.{type}x2 d, a;", a=small.view(np.uint16))
    narrowed = evaluate(f"cvt.rn.satfinite.{type}x2.f16x2 d, a;", a=halves.view(np.uint32))
    with np.errstate(invalid="ignore"):
        assert_same(widened.view(np.float16), small.astype(np.float64))
        assert_same(narrowed.view(small.dtype), halves.clip(-largest, largest).astype(small.dtype))


@pytest.mark.parametrize(
    ("form", "operands", "result"),
    [
        ("cvt.rn.f16x2.f32", (0x3F800000, 0x40000000), 0x3C004000),
        ("cvt.rn.relu.satfinite.f16x2.f32", (0x7F800000, 0x80000000), 0x7BFF0000),
        ("cvt.rn.satfinite.e4m3x2.f32", (0xFFC00000, 0xFF800000), 0x7FFE),
        ("cvt.rp.ftz.f16.f32", (1,), 1),
        ("cvt.rp.ftz.bf16.f32", (1,), 0),
        ("cvt.f32.f32", (0xFF800001,), 0xFF800001),
        ("cvt.f64.f32", (0xFF800001,), 0xFFF8000020000000),
        ("cvt.ftz.f64.f32", (0xFF800001,), 0x7FFFFFFFE0000000),
        ("cvt.rni.f32.f32", (0xBF000000,), 0x80000000),
        ("cvt.rn.tf32.f32", (0x3F801000,), 0x3F800000),
        ("cvt.rn.tf32.f32", (0xFF800001,), 0x7FFFE000),
        ("cvt.rna.tf32.f32", (0x3F801000,), 0x3F802000),
        ("cvt.rna.tf32.f32", (0x7F800001,), 0x7F800000),
        ("cvt.rna.satfinite.tf32.f32", (0x7F7FFFFF,), 0x7F7FE000),
    ],
)
def test_what_an_h100_does_where_ieee_is_silent(form, operands, result):
    inputs = {name: from_bits(bits, "f32") for name, bits in zip("ab", operands, strict=False)}
    assert to_bits(evaluate(f"{form} d, {', '.join(inputs)};", **inputs)) == result


def test_packing_saturates_and_shifts_in_the_third_operand():
    assert evaluate("cvt.pack.sat.s16.s32 d, a, b;", a=-(10**6), b=5) == 0x80000005
    assert evaluate("cvt.pack.sat.u4.s32.b32 d, a, b, c;", a=99, b=-1, c=0x12345678) == 0x345678F0


@pytest.mark.parametrize(
    ("form", "reason"),
    [
        ("cvt.f16.f32", "narrowing needs"),
        ("cvt.rn.f32.f16", "is exact"),
        ("cvt.rni.f16.f32", "whole number"),
        ("cvt.rn.s32.f32", "`.rn` does not go with"),
        ("cvt.rni.f32.s32", "does not go with"),
        ("cvt.sat.s32.u16", "fits in"),
        ("cvt.rn.ftz.f16.s32", "needs one of the types"),
    ],
)
def test_modifiers_that_ptxas_refuses(form, reason):
    with pytest.raises(AssemblyError, match=reason):
        evaluate(f".reg .b32 d, a; {form} d, a;")
