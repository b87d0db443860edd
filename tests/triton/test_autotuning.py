"""A GPU may pick any configuration, so each must compute the same."""

import pytest

import ptxemu
from tests import extras

extras.require("triton")

import torch
import triton
import triton.language as tl

pytestmark = pytest.mark.usefixtures("emulation")


@pytest.fixture
def emulation():
    with ptxemu.triton.enable(sanitize=True) as emulation:
        yield emulation


def tuned(kernel, blocks=(32, 64, 256), key=(), **options):
    return triton.autotune([triton.Config({"BLOCK": each}) for each in blocks], list(key), **options)(kernel)


def programs_for(n):
    return lambda meta: (triton.cdiv(n, meta["BLOCK"]),)


@triton.jit
def total(x, out, n, DROPS: tl.constexpr, BLOCK: tl.constexpr):
    sums = tl.zeros([BLOCK], tl.float32)
    for start in range(0, n - n % BLOCK if DROPS else n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        sums += tl.load(x + at, at < n, 0)
    tl.store(out, tl.sum(sums))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_sums_in_another_order_agree_even_if_they_cancel(dtype):
    torch.manual_seed(0)
    x = 100 * torch.randn(5000)
    for terms in x, x.abs(), torch.cat([x, -x.flip(0)]):
        tuned(total)[(1,)](terms.to(dtype), torch.zeros(1), len(terms), False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_few_dropped_terms_do_not(dtype):
    x = torch.rand(1024 + 32, generator=torch.Generator().manual_seed(0)).to(dtype)
    with pytest.raises(ptxemu.KernelFault, match=r"(?s)BLOCK=32.*BLOCK=64.*out\[0\] is") as caught:
        tuned(total)[(1,)](x, out := torch.zeros(1), len(x), True)
    assert (caught.value.kind, out.item()) == ("configuration", 0)


def test_each_new_problem_is_compared_though_the_key_is_the_same():
    kernel = tuned(total)
    kernel[(1,)](torch.ones(256), torch.zeros(1), 256, True)
    with pytest.raises(ptxemu.KernelFault, match="BLOCK=256"):
        kernel[(1,)](torch.ones(320), torch.zeros(1), 320, True)
    with ptxemu.triton.enable(autotune="first"):
        kernel[(1,)](torch.ones(320), out := torch.zeros(1), 320, True)
    assert out.item() == 320


@triton.jit
def total_of_some(x, out, length, STEP: tl.constexpr, BLOCK: tl.constexpr):
    total(x, out, STEP(tl.load(length)), True, BLOCK)


@triton.jit
def same(n):
    return n


@triton.jit
def less(n):
    return n - 32


@pytest.mark.parametrize(("length", "step"), [(224, same), (256, less)])
def test_a_length_in_a_tensor_or_another_function_makes_a_new_problem(length, step):
    kernel = tuned(total_of_some, (32, 64))
    kernel[(1,)](torch.ones(256), torch.zeros(1), torch.tensor([256]), same)
    with pytest.raises(ptxemu.KernelFault, match="different results"):
        kernel[(1,)](torch.ones(256), torch.zeros(1), torch.tensor([length]), step)


@triton.jit
def bump(x, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, tl.load(x + at, at < n) + 1, at < n)


def test_tuning_spoils_what_is_not_restored_as_on_a_gpu(emulation):
    careless, careful, x, y = tuned(bump), tuned(bump, restore_value=["x"]), torch.zeros(300), torch.zeros(300)
    careless[programs_for(300)](x, 300)
    careful[programs_for(300)](y, 300)
    careful[programs_for(200)](y, 200)
    assert x.min() > 1 and y.tolist() == [2] * 200 + [1] * 100
    assert len(emulation.results) == 3


def test_what_the_hooks_restore_is_compared_first():
    with pytest.raises(ptxemu.KernelFault, match=r"x\[0,32\] is 0 in the one and 1 in the other"):
        tuned(bump, restore_value=["x"])[(1,)](torch.zeros(2, 40, dtype=torch.int32), 80)


def test_a_fault_names_its_configuration():
    with pytest.raises(ptxemu.KernelFault, match=r"(?s)out of bounds.*configuration BLOCK=64"):
        tuned(bump)[(1,)](torch.zeros(40), 100)


@triton.jit
def partial_sums(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + tl.program_id(0), tl.sum(tl.load(x + at, at < n, 0)))


def test_parts_of_a_sum_may_be_cut_otherwise():
    tuned(partial_sums)[programs_for(500)](x := torch.rand(500), out := torch.zeros(16), 500)
    torch.testing.assert_close(out.sum(), x.sum())
    with pytest.raises(ptxemu.KernelFault, match="different results"):
        tuned(partial_sums)[lambda meta: (500 // meta["BLOCK"],)](x, torch.zeros(16), 500)


@triton.jit
def round_to_mean(x, out, n, BLOCK: tl.constexpr):
    sums = tl.zeros([BLOCK], tl.float32)
    for start in range(0, n, BLOCK):
        sums += tl.load(x + start + tl.arange(0, BLOCK))
    tl.store(out, (tl.sum(sums) * 1e6).to(tl.int64))


def test_integers_may_differ_only_where_rounding_decides():
    x = torch.rand(4096, generator=torch.Generator().manual_seed(1))
    tuned(round_to_mean)[(1,)](x, out := torch.zeros(1, dtype=torch.int64), len(x))
    assert out.item() == pytest.approx(1e6 * x.double().sum().item(), rel=1e-5)


@triton.jit
def fill_through(table, BLOCK: tl.constexpr):
    tl.store(tl.load(table).to(tl.pointer_type(tl.float32)) + tl.arange(0, BLOCK), 1.0)


def test_memory_behind_an_address_is_compared():
    target = torch.zeros(256)
    with pytest.raises(ptxemu.KernelFault, match=r"element 32 of a tensor of shape \(256,\)"):
        tuned(fill_through)[(1,)](torch.tensor([target.data_ptr()]))


def test_no_choice_outlives_the_emulation():
    kernel = tuned(bump)
    with ptxemu.triton.enable(chip="a100"):
        kernel[(1,)](torch.zeros(8), 8)
        assert len(kernel.cache) == 1
    assert not kernel.cache
