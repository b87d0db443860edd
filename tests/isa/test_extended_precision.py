import pytest

from tests.integers import assert_agrees, clamp
from tests.kernels import per_thread


@pytest.mark.parametrize("bits", [32, 64])
@pytest.mark.parametrize(("name", "sign"), [("add", 1), ("sub", -1)])
def test_a_chain_computes_the_long_number(name, sign, bits):
    def reference(a, b, c, e):
        total = (b << bits | a) + sign * (e << bits | c)
        return {"x": total, "y": total >> bits, "z": total >> 2 * bits}

    code = f"{name}.cc.u{bits} x, a, c; {name}c.cc.u{bits} y, b, e; {name}c.u{bits} z, 0, 0;"
    assert_agrees(code, reference, **dict.fromkeys("abce", f"u{bits}"))


def test_a_product_chain():
    def reference(a, b, c, e):
        total = a * b + (e << 32 | c)
        return {"x": total, "y": total >> 32, "z": total >> 64}

    code = "mad.lo.cc.u32 x, a, b, c; madc.hi.cc.u32 y, a, b, e; addc.u32 z, 0, 0;"
    assert_agrees(code, reference, **dict.fromkeys("abce", "u32"))


def test_after_a_subtraction_the_flag_holds_no_borrow():
    assert_agrees("sub.cc.u32 t, a, b; addc.u32 d, t, 0;", lambda a, b: a - b + (a >= b), a="u32", b="u32")


def test_saturation_counts_the_carry():
    code = "add.cc.u32 t, c, -1; addc.sat.s32 d, a, b;"
    reference = lambda a, b, c: {"t": c - 1, "d": clamp("s32", a + b + (c != 0))}  # noqa: E731
    assert_agrees(code, reference, a="s32", b="s32", c="u32")


def test_the_flag_survives_a_false_guard():
    body = "add.cc.u32 %r1, -1, 1; setp.lt.u32 %p0, %t, 2; @%p0 add.cc.u32 %r1, 0, 0; addc.u32 %r0, 0, 0;"
    assert per_thread(body, 4) == [0, 0, 1, 1]
