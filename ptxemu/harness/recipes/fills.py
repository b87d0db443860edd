"""The arrays that `TYPE:SHAPE:FILL` makes."""

import math
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptxemu.base.errors import LaunchError, did_you_mean
from ptxemu.base.limits import MAX_GLOBAL_BYTES
from ptxemu.harness.recipes.elements import converted, parse_number
from ptxemu.isa.dtypes import is_floating
from ptxemu.launch.arrays import empty

_FILLS = "zeros", "ones", "empty", "arange", "identity", "random"
_MAX_DIMENSIONS = 8


def filled(dtype: np.dtype[Any], shape: tuple[int, ...], fill: str, label: str) -> NDArray[Any]:
    """`label` seeds `random`, so that two arguments differ and each is the same in every run."""
    size = math.prod(shape)
    if math.prod(extent or 1 for extent in shape) * dtype.itemsize > MAX_GLOBAL_BYTES:
        raise LaunchError(f"an array can have at most {MAX_GLOBAL_BYTES >> 30} GiB")
    if len(shape) > _MAX_DIMENSIONS:
        raise LaunchError(f"an array can have at most {_MAX_DIMENSIONS} dimensions")
    match fill.lower().split(":"):
        case ["zeros"]:
            return np.zeros(shape, dtype)
        case ["ones"]:
            return np.ones(shape, dtype)
        case ["empty"]:
            return empty(shape, dtype)
        case ["arange"]:
            with np.errstate(over="ignore"):
                return np.arange(size).astype(dtype).reshape(shape)
        case ["identity"]:
            if len(shape) < 2:
                raise LaunchError("`identity` needs a shape of rows and columns, such as 16x16")
            return np.broadcast_to(np.eye(shape[-2], shape[-1], dtype=dtype), shape).copy()
        case ["random"]:
            return _random(dtype, size, label, None).reshape(shape)
        case ["random", bounds]:
            return _random(dtype, size, label, _bounds(bounds, dtype)).reshape(shape)
    numbers = _numbers(fill.split(","))
    if len(numbers) == 1:
        return np.full(shape, converted(numbers, dtype)[0], dtype)
    if len(numbers) != size:
        raise LaunchError(f"the shape has {size} elements, but the list has {len(numbers)}")
    return converted(numbers, dtype).reshape(shape)


def _numbers(words: list[str]) -> list[int | float]:
    numbers = []
    for word in words:
        if (number := parse_number(word)) is None:
            hint = did_you_mean(word, _FILLS) or f"a fill is {', '.join(_FILLS)}, a number or a comma list"
            raise LaunchError(f"`{word}` is not a number or a fill", hint=hint)
        numbers.append(number)
    return numbers


def _bounds(text: str, dtype: np.dtype[Any]) -> tuple[Any, Any]:
    bounds = _numbers(text.split(".."))
    if len(bounds) != 2 or not -math.inf < bounds[0] <= bounds[1] < math.inf:
        raise LaunchError(f"`{text}` is not a range, such as 0..9")
    low, high = converted(bounds, dtype).tolist()
    return low, high


def _random(dtype: np.dtype[Any], size: int, label: str, bounds: tuple[Any, Any] | None) -> NDArray[Any]:
    # NumPy promises to keep a bit generator's raw stream, but not what its distributions make of it.
    bits: NDArray[np.uint64] = np.random.PCG64(zlib.crc32(label.encode())).random_raw(size)
    if is_floating(dtype):
        low, high = bounds or (-1, 1)
        fraction = (bits >> 11) * 2.0**-53
        values: NDArray[Any] = low * (1 - fraction) + high * fraction
        return values.astype(dtype)
    low, high = bounds or ((0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max))
    count = high - low + 1
    return ((bits % count if count < (1 << 64) else bits) + np.uint64(low % (1 << 64))).astype(dtype)
