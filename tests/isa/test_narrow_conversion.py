"""The references pick from a table of every value of a format, with exact arithmetic in f64."""

import functools

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.kernels import kernel

FORMATS = {
    "e2m1": (ml_dtypes.float4_e2m1fn, 4), "e2m3": (ml_dtypes.float6_e2m3fn, 6), "e3m2": (ml_dtypes.float6_e3m2fn, 6),
    "e4m3": (ml_dtypes.float8_e4m3fn, 8), "e5m2": (ml_dtypes.float8_e5m2, 8),
}  # fmt: skip
LANES = 32
SEEDS = st.integers(0, 2**32).map(np.random.default_rng)


@functools.cache
def _one_instruction(code, sizes, target):
    names = "dabcef"[: len(sizes)]
    body = " ".join(f".reg .b{8 * size} {name};" for name, size in zip(names, sizes, strict=True))
    body += "mad.wide.u32 %data, %t, 8, %data;"
    for row, name in enumerate(names[1:], 1):
        body += f"ld.b{8 * sizes[row]} {name}, [%data + {8 * LANES * row}];"
    return kernel(f"{body} {code} st.b{8 * sizes[0]} [%data], d;", "data", target=target, version=9.4)


def run(code, dtype, *operands, chip="b200"):
    """`d` of one instruction. Its operands a, b, c, e and f have a row for each lane, which is packed."""
    rows = [np.ascontiguousarray(each).reshape(LANES, -1).view(np.uint8) for each in operands]
    size, data = np.dtype(dtype).itemsize, np.zeros((1 + len(rows), LANES, 8), np.uint8)
    for place, row in zip(data[1:], rows, strict=True):
        place[:, : row.shape[1]] = row
    sizes = size, *(row.shape[1] for row in rows)
    _one_instruction(code, sizes, "sm_100a" if chip == "b200" else "sm_120a")(1, LANES, [data], chip=chip)
    return data[0, :, :size].copy().view(dtype).squeeze()


def decoded(codes, name):
    dtype, bits = FORMATS[name]
    return (np.asarray(codes) % (1 << bits)).astype(np.uint8).view(dtype).astype(float)


def magnitudes(name):
    values = decoded(np.arange(1 << (FORMATS[name][1] - 1)), name)
    return values[np.isfinite(values)]


def nearest(values, name):
    """Codes, with ties to the even one, and saturating."""
    table = magnitudes(name)
    order = np.r_[0 : len(table) : 2, 1 : len(table) : 2]
    distances = abs(np.minimum(abs(values), table[-1])[..., None] - table[order])
    return order[distances.argmin(axis=-1)] | (np.signbit(values) << (FORMATS[name][1] - 1))


def around(random, name, shape):
    """Values of the format, ties between them, their neighbours in f32, and some beyond its range."""
    table = magnitudes(name)
    points = np.r_[table, (table[1:] + table[:-1]) / 2, 2 * table[-1], np.inf].astype(np.float32)
    values = random.choice(points, shape) * random.choice([1, 1, 1 + 2**-23, 1 - 2**-23], shape)
    return (values * random.choice([-1, 1], shape)).astype(np.float32)


def packed(codes, name):
    """Elements of 4 bits share a byte."""
    return (codes[:, ::2] | (codes[:, 1::2] << 4) if name == "e2m1" else codes).astype(np.uint8)


@pytest.mark.parametrize("name", ["e2m1", "e2m3", "e3m2"])
@given(SEEDS, st.booleans())
def test_two_f32_round_to_nearest_even_and_the_first_goes_on_top(name, random, relu):
    values = around(random, name, (LANES, 2))
    codes = nearest(np.where(relu & np.signbit(values), 0, values), name)
    expected = packed(codes, name).view("u1" if name == "e2m1" else "u2").ravel()
    found = run(f"cvt.rn{'.relu' * relu}.satfinite.{name}x2.f32 d, a, b;", expected.dtype, *values.T[::-1])
    assert (found == expected).all()


@pytest.mark.parametrize("name", FORMATS)
@given(random=SEEDS)
def test_a_pair_of_bf16_narrows(name, random):
    values = around(random, name, (LANES, 2)).astype(ml_dtypes.bfloat16)
    expected = packed(nearest(values.astype(float), name), name).view("u1" if name == "e2m1" else "u2")
    assert (run(f"cvt.rn.satfinite.{name}x2.bf16x2 d, a;", expected.dtype, values) == expected.ravel()).all()


