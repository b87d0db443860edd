import numpy as np
import pytest

import ptxemu
from tests.kernels import UNWRITTEN, fault_of, kernel, per_thread

FIBONACCI = """.func (.param .u32 result) fibonacci(.param .u32 argument) {
    .reg .u32 n, a, b; .reg .pred p; .local .u32 saved;
    ld.param.u32 n, [argument]; setp.lt.u32 p, n, 2; @p bra end;
    sub.u32 n, n, 1; call (a), fibonacci, (n); st.local.u32 [saved], a;
    sub.u32 n, n, 1; call (b), fibonacci, (n); ld.local.u32 a, [saved]; add.u32 n, a, b;
    end: st.param.u32 [result], n; }"""


def test_recursion_to_a_different_depth_in_each_lane():
    assert per_thread("call (%r0), fibonacci, (%t);", 10, before=FIBONACCI) == [0, 1, 1, 2, 3, 5, 8, 13, 21, 34]


def test_a_result_can_be_discarded():
    assert per_thread("mov.u32 %r0, 7; call (_), fibonacci, (5);", 1, before=FIBONACCI) == [7]


def test_a_missing_function_of_the_device_runtime_is_refused_in_the_kernels_that_use_it():
    declaration = ".extern .func __cudaCDP2Memcpy3DAsync();"
    assert per_thread("mov.u32 %r0, 7;", 1, before=declaration) == [7]
    with pytest.raises(ptxemu.UnsupportedError, match="device runtime"):
        per_thread("call __cudaCDP2Memcpy3DAsync;", before=declaration)


def test_a_struct_is_passed_by_value():
    function = """.func (.param .align 4 .b8 r[8]) swap(.param .align 4 .b8 pair[8]) { .reg .u32 a, b;
        ld.param.u32 a, [pair]; ld.param.u32 b, [pair+4]; st.param.u32 [r], b; st.param.u32 [r+4], a; }"""
    body = """.param .align 4 .b8 given[8], taken[8]; st.param.u32 [given], %t; st.param.u32 [given+4], 50;
        call (taken), swap, (given); ld.param.u32 %r0, [taken]; ld.param.u32 %r1, [taken+4]; sub.u32 %r0, %r0, %r1;"""
    assert per_thread(body, 3, before=function) == [50, 49, 48]


def test_alloca_is_out_of_the_way_of_calls_and_is_given_back():
    body = """add.u32 %r1, %t, 4;
        again: stacksave.u32 %r2; alloca.u32 %r3, 1000; alloca.u32 %r4, %r1; st.local.u32 [%r4], %t;
        call (%r5), fibonacci, (3); ld.local.u32 %r6, [%r4]; mad.lo.u32 %r0, %r5, %r6, %r0; stackrestore.u32 %r2;
        add.u32 %r7, %r7, 1; setp.lt.u32 %p0, %r7, 100; @%p0 bra again;"""
    assert per_thread(body, before=FIBONACCI, zeroed="%r0 %r7") == [200 * t for t in range(32)]


def test_endless_recursion_overflows_the_stack():
    fault = fault_of(per_thread, "\ncall forever;", before=".func forever() { call forever; }")
    assert (fault.kind, fault.line) == ("stack-overflow", 1)
    assert "called from line 1 in forever" in str(fault) and "more calls" in str(fault)


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("alloca.u64 %d0, -8;", "stack-overflow"),
        ("alloca.u32 %r0, 1000000;", "stack-overflow"),
        ("alloca.u32 %r0, 8; mov.u32 %r0, 0x7ffffff0; stackrestore.u32 %r0;", "invalid-operand"),
        ("none: .callprototype _ (); call %out, none;", "invalid-call"),
        ("none: .callprototype _ (); call %d0, none;", "invalid-call"),
        ("none: .callprototype _ (); mov.u64 %d0, k; call %d0, none;", "invalid-call"),
    ],
)
def test_mistakes(body, kind):
    assert fault_of(per_thread, body).kind == kind


def test_a_result_that_is_never_written_holds_nothing_from_an_earlier_launch():
    maybe = """.func (.param .b32 result) maybe(.reg .b32 value) {
        .local .b8 bulk[1024]; .reg .pred writes;
        setp.ne.u32 writes, value, 0; @writes st.param.b32 [result], value; }"""
    body = "cvt.u32.u64 %r1, %value; call (%r0), maybe, (%r1); st.global.u32 [%out], %r0;"
    launch, out = kernel(body, "out value", before=maybe), np.zeros(1, np.uint32)
    for value in (7, 0):
        launch(1, 1, [out, value])
        assert out[0] == (value or UNWRITTEN)


def test_recursion_that_a_gpus_stack_cannot_hold_is_a_fault_if_the_host_has_had_its_say(new_device):
    down = """.func down(.reg .u32 n) { .reg .pred p; .local .b8 room[256];
        st.volatile.local.u8 [room + 255], 1; sub.u32 n, n, 1; setp.ne.u32 p, n, 0; @p call down, (n); }"""
    launch = kernel("cvt.u32.u64 %r0, %depth; call down, (%r0);", "depth", before=down, version=9.1)
    assert launch(1, 1, [2]).warnings == []
    assert "would overflow a thread's stack of 1024 bytes" in launch(1, 1, [20]).warnings[0]
    new_device.stack_is_settled = True
    fault = fault_of(launch, 1, 1, [20])
    assert (fault.kind, fault.line) == ("stack-overflow", 2)
    new_device.stack_bytes = 8192
    assert launch(1, 1, [20]).warnings == []
