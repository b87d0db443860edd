"""The manual's list of functions, from their declarations."""

import textwrap
from collections import defaultdict

from ptxemu.host.declaration import export_of
from ptxemu.host.libraries.catalogue import LIBRARIES, OWN

_INTRODUCTION = """\
# The functions of CUDA

`ptxemu exec --list` writes this page. [A program](runtime.md) can call these, in the versions that CUDA 12 and 13 use.
Any other is refused by name, on standard error and with its library's code for "not supported". Those in *italics* are
hints: they are checked, and change no result."""


def markdown() -> str:
    names: dict[str, dict[str, str]] = defaultdict(dict)
    for library in LIBRARIES:
        for symbol in library.exports if library is not OWN else ():
            export = export_of(library, symbol)
            if export.function and not symbol.startswith("_"):
                mark = "" if export.function.has_effect else "*"
                names[library.stem][export.name] = f"{mark}`{export.name}`{mark}"
    sections = [
        f"## lib{stem}\n\n" + textwrap.fill(", ".join(shown[name] for name in sorted(shown)), 120)
        for stem, shown in names.items()
    ]
    return "\n\n".join([_INTRODUCTION, *sections])
