import pytest

import ptxemu
from tests.integers import assert_agrees, clamp, read_as
from tests.kernels import refusal_of

OPERATIONS = {
    "vadd": lambda a, b: a + b,
    "vsub": lambda a, b: a - b,
    "vabsdiff": lambda a, b: abs(a - b),
    "vmin": min,
    "vmax": max,
}
SIMD = OPERATIONS | {"vavrg": lambda a, b: (abs(a + b) + 1) // 2 * (1 if a + b >= 0 else -1)}
WORDS = dict.fromkeys("abc", "u32")


@pytest.mark.parametrize("name", OPERATIONS)
def test_scalar(name):
    def reference(a, b, c):
        return clamp("s32", OPERATIONS[name](a, read_as("s16", b >> 16))) + c

    assert_agrees(f"{name}.s32.u32.s32.sat.add d, a, b.h1, c;", reference, **WORDS)


@pytest.mark.parametrize(
    ("code", "reference"),
    [
        ("vsub.u32.u32.u32 d.b2, a.b1, b.b3, c", lambda a, b, c: c & ~0xFF0000 | ((a >> 8) - (b >> 24)) % 256 << 16),
        ("vshr.s32.s32.u32.clamp.add d, a.h0, b, c", lambda a, b, c: (read_as("s16", a) >> b) + c),
        ("vshl.u32.u32.u32.wrap.add d, a, b.b0, c", lambda a, b, c: (a << b % 32) + c),
        ("vset.u32.s32.gt.add d, a, b, c", lambda a, b, c: (a > read_as("s32", b)) + c),
        (
            "vmad.s32.s32.u32.sat.shr7 d, -a, b.h0, c",
            lambda a, b, c: clamp("s32", read_as("s32", c) - read_as("s32", a) * (b % 65536) >> 7),
        ),
        ("vmad.u32.u32.u32.po d, a.b1, b.b0, c", lambda a, b, c: (a >> 8) % 256 * (b % 256) + c + 1),
    ],
)
def test_merges_shifts_comparisons_and_products(code, reference):
    assert_agrees(f"{code};", reference, **WORDS)


# Recorded on an H100, with ptxas 13.0. The manual says otherwise of each.
@pytest.mark.parametrize(
    ("code", "a", "b", "c", "d"),
    [
        ("vadd.u32.u32.u32.sat d, a, b;", 0xFFFF017F, 0xFAD563D4, 0xFFFF7FFF, 0xFAD46553),
        ("vadd.u32.u32.u32 d.h1, a, b, c;", 0xC0000000, 0x3F14BDFF, 0x7EC4EC3B, 0xFF14EC3B),
        ("vsub.u32.u32.u32.sat d.b0, a, b, c;", 0x1A95F9E3, 0x2559008B, 0x8000, 0x80FF),
        ("vadd.s32.u32.u32.min d, a, b, c;", 0xA031F0C9, 0x1FE, 0xC0000000, 0xA031F2C7),
        ("vmax.u32.s32.s32.max d, a, b, c;", 0xFFFFFFFF, 0xFFFFFFF1, 0x80808080, 0xFFFFFFFF),
        ("vabsdiff.u32.u32.s32.sat d, a, b;", 0xFFFF017F, 0xFAD563D4, 0xFFFF7FFF, 0x5299DAB),
        ("vshl.s32.u32.u32.sat.clamp d, a, b;", 0xE50879B, 0xF9361407, 0xFF, 0x80000000),
        ("vshr.u32.u32.u32.sat.clamp d.b0, a, b, c;", 0x5651A98, 0x2, 0x10, 0xA6),
        ("vshr.u32.u32.u32.sat.clamp.min d, a, b, c;", 0x8001FFFF, 0x0, 0xFFFFFF00, 0xFFFFFF00),
        ("vset.s32.s32.gt.min d, a, b, c;", 0x5D9D0F06, 0xFF0080FF, 0xB93505ED, 0xB93505ED),
        ("vmad.u32.u32.u32.sat d, a, b, c;", 0xA031F0C9, 0x1FE, 0xC0000000, 0x0),
    ],
)
def test_where_the_hardware_departs_from_the_manual(code, a, b, c, d):
    inputs = {"a": a, "b": b} | ({"c": c} if code.endswith("c;") else {})
    assert ptxemu.evaluate(code, **inputs) == d


@pytest.mark.parametrize("name", SIMD)
def test_simd(name):
    def bytes_saturated(a, b, c):
        lanes = (SIMD[name](read_as("s8", a >> at), read_as("u8", b >> at)) for at in (0, 8, 16, 24))
        return int.from_bytes(bytes(clamp("s8", lane) % 256 for lane in lanes), "little")

    def one_half_summed(a, b, c):
        return c + SIMD[name](read_as("s16", b), read_as("s16", a >> 16))

    assert_agrees(f"{name}4.s32.s32.u32.sat d, a, b, c;", bytes_saturated, **WORDS)
    assert_agrees(f"{name}2.s32.s32.s32.add d.h1, a.h20, b.h13, c;", one_half_summed, **WORDS)


def test_elements_outside_the_mask_come_from_c():
    def reference(a, b, c):
        return c & 0x00FF00FF | (a >> 24 < b >> 24) << 24 | ((a >> 8) % 256 < (b >> 8) % 256) << 8

    assert_agrees("vset4.u32.u32.lt d.b31, a, b, c;", reference, **WORDS)


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("vadd.u32.u32.u32 %r0.b0, %t, %t;", "fourth operand"),
        ("vadd.u32.u32.u32.add %r0.b0, %t, %t, %t;", "second operation"),
        ("vadd.u32.u32.u32 %r0, %t.b10, %t;", "`.b10` is not"),
        ("vadd.u32.u32.u32 %r0, -%t, %t;", "does not allow `-`"),
        ("vmad.u32.u32.u32 %r0, -%t, %t, -%t;", "exclude each other"),
        ("vadd2.u32.u32.u32.sat.add %r0, %t, %t, %t;", "exclude each other"),
        ("vadd2.u32.u32.u32 %r0, %t, %t, 0;", "must be registers"),
        ("vadd2.u32.u32.u32 %r0, %t.h0, %t, %t;", "2 digits"),
        ("vadd4.u32.u32.u32 %r0.b01, %t, %t, %t;", "highest first"),
    ],
)
def test_refusals(code, reason):
    assert reason in refusal_of(code)
