import ml_dtypes
import numpy as np
import pytest

import ptxemu
from ptxemu.testing import assert_close, assert_equal

FLOATS = [np.float64, np.float32, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
MATRIX = np.arange(1, 1 + 35 * 37, dtype=np.float32).reshape(35, 37)


def failure(actual, expected, assertion=assert_equal, **options):
    with pytest.raises(AssertionError) as raised:
        assertion(actual, expected, **options)
    return str(raised.value)


def spoiled(*places, by=-1, matrix=MATRIX):
    copy = matrix.copy()
    for place in places:
        copy[place] = by
    return copy


@pytest.mark.parametrize("dtype", FLOATS)
def test_ulps_count_the_values_between(dtype):
    expected = np.array([1, -1.5, 0], dtype)
    actual = (expected.view(f"u{expected.itemsize}") + 2).view(dtype)
    assert_close(actual, expected, ulps=2)
    assert "3 of 3 elements differ by more than ulps=1" in failure(actual, expected, assert_close)
    assert_close(actual[2:], -actual[2:], ulps=4)
    failure(actual[2:], -actual[2:], assert_close, ulps=3)


def test_ulps_of_the_types_whose_top_bit_is_no_sign():
    scales = np.array([1, 2, 2.0**-127], ml_dtypes.float8_e8m0fnu)
    assert_close(scales[0], scales[1])
    failure(scales[2], scales[1], assert_close)
    assert_close(np.array([-0.125], ml_dtypes.float6_e2m3fn), [0])


@pytest.mark.parametrize("dtype", FLOATS)
def test_zeros_and_nans(dtype):
    zero, nan = np.array([0.0], dtype), np.array([np.nan], dtype)
    other_nan = (nan.view(f"u{nan.itemsize}") ^ 1 << 8 * nan.itemsize - 1).view(dtype)
    failure(zero, -zero)
    assert_close(zero, -zero, ulps=0)
    assert_equal(nan, other_nan)
    failure(nan, other_nan, nan_bits=True)
    failure(nan, zero, assert_close, atol=np.inf, ulps=2**70)
    failure(nan, [1e30])


@pytest.mark.parametrize("dtype", FLOATS[:4])
def test_what_was_never_written_is_not_the_nan_that_was_expected(dtype):
    unwritten = ptxemu.empty(2, dtype)
    assert "`sanitize=True`" in failure(unwritten, np.nan, assert_close, atol=1)
    assert_equal(unwritten, unwritten.copy())


def test_infinity_is_close_only_to_itself():
    assert_close([np.inf], [np.inf], rtol=1)
    failure([1.0], [np.inf], assert_close, rtol=1)
    failure(np.float16([np.inf]), np.float16([65504]), assert_close, ulps=5)


def test_a_wider_reference_is_rounded_once():
    assert_equal(np.float32([0.1]), [0.1])
    # Just above a tie: going by way of f32 would round it down to 1.
    assert_equal(np.array([1 + 2**-7], ml_dtypes.bfloat16), [1 + 2**-8 + 2**-40])


def test_integers_are_compared_by_value_to_the_last_bit():
    assert_equal(np.uint8([3]), [3.0])
    failure(np.uint64([2**64 - 1]), np.uint64([2**64 - 2]))
    failure(np.uint32([2**32 - 1]), [-1])
    assert_close(np.int64([2**62]), np.uint64([2**62 + 3]), atol=3)
    failure(np.int32([5]), [6], assert_close)


def test_shapes():
    assert_equal(MATRIX.ravel(), MATRIX)
    assert_equal(MATRIX.T, MATRIX.astype(">f4").T)
    assert_equal(np.ones((2, 2)), 1)
    assert "the shape is (35, 37), but (37,) is expected" in failure(MATRIX, MATRIX[0])
    assert "it is transposed" in failure(MATRIX.T, MATRIX)


@pytest.mark.parametrize(
    ("actual", "patterns"),
    [
        (MATRIX.T.reshape(35, 37), ["transposed"]),
        (spoiled(np.s_[16:32, 8:16]), ["one tile: only the 16x8 at [16:32, 8:16]"]),
        (spoiled(np.s_[:, 32:]), ["the ragged edge: only columns from 32 on"]),
        (spoiled(np.s_[32:], np.s_[:, 32:]), ["the ragged edge: only rows from 32 on and columns from 32 on"]),
        (spoiled(np.s_[32:], by=0), ["never written", "the ragged edge: only rows from 32 on,"]),
        (spoiled(np.s_[::3], by=np.nan), ["never written"]),
        (spoiled(np.s_[::5, ::7]), []),
        (spoiled((3, 3)), []),
        (MATRIX + 1, []),
    ],
)
def test_patterns_are_named_and_never_invented(actual, patterns):
    named = [line.removeprefix("  pattern: ") for line in failure(actual, MATRIX).splitlines() if "pattern" in line]
    assert len(named) == len(patterns), named
    assert all(map(str.startswith, named, patterns)), named


def test_the_edge_of_a_flat_array():
    flat = np.ones(1000)
    assert "only elements from 768 on" in failure(spoiled(np.s_[768:], matrix=flat), flat)


def test_the_map():
    ones = np.ones((4, 128))
    assert failure(spoiled(np.s_[1, :5], matrix=ones), ones, message="c").splitlines()[-5:] == [
        "  map, 1x2 elements to a character (# wrong, + partly wrong, . right):",
        "    0 " + "." * 64,
        "    1 ##+" + "." * 61,
        "    2 " + "." * 64,
        "    3 " + "." * 64,
    ]


def test_a_tensor_of_bf16_is_compared_as_floats():
    torch = pytest.importorskip("torch")
    tensor = torch.tensor([1.5], dtype=torch.bfloat16)
    assert_close(tensor, [1.49], atol=0.02)
    assert "[0] is 1.5" in failure(tensor, [1.25])


@pytest.mark.parametrize(
    ("actual", "hinted"),
    [
        (np.uint32([0x7FF77FF7, 5]).view("f4"), True),
        (np.float32([np.nan, 5]), True),
        (np.int32([0x7FF77FF7 + 5, 5]), True),
        (np.uint32([(5 + 32 * 0x7FF77FF7) % 2**32, 5]), True),
        (np.uint64([0x7FF77FF77FF77FF7 + 5, 5]), True),
        (np.uint8([0xF7, 0x7F]), True),
        (np.int32([2**31 - 1, 6]), False),
        (np.float32([np.inf, 0]), False),
        (np.uint8([0x7F, 5]), False),
    ],
)
def test_what_looks_unwritten_suggests_the_sanitizer(actual, hinted):
    with pytest.raises(AssertionError) as raised:
        assert_equal(actual, 5)
    assert ("`sanitize=True`" in str(raised.value)) == hinted


COLUMNS = np.arange(32)


@pytest.mark.parametrize(
    ("reorder", "pattern"),
    [
        (lambda a: a[:, COLUMNS ^ 1], "swapped pairs of columns: column i has the value of column i ^ 1"),
        (lambda a: a[COLUMNS ^ 8], "swapped rows: row i has the value of row i ^ 8"),
        (lambda a: a[:, ::-1], "reversed"),
        (lambda a: a.reshape(32, 8, 2, 2).swapaxes(2, 3).reshape(32, 32), "interleaved columns"),
        (lambda a: np.pad(a[2:], [(0, 2), (0, 0)]), "shifted: row i has the value of row i + 2"),
        (lambda a: np.roll(a, 1, axis=1), "shifted: column i has the value of column i - 1"),
        (lambda a: a.reshape(2, 2, 8, 2, 2, 8).swapaxes(1, 4).reshape(32, 32), "swapped quarters"),
        (lambda a: a[:, np.random.default_rng(1).permutation(32)], None),
    ],
)
def test_right_values_in_wrong_places_are_named(reorder, pattern):
    expected = np.random.default_rng(0).standard_normal((32, 32)).astype(np.float16)
    text = failure(reorder(expected), expected)
    assert f"pattern: {pattern}" in text if pattern else "pattern" not in text
