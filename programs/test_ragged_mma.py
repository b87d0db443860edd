"""A Hypothesis test of a hand-written Tensor Core kernel. Run it with `pytest -s test_ragged_mma.py`."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import ptxemu
from ptxemu.testing import assert_close, strategies

PTX = Path(__file__).with_name("ragged_mma.ptx").read_text()


@st.composite
def operands(draw):
    k = draw(strategies.sizes(40))
    return [draw(strategies.arrays("f16", (rows, k), min_value=-4, max_value=4)) for rows in (16, 8)]


def check_against_numpy(ptx, examples):
    kernel = ptxemu.assemble(ptx).kernel()

    # There is no deadline, since the very first launch compiles the instructions.
    @settings(deadline=None, derandomize=True, max_examples=examples, phases=[Phase.generate, Phase.shrink])
    @given(operands())
    def check(operands):
        a, b = operands
        k = a.shape[1]
        c = np.full((16, 8), np.nan, np.float32)
        kernel(1, 32, [k, a, b, c])
        assert_close(c, a.astype(float) @ b.astype(float).T, atol=1e-3, message=f"k={k}")

    check()


def test_the_kernel_matches_numpy():
    check_against_numpy(PTX, examples=100)


def test_hypothesis_finds_and_shrinks_a_planted_bug():
    # The loop now stops with one column left, which happens only if k is 9, 17, 25...
    broken = PTX.replace("setp.gt.s32 %more, %k_left, 0;", "setp.gt.s32 %more, %k_left, 1;")
    with pytest.raises(AssertionError, match="k=9:") as failure:
        check_against_numpy(broken, examples=2000)
    print(failure.value)
