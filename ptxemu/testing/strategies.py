"""Hypothesis strategies that favour what breaks kernels. Values shrink towards zero, and shapes towards one."""

import functools
import math
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from ptxemu.base.errors import LaunchError
from ptxemu.base.extras import how_to_install
from ptxemu.harness.comparison.closeness import bits, ranks
from ptxemu.harness.recipes.elements import dtype_named
from ptxemu.isa.dtypes import is_floating
from ptxemu.launch.shapes import LARGEST_BLOCK, LARGEST_GRID, THREADS_PER_BLOCK
from ptxemu.model.state import WARP_SIZE

try:
    from hypothesis import strategies as st
except ImportError as error:
    raise ImportError(f"ptxemu.testing.strategies needs Hypothesis: {how_to_install('testing')}") from error

__all__ = ["arrays", "blocks", "grids", "sizes", "values"]

ArrayShape = tuple[int, ...]

_PALETTE = 12
_TILE = 8
_TF32_MASK = 0xFFFFE000


def values(
    type: DTypeLike, *, min_value: float | None = None, max_value: float | None = None, finite: bool = False
) -> st.SearchStrategy[Any]:
    """NumPy scalars of a PTX or NumPy type. Floats include NaNs and infinities, unless bounded or `finite`.

    A pair such as f16x2 is an unsigned integer that holds two such values.
    """
    name = type.lower().removeprefix(".") if isinstance(type, str) else ""
    dtype = dtype_named(name) if name else np.dtype(type)
    if name.endswith("x2") and name != "e2m1x2":  # NumPy has no half bytes, so that pair is only bits.
        half = values(name.removesuffix("x2"), min_value=min_value, max_value=max_value, finite=finite)
        return st.tuples(half, half).map(lambda halves: np.array(halves).view(dtype)[0])
    if not is_floating(dtype):
        return _integers(dtype, min_value, max_value)
    floats = _floats(dtype, min_value, max_value, finite)
    if name != "tf32":
        return floats
    # Dropping bits moves a value towards zero, and perhaps out of bounds.
    lowest, highest = -math.inf if min_value is None else min_value, math.inf if max_value is None else max_value
    shortened = floats.map(lambda value: (value.view(np.uint32) & _TF32_MASK).view(np.float32))
    return shortened.filter(lambda value: not (float(value) < lowest or float(value) > highest))


def arrays(
    type: DTypeLike,
    shape: int | ArrayShape | st.SearchStrategy[int | ArrayShape],
    *,
    min_value: float | None = None,
    max_value: float | None = None,
    finite: bool = False,
) -> st.SearchStrategy[NDArray[Any]]:
    """Arrays of `values`. A large one costs Hypothesis no more choices than a small one."""
    elements = values(type, min_value=min_value, max_value=max_value, finite=finite)
    return _arrays(elements, shape if isinstance(shape, st.SearchStrategy) else st.just(shape))


