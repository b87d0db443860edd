"""The values that `--arg`, `--var` and `--expect` take. Nothing in one needs shell quoting."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptxemu.base.errors import LaunchError, did_you_mean
from ptxemu.harness.recipes.array_files import DELIMITERS, ArrayFile, read_array
from ptxemu.harness.recipes.elements import converted, dtype_named, parse_number
from ptxemu.harness.recipes.fills import filled
from ptxemu.harness.recipes.options import Assignment
from ptxemu.launch.tensor_map import TensorMap
from ptxemu.launch.textures import Surface, Texture

_SHAPE = re.compile(r"\d{1,30}(x\d{1,30})*", re.IGNORECASE)
_NUMPY_FILE = re.compile(r"(?P<name>.*\.np[yz])(?:(?<=z):(?P<member>[^:/\\]+))?", re.IGNORECASE | re.DOTALL)
_FORMS = "a value is a number, TYPE:SHAPE[:FILL] such as f32:16x16:random, a .npy file, TYPE:FILE or null"

Buffers = dict[str, NDArray[Any]]


@dataclass
class ValueReader:
    """Keeps each array that it makes in `buffers`, under its label. Paths start at `folder`.

    `earlier` are the buffers of earlier launches.
    """

    folder: Path
    note: Callable[[str], None]
    buffers: Buffers = field(default_factory=dict)
    files_read: list[Path] = field(default_factory=list)
    earlier: Buffers = field(default_factory=dict)

    def read(self, text: str, label: str) -> Any:
        """The argument that the library would take."""
        head, colon, rest = text.partition(":")
        if (number := parse_number(head)) is not None:
            return converted([number], dtype_named(rest))[0] if colon else number
        if text.lower() == "null":
            return None
        if colon and head.lower() in COMPOUNDS:
            return COMPOUNDS[head.lower()](self, rest, label)
        return self.buffer(text, label)

    def buffer(self, text: str, label: str) -> NDArray[Any]:
        if text.startswith("@") and not _NUMPY_FILE.fullmatch(text):
            if text[1:] not in (known := self.earlier | self.buffers):
                raise LaunchError(f"no earlier buffer is named `{text[1:]}`", hint=did_you_mean(text[1:], known))
            self.buffers[label] = known[text[1:]]
        else:
            self.buffers[label] = self._array(text, label)
        return self.buffers[label]

    def parts(self, text: str) -> list[Assignment]:
        """`[NAME=]VALUE+[NAME=]VALUE...`. A compound among them takes all the parts after it."""
        words = re.split(r"(?<![\d.][eE])\+|\+(?!\d)", text)  # not the sign of an exponent
        parts: list[Assignment] = []
        for index, word in enumerate(words):
            if Assignment.parse(word).text.partition(":")[0].lower() in COMPOUNDS:
                return [*parts, Assignment.parse("+".join(words[index:]))]
            parts.append(Assignment.parse(word))
        return parts

    def _array(self, text: str, label: str) -> NDArray[Any]:
        type, colon, rest = text.partition(":")
        shape, _, fill = rest.partition(":")
        if _SHAPE.fullmatch(shape):
            return filled(dtype_named(type), tuple(map(int, shape.lower().split("x"))), fill or "zeros", label)
        # A path may hold a colon, as after a drive's letter.
        if _NUMPY_FILE.fullmatch(text) and not (colon and re.fullmatch(r"\.?\w\w+", type)):
            return self._from_file(text, None)
        if not colon and text.lower().endswith(tuple(DELIMITERS)):
            raise LaunchError(f"`{text}` needs a type for its numbers", hint=f"write `f32:{text}`, for example")
        if not rest:
            raise LaunchError(f"`{text}` is not a value", hint=_FORMS)
        if re.fullmatch(r"[-\d,x*]*", shape):
            raise LaunchError(f"`{shape}` is not a shape", hint="write it as 1000 or 16x16")
        if fill and shape in ("raw", "text"):
            return self._from_file(fill, dtype_named(type), reading=shape)
        return self._from_file(rest, dtype_named(type))

    def _from_file(self, name: str, dtype: np.dtype[Any] | None, reading: str | None = None) -> NDArray[Any]:
        name, member = match.group("name", "member") if (match := _NUMPY_FILE.fullmatch(name)) else (name, None)
        self.files_read.append(self.folder / name)
        return read_array(ArrayFile(self.folder / name, reading, member), dtype, self.note)


def _fields(reader: ValueReader, text: str, label: str) -> list[Any]:
    if label.count(".") > 16:
        raise LaunchError("the value is nested too deeply")
    fields = [reader.read(part.text, f"{label}.{part.name or index}") for index, part in enumerate(reader.parts(text))]
    if untyped := [each for each in fields if isinstance(each, int | float) and not isinstance(each, np.generic)]:
        raise LaunchError(f"the field {untyped[0]} needs a type", hint=f"write it as {untyped[0]}:s32, for example")
    return fields


def _bytes(reader: ValueReader, text: str, label: str) -> bytes:
    if not re.fullmatch(r"([\da-fA-F]{2})+", text):
        raise LaunchError(f"`{text}` is not bytes", hint="write two hexadecimal digits for each, as in bytes:00ff")
    return bytes.fromhex(text)


def _tensor_map(reader: ValueReader, text: str, label: str) -> TensorMap:
    """`ARRAY+box=64,128+...`, with the keywords of `TensorMap`. The array is a buffer under the argument's label."""
    array, *settings = reader.parts(text)
    if array.name or array.text.partition(":")[0].lower() in COMPOUNDS:
        raise LaunchError("a tensor map starts with its array", hint=_TENSOR_MAP)
    keywords: dict[str, Any] = {}
    for name, value in settings:
        if name not in _TENSOR_MAP_SETTINGS:
            hint = did_you_mean(name or value, _TENSOR_MAP_SETTINGS) if name else None
            raise LaunchError(f"`{name or value}` is not a setting of a tensor map", hint=hint or _TENSOR_MAP)
        if name in keywords:
            raise LaunchError(f"`{name}` is given twice")
        try:
            keywords[name] = _TENSOR_MAP_SETTINGS[name](value)
        except (ValueError, KeyError):
            raise LaunchError(f"`{value}` is not a value for `{name}`", hint=_TENSOR_MAP) from None
    if "box" not in keywords:
        raise LaunchError("a tensor map needs a box", hint=_TENSOR_MAP)
    return TensorMap(reader.read(array.text, label), **keywords)


