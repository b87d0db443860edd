"""The NumPy type that holds each PTX type."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptxemu.isa.types import PtxType, bits_below

_ML_DTYPES = {
    "bf16": "bfloat16", "e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2", "e2m3": "float6_e2m3fn",
    "e3m2": "float6_e3m2fn", "e2m1": "float4_e2m1fn", "ue8m0": "float8_e8m0fnu", "ue4m3": "float8_e4m3fn",
}  # fmt: skip
_USED_BITS = {"e2m3": 6, "e3m2": 6, "ue4m3": 7}


def is_raw(type: PtxType) -> bool:
    """Whether its values are only bit patterns to NumPy: the bit types, packed ones such as f16x2, and fixed point."""
    return type.kind == "b" or type.count > 1 or type.name == "s2f6"


def dtype_of(type: PtxType) -> np.dtype[Any]:
    if type.name in _ML_DTYPES:
        import ml_dtypes  # It is slow to import, and seldom needed.

        dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, _ML_DTYPES[type.name]))
        return dtype
    if type.kind == "pred":
        return np.dtype(bool)
    return np.dtype(f"{'u' if is_raw(type) else type.kind.replace('s', 'i')}{max(type.size, 1)}")


def dtype_of_variable(type: PtxType) -> np.dtype[Any]:
    """NumPy has no b128, so that is two elements."""
    return dtype_of(type) if type.bits <= 64 else np.dtype(np.uint64)


def to_fields(numbers: NDArray[Any], type: PtxType, bits: int) -> NDArray[Any]:
    """The bits that hold each number of a type, in a place of so many `bits`."""
    fields: NDArray[Any] = (numbers.view(f"u{numbers.itemsize}") << bits_below(type, bits)) & ((1 << bits) - 1)
    return fields


def from_fields(fields: NDArray[Any], type: PtxType, bits: int) -> NDArray[Any]:
    """The inverse of `to_fields`, which ignores padding."""
    dtype = dtype_of(type)
    spare = 8 * dtype.itemsize - _USED_BITS.get(type.name, type.bits)
    # Up to the top and down again, which extends the sign of an s4.
    raised: NDArray[Any] = (fields >> bits_below(type, bits)).astype(f"u{dtype.itemsize}") << spare
    numbers: NDArray[Any] = raised.view(dtype) >> spare if type.is_signed else (raised >> spare).view(dtype)
    return numbers


def is_floating(dtype: np.dtype[Any]) -> bool:
    """The types of ml_dtypes are not `np.floating`."""
    return "float" in dtype.name
