"""The values of a warp's lanes as JSON holds them, and folded into short text such as `0..31` or `1 x16, 0 x16`."""

import functools
import itertools
import math
import operator
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from ptxemu.model.state import WARP_SIZE

LARGEST_DECIMAL_BITS = 0xFFFF
"""Above this, plain bits read better in hexadecimal."""

_SHORTEST_RUN = 4
_ADDRESSES_FROM = 1 << 32  # Integers too large for 32 bits are nearly always addresses, so they are in hexadecimal.
_EXACT_WHOLE_FLOATS = 1 << 24
_RUN = re.compile(r"(\S+?)(?:\.\.(\S+)(?: by (-?\d+))?| x(\d\d?))?")


def as_list(values: NDArray[Any]) -> list[Any]:
    """A float gets the fewest digits that tell it from its neighbours. Infinities and NaNs become strings."""
    if values.dtype.kind in "iub":
        whole: list[Any] = (values.view(np.uint8) if values.dtype.kind == "b" else values).tolist()
        return whole
    if values.itemsize >= 4:
        text = orjson.dumps(np.ascontiguousarray(values), option=orjson.OPT_SERIALIZE_NUMPY)
        numbers: list[Any] = orjson.loads(text)
        if b"null" not in text:
            return numbers
    if values.ndim > 1:
        flat, width = as_list(values.ravel()), values.shape[1]
        return [flat[at : at + width] for at in range(0, len(flat), width)]
    return list(map(_reader(values.dtype), values.view(f"u{values.itemsize}").tolist()))


@functools.cache
def _reader(dtype: np.dtype[Any]) -> Callable[[int], float | str]:
    """From bits to a value, for the floats that orjson cannot print: narrow ones, and those that are not finite."""

    @functools.lru_cache(1 << 16)
    def read(bits: int) -> float | str:
        number = np.array(bits, f"u{dtype.itemsize}").view(dtype)[()]
        with np.errstate(all="ignore"):
            if not math.isfinite(exact := float(number)):
                return f"nan:{bits:#x}" if math.isnan(exact) else str(exact)
            if exact.is_integer() and abs(exact) < _EXACT_WHOLE_FLOATS:
                return exact
            rounded = (float(f"{exact:.{digits}g}") for digits in itertools.count(1))
            return next(each for each in rounded if float(dtype.type(each)) == exact)

    return read


def spell(values: list[Any], *, hexadecimal: bool = False) -> list[str]:
    """Each value's text."""
    return _joined(values, hexadecimal, " ").split()


def fold(values: list[Any], *, hexadecimal: bool = False) -> str:
    """Runs of equal or evenly spaced values are folded, if the values begin or end with one."""
    if not _could_fold(values):
        return _joined(values, hexadecimal, ", ")
    if type(values[0]) is int:
        return _folded_integers(tuple(values), hexadecimal)
    words = spell(values)
    if words.count(words[0]) == len(words):
        return words[0]
    # To Python -0.0 equals 0.0, so it must not hide in a range.
    if all(map(_is_whole, values)) and "-0.0" not in words:
        return _template(tuple(map(operator.sub, values[1:], values)), "").format(*words)
    return _template(tuple([0 if same else None for same in map(operator.eq, words[1:], words)]), "").format(*words)


def unfold(text: str, count: int) -> list[Any]:
    """The inverse of `fold`, for `count` values. It raises ValueError if the text is not that."""
    values: list[Any] = []
    for piece in text.split(", "):
        if not (match := _RUN.fullmatch(piece)):
            raise ValueError(piece)
        first = _value(match[1])
        if match[2]:
            whole = range(int(first), int(_value(match[2])) + (-1 if "by -" in piece else 1), int(match[3] or 1))
            values += map(type(first), whole[: count + 1])
        else:
            values += [first] * int(match[4] or 1)
    if len(values) not in (1, count):
        raise ValueError(text)
    return values * (count // len(values))


@functools.lru_cache(1 << 12)
def _folded_integers(values: tuple[int, ...], hexadecimal: bool) -> str:
    """Indices and shared addresses come again in every warp and every turn of a loop."""
    style = ":#x" if hexadecimal or values[0] >= _ADDRESSES_FROM else ""
    return _template(tuple(map(operator.sub, values[1:], values)), style).format(*values)


def _joined(values: list[Any], hexadecimal: bool, separator: str) -> str:
    if type(values[0]) is int and (hexadecimal or values[0] >= _ADDRESSES_FROM):
        return separator.join(map(hex, values))
    text = orjson.dumps(values).decode()[1:-1].replace('"', "")
    return text.replace("],", "]" + separator) if type(values[0]) is list else text.replace(",", separator)


def _could_fold(values: list[Any]) -> bool:
    """A quick test of both ends, since most values that are not addresses do not fold."""
    try:
        return bool(
            values[1] - values[0] == values[2] - values[1] == values[3] - values[2]
            or values[-1] - values[-2] == values[-2] - values[-3] == values[-3] - values[-4]
        )
    except (TypeError, IndexError):  # They are not all numbers, or there are too few to tell.
        return True


@functools.lru_cache(1 << 12)
def _template(strides: tuple[float | None, ...], style: str) -> str:
    """A format for all values that are this far apart. None is a stride that no run may have."""
    if strides.count(0) == len(strides):
        return f"{{0{style}}}"
    fields = _fields(style)
    pieces, start = [], 0
    while start <= len(strides):
        stride, last = strides[start] if start < len(strides) else None, start
        while stride is not None and last < len(strides) and strides[last] == stride:
            last += 1
        if stride is None or last - start + 1 < _SHORTEST_RUN:
            last, ending = start, ""
        elif stride == 0:
            ending = f" x{last - start + 1}"
        else:
            ending = f"..{fields[last]}" + f" by {int(stride)}" * (stride != 1)
        pieces.append(fields[start] + ending)
        start = last + 1
    return ", ".join(pieces)


@functools.cache
def _fields(style: str) -> list[str]:
    return [f"{{{lane}{style}}}" for lane in range(WARP_SIZE)]


def _is_whole(value: Any) -> bool:
    return type(value) is float and value.is_integer() and abs(value) < _EXACT_WHOLE_FLOATS


def _value(word: str) -> Any:
    if word.startswith("["):
        return [_value(each) for each in word[1:-1].split(",")]
    if word.startswith(("nan", "inf", "-inf")):
        return word
    return int(word, 0) if "x" in word or word.lstrip("-").isdigit() else float(word)
