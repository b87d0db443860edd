"""The check `nan`, and `why` of a NaN or an infinity."""

import numpy as np
import pytest

import ptxemu
from ptxemu.observers.why import nan_cases
from tests.commands import command, write
from tests.isa.tensor import test_wgmma
from tests.kernels import fault_of, kernel, kernel_text
from tests.observers.why.asking import inputs_in, why

NAN = ptxemu.Checks(kinds=["nan"])
START = ".shared .align 16 .b8 tile[256]; ld.global.v4.f32 {%f0, %f1, %f2, %f3}, [%x];\n"
MAKE = "div.rn.f32 %f4, %f0, %f0;\n"


def arguments(dtype=np.float32):
    """%f0 is 0, %f1 is 1, %f2 is infinite and %f3 is the NaN that a GPU makes."""
    return [np.array([0, 0x3F800000, 0x7F800000, 0x7FFFFFFF], np.uint32).view(np.float32), np.zeros(64, dtype)]


@pytest.mark.parametrize(
    ("body", "dtype"),
    [
        (MAKE + "st.global.f32 [%out], %f4;", np.float32),
        (MAKE + "add.f32 %f4, %f4, %f1; neg.f32 %f4, %f4; mov.b32 %r0, %f4; st.v2.b32 [%out], {%t, %r0};", np.uint8),
        (
            MAKE + "cvt.rn.f16x2.f32 %r0, %f1, %f4; st.shared.b32 [tile], %r0;"
            "ld.shared.b16 %h0, [tile]; st.b16 [%out], %h0;",
            np.float16,
        ),
        (MAKE + "mov.b32 %r0, %f4; shr.u32 %r0, %r0, 16; st.global.u16 [%out], %r0;", np.uint16),
        (MAKE + "cvt.f64.f32 %d0, %f4; st.global.b64 [%out], %d0;", np.float64),
        (MAKE + "cvt.rn.satfinite.e4m3x2.f32 %h0, %f1, %f4; st.global.b16 [%out], %h0;", np.uint8),
        (MAKE + "red.global.add.f32 [%out], %f4; st.global.f32 [%out], %f0;", np.float32),
        (
            MAKE + "st.shared.f32 [tile], %f4; cp.async.bulk.global.shared::cta.bulk_group [%out], [tile], 16;",
            np.float32,
        ),
        ("cvt.rn.f16x2.f32 %r0, %f3, %f2; sub.f16x2 %r0, %r0, %r0;\nst.global.b32 [%out], %r0;", np.float16),
        ("st.f32 [%out], %f2; neg.f32 %f2, %f2; red.global.add.f32 [%out], %f2;", np.float32),
        ("selp.f32 %f4, 0f7FFFFFFF, %f1, 1;\nst.global.f32 [%out], %f4;", np.float32),
    ],
)
def test_it_faults_where_the_nan_is_made(body, dtype):
    k = kernel(START + body, "x out")
    fault = fault_of(k, 1, 1, arguments(dtype), sanitize=NAN)
    assert (fault.kind, fault.line, fault.lanes) == ("nan", 2, (0,))
    assert fault.other_line == START.count("\n") + body.count("\n") + 1


@pytest.mark.parametrize(
    "body",
    [
        "max.f32 %f4, %f4, %f1; st.global.f32 [%out], %f4;",
        "setp.nan.f32 %p0, %f4, %f4; selp.f32 %f4, %f3, %f4, %p0; st.global.f32 [%out], %f4;",
        "st.shared.f32 [tile], %f4; st.shared.f32 [tile+4], %f3; ld.shared.b32 %r0, [tile+4]; st.b32 [%out], %r0;",
        "mul.f32 %f3, %f3, %f1; st.global.f32 [%out], %f3;",
        "st.shared.f32 [tile], %f4; sub.u32 %r0, %t, 1; st.shared.b32 [tile], %r0;"
        "ld.shared.b32 %r0, [tile]; st.b32 [%out], %r0;",
        "cvta.shared.u64 %d0, tile; st.f32 [%d0], %f4;",
        "max.f32 %f4, %f4, 0f3F807FFF; cvt.rn.f16.f32 %h0, %f4; st.shared.f32 [tile], %f4; st.shared.b16 [tile+4], %h0;"
        "ld.shared.b32 %r0, [tile]; st.b32 [%out], %r0;",
        "ld.shared.f32 %f5, [tile]; add.f32 %f5, %f5, %f1; st.global.f32 [%out], %f5;",
    ],
)
def test_one_that_is_dropped_or_came_in_is_no_fault(body):
    assert not kernel(START + MAKE + body, "x out")(2, 1, arguments(np.uint8), sanitize=NAN).warnings


