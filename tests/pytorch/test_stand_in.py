"""What the stand-in finds that a GPU hides, what it refuses, and that it leaves no trace."""

import contextlib
import gc
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import ptxemu
from tests import extras
from tests.commands import write

extras.require("triton")

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from ptxemu.pytorch import autocast, internals, streams
from ptxemu.triton import internals as tritons


@pytest.fixture
def emulation():
    with ptxemu.triton.enable(cuda=True) as emulation:
        yield emulation


@triton.jit
def add_one(x, y, n):
    at = tl.arange(0, 128)
    tl.store(y + at, tl.load(x + at, at < n) + 1, at < n)


@pytest.mark.parametrize(
    ("library", "path"), [(each, path) for each in (internals, tritons) for path in each.PRIVATE.paths]
)
def test_no_private_name_has_moved(library, path):
    library.PRIVATE.find(path)  # Its error names what is missing.


def test_a_name_that_has_moved_is_named(monkeypatch):
    monkeypatch.delattr(torch, "_TorchCompileInductorWrapper")
    with pytest.raises(ptxemu.LaunchError, match=r"torch\._TorchCompileInductorWrapper.*PyTorch 2"):
        ptxemu.triton.enable(cuda=True)
    assert not torch.cuda.is_available()


def test_autocasts_rules_name_real_operators():
    changed = {each[6:].partition(".")[0] for each in internals.operators_with_key("AutocastCUDA")}
    assert changed > {*autocast.NARROW, *autocast.WIDEST}


def test_a_release_that_was_not_tried(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "3.0.0")
    with pytest.warns(UserWarning, match="3.0.0 has not been tried"), ptxemu.triton.enable(cuda=True):
        pass


def test_the_block_undoes_everything():
    def state():
        owners = torch, torch.cuda, torch.cuda.memory, torch.accelerator, torch.Tensor, torch.UntypedStorage
        classes = threading.Thread, triton.JITFunction, triton.runtime.Autotuner
        return [{name: id(value) for name, value in vars(each).items()} for each in (*owners, *classes)]

    with ptxemu.triton.enable(cuda=True):
        pass
    before = state()
    with ThreadPoolExecutor(1) as pool:
        with ptxemu.triton.enable(cuda=True):
            x = pool.submit(torch.ones, 4, device="cuda").result()
            add_one[(1,)](x, x, 4)
            ptxemu.triton.enable(cuda=True, chip="a100")
            assert torch.cuda.get_device_capability() == (8, 0)
        with pytest.raises((AssertionError, RuntimeError)):
            pool.submit(torch.ones, 4, device="cuda").result()
    assert state() == before and not add_one.device_caches
    assert not (
        torch.cuda.is_available() or x.is_cuda or internals.has_function_modes() or internals.has_dispatch_modes()
    )


@pytest.mark.parametrize(
    "name",
    ["CUDAGraph", "graph", "make_graphed_callables", "memory_snapshot", "MemPool", "ExternalStream", "utilization"],
)
def test_what_is_not_stood_in_for_is_refused_by_name(emulation, name):
    with pytest.raises(ptxemu.UnsupportedError, match=f"torch.cuda.{name}"):
        getattr(torch.cuda, name)()


def test_kernels_take_only_what_a_gpu_can_reach(emulation):
    y = torch.zeros(4, device="cuda")
    add_one[(1,)](torch.ones(4, pin_memory=True), y, 4)
    assert y.tolist() == [2] * 4
    with pytest.raises(ValueError, match="`x` cannot be accessed"):
        add_one[(1,)](torch.ones(4), y, 4)


@triton.jit
def load_tile(descriptor, base):
    tl.make_tensor_descriptor(base, [16], [1], [16]).store([0], descriptor.load([0]))


def test_descriptors_need_the_gpus_memory_and_an_allocator(emulation):
    x, y = torch.ones(16, device="cuda"), torch.zeros(16, device="cuda")
    with pytest.raises(ValueError, match="`descriptor` cannot be accessed"):
        load_tile[(1,)](TensorDescriptor.from_tensor(x.cpu(), [16]), y)
    with pytest.raises(RuntimeError, match="allocator"):
        load_tile[(1,)](TensorDescriptor.from_tensor(x, [16]), y)

    def with_allocator():
        triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device="cuda"))
        load_tile[(1,)](TensorDescriptor.from_tensor(x, [16]), y)

    with ThreadPoolExecutor(1) as pool:  # The allocator is its thread's, and so does not outlive the test.
        pool.submit(with_allocator).result()
    assert torch.equal(x, y)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.int8])
def test_empty_memory_is_unwritten_until_something_writes_it(emulation, dtype):
    x, y = torch.empty(99, dtype=dtype, device="cuda"), torch.zeros(99, dtype=dtype, device="cuda")
    add_one[(1,)](y, x, 40)
    x[40:80] = 5
    add_one[(1,)](x, y, 80)
    assert y[:80].tolist() == [2] * 40 + [6] * 40
    with pytest.raises(ptxemu.KernelFault, match="never written") as caught:
        add_one[(1,)](x, y, 81)
    assert caught.value.kind == "uninitialized"
    add_one[(1,)](x.resize_(128).zero_(), x, 128)


def test_what_a_kernel_missed_is_not_a_number(emulation):
    x = torch.zeros(8, device="cuda")
    assert all(each.isnan().all() for each in (torch.empty_like(x), x.new_empty(3), torch.empty(3, device=0).half()))


def doubled_on(stream, x, by):
    with torch.cuda.stream(stream):
        if by == "operator":
            return x * 2
        add_one[(1,)](x, y := torch.empty_like(x), x.numel())
        return y


