import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ptxemu
from ptxemu.isa.tensor.products import FAMILIES
from tests.isa.tensor import model
from tests.isa.tensor.forms import adversarial, as_bits, forms, fragments, run, small_integers
from tests.kernels import kernel, kernel_text

DENSE = forms(
    "mma",
    """
    m8n8k4 m16n8k8 m16n8k16 f32.f16.f16.f32
    m8n8k4 m16n8k16 f16.f16.f16.f16
    m8n8k4 f32.f16.f16.f16.col.row
    m16n8k8 m16n8k16 f32.bf16.bf16.f32
    m16n8k4 m16n8k8 f32.tf32.tf32.f32
    m16n8k32 f32.e4m3.e5m2.f32
    m16n8k16 f16.e5m2.e4m3.f16
    m8n8k4 m16n8k8 m16n8k16 f64.f64.f64.f64
    m16n8k4 f64.f64.f64.f64.rz
    m8n8k16 m16n8k16 s32.s8.u8.s32
    m16n8k32 s32.u8.s8.s32.satfinite
    m8n8k32 m16n8k32 s32.u4.s4.s32.satfinite
    m16n8k64 s32.s4.u4.s32
    m8n8k128 m16n8k128 s32.b1.b1.s32.xor.popc
    m16n8k256 s32.b1.b1.s32.and.popc
    """,
)
SPARSE = forms(
    "mma.sp",
    """
    m16n8k16 f16.f16.f16.f16
    m16n8k32 f32.f16.f16.f32
    m16n8k16 m16n8k32 f32.bf16.bf16.f32
    m16n8k8 m16n8k16 f32.tf32.tf32.f32
    m16n8k64 f32.e5m2.e4m3.f32
    m16n8k32 m16n8k64 s32.s8.u8.s32.satfinite
    m16n8k64 m16n8k128 s32.u4.s4.s32
    """,
)
WMMA = forms(
    "wmma",
    """
    m16n16k16 m32n8k16 f32.f16.f16.f32
    m8n32k16 f16.f16.f16.f16.col.row
    m16n16k16 f16.f16.f16.f32
    m16n16k16 m32n8k16 m8n32k16 f32.bf16.bf16.f32
    m16n16k8 f32.tf32.tf32.f32
    m8n8k4 f64.f64.f64.f64
    m16n16k16 m32n8k16 m8n32k16 s32.s8.s8.s32
    m8n8k32 s32.u4.u4.s32
    m8n8k128 s32.b1.b1.s32.xor.popc
    """,
)
OTHER_CHIPS = [
    *(("v100", form) for form in forms("mma", "m8n8k4 f16.f16.f16.f16")),
    *(("v100", form) for form in forms("wmma", "m16n16k16 f32.f16.f16.f32")),
    *(("a100", form) for form in forms("mma", "m16n8k16 f16.f16.f16.f16\nm16n8k8 f32.tf32.tf32.f32")),
    *(("ada", form) for form in forms("mma", "m16n8k32 f32.e4m3.e5m2.f32")),
    *(("b200", form) for form in forms("mma", "m16n8k16 f32.bf16.bf16.f32")),
]


def test_these_tests_have_every_shape_for_every_kind_of_factor():
    tested = {
        (form.opcode + ".sp" * form.sparse, f"m{form.m}n{form.n}k{form.k}", form.atype)
        for form in DENSE + SPARSE + WMMA
    }
    for family in (each for each in FAMILIES if not each.opcode.startswith("wgmma") and not each.kind):
        for shape in family.shapes.split():
            assert any((family.opcode, shape, type) in tested for type in family.factors.split()), family


@pytest.mark.parametrize("form", [each for each in DENSE + WMMA if "xor" not in each.option], ids=str)
@settings(max_examples=2)
@given(data=st.data())
def test_small_integers_are_exact(form, data):
    a, b, c = numbers = data.draw(small_integers(form))
    product = (a.reshape(-1, form.m, form.k) @ b.reshape(-1, form.k, form.n)).reshape(c.shape)
    expected = fragments(form, "d", model.encode(product + c, form.dtype))
    np.testing.assert_array_equal(run(form, *as_bits(form, numbers)), expected)


@pytest.mark.parametrize(("chip", "form"), [("h100", form) for form in DENSE + WMMA] + OTHER_CHIPS, ids=str)
def test_bits_equal_the_model(chip, form):
    @settings(max_examples=3 if form.dtype in ("f64", "s32") else 10)
    @given(adversarial(form))
    def check(matrices):
        expected = fragments(form, "d", model.multiply(form, *matrices, chip))
        np.testing.assert_array_equal(run(form, *matrices, chip), expected)

    check()


@pytest.mark.parametrize("form", SPARSE, ids=str)
@settings(max_examples=5)
@given(data=st.data(), seed=st.integers(0, 2**32))
def test_sparse_bits_equal_the_model(form, data, seed):
    bits = model.BITS[form.atype]
    last_selector = (1024 if bits >= 16 else 512) // (form.k * bits) - 1
    kept, metadata = model.sparsity(form, last_selector, np.random.default_rng(seed))
    numbers = data.draw(small_integers(form))
    for matrices in as_bits(form, numbers), data.draw(adversarial(form)):
        expected = fragments(form, "d", model.multiply(form, *matrices, kept=kept))
        np.testing.assert_array_equal(run(form, *matrices, metadata=metadata, selector=last_selector), expected)


