"""What Triton's own IR tells of a kernel."""

import re
from typing import NamedTuple

_FRACTION_BITS = {"f64": 52, "f32": 23, "tf32": 10, "f16": 10, "bf16": 7, "f8E4M3FN": 3, "f8E5M2": 2}
_FLOAT = re.compile(rf"(?<=[ x])({'|'.join(_FRACTION_BITS)})\b")
_OPERATION = re.compile(r"= \"?(\w+\.\w+)(.*?)(?: loc\(.*)?$", re.MULTILINE)
_CONVERSIONS = {"arith.truncf", "tt.fp_to_fp"}
_ARITHMETIC = re.compile(r"arith\.(add|sub|mul|div)f|math\.\w+|tt\.atomic_rmw|\w+\.\w*(dot|mma)\w*")

# How many units of the last place two orders may differ by: after one rounding to a narrow type, after a sum in a
# narrow type, which is short, and after one in a wide type, which may have millions of terms.
_ONCE, _SHORT_SUM, _LONG_SUM = 2, 16, 1024
# Tensor Cores add products of fp8 with about this many bits.
_FP8_SUM = "f16"


class Traits(NamedTuple):
    rounding_error: float
    """What its roundings can explain, relative to the size of the terms."""
    has_atomics: bool
    makes_pointers: bool
    """From integers, or by loading them."""
    names_shared_memory: bool
    """In the user's inline assembly."""

    @classmethod
    def of(cls, ir: str) -> "Traits":
        errors = (_error_of(name, operands) for name, operands in _OPERATION.findall(ir))
        makes_pointers = re.search(r"tt\.int_to_ptr|tt\.ptr<!tt\.ptr|inline_asm", ir)
        return cls(
            max(errors, default=0),
            "tt.atomic_" in ir,
            bool(makes_pointers),
            bool(re.search(r"inline_asm \".*\.shared", ir)),
        )


def _error_of(operation: str, operands: str) -> float:
    if not (types := _FLOAT.findall(operands)):
        return 0
    result = 2.0 ** -_FRACTION_BITS[types[-1]]
    if operation in _CONVERSIONS:
        return _ONCE * result
    if not _ARITHMETIC.fullmatch(operation):
        return 0
    factors = _ONCE * 2.0 ** -_FRACTION_BITS["tf32"] if "tf32" in types or "inputPrecision = 0" in operands else 0
    partial_sums = _SHORT_SUM * 2.0 ** -_FRACTION_BITS[_FP8_SUM] if any("f8" in each for each in types) else 0
    return max(result * (_LONG_SUM if types[-1] in ("f32", "f64") else _SHORT_SUM), factors, partial_sums)
