"""Gluon's descriptors that are more than a tile."""

import pytest

import ptxemu
from tests import extras

extras.require("triton")
pytest.importorskip("triton", minversion="3.9")

import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor, TensorDescriptorIm2Col


@gluon.jit
def unfold(images, out):
    tile = gl.allocate_shared_memory(images.dtype, images.block_shape, images.layout)
    barrier = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(barrier, count=1)
    mbarrier.expect(barrier, images.block_type.nbytes)
    tma.async_load_im2col(images, [0, -1, 0, 0], [0, 1], barrier, tile)
    mbarrier.wait(barrier, phase=0)
    tma.async_store(out, [0, 0], tile)
    tma.store_wait(0)


@pytest.mark.parametrize("chip", ["h100", "rtx5090"])
def test_im2col_with_padding_above_and_a_stride_across(chip):
    images, out = torch.arange(2 * 3 * 5 * 32.0).reshape(2, 3, 5, 32), torch.zeros(16, 32)
    layout = gl.NVMMASharedLayout(128, 32, rank=2)
    source = TensorDescriptorIm2Col(
        images, list(images.shape), list(images.stride()), [16, 32], layout,
        element_strides=[1, 1, 2, 1], pixel_box_lower_corner=[-1, 0], pixel_box_upper_corner=[0, -1],
    )  # fmt: skip
    with ptxemu.triton.enable(chip=chip):
        unfold[(1,)](source, TensorDescriptor.from_tensor(out, [16, 32], layout))
    padded = torch.cat([torch.zeros(2, 1, 5, 32), images], dim=1)
    assert torch.equal(out, padded[:, :, 1::2].reshape(16, 32))