@pytest.mark.parametrize("by", ["operator", "kernel"])
def test_streams_that_do_not_wait_race(emulation, by):
    default, x = torch.cuda.current_stream(), torch.ones(8, device="cuda")
    y, side = doubled_on(default, x, by), torch.cuda.Stream()
    with pytest.raises(ptxemu.KernelFault, match="on the default stream may still be writing"):
        doubled_on(side, y, by)
    side.wait_stream(default)
    z = doubled_on(side, y, by)
    with pytest.raises(ptxemu.KernelFault, match="may still be reading"):
        y.zero_()
    with pytest.raises(ptxemu.KernelFault, match="may still be writing"):
        z.cpu()
    side.synchronize()
    assert z.sum() > y.zero_().sum()


def test_streams_may_share_a_tensor_but_not_its_bytes(emulation):
    x = torch.zeros(2, 64, device="cuda")
    assert x.sum().item() == 0  # It waits for the default stream.
    for part, stream in enumerate(torch.cuda.Stream() for _ in range(2)):
        with stream:
            x[:, part::2] += 1
    torch.cuda.synchronize()
    for row, stream in zip(x, [torch.cuda.Stream(), torch.cuda.Stream()], strict=True):
        with stream:
            add_one[(1,)](row, row, 64)
    torch.cuda.synchronize()
    assert (x == 2).all()


@pytest.mark.parametrize("method", ["sum", "tolist", "numpy"])
def test_a_copy_that_does_not_block_must_be_awaited(emulation, method):
    copy = torch.ones(1, device="cuda").to("cpu", non_blocking=True)
    with pytest.raises(ptxemu.KernelFault, match=f"`{method}` on the host reads"):
        getattr(copy, method)()
    torch.cuda.synchronize()
    assert getattr(copy, method)() in (1, [1])


def test_the_host_waits_only_for_the_current_stream(emulation):
    with torch.cuda.Stream():
        x = torch.ones(8, device="cuda")
    with pytest.raises(ptxemu.KernelFault, match="`tolist` on the host reads"):
        x.tolist()


def test_the_first_of_many_slices_is_not_forgotten(emulation):
    x = torch.empty(100, device="cuda")
    for at in range(100):
        x[at].zero_()
    with torch.cuda.Stream(), pytest.raises(ptxemu.KernelFault, match="may still be writing"):
        x[:1].sum()


def test_a_launch_from_before_the_second_stream_has_written_what_it_changed(emulation):
    x, y = torch.zeros(2, 8, device="cuda")
    torch.cuda.synchronize()
    gc.collect()  # Faults hold the streams of earlier tests.
    assert not streams.has_side_streams()
    add_one[(1,)](x, y, 8)
    with torch.cuda.Stream():
        x.sum()
        with pytest.raises(ptxemu.KernelFault, match="`add_one` on the default stream may still be writing"):
            y.sum()


@triton.jit
def count(x):
    tl.atomic_add(x, 1)


def test_atomics_race_with_plain_accesses_alone(emulation):
    x, (first, second) = torch.zeros(1, device="cuda"), (torch.cuda.Stream() for _ in range(2))
    with first, pytest.raises(ptxemu.KernelFault, match="`zeros` on the default stream may still be writing"):
        count[(1,)](x)
    torch.cuda.synchronize()
    for stream in first, second:
        with stream:
            count[(1,)](x)


@pytest.mark.parametrize("remedy", [None, "record_stream", "wait_stream", "synchronize"])
def test_memory_that_is_freed_while_another_stream_reads_it(emulation, remedy):
    default, loader = torch.cuda.current_stream(), torch.cuda.Stream()

    def load():
        with loader:
            batch = torch.ones(8, pin_memory=True).cuda(non_blocking=True)
        default.wait_stream(loader)
        if remedy == "record_stream":
            batch.record_stream(default)
        return batch

    load().sum()
    if remedy == "wait_stream":
        loader.wait_stream(default)
    elif remedy == "synchronize":
        default.synchronize()
    with contextlib.nullcontext() if remedy else pytest.raises(ptxemu.KernelFault, match="freed one that `sum`"):
        load()


def test_a_backward_pass_needs_no_record_stream(emulation):
    weight, side = torch.ones(8, device="cuda", requires_grad=True), torch.cuda.Stream()
    torch.cuda.synchronize()
    for _ in range(2):
        with side:
            loss = weight.exp().sin().sum()
        torch.cuda.current_stream().wait_stream(side)
        (gradient,) = torch.autograd.grad(loss, weight)
    assert gradient.is_cuda


CHILD = """
import importlib.util, os, sys
assert "ptxemu" not in sys.modules and importlib.util.find_spec("torch")
import triton.language, torch.nn
assert torch.cuda.get_device_capability() == (8, 0) and sys.is_customized
x = torch.ones(1, device="cuda")
if os.fork():
    os.wait()
else:
    x + 1
"""


def test_a_child_has_the_gpu_unless_it_is_forked(scratch, monkeypatch):
    write("sitecustomize.py", "import sys; sys.is_customized = True")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(scratch), str(Path(ptxemu.__file__).parents[1])]))
    before = os.environ["PYTHONPATH"]
    with ptxemu.triton.enable(cuda=True, chip="a100", sanitize=ptxemu.Checks(kinds=["race"])):
        child = subprocess.run([sys.executable, "-c", CHILD], capture_output=True, text=True, check=False)
    assert not child.returncode and "Cannot re-initialize CUDA in forked subprocess" in child.stderr, child.stderr
    assert os.environ["PYTHONPATH"] == before and "PTXEMU_CUDA" not in os.environ


def test_without_the_sanitizer_nothing_is_looked_for():
    with ptxemu.triton.enable(cuda=True, sanitize=False):
        y = doubled_on(torch.cuda.Stream(), torch.empty(8, device="cuda"), "kernel")
        assert y.isnan().all()
