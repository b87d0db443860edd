"""An assembled module."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ptxemu.base.errors import LaunchError, did_you_mean
from ptxemu.base.forks import LOCK
from ptxemu.base.linked_source import LinkedSource
from ptxemu.base.options import check_type
from ptxemu.base.source import Source
from ptxemu.launch.compilation import Compilation, Executable
from ptxemu.launch.kernel import Kernel
from ptxemu.launch.storage import Storage
from ptxemu.syntax import decode_source, read_source


def load(path: str | os.PathLike[str]) -> Module:
    """Read and check a PTX file. A `.cu` file is compiled first."""
    return Module(load_source(path))


def load_source(path: str | os.PathLike[str], *, linking: bool = False) -> Source:
    source = read_source(path)
    if not source.name.lower().endswith((".cu", ".cuh")):
        return source
    with LOCK:
        from ptxemu.launch.cuda.source import compile_source

        return compile_source(source, relocatable=linking)


def assemble(text: str | bytes, *, name: str = "<ptx>") -> Module:
    """Check PTX text. `name` is what messages call it."""
    return Module(decode_source(text, name))


def link(paths_or_modules: Iterable[str | os.PathLike[str] | Module]) -> Module:
    """One module from several, as nvlink makes it. Its variables are new ones, with their initial values."""
    if isinstance(paths_or_modules, str | bytes) or not isinstance(paths_or_modules, Iterable):
        raise LaunchError("`link` takes a list of paths or modules", hint='as in `link(["a.ptx", "b.ptx"])`')
    sources = [source_of(x) if isinstance(x, Module) else load_source(x, linking=True) for x in paths_or_modules]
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
        variables = self._compilation.storage.contents
        by_name = {variable.name: contents for variable, contents in reversed(variables.items())}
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
