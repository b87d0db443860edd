"""Whether two runs of a kernel differ by more than a sum in another order explains.

Rounding errors grow with the terms of a sum, which may be far larger than its result. So a difference that is large
beside the results is judged again, against how far they move when the inputs are nudged.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from ptxemu.base.errors import KernelFault
from ptxemu.base.forks import lazy
from ptxemu.harness.comparison.closeness import is_unwritten
from ptxemu.isa.dtypes import is_floating
from ptxemu.triton.buffers import SavedMemory, SavedStorage, is_same
from ptxemu.triton.kernels import CompiledKernel

_Reals = NDArray[np.float64]
_facts_of: Callable[[np.dtype[Any]], Any] = ml_dtypes.finfo
_LEAST_NUDGE = 2.0**-10


class Trial(NamedTuple):
    config: Any
    kernel: CompiledKernel
    changed: dict[SavedStorage, NDArray[Any]]

    def contents(self, buffer: SavedStorage) -> NDArray[Any]:
        return self.changed.get(buffer, buffer.before)


class Probe:
    """It runs the first configuration twice more, with each float nudged one way and then the other."""

    def __init__(self, buffers: SavedMemory, first: Trial, rerun: Callable[[Callable[[], None]], Trial | None]) -> None:
        self._floats = [each for each in buffers.all if is_floating(each.before.dtype)]
        self._first, self._rerun = first, rerun
        self.nudge = max([_LEAST_NUDGE, *(_ulp_of(each.before.dtype) for each in self._floats)])

    def movement(self, buffer: SavedStorage) -> _Reals:
        """How far each element moved."""
        start = _reals(self._first.contents(buffer))
        moves = [np.abs(_reals(each.contents(buffer)) - start) for each in self._outcomes]
        return _reals(np.nan_to_num(np.max([np.zeros_like(start), *moves], axis=0), posinf=0))

    @lazy
    def _outcomes(self) -> list[Trial]:
        try:
            return [each for sign in (1, -1) if (each := self._rerun(functools.partial(self._apply, sign)))]
        except KernelFault:
            return []  # Some of its floats steer it, and cannot be nudged.

    def _apply(self, sign: int) -> None:
        chance = np.random.default_rng(0)
        for buffer in self._floats:
            factors = 1 + sign * self.nudge * chance.choice([-1, 1], buffer.before.size)
            nudged = (_reals(buffer.before) * factors).astype(buffer.before.dtype)
            np.copyto(buffer.elements, nudged, where=np.isfinite(_reals(nudged)))


@np.errstate(all="ignore")
def describe_difference(buffers: SavedMemory, first: Trial, other: Trial, probe: Probe) -> str | None:
    error = max(first.kernel.traits.rounding_error, other.kernel.traits.rounding_error)
    for buffer in buffers.all:
        one, two = first.contents(buffer), other.contents(buffer)
        if one is two or is_same(one, two).all():
            continue
        if not _apart(buffer, one, two, error, 0).any():
            continue
        if _is_rearranged(buffer, one, two, error, first.kernel.traits.has_atomics):
            continue
        movement = probe.movement(buffer)
        apart = _apart(buffer, one, two, error, movement / probe.nudge)
        if not is_floating(one.dtype):
            apart &= movement == 0  # An integer that rounding decides may differ.
        if apart.any():
            return _describe_worst(buffer, one, two, apart)
    return None


def _describe_worst(buffer: SavedStorage, one: NDArray[Any], two: NDArray[Any], apart: NDArray[np.bool_]) -> str:
    distances = np.nan_to_num(np.abs(_reals(one) - _reals(two)), nan=np.inf)
    at = int(np.argmax(np.where(apart, distances, -1)))
    values = f"{_shown(one[at])} in the one and {_shown(two[at])} in the other"
    return f"{buffer.name_of(at)} is {values}; {apart.sum()} of {apart.size} elements differ"


def _apart(
    buffer: SavedStorage, one: NDArray[Any], two: NDArray[Any], error: float, terms: _Reals | float
) -> NDArray[np.bool_]:
    """`terms` is how large those of each element's sum seem to be."""
    differs = ~is_same(one, two)
    if not is_floating(one.dtype):
        return differs
    a, b = _reals(one), _reals(two)
    size = np.nan_to_num(np.fmax(np.abs(a), np.abs(b)), posinf=0)
    written = ~is_same(one, buffer.before) | differs
    scale = np.maximum(size, terms)
    last_place = _ulp_of(one.dtype) * size + float(_facts_of(one.dtype).smallest_subnormal)
    allowed = 2 * last_place + error * (scale + np.sqrt(np.mean(scale[written] ** 2)))
    are_nans = np.isnan(a) & np.isnan(b) & (is_unwritten(one) == is_unwritten(two))
    return np.asarray(differs & ~(np.abs(a - b) <= allowed) & ~are_nans)


def _is_rearranged(buffer: SavedStorage, one: NDArray[Any], two: NDArray[Any], error: float, has_atomics: bool) -> bool:
    """Atomics hand out places in any order. And programs may each leave a part of a sum, for the host to add up."""
    if has_atomics and is_same(np.sort(one), np.sort(two)).all():
        return True
    a, b = (_reals(each[~is_same(each, buffer.before)]) for each in (one, two))
    if a.size == b.size or not (a.size and b.size) or _reals(buffer.before[~is_unwritten(buffer.before)]).any():
        return False
    relative = error + _ulp_of(one.dtype) if is_floating(one.dtype) else 0
    return bool(abs(a.sum() - b.sum()) <= relative * max(np.linalg.norm(a), np.linalg.norm(b), abs(a.sum())))


def _reals(elements: NDArray[Any]) -> _Reals:
    return elements.astype(np.float64)


def _ulp_of(dtype: np.dtype[Any]) -> float:
    return float(_facts_of(dtype).eps)


def _shown(element: Any) -> str:
    return "never written" if is_unwritten(np.array([element]))[0] else str(element)
