import math

import numpy as np
import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st

from ptxemu import LaunchError
from ptxemu.isa.dtypes import dtype_of
from ptxemu.isa.types import TYPES
from ptxemu.testing import strategies


def smallest(strategy, condition):
    return find(strategy, condition, settings=settings(max_examples=500))


@pytest.mark.parametrize("name", [name for name, type in TYPES.items() if 8 <= type.bits <= 64 or name == "pred"])
@settings(max_examples=5)
@given(data=st.data())
def test_arrays_of_every_type_are_ready_to_pass(name, data):
    array = data.draw(strategies.arrays(name, (3, 50)))
    assert (array.dtype, array.shape, array.flags.carray) == (dtype_of(TYPES[name]), (3, 50), True)


@pytest.mark.parametrize("name", ["f64", "f16", "tf32", "bf16", "e4m3", "s8", np.uint64])
@settings(max_examples=10)
@given(data=st.data())
def test_bounds_hold_even_if_the_type_lacks_them(name, data):
    array = data.draw(strategies.arrays(name, strategies.sizes(64), min_value=0.3, max_value=5.1)).astype(float)
    assert array.min() >= 0.3
    assert array.max() <= 5.1


@given(strategies.arrays("e2m3", 64, min_value=-3.1, max_value=-0.3))
def test_negative_bounds_hold_in_six_bits(array):
    assert -3.1 <= array.astype(float).min() <= array.astype(float).max() <= -0.3


@given(strategies.arrays("e5m2", 64, finite=True), strategies.arrays("tf32", 64))
def test_finite_and_tf32(finite, tf32):
    assert np.isfinite(finite).all()
    assert not (tf32.view(np.uint32) % (1 << 13)).any()


@pytest.mark.parametrize(("name", "value"), [("f32", "nan"), ("f32", "-0.0"), ("f32", "1e-45"), ("s32", "-2147483648")])
def test_the_values_that_break_kernels_turn_up(name, value):
    assert str(smallest(strategies.values(name), lambda drawn: str(drawn) == value)) == value


def test_sizes_shrink_to_the_first_with_the_bug():
    assert smallest(strategies.sizes(), lambda size: size > 40 and size % 8 == 1) == 41


@given(strategies.blocks(dimensions=3), strategies.blocks(256, dimensions=2, whole_warps=True), strategies.grids(9))
def test_shapes_are_legal(block, whole, grid):
    assert 1 <= math.prod(block) <= 1024
    assert block[2] <= 64
    assert math.prod(whole) in range(32, 257, 32)
    assert 1 <= grid[0] <= 9


def test_an_empty_range_is_refused():
    with pytest.raises(LaunchError, match="no float16 lies"):
        strategies.values("f16", min_value=1e6)
    with pytest.raises(LaunchError, match="no float6_e2m3fn lies"):
        strategies.values("e2m3", min_value=8)
    with pytest.raises(LaunchError, match="no multiple of 32"):
        strategies.sizes(31, multiple_of=32)
