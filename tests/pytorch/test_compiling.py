"""`torch.compile` around the user's kernels."""

import pytest

from tests import extras

extras.require("triton")

import torch
import triton
import triton.language as tl
from torch.nn.attention.flex_attention import flex_attention

pytestmark = pytest.mark.usefixtures("gpu")
BACKENDS = pytest.mark.parametrize("backend", ["eager", "inductor"])


@triton.jit
def twice(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at, at < n), at < n)


tuned_twice = triton.autotune([triton.Config({"BLOCK": 32}), triton.Config({"BLOCK": 64})], key=["n"])(twice)


def doubled(x):
    assert x.is_cuda and x.device.type == "cuda" and torch.cuda.get_device_capability(x.device) == (9, 0)
    y = torch.empty(x.shape, device=x.device)
    with torch.cuda.device(x.device):
        tuned_twice[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, y, x.numel())
    return y


class Twice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return doubled(x)

    @staticmethod
    def backward(ctx, gradient):
        return doubled(gradient.contiguous())


@BACKENDS
def test_forward_and_backward(backend):
    compiled = torch.compile(lambda x: Twice.apply(x + 1).sin().sum(), backend=backend, fullgraph=True)
    for size in 100, 70:
        x = torch.randn(size, device="cuda", requires_grad=True)
        (y := compiled(x)).backward()
        assert y.is_cuda
        torch.testing.assert_close(x.grad, 2 * (2 * x.detach() + 2).cos())


@BACKENDS
def test_each_side_is_traced_apart(backend):
    def choose(x):
        y = x * 2
        return (y + 1 if y.is_cuda else y - 1), torch.ones(2, device="cuda"), y.cpu(), y.cuda()

    compiled = torch.compile(choose, backend=backend, fullgraph=True)
    for device, expected in ("cuda", 3), ("cpu", 1), ("cuda", 3):
        results = compiled(torch.ones(2, device=device))
        assert results[0].tolist() == [expected] * 2
        assert [each.device.type for each in results] == [device, "cuda", "cpu", "cuda"]


def test_mixed_devices_are_refused():
    with pytest.raises(RuntimeError, match="device"):
        torch.compile(lambda x: x + torch.ones(2), fullgraph=True)(torch.ones(2, device="cuda"))


def test_a_module_under_autocast():
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout(), torch.nn.Linear(4, 4)).cuda()
    with torch.autocast("cuda", torch.bfloat16):
        y = torch.compile(model, fullgraph=True)(torch.ones(2, 4, device="cuda"))
    y.sum().backward()
    assert (y.dtype, y.is_cuda, model[0].weight.grad.is_cuda) == (torch.bfloat16, True, True)


def test_a_break_in_the_graph():
    def broken(x):
        y = doubled(x + 1)
        print(y.device, y.data_ptr() % 16)
        return doubled(y.cpu().cuda())

    assert torch.compile(broken)(torch.ones(8, device="cuda")).tolist() == [8] * 8


def test_a_triton_operator():
    @torch.library.triton_op("ptxemu_tests::twice", mutates_args=())
    def operator(x: torch.Tensor) -> torch.Tensor:
        assert x.is_cuda
        y = torch.empty_like(x)
        torch.library.wrap_triton(twice)[(1,)](x, y, x.numel(), 32)
        return y

    operator.register_autograd(lambda ctx, gradient: operator(gradient.contiguous()))
    x = torch.arange(8.0, device="cuda", requires_grad=True)
    torch.library.opcheck(operator, (x,))
    torch.testing.assert_close(operator(x), 2 * x)
    torch.testing.assert_close(torch.compile(lambda x: operator(x) + 1, fullgraph=True)(x), 2 * x + 1)


def test_operators_with_graphs_of_their_own():
    x = torch.ones(1, 1, 16, 16, device="cuda")
    assert torch.cond(x.sum() > 0, lambda y: y + 1, lambda y: y - 1, (x,)).is_cuda
    attended = flex_attention(x, x, x)
    assert attended.is_cuda and torch.equal(attended, x)


def test_export():
    x = torch.ones(1, 2, device="cuda")
    assert torch.export.export(torch.nn.Linear(2, 2).cuda(), (x,)).module()(x).is_cuda