def test_a_product_that_is_in_flight_makes_one():
    body = (
        test_wgmma.ONES
        + "mov.b32 %r0, 0x7C00FC00;\n"
        + test_wgmma.add_16()
        + test_wgmma.FINISH
        + "\nst.f32 [%d0], %f0;"
    )
    fault = fault_of(kernel(body, zeroed="%f0 %f1 %f2 %f3"), 1, 128, [np.zeros((128, 4), np.float32)], sanitize=NAN)
    assert fault.kind == "nan" and "wgmma of an infinity" in str(fault)


def test_keeping_going_lists_each_maker_once_and_lines_can_be_ignored():
    k = kernel(START + MAKE + "sub.f32 %f5, %f2, %f2;\nst.global.v2.f32 [%out], {%f4, %f5};", "x out")
    fault = fault_of(k, 3, 64, arguments(), sanitize=ptxemu.Checks(kinds=["nan"], keep_going=True))
    assert [each.line for each in (fault, *fault.others)] == [2, 3] and "div(0.0, 0.0), from x[0]" in str(fault)
    assert fault_of(k, 1, 1, arguments(), sanitize=ptxemu.Checks(kinds=["nan"], ignore_lines=[2])).line == 3


def test_a_launch_with_too_many_to_follow_does_not_pass(monkeypatch):
    monkeypatch.setattr(nan_cases, "_MOST_CASES", 10)
    body = START + MAKE + "max.f32 %f5, %f4, %f1; mul.f32 %f3, %f3, %f5;\nst.global.v2.f32 [%out], {%f3, %f5};"
    with pytest.raises(ptxemu.LaunchError, match=r"(?s)after 10 NaNs.*line 4"):
        kernel(body, "x out")(1, 32, arguments(), sanitize=NAN)
    # What an ignored line makes is never followed.
    kernel(body, "x out")(1, 32, arguments(), sanitize=ptxemu.Checks(kinds=["nan"], ignore_lines=[2]))
    made = kernel(body.replace("%f5};", "%f4};"), "x out")
    assert fault_of(made, 1, 32, arguments(), sanitize=ptxemu.Checks(kinds=["nan"], keep_going=True)).line == 2


def test_it_runs_only_when_named_and_turns_nothing_off(scratch):
    launch = "// ptxemu: --block 64 --arg x=f32:4 --arg out=f32:2\n"
    write("k.ptx", launch + kernel_text(START + MAKE + "st.global.f32 [%out], %f4;", "x out"))
    write("racy.ptx", launch + kernel_text("st.global.u32 [%out], %t;", "x out"))
    command("run k.ptx --block 1 --sanitize")
    command("run k.ptx --check nan --expect-fault nan --capture cap")
    assert "fault[nan]" in command("debug cap", input="continue\n", status=1).stderr
    command("run racy.ptx --check nan")
    command("run racy.ptx --sanitize --check nan --expect-fault race")


def test_why_follows_just_the_odd_value_and_then_its_causes():
    body = """ld.global.v4.f32 {%f0, %f1, %f2, %f3}, [%x];
        ex2.approx.f32 %f4, %f0;
        mul.rn.f32 %f4, %f4, %f1;
        mul.rn.f32 %f4, %f4, %f2;
        add.rn.f32 %f4, %f3, %f4; st.global.f32 [%out], %f4;"""
    text = why(kernel(body, "x out"), "out[0]", [np.array([200, 2, 0, 7], np.float32), np.zeros(1, np.float32)])
    assert "mul(inf, 0.0): the NaN is made here" in text and "ex2(200.0): the infinity is made here" in text
    assert inputs_in(text) == ["x[0]", "x[2]"]