def sizes(max_value: int = 1024, *, min_value: int = 1, multiple_of: int = 1) -> st.SearchStrategy[int]:
    """Lengths, often at or just beside a power of two or a multiple of 8."""
    if multiple_of < 1 or (low := -(-min_value // multiple_of)) > (high := max_value // multiple_of):
        raise LaunchError(f"no multiple of {multiple_of} lies from {min_value} to {max_value}")
    # Drawn as whole tiles and a remainder, so that a bug at one remainder shrinks to the fewest tiles that show it.
    fewest, most = low // _TILE, -(-high // _TILE)
    powers = [1 << shift for shift in range(most.bit_length()) if (1 << shift) > fewest]
    tiles = st.integers(fewest, most) | st.sampled_from([*powers, most])
    remainders = st.sampled_from([0, 1, -1]) | st.integers(1 - _TILE // 2, _TILE // 2)
    return st.tuples(tiles, remainders).map(lambda pair: min(max(_TILE * pair[0] + pair[1], low), high) * multiple_of)


def blocks(max_threads: int = 1024, *, dimensions: int = 1, whole_warps: bool = False) -> st.SearchStrategy[ArrayShape]:
    """Legal shapes of a block. Most end in a partial warp, unless `whole_warps`."""
    limits = _first(LARGEST_BLOCK, dimensions)
    return _shapes(min(max_threads, THREADS_PER_BLOCK), limits, WARP_SIZE if whole_warps else 1)


def grids(max_blocks: int = 16, *, dimensions: int = 1) -> st.SearchStrategy[ArrayShape]:
    """Legal shapes of a grid."""
    return _shapes(max_blocks, _first(LARGEST_GRID, dimensions), 1)


def _first(limits: ArrayShape, dimensions: int) -> ArrayShape:
    if not 1 <= dimensions <= len(limits):
        raise LaunchError(f"a shape has 1 to {len(limits)} dimensions, not {dimensions}")
    return limits[:dimensions]


@st.composite
def _shapes(draw: st.DrawFn, most: int, limits: ArrayShape, x_multiple: int) -> ArrayShape:
    shape: ArrayShape = ()
    for limit in limits:
        shape += (draw(sizes(min(limit, most // math.prod(shape)), multiple_of=1 if shape else x_multiple)),)
    return shape


@st.composite
def _arrays(
    draw: st.DrawFn, elements: st.SearchStrategy[Any], shapes: st.SearchStrategy[int | ArrayShape]
) -> NDArray[Any]:
    """A few values scattered everywhere, so that a wrong index shows, and a few more in places of their own."""
    shape = draw(shapes)
    palette = np.array(draw(st.lists(elements, min_size=1, max_size=_PALETTE)))
    array = palette[np.random.default_rng(draw(st.integers(0, 255))).integers(len(palette), size=shape)]
    array = np.array(array, palette.dtype)
    if array.size:
        for index, value in draw(st.lists(st.tuples(st.integers(0, array.size - 1), elements), max_size=_PALETTE)):
            array.reshape(-1)[index] = value
    return array


@functools.cache
def _integers(dtype: np.dtype[Any], min_value: float | None, max_value: float | None) -> st.SearchStrategy[Any]:
    low, high = (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
    low = low if min_value is None or min_value < low else math.ceil(min_value)
    high = high if max_value is None or max_value > high else math.floor(max_value)
    if low > high:
        raise LaunchError(f"no {dtype} lies from {min_value} to {max_value}")
    powers = {sign * (1 << shift) + step for sign in (1, -1) for shift in range(65) for step in (-1, 0, 1)}
    near_powers = sorted((each for each in powers | {low} if low <= each <= high), key=abs)
    return (st.integers(low, high) | st.sampled_from(near_powers) | st.sampled_from([low, high])).map(dtype.type)


@functools.cache
def _floats(
    dtype: np.dtype[Any], min_value: float | None, max_value: float | None, finite: bool
) -> st.SearchStrategy[Any]:
    info = _limits(dtype)
    low = _nearest_inside(-math.inf if min_value is None else min_value, dtype, inward=1)
    high = _nearest_inside(math.inf if max_value is None else max_value, dtype, inward=-1)
    if not float(low) <= float(high):
        raise LaunchError(f"no {dtype} lies from {min_value} to {max_value}")

    def among(numbers: list[float]) -> st.SearchStrategy[Any]:
        signed = (sign * number for number in numbers for sign in (1, -1))
        inside = [dtype.type(each) for each in signed if float(low) <= each <= float(high)]
        return st.sampled_from(inside or [low])

    eps, tiny, least = float(info.eps), float(info.smallest_normal), float(info.smallest_subnormal)
    small = among([0.0, 1, 2, 3, 4, 0.5, 1.5, 2.5, 0.25, 7, 8])
    edges = among([0.0, least, tiny - least, tiny, eps / 2, eps, 1 - eps / 2, 1 + eps, 1 / eps, 2 / eps])
    ordinary = st.floats(max(float(low), min(-16.0, float(high))), min(float(high), max(16.0, float(low))))
    anything = st.integers(_rank(low), _rank(high)).map(lambda rank: _from_rank(rank, dtype))
    choices = [small, ordinary.map(dtype.type), edges, anything, st.sampled_from([low, high])]
    if not finite and min_value is None and max_value is None:
        all_ones = _from_rank((1 << (info.bits - 1)) - 1, dtype)
        choices.append(st.sampled_from([*map(dtype.type, (math.inf, -math.inf, math.nan)), all_ones]))
    return st.one_of(choices)


def _nearest_inside(bound: float, dtype: np.dtype[Any], inward: int) -> Any:
    """NaN if the type has no value on that side of the bound."""
    lowest, highest = float(_limits(dtype).min), float(_limits(dtype).max)
    rounded = dtype.type(min(max(bound, lowest), highest))
    if (float(rounded) - bound) * inward >= 0:
        return rounded
    return _from_rank(_rank(rounded) + inward, dtype) if lowest <= bound <= highest else math.nan


def _limits(dtype: np.dtype[Any]) -> Any:
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def _rank(value: Any) -> int:
    return int(ranks(np.array([value]))[0])


def _from_rank(rank: int, dtype: np.dtype[Any]) -> Any:
    value = np.zeros(1, dtype)
    bits(value)[0] = abs(rank)
    return -value[0] if rank < 0 else value[0]


def __dir__() -> list[str]:
    return __all__
