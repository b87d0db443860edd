import numpy as np
import pytest

import ptxemu


def test_inputs_broadcast_and_results_keep_their_shape_and_type():
    result = ptxemu.evaluate("add.s16 d, a, b;", a=[[1], [-2]], b=np.arange(300))
    assert result.dtype == np.int16 and np.array_equal(result, np.array([[1], [-2]]) + np.arange(300))
    assert ptxemu.evaluate("add.s16 d, a, a;", a=[]).shape == (0,)


def test_only_registers_that_are_not_read_again_are_results():
    results = ptxemu.evaluate("add.u32 t, a, 1; mul.lo.u32 d, t, t; setp.gt.u32 p, t, 3;", a=[2, 3])
    assert {name: array.tolist() for name, array in results.items()} == {"d": [9, 16], "p": [False, True]}


def test_python_integers_of_any_size_that_fits_are_taken():
    assert ptxemu.evaluate("mov.u64 d, a;", a=[1, 2**64 - 1, -1]).tolist() == [1, 2**64 - 1, 2**64 - 1]


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"a": 1}, "`b` is read"),
        ({"a": 1, "b": 1, "c": 1}, "no undeclared register `c`"),
        ({"a": 1, "b": 2**32}, "not all `.u32`"),
        ({"a": 1, "b": 0.5}, "not all `.u32`"),
        ({"a": [1, 2], "b": [1, 2, 3]}, "do not fit together"),
    ],
)
def test_bad_inputs(inputs, words):
    with pytest.raises(ptxemu.LaunchError, match=words):
        ptxemu.evaluate("add.u32 d, a, b;", **inputs)


@pytest.mark.parametrize("mistake", ["ad.u32 d, a, a;", "add.u32 d, a;", "add.u32 d, a, ;", "add.u33 d, a, a;"])
def test_errors_point_into_the_code(mistake):
    with pytest.raises(ptxemu.AssemblyError) as caught:
        ptxemu.evaluate(f"mov.u32 a, x;\n{mistake}", x=1)
    assert caught.value.line == 2
