"""Assertions on arrays, whose failures map the wrong elements and name their pattern."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptxemu.harness.comparison import Tolerance, describe_mismatch
from ptxemu.launch.arrays import as_array
from ptxemu.launch.preparation import standing_capturers
from ptxemu.testing.recent_launches import RecentLaunches

_recent = RecentLaunches()
standing_capturers.append(_recent)


def assert_equal(actual: Any, expected: Any, *, nan_bits: bool = False, message: str = "") -> None:
    """The same bits, so 0.0 is not -0.0. NaNs match unless `nan_bits`, but for that of unwritten memory.

    If `expected` has another type, it is first rounded to `actual`'s; integers are compared by value.
    """
    __tracebackhide__ = True
    _assert(actual, expected, Tolerance(nan_bits=nan_bits), message)


def assert_close(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    ulps: int | None = None,
    message: str = "",
) -> None:
    """Each element is within `ulps` floats of `actual`'s type, or within `atol + rtol * abs(expected)`.

    With no bound given, it is one ulp.
    """
    __tracebackhide__ = True
    _assert(actual, expected, Tolerance(rtol, atol, 1 if (rtol, atol, ulps) == (None,) * 3 else ulps), message)


def _assert(actual: Any, expected: Any, tolerance: Tolerance, message: str) -> None:
    __tracebackhide__ = True
    values = _values(actual)
    explain = functools.partial(_recent.hint, np.atleast_1d(values))
    if mismatch := describe_mismatch(values, _values(expected), tolerance, sanitizer="sanitize=True", explain=explain):
        raise AssertionError(f"{message}: {mismatch}" if message else mismatch)


def _values(given: Any) -> NDArray[Any]:
    if isinstance(given, np.ndarray | np.generic) or (shared := as_array(given)) is None:
        array = np.asarray(given)
        return array.astype(array.dtype.newbyteorder("="), copy=False)
    return shared
