"""Kernels of the kinds that people write in Triton, sanitized, against PyTorch."""

import pytest

import ptxemu
from tests import extras

extras.require("triton")

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@pytest.fixture(params=["a100", "h100", "b200"])
def chip(request):
    torch.manual_seed(0)
    with ptxemu.triton.enable(chip=request.param, sanitize=True):
        yield request.param


@triton.jit
def softmax(x, y, rows, columns, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    for row in tl.range(tl.program_id(0), rows, tl.num_programs(0), num_stages=3):
        values = tl.load(x + row * columns + at, at < columns, -float("inf"))
        powers = tl.exp(values - tl.max(values))
        tl.store(y + row * columns + at, powers / tl.sum(powers), at < columns)


def test_softmax(chip):
    x, y = torch.randn(11, 781), torch.empty(11, 781)
    softmax[(3,)](x, y, *x.shape, BLOCK=1024)
    torch.testing.assert_close(y, x.softmax(1))


@triton.jit
def layer_norm(x, y, column_sums, lock, columns, BLOCK: tl.constexpr):
    """It also sums its columns under a lock, as the backward pass does."""
    at = tl.arange(0, BLOCK)
    inside, start = at < columns, tl.program_id(0) * columns
    values = tl.load(x + start + at, inside, 0.0).to(tl.float32)
    centred = tl.where(inside, values - tl.sum(values) / columns, 0.0)
    normed = centred * tl.rsqrt(tl.sum(centred * centred) / columns + 1e-5)
    tl.store(y + start + at, normed, inside)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(column_sums + at, tl.load(column_sums + at, inside) + normed, inside)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


def test_layer_norm(chip):
    x, y, sums = torch.randn(9, 400).bfloat16(), torch.empty(9, 400).bfloat16(), torch.zeros(400)
    layer_norm[(9,)](x, y, sums, torch.zeros(1, dtype=torch.int32), 400, BLOCK=512)
    expected = torch.layer_norm(x.float(), [400])
    torch.testing.assert_close(y, expected.bfloat16())
    torch.testing.assert_close(sums, expected.sum(0))


@triton.jit
def causal_attention(q, k, v, out, length, WIDTH: tl.constexpr, TILE: tl.constexpr):
    rows, head = tl.program_id(0) * TILE + tl.arange(0, TILE), tl.program_id(1) * length * WIDTH + tl.arange(0, WIDTH)
    queries = tl.load(q + rows[:, None] * WIDTH + head)
    largest, weight = tl.full([TILE], -float("inf"), tl.float32), tl.zeros([TILE], tl.float32)
    total = tl.zeros([TILE, WIDTH], tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * TILE, TILE):
        columns = start + tl.arange(0, TILE)
        scores = tl.dot(queries, tl.load(k + columns[:, None] * WIDTH + head).T) * (1.44269504 / WIDTH**0.5)
        scores = tl.where(rows[:, None] >= columns, scores, -float("inf"))
        new_largest = tl.maximum(largest, tl.max(scores, 1))
        powers, decay = tl.exp2(scores - new_largest[:, None]), tl.exp2(largest - new_largest)
        total = tl.dot(powers.to(tl.float16), tl.load(v + columns[:, None] * WIDTH + head), total * decay[:, None])
        largest, weight = new_largest, weight * decay + tl.sum(powers, 1)
    tl.store(out + rows[:, None] * WIDTH + head, total / weight[:, None])


def test_attention(chip):
    q, k, v, out = torch.randn(4, 2, 192, 32).half()
    causal_attention[3, 2](q, k, v, out, 192, WIDTH=32, TILE=64)
    expected = torch.nn.functional.scaled_dot_product_attention(q.float(), k.float(), v.float(), is_causal=True)
    torch.testing.assert_close(out.float(), expected, atol=2e-3, rtol=2e-3)


@triton.jit
def persistent_matmul(a, b, c, m, n, k, TILE: tl.constexpr, SPECIALIZE: tl.constexpr = False):
    if SPECIALIZE:  # On Hopper, Triton can split only descriptors that the kernel makes.
        a = tl.make_tensor_descriptor(a, [m, k], [k, 1], [TILE, 64])
        b = tl.make_tensor_descriptor(b, [n, k], [k, 1], [TILE, 64])
        c = tl.make_tensor_descriptor(c, [m, n], [n, 1], [TILE, TILE])
    across = tl.cdiv(n, TILE)
    for tile in tl.range(tl.program_id(0), tl.cdiv(m, TILE) * across, tl.num_programs(0), warp_specialize=SPECIALIZE):
        row, column, total = tile // across * TILE, tile % across * TILE, tl.zeros([TILE, TILE], tl.float32)
        for depth in range(0, k, 64):
            total = tl.dot(a.load([row, depth]), b.load([column, depth]).T, total)
        c.store([row, column], total.to(c.dtype))


def small_integers(dtype):
    """Their sums are exact in any order."""
    torch.manual_seed(0)
    return *(torch.randint(-2, 3, (rows, 208)).to(dtype) for rows in (200, 144)), torch.zeros(200, 144).half()


@pytest.mark.parametrize("chip", ["h100", "b200"])
@pytest.mark.parametrize(("dtype", "tile", "blocks"), [(torch.float8_e4m3fn, 64, 1), (torch.bfloat16, 128, 2)])
def test_persistent_matmul_through_tma(dtype, tile, blocks, chip):
    a, b, c = small_integers(dtype)
    operands = [TensorDescriptor.from_tensor(*each) for each in ((a, [tile, 64]), (b, [tile, 64]), (c, [tile, tile]))]
    with ptxemu.triton.enable(chip=chip, sanitize=True):
        persistent_matmul[(2,)](*operands, 200, 144, 208, TILE=tile, num_ctas=blocks)
    assert torch.equal(c.float(), a.float() @ b.float().T)


@pytest.mark.parametrize("chip", ["h100", "b200"])
def test_warp_specialization(chip):
    if chip == "b200" and triton.__version__.startswith("3.6"):
        pytest.skip("Triton 3.6 cannot compile this kernel for Blackwell")
    a, b, c = small_integers(torch.float16)
    # Before 3.8, Triton sets up unused mbarriers where TMA later writes, with no proxy fence between.
    checks = ptxemu.Checks(kinds=["race", "uninitialized"]) if triton.__version__.startswith(("3.6", "3.7")) else True
    with ptxemu.triton.enable(chip=chip, sanitize=checks):
        compiled = persistent_matmul[(2,)](a, b, c, 200, 144, 208, TILE=128, SPECIALIZE=True)
    assert compiled.metadata.num_warps > 4
    assert torch.equal(c.float(), a.float() @ b.float().T)


@triton.jit
def scaled_product(a, a_scales, b, b_scales, c, N: tl.constexpr):
    """All are N x N, with K last. Two factors share a byte."""
    rows = tl.arange(0, N)[:, None]
    packed, scales = rows * (N // 2) + tl.arange(0, N // 2), rows * (N // 32) + tl.arange(0, N // 32)
    left, right = tl.load(a + packed), tl.load(b + packed).T
    total = tl.dot_scaled(left, tl.load(a_scales + scales), "e2m1", right, tl.load(b_scales + scales), "e2m1")
    tl.store(c + rows * N + tl.arange(0, N), total)


@pytest.mark.parametrize(("chip", "opcode"), [("b200", "tcgen05.mma"), ("rtx5090", "mma.sync")])
def test_block_scales(chip, opcode):
    torch.manual_seed(0)
    codes, exponents = torch.randint(16, (2, 128, 128)), torch.randint(-2, 3, (2, 128, 4))
    magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    a, b = torch.cat([magnitudes, -magnitudes])[codes] * 2.0 ** exponents.repeat_interleave(32, -1)
    packed, scales, c = (
        (codes[..., ::2] + 16 * codes[..., 1::2]).byte(),
        (exponents + 127).byte(),
        torch.zeros(128, 128),
    )
    with ptxemu.triton.enable(chip=chip, sanitize=True):
        compiled = scaled_product[(1,)](packed[0], scales[0], packed[1], scales[1], c, 128)
    assert opcode in compiled.asm["ptx"] and "block_scale" in compiled.asm["ptx"]
    assert torch.equal(c, a @ b.T)
