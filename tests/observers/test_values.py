import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ptxemu.observers.values import as_list, fold, unfold


@pytest.mark.parametrize(
    ("values", "text"),
    [
        (list(range(32)), "0..31"),
        ([7] * 32, "7"),
        (list(range(9, -9, -3)), "9..-6 by -3"),
        ([1] * 4 + [0] * 28, "1 x4, 0 x28"),
        ([*range(16), *range(16)], "0..15, 0..15"),
        ([3, 1, 4, 1, 5], "3, 1, 4, 1, 5"),
        ([(6 << 36) + 4 * lane for lane in range(32)], "0x6000000000..0x600000007c by 4"),
        ([float(lane) for lane in range(8)], "0.0..7.0"),
        ([0.0] * 4 + [-0.0] * 4, "0.0 x4, -0.0 x4"),
        ([[0.5, "inf"]] * 3, "[0.5,inf]"),
    ],
)
def test_folding(values, text):
    assert fold(values) == text


@settings(max_examples=80)
@given(
    st.sampled_from([np.uint64, np.int32, np.float32, np.float64, np.float16, ml_dtypes.bfloat16]),
    st.lists(
        st.tuples(st.integers(-4, 4) | st.integers(0, 2**63 - 99), st.integers(-2, 2), st.integers(1, 9)), min_size=1
    ),
    st.booleans(),
)
def test_text_gives_back_every_bit(dtype, runs, as_bits):
    numbers = np.array([start + stride * at for start, stride, length in runs for at in range(length)][:32])
    size = np.dtype(dtype).itemsize
    with np.errstate(all="ignore"):
        array = numbers.astype(f"u{size}").view(dtype) if as_bits else numbers.astype(dtype)
    values = unfold(fold(as_list(array)), len(array))
    bits = [
        int(value[4:], 16)
        if str(value).startswith("nan:")
        else np.array(float(value) if type(value) is str else value, dtype).view(f"u{size}")
        for value in values
    ]
    assert bits == array.view(f"u{size}").tolist()


def test_floats_get_their_shortest_digits():
    assert as_list(np.array([0.1, np.inf], np.float32)) == [0.1, "inf"]
    assert as_list(np.array([0.1, 65504], np.float16)) == [0.1, 65504.0]
    assert as_list(np.array([0x7FC00001, 0], np.uint32).view(np.float32)) == ["nan:0x7fc00001", 0.0]
