"""Where tensors are, and what may be done with them there."""

import copy
import io
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests import extras

extras.require("triton")

import numpy as np
import torch
import torch.nn.functional as F

pytestmark = pytest.mark.usefixtures("gpu")
CUDA = torch.device("cuda", 0)
MIXED = "same device|two devices|different"


def on_gpu(*shape, **options):
    return torch.ones(*shape, device="cuda", **options)


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.zeros(2, device=0),
        lambda: torch.tensor([1, 2], device="cuda:0"),
        lambda: torch.as_tensor(np.ones(2), device=CUDA),
        lambda: torch.asarray([1.0], device="cuda"),
        lambda: torch.empty(0, device="cuda"),
        lambda: torch.ones(2).to(0),
        lambda: torch.ones(2).cuda(0, True),
        lambda: torch.ones(2).to("cuda", torch.half, non_blocking=True),
        lambda: torch.ones(2).to(on_gpu(1)),
        lambda: torch.ones(2).type_as(on_gpu(1)),
        lambda: torch.ones(2).type("torch.cuda.HalfTensor"),
        lambda: torch.ones(2).type(torch.cuda.IntTensor),
        lambda: torch.ones(2).new_zeros(3, device="cuda"),
        lambda: torch.zeros_like(torch.ones(2), device="cuda"),
        lambda: on_gpu(2).new_tensor([1]),
        lambda: on_gpu(2).new([1, 2]),
        lambda: on_gpu(2).new(3),
        lambda: on_gpu(2, 2).T[0].data,
        lambda: on_gpu(2).to(torch.half).contiguous(),
        lambda: on_gpu(4).unflatten(0, (2, 2)).split(1)[1],
        lambda: on_gpu(4).sort().indices,
        lambda: on_gpu(4)[torch.tensor([1, 2])],
        lambda: on_gpu(4)[[1, 2]] * torch.tensor(2.0),
        lambda: 2 - on_gpu(2) ** 2,
        lambda: torch.where(on_gpu(()) > 0, 1.0, 0.0),
        lambda: F.one_hot(on_gpu(2, dtype=torch.long), 3),
        lambda: F.scaled_dot_product_attention(*[on_gpu(1, 1, 4, 8)] * 3, is_causal=True),
        lambda: torch.linalg.inv(torch.eye(2, device="cuda")),
        lambda: torch.nn.Parameter(on_gpu(2)),
        lambda: torch.nn.Linear(2, 2, device="cuda").weight,
        lambda: torch.nn.Linear(2, 2).to(0).bias,
        lambda: torch.nn.BatchNorm1d(2).to(on_gpu(1)).running_mean,
        lambda: torch.nn.Linear(2, 2, device="meta").to_empty(device="cuda").bias,
        lambda: copy.deepcopy(on_gpu(2)),
        lambda: pickle.loads(pickle.dumps(on_gpu(2))),
        lambda: torch.vmap(lambda row: row + torch.ones(2, device=row.device))(on_gpu(3, 2)),
        lambda: torch.func.grad(lambda x: x.sum())(on_gpu(2)),
        lambda: on_gpu(2, 2).to_sparse().coalesce().indices(),
        lambda: torch.eye(2).to_sparse().cuda().to_dense(),
        lambda: torch.mm(on_gpu(2, 2).half(), on_gpu(2, 2).half(), out_dtype=torch.float32),
        lambda: torch.from_dlpack(on_gpu(2)),
        lambda: torch.lerp(on_gpu(2), on_gpu(2), torch.tensor(0.5)),
        lambda: torch.distributions.Normal(on_gpu(2), 1.0).sample(),
    ],
)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_what_is_on_the_gpu(make, mode):
    with mode():
        tensor = make()
    assert (tensor.device, tensor.is_cuda, tensor.is_cpu, tensor.get_device()) == (CUDA, True, False, 0)


