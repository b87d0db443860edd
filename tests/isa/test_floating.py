import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ptxemu import AssemblyError, evaluate
from tests import exact
from tests.exact import MODES, assert_same, edge_arrays, from_bits, numbers, to_bits

OPERATIONS = {
    "add": ("ab", lambda mode, a, b: exact.total(a, b, mode)),
    "sub": ("ab", lambda mode, a, b: exact.total(a, -b, mode)),
    "mul": ("ab", lambda mode, a, b: exact.product(a, b)),
    "div": ("ab", lambda mode, a, b: exact.quotient(a, b)),
    "fma": ("abc", lambda mode, a, b, c: exact.total(exact.product(a, b), c, mode)),
    "sqrt": ("a", lambda mode, a: exact.root(a)),
}


def run(form, *operands):
    names = "abc"[: len(operands)]
    return evaluate(f"{form} d, {', '.join(names)};", **dict(zip(names, operands, strict=True)))


@pytest.mark.parametrize("opcode", OPERATIONS)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("suffix", ["f32", "ftz.f32", "f64"])
@settings(max_examples=4)
@given(data=st.data())
def test_arithmetic_is_exact_then_rounded_once(opcode, mode, suffix, data):
    (names, operation), type, ftz = OPERATIONS[opcode], suffix[-3:], "ftz" in suffix
    operands = data.draw(edge_arrays(type, len(names), size=96))
    if opcode == "fma":
        with np.errstate(all="ignore"):
            operands[2][::4] = -(operands[0] * operands[1])[::4]
    columns = [[exact.flushed(x, type) if ftz else x for x in numbers(array)] for array in operands]
    expected = [exact.rounded(operation(mode, *row), type, mode, ftz=ftz) for row in zip(*columns, strict=True)]
    assert_same(run(f"{opcode}.{mode}.{suffix}", *operands), expected, *operands)


@pytest.mark.parametrize("type", ["f32", "f64"])
@given(data=st.data())
def test_signs_extremes_and_classes_agree_with_numpy(type, data):
    a, b = data.draw(edge_arrays(type, 2))
    quiet_a, quiet_b = (np.where(np.isnan(each), np.nan, each) for each in (a, b))
    assert_same(run(f"neg.{type}", a), -a)
    assert_same(run(f"abs.{type}", a), abs(a))
    assert to_bits(run(f"copysign.{type}", a, b)) == to_bits(np.copysign(b, a))
    assert np.array_equal(run(f"min.{type}", a, b), np.fmin(quiet_a, quiet_b), equal_nan=True)
    assert np.array_equal(run(f"max.{type}", a, b), np.fmax(quiet_a, quiet_b), equal_nan=True)
    subnormal = (abs(a) < np.finfo(a.dtype).tiny) & (a != 0)
    assert np.array_equal(run(f"testp.subnormal.{type}", a), subnormal)
    assert np.array_equal(run(f"testp.normal.{type}", a), np.isfinite(a) & ~subnormal)


@pytest.mark.parametrize(
    ("form", "operands", "result"),
    [
        ("add.rn.f32", (0xFFC12345, 0x3F800000), 0x7FFFFFFF),
        ("neg.f32", (0x7F800001,), 0x7FFFFFFF),
        ("add.rn.f64", (0x7FF0000000000001, 0xFFF0000000000002), 0xFFF8000000000002),
        ("div.rn.f64", (0x7FF0000000000001, 0xFFF0000000000002), 0x7FF8000000000001),
        ("div.rn.f64", (0, 0), 0xFFF8000000000000),
        ("mul.rn.ftz.f32", (0x00800000, 0x3F7FFFFF), 0),
        ("mul.rn.ftz.f32", (0x3E597187, 0x8196B257), 0x80800000),
        ("add.sat.f32", (0x80000000, 0x80000000), 0),
        ("add.sat.f32", (0x7FC00000, 0x3F800000), 0),
        ("add.sat.f32", (0x3F800000, 0x3F800000), 0x3F800000),
        ("min.f32", (0, 0x80000000), 0x80000000),
        ("max.f32", (0, 0x80000000), 0),
        ("min.NaN.f32", (0x7F800001, 0), 0x7FFFFFFF),
        ("max.xorsign.abs.f32", (0x40000000, 0xBF800000), 0xC0000000),
    ],
)
def test_what_an_h100_does_where_ieee_is_silent(form, operands, result):
    assert to_bits(run(form, *(from_bits(bits, form[-3:]) for bits in operands))) == result


@pytest.mark.parametrize("code", ["fma.f32 d, a, a, a;", "div.f32 d, a, a;", "add.ftz.f64 d, a, a;"])
def test_modifiers_that_ptxas_refuses(code):
    with pytest.raises(AssemblyError, match=r"lacks one of|does not go with"):
        evaluate(f".reg .b32 d, a; {code}")
