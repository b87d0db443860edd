import hashlib

import numpy as np
import pytest

import ptxemu
from tests.commands import PROGRAMS

TEXT = (PROGRAMS / "hopper_gemm.ptx").read_text()

# The SHA-256 of C for 200 x 136 x 328, from an H100 80GB HBM3 with ptxas 13.0.
H100_DIGEST = "541fe7ef7cec9167c663e02a148eb5887eac83a6818899e44fc434981f1b2912"


def factor(rows, k, seed):
    bits = np.random.PCG64(seed).random_raw(rows * k) >> 40
    return (bits / 2**23 - 1).astype(np.float16).reshape(rows, k)


def multiply(m, n, k, text=TEXT, **options):
    """The kernel's C, and NumPy's."""
    a, b, c = factor(m, k, 1), factor(n, k, 2), np.zeros((m, n), np.float32)
    maps = [ptxemu.TensorMap(a, box=(64, 128), swizzle=128), ptxemu.TensorMap(b, box=(64, 64), swizzle=128)]
    arguments = [*maps, ptxemu.TensorMap(c, box=(64, 64)), k]
    ptxemu.assemble(text).kernel()((-(-n // 64), -(-m // 128)), 384, arguments, shared_mem=106496, **options)
    return c, a.astype(np.float64) @ b.astype(np.float64).T


@pytest.mark.parametrize("shape", [(1, 4, 8), (128, 64, 64), (130, 68, 520)])
def test_it_matches_numpy(shape):
    np.testing.assert_allclose(*multiply(*shape), atol=1e-3)


@pytest.mark.parametrize("seed", [None, 1, 2])
def test_it_gives_the_bits_of_an_h100_in_any_order_of_warps(seed):
    c, _ = multiply(200, 136, 328, seed=seed)
    assert hashlib.sha256(c.tobytes()).hexdigest() == H100_DIGEST


@pytest.mark.parametrize(
    "wait", ["mbarrier.try_wait.parity.shared.b64 %ready, [%full], %parity;", "wgmma.wait_group.sync.aligned 0;"]
)
def test_a_missing_wait_gives_wrong_sums(wait):
    c, expected = multiply(128, 64, 64, TEXT.replace(wait, "setp.eq.u32 %ready, 0, 0;"))
    assert not np.allclose(c, expected, atol=1)
