"""Compares an integer instruction with a reference in Python's unbounded integers."""

import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import ptxemu

TYPES = ["u16", "u32", "u64", "s16", "s32", "s64"]


def width(type):
    return 1 if type == "pred" else int(type[1:])


def read_as(type, number):
    """The low bits of a number, as a type such as "s16" or "b32" reads them."""
    number %= 1 << width(type)
    return number - (1 << width(type)) if type[0] == "s" and number >> width(type) - 1 else number


def clamp(type, number):
    half = 1 << width(type) - 1
    low, high = (-half, half - 1) if type[0] == "s" else (0, 2 * half - 1)
    return min(max(number, low), high)


def edges(type):
    bits = width(type)
    half = 1 << bits - 1
    numbers = [0, 1, 2, 7, bits - 1, bits, bits + 1, 0x80, 0x101, half - 1, half, half + 1, -2, -1, 0x9E3779B97F4A7C15]
    return sorted({read_as(type, number) for number in numbers})


def values(type):
    return st.sampled_from(edges(type)) | st.integers(0, (1 << width(type)) - 1).map(lambda bits: read_as(type, bits))


def assert_agrees(code, reference, **types):
    """On every combination of edge values, and on drawn ones. Several results are a dict, by register name."""

    def compare(rows):
        columns = zip(types.items(), zip(*rows, strict=True), strict=True)
        got = ptxemu.evaluate(code, **{name: _array(type, column) for (name, type), column in columns})
        wanted = [reference(*row) for row in rows]
        for name, array in got.items() if isinstance(got, dict) else [(None, got)]:
            for row, actual, expected in zip(rows, array.tolist(), wanted, strict=True):
                difference = actual - (expected[name] if name else expected)
                assert difference % (1 << 8 * array.itemsize) == 0, f"{code} on {row} gives {actual}, not {expected}"

    combinations = list(itertools.product(*map(edges, types.values())))
    # The stride is prime, so that a sample still varies every operand.
    compare(combinations[:: 1 if len(combinations) < 500 else 7 if len(combinations) < 10_000 else 97])
    settings(max_examples=5)(
        given(st.lists(st.tuples(*map(values, types.values())), min_size=3, max_size=3))(compare)
    )()


def _array(type, numbers):
    return np.array(numbers, bool if type == "pred" else f"{'i' if type[0] == 's' else 'u'}{width(type) // 8}")
