import numpy as np
import pytest

from ptxemu import evaluate
from tools.special_functions.check import RECORDED, SAMPLE_STEPS, digest, digest_kernel

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("form", RECORDED)
def test_samples_have_the_digests_of_an_h100(form):
    kernel, recorded = digest_kernel(form), {name: RECORDED[form].get(name) for name in SAMPLE_STEPS}
    for name, expected in recorded.items():
        if expected:
            assert digest(kernel, inputs=1 << 16, step=SAMPLE_STEPS[name]) == expected, name


def literal(number):
    return f"0f{int(np.float32(number).view(np.uint32)):08x}"


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("rcp", np.reciprocal),
        ("sqrt", np.sqrt),
        ("rsqrt", lambda x: x**-0.5),
        ("ex2", np.exp2),
        ("lg2", np.log2),
        ("sin", np.sin),
        ("cos", np.cos),
    ],
)
def test_a_function_of_a_constant_is_correctly_rounded(name, function):
    numbers = np.random.default_rng(1).uniform(0.1, 20, 24).astype(np.float32)
    code = " ".join(f"{name}.approx.f32 d{index}, {literal(number)};" for index, number in enumerate(numbers))
    expected = function(numbers.astype(np.float64)).astype(np.float32)
    assert np.array_equal(list(evaluate(code).values()), expected)
    assert not np.array_equal(evaluate(f"{name}.approx.f32 d, a;", a=numbers), expected)


@pytest.mark.parametrize(
    ("code", "bits"),
    [
        ("rcp.approx.f32 d, 0f7F000001;", 0x00400000),
        ("rcp.approx.ftz.f32 d, 0f7F000001;", 0),
        ("sqrt.approx.f32 d, 0f00000003;", 0x1A9CC471),
        ("ex2.approx.f32 d, 0fC3020001;", 0x0007FFFA),
        ("lg2.approx.f32 d, 0f00000003;", 0xC3136A40),
        ("sin.approx.f32 d, 0f80000003;", 0x80000000),
        ("sin.approx.f32 d, 0f7F000001;", 0x3F0ADDDD),
        ("div.full.f32 d, 0f40A00000, 0f43F78000;", 0x3C257EB6),
    ],
)
def test_extreme_constants_fold_as_in_the_machine_code_of_ptxas(code, bits):
    assert evaluate(code).view(np.uint32) == bits
