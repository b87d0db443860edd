"""What a parameter's C++ type says of the arrays that it may be given."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

from ptxemu.base.errors import LaunchError
from ptxemu.isa.dtypes import dtype_of
from ptxemu.isa.types import TYPES

_INTEGER_BITS = {"char": 8, "short": 16, "int": 32, "long": 64, "long long": 64}
_SCALARS = {
    **{name: f"s{bits}" for name, bits in _INTEGER_BITS.items()},
    **{f"unsigned {name}": f"u{bits}" for name, bits in _INTEGER_BITS.items()},
    "signed char": "s8", "bool": "pred", "float": "f32", "double": "f64",
    "half": "f16", "__nv_bfloat16": "bf16", "__nv_fp8_e4m3": "e4m3", "__nv_fp8_e5m2": "e5m2",
}  # fmt: skip
_VECTOR = re.compile(r"(u?)(char|short|int|long|longlong|float|double|half|__nv_bfloat16)[1-4](_\d+a)?")
_BYTES = re.compile(r"u?int8|(void|record|bytes)\d*")
_PARTS = {"complex32": "float16", "complex64": "float32", "complex128": "float64"}
_QUALIFIER = re.compile(r"^const |\s*\b(const|volatile|restrict|__restrict)\b")
_DECLARATOR = re.compile(r"(.*?)((?:[*&() ]|\[\d*\])*)")


class CppType(NamedTuple):
    """`const float**` has the `base` `float`, and a `depth` of 2. A pointer to rows is one to their elements."""

    base: str
    depth: int

    @property
    def scalar(self) -> str | None:
        """PTX's name for its base, if that is a number."""
        return _SCALARS.get(self.base)

    @property
    def element(self) -> str | None:
        """The same, or the name for the elements of a vector such as `float4`."""
        if vector := _VECTOR.fullmatch(self.base):
            return _SCALARS.get("unsigned " * bool(vector[1]) + vector[2].replace("longlong", "long long"))
        return self.scalar

    def check_array(self, dtype: object, spelling: str) -> None:
        """Refuse one that the kernel would misread. Bytes may hold anything, and any array may be read as bytes."""
        wanted = self.scalar if self.depth == 1 else "u64" if self.depth else None
        # PyTorch's types have the names of NumPy's and of ml_dtypes'.
        given = getattr(dtype, "name", None) or str(dtype).rpartition(".")[2]
        if wanted in (None, "s8", "u8") or _BYTES.fullmatch(given):
            return
        needed = dtype_of(TYPES[str(wanted)])
        if _reading_of(given) != _reading_of(needed.name):
            hint = (
                f"give it {needed.name} (`{wanted}`); if these very bits are meant, pass `array.view(np.uint8)`, "
                "or on the command line `u8:FILE`"
            )
            if self.depth > 1:
                hint = "pass a list of arrays, or on the command line `table:A+B`"
            raise LaunchError(f"it is a `{spelling}`, which would misread an array of {given}", hint=hint)


@functools.lru_cache(1024)
def parse_type(spelling: str) -> CppType:
    match = _DECLARATOR.fullmatch(_QUALIFIER.sub("", spelling))
    assert match
    return CppType(match[1], match[2].count("*") + match[2].count("&"))


def readable(spelling: str) -> str:
    """As people write it: `const half*`, for `__half const*`."""
    text = re.sub(r"^([\w: ]+?) const\b", r"const \1", spelling)
    return re.sub(r"\b__half(2?)\b", r"half\1", text)


def _reading_of(name: str) -> str:
    """Signedness does not count, and a complex number is two of its parts."""
    return _PARTS.get(name, name.removeprefix("u"))
