"""Loading and linking while the program runs, for the driver and for nvJitLink."""

import itertools
from collections.abc import Iterator

from ptxemu.assembler import externs
from ptxemu.assembler.modules import assemble_module
from ptxemu.base.errors import AssemblyError, LaunchError
from ptxemu.base.linked_source import LinkedSource, few_enough
from ptxemu.base.source import Source
from ptxemu.host.core import containers, images
from ptxemu.host.core.modules import DeviceModule
from ptxemu.host.core.process import Process
from ptxemu.host.core.streams import Context
from ptxemu.host.status import Status, require
from ptxemu.launch.compilation import Compilation
from ptxemu.launch.fit import check_target
from ptxemu.runtime.device import using

_DEVICE_RUNTIME = b"cuda_device_runtime.o/"


class DriverModule(DeviceModule):
    """A `CUmodule`, which ends with its context, or without a context a `CUlibrary`, which all contexts share."""

    def __init__(self, process: Process, source: Source, context: Context | None) -> None:
        super().__init__(process, lambda: source, process.part(Loader).take(source))
        self.context = context


class Loader:
    def __init__(self, process: Process) -> None:
        self._process = process
        self._last_linked: Compilation | None = None
        process.on_reset.append(self._reset)

    def link(self, units: list[Source]) -> bytes:
        """Linking them shows their errors. A program most often loads the image next, so the result is kept."""
        image = images.linked_image(LinkedSource.of(units).units)
        self._last_linked = self._compile(images.source_in(self._process, image, ""))
        return image

    def take(self, source: Source) -> Compilation:
        compilation, self._last_linked = self._last_linked, None
        if not compilation or compilation.source != source:
            compilation = self._compile(source)
        if unresolved := compilation.assembly.unresolved:
            raise unresolved
        try:
            check_target(compilation.assembly.target, self._process.chip)
        except LaunchError as error:
            raise AssemblyError(error.message, hint="choose another `--chip`") from None
        return compilation

    def _compile(self, source: Source) -> Compilation:
        with using(self._process.memory.device):
            return Compilation(source)

    def _reset(self, context: Context) -> None:
        for module in self._process.handles.every(DriverModule):
            if module.context is context:
                module.unload()
            elif not module.context and context is self._process.primary_context:
                module.reload()


class LinkInputs:
    def __init__(self, process: Process) -> None:
        self._process = process
        self.units: list[Source] = []
        self._on_demand: list[Source] = []

    def add(self, image: bytes, name: str, *, is_checked_now: bool = False) -> None:
        if not image.startswith(containers.ARCHIVE_MAGIC):
            units = images.source_in(self._process, image, name).for_linking()
            for unit in units if is_checked_now else ():
                assemble_module(unit)
            self.units = few_enough([*self.units, *units])
        elif not is_runtime_archive(image):
            self._on_demand = few_enough(itertools.chain(self._on_demand, self._members_of(image, name)))

    def link(self) -> bytes:
        units = [*self.units, *self._wanted_members()]
        require(units, "there is nothing to link", Status.INVALID_IMAGE)
        return self._process.part(Loader).link(units)

    def _members_of(self, archive: bytes, name: str) -> Iterator[Source]:
        for member, content in containers.members(archive):
            for fatbin in images.fatbins_in_object(containers.reader_of(content)):
                yield from images.source_in(self._process, fatbin, f"{name}({member})").for_linking()

    def _wanted_members(self) -> Iterator[Source]:
        """An archive gives only the members that define what is lacking."""
        if not self._on_demand:
            return
        names = {unit: _public_names(unit) for unit in [*self.units, *self._on_demand]}
        taken = list(self.units)
        while True:
            defined = {name for unit in taken for name in names[unit][0]}
            lacking = {name for unit in taken for name in names[unit][1]} - defined
            if not (member := next((each for each in self._on_demand if names[each][0] & lacking), None)):
                return
            taken.append(member)
            yield member


def is_runtime_archive(image: bytes) -> bool:
    """libcudadevrt is machine code. What ptxemu can do of its work is supplied without it."""
    return image.startswith(containers.ARCHIVE_MAGIC) and _DEVICE_RUNTIME in image


def _public_names(unit: Source) -> tuple[set[str], set[str]]:
    """Those that it defines, and those that it needs."""
    assembly = assemble_module(unit)
    defined = {each.name for each in assembly.symbols if each.linkage and not each.is_extern}
    return defined, {each.name for each in externs.needed(assembly)}
