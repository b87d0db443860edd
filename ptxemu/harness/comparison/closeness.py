"""When two numbers count as the same."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptxemu.base.errors import LaunchError
from ptxemu.isa.dtypes import is_floating
from ptxemu.model.unwritten import UNWRITTEN_BYTES

AnyArray = NDArray[Any]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Tolerance:
    """With no bound, bits must match, but NaNs need not unless `nan_bits`. With several, one is enough.

    The NaN of unwritten memory matches only itself.
    """

    rtol: float | None = None
    atol: float | None = None
    ulps: int | None = None
    nan_bits: bool = False

    def __post_init__(self) -> None:
        for name, bound in self._bounds.items():
            if not bound >= 0:
                raise LaunchError(f"{name} must be at least 0, not {bound}", limit=name)

    def __str__(self) -> str:
        return ", ".join(f"{name}={bound:g}" for name, bound in self._bounds.items())

    @property
    def _bounds(self) -> dict[str, float]:
        bounds = {"rtol": self.rtol, "atol": self.atol, "ulps": self.ulps}
        return {name: bound for name, bound in bounds.items() if bound is not None}

    def accepts(self, actual: AnyArray, expected: AnyArray) -> Mask:
        """Element by element. Where `actual` is a float of another type, exact means correctly rounded to it."""
        if not is_number(actual.dtype) or not is_number(expected.dtype):
            return bits(actual) == bits(expected)  # type: ignore[no-any-return]
        with np.errstate(all="ignore"):
            if is_floating(actual.dtype):
                rounded = rounded_to(expected, actual.dtype)
                same = bits(actual) == bits(rounded)
                if not self.nan_bits:
                    same |= np.isnan(actual) & np.isnan(rounded) & (is_unwritten(actual) == is_unwritten(rounded))
                # fp8 has no infinity to overflow to, and its NaN must not pass for a number.
                same &= np.isnan(actual) == np.isnan(expected)
            else:
                same = distance(actual, expected) == 0
            if self.ulps is not None and is_floating(actual.dtype):
                same |= ulps_apart(actual, expected) <= self.ulps
            if self.rtol is not None or self.atol is not None:
                allowed = (self.atol or 0) + (self.rtol or 0) * np.abs(expected.astype(np.float64))
                same |= np.isfinite(apart := distance(actual, expected)) & (apart <= allowed)
        return np.asarray(same)


def is_number(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biu" or (is_floating(dtype) and dtype.itemsize <= 8)


def bits(array: AnyArray) -> AnyArray:
    return array.view(f"{'u' if array.itemsize in (1, 2, 4, 8) else 'V'}{array.itemsize}")


def is_unwritten(array: AnyArray) -> Mask:
    """Which elements hold the pattern of unwritten memory. One byte of it tells too little."""
    if array.itemsize % 2:
        return np.zeros(array.shape, bool)
    pattern = np.frombuffer(UNWRITTEN_BYTES * (array.itemsize // 2), array.dtype)
    return np.asarray(bits(array) == bits(pattern)[0])


def rounded_to(array: AnyArray, dtype: np.dtype[Any]) -> AnyArray:
    if array.dtype == dtype:
        return array
    wide = array.astype(np.float64)
    if issubclass(dtype.type, np.floating):
        return wide.astype(dtype)
    # ml_dtypes rounds by way of f32. Rounding that step to odd keeps the second rounding correct.
    single = wide.astype(np.float32)
    inexact = np.isfinite(wide) & (single != wide)
    toward_zero = bits(single) - (inexact & (np.abs(single) > np.abs(wide)))
    result: AnyArray = (toward_zero | inexact).view(np.float32).astype(dtype)
    return result


def distance(actual: AnyArray, expected: AnyArray) -> NDArray[np.float64]:
    """The absolute difference. A double cannot hold a 64-bit integer, so those are subtracted in halves."""
    (high, low), (other_high, other_low) = _halves(actual), _halves(expected)
    apart: NDArray[np.float64] = np.abs((high - other_high) + (low - other_low))
    return apart


def ulps_apart(actual: AnyArray, expected: AnyArray) -> NDArray[np.float64]:
    """How many floats of `actual`'s type lie from one to the other. Infinities and NaNs are near nothing."""
    expected = rounded_to(expected, actual.dtype)
    return np.where(np.isfinite(actual) & np.isfinite(expected), distance(ranks(actual), ranks(expected)), np.inf)


def ranks(floats: AnyArray) -> NDArray[np.int64]:
    """Each float's place in the order of its type, with both zeros at 0."""
    magnitude = bits(np.abs(floats)).astype(np.int64)
    return np.where(np.signbit(floats), -magnitude, magnitude)


def _halves(array: AnyArray) -> tuple[AnyArray, AnyArray | float]:
    if array.dtype.kind not in "iu" or array.itemsize < 8:
        return array.astype(np.float64), 0.0
    return (array >> 32) * 2.0**32, (array & 0xFFFFFFFF).astype(np.float64)
