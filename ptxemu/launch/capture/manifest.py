"""`launch.json`, which says where in a device's memory each of a capture's files belongs. It is a stored format.

A folder comes from someone else, so reading it believes nothing: native code trusts the sizes that it is given.
"""

from __future__ import annotations

import itertools
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import orjson
from numpy.lib.array_utils import byte_bounds

from ptxemu.base.errors import LaunchError
from ptxemu.base.files import reason_for
from ptxemu.base.source import KernelNames, Source
from ptxemu.base.version import __version__
from ptxemu.jit import Host
from ptxemu.launch.storage import Addresses
from ptxemu.model.images import MAX_LEVELS, MAX_TEXELS, Geometry, Image
from ptxemu.model.spaces import CONST_SLOT, FIRST_GLOBAL_SLOT, REGION_ROWS, SLOT_BITS, SLOT_COUNT
from ptxemu.runtime.pages import Bytes, host_address
from ptxemu.runtime.snapshots import (
    DeviceSnapshot,
    SavedAllocation,
    SavedArray,
    SavedBytes,
    SavedImage,
    Spot,
    UnwrittenPart,
    level_sizes,
)
from ptxemu.runtime.unwritten import GRAIN

NAME = "launch.json"
FORMAT = 1

_KEY = "ptxemu-capture"
_MOST_FUNCTIONS = 1 << 24
_IMAGE_FIELDS = [name for name, *_ in Image.ctype._fields_ if name != "levels" and not name.startswith("_")]
_Kind = TypeVar("_Kind")


class Manifest(NamedTuple):
    entry: KernelNames
    units: Sequence[Source]
    quoted: tuple[Source, ...]
    addresses: Addresses
    workspace: int
    memory: DeviceSnapshot


class FileNames(NamedTuple):
    """Those of the units, and by each stretch's index, those of its bytes and of its undefined bits."""

    units: Sequence[str]
    stretches: Mapping[int, str]
    unwritten: Mapping[int, str]


