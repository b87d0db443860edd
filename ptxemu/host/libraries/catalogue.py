"""Which libraries ptxemu stands in for."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from ptxemu.host.blas_status import code_for
from ptxemu.host.status import Status


@dataclass(frozen=True, eq=False)
class Library:
    stem: str
    """`cudart` for libcudart. Its exports are listed in `names/STEM.txt`."""
    version: int
    declared_in: str
    """The module, or the package of modules, that gives its functions their meaning. The first call imports it."""
    code: Callable[[Status], int] = int
    """Its own code for one of the core's."""
    has_symbol_versions: bool = True
    has_names_for_releases: bool = False
    """If so, its header calls `__NAME_13_2` for `NAME`."""

    @property
    def soname(self) -> str:
        return f"lib{self.stem}.so.{self.version}"

    @property
    def exports(self) -> Mapping[str, int]:
        """Each name, with the version of CUDA that brought it, or 0."""
        exports = _exports(self.stem)
        if not self.has_names_for_releases:
            return exports
        return {**exports, **{f"__{name}_{self.version}_{minor}": 0 for minor in range(10) for name in exports}}


@functools.cache
def _exports(stem: str) -> Mapping[str, int]:
    lines = (Path(__file__).parent / "names" / f"{stem}.txt").read_text("ascii").splitlines()
    rows = (line.partition(" ") for line in lines if not line.startswith("#"))
    return {name: int(since or 0) for name, _, since in rows}


def _lacking(*statuses: Status) -> Callable[[Status], int]:
    """For a library that has no finer code for these than "invalid value"."""
    return lambda status: Status.INVALID_VALUE if status in statuses else status


_ONLY_IN_THE_RUNTIME = Status.INVALID_CONFIGURATION, Status.INVALID_PITCH, Status.INVALID_DIRECTION

DRIVER = Library("cuda", 1, "ptxemu.host.api", _lacking(*_ONLY_IN_THE_RUNTIME), has_symbol_versions=False)
OWN = Library("ptxemu", 1, "ptxemu.host.api", has_symbol_versions=False)
"""Functions that only ptxemu makes a program call, such as the start of a thread."""


def _compiler_code(invalid_input: int, internal_error: int) -> Callable[[Status], int]:
    return lambda status: internal_error if status in (Status.NOT_SUPPORTED, Status.UNKNOWN) else invalid_input


NVRTC = Library("nvrtc", 13, "ptxemu.host.compilers", _compiler_code(3, 11))
_NVJITLINK = Library("nvJitLink", 13, "ptxemu.host.compilers", _compiler_code(3, 6), has_names_for_releases=True)
COMPILERS = NVRTC, replace(NVRTC, version=12), _NVJITLINK, replace(_NVJITLINK, version=12)

LIBRARIES = [
    OWN,
    DRIVER,
    Library("cudart", 13, "ptxemu.host.api", _lacking(Status.INVALID_CONFIGURATION)),
    Library("cudart", 12, "ptxemu.host.api"),
    *(Library(stem, version, "ptxemu.host.blas", code_for) for stem in ("cublas", "cublasLt") for version in (13, 12)),
    *COMPILERS,
]
"""Of two versions, the first is what a linker finds."""

_EXPORTS_PER_LIBRARY = 1 << 16


def first_number(library: Library) -> int:
    """A call says which function it is for by a number. A library's exports are numbered in order from this."""
    return LIBRARIES.index(library) * _EXPORTS_PER_LIBRARY


def export_numbered(number: int) -> tuple[Library, str]:
    library = LIBRARIES[number // _EXPORTS_PER_LIBRARY]
    return library, list(library.exports)[number % _EXPORTS_PER_LIBRARY]
