"""The PTX of a `.cu` file, which can be compiled again for another chip or another instance of a template."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ptxemu.base.demangling import Signature, plain_name, signature_of
from ptxemu.base.errors import AssemblyError, LaunchError, located
from ptxemu.base.source import Position, Source
from ptxemu.launch.compile_options import CompiledSource, CompileOptions
from ptxemu.launch.cuda import compilers, names, prototypes
from ptxemu.launch.cuda.job import CompileJob
from ptxemu.launch.overloads import find_signature


@dataclass(frozen=True, kw_only=True)
class CudaSource(CompiledSource):
    """`symbols` are what the job's instances became."""

    job: CompileJob
    by_nvcc: bool
    signatures: tuple[Signature, ...]
    symbols: tuple[str, ...]

    def for_architecture(self, architecture: int) -> Source:
        return self._changed(architecture=architecture)

    def for_linking(self) -> Sequence[Source]:
        return [self._changed(relocatable=True)]

    def find_kernel(self, name: str) -> tuple[Source, str] | None:
        if found := find_signature(name, self.signatures):
            return self, found
        if not re.fullmatch(r"[\w:]+\s*<[^\n;{}#]*>", name):
            return None
        try:
            source = self._changed(instances=(*self.job.instances, name))
        except AssemblyError as error:
            raise LaunchError(f"there is no kernel `{name}`; {error.message}") from None
        symbol = source.symbols[-1]
        if all(each.symbol != symbol for each in source.signatures):
            raise LaunchError(f"`{name}` is not a kernel")
        return self if any(each.symbol == symbol for each in self.signatures) else source, symbol

    def as_nvcc_makes_it(self) -> CudaSource:
        return self if self.by_nvcc else _compile(self.written, self.job, by_nvcc=True)

    def parameter_types(self, symbol: str) -> tuple[str, ...]:
        """An `extern "C"` symbol has no types, and a template's may leave them open, as in `T::value_type`."""
        signature, types = signature_of(symbol), super().parameter_types(symbol)
        if signature.types and not (signature.arguments and re.search("::|decltype", signature.types)):
            return types
        return prototypes.parameter_types(self.job, plain_name(symbol), by_nvcc=self.by_nvcc) or types

    def _changed(self, **changes: Any) -> CudaSource:
        job = replace(self.job, **changes)
        return self if job == self.job else _compile(self.written, job, by_nvcc=self.by_nvcc)


def compile_source(written: Source, options: CompileOptions, *, relocatable: bool = False) -> CudaSource:
    if (nul := written.text.find("\0")) >= 0:  # NVRTC would take it for the end, and drop the rest in silence.
        at = Position(written.text.count("\n", 0, nul) + 1, nul - written.text.rfind("\n", 0, nul))
        raise located(AssemblyError("this line holds a NUL byte", at, hint="delete it"), written)
    path = Path(os.path.abspath(written.name))
    return _compile(written, CompileJob(written.text, path, options, relocatable=relocatable))


def _compile(written: Source, job: CompileJob, *, by_nvcc: bool = False) -> CudaSource:
    try:
        output = compilers.compile_ptx(job, by_nvcc=by_nvcc)
    except AssemblyError as error:
        if "null character" in error.message:
            error.hint = "if a header is saved as UTF-16, save it as UTF-8"
        raise located(error, written) from None

    def read(file: str) -> str:
        if file == str(job.path):
            return written.text
        return Path(file).read_text("utf-8", "replace") if os.path.isfile(file) else ""

    # The compilers escape a quote in a file's name in a way that PTX does not have.
    ptx = re.sub(r'(?m)^\s*\.file\s.*\\".*', lambda line: line[0].replace('\\"', "\\042"), output.ptx)
    signatures, entries = names.describe_kernels(ptx, read)
    return CudaSource(
        f"{written.name} (PTX)",
        ptx,
        (output.log,) if output.log else (),
        written,
        tuple(entries),
        options=job.options,
        job=job,
        by_nvcc=output.by_nvcc,
        signatures=tuple(signatures),
        symbols=tuple(output.symbols),
    )