def as_json(manifest: Manifest, files: FileNames, checksums: Mapping[str, int]) -> object:
    entry, units, quoted, addresses, workspace, memory = manifest

    def spot(of: Spot) -> dict[str, Any]:
        return {"file": files.stretches[of.stretch], "offset": of.offset}

    def array(saved: SavedArray) -> dict[str, Any]:
        address, dtype, shape, strides = saved
        is_packed = strides == tuple(dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        described = {"address": hex(address), "type": _type_name(dtype), "shape": shape}
        return described if is_packed else described | {"strides": strides}

    def unit(source: Source, file: str) -> dict[str, Any]:
        original = source.original and os.path.abspath(source.original.name)
        return {"file": file, "compiled-from": original, "embedded": source.is_embedded}

    def image(saved: SavedImage) -> dict[str, Any]:
        fields = {name: np.asarray(getattr(saved.record, name)).tolist() for name in _IMAGE_FIELDS}
        return {"name": saved.name, **fields, "levels": [spot(each) for each in saved.levels]}

    return _encodable({
        _KEY: FORMAT,
        "written-by": f"ptxemu {__version__}",
        "kernel": {"symbol": entry.symbol, "name": entry.name, "parameters": entry.parameters},
        "arrays": {name: array(each) for name, each in memory.arrays.items()},
        "units": [unit(each, file) for each, file in zip(units, files.units, strict=True)],
        "module": addresses._asdict(),
        "device": {
            "next-slot": memory.next_slot,
            "heap-room": memory.heap_room,
            "stack-bytes": memory.stack_bytes,
            "workspace": workspace,
        },
        "allocations": {
            str(slot): {
                "name": each.name, **spot(each.spot), "size": each.size, "writable": each.writable,
                "type": _type_name(each.dtype), "on-heap": each.on_heap,
            }
            for slot, each in memory.allocations.items() if slot >= FIRST_GLOBAL_SLOT
        },
        "unwritten": {
            file: {"type": _type_name(part.dtype), "lead": part.lead, "bits": files.unwritten.get(index)}
            for index, file in files.stretches.items() if (part := memory.stretches[index].unwritten)
        },
        "images": {str(slot): image(each) for slot, each in memory.images.items()},
        "vacancies": {str(slot): epitaph for slot, epitaph in memory.vacancies.items()},
        "source-lines": {
            each.name: {str(number): text for number, text in enumerate(each.lines, 1) if text} for each in quoted
        },
        "checksums": checksums,
    })  # fmt: skip


def checksums_in(path: Path) -> dict[str, int | None]:
    """Of the files of a capture, by name. There are none if this is no manifest."""
    try:
        described = orjson.loads(path.read_bytes())
        return {**described["checksums"], NAME: None} if _KEY in described else {}
    except (OSError, ValueError, TypeError, KeyError):
        return {}


def read(path: Path, read_bytes: Callable[[Path], Bytes], read_text: Callable[[Path], Source]) -> Manifest:
    """The first unit has no text, since that is the file whose comment has led here."""
    try:
        described = orjson.loads(path.read_text("utf-8-sig"))
        if _a(int, described[_KEY]) > FORMAT:
            message = f"`{path}` is a capture of format {described[_KEY]}, and this ptxemu reads up to {FORMAT}"
            raise LaunchError(message, hint=f"it needs {described.get('written-by', 'a later ptxemu')}")
        return _Reader(path.parent, read_bytes, read_text).manifest(described)
    except OSError as error:
        raise LaunchError(f"cannot read `{path}`: {reason_for(error)}") from None
    except KeyError as error:
        raise LaunchError(f"`{path}` is damaged: it lacks {error}") from None
    except (ValueError, TypeError, AttributeError, IndexError, OverflowError, RuntimeError) as error:
        raise LaunchError(f"`{path}` is damaged: {error}") from None


class _Reader:
    def __init__(self, folder: Path, read_bytes: Callable[[Path], Bytes], read_text: Callable[[Path], Source]) -> None:
        self._folder, self._read_bytes, self._read_text = folder, read_bytes, read_text
        self._stretches: list[SavedBytes] = []
        self._indices: dict[str, int] = {}

    def manifest(self, described: Any) -> Manifest:
        kernel, module, device = described["kernel"], described["module"], described["device"]
        names = tuple(_a(str, each) for each in kernel["parameters"])
        entry = KernelNames(_a(str, kernel["symbol"]), _a(str, kernel["name"]), names)
        quoted = tuple(Source(file, _text_of(lines)) for file, lines in described["source-lines"].items())
        units = [self._unit(each, is_first=not index) for index, each in enumerate(described["units"])]
        _require(units, "it names no PTX")
        constants = CONST_SLOT if module["constants"] == CONST_SLOT else _slot(module["constants"])
        functions = [_below(_MOST_FUNCTIONS, each) for each in module["functions"]]
        _require(len(set(functions)) == len(functions), "two functions have the same number")
        addresses = Addresses([*map(_slot, module["variables"])], constants, functions)

        memory = DeviceSnapshot(
            _below(SLOT_COUNT, device["next-slot"]),
            _below(1 << 62, device["heap-room"]),
            _below(1 << 31, device["stack-bytes"]),
            self._stretches,
            {_slot(slot): self._allocation(each) for slot, each in described["allocations"].items()},
            {_slot(slot): self._image(each) for slot, each in described["images"].items()},
            {_slot(slot): _a(str, epitaph) for slot, epitaph in described["vacancies"].items()},
        )
        for file, each in described["unwritten"].items():
            contents, _ = self._stretches[index := self._indices[file]]
            bits = each["bits"] and self._read_bytes(self._path(each["bits"]))
            _require(bits is None or bits.size == contents.size, f"`{each['bits']}` does not fit `{file}`")
            part = UnwrittenPart(_dtype(each["type"]), _below(GRAIN, each["lead"]), bits)
            self._stretches[index] = SavedBytes(contents, part)
        memory.arrays = {name: _array(name, each, memory) for name, each in described["arrays"].items()}
        return Manifest(entry, units, quoted, addresses, _below(SLOT_COUNT, device["workspace"]), memory)

    def _path(self, name: str) -> Path:
        """A capture must not be able to name the files of whoever opens it."""
        path = self._folder / name
        is_inside = re.fullmatch(r"[\w.-]+", name) and path.resolve().parent == self._folder.resolve()
        _require(is_inside, f"`{name}` is outside its folder")
        return path

    def _unit(self, described: Any, *, is_first: bool) -> Source:
        source = Source("", "") if is_first else self._read_text(self._path(described["file"]))
        original = None if described["compiled-from"] is None else Source(_a(str, described["compiled-from"]), "")
        return replace(source, original=original, is_embedded=_a(bool, described["embedded"]))

    def _spot(self, described: Any, size: int) -> Spot:
        if (file := described["file"]) not in self._indices:
            self._indices[file] = len(self._stretches)
            self._stretches.append(SavedBytes(self._read_bytes(self._path(file))))
        index, offset = self._indices[file], _below(1 << SLOT_BITS, described["offset"])
        _require(offset + size <= self._stretches[index].contents.size, f"`{file}` is shorter than it says")
        return Spot(index, offset)

    def _allocation(self, described: Any) -> SavedAllocation:
        size = _below(1 << SLOT_BITS, described["size"])
        writable, on_heap = _a(bool, described["writable"]), _a(bool, described["on-heap"])
        spot, dtype = self._spot(described, size), _dtype(described["type"])
        return SavedAllocation(_a(str, described["name"]), spot, size, writable, dtype, on_heap)

    def _image(self, described: Any) -> SavedImage:
        record, described = Image.ctype(), {"later_addresses": [], **described}
        for name in _IMAGE_FIELDS:
            setattr(record, name, tuple(value) if isinstance(value := described[name], list) else value)
        _require(_is_sound(record), "a texture or surface has sizes that none can have")
        levels = [self._spot(each, size) for each, size in zip(described["levels"], level_sizes(record), strict=True)]
        return SavedImage(_a(str, described["name"]), record, levels)


def _is_sound(image: Host[Image]) -> bool:
    kind, modifier = Geometry(image.geometry).name.split("_")
    return bool(
        image.is_surface == (kind == "SURFACE")
        and (image.layers > 0) == modifier.startswith("A")
        and image.dimensions == int(modifier[-2])
        and min(image.size) >= 1
        and all(side == 1 for side in image.size[image.dimensions :])
        and 0 <= image.row_padding <= MAX_TEXELS - image.size[0]
        and 1 <= image.level_count <= MAX_LEVELS
        and {image.channels, image.channel_bytes} <= {1, 2, 4}
        and level_sizes(image)[0] <= MAX_TEXELS * image.channels * image.channel_bytes
        and all(map(math.isfinite, (image.lowest_level, image.highest_level, image.level_bias)))
    )


def _array(name: str, described: Any, memory: DeviceSnapshot) -> SavedArray:
    """Without `strides` it is in row-major order, for whoever gives an array its shape by hand."""
    address, dtype, strides = int(described["address"], 16), _dtype(described["type"]), described.get("strides")
    slot, offset = divmod(address, 1 << SLOT_BITS)
    contents = memory.contents_of(slot)
    try:
        array = np.ndarray(described["shape"], dtype, contents.data, offset, strides)
    except (TypeError, ValueError):
        array = None
    start = host_address(contents)
    fits = array is not None and all(start <= end <= start + contents.size for end in byte_bounds(array))
    _require(fits, f"the array `{name}` does not fit its memory")
    assert array is not None
    return SavedArray(address, array.dtype, array.shape, array.strides)


def _text_of(lines: Mapping[str, str]) -> str:
    by_number = {_below(1 << 24, int(number)): _a(str, text) for number, text in lines.items()}
    numbers = sorted(by_number.keys() - {0})
    return "".join("\n" * (number - before) + by_number[number] for before, number in itertools.pairwise([1, *numbers]))


def _type_name(dtype: np.dtype[Any] | None) -> str | None:
    """A struct is only so many bytes."""
    if dtype is None:
        return None
    return f"V{dtype.itemsize}" if issubclass(dtype.type, np.flexible) else dtype.name


def _dtype(name: str | None) -> np.dtype[Any] | None:
    if name is None:
        return None
    if _a(str, name) not in np.sctypeDict:
        import ml_dtypes  # noqa: F401 - it makes its types known to NumPy
    dtype = np.dtype(name)
    _require(dtype.itemsize and dtype.isnative and not dtype.hasobject, f"a GPU has no type `{name}`")
    return dtype


def _encodable(value: Any) -> Any:
    """A file's name may hold bytes that are no text."""
    if isinstance(value, Mapping):
        return {_encodable(key): _encodable(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_encodable, value)]
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def _slot(written: str | int) -> int:
    slot = _below(SLOT_COUNT, int(written))
    _require(slot % REGION_ROWS >= FIRST_GLOBAL_SLOT, f"no memory can be in slot {slot}")
    return slot


def _below(limit: int, number: object) -> int:
    _require(0 <= _a(int, number) < limit, f"{number} is out of range")
    return _a(int, number)


def _a(kind: type[_Kind], value: object) -> _Kind:
    if not isinstance(value, kind):
        raise TypeError(f"{str(value)[:40]!r} is no {kind.__name__}")
    return value


def _require(condition: object, complaint: str) -> None:
    if not condition:
        raise ValueError(complaint)
