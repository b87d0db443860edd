"""The headers of a `.cu` file: the user's own, and stand-ins for the host's."""

import hashlib
import os
import re
from pathlib import Path

from ptxemu.limits import MAX_SOURCE_BYTES

_MENTION = re.compile(r'(?:#(?:\s|/\*.*?\*/)*include(?:_next)?\b|__has_include\s*\()\s*(?:"([^"\n]*)"|<([^>\n]*)>)?')


def _stand_in(header: str, names: str = "") -> str:
    usings = [f"using cuda::std::{name};" for name in names.split()]
    usings += [f"namespace std {{ {using} }}" for using in usings]
    return "\n".join(["#pragma once", f"#include <cuda/std/{header}>", *usings])


_INTEGERS = " ".join(f"{sign}int{size}_t" for sign in ("", "u") for size in (8, 16, 32, 64, "ptr", "max"))
_C_HEADERS = {
    "assert": "",
    "float": _stand_in("cfloat"),
    "limits": _stand_in("climits"),
    "math": "#pragma once\n#include <cuda/std/cmath>\n#include <math_constants.h>\n"
    "#ifndef INFINITY\n#define INFINITY CUDART_INF_F\n#endif\n#ifndef NAN\n#define NAN CUDART_NAN_F\n#endif\n"
    "#ifndef M_PI\n#define M_PI CUDART_PI\n#endif",
    "stddef": _stand_in("cstddef", "size_t ptrdiff_t"),
    "stdint": _stand_in("cstdint", _INTEGERS),
    "stdio": "",
    "stdlib": "",
    "string": "",
}

STAND_INS = {name: f"{text}\n" for stem, text in _C_HEADERS.items() for name in (f"{stem}.h", f"c{stem}")}
"""NVRTC has no C library's headers, though most files name some. What device code may use of them is built in, or is
in libcu++."""


def local_headers(text: str, path: Path) -> dict[str, str] | None:
    """The digest of each of the user's files that the text may include. None if a macro hides which they are.

    NVRTC does not tell what it read, so this errs towards too many: it ignores `#if` and comments.
    """
    digests: dict[str, str] = {}
    pending = [(text, path.parent)]
    while pending:
        text, folder = pending.pop()
        for mention in _MENTION.finditer(re.sub(r"\\\r?\n", "", text)):
            if not (name := mention[1] or mention[2]):
                return None
            for header in folder / name, path.parent / name:
                if os.path.isfile(header) and (real := os.path.realpath(header)) not in digests:
                    if not os.access(header, os.R_OK) or header.stat().st_size > MAX_SOURCE_BYTES:
                        return None
                    contents = header.read_bytes()
                    digests[real] = hashlib.sha256(contents).hexdigest()
                    pending.append((contents.decode(errors="replace"), header.parent))
    return digests
