"""Autograd, modules, optimisers, autocast and custom operators."""

import pytest

from tests import extras

extras.require("triton")

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.usefixtures("gpu")


def leaf(*shape, device="cuda"):
    return torch.randn(shape, device=device, requires_grad=True)


def test_a_gradient_is_where_its_tensor_is():
    host, number, gpu, copied = leaf(3, device="cpu"), leaf(device="cpu"), leaf(3), leaf(3, device="cpu")
    target = torch.zeros(3, device="cuda").copy_(copied)
    (host[[0, 0]].cuda().sum() + (number * gpu[[1, 2]]).sum() + target.sum()).cpu().mul(2).backward()
    assert [each.grad.is_cuda for each in (host, number, gpu, copied)] == [False, False, True, False]
    assert host.grad.tolist() == [4, 0, 0]


class Pair(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2, x * 3

    @staticmethod
    def backward(ctx, used, unused):
        assert used.is_cuda and unused.is_cuda and torch.zeros(1).is_cpu
        return 2 * used + 3 * unused + torch.zeros(1, device=used.device)


def test_users_code_in_a_backward_pass():
    x, seen = leaf(3), []
    x.register_hook(lambda gradient: seen.append(gradient.device.type))
    Pair.apply(x)[0].sum().backward()
    assert seen == ["cuda"] and x.grad.tolist() == [2] * 3
    (first,) = torch.autograd.grad((x**3).sum(), x, create_graph=True)
    assert torch.autograd.grad(first.sum(), x)[0].is_cuda


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpoints_repeat_their_random_numbers(reentrant):
    x = leaf(64)
    y = checkpoint(lambda x: F.dropout(Pair.apply(x)[0]), x, use_reentrant=reentrant)
    y.sum().backward()
    assert torch.equal(x.grad != 0, y != 0) and 0 < x.grad.count_nonzero() < 64


def test_activations_kept_on_the_host():
    x = leaf(3)
    with torch.autograd.graph.save_on_cpu(pin_memory=True):
        y = (x * x).sum()
    y.backward()
    assert x.grad.is_cuda and torch.equal(x.grad, 2 * x)


@pytest.mark.parametrize(
    "make",
    [
        lambda weights: torch.optim.SGD(weights, 0.01, momentum=0.9),
        lambda weights: torch.optim.AdamW(weights, 0.01),
        lambda weights: torch.optim.AdamW(weights, 0.01, fused=True),
        lambda weights: torch.optim.Adam(weights, 0.01, foreach=False),
    ],
)
def test_a_network_learns(make):
    torch.manual_seed(0)
    layers = nn.Embedding(8, 16), nn.TransformerEncoderLayer(16, 2, 16, dropout=0), nn.Linear(16, 8)
    model, tokens = nn.Sequential(*layers).cuda(), torch.randint(8, (4, 2), device="cuda")
    optimizer, scaler, losses = make(model.parameters()), torch.amp.GradScaler("cuda", init_scale=64), []
    for _ in range(3):
        optimizer.zero_grad()
        with torch.autocast("cuda"):
            loss = F.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        assert nn.utils.clip_grad_norm_(model.parameters(), 1).is_cuda
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
    optimizer.load_state_dict(optimizer.state_dict())
    assert losses[-1] < losses[0] and all(each.grad.is_cuda for each in model.parameters())


def test_narrow_floats_are_summed_wide():
    torch.manual_seed(0)
    x, gradient = (torch.randn(512, 64, device="cuda").bfloat16() for _ in range(2))
    narrow, wide = (torch.ones(64, device="cuda", dtype=each, requires_grad=True) for each in (x.dtype, torch.double))
    F.layer_norm(x, [64], narrow).backward(gradient)
    F.layer_norm(x.double(), [64], wide).backward(gradient.double())
    torch.testing.assert_close(narrow.grad.double(), wide.grad, rtol=2**-8, atol=1e-3)
    with pytest.raises(RuntimeError, match="type"):
        x.T @ x.float()


def test_attention_by_a_backend_that_only_a_gpu_has():
    x = torch.ones(1, 1, 8, 8, device="cuda", dtype=torch.half)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.EFFICIENT_ATTENTION):
        assert torch.equal(F.scaled_dot_product_attention(x, x, x), x)


