import pytest

from tests.observers.sanitizer.verdicts import finding, verdict, verdicts

KEEP = "\nst.global.u32 [%mine], %r0;"
CAUGHT = ("uninitialized", 1, 2), None
LOW_HALF = "mov.u16 %h0, 1; mov.b32 %r1, {%h0, %h9};"
MMA = "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"


@pytest.mark.parametrize(
    ("use", "message"),
    [
        ("st.global.u32 [%mine], %r0;", "stored to global memory"),
        ("red.global.add.u32 [%out], %r0;", "stored to global memory"),
        ("mad.wide.u32 %d0, %r0, 4, %out; ld.global.u32 %r1, [%d0];", "an address depends"),
        ("setp.eq.u32 %p0, %r0, 0; @%p0 bra L; L:", "a branch depends"),
        ("setp.eq.u32 %p0, %r0, 0; @%p0 st.global.u32 [%mine], 1;", "whether this runs depends"),
        ("bar.sync %r0;", "what `bar` does depends"),
    ],
)
def test_it_is_reported_where_it_matters(use, message):
    body = f"? add.u32 %r0, %r9, 1;\n{use}"
    assert verdicts(body, "", "mov.u32 %r9, 0;") == CAUGHT
    fault = finding(body.replace("?", ""))
    assert message in fault.message
    assert "it comes from `%r9`, which was never written, read on line 1" in str(fault)


# %r9 and %h9 are never written.
@pytest.mark.parametrize(
    ("body", "bug", "mend"),
    [
        ("setp.lt.u32 %p0, %t, ?; @%p0 mov.u32 %r9, 1; mov.u32 %r0, %r9;", "63", "64"),
        ("setp.lt.u32 %p0, %t, ?; selp.u32 %r0, %t, %r9, %p0;", "63", "64"),
        (f"{LOW_HALF} and.b32 %r0, %r1, ?;", "0x1ffff", "0xffff"),
        ("mov.u16 %h0, 1; mov.b32 %r1, {%h9, %h0}; shr.u32 %r0, %r1, ?;", "15", "16"),
        ("shl.b32 %r1, %r9, 8; add.u32 %r1, %r1, %t; and.b32 %r0, %r1, ?;", "0x10000", "0xff"),
        ("or.b32 %r0, %r9, ?;", "-2", "-1"),
        ("xor.b32 %r0, %r9, ?;", "%r8", "%r9"),
        ("mov.u32 %r1, ?; mul.lo.u32 %r0, %r9, %r1;", "2", "0"),
        ("setp.eq.u32 %p0, %r9, 0; mov.u32 %r0, 0; ? mov.u32 %r0, 1;", "@%p0", ""),
        (f"{LOW_HALF} add.f16x2 %r1, %r1, %r1; prmt.b32 %r0, %r1, 0, ?;", "0x4432", "0x4410"),
        ("and.b32 %r1, %t, 31; mul.lo.u32 %r1, %r1, %r9; shfl.sync.idx.b32 %r0, %r1, ?, 31, -1;", "1", "0"),
    ],
)
def test_only_the_bits_that_depend_on_it_are_undefined(body, bug, mend):
    assert verdicts(body + KEEP, bug, mend) == CAUGHT


def test_a_shuffle_from_a_lane_that_takes_no_part():
    body = "shfl.sync.idx.b32 %r0, %t, ?, 31, 0xffff;" + KEEP
    assert verdicts(body, "16", "15", 16) == CAUGHT


def test_zero_times_an_undefined_float_could_be_nan():
    assert verdict("mul.f32 %r0, %f9, 0.0;" + KEEP) == CAUGHT[0]


@pytest.mark.parametrize(
    ("body", "bug", "mend"),
    [
        ("st.shared.u32 [%own], %t; ld.shared.u32 %r0, [%own+?];", "1024", "0"),
        ("st.shared.u8 [%own], %t; ld.shared.u32 %r1, [%own]; and.b32 %r0, %r1, ?;", "0x100", "0xff"),
        (".local .align 8 .b8 v[8]; st.local.u32 [v], %t; ld.local.v2.u32 {?}, [v];", "%r1, %r0", "%r0, %r1"),
        (".local .align 8 .b8 v[8]; st.local.v2.u32 [v], {5, %r9}; ld.local.u32 %r0, [v+?];", "4", "0"),
        ("? atom.shared.add.u32 %r1, [%own], 1; ld.shared.u32 %r0, [%own];", "", "st.shared.u32 [%own], 0;"),
        ("atom.shared.?.b32 %r1, [%own], 1; ld.shared.u32 %r0, [%own];", "or", "exch"),
        ("st.shared.u32 [%own], 0; atom.shared.add.u32 %r1, [%own], ?; ld.shared.u32 %r0, [%own];", "%r9", "%t"),
        ("alloca.u64 %d0, 8; ? ld.local.u32 %r0, [%d0];", "", "st.local.u32 [%d0], 1;"),
    ],
)
def test_through_memory(body, bug, mend):
    assert verdicts(body + KEEP, bug, mend) == CAUGHT


