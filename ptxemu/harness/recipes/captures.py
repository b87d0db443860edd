"""Opens a captured launch: its module and its memory come back on a device of their own, at the same addresses."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from ptxemu.base.errors import LaunchError
from ptxemu.base.linked_source import LinkedSource
from ptxemu.base.source import Source
from ptxemu.harness.recipes.array_files import ArrayFile, read_array
from ptxemu.harness.recipes.recipe import read_recipes
from ptxemu.launch.arguments import ADDRESS_BYTES
from ptxemu.launch.capture import manifest
from ptxemu.launch.compilation import Compilation
from ptxemu.launch.module import Module
from ptxemu.launch.storage import Storage
from ptxemu.model.spaces import CONST_SLOT, Space
from ptxemu.runtime.allocations import Allocation
from ptxemu.runtime.device import using
from ptxemu.runtime.pages import Bytes
from ptxemu.runtime.snapshots import slots_named_in
from ptxemu.syntax import read_source

_LISTED = 8


def file_in(path: str) -> str:
    """A capture's folder stands for its PTX, and so does a folder in which one launch has been kept."""
    if not os.path.isdir(path):
        return path
    folder = Path(path)
    kept = [folder] if (folder / manifest.NAME).exists() else [x.parent for x in folder.glob(f"*/{manifest.NAME}")]
    # Archives from a Mac hold a `._` twin of each file.
    files = sorted(str(file) for each in kept for file in each.glob("*.ptx") if not file.name.startswith("."))
    if len(files) > 1:
        notes = [*files[:_LISTED], *["..."] * (len(files) > _LISTED)]
        raise LaunchError(f"`{path}` holds {len(files)} launches", notes=notes, hint="name one")
    if not files:
        raise LaunchError(f"cannot read `{path}`: it is a folder, and holds no captured launch")
    return files[0]


def module_in(folder: str) -> Module:
    """With all the files that it was linked from."""
    source = read_source(file := file_in(folder))
    path = next((each.manifest for each in read_recipes(source, Path(file).parent) if each.manifest), None)
    return OpenCapture(source, path).module if path else Module(source)


class OpenCapture:
    """`source` is the PTX whose comment names the manifest at `path`."""

    def __init__(self, source: Source, path: Path) -> None:
        self.files_read = [path, Path(source.name)]
        described = manifest.read(path, self._read_bytes, self._read_text)
        first, *others = described.units
        units = [replace(first, name=source.name, text=source.text), *others]
        units = [replace(each, entries=(described.entry,), quoted=described.quoted) for each in units]
        self.memory, addresses = described.memory, described.addresses
        with using(device := self.memory.new_device((described.workspace,) if described.workspace else ())):
            compilation = Compilation(LinkedSource.of(units) if others else units[0])

        assembly = compilation.assembly
        counts = len(assembly.variables_in(Space.GLOBAL)), len(assembly.functions)
        if counts != (len(addresses.variables), len(addresses.functions)):
            raise _changed(source)
        vars(compilation)["storage"] = storage = Storage(assembly, device, addresses=addresses)
        homes = {slot: each for slot in self.memory.allocations if (each := device.slots.find(slot))}
        for slot, home in homes.items():
            saved = self.memory.allocations[slot]
            if (home.size, 0) != (self.memory.stretches[saved.spot.stretch].contents.size, saved.spot.offset):
                raise _changed(source)
        if storage.addresses != addresses or (addresses.constants == CONST_SLOT) != (not storage.constants.size):
            raise _changed(source)
        self.module = Module(compilation)
        self.allocations = self.memory.restore(device)
        self.buffers = self.memory.arrays_in(self.allocations)

    def as_argument(self, value: object) -> object:
        """One of its own arrays is passed as the address that it had, from where all its allocation can be reached."""
        name = next((name for name, array in self.buffers.items() if array is value), None)
        return value if name is None else self.memory.arrays[name].address.to_bytes(ADDRESS_BYTES, "little")

    def pointed_to_by(self, parameters: Bytes) -> dict[int, Allocation]:
        return {slot: self.allocations[slot] for slot, _ in slots_named_in(parameters) if slot in self.allocations}

    def _read_bytes(self, path: Path) -> Bytes:
        self.files_read.append(path)
        return read_array(ArrayFile(path), None, lambda note: None).reshape(-1).view(np.uint8)

    def _read_text(self, path: Path) -> Source:
        self.files_read.append(path)
        return read_source(path)


def _changed(source: Source) -> LaunchError:
    message = f"the variables or functions of `{source.name}` are not those that were captured"
    return LaunchError(message, hint="its instructions may be edited, but not its declarations")
