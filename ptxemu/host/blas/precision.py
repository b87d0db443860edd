"""The types that a product takes, and how far it may round its inputs."""

import enum
from typing import Any, NamedTuple

import numpy as np

from ptxemu.host import blas_status
from ptxemu.host.blas.handles import HALF_MATH, TF32_MATH, Blas
from ptxemu.host.blas.operands import Numbers
from ptxemu.host.status import ApiError


class Compute(enum.IntEnum):
    """A `cublasComputeType_t`."""

    F16, F16_PEDANTIC = 64, 65
    F32, F32_PEDANTIC, F64, F64_PEDANTIC, S32, S32_PEDANTIC = range(68, 74)
    F32_FAST_F16, F32_FAST_BF16 = 74, 75
    F32_FAST_TF32, F32_EMULATED, F64_EMULATED = 77, 78, 79


# Each is the type of A and B, and then that of C.
_SINGLES = "float32 float32", "complex64 complex64"
_NARROWER = "float16 float16", "bfloat16 bfloat16", "float16 float32", "bfloat16 float32", "int8 float32"
_TAKES = {
    "F16": ("float16 float16",),
    "F32": (*_SINGLES, *_NARROWER),
    "F64": ("float64 float64", "complex128 complex128"),
    "S32": ("int8 int32",),
}
_SUMMED_IN = {compute: compute.name.partition("_")[0] for compute in Compute}
_BY_DEFAULT = {"float16": Compute.F16, "float64": Compute.F64, "complex128": Compute.F64}
_BY_MATH = {HALF_MATH: Compute.F32_FAST_F16, TF32_MATH: Compute.F32_FAST_TF32}
_FRACTION_BITS = {Compute.F32_FAST_F16: 10, Compute.F32_FAST_BF16: 7, Compute.F32_FAST_TF32: 10}


class Precision(NamedTuple):
    factor_type: np.dtype[Any]
    """That of alpha and beta."""
    fraction_bits: int | None

    def rounded(self, values: Numbers) -> Numbers:
        """Tensor cores may round their inputs so, and a program that allows it must bear the error."""
        if self.fraction_bits is None:
            return values
        if values.dtype.kind == "c":
            return self.rounded(values.real) + 1j * self.rounded(values.imag)
        fraction, exponent = np.frexp(values)
        kept = self.fraction_bits + 1
        rounded: Numbers = np.ldexp(np.rint(fraction * 2**kept), exponent - kept)
        return rounded


def precision_of(handle: Blas, a: np.dtype[Any], b: np.dtype[Any], c: np.dtype[Any], number: int | None) -> Precision:
    """`number` is that of a `Compute`, if the routine takes one."""
    number, types = _BY_DEFAULT.get(c.name, Compute.F32) if number is None else number, f"{a} {c}"
    if a != b or number not in set(Compute) or types not in _TAKES[_SUMMED_IN[Compute(number)]]:
        raise ApiError(blas_status.NOT_SUPPORTED, f"compute type {number} cannot make {c} of {a} and {b}")
    compute = _BY_MATH.get(handle.math, Compute.F32) if number == Compute.F32 else Compute(number)
    is_widened = c.itemsize == 2 and _SUMMED_IN[compute] == "F32"
    return Precision(
        np.dtype(np.float32) if is_widened else c, _FRACTION_BITS.get(compute) if types in _SINGLES else None
    )