@pytest.mark.parametrize(
    "make",
    [
        lambda: on_gpu(2).cpu(),
        lambda: on_gpu(2).to("cpu", torch.int32),
        lambda: on_gpu(2).to(torch.ones(1)),
        lambda: on_gpu(2).type(torch.FloatTensor),
        lambda: on_gpu(2).new_ones(2, device="cpu"),
        lambda: torch.empty_like(on_gpu(2), device="cpu"),
        lambda: torch.arange(on_gpu((), dtype=torch.int32)),
        lambda: torch.ones(3)[: on_gpu((), dtype=torch.int32)] + 1,
        lambda: torch.tensor([on_gpu(()), on_gpu(())]),
        lambda: torch.zeros(2).copy_(on_gpu(2)),
        lambda: torch.zeros(2).fill_(on_gpu(())),
        lambda: torch.zeros(2).view_as(on_gpu(2)),
        lambda: torch.nn.Linear(2, 2).cuda().cpu().weight,
        lambda: torch.nn.utils.rnn.pack_padded_sequence(on_gpu(2, 2), torch.tensor([2, 1])).batch_sizes,
    ],
)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_what_is_on_the_host(make, mode):
    with mode():
        tensor = make()
    assert (tensor.device, tensor.is_cuda, tensor.is_cpu, tensor.get_device()) == (torch.device("cpu"), False, True, -1)


@pytest.mark.parametrize(
    ("action", "error", "words"),
    [
        (lambda: on_gpu(2) + torch.ones(2), RuntimeError, MIXED),
        (lambda: on_gpu(()) * torch.ones(2), RuntimeError, MIXED),
        (lambda: torch.tensor(0.0).add_(on_gpu(())), RuntimeError, MIXED),
        (lambda: torch.stack([on_gpu(()), torch.ones(())]), RuntimeError, MIXED),
        (lambda: torch.clamp(on_gpu(2), torch.tensor(0.5)), RuntimeError, MIXED),
        (lambda: on_gpu(2).__setitem__(torch.tensor([True, True]), torch.ones(2)), RuntimeError, MIXED),
        (lambda: F.layer_norm(on_gpu(2, 4).bfloat16(), [4], on_gpu(4)), RuntimeError, "expected scalar type"),
        (lambda: torch.cat([on_gpu(2), torch.ones(2)]), RuntimeError, MIXED),
        (lambda: torch.nn.Linear(2, 2)(on_gpu(2, 2)), RuntimeError, MIXED),
        (lambda: F.embedding(torch.tensor([0]), on_gpu(2, 2)), RuntimeError, MIXED),
        (lambda: F.cross_entropy(on_gpu(1, 2), torch.tensor([0])), RuntimeError, MIXED),
        (lambda: on_gpu(2).masked_fill(torch.tensor([True, False]), 0), RuntimeError, MIXED),
        (lambda: torch.equal(on_gpu(2), torch.ones(2)), RuntimeError, MIXED),
        (lambda: torch.add(on_gpu(2), 1, out=torch.ones(2)), RuntimeError, MIXED),
        (lambda: torch.ones(2)[on_gpu(1, dtype=torch.long)], RuntimeError, "indices should be"),
        (lambda: torch.testing.assert_close(on_gpu(2), torch.ones(2)), AssertionError, "device"),
        (lambda: on_gpu(2).numpy(), TypeError, "can't convert cuda:0"),
        (lambda: np.asarray(on_gpu(2)), TypeError, "can't convert cuda:0"),
        (lambda: on_gpu(2).pin_memory(), RuntimeError, "can be pinned"),
        (lambda: on_gpu(2, 2).long() @ on_gpu(2, 2).long(), NotImplementedError, "_cuda"),
        (lambda: torch.ones(2, device="cuda:7"), RuntimeError, "invalid device ordinal"),
        (lambda: torch.cuda.set_device(7), RuntimeError, "invalid device ordinal"),
        (lambda: torch.rand(2, device="cuda", generator=torch.Generator()), RuntimeError, "generator"),
        (lambda: torch.rand(2, generator=torch.Generator("cuda")), RuntimeError, "generator"),
        (lambda: setattr(on_gpu(2), "grad", torch.ones(2)), RuntimeError, "device"),
    ],
)
def test_what_is_refused(action, error, words):
    with pytest.raises(error, match=words):
        action()


