"""Writes a capture's folder. Nothing is ever replaced but an earlier capture that nobody has changed."""

from __future__ import annotations

import io
import itertools
import os
import re
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from ptxemu.base.demangling import plain_name
from ptxemu.base.errors import LaunchError
from ptxemu.base.files import reason_for
from ptxemu.base.source import KernelNames, Source
from ptxemu.launch.capture import manifest
from ptxemu.launch.capture.words import LaunchWords
from ptxemu.launch.naming import label_of
from ptxemu.launch.storage import Addresses
from ptxemu.model.spaces import FIRST_GLOBAL_SLOT, SLOT_BITS
from ptxemu.runtime.snapshots import DeviceSnapshot

_LAUNCH_COMMENT = re.compile(r"^(?=[ \t]*//+[ \t]*ptxemu:)", re.MULTILINE)
# Some systems leave these in any folder that is looked at.
_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}
# To Windows, `aux.npy` is no file.
_DEVICE = re.compile(r"^(aux|con|nul|prn|com\d|lpt\d)\b", re.IGNORECASE)


class CapturedLaunch(NamedTuple):
    """It holds nothing of the launch alive. `workspace` is the slot where a cooperative one counts its blocks."""

    entry: KernelNames
    units: Sequence[Source]
    quoted: Callable[[], tuple[Source, ...]]
    words: LaunchWords
    addresses: Addresses
    workspace: int
    memory: DeviceSnapshot

    @property
    def name(self) -> str:
        return _stem(plain_name(self.entry.name).partition("<")[0].partition("(")[0].rpartition("::")[2])


def check_usable(folder: Path) -> None:
    """So that a long run is not wasted on a folder that cannot be made."""
    existing = next((each for each in (folder, *folder.parents) if os.path.lexists(each)), Path())
    if not os.path.isdir(existing):
        raise _refusal(folder, f"`{existing}` is not a folder")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise _refusal(folder, "permission denied")


def check_vacant(folder: Path) -> list[Path]:
    """Returns the files of the earlier capture that is there, if any."""
    check_usable(folder)
    try:
        files = [each for each in folder.iterdir() if each.name not in _LITTER] if folder.is_dir() else []
        checksums = manifest.checksums_in(folder / manifest.NAME) if files else {}
        for file in sorted(files):
            is_ours = file.name in checksums and file.is_file() and not file.is_symlink()
            if not is_ours or checksums[file.name] not in (None, zlib.crc32(file.read_bytes())):
                whose = "has been changed since it was captured" if is_ours else "is no part of a capture"
                raise _refusal(folder, f"`{file.name}` is there, and {whose}", "name a new folder")
    except OSError as error:
        raise _refusal(folder, reason_for(error)) from None
    return files