def _texture(reader: ValueReader, text: str, label: str) -> Texture:
    """`ARRAY[+ARRAY...][+OPTION=VALUE...]`. Several arrays are mip levels: the buffers `label`, `label.1` and so on."""
    levels, options = _arrays_and_options(reader, text, label, Texture)
    return Texture(levels, **options)


def _surface(reader: ValueReader, text: str, label: str) -> Surface:
    arrays, options = _arrays_and_options(reader, text, label, Surface)
    if len(arrays) != 1:
        raise LaunchError(f"a surface is one array, not {len(arrays)}")
    return Surface(arrays[0], **options)


def _arrays_and_options(reader: ValueReader, text: str, label: str, kind: type) -> tuple[list[Any], dict[str, Any]]:
    known = [name for name, each in inspect.signature(kind).parameters.items() if each.kind is each.KEYWORD_ONLY]
    arrays: list[Any] = []
    options: dict[str, Any] = {}
    for name, value in reader.parts(text):
        if name in options:
            raise LaunchError(f"`{name}` is given twice")
        if name in known:
            words = [_word(word) for word in value.split(",")]
            options[name] = words if len(words) > 1 else words[0]
        elif name:
            raise LaunchError(f"a {kind.__name__.lower()} has no option `{name}`", hint=did_you_mean(name, known))
        elif value in known:
            options[value] = True
        else:
            arrays.append(reader.buffer(value, f"{label}.{len(arrays)}" if arrays else label))
    return arrays, options


def _word(text: str) -> Any:
    number = parse_number(text)
    return {"true": True, "false": False}.get(text.lower(), text) if number is None else number


def _comma_list(text: str) -> list[int]:
    return [int(word) for word in text.split(",")]


def _two_corners(text: str) -> list[list[int]]:
    """The lower corner's numbers, then the upper's."""
    numbers = _comma_list(text)
    return [numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]]


_TENSOR_MAP = "write it as tensormap:f16:512x256:random+box=64,128+swizzle=128+nan_fill=1, innermost side first"
_TENSOR_MAP_SETTINGS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("box", "dims", "strides", "element_strides"), _comma_list),
    "im2col": _two_corners,
    "element": str.lower,
    "swizzle": int,
    "swizzle_atom": int,
    "nan_fill": {"0": False, "1": True}.__getitem__,
}

# `WORD:REST` is read by the function of that word, from the reader, the rest and the label.
COMPOUNDS: dict[str, Callable[[ValueReader, str, str], Any]] = {
    "struct": lambda reader, text, label: tuple(_fields(reader, text, label)),
    "table": _fields,
    "bytes": _bytes,
    "tensormap": _tensor_map,
    "texture": _texture,
    "surface": _surface,
}
