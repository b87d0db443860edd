"""C's conversions and operators. What C leaves undefined is a gap, except that integers wrap as on the GPU."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptxemu.base.errors import LaunchError
from ptxemu.debugger.expressions.values import Gaps, Scalars, gaps_where
from ptxemu.debugger.variables.c_types import CNumber, CPointer, CType, number_type
from ptxemu.debugger.variables.locations import Gap

_BOOL, _INT, _LONG, _ADDRESS, _FLOAT = map(number_type, (bool, "i4", "i8", "u8", "f4"))
_COMPARISONS = {
    "==": np.equal, "!=": np.not_equal, "<": np.less, ">": np.greater, "<=": np.less_equal, ">=": np.greater_equal,
}  # fmt: skip
_ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.true_divide}
_BITWISE = {"&": np.bitwise_and, "|": np.bitwise_or, "^": np.bitwise_xor}
FUNCTIONS: dict[str, np.ufunc] = {
    "isnan": np.isnan, "isinf": np.isinf, "isfinite": np.isfinite, "abs": np.abs, "fabs": np.abs, "fabsf": np.abs,
    "min": np.fmin, "max": np.fmax, "fminf": np.fmin, "fmaxf": np.fmax,
}  # fmt: skip


def converted(value: Scalars, type: CType) -> Scalars:
    if isinstance(type, CPointer):
        return Scalars(type, converted(_integer(value, "a cast to a pointer"), _ADDRESS).numbers, value.gaps)
    if not isinstance(type, CNumber):
        raise LaunchError(f"a value cannot be converted to `{type.name}`", hint=f"try `*({type.name}*)&...`")
    numbers = value.numbers
    if numbers.dtype == type.dtype:
        return value._replace(type=type)
    if _is_floating(value):
        numbers = numbers.astype(np.float64)
        if type.dtype.kind in "iu":
            # The GPU saturates, at 32 bits for the narrow types.
            wide = type.dtype if type.size >= 4 else np.dtype(f"{type.dtype.kind}4")
            limits, numbers = np.iinfo(wide), np.nan_to_num(numbers)
            numbers = np.array([min(max(int(each), limits.min), limits.max) for each in numbers], wide)
    return Scalars(type, numbers.astype(type.dtype), value.gaps)


def truth(value: Scalars) -> Scalars:
    return converted(value, _BOOL)


def unary(operator: str, value: Scalars) -> Scalars:
    if operator == "!":
        return Scalars(_BOOL, ~truth(value).numbers, value.gaps)
    value = _promoted(_integer(value, "`~`") if operator == "~" else _number(value, operator))
    functions: dict[str, np.ufunc] = {"-": np.negative, "+": np.positive, "~": np.invert}
    return value._replace(numbers=functions[operator](value.numbers))


def binary(operator: str, left: Scalars, right: Scalars) -> Scalars:
    if operator in ("&&", "||"):
        left, right = truth(left), truth(right)
        return chosen(left, right, left) if operator == "&&" else chosen(left, left, right)
    gaps = np.maximum(left.gaps, right.gaps)
    if operator in ("+", "-") and CPointer in (type(left.type), type(right.type)):
        return _pointer_sum(operator, left, right, gaps)
    if operator in _COMPARISONS:
        left, right = _alike(left, right)
        return Scalars(_BOOL, _COMPARISONS[operator](left.numbers, right.numbers), gaps)
    left, right = _number(left, operator), _number(right, operator)
    if operator not in _ARITHMETIC:
        left, right = _integer(left, f"`{operator}`"), _integer(right, f"`{operator}`")
    if operator in ("<<", ">>"):
        return _shifted(operator, _promoted(left), converted(right, _ADDRESS).numbers, gaps)
    left, right = _alike(left, right)
    if operator in ("/", "%") and not _is_floating(left):
        return _divided(operator, left, right.numbers, gaps)
    return Scalars(left.type, (_ARITHMETIC | _BITWISE)[operator](left.numbers, right.numbers), gaps)


def chosen(condition: Scalars, first: Scalars, second: Scalars) -> Scalars:
    """A gap on the side that a lane does not take is none of the result's."""
    holds = truth(condition).numbers
    if first.type.name != second.type.name:
        pointer = next((each.type for each in (first, second) if isinstance(each.type, CPointer)), None)
        first, second = (converted(first, pointer), converted(second, pointer)) if pointer else _alike(first, second)
    gaps = np.where(condition.gaps, condition.gaps, np.where(holds, first.gaps, second.gaps))
    return Scalars(first.type, np.where(holds, first.numbers, second.numbers), gaps)


