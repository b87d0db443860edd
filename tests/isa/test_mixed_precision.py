"""Blackwell's arithmetic outside the Tensor Cores."""

import functools
import operator

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.isa.test_narrow_conversion import LANES, SEEDS, decoded, nearest, run

SPECIALS = np.array([0, -0.0, 1, -1, 2.5, -7, 1e-42, np.inf, -np.inf, np.nan], np.float32)


def short_floats(random, *shape):
    """Of 20 bits, so that f64 holds a product and a sum exactly, and f32 does not."""
    return (random.integers(-(2**20), 2**20, shape) / 2**10).astype(np.float32)


@pytest.mark.parametrize(
    ("code", "reference"),
    [
        ("add.f32x2 d, a, b;", lambda a, b, c: a + b),
        ("sub.f32x2 d, a, b;", lambda a, b, c: a - b),
        ("fma.rn.f32x2 d, a, b, c;", lambda a, b, c: a * b + c),
        ("mul.f32x2 a, a, b; sub.f32x2 d, c, a;", lambda a, b, c: c - a * b),
        ("mul.rn.f32x2 a, a, b; add.rn.f32x2 d, a, c;", lambda a, b, c: (a * b).astype(np.float32) + c),
    ],
)
@given(random=SEEDS)
def test_pairs_of_f32(code, reference, random):
    operands = short_floats(random, 3, LANES, 2)
    expected = reference(*operands.astype(float)).astype(np.float32)
    assert (run(code, "u8", *operands).view(np.float32) == expected.ravel()).all()


@pytest.mark.parametrize(("name", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
@given(random=SEEDS)
def test_a_product_of_halves_is_not_rounded_before_an_f32_is_added(name, dtype, random):
    (a, b), c = short_floats(random, 2, LANES).astype(dtype), short_floats(random, LANES)
    expected = (a.astype(float) * b.astype(float) + c).astype(np.float32)
    assert (run(f"fma.rn.f32.{name} d, a, b, c;", "f4", a, b, c) == expected).all()
    assert (run(f"sub.f32.{name} d, a, b;", "f4", a, c) == a.astype(np.float32) - c).all()


@pytest.mark.parametrize(("result", "factor"), [("e4m3", "e2m3"), ("e5m2", "e4m3"), ("e4m3", "e3m2")])
@given(random=SEEDS)
def test_four_narrow_floats_are_rounded_once(result, factor, random):
    a, b, c = random.integers(0, 0x78, (3, LANES, 4), np.uint8) | (random.integers(0, 2, (3, LANES, 4), np.uint8) << 7)
    found = run(f"fma.rn.satfinite.{result}x4.{factor}x4.{result}x4 d, a, b, c;", "u4", a, b, c)
    exact = decoded(a.astype(int), factor) * decoded(b.astype(int), result) + decoded(c.astype(int), result)
    assert (found.view(np.uint8) == nearest(exact, result).ravel()).all()


@given(SEEDS, st.sampled_from(["min", "max"]), st.booleans(), st.booleans())
def test_the_extreme_of_three_and_of_a_warp(random, op, keeps_nan, absolute):
    operands = random.choice(SPECIALS[: random.integers(2, len(SPECIALS) + 1)], (3, LANES))
    reference = getattr(np, f"{op}imum" if keeps_nan else f"f{op}").reduce
    values, nan, sign = abs(operands) if absolute else operands, ".NaN" * keeps_nan, ".abs" * absolute
    np.testing.assert_array_equal(run(f"{op}{nan}{sign}.f32 d, a, b, c;", "f4", *operands), reference(values))
    np.testing.assert_array_equal(
        run(f"redux.sync.{op}{sign}{nan}.f32 d, a, -1;", "f4", operands[0]), reference(values[0])
    )


@pytest.mark.parametrize("op", ["add", "sub", "add.sat", "sub.sat", "min", "max"])
@given(random=SEEDS, name=st.sampled_from(["u8", "s8"]))
def test_four_bytes(op, random, name):
    dtype = np.uint8 if name == "u8" else np.int8
    a, b = random.integers(0, 256, (2, LANES, 4)).astype(dtype)
    exact = {"add": np.add, "sub": np.subtract, "min": np.minimum, "max": np.maximum}[op[:3]](a.astype(int), b)
    expected = np.clip(exact, np.iinfo(dtype).min, np.iinfo(dtype).max) if "sat" in op else exact.astype(dtype)
    assert (run(f"{op}.{name}x4 d, a, b;", "u4", a, b, chip="rtx5090").view(dtype) == expected.ravel()).all()


@given(SEEDS)
def test_clmad_has_no_carries(random):
    operands = random.integers(0, 2**64, (3, LANES), np.uint64)
    low, high = (run(f"clmad.{part}.u64 d, a, b, c;", "u8", *operands).tolist() for part in ("lo", "hi"))
    for lane, (a, b, c) in enumerate(operands.T.tolist()):
        product = functools.reduce(operator.xor, (b << bit for bit in range(64) if (a >> bit) & 1), 0)
        assert (low[lane], high[lane]) == ((product % 2**64) ^ c, (product >> 64) ^ c)
