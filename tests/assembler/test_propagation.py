import numpy as np
import pytest

from ptxemu import evaluate

# The special function unit's reciprocal of 495 is not the nearest f32.
NEAREST = np.float32(1) / np.float32(495)


@pytest.mark.parametrize(
    "code",
    [
        "div.full.f32 d, a, 495.0;",
        "mov.b32 b, 0f43F78000; div.full.f32 d, a, b;",
        "mov.f32 c, 495.0; mov.f32 b, c; div.full.f32 d, a, b;",
    ],
)
def test_a_constant_divisor_is_known(code):
    assert evaluate(code, a=1) == NEAREST


@pytest.mark.parametrize(
    "code",
    [
        "mul.f32 b, a, 495.0;",
        "mul.f32 c, a, 495.0; mov.f32 b, c;",
        "setp.gt.f32 p, a, 0.0; @p mov.f32 b, 495.0;",
        "mov.f32 b, 495.0; setp.lt.f32 p, a, 0.0; @p mov.f32 b, a;",
    ],
)
def test_a_divisor_that_may_vary_goes_through_the_unit(code):
    quotient = evaluate(f"{code} div.full.f32 d, a, b;", a=1)
    assert quotient == evaluate("rcp.approx.f32 d, a;", a=495) != NEAREST
