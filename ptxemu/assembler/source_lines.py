"""Which line of CUDA or Python an instruction is charged to."""

import re
from collections.abc import Mapping

from ptxemu.model.program import SourceLine

_Place = tuple[int | str, ...]

_COMPILERS_OWN = re.compile(
    r"/(nvidia/\w+|cuda(-[\d.]+)?)(/bin/+\.\.)?(/targets/[^/]+)?/+include/|/triton/language/|__nv_nvrtc_builtin"
)


class SourceLines:
    """Follows the `.loc` directives of one function."""

    def __init__(self, files: Mapping[int | str, str]) -> None:
        self._files = files
        self._charged: dict[_Place, SourceLine | None] = {}

    def follow(self, numbers: _Place) -> SourceLine | None:
        """Code inlined from the compiler's own library, such as `mma.h` or `tl.sum`, is charged to its caller."""
        place, caller = numbers[:3], numbers[3:]
        origin = self._line(place)
        if caller and (origin is None or _COMPILERS_OWN.search(origin.file.replace("\\", "/"))):
            # A caller that was itself inlined has been named by an earlier `.loc`.
            origin = self._charged.get(caller) or self._line(caller)
        self._charged[place] = origin
        return origin

    def _line(self, place: _Place) -> SourceLine | None:
        file, line, _ = place
        return SourceLine(self._files.get(file, f"file {file}"), int(line)) if line else None
