import pytest

import ptxemu
from ptxemu.fragments.names import catalogue, instruction_named
from ptxemu.isa.tensor.products import every_product


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("mma.m16n8k16.f16.f16", "mma.m16n8k16.f16.f16.f16.f16"),
        ("mma.sync.aligned.m8n8k4.col.row.f32.f16.f16.f16", "mma.m8n8k4.col.row.f32.f16.f16.f16"),
        ("wmma.mma.sync.aligned.row.col.m32n8k16.f16.f32", "wmma.m32n8k16.f16.f16.f16.f32"),
        ("wgmma.mma_async.sync.aligned.m64n128k32.f16.e4m3.e5m2 {%r0}", "wgmma.m64n128k32.f16.e4m3.e5m2.f16"),
        ("MMA 16x8x16 half", "mma.m16n8k16.f32.f16.f16.f32"),
        ("m16n8k16.f16.f32", "mma.m16n8k16.f32.f16.f16.f32"),
        ("mma_m16n8k16_int8", "mma.m16n8k16.s32.s8.s8.s32"),
        ("32x8x16", "wmma.m32n8k16.f32.f16.f16.f32"),
        ("sparse m64n24k64 fp8", "wgmma.sp.m64n24k64.f32.e4m3.e4m3.f32"),
        ("mma.sp::ordered_metadata.sync.aligned.m16n8k8.tf32", "mma.sp.m16n8k8.f32.tf32.tf32.f32"),
        ("  @%p wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 {%r0, %r1}, %a;", "wgmma.m64n8k16.f16.f16.f16.f16"),
        ("wmma.load.c.sync.aligned.row.m8n8k4.shared::cta.f64", "wmma.m8n8k4.f64.f64.f64.f64"),
        ("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [a], {r0, r1};", "stmatrix.m8n8.x2.trans.b16"),
    ],
)
def test_names(written, name):
    assert instruction_named(written).name == name


def test_a_products_own_name_finds_it():
    for product in (each for each in every_product() if each.n <= 32):
        assert instruction_named(product.name).product == product


def test_all_that_is_listed_can_be_named():
    for name, types in catalogue().items():
        assert [instruction_named(f"{name}.{type}").product.atype.name for type in types] == types


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("mma.m16n8k16.bf61", "did you mean `bf16`"),
        ("mma.m16n8k16.tf32", "there are mma.m16n8k16.f16"),
        ("wmma.m16n8k7", "the shapes are wmma.m8n8k4"),
        ("ldmatrix.m16n8.b8", "`m16n8`"),
        ("ldmatrix.m16n16.x4", "there is no"),
        ("ldmatrix.x3", "`x3`"),
        ("add.f32", "`add`"),
        ("", "name an opcode"),
    ],
)
def test_an_unknown_word_is_never_passed_over(written, message):
    with pytest.raises(ptxemu.LaunchError, match=message):
        instruction_named(written)
