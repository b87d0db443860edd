"""Numbers, and the arithmetic of constant expressions.

The rules are C's, with two types of integer (s64 and u64), one of float (f64), and no conversion between the kinds.
"""

import math
import operator
import re
import struct
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ptxemu.base.errors import AssemblyError
from ptxemu.base.limits import MAX_NUMBER_LENGTH
from ptxemu.base.source import Position
from ptxemu.syntax.lexer import Token
from ptxemu.syntax.nodes import Float, Integer

Constant = Integer | Float

WARP_SIZE = 32

_ALL_BITS = (1 << 64) - 1
_SIGN_BIT = 1 << 63

_INTEGER = re.compile(
    r"(?:(?P<base10>[1-9]\d*)|0[xX](?P<base16>[\da-fA-F]+)|0[bB](?P<base2>[01]+)|(?P<base8>0[0-7]*))U?"
)
_HEX_FLOAT = re.compile(r"0[fF][\da-fA-F]{8}|0[dD][\da-fA-F]{16}")
_DECIMAL_FLOAT = re.compile(r"(?:\d+\.\d*|\.\d+)(?:[eE][+-]?\d+)?|\d+[eE][+-]?\d+")

_LOOSEST_FIRST = ("||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %")
_PRECEDENCE = {symbol: level for level, symbols in enumerate(_LOOSEST_FIRST) for symbol in symbols.split()}

_Operations = dict[str, Callable[[Any, Any], Any]]
_COMPARISONS: _Operations = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
}
_ARITHMETIC: _Operations = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_BITWISE: _Operations = {"&": operator.and_, "|": operator.or_, "^": operator.xor}


def literal(text: str, at: Position) -> Constant:
    """The value of a number as written."""
    if text.isdigit() and text[0] != "0" and len(text) < 19:  # The usual case, which needs none of the checks below.
        return Integer(at, int(text))
    if len(text) > MAX_NUMBER_LENGTH:
        raise AssemblyError(f"this number has {len(text):,} characters; the limit is {MAX_NUMBER_LENGTH:,}", at)
    if (match := _INTEGER.fullmatch(text)) and (base := match.lastgroup):
        value = int(match[base], int(base.removeprefix("base")))
        if value > _ALL_BITS:
            raise AssemblyError("this integer does not fit in 64 bits", at)
        return Integer(at, value, value >= _SIGN_BIT or text[-1] == "U")
    if _HEX_FLOAT.fullmatch(text):
        return Float(at, int(text[2:], 16), 4 * len(text[2:]))
    if _DECIMAL_FLOAT.fullmatch(text):
        return _decimal_float(text, at)
    raise malformed_number(text, at)


def _decimal_float(text: str, at: Position) -> Float:
    value = float(text)
    if math.isinf(value):
        raise AssemblyError("this number is too large for a double", at, hint="infinity is `0d7FF0000000000000`")
    double = _double(at, value)
    if value < sys.float_info.min and re.match(r"[0.]*[1-9]", text):
        hint = f"write its bits: `0d{double.bits:016X}`"
        raise AssemblyError("this number is too small to be written in decimal", at, hint=hint)
    return double


def malformed_number(text: str, at: Position) -> AssemblyError:
    hint = None
    if match := re.fullmatch(r"0([fFdD])([\da-fA-F]*)", text):
        digits, one = (8, "0f3F800000") if match[1] in "fF" else (16, "0d3FF0000000000000")
        hint = f"`0{match[1]}` takes exactly {digits} hex digits, not {len(match[2])}: 1.0 is `{one}`"
    elif _DECIMAL_FLOAT.fullmatch(bare := text.rstrip("fFhHlL")):
        hint = f"floats take no suffix: write `{bare}`"
    elif (bare := text[:-1]).isdigit() and text[-1] in "fF":
        hint = f"floats take no suffix: write `{bare}.0`"
    elif _INTEGER.fullmatch(bare := text.rstrip("uUlL")):
        hint = f"the only suffix is a capital `U`: write `{bare}{'U' * ('u' in text.lower())}`"
    elif text.isdigit():
        hint = "a leading 0 makes a number octal"
    return AssemblyError(f"`{text[:40]}` is not a number", at, hint=hint)


def integer_value(constant: Constant, role: str) -> int:
    if isinstance(constant, Float):
        raise AssemblyError(f"{role} must be an integer, not a float", constant.at)
    return constant.value


def unary(symbol: Token, operand: Constant) -> Constant:
    at = symbol.at
    if isinstance(operand, Float) and symbol.text in "+-":
        _refuse_single(operand)
        return Float(at, operand.bits ^ (_SIGN_BIT if symbol.text == "-" else 0), 64)
    value = integer_value(operand, f"the operand of `{symbol.text}`")
    assert isinstance(operand, Integer)
    match symbol.text:
        case "!":
            return Integer(at, int(value == 0))
        case "~":
            return _wrapped(at, ~value, unsigned=True)
        case _:
            return _wrapped(at, -value if symbol.text == "-" else value, operand.unsigned)


