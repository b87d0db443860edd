import pytest

from tests.integers import assert_agrees
from tests.kernels import refusal_of


@pytest.mark.parametrize("type", ["pred", "b64"])
def test_bitwise(type):
    def reference(a, b):
        return {"n": a & b, "o": a | b, "x": a ^ b, "i": 1 - a if type == "pred" else ~a}

    code = f"and.{type} n, a, b; or.{type} o, a, b; xor.{type} x, a, b; not.{type} i, a;"
    assert_agrees(code, reference, a=type, b=type)


def test_cnot():
    assert_agrees("cnot.b16 d, a;", lambda a: not a, a="b16")


@pytest.mark.parametrize("function", [lambda a, b, c: a & b | ~a & c, lambda a, b, c: ~(a ^ b) & ~c])
def test_the_table_of_lop3_is_its_function_of_three_constants(function):
    assert_agrees(f"lop3.b32 d, a, b, c, {function(0xF0, 0xCC, 0xAA) & 0xFF};", function, a="b32", b="b32", c="b32")
    assert "0 to 255" in refusal_of("lop3.b32 %r0, %t, %t, %t, 256;")


@pytest.mark.parametrize("type", ["s16", "u32", "s64"])
def test_shift_counts_clamp(type):
    code = f"shl.b{type[1:]} l, a, n; shr.{type} r, a, n;"
    assert_agrees(code, lambda a, n: {"l": a << min(n, 64), "r": a >> n}, a=type, n="u32")


@pytest.mark.parametrize(("mode", "limited"), [("clamp", lambda n: min(n, 32)), ("wrap", lambda n: n % 32)])
def test_funnel_shifts(mode, limited):
    def reference(low, high, n):
        return {"l": (high << 32 | low) << limited(n) >> 32, "r": (high << 32 | low) >> limited(n)}

    assert_agrees(f"shf.l.{mode}.b32 l, a, b, n; shf.r.{mode}.b32 r, a, b, n;", reference, a="b32", b="b32", n="u32")


@pytest.mark.parametrize(
    ("mode", "source"),
    [
        ("", lambda c, byte: c >> 4 * byte & 15),
        (".f4e", lambda c, byte: c % 4 + byte),
        (".b4e", lambda c, byte: (c % 4 - byte) % 8),
        (".rc8", lambda c, byte: c % 4),
        (".ecl", lambda c, byte: max(c % 4, byte)),
        (".ecr", lambda c, byte: min(c % 4, byte)),
        (".rc16", lambda c, byte: c % 2 * 2 + byte % 2),
    ],
)
def test_prmt(mode, source):
    def reference(a, b, c):
        pool = (b << 32 | a).to_bytes(8, "little")
        pool += bytes(255 * (byte > 127) for byte in pool)
        return int.from_bytes(bytes(pool[source(c, byte)] for byte in range(4)), "little")

    assert_agrees(f"prmt.b32{mode} d, a, b, c;", reference, a="b32", b="b32", c="b32")