@pytest.mark.parametrize("name", FORMATS)
@given(random=SEEDS)
def test_widening_multiplies_each_half_by_its_own_scale(name, random):
    codes = random.integers(0, 1 << FORMATS[name][1], (LANES, 2))
    scales = random.integers(30, 220, (LANES, 2), np.uint8)
    found = run(f"cvt.rn.scaled::n2::ue8m0.bf16x2.{name}x2 d, a, b;", "u4", packed(codes, name), scales)
    expected = decoded(codes, name) * 2.0 ** (scales - 127.0)
    np.testing.assert_array_equal(found.view(ml_dtypes.bfloat16).astype(float), expected.ravel())


@pytest.mark.parametrize(("mode", "rounded"), [("rz", np.floor), ("rp", np.ceil)])
@given(random=SEEDS)
def test_a_scale_is_a_power_of_two(mode, rounded, random):
    values = random.choice([1, 1 + 2**-23, 1.5], (LANES, 2)) * 2.0 ** random.integers(-130, 128, (LANES, 2))
    values = values.astype(np.float32)
    found = run(f"cvt.{mode}.satfinite.ue8m0x2.f32 d, a, b;", "u2", *values.T[::-1]).view(np.uint8)
    assert (found == np.clip(rounded(np.log2(values.astype(float))) + 127, 0, 254).ravel()).all()


@given(SEEDS)
def test_s2f6_counts_sixty_fourths(random):
    values = (random.integers(-600, 600, (LANES, 2)) / 256).astype(np.float32)
    found = run("cvt.rn.satfinite.s2f6x2.f32 d, a, b;", "u2", *values.T[::-1])
    assert (found.view(np.int8) == np.clip(np.rint(values * 64), -128, 127).ravel()).all()
    assert (run("cvt.rn.bf16x2.s2f6x2 d, a;", "u4", found).view(ml_dtypes.bfloat16) == found.view("i1") / 64).all()


@pytest.mark.parametrize(("name", "dtype", "lost"), [("f16", np.float16, 13), ("bf16", ml_dtypes.bfloat16, 16)])
@given(random=SEEDS)
def test_random_bits_are_added_to_those_that_truncation_loses(name, dtype, lost, random):
    values = (random.uniform(1, 1000, (LANES, 2)) * random.choice([-1, 1], (LANES, 2))).astype(np.float32)
    noise = random.integers(0, 1 << lost, (LANES, 2), np.uint16)
    expected = ((values.view(np.uint32) + noise) >> lost << lost).view(np.float32)
    found = run(f"cvt.rs.{name}x2.f32 d, a, b, c;", "u4", *values.T[::-1], noise)
    assert (found.view(dtype).astype(np.float32) == expected.ravel()).all()


# For each element of the result, lowest first, the bits of `rbits` that it takes, the weightiest first. They were
# measured on sm_100: see experiments/nvidia_rs_bit_probe in github.com/vkuzo/quant_cast_bench, at 41fec09.
BITS_OF_BYTES = np.r_[15:-1:-1], np.r_[0:16], np.r_[31:15:-1], np.r_[16:32]
BITS_OF_NIBBLES = np.r_[23:15:-1, 7:-1:-1], np.r_[0:8, 16:24], np.r_[31:23:-1, 15:7:-1], np.r_[8:16, 24:32]


@pytest.mark.parametrize("name", FORMATS)
@given(random=SEEDS)
def test_each_of_four_values_takes_the_random_bits_that_it_does_on_a_gpu(name, random):
    table, rbits = magnitudes(name), random.integers(0, 2**32, LANES, np.uint32)
    width, taken = (4, BITS_OF_NIBBLES) if name == "e2m1" else (8, BITS_OF_BYTES)
    chances = np.array([((rbits[:, None] >> bits) & 1) @ 2 ** np.r_[15:-1:-1] for bits in taken])
    # Each value is just enough for a carry, or just too little.
    below, carries = random.integers(0, len(table) - 1, (4, LANES)), random.integers(0, 2, (4, LANES))
    values = table[below] + np.diff(table)[below] * (2**16 - 1 - chances + carries) / 2**16
    code = f"cvt.rs.satfinite.{name}x4.f32 d, {{a, b, c, e}}, f;"
    found = run(code, f"u{width // 2}", *values[::-1].astype(np.float32), rbits)
    np.testing.assert_array_equal((found >> width * np.arange(4)[:, None]) % (1 << width), below + carries)
