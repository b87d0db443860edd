"""The headers of a `.cu` file: the user's own, and stand-ins for the host's."""

import hashlib
import math
import os
import re
from pathlib import Path

from ptxemu.base.limits import MAX_SOURCE_BYTES

_MENTION = re.compile(r'(?:#(?:\s|/\*.*?\*/)*include(?:_next)?\b|__has_include\s*\()\s*(?:"([^"\n]*)"|<([^>\n]*)>)?')


def _from_libcudacxx(header: str, names: str = "") -> str:
    usings = "".join(f"using cuda::std::{name};\n" for name in names.split())
    return f"#include <cuda/std/{header}>\n{usings}{_also_in_std(names)}"


def _also_in_std(names: str) -> str:
    return "".join(f"namespace std {{ using ::{name}; }}\n" for name in names.split())


def _defaults(**macros: float) -> str:
    return "".join(f"#ifndef {name}\n#define {name} {value}\n#endif\n" for name, value in macros.items())


_INTEGERS = " ".join(f"{sign}int{size}_t" for sign in ("", "u") for size in (8, 16, 32, 64, "ptr", "max"))
_MATH = """abs acos asin atan atan2 cbrt ceil copysign cos cosh erf erfc exp exp2 expm1 fabs floor fma fmax fmin fmod
hypot isfinite isinf isnan ldexp log log10 log1p log2 pow rint round signbit sin sinh sqrt tan tanh trunc"""
_C_HEADERS = {
    "assert": "",
    "float": _from_libcudacxx("cfloat"),
    "limits": _from_libcudacxx("climits"),
    "math": _from_libcudacxx("cmath") + _also_in_std(_MATH) + _defaults(M_PI=math.pi, M_E=math.e),
    "stddef": _also_in_std("size_t ptrdiff_t"),
    "stdint": _from_libcudacxx("cstdint", _INTEGERS),
    "stdio": _also_in_std("printf"),
    "stdlib": _also_in_std("malloc free"),
    "string": _also_in_std("memcpy memset"),
}

# NVRTC has none of the C library's headers, though most files name some. What device code may use of them is built in,
# or is in libcu++. Of the driver's header, which NVRTC refuses, device code needs only the type of a tensor map.
STAND_INS = {name: text for stem, text in _C_HEADERS.items() for name in (f"{stem}.h", f"c{stem}")} | {
    "cuda.h": "#pragma once\ntypedef struct alignas(128) CUtensorMap_st { char opaque[128]; } CUtensorMap;\n"
}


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