def test_an_origin_survives_memory_and_names_a_variable():
    fault = finding(f"add.u32 %r1, %r9, 1;\nst.shared.u32 [%own], %r1;\nld.shared.u32 %r0, [%own];{KEEP}")
    assert (fault.line, fault.other_line) == (4, 1)
    assert "a part of `tile` that was never written" in str(finding("ld.shared.u32 %r0, [%own];" + KEEP))


def test_a_write_that_is_only_late_is_a_race():
    body = "st.shared.u32 [%own], %t;\nld.shared.u32 %r0, [%own+?];"
    body += "setp.lt.u32 %p0, %t, 32; @%p0 red.global.add.u32 [%out], %r0;"
    assert verdicts(body, "128", "256") == (("race", 1, 2), ("uninitialized", 2))


def test_a_fault_that_garbage_causes_comes_second():
    fault = finding("ld.shared.u32 %r0, [%own]; cvt.u64.u32 %d0, %r0;\nld.global.u32 %r1, [%d0];")
    assert [each.kind for each in (fault, *fault.others)] == ["uninitialized", "out-of-bounds"]


def test_each_block_starts_with_undefined_shared_memory():
    body = "setp.le.u32 %p0, %b, ?; @%p0 st.shared.u32 [%own], 1; ld.shared.u32 %r0, [%own];"
    assert verdicts(body + "\nred.global.add.u32 [%out], %r0;", "0", "1", 32, 2) == CAUGHT


def test_through_calls():
    second = ".func (.param .b32 r) second(.param .align 4 .b8 pair[8]) { .reg .b32 x; ld.param.b32 x, [pair+4];"
    second += "st.param.b32 [r], x; }"
    body = ".param .align 4 .b8 pair[8]; .param .b32 r; st.param.b32 [pair+?], %t; call (r), second, (pair);"
    assert verdicts(body + "ld.param.b32 %r0, [r];" + KEEP, "0", "4", before=second) == CAUGHT


def test_each_call_starts_with_undefined_registers():
    maybe = ".func (.reg .b32 r) maybe(.reg .b32 x) { .reg .pred p; setp.ne.u32 p, x, 0; @p mov.b32 r, x; }"
    body = "mov.u32 %r1, 1; call (%r0), maybe, (%r1); mov.u32 %r1, ?; call (%r0), maybe, (%r1);" + KEEP
    assert verdicts(body, "0", "1", before=maybe) == CAUGHT


def test_the_heap():
    malloc = ".extern .func (.param .b64 address) malloc(.param .b64 size);"
    body = "mov.u64 %d1, 8; call (%d0), malloc, (%d1); st.u32 [%d0], %t; ld.v2.u32 {?}, [%d0];" + KEEP
    assert verdicts(body, "%r1, %r0", "%r0, %r1", before=malloc) == CAUGHT


def test_an_mma_spoils_only_the_rows_that_it_must():
    # The second register of A holds rows 8 to 15, as do the last two of D.
    body = (
        f"mov.f32 %f0, 0.0; {MMA} {{%r1, %r2, %r3, %r4}}, {{%t, %r9}}, {{%t}}, {{%f0, %f0, %f0, %f0}}; mov.b32 %r0, ?;"
    )
    assert verdicts(body + KEEP, "%r3", "%r2", 32) == CAUGHT


def test_an_accumulator_that_was_never_zeroed():
    body = f"mov.f32 %f0, 0.0; {MMA} {{%r0, %r1, %r2, %r3}}, {{%t, %t}}, {{%t}}, {{?, %f0, %f0, %f0}};" + KEEP
    assert verdicts(body, "%f9", "%f0", 32) == CAUGHT


def test_ldmatrix_takes_undefined_rows_to_their_own_registers():
    body = "st.shared.u32 [%own], %t; bar.warp.sync -1; mad.lo.u32 %r1, %t, 16, %s;"
    body += "ldmatrix.sync.aligned.m8n8.x2.shared.b16 {?}, [%r1];"
    assert verdicts(body + KEEP, "%r2, %r0", "%r0, %r2", 32) == CAUGHT


def test_an_undefined_vote_at_a_barrier():
    body = "setp.lt.u32 %p0, %t, ?; @%p0 mov.u32 %r1, 1; setp.eq.u32 %p1, %r1, 1;\nbar.red.popc.u32 %r0, 0, %p1;"
    assert verdicts(body, "32", "64") == (("uninitialized", 1, 2), None)


def test_only_the_lanes_that_give_an_ldmatrix_a_row_need_a_defined_address():
    body = """mad.lo.u32 %r2, %t, 16, %s; st.shared.v4.u32 [%r2], {0, 0, 0, 0}; bar.sync 0; setp.lt.u32 %p0, %t, ?;
        @%p0 mov.u32 %r1, %r2; ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r0, %r3}, [%r1];"""
    assert verdicts(body + KEEP, "15", "16", 32) == (("uninitialized", 2), None)


def test_a_guard_that_was_never_set_is_named():
    assert "`%p3`, which was never written" in str(finding("@%p3 st.global.u32 [%mine], 1;"))
