"""PTX has no names for constants. These hints give the spelling of what C and Python know by a name."""

import re

_SPELLINGS = {
    r"(cudart_)?inf(inity|_f|f)?|huge_valf?": (
        "infinity is written as its bits: `0f7F800000`, or `0fFF800000` if negative. In f64 they are "
        "`0d7FF0000000000000` and `0dFFF0000000000000`, and in f16 `0x7C00` and `0xFC00`"
    ),
    r"(cudart_)?nan(_?f)?": (
        "a NaN is written as its bits: `0f7FFFFFFF`, in f64 `0d7FFFFFFFFFFFFFFF`, and in f16 `0x7FFF`"
    ),
    "flt_max": "write `0f7F7FFFFF`, or `0fFF7FFFFF` if negative",
    "dbl_max": "write `0d7FEFFFFFFFFFFFFF`, or `0dFFEFFFFFFFFFFFFF` if negative",
    "int_max": "write `0x7FFFFFFF`",
    "int_min": "write `0x80000000`",
    "uint_max|full_mask": "write `0xFFFFFFFF`",
    "true": "write `1`",
    "false|null(ptr)?": "write `0`",
}


def constant_hint(name: str) -> str | None:
    return next((hint for pattern, hint in _SPELLINGS.items() if re.fullmatch(pattern, name, re.IGNORECASE)), None)
