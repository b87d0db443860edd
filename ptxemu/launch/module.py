"""An assembled module."""

from __future__ import annotations

import os
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ptxemu.assembler.modules import ModuleAssembler
from ptxemu.base.errors import LaunchError, did_you_mean
from ptxemu.base.garbage import collector_paused
from ptxemu.base.options import check_type
from ptxemu.base.source import Source
from ptxemu.jit import default_float_mode
from ptxemu.launch.executable import Executable
from ptxemu.launch.kernel import Kernel
from ptxemu.launch.storage import Storage
from ptxemu.runtime.heap import Heap
from ptxemu.syntax import decode_source, read_source


def load(path: str | os.PathLike[str]) -> Module:
    """Read and check a PTX file. A `.cu` file is compiled first."""
    return Module(load_source(path))


def load_source(path: str | os.PathLike[str]) -> Source:
    source = read_source(path)
    if not source.name.lower().endswith((".cu", ".cuh")):
        return source
    from ptxemu.launch.cuda.source import compile_source

    return compile_source(source)


def assemble(text: str | bytes, *, name: str = "<ptx>") -> Module:
    """Check PTX text. `name` is what messages call it."""
    return Module(decode_source(text, name))


class Module:
    """Made by `load` or `assemble`."""

    @default_float_mode()
    def __init__(self, source: Source) -> None:
        if not isinstance(source, Source):
            raise LaunchError("a module is made by `ptxemu.load` or `ptxemu.assemble`")
        with collector_paused():
            self._assembled = ModuleAssembler(source)
        defined = [function for function in self._assembled.functions if function.is_kernel and function.body]
        entries = {entry.symbol: entry for entry in source.entries}
        self._by_symbol = {each.name: Kernel(Executable(self, each, entries.get(each.name))) for each in defined}
        self._kernels = {kernel.name: kernel for kernel in self._by_symbol.values()}
        self._spellings = self._by_symbol | self._kernels
        self._parent: Module | None = None
        self._by_architecture: dict[int, Module] = {}

    @property
    def kernels(self) -> list[str]:
        """The names of its kernels."""
        return list(self._kernels)

    @property
    def warnings(self) -> list[str]:
        """What ptxemu accepts in the file, but ptxas would not."""
        return list(self._assembled.source.warnings)

    def kernel(self, name: str | None = None) -> Kernel:
        """The name may be left out if there is only one kernel."""
        check_type("name", name, str | None, "a string")
        if not name and len(self._kernels) == 1:
            return next(iter(self._kernels.values()))
        if name and name in self._spellings:
            return self._spellings[name]
        if name and (found := self._assembled.source.find_kernel(name)):
            source, symbol = found
            self._spellings[name] = self._variant(source)._by_symbol[symbol]
            return self._spellings[name]
        if not self._kernels:
            source = self._assembled.source
            hint = "a template needs its arguments, as in `scale<float>`" if source.original else None
            raise self._assembled.unsupported or LaunchError(f"{source.written.name} has no kernel", hint=hint)
        message = f"there is no kernel named `{name}`" if name else "there are several kernels, so name one"
        hint = did_you_mean(name, self._kernels) if name else "use `kernel(NAME)`, or `--kernel NAME`"
        raise LaunchError(message, hint=hint, notes=[f"the kernels are {', '.join(self._kernels)}"])

    def variable(self, name: str, dtype: DTypeLike) -> NDArray[Any]:
        """A `.global` or `.const` variable as a flat array, to read and write. It keeps its value between launches."""
        check_type("name", name, str, "a string")
        by_name = {variable.name: contents for variable, contents in reversed(self._storage.contents.items())}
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

    def _for_architecture(self, architecture: int) -> Module:
        if architecture not in self._by_architecture:
            self._by_architecture[architecture] = self._variant(self._assembled.source.for_architecture(architecture))
        return self._by_architecture[architecture]

    def _variant(self, source: Source) -> Module:
        """The same file compiled in another way. To the user it is one module, so it has the same variables."""
        if source is self._assembled.source:
            return self
        variant = Module(source)
        variant._parent = self
        return variant

    @cached_property
    def _storage(self) -> Storage:
        made = Storage(self._assembled, self._parent._storage if self._parent else None)
        # Two threads may get here at once, and must end up with the same variables.
        storage: Storage = vars(self).setdefault("_storage", made)
        return storage

    def __reduce__(self) -> tuple[Any, ...]:
        """It pickles as its text, the values of its variables, and its heap."""
        self._storage.follow_parent()
        values = [contents.copy() for contents in self._storage.contents.values()]
        return Module, (self._assembled.source,), (values, self._storage.heap)

    def __setstate__(self, state: tuple[list[NDArray[np.uint8]], Heap]) -> None:
        values, self._storage.heap = state
        for contents, value in zip(self._storage.contents.values(), values, strict=True):
            contents[:] = value

    def __repr__(self) -> str:
        return f"<ptxemu.Module {self._assembled.source.written.name}: {', '.join(self._kernels)}>"


# A module shows its users none of these.


def source_of(module: Module) -> Source:
    return module._assembled.source


def assembly_of(module: Module) -> ModuleAssembler:
    return module._assembled


def storage_of(module: Module) -> Storage:
    return module._storage