def called(name: str, arguments: list[Scalars]) -> Scalars:
    function: Callable[..., NDArray[Any]] = FUNCTIONS[name]
    if len(arguments) != (count := FUNCTIONS[name].nin):
        raise LaunchError(f"`{name}` takes {count} argument{'s' * (count > 1)}")
    first, last = _alike(_number(arguments[0], name), _number(arguments[-1], name))
    numbers = function(*[first.numbers, last.numbers][:count])
    return Scalars(number_type(numbers.dtype), numbers, np.maximum(first.gaps, last.gaps))


def _pointer_sum(operator: str, left: Scalars, right: Scalars, gaps: Gaps) -> Scalars:
    if operator == "+" and not isinstance(left.type, CPointer):
        left, right = right, left
    if not isinstance(left.type, CPointer) or (operator == "+" and isinstance(right.type, CPointer)):
        raise LaunchError(f"`{operator}` does not take a `{left.type.name}` and a `{right.type.name}`")
    stride = left.type.target.size or 1
    if isinstance(right.type, CPointer):
        return Scalars(_LONG, (left.numbers - right.numbers).view(np.int64) // stride, gaps)
    distance = converted(_integer(right, "an index"), _ADDRESS).numbers * np.uint64(stride)
    return Scalars(left.type, _ARITHMETIC[operator](left.numbers, distance), gaps)


def _shifted(operator: str, value: Scalars, counts: NDArray[Any], gaps: Gaps) -> Scalars:
    is_too_far = counts >= 8 * value.type.size
    counts = np.where(is_too_far, 0, counts).astype(value.numbers.dtype)
    numbers = value.numbers << counts if operator == "<<" else value.numbers >> counts
    return Scalars(value.type, numbers, np.maximum(gaps, gaps_where(is_too_far, Gap.SHIFT_OUT_OF_RANGE)))


def _divided(operator: str, dividend: Scalars, divisors: NDArray[Any], gaps: Gaps) -> Scalars:
    """C rounds towards zero, and NumPy's `//` down."""
    remainders = np.fmod(dividend.numbers, divisors)
    numbers = remainders if operator == "%" else (dividend.numbers - remainders) // divisors
    return Scalars(dividend.type, numbers, np.maximum(gaps, gaps_where(divisors == 0, Gap.DIVISION_BY_ZERO)))


def _alike(left: Scalars, right: Scalars) -> tuple[Scalars, Scalars]:
    """The usual arithmetic conversions. A pointer is compared as an address."""
    left, right = _promoted(left), _promoted(right)
    if left.numbers.dtype == right.numbers.dtype:
        return left, right
    common = max(left, right, key=lambda each: (_is_floating(each), each.type.size, each.numbers.dtype.kind == "u"))
    type = _FLOAT if common.type.size < _FLOAT.size else common.type
    return converted(left, type), converted(right, type)


def _promoted(value: Scalars) -> Scalars:
    if isinstance(value.type, CNumber) and value.type.size >= _INT.size and not value.type.enumerators:
        return value
    is_narrow = value.type.size < _INT.size and not _is_floating(value)
    return converted(value, _INT if is_narrow else number_type(value.numbers.dtype))


def _is_floating(value: Scalars) -> bool:
    return isinstance(value.type, CNumber) and value.type.is_floating


def _number(value: Scalars, operator: str) -> Scalars:
    if isinstance(value.type, CPointer):
        raise LaunchError(f"`{operator}` takes numbers, not a `{value.type.name}`")
    return value


def _integer(value: Scalars, use: str) -> Scalars:
    if _is_floating(value):
        raise LaunchError(f"{use} needs an integer, not a `{value.type.name}`")
    return value
