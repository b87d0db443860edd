import numpy as np
import pytest

from ptxemu.isa.tensor.layouts import Layout
from ptxemu.isa.tensor.products import every_product
from tests.isa.tensor import model
from tests.isa.tensor.forms import Form


def test_every_layout_is_the_models_and_can_be_undone():
    for product in (each for each in every_product() if each.n in (8, 16, 32, 256)):
        factor = f"u{product.factor_bits}" if product.atype.name in model.NARROW else product.atype.name
        types = product.dtype.name, factor, factor, product.ctype.name
        form = Form(product.opcode.removesuffix(".sp"), product.m, product.n, product.k, *types, "", product.is_sparse)
        for name, layout in product.fragments.items():
            matrix = np.arange(np.prod(layout.shape)).reshape(layout.shape)
            assert (layout.collect(layout.distribute(matrix), layout.copies - 1) == matrix).all()
            if name in "ABCD":
                assert np.array_equal((layout.rows, layout.columns), model.positions(form, name.lower())), product.name


def test_a_layout_that_misses_an_element_is_refused():
    with pytest.raises(ValueError, match="every element"):
        Layout(32, np.array([[0], [0], [1], [1]]), np.array([[0], [1], [1], [1]]))
