"""In Gluon, the sanitizer reports what the user wrote, and is silent about what the compiler did."""

import pytest

import ptxemu
from tests import extras

extras.require("triton")
pytest.importorskip("triton", minversion="3.9")

import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor


@gluon.jit
def total(rows, out, WAITS: gl.constexpr):
    layout: gl.constexpr = gl.BlockedLayout([1, 1], [1, 32], [4, 1], [1, 0])
    tile = gl.allocate_shared_memory(rows.dtype, rows.block_shape, rows.layout)
    barrier = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(barrier, count=1)
    mbarrier.expect(barrier, rows.block_type.nbytes)
    tma.async_load(rows, [0, 0], barrier, tile)
    if WAITS:
        mbarrier.wait(barrier, phase=0)
        mbarrier.invalidate(barrier)
    gl.store(out, gl.sum(gl.sum(tile.load(layout), 0), 0))


def test_a_missing_wait_is_a_fault_and_the_compilers_repeated_stores_are_not_mentioned():
    rows = TensorDescriptor.from_tensor(torch.ones(16, 32), [16, 32], gl.NVMMASharedLayout(128, 32, rank=2))
    with ptxemu.triton.enable(sanitize=True) as emulation:
        total[(1,)](rows, out := torch.zeros(1), True)
        assert (out.item(), emulation.results[-1].warnings) == (512, [])
        with pytest.raises(ptxemu.KernelFault, match="async-hazard"):
            total[(1,)](rows, out, False)
