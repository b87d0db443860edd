"""The values of a warp's lanes as JSON holds them, and folded into short text such as `0..31` or `1 x16, 0 x16`."""

import re
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

_SHORTEST_RUN = 4
_EXACT_WHOLE_FLOATS = 1 << 24
_RUN = re.compile(r"(\S+?)(?:\.\.(\S+)(?: by (-?\d+))?| x(\d\d?))?")


def as_list(values: NDArray[Any]) -> list[Any]:
    """A float gets the fewest digits that tell it from its neighbours. Infinities and NaNs become strings."""
    if values.dtype.kind in "iub":
        whole: list[Any] = (values.view(np.uint8) if values.dtype.kind == "b" else values).tolist()
        return whole
    wide = values if values.itemsize >= 4 else values.astype(np.float32)
    text = orjson.dumps(np.ascontiguousarray(wide), option=orjson.OPT_SERIALIZE_NUMPY)
    numbers: list[Any] = orjson.loads(text)
    if b"null" in text:
        bits = values.view(f"u{values.itemsize}")
        for index in zip(*np.nonzero(~np.isfinite(wide)), strict=True):
            row = numbers[index[0]] if values.ndim > 1 else numbers
            row[index[-1]] = f"nan:{int(bits[index]):#x}" if np.isnan(wide[index]) else str(wide[index])
    return numbers


def spell(values: list[Any], *, hexadecimal: bool = False) -> list[str]:
    """Each value's text. Integers too large for 32 bits are nearly always addresses, so they are in hexadecimal."""
    if type(values[0]) is int and (hexadecimal or values[0] >= 1 << 32):
        return list(map(hex, values))
    text = orjson.dumps(values).decode()[1:-1].replace('"', "")
    return text.replace("],", "] ").split() if type(values[0]) is list else text.split(",")


def fold(values: list[Any], *, hexadecimal: bool = False) -> str:
    """Runs of equal or evenly spaced values are folded, if the values begin or end with one."""
    words = spell(values, hexadecimal=hexadecimal)
    if words.count(words[0]) == len(words):
        return words[0]
    # To Python -0.0 equals 0.0, so it must not hide in a range.
    ranges_allowed = type(values[0]) is int or "-0.0" not in words
    last_run = max(len(words) - _SHORTEST_RUN, 0)
    if not _run_at(0, values, words, ranges_allowed) and not _run_at(last_run, values, words, ranges_allowed):
        return ", ".join(words)
    pieces, start = [], 0
    while start < len(words):
        length, text = _run_at(start, values, words, ranges_allowed) or (1, words[start])
        pieces.append(text)
        start += length
    return ", ".join(pieces)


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


def _run_at(start: int, values: list[Any], words: list[str], ranges_allowed: bool) -> tuple[int, str] | None:
    """The length and the text of the run that starts there, if one does."""
    if start + _SHORTEST_RUN > len(words):
        return None
    first, second, end = values[start], values[start + 1], start + 2
    if words[start] == words[start + 1]:
        while end < len(words) and words[end] == words[start]:
            end += 1
        text = f"{words[start]} x{end - start}"
    elif ranges_allowed and _is_whole(first) and _is_whole(second):
        stride = second - first
        while end < len(words) and values[end] == values[end - 1] + stride:
            end += 1
        text = f"{words[start]}..{words[end - 1]}" + (f" by {int(stride)}" if stride != 1 else "")
    else:
        return None
    return (end - start, text) if end - start >= _SHORTEST_RUN else None


def _is_whole(value: Any) -> bool:
    return type(value) is int or (type(value) is float and value.is_integer() and abs(value) < _EXACT_WHOLE_FLOATS)


def _value(word: str) -> Any:
    if word.startswith("["):
        return [_value(each) for each in word[1:-1].split(",")]
    if word.startswith(("nan", "inf", "-inf")):
        return word
    return int(word, 0) if "x" in word or word.lstrip("-").isdigit() else float(word)
