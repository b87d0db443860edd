"""Operators and conversions against Python's integers and NumPy's floats."""

import math
import operator
from fractions import Fraction

import numpy as np
import pytest

from ptxemu import jit
from ptxemu.jit import BOOL, F32, F64, POINTER, S8, S32, S64, U8, U16, U32, U64
from tests.jit.native import FLOATS, INTEGERS, LANES, agrees, agrees_by_element, edges, wrapped


def as_in_python(*names):
    return {name: (getattr(operator, name),) * 2 for name in names}


COMPARISONS = as_in_python("eq", "ne", "lt", "le", "gt", "ge")


def quotient(a, b):
    return math.trunc(Fraction(a, b)) if b else -1


def remainder(a, b):
    return a - b * quotient(a, b) if b else -1


def shifts(amount_type):
    def places(amount):
        return min(amount % (1 << amount_type.bits), 64)

    return {
        "<<": (operator.lshift, lambda a, b: a << places(b)),
        ">>": (operator.rshift, lambda a, b: a >> places(b)),
    }


@pytest.mark.parametrize("type", INTEGERS, ids=str)
def test_integer_operators(type):
    operations = as_in_python("add", "sub", "mul", "and_", "or_", "xor") | COMPARISONS | shifts(type)
    operations |= {"//": (operator.floordiv, quotient), "%": (operator.mod, remainder)}
    agrees_by_element(operations, type, type, literals=edges(type))


@pytest.mark.parametrize(("type", "amount"), [(U8, U32), (S8, S64), (S64, U8), (U32, U64), (U64, S8)], ids=str)
def test_a_shift_takes_an_amount_of_any_type(type, amount):
    agrees_by_element(shifts(amount), type, amount, literals=edges(amount))


@pytest.mark.parametrize("type", FLOATS, ids=str)
def test_float_operators(type):
    operations = as_in_python("add", "sub", "mul", "truediv") | COMPARISONS
    agrees_by_element(operations, type, type, literals=[0.0, -0.0, 0.1, math.inf, math.nan])


def test_flags():
    operations = as_in_python("and_", "or_", "xor", "eq", "ne") | {"~": (lambda a, b: ~a & b, lambda a, b: b > a)}
    agrees_by_element(operations, BOOL, BOOL, literals=[0, 1])


@pytest.mark.parametrize("type", [S8, U32, S64, *FLOATS], ids=str)
def test_a_python_number_on_either_side_takes_the_type_of_the_value(type):
    functions = [lambda a: 3 + a, lambda a: 3 - a, lambda a: a - 3, lambda a: -3 * a, lambda a: operator.lt(3, a)]
    if type.is_float:
        functions += [lambda a: 0.1 / a, lambda a: a * 1e300, lambda a: a + 1e-300]
    else:
        functions += [lambda a: 5 & a, lambda a: 5 | a, lambda a: -5 ^ a, lambda a: a << 300, lambda a: a >> 256]
        functions += [lambda a: 3 << (a & 15), lambda a: 100 >> (a & 15)]
    agrees_by_element({index: (function, function) for index, function in enumerate(functions)}, type)


def converted(number, type):
    if type is BOOL:
        return number != 0
    if type.is_float:
        # Straight from 64 bits, since going by way of a double would round twice.
        return np.array(number).astype(type.dtype)
    if isinstance(number, int):
        return number
    return 0 if math.isnan(number) else math.trunc(min(max(float(number), type.lowest), type.highest))


@pytest.mark.parametrize("source", [BOOL, *INTEGERS, *FLOATS], ids=str)
def test_conversions_and_unary_operators(source):
    operations = {
        type: (lambda a, type=type: a.to(type), lambda a, type=type: converted(a, type))
        for type in [BOOL, *INTEGERS, *FLOATS]
    }
    if source is not BOOL:
        operations |= as_in_python("neg", "abs") | (as_in_python("invert") if source.is_integer else {})
    agrees_by_element(operations, source, literals=edges(source))


@pytest.mark.parametrize("source", [S8, U16, S32, U64, F32, F64], ids=str)
def test_a_view_has_the_same_bits(source):
    def function(a):
        return {str(type): a.view(type) for type in INTEGERS + FLOATS} | {"signs": a.unsigned.signed.to(S64)}

    def reference(a):
        array = np.array(a, source.dtype)
        return {str(type): array.view(type.dtype) for type in INTEGERS + FLOATS} | {
            "signs": array.view(f"i{source.size}")
        }

    agrees(function, reference, (source, LANES))


@pytest.mark.parametrize("offset", [S8, U32, S64], ids=str)
def test_a_pointer_moves_by_bytes(offset):
    moved = (lambda a, b: (a.view(POINTER) + b + -3).view(U64), lambda a, b: a + b - 3)
    agrees_by_element({"+": moved}, U64, offset, literals=edges(offset))


@pytest.mark.parametrize("type", [U8, S64, F32], ids=str)
def test_where(type):
    operations = {
        "values": (lambda a, b, flag: jit.where(flag, a, b), lambda a, b, flag: a if flag else b),
        "number": (lambda a, b, flag: jit.where(flag, 7, b), lambda a, b, flag: 7 if flag else b),
        "known": (lambda a, b, flag: jit.where(flag, jit.where(False, a, b), b), lambda a, b, flag: b),
    }
    agrees_by_element(operations, type, type, BOOL, literals=[0, 1])


@pytest.mark.parametrize(("type", "count"), [(U8, 32), (S64, 3), (F32, 8), (BOOL, 32)], ids=str)
def test_elements(type, count):
    def function(a, index):
        picks = {"last": a[-1], "slice": a[1::2], "list": a[[2, 0, 2]], "run time": a[index]}
        return picks | {"broadcast": a[0].broadcast(5), "of a scalar": a[1][index], "known": jit.vector([1, 0], type)}

    def reference(a, index):
        picks = {"last": a[-1:], "slice": a[1::2], "list": [a[2], a[0], a[2]]}
        picks["run time"] = [a[wrapped(index[0], U32) % count]]
        return picks | {"broadcast": a[:1] * 5, "of a scalar": a[1:2], "known": [1, 0]}

    agrees(function, reference, (type, count), (S64, 1))


@pytest.mark.parametrize(
    ("mistake", "words"),
    [(lambda a, b: a + b, "expected u32, not u64"), (lambda a, b: a if a < 1 else b, "not known until run time")],
)
def test_mistakes_are_caught_while_emitting(mistake, words):
    with pytest.raises(TypeError, match=words):
        jit.draft(mistake, [U32, U64])
