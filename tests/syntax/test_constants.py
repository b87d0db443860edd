"""The expected values are what ptxas 12.9 put in an initialised variable."""

import pytest

from ptxemu.base.limits import MAX_NUMBER_LENGTH
from ptxemu.syntax.nodes import Float, Integer
from tests.syntax.parsing import all_errors, kernel, operand

INTEGERS = {
    "072": 58,
    "0b101U": 5,
    "0XaBcD": 0xABCD,
    "0x1e+2": 0x20,
    "0x0f000000": 0x0F000000,
    "01777777777777777777777": 0xFFFFFFFFFFFFFFFF,
    "WARP_SZ * 2": 64,
    "- -1": 1,
    "2 + 3 * 4": 14,
    "(2 + 3) * 4": 20,
    "100 - 10 - 1": 89,
    "1 << 2 + 1": 8,
    "1 | 6 ^ 3 & 2": 5,
    "1 < 2 == 1": 1,
    "1 || 0 && 0": 1,
    "0 ? 2 : 0 ? 4 : 5": 5,
    "-7 / 2": 0xFFFFFFFFFFFFFFFD,
    "-6 / 2U": 0x7FFFFFFFFFFFFFFD,
    "-7 % 5": 4,
    "(7 % 4) - 4 >> 60": 0xF,
    "~0xFF >> 4": 0x0FFFFFFFFFFFFFF0,
    "-8 >> 1": 0xFFFFFFFFFFFFFFFC,
    "-1 >> 1U": 0xFFFFFFFFFFFFFFFF,
    "(.u64)-8 >> 60": 0xF,
    "(.s64)0xffffffffffffffff >> 4": 0xFFFFFFFFFFFFFFFF,
    "-9223372036854775808 >> 60": 8,
    "(-1 & -1) >> 60": 0xFFFFFFFFFFFFFFFF,
    "(1 ? -1 : 0U) >> 60": 0xFFFFFFFFFFFFFFFF,
    "!0U - 2 >> 60": 0xFFFFFFFFFFFFFFFF,
    "1 << 65": 2,
    "1 << -1": 0x8000000000000000,
    "-1 < 0": 1,
    "-1 < 0U": 0,
    "1.0 < 2.0": 1,
}

DOUBLES = {
    "1.e3": 0x408F400000000000,
    ".5e+1": 0x4014000000000000,
    "01.5": 0x3FF8000000000000,
    "-0.0": 0x8000000000000000,
    "1.0 / 3.0": 0x3FD5555555555555,
    "1e308 * 10.0": 0x7FF0000000000000,
    "-0d7FF8000000000001": 0xFFF8000000000001,
}


@pytest.mark.parametrize(("text", "bits"), INTEGERS.items())
def test_integer_expression(text, bits):
    constant = operand(text)
    assert isinstance(constant, Integer)
    assert constant.value == (bits if constant.unsigned or bits < 1 << 63 else bits - (1 << 64))


@pytest.mark.parametrize(("text", "bits"), DOUBLES.items())
def test_float_expression(text, bits):
    constant = operand(text)
    assert constant == Float(constant.at, bits, 64)


def test_only_a_0f_literal_is_single_precision():
    constant = operand("0F7fc00001")
    assert constant == Float(constant.at, 0x7FC00001, 32)


def test_a_literal_is_unsigned_by_suffix_or_by_size():
    assert [operand(text).unsigned for text in ("1", "1U", "0x7fffffffffffffff", "0x8000000000000000")] == [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1 / 0", "divides by zero"),
        ("0 && 1 % 0", "divides by zero"),
        ("1.0 / 0.0", "divides by zero"),
        ("1.0 + 1", "cannot mix"),
        ("1.0 % 2.0", "takes integers"),
        ("!1.0", "must be an integer"),
        ("1 ? 2.0 : 3.0", "must be an integer"),
        ("(.s32)1", "only to `.s64` or `.u64`"),
        ("-0f3F800000", "`0fBF800000`"),
        ("0f3F800000 + 1.0", "cannot be part of an expression"),
        ("0f4300", "8 hex digits, not 4"),
        ("128.0f", "write `128.0`"),
        (".5f", "write `.5`"),
        ("2f", "write `2.0`"),
        ("1ull", "write `1U`"),
        ("08", "octal"),
        ("99999999999999999999999", "64 bits"),
        ("1e999", "too large"),
        ("1e-320", "`0d00000000000007E8`"),
        pytest.param("1" * (MAX_NUMBER_LENGTH + 1), "the limit is", id="long"),
    ],
)
def test_refused(text, words):
    (error,) = all_errors(kernel(f"op a, {text};"))
    assert words in str(error)
