import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ptxemu import UnsupportedError, evaluate
from tests import exact
from tests.exact import assert_same, edge_arrays, from_bits, numbers, to_bits
from tests.isa.test_floating import OPERATIONS, run


@pytest.mark.parametrize("opcode", ["add", "sub", "mul", "fma"])
@pytest.mark.parametrize("suffix", ["f16", "ftz.f16", "bf16"])
@settings(max_examples=4)
@given(data=st.data())
def test_singles_and_pairs_are_exact_then_rounded_once(opcode, suffix, data):
    (names, operation), type, ftz = OPERATIONS[opcode], suffix.removeprefix("ftz."), "ftz" in suffix
    operands = data.draw(edge_arrays(type, len(names), size=192))
    columns = [[exact.flushed(x, type) if ftz else x for x in numbers(array)] for array in operands]
    expected = [exact.rounded(operation("rn", *row), type, ftz=ftz) for row in zip(*columns, strict=True)]
    singles = run(f"{opcode}.rn.{suffix}", *operands)
    assert_same(singles, expected, *operands)
    pairs = run(f"{opcode}.rn.{suffix}x2", *(array.view(np.uint32) for array in operands))
    assert to_bits(pairs.view(np.uint16)) == to_bits(singles)


@pytest.mark.parametrize("type", ["f16", "bf16"])
def test_the_smallest_addend_breaks_a_tie_of_the_product(type):
    """(1 + 3 ulp) * 1.5 lies halfway between two numbers. Through f32 it would go down to the even one."""
    ulp = 2.0 ** -exact.limits(type).places
    result = run(f"fma.rn.{type}", 64 * (1 + 3 * ulp), 1.5, from_bits(1, type))
    assert float(result) == 64 * (1.5 + 5 * ulp)


@given(operands=edge_arrays("bf16", 3, size=16))
def test_a_bf16_fma_is_right_alone_in_its_warp(operands):
    """Beside other edge values, some lane nearly always sends the warp down the slow path."""
    expected = [
        exact.rounded(OPERATIONS["fma"][1]("rn", *row), "bf16") for row in zip(*map(numbers, operands), strict=True)
    ]
    assert_same(run("fma.rn.bf16", *(array.repeat(32) for array in operands))[::32], expected, *operands)


@pytest.mark.parametrize(
    ("form", "operands", "result"),
    [
        ("neg.bf16", (0xFF81,), 0x7FFF),
        ("abs.f16", (0x8001,), 0x0001),
        ("fma.rn.oob.f16", (0xFFF7, 0x3C00, 0x3C00), 0),
        ("fma.rn.oob.f16", (0x3C00, 0x3C00, 0x7FF7), 0x7FFF),
        ("fma.rn.relu.bf16", (0x8000, 0x3F80, 0x8000), 0),
        ("add.sat.f16", (0x3C00, 0x3C00), 0x3C00),
        ("max.f16", (0x7C01, 0xBC00), 0xBC00),
        ("min.NaN.xorsign.abs.bf16", (0x7FC0, 0xBF80), 0x7FFF),
    ],
)
def test_what_an_h100_does_where_ieee_is_silent(form, operands, result):
    assert to_bits(run(form, *(from_bits(bits, form.split(".")[-1]) for bits in operands))) == result


def test_a_rounding_that_the_hardware_lacks_is_refused_by_name():
    with pytest.raises(UnsupportedError, match=r"fma\.rz\.bf16"):
        evaluate(".reg .b16 d, a; fma.rz.bf16 d, a, a, a;")
