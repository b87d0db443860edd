"""A kernel that Triton has compiled: its PTX, and the shape of its launch."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from ptxemu.base.errors import LaunchError, UnsupportedError
from ptxemu.base.source import MANAGED_MARK, KernelNames, Source
from ptxemu.launch.kernel import Kernel, Result, executable_of, launch
from ptxemu.launch.module import Module
from ptxemu.launch.preparation import Options
from ptxemu.model.state import WARP_SIZE
from ptxemu.observers.sanitizer.options import looks_for_races
from ptxemu.pytorch.addresses import Exchange
from ptxemu.pytorch.places import host_address_of, is_on_gpu, is_pinned
from ptxemu.pytorch.stream_races import noting_launch
from ptxemu.triton import internals
from ptxemu.triton.arguments import NamedValue, flatten, named_tensors, pointer
from ptxemu.triton.traits import Traits

_MOST_KEPT = 256

_INLINE_ASSEMBLY = re.compile(r"// begin inline asm.*?// end inline asm", re.DOTALL)
_ORIGIN = re.compile(r"^[ \t]*\.loc\b.*", re.MULTILINE)
_OWN_FILE = re.compile(r'^(\s*\.file\s+1\s+)".*"', re.MULTILINE)
# Before 3.8, Triton tells where code was inlined only in a comment, whose last place is the kernel's own line.
_INLINED = re.compile(r"^(\s*\.loc\s+\d+\s+\d+\s+\d+)[ \t]*//.*@\[ .*:(\d+):(\d+)[ \]]+$", re.MULTILINE)


class CompiledKernel:
    def __init__(self, compiled: Any) -> None:
        self._signature, self._metadata = compiled.src.signature, compiled.metadata
        self._file = _file_of(compiled.src)
        if "ptx" not in compiled.asm:
            hint = "unset TRITON_STORE_BINARY_ONLY, and empty Triton's cache"
            raise LaunchError(f"Triton kept no PTX for `{compiled.name}`", hint=hint)
        if "gsan" in getattr(self._metadata, "instrumentation_mode", ""):
            raise UnsupportedError("Triton's GSan", hint="ptxemu's own sanitizer finds races: `sanitize=True`")
        self._ptx = _with_true_origins(compiled.asm["ptx"], self._file)
        self.traits = Traits.of(compiled.asm.get("ttgir", ""))
        if not (self.traits.names_shared_memory or _is_gluon(compiled.src)):
            self._ptx += f"\n{MANAGED_MARK}\n"
        self._kernel: Kernel | None = None

    def launch(
        self,
        grid: Sequence[int],
        arguments: Sequence[Any],
        options: Options,
        exchange: Exchange,
        *,
        is_cuda: bool,
    ) -> Result:
        """A program is `num_ctas` blocks, and all its shared memory is dynamic."""
        metadata = self._metadata
        grid = grid[0] * metadata.num_ctas, *grid[1:]
        tensors = list(named_tensors(zip(map(str, self._signature), arguments, strict=True)))
        if is_cuda:
            _refuse_host_tensors(tensors)
        layouts = getattr(metadata, "tensordesc_meta", None) or ()
        named = flatten(self._signature, [exchange.number(each) for each in arguments], layouts)
        named += self._scratch(math.prod(grid), is_cuda=is_cuda)
        if self._kernel is None:
            entry = KernelNames(metadata.name, metadata.name, tuple(name for name, _ in named))
            original = Source(self._file, "") if self._file else None
            self._kernel = Module(Source(f"{metadata.name} (PTX)", self._ptx, (), original, (entry,))).kernel()
        shape = {
            "shared_mem": metadata.shared,
            "cluster": metadata.num_ctas if metadata.num_ctas > 1 else None,
            "cooperative": metadata.launch_cooperative_grid,
            "fmad": metadata.enable_fp_fusion,
        }
        with ExitStack() as around:
            given, observers = [tensor for _, tensor in tensors], []
            if self.traits.makes_pointers:
                around.enter_context(exchange.in_tables(given))
            if is_cuda and looks_for_races(options.sanitize):
                noting = noting_launch(metadata.name, given, makes_pointers=self.traits.makes_pointers)
                observers = around.enter_context(noting)
            block, values = WARP_SIZE * metadata.num_warps, [value for _, value in named]
            return launch(executable_of(self._kernel), grid, block, values, options._replace(**shape), observers)

    def _scratch(self, blocks: int, *, is_cuda: bool) -> Iterator[NamedValue]:
        """Two hidden parameters. Descriptors that the kernel makes lie in the first, which a GPU has from the user."""
        for name in "global_scratch", "profile_scratch":
            size = blocks * getattr(self._metadata, f"{name}_size")
            if size and is_cuda and name == "global_scratch":
                tensor = internals.allocate_scratch(size, self._metadata.global_scratch_align)
                _refuse_host_tensors(list(named_tensors([(name, tensor)])))
                yield name, pointer(name, tensor)
            else:
                yield name, np.zeros(size, np.uint8) if size else None


def _refuse_host_tensors(tensors: Sequence[NamedValue]) -> None:
    for name, tensor in tensors:
        if not (is_on_gpu(tensor) or is_pinned(tensor)) and host_address_of(tensor):
            raise ValueError(f"Pointer argument `{name}` cannot be accessed from Triton (cpu tensor?)")


_loaded: dict[tuple[str, str | None], CompiledKernel] = {}


def load_kernel(compiled: Any) -> CompiledKernel:
    """Tests often define one kernel again and again. Those loaded longest ago make way."""
    key = compiled.metadata.hash, _file_of(compiled.src)
    _loaded[key] = kernel = _loaded.pop(key, None) or CompiledKernel(compiled)
    if len(_loaded) > _MOST_KEPT:
        del _loaded[next(iter(_loaded))]
    return kernel


def _is_gluon(source: Any) -> bool:
    """There, and in Triton's IR, the user places tiles and waits for copies."""
    return not hasattr(source, "fn") or bool(source.fn.is_gluon())


def _file_of(source: Any) -> str | None:
    """There is no Python file if the kernel was compiled from Triton's IR."""
    return os.path.abspath(source.fn.fn.__code__.co_filename) if hasattr(source, "fn") else None


def _with_true_origins(ptx: str, file: str | None) -> str:
    """Triton's cache ignores where a kernel's file lies, so its PTX may name an older copy."""
    ptx = _INLINE_ASSEMBLY.sub(_with_first_origin, ptx)
    if file is None or re.search(r'["\\\n]', file):
        return ptx
    ptx = _OWN_FILE.sub(lambda match: f'{match[1]}"{file}"', ptx)
    return _INLINED.sub(r".loc 1 \2 \3 \1, function_name inlined, inlined_at 1 \2 \3", ptx)


def _with_first_origin(block: re.Match[str]) -> str:
    """Triton 3.9 counts the lines of inline assembly as if they were the Python file's next lines."""
    first = _ORIGIN.search(block[0])
    return block[0][: first.end()] + _ORIGIN.sub("", block[0][first.end() :]) if first else block[0]
