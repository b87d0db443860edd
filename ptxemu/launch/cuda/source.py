"""The PTX of a `.cu` file, which can be compiled again for another chip or another instance of a template."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ptxemu.base import cache
from ptxemu.base.errors import AssemblyError, LaunchError, located
from ptxemu.base.source import Source
from ptxemu.base.version import __version__
from ptxemu.launch.cuda import headers, names
from ptxemu.launch.cuda.nvrtc import Output, Toolkit
from ptxemu.model.chips import H100


@dataclass(frozen=True, kw_only=True)
class CudaSource(Source):
    """`instances` are the templates that were asked for by name, and `symbols` what they became."""

    path: Path
    architecture: int
    relocatable: bool
    signatures: tuple[names.Signature, ...]
    instances: tuple[str, ...]
    symbols: tuple[str, ...]

    def for_architecture(self, architecture: int) -> Source:
        if architecture == self.architecture:
            return self
        return _compile(self.written, self.path, architecture, self.instances, self.relocatable)

    def for_linking(self) -> Sequence[Source]:
        if self.relocatable:
            return [self]
        return [_compile(self.written, self.path, self.architecture, self.instances, relocatable=True)]

    def find_kernel(self, name: str) -> tuple[Source, str] | None:
        found = names.matching(name, self.signatures)
        if len(found) == 1:
            return self, found[0].symbol
        if found:
            raise LaunchError(
                f"`{name}` could be {len(found)} kernels", notes=[f"it could be {each}" for each in found]
            )
        if not re.fullmatch(r"[\w:]+\s*<[^\n;{}#]*>", name):
            return None
        try:
            source = _compile(self.written, self.path, self.architecture, (*self.instances, name), self.relocatable)
        except AssemblyError as error:
            raise LaunchError(f"there is no kernel `{name}`; {error.message}") from None
        symbol = source.symbols[-1]
        if all(each.symbol != symbol for each in source.signatures):
            raise LaunchError(f"`{name}` is not a kernel")
        return self if any(each.symbol == symbol for each in self.signatures) else source, symbol


def compile_source(written: Source, *, relocatable: bool = False) -> CudaSource:
    return _compile(written, Path(os.path.abspath(written.name)), H100.architecture, (), relocatable)


def _compile(written: Source, path: Path, architecture: int, instances: Sequence[str], relocatable: bool) -> CudaSource:
    try:
        ptx, log, symbols = _cached_output(written.text, path, architecture, instances, relocatable)
    except AssemblyError as error:
        raise located(error, written) from None

    def read(file: str) -> str:
        if file == str(path):
            return written.text
        return Path(file).read_text("utf-8", "replace") if os.path.isfile(file) else ""

    signatures, entries = names.describe_kernels(ptx, read)
    return CudaSource(
        f"{written.name} (PTX)",
        ptx,
        (log,) if log else (),
        written,
        tuple(entries),
        path=path,
        architecture=architecture,
        relocatable=relocatable,
        signatures=tuple(signatures),
        instances=tuple(instances),
        symbols=tuple(symbols),
    )


def _cached_output(text: str, path: Path, architecture: int, instances: Sequence[str], relocatable: bool) -> Output:
    toolkit = Toolkit()
    options, included = toolkit.options(architecture), headers.local_headers(text, path)
    options += ["--relocatable-device-code=true"] * relocatable
    inputs = __version__, toolkit.versions, options, headers.STAND_INS, included, str(path), text, instances
    recipe = f"nvrtc {json.dumps(inputs)}"
    if stored := cache.lookup(recipe):
        return Output(*json.loads(stored))
    output = toolkit.compile(text, path, options, instances)
    # A header may have been saved while the compiler ran.
    if included is not None and included == headers.local_headers(text, path):
        cache.store(recipe, json.dumps(output).encode())
    return output
