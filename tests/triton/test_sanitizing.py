"""Correct Triton passes the sanitizer in silence, and real races fail on the right line."""

import pytest

import ptxemu
from tests import extras

extras.require("triton")

import torch
import triton
import triton.language as tl


@pytest.fixture(autouse=True)
def silent():
    with ptxemu.triton.enable(sanitize=True) as emulation:
        yield
    assert not [warning for result in emulation.results for warning in result.warnings]


@triton.jit
def normalise(x, N: tl.constexpr):
    values = tl.load(x + tl.arange(0, N))
    tl.store(x + tl.arange(0, N), values / tl.sum(values * values))


@pytest.mark.parametrize("n", [1, 16, 64, 512])
def test_a_block_in_place(n):
    x = torch.rand(n) + 1
    expected = x / (x * x).sum()
    normalise[(1,)](x, n)
    torch.testing.assert_close(x, expected)


@triton.jit
def logarithm_of_sine(x, n):
    for start in range(0, n, 8):
        at = x + start + tl.arange(0, 8)
        tl.store(at, tl.log(tl.sin(tl.load(at))))


def test_spare_copies_may_take_branches_of_the_maths_library():
    x = torch.rand(24) + 1
    expected = x.sin().log()
    logarithm_of_sine[(1,)](x, 24)
    torch.testing.assert_close(x, expected)


@triton.jit
def cap(x, out, ALSO_FILLS: tl.constexpr):
    if tl.load(x) > 42:
        tl.store(x, 42)
        if ALSO_FILLS:
            tl.store(out + tl.arange(0, 128), 1)


def test_a_scalar_that_decides_about_its_own_store():
    cap[(1,)](x := torch.tensor([50]), None, False)
    assert x.item() == 42
    # Now a late warp would see 42, and leave its part of `out`.
    with pytest.raises(ptxemu.KernelFault, match="debug_barrier"):
        cap[(1,)](torch.tensor([50]), torch.zeros(128), True)


@triton.jit
def product(a, b, c, N: tl.constexpr, IMPRECISE: tl.constexpr):
    at = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    tl.store(c + at, tl.dot(tl.load(a + at), tl.load(b + at), max_num_imprecise_acc=IMPRECISE))


@pytest.mark.parametrize(("n", "dtype", "imprecise"), [(16, torch.half, None), (128, torch.float8_e5m2, 32)])
def test_products_with_redundant_stores_and_missing_waits(n, dtype, imprecise):
    a = (torch.arange(n * n).reshape(n, n) % 5 - 2).to(dtype)
    product[(1,)](a, a, c := torch.zeros(n, n), n, imprecise)
    assert torch.equal(c, a.float() @ a.float())


@triton.jit
def reverse(x):
    at = tl.arange(0, 128)
    tl.store(x + at, at)
    value = tl.load(x + 127 - at)
    value += 1
    tl.store(x + 128 + at, value)


def test_a_program_that_reads_what_it_stored_needs_a_barrier():
    with pytest.raises(ptxemu.KernelFault, match="races") as caught:
        reverse[(1,)](torch.zeros(256))
    lines = {caught.value.source.text.strip(), caught.value.other_source.text.strip()}
    assert lines == {"tl.store(x + at, at)", "value = tl.load(x + 127 - at)"}


def test_load_hooks_fire_once_and_gsan_is_refused():
    loads = []
    triton.knobs.runtime.kernel_load_end_hook.add(note := lambda *details: loads.append(details))
    try:
        for _ in range(3):
            normalise[(1,)](torch.ones(4), 4)
    finally:
        triton.knobs.runtime.kernel_load_end_hook.remove(note)
    assert len(loads) == 1
    if triton.__version__ >= "3.9":
        with triton.knobs.compilation.scope(), pytest.raises(ptxemu.UnsupportedError, match="GSan"):
            triton.knobs.compilation.instrumentation_mode = "gsan"
            normalise[(1,)](torch.ones(4), 4)
