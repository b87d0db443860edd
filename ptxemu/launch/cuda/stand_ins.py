"""What nvcc takes from the host's compiler, as NVRTC needs it.

None of this need be complete: a file that uses what is missing is refused by NVRTC, and goes to nvcc.
"""

import math

from ptxemu.base.data_model import HOST_LONG_BITS


def _from_libcudacxx(header: str, names: str = "") -> str:
    usings = "".join(f"using cuda::std::{name};\n" for name in names.split())
    return f"#include <cuda/std/{header}>\n{usings}{_also_in_std(names)}"


def _also_in_std(names: str) -> str:
    return "".join(f"namespace std {{ using ::{name}; }}\n" for name in names.split())


def _macros(values: dict[str, object]) -> str:
    return "".join(f"#ifndef {name}\n#define {name} {value}\n#endif\n" for name, value in values.items())


def _limits() -> dict[str, object]:
    limits: dict[str, object] = {"CHAR_BIT": 8, "CHAR_MIN": "SCHAR_MIN", "CHAR_MAX": "SCHAR_MAX"}
    for name, bits in {"SCHAR": 8, "SHRT": 16, "INT": 32, "LONG": HOST_LONG_BITS, "LLONG": 64}.items():
        suffix = "L" * name.count("L")
        limits[f"{name}_MAX"] = f"{2 ** (bits - 1) - 1}{suffix}"
        limits[f"{name}_MIN"] = f"(-{name}_MAX - 1)"
        # What is narrower than an `int` is promoted to one.
        limits[f"U{name.replace('SCHAR', 'CHAR')}_MAX"] = f"{2**bits - 1}{'U' * (bits >= 32)}{suffix}"
    return limits


_CONSTANTS = {
    "M_E": math.e,
    "M_LOG2E": math.log2(math.e),
    "M_LOG10E": math.log10(math.e),
    "M_LN2": math.log(2),
    "M_LN10": math.log(10),
    "M_PI": math.pi,
    "M_PI_2": math.pi / 2,
    "M_PI_4": math.pi / 4,
    "M_1_PI": 1 / math.pi,
    "M_2_PI": 2 / math.pi,
    "M_2_SQRTPI": 2 / math.sqrt(math.pi),
    "M_SQRT2": math.sqrt(2),
    "M_SQRT1_2": math.sqrt(0.5),
}
_MATH_MACROS: dict[str, object] = {
    "INFINITY": "__builtin_bit_cast(float, 0x7f800000)",
    "NAN": "__builtin_bit_cast(float, 0x7fc00000)",
    "HUGE_VALF": "INFINITY",
    "HUGE_VAL": "double(INFINITY)",
    "MAXFLOAT": "0x1.fffffep127f",
    **_CONSTANTS,
    **{f"{name}f": f"{value}f" for name, value in _CONSTANTS.items()},
}
_INTEGERS = " ".join(f"{sign}int{size}_t" for sign in ("", "u") for size in (8, 16, 32, 64, "ptr", "max"))
_MATH = """abs acos asin atan atan2 cbrt ceil copysign cos cosh erf erfc exp exp2 expm1 fabs floor fma fmax fmin fmod
hypot isfinite isinf isnan ldexp log log10 log1p log2 pow rint round signbit sin sinh sqrt tan tanh trunc"""
_C_HEADERS = {
    **dict.fromkeys(["assert", "ctype", "errno", "locale", "signal", "stdarg", "stdbool", "time", "wchar"], ""),
    "float": _from_libcudacxx("cfloat"),
    "inttypes": "#include <stdint.h>\n",
    "limits": _macros(_limits()),
    "math": _macros(_MATH_MACROS) + _also_in_std(_MATH),
    "stddef": _also_in_std("size_t ptrdiff_t"),
    "stdint": _from_libcudacxx("cstdint", _INTEGERS),
    "stdio": _also_in_std("printf"),
    "stdlib": _also_in_std("malloc free"),
    "string": _also_in_std("memcpy memset"),
}

# libcu++ has these for device code, under `cuda::std`.
_IN_LIBCUDACXX = "array bit concepts initializer_list limits numbers ratio tuple type_traits utility"

# Device code can use next to nothing of these, but files name them all the same.
_HOST_ONLY = """algorithm atomic bitset chrono deque exception filesystem fstream functional iomanip ios iosfwd iostream
iterator list map memory mutex new numeric optional ostream queue random set sstream stack stdexcept string string_view
thread typeinfo unordered_map unordered_set vector fcntl.h memory.h pthread.h sys/stat.h sys/time.h
sys/types.h unistd.h cuda_profiler_api.h"""

# CUB's one header for everything refuses NVRTC. These are its parts for device code.
_CUB = {
    "block": "discontinuity exchange histogram load merge_sort radix_sort reduce scan shuffle store",
    "warp": "exchange load merge_sort reduce scan store",
}

# What nvcc gives every file, since `cuda_runtime.h` includes parts of the C library.
PRELUDE = "ptxemu_prelude.h"
_PRELUDE_TEXT = """
#include <cuda_runtime.h>
#define __CUDA_INCLUDE_COMPILER_INTERNAL_HEADERS__
#include <cuda_device_runtime_api.h>
#undef __CUDA_INCLUDE_COMPILER_INTERNAL_HEADERS__
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
typedef ptrdiff_t ssize_t;
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
"""

STAND_INS = {
    **{name: text for stem, text in _C_HEADERS.items() for name in (f"{stem}.h", f"c{stem}")},
    **{
        name: f"#include <cuda/std/{name}>\nnamespace std {{ using namespace cuda::std; }}\n"
        for name in _IN_LIBCUDACXX.split()
    },
    **dict.fromkeys(_HOST_ONLY.split(), ""),
    "cub/cub.cuh": "".join(
        f"#include <cub/{level}/{level}_{name}.cuh>\n" for level, names in _CUB.items() for name in names.split()
    ),
    **dict.fromkeys(["cublas_v2.h", "cublasLt.h"], "#include <cuda_bf16.h>\n"),
    # Of the driver's header, which NVRTC refuses, device code needs only the type of a tensor map.
    "cuda.h": "#pragma once\ntypedef struct alignas(128) CUtensorMap_st { char opaque[128]; } CUtensorMap;\n",
    PRELUDE: _C_HEADERS["limits"] + _C_HEADERS["math"] + _C_HEADERS["stddef"] + _PRELUDE_TEXT,
}