def cast(at: Position, type_: Token, operand: Constant) -> Integer:
    if type_.text not in (".s64", ".u64"):
        raise AssemblyError("a constant can be cast only to `.s64` or `.u64`", type_.at)
    return _wrapped(at, integer_value(operand, "the operand of a cast"), unsigned=type_.text == ".u64")


def choice(condition: Constant, if_true: Constant, if_false: Constant) -> Constant:
    """`?:` as ptxas has it, unlike the manual: integers only, and the chosen one keeps its own signedness."""
    truth, _, _ = (integer_value(operand, "an operand of `?:`") for operand in (condition, if_true, if_false))
    return replace(if_true if truth else if_false, at=condition.at)


def operator_chain(terms: Sequence[Constant], symbols: Sequence[Token]) -> Constant:
    """`terms[0] symbols[0] terms[1] symbols[1] ...`, tighter operators first and otherwise from the left."""
    values, waiting = [terms[0]], list[Token]()

    def apply_down_to(precedence: int) -> None:
        while waiting and _PRECEDENCE[waiting[-1].text] >= precedence:
            values[-2:] = [_binary(values[-2], waiting.pop(), values[-1])]

    for symbol, term in zip(symbols, terms[1:], strict=True):
        apply_down_to(_PRECEDENCE[symbol.text])
        waiting.append(symbol)
        values.append(term)
    apply_down_to(0)
    return values[0]


def _binary(left: Constant, symbol: Token, right: Constant) -> Constant:
    if isinstance(left, Integer) and isinstance(right, Integer):
        return _integer_binary(left, symbol, right)
    if symbol.text not in _ARITHMETIC and symbol.text not in _COMPARISONS:
        raise AssemblyError(f"`{symbol.text}` takes integers, not floats", symbol.at)
    a, b = _float_value(left), _float_value(right)
    if symbol.text in _COMPARISONS:
        return Integer(left.at, int(_COMPARISONS[symbol.text](a, b)))
    _refuse_division_by_zero(symbol, b)
    return _double(left.at, _ARITHMETIC[symbol.text](a, b))


def _integer_binary(left: Integer, symbol: Token, right: Integer) -> Integer:
    at, unsigned = left.at, left.unsigned or right.unsigned
    a, b = (left.value & _ALL_BITS, right.value & _ALL_BITS) if unsigned else (left.value, right.value)
    _refuse_division_by_zero(symbol, b)
    match symbol.text:
        case "&&":
            return Integer(at, int(a != 0 and b != 0))
        case "||":
            return Integer(at, int(a != 0 or b != 0))
        case "<<":
            return _wrapped(at, left.value << (b % 64), left.unsigned)
        case ">>":
            return _wrapped(at, left.value >> (b % 64), left.unsigned)
        case "%":
            return _wrapped(at, (a & _ALL_BITS) % (b & _ALL_BITS), unsigned=True)
        case "/":
            magnitude = abs(a) // abs(b)
            return _wrapped(at, magnitude if (a < 0) == (b < 0) else -magnitude, unsigned)
        case text if text in _COMPARISONS:
            return Integer(at, int(_COMPARISONS[text](a, b)))
        case text:
            return _wrapped(at, (_ARITHMETIC | _BITWISE)[text](a, b), unsigned)


def _wrapped(at: Position, value: int, unsigned: bool) -> Integer:
    value &= _ALL_BITS
    return Integer(at, value if unsigned or value < _SIGN_BIT else value - (1 << 64), unsigned)


def _double(at: Position, value: float) -> Float:
    return Float(at, int.from_bytes(struct.pack(">d", value)), 64)


def _float_value(constant: Constant) -> float:
    if isinstance(constant, Integer):
        hint = f"write `{constant.value}.0`"
        raise AssemblyError("an expression cannot mix integers and floats", constant.at, hint=hint)
    _refuse_single(constant)
    return float(struct.unpack(">d", constant.bits.to_bytes(8))[0])


def _refuse_single(constant: Float) -> None:
    if constant.width == 32:
        hint = f"write the bits of the result; the negative of this one is `0f{constant.bits ^ (1 << 31):08X}`"
        raise AssemblyError("a `0f` literal cannot be part of an expression", constant.at, hint=hint)


def _refuse_division_by_zero(symbol: Token, divisor: float) -> None:
    if symbol.text in ("/", "%") and divisor == 0:
        raise AssemblyError("this constant expression divides by zero", symbol.at)
