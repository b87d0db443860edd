"""Types and numbers as they are written in a value."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptxemu.base.errors import LaunchError, did_you_mean
from ptxemu.harness.comparison.closeness import rounded_to
from ptxemu.isa.dtypes import dtype_of, is_floating
from ptxemu.isa.types import TYPES

_PTX_NAMES = [name for name, type in TYPES.items() if 8 <= type.bits <= 64 or name == "pred"]
_OTHER_NAMES = {
    **{f"{prefix}{bits}": f"s{bits}" for prefix in ("int", "i") for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    "bfloat16": "bf16", "float8_e4m3fn": "e4m3", "float8_e5m2": "e5m2", "bool": "pred",
    "float6_e2m3fn": "e2m3", "float6_e3m2fn": "e3m2", "float8_e8m0fnu": "ue8m0",
    "half": "f16", "single": "f32", "double": "f64",
    "byte": "s8", "ubyte": "u8", "short": "s16", "ushort": "u16", "intc": "s32", "uintc": "u32",
    "longlong": "s64", "ulonglong": "u64",
}  # fmt: skip
_TYPE_NAMES = {name: name for name in _PTX_NAMES} | _OTHER_NAMES
_AMBIGUOUS = {"float": "C's is `f32`, and Python's `f64`", "int": "C's is `s32`, and NumPy's `s64`"}

_WHOLE = re.compile(r"[-+]?(\d{1,400}|0x[\da-f]{1,400})", re.IGNORECASE)
_REAL = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)", re.IGNORECASE)


def dtype_named(name: str) -> np.dtype[Any]:
    """PTX's name for a type or NumPy's, in any letter case."""
    if (ptx_name := _TYPE_NAMES.get(re.sub(r"^(np|numpy)?\.", "", name.lower()))) is None:
        hint = did_you_mean(name, _TYPE_NAMES) or "the usual types are f16, bf16, f32, f64, s8 to s64 and u8 to u64"
        hint = _AMBIGUOUS.get(name.lower(), hint)
        raise LaunchError(f"there is no type named `{name}`", hint=hint)
    return dtype_of(TYPES[ptx_name])


def type_name(dtype: np.dtype[Any]) -> str:
    return _OTHER_NAMES.get(dtype.name, str(dtype))


def parse_number(text: str) -> int | float | None:
    if _WHOLE.fullmatch(text) and text != "-0":
        return int(text, 16 if "x" in text.lower() else 10)
    if not _REAL.fullmatch(text):
        return None
    if math.isinf(number := float(text)) and "inf" not in text.lower():
        raise LaunchError(f"{text} is too large for any type")
    return number


def converted(numbers: Sequence[int | float], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Floats are rounded, but nothing may overflow."""
    return np.array([_converted(number, dtype) for number in numbers], dtype)


def _converted(number: int | float, dtype: np.dtype[Any]) -> Any:
    if not is_floating(dtype):
        lowest, highest = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if lowest <= number <= highest and number == int(number):
            return int(number)
    elif isinstance(number, float) or number.bit_length() < 1024:
        with np.errstate(all="ignore"):
            rounded = rounded_to(np.array([float(number)]), dtype)[0]
        # The 6-bit types have no infinity or NaN, and would make their largest number or a zero of those.
        is_clamped = dtype.name.startswith("float6") and not abs(float(rounded) - number) <= max(abs(number) / 8, 0.125)
        if (np.isfinite(rounded) and not is_clamped) or str(float(rounded)) == str(number):
            return rounded
    raise LaunchError(f"{number} does not fit in {type_name(dtype)}")
