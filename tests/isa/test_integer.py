import pytest

import ptxemu
from tests.integers import TYPES, assert_agrees, clamp, read_as, width


def quotient(a, b):
    """C's: towards zero. The H100 gives all ones for a division by zero."""
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else -1


BINARY = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul.lo": lambda a, b: a * b,
    "div": quotient,
    "rem": lambda a, b: a - b * quotient(a, b) if b else -1,
    "min": min,
    "max": max,
}


@pytest.mark.parametrize("type", ["s16", "u32", "s32", "s64"])
@pytest.mark.parametrize("name", BINARY)
def test_binary(name, type):
    assert_agrees(f"{name}.{type} d, a, b;", BINARY[name], a=type, b=type)


@pytest.mark.parametrize("type", TYPES)
def test_high_half_of_a_product(type):
    assert_agrees(f"mad.hi.{type} d, a, b, c;", lambda a, b, c: (a * b >> width(type)) + c, a=type, b=type, c=type)


@pytest.mark.parametrize(("type", "wide"), [("u16", "u32"), ("s32", "s64")])
def test_wide_product(type, wide):
    assert_agrees(f"mad.wide.{type} d, a, b, c;", lambda a, b, c: a * b + c, a=type, b=type, c=wide)


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("add.sat.s32 d, a, b; sub.sat.s32 d, d, c", lambda a, b, c: clamp("s32", clamp("s32", a + b) - c)),
        ("mad.hi.sat.s32 d, a, b, c", lambda a, b, c: clamp("s32", (a * b >> 32) + c)),
        ("sad.s32 d, a, b, c", lambda a, b, c: abs(a - b) + c),
        ("mad24.lo.s32 d, a, b, c", lambda a, b, c: read_as("s24", a) * read_as("s24", b) + c),
        ("mad24.hi.u32 d, a, b, c", lambda a, b, c: (read_as("u24", a) * read_as("u24", b) >> 16) + c),
        ("abs.s32 d, a; neg.s32 e, b; mad.lo.s32 d, d, e, c", lambda a, b, c: abs(a) * -b + c),
        (
            "dp4a.s32.u32 d, a, b, c",
            lambda a, b, c: c + sum(read_as("s8", a >> at) * read_as("u8", b >> at) for at in (0, 8, 16, 24)),
        ),
        (
            "dp2a.hi.u32.s32 d, a, b, c",
            lambda a, b, c: c + sum(read_as("u16", a >> 16 * i) * read_as("s8", b >> 16 + 8 * i) for i in (0, 1)),
        ),
    ],
)
def test_three_sources(name, reference):
    assert_agrees(f"{name};", reference, a="s32", b="s32", c="s32")


@pytest.mark.parametrize(
    ("name", "half", "operation"),
    [
        ("add.u16x2", "u16", BINARY["add"]),
        ("max.u16x2", "u16", max),
        ("min.relu.s16x2", "s16", lambda *x: max(min(x), 0)),
    ],
)
def test_pairs_do_not_carry_into_each_other(name, half, operation):
    def reference(a, b):
        return sum(read_as("u16", operation(read_as(half, a >> at), read_as(half, b >> at))) << at for at in (0, 16))

    assert_agrees(f"{name} d, a, b;", reference, a="u32", b="u32")


def test_constant_divisors_are_as_safe_as_registers():
    got = ptxemu.evaluate("div.s32 q, a, 0; div.s32 r, a, -1;", a=[5, -(2**31)])
    assert (got["q"].tolist(), got["r"].tolist()) == ([-1, -1], [-5, -(2**31)])
