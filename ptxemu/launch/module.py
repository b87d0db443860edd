"""An assembled module."""

from __future__ import annotations

import os
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ptxemu.assembler.modules import ModuleAssembler
from ptxemu.errors import LaunchError, did_you_mean
from ptxemu.garbage import collector_paused
from ptxemu.jit import default_float_mode
from ptxemu.launch.kernel import Kernel
from ptxemu.launch.storage import Storage
from ptxemu.machine.heap import Heap
from ptxemu.source import Source
from ptxemu.syntax import decode_source, read_source


def load(path: str | os.PathLike[str]) -> Module:
    """Read and check a PTX file."""
    return Module(read_source(path))


def assemble(text: str | bytes, *, name: str = "<ptx>") -> Module:
    """Check PTX text. `name` is what messages call it."""
    return Module(decode_source(text, name))


class Module:
    """Made by `load` or `assemble`."""

    @default_float_mode()
    def __init__(self, source: Source) -> None:
        with collector_paused():
            self._assembled = ModuleAssembler(source)
        defined = [function for function in self._assembled.functions if function.is_kernel and function.body]
        self._kernels = {function.name: Kernel(self, function) for function in defined}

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
        if not name and len(self._kernels) == 1:
            return next(iter(self._kernels.values()))
        if name and name in self._kernels:
            return self._kernels[name]
        if not self._kernels:
            raise self._assembled.unsupported or LaunchError(f"{self._assembled.source.name} has no kernel")
        message = f"there is no kernel named `{name}`" if name else "there are several kernels, so name one"
        hint = did_you_mean(name, self._kernels) if name else None
        raise LaunchError(message, hint=hint, notes=[f"the kernels are {', '.join(self._kernels)}"])

    def variable(self, name: str, dtype: DTypeLike) -> NDArray[Any]:
        """A `.global` or `.const` variable as a flat array, to read and write. It keeps its value between launches."""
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

    @cached_property
    def _storage(self) -> Storage:
        # Two threads may get here at once, and must end up with the same variables.
        storage: Storage = vars(self).setdefault("_storage", Storage(self._assembled))
        return storage

    def __reduce__(self) -> tuple[Any, ...]:
        """It pickles as its text, the values of its variables, and its heap."""
        values = [contents.copy() for contents in self._storage.contents.values()]
        return Module, (self._assembled.source,), (values, self._storage.heap)

    def __setstate__(self, state: tuple[list[NDArray[np.uint8]], Heap]) -> None:
        values, self._storage.heap = state
        for contents, value in zip(self._storage.contents.values(), values, strict=True):
            contents[:] = value

    def __repr__(self) -> str:
        return f"<ptxemu.Module {self._assembled.source.name}: {', '.join(self._kernels)}>"
