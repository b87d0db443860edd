"""What crosses the border with Python arrives unchanged."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ptxemu import jit
from ptxemu.jit import BOOL, F32, F64, S8, S16, S64, U8, U32, U64
from tests.jit.native import FLOATS, INTEGERS, native, numbers


def same(left, right, type):
    return np.array_equal(np.array(left, type.dtype), np.array(right, type.dtype), equal_nan=True)


@jit.callback
def echo(received, before, nested, word):
    received.extend([before, nested, word])
    return nested[0]


@pytest.mark.parametrize("type", [BOOL, *INTEGERS, *FLOATS], ids=str)
def test_arguments_and_results_of_a_callback(type):
    def function(byte, vector):
        return {
            "vector": jit.call_python(echo, byte, [vector, (vector[1], None)], "first", returns=type, count=8),
            "scalar": jit.call_python(echo, byte, (vector[2],), "second", returns=type),
        }

    run = native(function, (S8, 1), (type, 8))

    @given(numbers(S8, 1), numbers(type, 8))
    def check(byte, vector):
        results = run(byte, vector, context=(received := []))
        before, [array, (scalar, nothing)], first, _, _, second = received
        assert (before, nothing, first, second) == (byte[0], None, "first", "second")
        assert array.dtype == type.dtype and isinstance(scalar, float if type.is_float else int)
        assert same([*array.tolist(), scalar], [*vector, vector[1]], type)
        assert same(results["vector"], vector, type) and same(results["scalar"], vector[2:3], type)

    check()


def test_only_a_callback_can_be_called():
    with pytest.raises(TypeError, match="can call only a"):
        jit.draft(lambda: jit.call_python(print), [])


class Inner(jit.Struct):
    small = jit.Field(S16)
    wide = jit.Field(F64)


class Outer(jit.Struct):
    flag = jit.Field(BOOL)
    lanes = jit.Field(U32, 32)
    byte = jit.Field(U8)
    inner = jit.Records(Inner, 3)
    chosen = jit.Link(lambda: Inner)
    single = jit.Field(F32)
    long = jit.Field(S64)


SHAPES = {name: (field.type, field.count) for name, field in vars(Outer).items() if isinstance(field, jit.Field)}


@jit.callback
def swap_fields(context, record: jit.Host[Outer]):
    for name, new in context.items():
        old = getattr(record, name)
        if len(new) > 1:
            context[name], old[:] = list(old), new
        else:
            context[name] = [old]
            setattr(record, name, new[0])
    Inner.host(record.chosen).small = record.inner[2].small + 1


def test_python_and_emitted_code_see_the_same_fields():
    def function(*values):
        record = Outer(jit.scratch(Outer.SIZE))
        for name, value in zip(SHAPES, values, strict=True):
            setattr(record, name, value)
        record.chosen, record.inner[2].small = record.inner[jit.constant(1, U64)], -7
        jit.call_python(swap_fields, record)
        return {name: getattr(record, name) for name in SHAPES} | {"small": record.inner[1].small}

    run = native(function, *SHAPES.values())
    fields = st.fixed_dictionaries({name: numbers(*shape) for name, shape in SHAPES.items()})

    @given(fields, fields)
    def check(emitted, written):
        results = run(*(emitted[name] for name in SHAPES), context=(swapped := dict(written)))
        assert results["small"] == -6
        for name, (type, _) in SHAPES.items():
            assert same(swapped[name], emitted[name], type) and same(results[name], written[name], type), name

    check()


@jit.callback
def note_or_raise(log, number):
    if number == 2:
        raise ZeroDivisionError
    log.append(number)


def test_an_exception_in_a_callback_unwinds_native_code():
    @jit.routine
    def report(number):
        jit.call_python(note_or_raise, number)

    def function(count):
        with jit.for_range(count) as number:
            report(number)
        return {"count": count}

    with pytest.raises(ZeroDivisionError):
        native(function, (U32, 1))([5], context=(log := []))
    assert log == [0, 1]