def test_a_move_copies_and_nothing_else_does():
    host = torch.zeros(2)
    moved = host.cuda()
    moved += 1
    back = moved.cpu()
    back += 1
    assert (host.tolist(), moved.tolist(), back.tolist()) == ([0, 0], [1, 1], [2, 2])
    assert all(each is moved for each in (moved.cuda(), moved.to("cuda"), torch.as_tensor(moved, device=CUDA)))
    assert host.cpu() is host and moved.numpy(force=True).tolist() == [1, 1]
    host[:1], moved[1:] = moved[:1], host[1:]
    assert host.tolist() == moved.tolist() == [1, 0]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        (torch.float32, torch.int32, [2, -2, 2**31 - 1, -(2**31), 0]),
        (torch.float64, torch.int32, [2, -2, 2**31 - 1, -(2**31), -(2**31)]),
        (torch.bfloat16, torch.int64, [2, -2, 2**63 - 1, -(2**63), -(2**63)]),
        (torch.float32, torch.int8, [2, -2, -1, 0, 0]),
        (torch.float32, torch.uint8, [2, 254, 255, 0, 0]),
        (torch.float32, torch.uint32, [2, 0, 2**32 - 1, 0, 0]),
    ],
)
def test_floats_that_do_not_fit_an_integer(source, target, expected, mode):
    """The answers are those of the `cvt.rzi` that nvcc makes of PyTorch's casts, cut to the type."""
    with mode():
        x = torch.tensor([2.5, -2.5, 1e30, -1e30, torch.nan], dtype=source, device="cuda")
        assert x.to(target).tolist() == torch.empty(2, 5, dtype=target, device="cuda").copy_(x)[1].tolist() == expected


def test_how_they_describe_themselves():
    x = torch.arange(2.0, device="cuda")
    assert repr(x) == "tensor([0., 1.], device='cuda:0')"
    assert x.type() == "torch.cuda.FloatTensor"
    assert x.untyped_storage().device == CUDA and not x.untyped_storage().cpu().is_cuda
    assert x[1:].data_ptr() == x.untyped_storage().data_ptr() + 4


def test_the_default_device():
    with torch.device("cuda"):
        assert torch.ones(2).is_cuda and torch.tensor([1]).is_cuda and torch.nn.Linear(2, 2).weight.is_cuda
        assert torch.ones(2, device="cpu").is_cpu and torch.from_numpy(np.ones(2)).is_cpu
    torch.set_default_device("cuda")
    try:
        (weight := torch.randn(2, requires_grad=True)).sum().backward()
        assert torch.get_default_device() == CUDA and weight.grad.is_cuda
    finally:
        torch.set_default_device(None)
    assert torch.ones(2).is_cpu


def test_pinned_memory():
    plain = torch.ones(2)
    assert not plain.is_pinned() and plain.pin_memory()[1:].is_pinned() and torch.empty(2, pin_memory=True).is_pinned()
    assert not plain.pin_memory().clone().is_pinned()
    loader = torch.utils.data.DataLoader(torch.ones(4, 2), batch_size=2, pin_memory=True)
    assert [batch.is_pinned() for batch in loader] == [True, True]


@pytest.mark.parametrize("is_zip", [True, False])
def test_saving_and_loading(is_zip):
    def loaded(**options):
        file.seek(0)
        return torch.load(file, **options)

    whole = torch.arange(4.0, device="cuda")
    torch.save([whole, whole[2:], torch.ones(1)], file := io.BytesIO(), _use_new_zipfile_serialization=is_zip)
    assert [each.is_cuda for each in loaded()] == [True, True, False]
    assert [each.is_cuda for each in loaded(map_location="cpu")] == [False] * 3
    assert [each.is_cuda for each in loaded(map_location=CUDA)] == [True] * 3
    assert [each.is_cuda for each in loaded(map_location=lambda storage, _: storage.cuda())] == [True] * 3
    again, view, _ = loaded()
    view += 1
    assert again.tolist() == [0, 1, 3, 4]


def test_threads():
    with ThreadPoolExecutor(2) as pool:
        assert all(each.is_cuda for each in pool.map(lambda n: on_gpu(n) + 1, range(1, 9)))
    made = []
    (thread := threading.Thread(target=lambda: made.append(torch.ones(1).cuda()))).start()
    thread.join()
    assert made[0].device == CUDA


def test_subclasses():
    class Tagged(torch.Tensor):
        pass

    class Boxed(torch.Tensor):
        def __new__(cls, inner):
            box = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype, device=inner.device)
            box.inner = inner
            return box

        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            return Boxed(func(*(getattr(each, "inner", each) for each in args), **kwargs))

    tagged, boxed = torch.ones(2).as_subclass(Tagged).cuda() + 1, Boxed(on_gpu(2)) * 2
    assert type(tagged) is Tagged and tagged.is_cuda
    assert boxed.device == boxed.inner.device == CUDA and boxed.inner.tolist() == [2, 2]
