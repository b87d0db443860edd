import pytest

from ptxemu.base.source import Source
from tests.kernels import kernel_text


def test_only_contractible_instructions_gain_a_rounding():
    pytest.importorskip("cuda.bindings")
    from ptxemu.harness.gpu.modules import without_contraction

    template = (
        "mul{0}.ftz.f32 %f0, %f1, %f2; {{ @%p0 sub{0}.f16 %h0, %h1, %h2; }} add{0}.f64 %d0, %d1, %d2; // add.f32\n"
        "add.rz.f32 %f0, %f1, %f2; add.s32 %r0, %r1, %r2; red.add.f32 [%out], %f0;"
    )
    assert without_contraction(Source("", kernel_text(template.format("")))) == kernel_text(template.format(".rn"))
