"""The text of the CUDA or Python line that an instruction was compiled from."""

import re
from pathlib import Path

from ptxemu.base.source import Source, printable
from ptxemu.model.program import SourceLine

# PTX can name any file, and reports get passed around: so only what looks like source code is ever read.
_SOURCE_SUFFIXES = re.compile(r"\.(c|cc|cl|cpp|cu|cuh|cxx|f90|h|hh|hpp|hxx|inc|inl|jl|py|rs)")
_LARGEST_SOURCE = 16 << 20


class OriginalFiles:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._files: dict[str, list[str]] = {}

    def quote(self, origin: SourceLine | None) -> str | None:
        """`file:line`, and then the text of that line if the file is at hand."""
        if origin is None:
            return None
        if origin.file not in self._files:
            self._files[origin.file] = self._read(origin.file)
        text = "".join(self._files[origin.file][origin.line - 1 : origin.line]).strip()
        place = f"{Path(origin.file).name}:{origin.line}"
        return printable(" ".join((f"{place}: {text}" if text else place).split()))

    def _read(self, name: str) -> list[str]:
        folder = Path(self._source.name).parent
        for path in folder / name, Path(name), folder / Path(name).name:
            try:
                is_source = _SOURCE_SUFFIXES.fullmatch(path.resolve().suffix) and path.is_file()
                if is_source and path.stat().st_size <= _LARGEST_SOURCE:
                    return path.read_text("utf-8", "replace").split("\n")
            except (OSError, ValueError, RuntimeError):
                continue
        return []