def dot(a, b, c, factor="f16", chip="h100"):
    [form] = forms("mma", f"m16n8k16 f32.{factor}.{factor}.f32")
    matrices = [np.zeros(shape) for shape in form.shapes]
    matrices[0][0, : len(a)], matrices[1][: len(b), 0], matrices[2][0, 0] = a, b, c
    return run(form, *as_bits(form, matrices), chip).view(np.uint32)[0, 0]


@pytest.mark.parametrize(
    ("a", "b", "c", "factor", "expected"),
    [
        pytest.param([2**-12] * 4, [2**-13] * 4, 1, "f16", 1 + 2**-23, id="two extra bits are kept"),
        pytest.param([2**-13] * 16, [2**-13] * 16, 1, "f16", 1, id="a third is not"),
        pytest.param([2**-12] * 3, [2**-13] * 3, 1, "f16", 1, id="the sum is truncated"),
        pytest.param([1.5, 2**-12], [1.5, 2**-13], -2.25, "f16", 0, id="C counts with its own exponent"),
        pytest.param([1.5, 1.5, 2**-12], [1.5, -1.5, 2**-13], 0, "f16", 2**-25, id="products are not normalised"),
        pytest.param([2**-24, 2**-24], [2**15, 2**-1], 0, "f16", 2**-9, id="a subnormal counts as 2^-14"),
        pytest.param([-0.0], [1], -0.0, "f16", 0, id="zero is positive"),
        pytest.param([2 - 2**-10] * 16, [2 - 2**-10] * 16, 1.5, "f16", 65.4375 + 2**-16, id="the sum needs 33 bits"),
        pytest.param([2.0**100, 2.0**100], [2.0**100, -(2.0**100)], 0, "bf16", 0, id="products never overflow"),
        pytest.param([2.0**64], [2.0**64], 0, "bf16", np.inf, id="but the sum does"),
        pytest.param([2.0**-70], [2.0**-79], 0, "bf16", 2.0**-149, id="subnormal results are kept"),
        pytest.param([np.inf, 1], [1, 1], -3, "f16", np.inf, id="infinity wins"),
    ],
)
def test_each_rule(a, b, c, factor, expected):
    assert dot(a, b, c, factor) == np.float32(expected).view(np.uint32)


@pytest.mark.parametrize(("a", "b"), [([np.inf], [0]), ([np.inf, np.inf], [1, -1]), ([np.nan], [0])])
def test_nan_is_canonical(a, b):
    assert dot(a, b, 0) == 0x7FFFFFFF


MMA = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%f0, %f1, %f2, %f3}, {%r0, %r0, %r0, %r0}, {%r0, %r0}, "


def test_c_may_be_constants_and_lanes_may_come_by_two_paths():
    body = f"""setp.lt.u32 %p0, %t, 7; mov.b32 %r0, 0x3C003C00; @%p0 bra LATE;
        BACK: {MMA} {{1.0, 2.0, 3.0, 4.0}};
        mad.wide.u32 %d0, %t, 16, %out; st.v4.f32 [%d0], {{%f0, %f1, %f2, %f3}}; ret;
        LATE: bra BACK;"""
    out = np.zeros((32, 4), np.float32)
    kernel(body)(1, 32, [out])
    assert (out == [17, 18, 19, 20]).all()


@pytest.mark.parametrize(("before", "threads"), [("@%p0", 32), ("@!%p0 exit;", 32), ("", 16)])
def test_part_of_a_warp_is_a_fault(before, threads):
    with pytest.raises(ptxemu.KernelFault) as caught:
        kernel(f"setp.lt.u32 %p0, %t, 16; {before} {MMA} {{1.0, 2.0, 3.0, 4.0}};")(1, threads, [None])
    assert (caught.value.kind, list(caught.value.lanes)) == ("divergence", list(range(16)))


FOUR, TWO = "{%r0, %r1, %r2, %r3}", "{%r0, %r1}"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (f"mma.sync.aligned.m16n8k16.col.row.f32.f16.f16.f32 {FOUR}, {FOUR}, {TWO}, {FOUR}", "only `.row.col`"),
        (f"mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f16 {FOUR}, {FOUR}, {TWO}, {TWO}", "one type"),
        (f"mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {FOUR}, {TWO}, {TWO}, {FOUR}", "a list of 4"),
        (f"mma.sp.sync.aligned.m16n8k32.row.col.f32.f16.f16.f32 {FOUR}, {FOUR}, {FOUR}, {FOUR}, %r0, 2", "0 or 1"),
        (f"mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {FOUR}, {FOUR}, {TWO}, {FOUR}", "sm_89"),
        (f"wmma.mma.sync.aligned.row.col.m8n8k32.s32.s4.u4.s32 {TWO}, {{%r0}}, {{%r0}}, {TWO}", "one type"),
    ],
)
def test_invalid_forms(text, complaint):
    with pytest.raises(ptxemu.AssemblyError, match=complaint):
        ptxemu.assemble(kernel_text(text + ";", target="sm_80"))
