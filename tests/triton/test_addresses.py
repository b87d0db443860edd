"""Addresses from `data_ptr()`, in tables and as numbers."""

import contextlib
import ctypes
import gc

import pytest

import ptxemu
from tests import extras

extras.require("triton")

import torch
import triton
import triton.language as tl


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    with ptxemu.triton.enable(cuda=request.param == "cuda", sanitize=True):
        yield request.param


@triton.jit
def double(address):
    x = address.to(tl.int64).to(tl.pointer_type(tl.float32)) + tl.arange(0, 32)
    tl.store(x, 2 * tl.load(x))


@triton.jit
def double_each(table, after):
    address = tl.load(table + tl.program_id(0))
    double(address)
    tl.store(after + tl.program_id(0), address + 128)


def test_a_table_and_what_is_stored_from_it(device):
    first, second = torch.ones(32, device=device), torch.ones(96, device=device)
    addresses = [first.data_ptr(), second[32:].data_ptr(), second.data_ptr() + 256]
    table = torch.tensor(addresses, device=device)
    double_each[(3,)](table, after := torch.zeros_like(table))
    assert first.tolist() == [2] * 32 and second.tolist() == [1] * 32 + [2] * 64
    assert table.tolist() == addresses and after.tolist() == [each + 128 for each in addresses]


def test_a_number(device):
    x = torch.ones(64, device=device)
    double[(1,)](x[32:].data_ptr())
    assert x.tolist() == [1] * 32 + [2] * 32


def test_bounds_and_lifetimes_hold(device):
    x = torch.ones(40, device=device)
    with pytest.raises(ptxemu.KernelFault, match=r"a tensor of shape \(24,\) given by address"):
        double[(1,)](x[16:].data_ptr())
    address = x.data_ptr()
    del x
    gc.collect()  # The fault held it.
    with pytest.raises(ptxemu.KernelFault, match="out of bounds"):
        double[(1,)](address)


def test_no_other_memory_is_within_reach(device):
    taken, other = torch.ones(32, device=device), torch.ones(32).numpy()
    with pytest.raises(ptxemu.KernelFault, match="out of bounds"):
        table = torch.tensor([taken.data_ptr(), other.ctypes.data], device=device)
        double_each[(2,)](table, torch.zeros_like(table))
    assert (other == 1).all()


@triton.jit
def copy_by_distance(x, distance):
    tl.store(x + distance, tl.load(x))


def test_the_distance_between_two_tensors_holds_on_the_gpu_and_faults_on_the_host(device):
    x, y = torch.ones(1, device=device), torch.zeros(1, device=device)
    with pytest.raises(ptxemu.KernelFault, match="out of bounds") if device == "cpu" else contextlib.nullcontext():
        copy_by_distance[(1,)](x, (y.data_ptr() - x.data_ptr()) // 4)
    assert y.item() == (device == "cuda")


def test_the_hosts_addresses_stay_true(device):
    x = torch.full((32,), 3.0)
    assert ctypes.c_float.from_address(x.data_ptr()).value == 3


def test_a_gpu_reaches_the_host_only_where_it_is_pinned():
    with ptxemu.triton.enable(cuda=True):
        plain, pinned = torch.ones(32), torch.ones(32, pin_memory=True)
        double[(1,)](pinned.data_ptr())
        torch.cuda.synchronize()
        assert pinned.tolist() == [2] * 32
        with pytest.raises(ptxemu.KernelFault, match="out of bounds"):
            double[(1,)](plain.data_ptr())
