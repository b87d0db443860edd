import ml_dtypes
import numpy as np
import pytest

from ptxemu import AssemblyError, LaunchError, evaluate


def test_inputs_broadcast_over_many_blocks():
    a, b = np.arange(700).reshape(-1, 1), [1, 2, 3]
    result = evaluate("add.s32 d, a, b;", a=a, b=b)
    assert result.dtype == np.int32
    assert (result == a + b).all()
    assert evaluate("add.s32 d, a, b;", a=[], b=1).shape == (0,)
    assert evaluate("mov.u32 d, 7;") == 7


def test_results_are_what_is_written_and_not_read_again():
    results = evaluate("add.s32 t, a, 1; add.s32 d, t, t; setp.lt.s32 p, t, 0;", a=[-3, 3])
    assert {name: each.tolist() for name, each in results.items()} == {"d": [-4, 8], "p": [True, False]}


def test_a_register_can_be_both_input_and_result():
    assert evaluate("@p add.s32 a, a, 1;", p=[True, False], a=5).tolist() == [6, 5]


def test_loops_comments_and_declared_registers():
    code = """.reg .s32 i; mov.s32 i, 0; mov.s32 sum, 0;
    again: add.s32 i, i, 1; add.s32 sum, sum, i; setp.lt.s32 more, i, n; @more bra again;
    mov.s32 d, sum; // the last line is a comment"""
    assert evaluate(code, n=[1, 4]).tolist() == [1, 10]


def test_registers_may_begin_with_a_percent_sign():
    assert evaluate("add.s32 %d, %a, %r1;", a=[1, 2], r1=10).tolist() == [11, 12]
    assert evaluate("mov.u32 %t, %laneid; add.s32 %d, %a, %t;", a=[5, 5]).tolist() == [5, 6]


def test_a_name_that_only_resembles_a_declared_one():
    assert evaluate(".reg .s32 a; mov.s32 a, 1; add.s32 d, a, a1;", a1=4) == 5


def test_types():
    assert evaluate("mov.b32 d, a;", a=np.float32([1])).tolist() == [0x3F800000]
    assert evaluate("add.u64 d, a, b;", a=[2**64 - 1, 1], b=-1).tolist() == [2**64 - 2, 0]
    assert evaluate("mov.u64 d, a;", a=[1, 2**64 - 1, -1]).tolist() == [1, 2**64 - 1, 2**64 - 1]
    assert evaluate("neg.bf16 d, a;", a=[1.5]).dtype == ml_dtypes.bfloat16
    assert evaluate("cvt.s32.s8 d, a;", a=[-5]).tolist() == [-5]
    assert evaluate("mov.b64 d, {low, high};", low=1, high=2) == 2 << 32 | 1


@pytest.mark.parametrize(
    ("code", "inputs", "cause"),
    [
        ("add.s32 d, a, b;", {"a": 1}, "`b` is read, but no value"),
        ("add.s32 d, a, 1;", {"a": 1, "z": 1}, "no undeclared register `z`"),
        ("add.s32 d, a, 1;", {"a": 1.5}, "not all `.s32` integers"),
        ("add.s32 d, a, 1;", {"a": 2**32}, "not all `.s32` integers"),
        ("add.s32 d, a, b;", {"a": [1, 2], "b": [1, 2, 3]}, "do not fit together"),
        ("neg.f32 d, a;", {"a": "one"}, "not all numbers"),
        ("neg.f32 d, a;", {"a": None}, "not all numbers"),
    ],
)
def test_bad_inputs(code, inputs, cause):
    with pytest.raises(LaunchError, match=cause):
        evaluate(code, **inputs)


@pytest.mark.parametrize(
    ("code", "line", "column"),
    [("addd.s32 d, a, 1;", 1, 1), ("neg.s32 t, a;\n  add.s33 d, t, 1;", 2, 6), ("add.s32 d, a 1;", 1, 13)],
)
def test_errors_point_into_the_code_as_it_was_written(code, line, column):
    with pytest.raises(AssemblyError) as raised:
        evaluate(code, a=1)
    assert (raised.value.line, raised.value.column) == (line, column)
    assert f"{line} | {code.splitlines()[line - 1]}\n" in str(raised.value)


@pytest.mark.parametrize("mistake", ["ad.u32 d, a, a;", "add.u32 d, a;", "add.u32 d, a, ;", "add.u32 d, a, a"])
def test_a_mistake_is_not_blamed_on_the_inputs(mistake):
    with pytest.raises(AssemblyError) as raised:
        evaluate(f"mov.u32 a, x;\n{mistake}", x=1)
    assert raised.value.line == 2
