import pytest

from tests.integers import assert_agrees, width


def bits_of(number, count):
    return [number >> index & 1 for index in range(count)]


def number_of(bits):
    return sum(bit << index for index, bit in enumerate(bits))


@pytest.mark.parametrize("type", ["b32", "b64"])
def test_counting_and_reversing(type):
    def reference(a):
        return {"p": a.bit_count(), "z": width(type) - a.bit_length(), "r": number_of(bits_of(a, width(type))[::-1])}

    assert_agrees(f"popc.{type} p, a; clz.{type} z, a; brev.{type} r, a;", reference, a=type)


@pytest.mark.parametrize("type", ["u32", "s64"])
def test_bfind(type):
    def reference(a):
        top = (~a if a < 0 else a).bit_length() - 1
        return {"d": top, "s": width(type) - 1 - top if top >= 0 else -1}

    assert_agrees(f"bfind.{type} d, a; bfind.shiftamt.{type} s, a;", reference, a=type)


@pytest.mark.parametrize("type", ["u32", "s32", "s64"])
def test_bfe(type):
    size = width(type)

    def reference(a, position, length):
        if size == 32:
            position, length = position % 256, length % 256
        field = bits_of(a, size)[position : position + length]
        sign = a >> min(position + length - 1, size - 1) & 1 if type[0] == "s" and length else 0
        return number_of(field + [sign] * (size - len(field)))

    assert_agrees(f"bfe.{type} d, a, p, n;", reference, a=type, p="u32", n="u32")


def test_bfi():
    def reference(field, b, position, length):
        inside = range(position % 256, position % 256 + length % 256)
        return number_of([(field >> at - inside.start if at in inside else b >> at) & 1 for at in range(32)])

    assert_agrees("bfi.b32 d, f, b, p, n;", reference, f="b32", b="b32", p="u32", n="u32")


def test_fns():
    def reference(mask, base, offset):
        if offset == -(2**31):
            return 0  # as measured on an H100
        base %= 32
        places = [base] if offset == 0 else range(base, 32) if offset > 0 else range(base, -1, -1)
        found = [place for place in places if mask >> place & 1]
        return next(iter(found[max(abs(offset), 1) - 1 :]), -1)

    assert_agrees("and.b32 base, b, 31; fns.b32 d, m, base, n;", reference, m="b32", b="b32", n="s32")


@pytest.mark.parametrize(("mode", "limited"), [("clamp", lambda n: min(n, 32)), ("wrap", lambda n: n % 32)])
def test_masks_and_extension(mode, limited):
    def reference(a, n):
        low = bits_of(a, limited(n))
        return {"m": (1 << limited(n)) - 1 << limited(a), "s": number_of(low + (low[-1:] or [0]) * 32)}

    assert_agrees(f"bmsk.{mode}.b32 m, a, n; szext.{mode}.s32 s, a, n;", reference, a="u32", n="u32")
