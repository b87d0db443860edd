import numpy as np
import pytest

import ptxemu
from tests.isa.tensor.forms import declare_and_move, registers
from tests.kernels import kernel

# Lane i gives row 5 i mod 32 of the tile, which is a copy of %m before and after.
TILE = """.shared .align 16 .b8 tile[512]; mov.u32 %r1, tile; mad.lo.u32 %r2, %t, 16, %r1; mad.wide.u32 %d1, %t, 16, %m;
    ld.v4.b32 {%r4, %r5, %r6, %r7}, [%d1]; st.shared.v4.b32 [%r2], {%r4, %r5, %r6, %r7}; bar.sync 0;
    mul.lo.u32 %r3, %t, 5; and.b32 %r3, %r3, 31; mad.lo.u32 %r3, %r3, 16, %r1;"""
COPY_BACK = "bar.sync 0; ld.shared.v4.b32 {%r4, %r5, %r6, %r7}, [%r2]; st.v4.b32 [%d1], {%r4, %r5, %r6, %r7};"
MEMORY = np.arange(256, dtype=np.uint16).reshape(32, 8)


def moved(count, trans):
    """The rows that take part, and the registers that hold them."""
    rows = np.arange(8 * count) * 5 % 32
    matrices = MEMORY[rows].reshape(count, 8, 8)
    return rows, (matrices.swapaxes(1, 2) if trans else matrices).reshape(count, 32, 2).swapaxes(0, 1).copy()


@pytest.mark.parametrize(("count", "trans"), [(1, ""), (2, ".trans"), (4, ""), (4, ".trans")])
def test_ldmatrix(count, trans):
    declaration, save = declare_and_move("z", count, store=True)
    unused = f"setp.ge.u32 %p0, %t, {8 * count}; @%p0 mov.u32 %r3, -3;"
    load = f"ldmatrix.sync.aligned.m8n8.x{count}{trans}.shared.b16 {registers('z', count)}, [%r3];"
    held = np.zeros((32, count, 2), np.uint16)
    kernel(declaration + TILE + unused + load + save, "m z")(1, 32, [MEMORY, held])
    np.testing.assert_array_equal(held, moved(count, trans)[1])


@pytest.mark.parametrize(("count", "trans"), [(1, ".trans"), (4, "")])
def test_stmatrix(count, trans):
    store = f"stmatrix.sync.aligned.m8n8.x{count}{trans}.shared.b16 [%r3], {registers('z', count)};"
    (rows, held), memory, expected = moved(count, trans), np.zeros_like(MEMORY), np.zeros_like(MEMORY)
    kernel("".join(declare_and_move("z", count)) + TILE + store + COPY_BACK, "m z")(1, 32, [memory, held])
    expected[rows] = MEMORY[rows]
    np.testing.assert_array_equal(memory, expected)


BYTES = np.random.default_rng(0).integers(0, 256, (32, 16), np.uint8)
ROWS = np.arange(32) * 5 % 32


@pytest.mark.parametrize(
    ("form", "count", "bits"),
    [
        ("m16n16.x1.trans.b8", 2, 8),
        ("m16n16.x2.trans.b8x16.b6x16_p32", 4, 6),
        ("m8n16.x2.b8x16.b4x16_p64", 2, 4),
        ("m8n16.x4.b8x16.b6x16_p32", 4, 6),
    ],
)
def test_ldmatrix_of_bytes(form, count, bits):
    declaration, save = declare_and_move("z", count, store=True)
    load = f"ldmatrix.sync.aligned.shared.{form} {registers('z', count)}, [%r3];"
    held = np.zeros((32, count, 4), np.uint8)
    kernel(declaration + TILE + load + save, "m z", target="sm_100f")(1, 32, [BYTES, held], chip="b200", sanitize=True)
    digits = np.unpackbits(BYTES[ROWS], axis=1, bitorder="little")[:, : 16 * bits].reshape(32, 16, bits)
    elements, (lane, r, i) = digits @ 2 ** np.arange(bits), np.indices(held.shape)
    g, q = divmod(lane, 4)
    at = (16 * (r // 2) + 4 * q + i, g + 8 * (r % 2)) if "trans" in form else (8 * r + g, 4 * q + i)
    np.testing.assert_array_equal(held, elements[at])


def test_stmatrix_of_bytes():
    store = f"stmatrix.sync.aligned.m16n8.x2.trans.shared.b8 [%r3], {registers('z', 2)};"
    held, memory, expected = BYTES[:, :8].reshape(32, 2, 4).copy(), np.zeros_like(BYTES), np.zeros_like(BYTES)
    body = "".join(declare_and_move("z", 2)) + TILE + store + COPY_BACK
    kernel(body, "m z", target="sm_120f")(1, 32, [memory, held], chip="rtx5090")
    lane, r, i = np.indices(held.shape)
    expected[ROWS[8 * r + 2 * (lane % 4) + i % 2], lane // 4 + 8 * (i // 2)] = held
    np.testing.assert_array_equal(memory, expected)


def test_movmatrix():
    matrix = MEMORY[:8].copy()
    body = "mad.wide.u32 %d0, %t, 4, %out; ld.b32 %r0, [%d0]; movmatrix.sync.aligned.m8n8.trans.b16 %r0, %r0;"
    kernel(body + "st.b32 [%d0], %r0;")(1, 32, [matrix])
    np.testing.assert_array_equal(matrix, MEMORY[:8].T)


@pytest.mark.parametrize(
    ("space", "address", "kind"),
    [(".shared", "%r3 + 8", "misaligned"), (".shared", "%r3 + 512", "out-of-bounds"), ("", "%m", "invalid-operand")],
)
def test_bad_rows(space, address, kind):
    with pytest.raises(ptxemu.KernelFault) as caught:
        kernel(TILE + f"ldmatrix.sync.aligned.m8n8.x1{space}.b16 {{%r0}}, [{address}];", "m")(1, 32, [MEMORY])
    assert caught.value.kind == kind