def new_within(folder: Path, name: str) -> Path:
    """Other processes may be making theirs there too."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            try:
                (place := folder / f"{name}-{number}").mkdir()
                break
            except FileExistsError:
                continue
    except OSError as error:
        raise _refusal(folder, reason_for(error)) from None
    return place


def write(captured: CapturedLaunch, folder: Path) -> None:
    """An earlier capture stays until the new one is whole."""
    earlier = check_vacant(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".ptxemu-", dir=folder) as draft:
            names = []
            for name, contents in _files_of(captured):
                Path(draft, name).write_bytes(contents)
                names.append(name)
            for file in earlier:
                file.unlink()
            for name in names:
                Path(draft, name).replace(folder / name)
    except (OSError, ValueError) as error:
        raise _refusal(folder, reason_for(error)) from None


def _files_of(captured: CapturedLaunch) -> Iterator[tuple[str, bytes]]:
    """The manifest comes last, with the checksums of the others."""
    memory, taken = captured.memory, {manifest.NAME}

    def file_name(stem: str, suffix: str) -> str:
        """Some file systems take `A.npy` for `a.npy`."""
        candidates = (f"{stem}{f'-{number}' * (number > 1)}{suffix}" for number in itertools.count(1))
        taken.add((name := next(each for each in candidates if each.lower() not in taken)).lower())
        return name

    # One file alone ends in .ptx, so that there is no doubt which to open.
    units = [file_name(captured.name, ".ptx")]
    units += [file_name(_stem(Path(each.written.name).stem), ".ptx.linked") for each in captured.units[1:]]
    stretches = {index: _as_array(memory, index) for index in sorted(_used_stretches(memory))}
    files = manifest.FileNames(
        units,
        {index: file_name(_stem(name), ".npy") for index, (name, _) in stretches.items()},
        {
            index: file_name(_stem(name), ".unwritten.npz")
            for index, (name, _) in stretches.items()
            if (part := memory.stretches[index].unwritten) and part.bits is not None
        },
    )

    def others() -> Iterator[tuple[str, bytes]]:
        texts = [_with_launch(captured, units), *(each.text for each in captured.units[1:])]
        yield from ((name, text.encode(errors="replace")) for name, text in zip(units, texts, strict=True))
        for index, (_, array) in stretches.items():
            np.save(contents := io.BytesIO(), array, allow_pickle=False)
            yield files.stretches[index], contents.getvalue()
            if (part := memory.stretches[index].unwritten) and part.bits is not None:
                np.savez_compressed(contents := io.BytesIO(), part.bits)
                yield files.unwritten[index], contents.getvalue()

    checksums = {}
    for name, data in others():
        checksums[name] = zlib.crc32(data)
        yield name, data
    described = manifest.Manifest(
        captured.entry, captured.units, captured.quoted(), captured.addresses, captured.workspace, memory
    )
    yield manifest.NAME, orjson.dumps(manifest.as_json(described, files, checksums), option=orjson.OPT_INDENT_2) + b"\n"


def _with_launch(captured: CapturedLaunch, files: Sequence[str]) -> str:
    """The comments go at the end, so that lines keep their numbers. The file's own are switched off."""
    renamed = {os.path.basename(unit.name): file for unit, file in zip(captured.units, files, strict=True)}
    first = f"--captured {manifest.NAME}", f"--kernel {captured.entry.symbol}"
    text = _LAUNCH_COMMENT.sub("// ", captured.units[0].text).rstrip("\n")
    return f"{text}\n\n{captured.words.comments(first, captured.memory.arrays, renamed)}"


def _used_stretches(memory: DeviceSnapshot) -> set[int]:
    spots = [each.spot for slot, each in memory.allocations.items() if slot >= FIRST_GLOBAL_SLOT]
    return {spot.stretch for spot in [*spots, *(level for image in memory.images.values() for level in image.levels)]}


def _as_array(memory: DeviceSnapshot, index: int) -> tuple[str, NDArray[Any]]:
    """A name for a stretch, and its contents: with the type and shape of an argument, if it is just that."""
    contents, names = memory.stretches[index].contents, []
    for name, (address, dtype, shape, strides) in memory.arrays.items():
        if memory.allocations[address >> SLOT_BITS].spot.stretch == index:
            names.append(name)
            is_whole = contents.size == dtype.itemsize * np.prod(shape) and dtype.kind in "biufc"
            if is_whole and dtype.isbuiltin == 1 and (array := contents.view(dtype).reshape(shape)).strides == strides:
                return name, array
    names += [each.name for each in memory.allocations.values() if each.spot.stretch == index and each.name[0] == "`"]
    return next(iter(names), "memory"), contents


def _stem(name: str) -> str:
    return _DEVICE.sub(r"\g<0>_", label_of(name).encode("ascii", "replace").decode().replace("?", "_"))


def _refusal(folder: Path, reason: str, hint: str | None = None) -> LaunchError:
    return LaunchError(f"cannot capture to `{folder}`: {reason}", hint=hint, limit="capture")
