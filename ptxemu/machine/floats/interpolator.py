"""The quadratic interpolator at the heart of the special function unit (Oberman and Siu, 2005).

A position is a segment, which picks three coefficients from a table, above a 17-bit offset into that segment.
"""

import functools
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ptxemu import jit
from ptxemu.jit import F64, S32, U16, Value, where

OFFSET_BITS = 17
PLACES = 40
"""A sum counts units of 2^-40."""

_BIAS_BITS = 13
"""The low bits of the constant term are a rounding bias, the same in every row."""


def interpolate(function: str, position: Value) -> Value:
    """The sum for an s32 position. It is a whole number that an f64 holds exactly."""
    constants, slopes, curvatures = _coefficients(function)
    segment, offset = position >> OFFSET_BITS, position & ((1 << OFFSET_BITS) - 1)
    c0, c1, c2 = (
        jit.look_up(column.tolist(), segment, S32).to(F64) for column in (constants >> _BIAS_BITS, slopes, curvatures)
    )
    bias = int(constants[0]) % (1 << _BIAS_BITS)
    return c0 * 2.0**_BIAS_BITS + bias + c1 * offset.to(F64) + c2 * _truncated_square(offset).to(F64)


def _truncated_square(x: Value) -> Value:
    """Nearly x * x >> 19: the squarer has no adders for the partial products below column 19."""
    high, low = (x >> 9).to(U16), x.to(U16)
    total = (high * high) >> 1
    for bit in range(2, 9):
        total += where((low & (1 << bit)) != 0, high >> (9 - bit), 0)
    return total


@functools.cache
def _coefficients(function: str) -> NDArray[np.int64]:
    rows: NDArray[np.int64] = np.loadtxt(Path(__file__).parent / "tables" / f"{function}.txt", dtype=np.int64)
    return rows.T
