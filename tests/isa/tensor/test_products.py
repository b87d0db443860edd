import numpy as np
import pytest

import ptxemu
from ptxemu.isa.tensor.layouts import Layout
from ptxemu.isa.tensor.products import every_product, product_named
from tests.isa.tensor import model
from tests.isa.tensor.forms import Form


def test_every_layout_is_the_models_and_can_be_undone():
    for product in (each for each in every_product() if each.n in (8, 16, 32, 256)):
        factor = f"u{product.factor_bits}" if product.atype.name in model.NARROW else product.atype.name
        types = product.dtype.name, factor, factor, product.ctype.name
        form = Form(product.opcode.removesuffix(".sp"), product.m, product.n, product.k, *types, "", product.is_sparse)
        assert product_named(product.name) == product
        for name, layout in product.fragments.items():
            matrix = np.arange(np.prod(layout.shape)).reshape(layout.shape)
            assert (layout.collect(layout.distribute(matrix), layout.copies - 1) == matrix).all()
            if name in "ABCD":
                assert np.array_equal((layout.rows, layout.columns), model.positions(form, name.lower())), product.name


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("mma.m16n8k16.f16", "mma.m16n8k16.f32.f16.f16.f32"),
        ("mma.m16n8k16.f16.f16", "mma.m16n8k16.f16.f16.f16.f16"),
        ("mma.sync.aligned.m8n8k4.col.row.f32.f16.f16.f16", "mma.m8n8k4.col.row.f32.f16.f16.f16"),
        ("mma.sp::ordered_metadata.sync.aligned.m16n8k64.row.col.s32.s8.u8.s32", "mma.sp.m16n8k64.s32.s8.u8.s32"),
        ("wmma.mma.sync.aligned.row.col.m32n8k16.f16.f32", "wmma.m32n8k16.f16.f16.f16.f32"),
        ("wmma.load.c.sync.aligned.row.m16n16k16.s32", "wmma.m16n16k16.s32.s8.s8.s32"),
        ("wgmma.mma_async.sync.aligned.m64n128k32.f16.e4m3.e5m2 {%r0}", "wgmma.m64n128k32.f16.e4m3.e5m2.f16"),
    ],
)
def test_names(written, name):
    assert product_named(written).name == name


@pytest.mark.parametrize("written", ["", "mma", "mma.m16n16k16.f16", "mma.m16n8k16.f32", "add.f32"])
def test_unknown_names(written):
    with pytest.raises(ptxemu.LaunchError, match="no Tensor Core instruction"):
        product_named(written)


def test_a_layout_that_misses_an_element_is_refused():
    with pytest.raises(ValueError, match="every element"):
        Layout(32, np.array([[0], [0], [1], [1]]), np.array([[0], [1], [1], [1]]))
