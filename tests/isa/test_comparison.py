import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ptxemu import AssemblyError, evaluate
from tests.exact import edge_arrays, to_bits

RELATIONS = {
    "eq": np.equal,
    "ne": lambda a, b: (a != b) & (a == a) & (b == b),
    "le": np.less_equal,
    "gt": np.greater,
    "neu": np.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "num": lambda a, b: ~np.isnan(a) & ~np.isnan(b),
}


@pytest.mark.parametrize("relation", RELATIONS)
@pytest.mark.parametrize("type", ["f32", "f64", "bf16"])
@settings(max_examples=2)
@given(data=st.data())
def test_floats_compare_as_in_numpy(relation, type, data):
    a, b = data.draw(edge_arrays(type, 2, size=600))
    b[::5] = a[::5]
    with np.errstate(invalid="ignore"):
        assert np.array_equal(evaluate(f"setp.{relation}.{type} p, a, b;", a=a, b=b), RELATIONS[relation](a, b))


def test_the_type_decides_the_order_of_integers():
    assert evaluate("setp.lt.s32 p, a, b;", a=-1, b=1)
    assert not evaluate("setp.lo.u32 p, a, b;", a=-1, b=1)


def test_the_second_predicate_combines_the_opposite_outcome():
    results = evaluate("setp.lt.and.s32 p|q, a, 1, c;", a=[0, 0, 1, 1], c=[0, 1, 0, 1])
    assert results["p"].tolist() == [0, 1, 0, 0]
    assert results["q"].tolist() == [0, 0, 0, 1]


def test_pairs_compare_half_by_half():
    a, b = (np.array(halves, np.float16).view(np.uint32) for halves in ([1, 5, 5, 1], [2, 2, 2, 2]))
    results = evaluate("setp.lt.f16x2 p|q, a, b;", a=a, b=b)
    assert (results["p"].tolist(), results["q"].tolist()) == ([1, 0], [0, 1])
    assert to_bits(evaluate("set.lt.f16x2.f16x2 d, a, b;", a=a, b=b)) == [0x3C00, 0x3C000000]
    assert to_bits(evaluate("set.lt.s32.f16x2 d, a, b;", a=a, b=b)) == [0xFFFF, 0xFFFF0000]


@pytest.mark.parametrize(("type", "true"), [("f32", 1), ("bf16", 1), ("s32", -1)])
def test_true_is_one_in_a_float_and_all_ones_in_an_integer(type, true):
    assert evaluate(f"set.gt.{type}.s64 d, a, 0;", a=[1, 0]).tolist() == [true, 0]


def test_slct_takes_minus_zero_as_positive_and_nan_as_negative():
    c = [1, -0.0, -1e-45, np.nan]
    assert evaluate("slct.s32.f32 d, 1, 2, c;", c=c).tolist() == [1, 1, 2, 2]
    assert evaluate("slct.ftz.s32.f32 d, 1, 2, c;", c=c).tolist() == [1, 1, 1, 2]


@pytest.mark.parametrize("form", ["setp.lt.b32", "setp.lo.s32", "setp.ltu.u32"])
def test_a_relation_must_suit_the_type(form):
    with pytest.raises(AssemblyError, match="is compared with one of"):
        evaluate(f"{form} p, a, a;", a=0)
