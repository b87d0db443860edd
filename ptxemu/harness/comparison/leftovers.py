"""Tells wrong values that may have come from a register or memory that nothing had written."""

import numpy as np

from ptxemu.harness.comparison.closeness import AnyArray, is_number, is_unwritten
from ptxemu.isa.dtypes import is_floating
from ptxemu.model.unwritten import UNWRITTEN, UNWRITTEN_BYTES

# A sum may have taken in the pattern once for each thread of a block.
_MOST_COPIES = 1024


def sign_of_unwritten(actual: AnyArray, expected: AnyArray) -> str | None:
    """Both are flat, and hold only the elements that differ."""
    if _holds_the_pattern(actual):
        return f"a wrong element holds {UNWRITTEN:#x} repeated, as memory and registers do until they are written"
    if not is_number(actual.dtype):
        return None
    if is_floating(actual.dtype):
        with np.errstate(invalid="ignore"):
            has_nan = (np.isnan(actual) & ~np.isnan(expected)).any()
        return "a NaN may come from memory or a register that was never written" if has_nan else None
    if actual.itemsize > 1 and _is_near_the_pattern(actual, expected):
        return f"a wrong element looks computed from {UNWRITTEN:#x} repeated, which unwritten memory and registers hold"
    return None


def _holds_the_pattern(values: AnyArray) -> bool:
    if values.itemsize == 1:
        # One byte tells little, so all must fit.
        return set(values.tobytes()) == set(UNWRITTEN_BYTES)
    return bool(is_unwritten(values).any())


def _is_near_the_pattern(actual: AnyArray, expected: AnyArray) -> bool:
    """Close to it, or off by a multiple of it. Of 64 bits the low word tells, even if 32 were widened."""
    word = np.dtype(np.uint16 if actual.itemsize == 2 else np.uint32)
    pattern = np.frombuffer(UNWRITTEN_BYTES * (word.itemsize // 2), word)
    slack, copies = (1 << 8, 1) if word.itemsize == 2 else (1 << 16, _MOST_COPIES)
    with np.errstate(invalid="ignore"):
        found, wanted = actual.astype(word), expected.astype(np.int64).astype(word)
    is_close = (found - pattern + slack < 2 * slack) & (wanted - pattern + slack >= 2 * slack)
    multiples = pattern * np.arange(-copies, copies + 1).astype(word)
    is_off = np.isin(found - wanted, multiples) & (found != wanted)
    # Among many wrong values, a few would fit by chance.
    return bool((is_close | is_off).mean() >= 0.25)
