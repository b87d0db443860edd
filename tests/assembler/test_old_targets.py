import numpy as np
import pytest

import ptxemu

SUBNORMAL = 5


def result_of(body, version, target):
    """The bits of `d`, where `a` is subnormal."""
    text = f""".version {version} .target {target} .entry k(.param .u64 out) {{
        .reg .b64 address, wide; .reg .b32 a, d; .reg .pred p;
        mov.b32 a, {SUBNORMAL}; {body}; ld.param.u64 address, [out]; st.global.b32 [address], d; }}"""
    ptxemu.assemble(text).kernel()(1, 1, [out := np.zeros(1, np.uint32)])
    return out.item()


@pytest.mark.parametrize(
    ("body", "kept", "flushed"),
    [
        ("add.f32 d, a, a", 2 * SUBNORMAL, 0),
        ("mad.f32 d, a, 2.0, a", 3 * SUBNORMAL, 0),
        ("neg.f32 d, a", 1 << 31 | SUBNORMAL, 1 << 31),
        ("setp.gt.f32 p, a, 0.0; selp.b32 d, 1, 0, p", 1, 0),
        ("cvt.rpi.s32.f32 d, a", 1, 0),
        ("cvt.f64.f32 wide, a; cvt.rn.f32.f64 d, wide", SUBNORMAL, 0),
        ("mov.f32 d, a", SUBNORMAL, SUBNORMAL),
        ("slct.f32.s32 d, a, a, 1", SUBNORMAL, SUBNORMAL),
    ],
)
def test_sm_1x_flushes_wherever_ftz_could(body, kept, flushed):
    assert [result_of(body, 2.3, target) for target in ("sm_20", "sm_13")] == [kept, flushed]


def test_ptx_1_4_keeps_subnormals_in_64_bit_conversions():
    assert result_of("cvt.f64.f32 wide, a; cvt.rn.f32.f64 d, wide", 1.4, "sm_13") == SUBNORMAL


def test_mad_may_omit_its_rounding_only_in_old_code():
    assert result_of("mad.f32 d, 2.0, 3.0, 1.0", 9.0, "sm_13") == np.float32(7).view(np.uint32)
    with pytest.raises(ptxemu.AssemblyError, match=r"use the `\.rn` form"):
        result_of("mad.f32 d, 2.0, 3.0, 1.0", 3.2, "sm_20")


@pytest.mark.parametrize(("version", "error"), [(2.3, ptxemu.UnsupportedError), (3.0, ptxemu.AssemblyError)])
def test_a_register_outside_any_function(version, error):
    with pytest.raises(error, match=r"a `\.reg` variable"):
        ptxemu.assemble(f".version {version} .target sm_20 .reg .u32 r; .entry k() {{ mov.u32 r, 1; }}").kernel()(1, 1)


def test_parameters_declared_in_the_body_are_refused():
    with pytest.raises(ptxemu.UnsupportedError, match=r"before version 1\.4"):
        ptxemu.assemble(".version 1.3 .target sm_10 .entry k { .param .u64 out; exit; }")


@pytest.mark.parametrize(("last", "absent"), [(2.3, 2.4), (5.1, 5.2), (6.5, 6.6), (7.8, 7.9), (8.8, 8.9)])
def test_a_version_that_never_was_is_refused_as_by_ptxas(last, absent):
    assert result_of("mov.b32 d, a", last, "sm_20") == SUBNORMAL
    with pytest.raises(ptxemu.AssemblyError, match=f"there is no PTX {absent}"):
        result_of("mov.b32 d, a", absent, "sm_20")
