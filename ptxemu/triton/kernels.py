"""A kernel that Triton has compiled: its PTX, and the shape of its launch."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from triton.runtime.cache import get_cache_manager

from ptxemu.base.errors import LaunchError
from ptxemu.base.source import KernelNames, Source
from ptxemu.launch.kernel import Kernel, Result
from ptxemu.launch.module import Module
from ptxemu.model.state import WARP_SIZE
from ptxemu.triton.arguments import flatten

_LONGEST_FILE_STEM = 150
_MOST_KEPT = 256

_OWN_FILE = re.compile(r'^(\s*\.file\s+1\s+)".*"', re.MULTILINE)
# Triton 3.6 tells where code was inlined only in a comment, whose last place is the kernel's own line.
_INLINED = re.compile(r"^(\s*\.loc\s+\d+\s+\d+\s+\d+)[ \t]*//.*@\[ .*:(\d+):(\d+)[ \]]+$", re.MULTILINE)


class CompiledKernel:
    def __init__(self, source: Any, metadata: Any) -> None:
        self._signature, self._metadata = source.signature, metadata
        self._file = _file_of(source)
        files = get_cache_manager(metadata.hash).get_group(f"{source.name[:_LONGEST_FILE_STEM]}.json") or {}
        if not (paths := [path for name, path in files.items() if name.endswith(".ptx")]):
            hint = "unset TRITON_STORE_BINARY_ONLY, and empty Triton's cache"
            raise LaunchError(f"Triton kept no PTX for `{metadata.name}`", hint=hint)
        self._ptx = _with_true_origins(Path(paths[0]).read_text("utf-8"), self._file)
        self._kernel: Kernel | None = None

    def launch(self, grid: Sequence[int], arguments: Sequence[Any], options: Mapping[str, Any]) -> Result:
        """A program is `num_ctas` blocks, and all its shared memory is dynamic."""
        metadata = self._metadata
        grid = grid[0] * metadata.num_ctas, *grid[1:]
        named = flatten(self._signature, arguments, getattr(metadata, "tensordesc_meta", None) or ())
        # Two hidden parameters follow. Descriptors that the kernel makes lie in the first.
        for name in "global_scratch", "profile_scratch":
            size = math.prod(grid) * getattr(metadata, f"{name}_size")
            named.append((name, np.zeros(size, np.uint8) if size else None))
        if self._kernel is None:
            entry = KernelNames(metadata.name, metadata.name, tuple(name for name, _ in named))
            original = Source(self._file, "") if self._file else None
            self._kernel = Module(Source(f"{metadata.name} (PTX)", self._ptx, (), original, (entry,))).kernel()
        return self._kernel(
            grid,
            WARP_SIZE * metadata.num_warps,
            [value for _, value in named],
            shared_mem=metadata.shared,
            cluster=metadata.num_ctas if metadata.num_ctas > 1 else None,
            cooperative=metadata.launch_cooperative_grid,
            fmad=metadata.enable_fp_fusion,
            **options,
        )


_loaded: dict[tuple[str, str | None], CompiledKernel] = {}


def load_kernel(source: Any, metadata: Any) -> CompiledKernel:
    """The kernels launched longest ago make way."""
    key = metadata.hash, _file_of(source)
    _loaded[key] = kernel = _loaded.pop(key, None) or CompiledKernel(source, metadata)
    if len(_loaded) > _MOST_KEPT:
        del _loaded[next(iter(_loaded))]
    return kernel


def _file_of(source: Any) -> str | None:
    """There is no Python file if the kernel was compiled from Triton's IR."""
    return os.path.abspath(source.fn.fn.__code__.co_filename) if hasattr(source, "fn") else None


def _with_true_origins(ptx: str, file: str | None) -> str:
    """Triton's cache ignores where a kernel's file lies, so its PTX may name an older copy."""
    if file is None or re.search(r'["\\\n]', file):
        return ptx
    ptx = _OWN_FILE.sub(lambda match: f'{match[1]}"{file}"', ptx)
    return _INLINED.sub(r"\1, function_name inlined, inlined_at 1 \2 \3", ptx)
