"""Python runs this as it starts, in the children of a process that has the GPU. See `children.py`.

It imports nothing of ptxemu's until the child imports PyTorch.
"""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from types import ModuleType


class _TorchFinder:
    """Finds PyTorch as the other finders do, and has the GPU follow its import."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "torch":
            return None
        others = (each.find_spec(name, path, target) for each in sys.meta_path if each is not self)
        if not (spec := next(filter(None, others), None)) or not spec.loader:
            return spec
        execute = spec.loader.exec_module

        def execute_and_enable(module: ModuleType) -> None:
            execute(module)
            from ptxemu.triton import children, enable

            if keywords := children.inherited():
                enable(cuda=True, **keywords)

        spec.loader.exec_module = execute_and_enable  # type: ignore[method-assign]
        return spec


def _run_the_hidden_namesake() -> None:
    later = sys.path[sys.path.index(os.path.dirname(__file__)) + 1 :]
    if (spec := PathFinder.find_spec(__name__, later)) and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


sys.meta_path.insert(0, _TorchFinder())
_run_the_hidden_namesake()
