"""The Tensor Core examples, against NumPy. Sums of small integers are exact in any order."""

import numpy as np
import pytest

import ptxemu
from tests.commands import PROGRAMS


def kernel(name, old="", new=""):
    text = (PROGRAMS / f"{name}.ptx").read_text()
    assert old in text
    return ptxemu.assemble(text.replace(old, new)).kernel()


def integers(*shapes):
    random = np.random.default_rng(0)
    return [random.integers(-9, 10, shape).astype(np.float16) for shape in shapes]


@pytest.mark.parametrize("chip", ["v100", "h100"])
def test_wmma_16x16x16(chip):
    a, b, c = integers(*[(16, 16)] * 3)
    kernel("wmma_16x16x16")(1, 32, [a, b, c.astype("f4"), d := np.zeros((16, 16), "f4")], chip=chip)
    assert (d == a.astype(float) @ b + c).all()


def test_wmma_32x8x16():
    a, b = integers((32, 80), (8, 80))
    kernel("wmma_32x8x16")(1, 32, [80, a, b, d := np.zeros((32, 8), "f4")])
    assert (d == a.astype(float) @ b.T).all()


@pytest.mark.parametrize("k", [1, 128, 333])
def test_split_k(k):
    a, b = integers((16, k), (16, k))
    kernel("split_k")(1, 256, [k, a, b, c := np.zeros((16, 16), "f4")], sanitize=True)
    assert (c == a.astype(float) @ b.T).all()


def test_split_k_fails_without_its_block_barrier():
    arguments = [200, *integers((16, 200), (16, 200)), np.zeros((16, 16), "f4")]
    with pytest.raises(ptxemu.KernelFault, match=r"fault\[(race|uninitialized)\]"):
        kernel("split_k", "bar.sync 0;")(1, 256, arguments, sanitize=True)


def gemm(m, n, k, beta=-2, edit=(), **options):
    """The kernel's C, NumPy's, and the launch's result."""
    a, b, old = integers((m, k), (k, n), (m, n))
    c = old.astype("f4") if beta else np.full((m, n), np.nan, "f4")
    result = kernel("tiled_gemm", *edit)((-(-n // 64), -(-m // 64)), 128, [m, n, k, 0.5, a, b, beta, c], **options)
    return c, 0.5 * a.astype(float) @ b + beta * old, result


@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 3, 0), (64, 64, 64), (100, 72, 200), (65, 131, 133), (7, 12, 260)])
@pytest.mark.parametrize("beta", [0, -2])
def test_tiled_gemm(shape, beta):
    c, expected, _ = gemm(*shape, beta, sanitize=True)
    assert (c == expected).all()


def test_the_swizzle_leaves_no_bank_conflict():
    # 4 warps take 8 steps of 4 ldmatrix, each of 4 matrices.
    assert gemm(64, 64, 128, profile=True)[2].counters["shared_load_wavefronts"] == 4 * 8 * 4 * 4


def test_tiled_gemm_needs_its_wait():
    c, expected, _ = gemm(64, 64, 128, edit=("wait_group 1", "wait_group 2"))
    assert (c != expected).any()
