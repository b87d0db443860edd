"""An assembled module."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ptxemu.base.errors import LaunchError, did_you_mean
from ptxemu.base.forks import LOCK
from ptxemu.base.linked_source import LinkedSource
from ptxemu.base.options import check_type
from ptxemu.base.source import Source
from ptxemu.launch.compilation import Compilation, Executable
from ptxemu.launch.compile_options import (
    NO_DEFINES,
    NO_OPTIONS,
    CompiledSource,
    CompileOptions,
    Defines,
    Folders,
    is_cuda,
)
from ptxemu.launch.kernel import Kernel
from ptxemu.launch.storage import Storage
from ptxemu.syntax import decode_source, read_source


def load(
    path: str | os.PathLike[str], *, defines: Defines = NO_DEFINES, include: Folders = (), debug: bool = False
) -> Module:
    """Read and check a PTX file. A `.cu` file is compiled first, with these as nvcc's `-D`, `-I` and `-G`."""
    return _module_from(read_source(path), CompileOptions.of(defines, include, debug))


def assemble(
    text: str | bytes, *, name: str = "<ptx>", defines: Defines = NO_DEFINES, include: Folders = (), debug: bool = False
) -> Module:
    """Check PTX text. `name` is what messages call it; if it ends in `.cu`, the text is compiled as by `load`."""
    check_type("name", name, str, "a string")
    return _module_from(decode_source(text, name), CompileOptions.of(defines, include, debug))


def link(paths_or_modules: Iterable[str | os.PathLike[str] | Module]) -> Module:
    """One module from several, as nvlink makes it. Its variables are new ones, with their initial values."""
    if isinstance(paths_or_modules, str | bytes) or not isinstance(paths_or_modules, Iterable):
        raise LaunchError("`link` takes a list of paths or modules", hint='as in `link(["a.ptx", "b.ptx"])`')
    return _linked(paths_or_modules, NO_OPTIONS)


def rebuilt(module: Module, options: CompileOptions, links: Sequence[str | os.PathLike[str]]) -> Module:
    """The module's file as a launch wants it: compiled with these options, and linked with these files."""
    source = source_of(module)
    if isinstance(source, CompiledSource) and source.options != options:
        module = Module(compiled(source.written, options))
    return _linked([module, *links], options) if links else module


def compiled(written: Source, options: CompileOptions, *, linking: bool = False) -> Source:
    """PTX is returned as it is."""
    if not is_cuda(written.name):
        return written
    with LOCK:
        from ptxemu.launch.cuda.source import compile_source

        return compile_source(written, options, relocatable=linking)


def _module_from(written: Source, options: CompileOptions) -> Module:
    options.check_use([written.name])
    return Module(compiled(written, options))


def _linked(parts: Iterable[str | os.PathLike[str] | Module], options: CompileOptions) -> Module:
    sources = [
        source_of(part) if isinstance(part, Module) else compiled(read_source(part), options, linking=True)
        for part in parts
    ]
    if not sources:
        raise LaunchError("there is nothing to link")
    return Module(LinkedSource.of(sources))


class Module:
    """Made by `load`, `assemble` or `link`."""

    def __init__(self, source: Source | Compilation) -> None:
        if not isinstance(source, Source | Compilation):
            raise LaunchError("a module is made by `ptxemu.load` or `ptxemu.assemble`")
        self._compilation = Compilation(source) if isinstance(source, Source) else source
        self._kernels: dict[Executable, Kernel] = {}

    @property
    def kernels(self) -> list[str]:
        """The names of its kernels."""
        return list(self._compilation.executables)

    @property
    def warnings(self) -> list[str]:
        """What ptxemu accepts in the file, but ptxas would refuse or warn of."""
        return [*self._compilation.source.warnings, *self._compilation.assembly.warnings]

    def kernel(self, name: str | None = None) -> Kernel:
        """The name may be left out if there is only one kernel."""
        check_type("name", name, str | None, "a string")
        executable = self._compilation.executable(name)
        return self._kernels.setdefault(executable, Kernel(executable))

    def variable(self, name: str, dtype: DTypeLike) -> NDArray[Any]:
        """A `.global` or `.const` variable as a flat array, to read and write. It keeps its value between launches."""
        check_type("name", name, str, "a string")
        storage = self._compilation.storage
        by_name = {each: storage.contents[variable] for each, variable in storage.variables.items()}
        if name not in by_name:
            raise LaunchError(
                f"there is no `.global` or `.const` variable named `{name}`", hint=did_you_mean(name, by_name)
            )
        try:
            dtype = np.dtype(dtype)
        except (TypeError, ValueError):
            raise LaunchError(f"{dtype!r} is not a NumPy type", hint="give one such as `np.uint32`") from None
        if dtype.hasobject or by_name[name].size % (dtype.itemsize or np.inf):
            raise LaunchError(f"`{name}` is {by_name[name].size} bytes, which is not a whole number of {dtype}")
        return by_name[name].view(dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return Module, (self._compilation,)

    def __repr__(self) -> str:
        return f"<ptxemu.Module {self._compilation.source.written.name}: {', '.join(self.kernels)}>"


def compilation_of(module: Module) -> Compilation:
    """What lies behind a module, and is kept from its users."""
    return module._compilation  # noqa: SLF001


def source_of(module: Module) -> Source:
    return compilation_of(module).source


def storage_of(module: Module) -> Storage:
    return compilation_of(module).storage