def test_other_layers():
    x = leaf(2, 4, 4)
    recurrent = nn.LSTM(4, 4).cuda()(nn.utils.rnn.pack_padded_sequence(x, [2, 2, 1, 1]))[0].data
    pooled = nn.Sequential(nn.Conv1d(4, 4, 3), nn.BatchNorm1d(4), nn.MaxPool1d(2)).cuda()(x)
    (recurrent.sum() + pooled.sum()).backward()
    assert recurrent.is_cuda and pooled.is_cuda and x.grad.is_cuda


@pytest.mark.parametrize(
    ("compute", "dtype"),
    [
        (lambda wide, narrow: wide @ wide, torch.bfloat16),
        (lambda wide, narrow: F.linear(narrow, wide), torch.bfloat16),
        (lambda wide, narrow: torch.einsum("ij,jk", wide, wide), torch.bfloat16),
        (lambda wide, narrow: F.conv1d(wide, wide[..., None]), torch.bfloat16),
        (lambda wide, narrow: narrow.softmax(0), torch.float32),
        (lambda wide, narrow: narrow.sum(), torch.float32),
        (lambda wide, narrow: narrow.sum(dtype=torch.half), torch.half),
        (lambda wide, narrow: narrow.norm(), torch.float32),
        (lambda wide, narrow: narrow.exp(), torch.float32),
        (lambda wide, narrow: narrow**2, torch.float32),
        (lambda wide, narrow: F.layer_norm(narrow, [4]), torch.float32),
        (lambda wide, narrow: F.mse_loss(narrow, wide), torch.float32),
        (lambda wide, narrow: torch.dot(narrow[0], wide[0]), torch.float32),
        (lambda wide, narrow: torch.dot(narrow[0], narrow[0]), torch.bfloat16),
        (lambda wide, narrow: narrow.relu().mean(), torch.bfloat16),
        (lambda wide, narrow: wide.double() @ wide.double(), torch.float64),
        (lambda wide, narrow: wide.cpu() @ wide.cpu(), torch.float32),
    ],
)
def test_autocast(compute, dtype):
    wide = leaf(4, 4)
    with torch.autocast("cuda", torch.bfloat16):
        assert compute(wide, wide.bfloat16()).dtype == dtype


def test_what_autocast_leaves_alone_or_refuses():
    x = torch.rand(2, 2, device="cuda")
    with torch.autocast("cuda"):
        with torch.autocast("cuda", enabled=False):
            assert (x @ x).dtype == torch.float32
        with pytest.raises(RuntimeError, match="unsafe to autocast"):
            F.binary_cross_entropy(x, x)
    with torch.autocast("cpu"):
        assert (x @ x).dtype == torch.float32 and (x.cpu() @ x.cpu()).dtype == torch.bfloat16


def test_a_function_that_chooses_its_own_precision():
    class Wide(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
        def forward(ctx, x):
            return x @ x

    with torch.autocast("cuda"):
        assert Wide.apply(leaf(2, 2).half()).dtype == torch.float32


def test_custom_operators_go_by_device():
    @torch.library.custom_op("ptxemu_tests::where_am_i", mutates_args=(), device_types="cuda")
    def where_am_i(x: torch.Tensor) -> torch.Tensor:
        assert x.is_cuda
        return x + torch.ones(1, device=x.device, dtype=x.dtype)

    where_am_i.register_autograd(lambda ctx, gradient: gradient * 5)
    where_am_i.register_autocast("cuda", torch.half)
    with pytest.raises(NotImplementedError):
        where_am_i(torch.zeros(1))
    where_am_i.register_kernel("cpu", lambda x: x - 1)
    x = torch.zeros(1, device="cuda", requires_grad=True)
    (y := where_am_i(x)).backward()
    assert (y.is_cuda, y.item(), x.grad.item(), where_am_i(torch.zeros(1)).item()) == (True, 1, 5, -1)
    with torch.autocast("cuda"):
        assert where_am_i(x).dtype == torch.half


def test_an_operator_for_the_host_only():
    host_only = torch.library.custom_op(
        "ptxemu_tests::host_only", mutates_args=(), device_types="cpu", schema="(Tensor x) -> Tensor"
    )(torch.clone)
    with pytest.raises(NotImplementedError):
        host_only(torch.ones(1, device="cuda"))
