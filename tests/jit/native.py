"""Compiles a function of values once, and calls it on the numbers that Hypothesis draws."""

import ctypes
import functools
import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from ptxemu import jit
from ptxemu.jit import BOOL, F32, F64, POINTER, S8, S16, S32, S64, U8, U16, U32, U64

INTEGERS = [U8, S8, U16, S16, U32, S32, U64, S64]
FLOATS = [F32, F64]
LANES = 8


class Call(jit.Struct):
    arguments = jit.Field(POINTER)
    results = jit.Field(POINTER)


def native(function, *shapes, optimize=True):
    """A shape is a type and a count. Arguments are sequences. Results are arrays, as `function` names them."""
    layout = []

    def body(call):
        arguments, cursor = [], call.arguments
        for type, count in shapes:
            arguments.append(jit.load(cursor, _stored(type), count).to(type))
            cursor += type.size * count
        cursor = call.results
        for name, value in function(*arguments).items():
            jit.store(cursor, value.to(_stored(value.type)))
            layout.append((name, value.type.dtype, (value.count,)))
            cursor += value.type.size * value.count
        return jit.constant(0, U32)

    entry, record = jit.EntryPoint(body, Call, optimize=optimize), np.dtype(layout)

    def run(*arguments, context=None):
        arrays = [np.array(each, type.dtype) for each, (type, _) in zip(arguments, shapes, strict=True)]
        packed, results = np.frombuffer(b"".join(map(bytes, arrays)) + b"\0", np.uint8), np.zeros(1, record)
        call = Call.ctype(packed.ctypes.data, results.ctypes.data)
        entry(context, ctypes.addressof(call))
        return {name: results[name][0] for name in record.names}

    return run


def _stored(type):
    return U8 if type is BOOL else type


def agrees(function, reference, *shapes, examples=25, optimize=True):
    """`reference` takes a list for each shape, and gives the same names. A NaN matches any NaN."""
    run = native(function, *shapes, optimize=optimize)

    @settings(max_examples=examples)
    @given(st.tuples(*(numbers(*shape) for shape in shapes)))
    def check(arguments):
        results = run(*arguments)
        with np.errstate(all="ignore"):
            expected = reference(*arguments)
        assert results.keys() == expected.keys()
        for name, result in results.items():
            assert _canonical(result.tolist(), result.dtype) == _canonical(expected[name], result.dtype), name

    check()


def _canonical(elements, dtype):
    """Exact integers are wrapped to the result's type, and floats told apart by the sign of zero."""
    if dtype.kind == "f":
        return [float(each).hex() for each in elements]
    return [int(each) % (1 << (8 * dtype.itemsize)) for each in elements]


def agrees_by_element(operations, *types, literals=(), examples=25):
    """Each operation is an emitter and its reference on numbers. Operands are vectors, scalars and mixtures.

    Every literal is also tried as the last operand: LLVM folds those, and so would act on any poison.
    """

    def cases(operands, first, is_emitting):
        *others, last = operands
        yield "vectors", operands
        yield "scalars", [first(each) for each in operands]
        if others:
            yield "vector, scalar", [*others, first(last)]
            yield "scalar, vector", [*map(first, others), last]
        for literal in literals:
            yield (
                f"literal {literal}",
                [*map(first, others), jit.constant(literal, types[-1]) if is_emitting else [literal]],
            )

    def function(*operands):
        return {
            f"{name} on {form}": emit(*each)
            for form, each in cases(operands, lambda vector: vector[0], True)
            for name, (emit, _) in operations.items()
        }

    def reference(*operands):
        return {
            f"{name} on {form}": [compute(*lane) for lane in _lanes(each, types)]
            for form, each in cases(operands, lambda vector: vector[:1], False)
            for name, (_, compute) in operations.items()
        }

    agrees(function, reference, *((type, LANES) for type in types), examples=examples)


def _lanes(operands, types):
    count = max(map(len, operands))
    typed = [
        list(np.array(each, type.dtype)) if type.is_float else each for each, type in zip(operands, types, strict=True)
    ]
    return zip(*(each * (count // len(each)) for each in typed), strict=True)


def wrapped(number, type):
    return (number - type.lowest) % (1 << type.bits) + type.lowest


def edges(type):
    """Where operations have their special cases."""
    if type.is_float:
        limits = np.finfo(type.dtype)
        sizes = [0.0, 0.5, 1.0, 1.5, 2.5, math.inf, float(limits.max), float(limits.smallest_subnormal)]
        sizes += [2.0**power for power in (7, 8, 15, 16, 31, 32, 63, 64)]
        return [math.nan, *sizes, *(-size for size in sizes)]
    return sorted(
        {wrapped(each, type) for each in (0, 1, -1, type.lowest, type.highest, type.bits - 1, type.bits, 256)}
    )


@functools.cache
def numbers(type, count):
    """Lists of `count` numbers. Hypothesis draws bytes in one step, which is far quicker than a number at a time."""
    special = edges(type)

    def decode(data):
        kinds, plain = data[:count], np.frombuffer(data[count:], _stored(type).dtype).tolist()
        return [choose(kind, number) for kind, number in zip(kinds, plain, strict=True)]

    def choose(kind, number):
        if kind < 128:
            return special[kind % len(special)]
        if type.is_float:
            return number if kind % 2 else (kind - 192) * 4.625
        return wrapped(number if kind % 2 else (number % 140) - 70, type)

    size = count * (1 + type.size)
    return st.binary(min_size=size, max_size=size).map(decode)
