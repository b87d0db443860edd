import pytest

from tests.observers.sanitizer.verdicts import finding, verdict, verdicts

KEEP = "\nst.global.u32 [%mine], %r0;"
CAUGHT = ("uninitialized", 1, 2), None


@pytest.mark.parametrize("opcode", ["div.s32", "rem.u32"])
def test_a_division_by_zero(opcode):
    body = f"add.u32 %r0, %t, ?; {opcode} %r0, 7, %r0;" + KEEP
    assert verdicts(body, "0", "1") == CAUGHT
    fault = finding(body.replace("?", "0"))
    assert list(fault.lanes) == [0] and "unspecified value" in fault.message and "division by zero" in str(fault)


def test_a_quotient_by_zero_may_be_dropped():
    assert verdict("div.u32 %r1, 7, %t; setp.eq.u32 %p0, %t, 0; selp.b32 %r0, 0, %r1, %p0;" + KEEP) is None
    assert verdict("mov.u32 %r0, 0; setp.ne.u32 %p0, %t, 0; @%p0 div.u32 %r0, 7, %t;" + KEEP) is None


def test_a_search_from_too_high_a_base():
    assert verdict("fns.b32 %r0, 5, %t, 1;" + KEEP, 32) is None
    assert verdict("fns.b32 %r0, 5, %t, 1;" + KEEP, 33) == CAUGHT[0]


def test_a_shuffle_from_a_lane_of_another_member_mask():
    body = "setp.lt.u32 %p0, %t, 16; selp.b32 %r1, 0xffff, 0xffff0000, %p0; shfl.sync.bfly.b32 %r0, %t, ?, 31, %r1;"
    assert verdicts(body + KEEP, "16", "8", 32) == CAUGHT


def test_a_function_that_sets_no_result():
    maybe = ".func (.param .b32 r) maybe(.param .b32 x) { .reg .pred p; .reg .b32 y; ld.param.b32 y, [x];"
    maybe += "setp.eq.u32 p, y, 0; @p ret; st.param.b32 [r], y; }"
    call = "{{ .param .b32 x; .param .b32 r; st.param.b32 [x], {}; call (r), maybe, (x); ld.param.b32 %r0, [r]; }}"
    body = call.format(1) + call.format("?") + KEEP
    assert verdicts(body, "0", "2", before=maybe) == CAUGHT
    assert "did not set its result" in str(finding(body.replace("?", "0"), before=maybe))


def sparse(variant, shape, factors, sums="f32"):
    """%r1 is the metadata."""
    d = "{%r10, %r11, %r12, %r13}" if sums == "f32" else "{%r10, %r11}"
    c = "{%t, %t, %t, %t}" if sums == "f32" else "{%t, %t}"
    types = f"{sums}.{factors}.{factors}.{sums}"
    return f"mma.{variant}.sync.aligned.{shape}.row.col.{types} {d}, {{%t, %t}}, {{%t, %t}}, {c}, %r1, 0;"


@pytest.mark.parametrize(
    ("product", "bug", "mend"),
    [
        (sparse("sp", "m16n8k16", "f16"), "0x44444454", "0x44444414"),
        (sparse("sp::ordered_metadata", "m16n8k16", "f16"), "0x44444414", "0x444444d4"),
        (sparse("sp", "m16n8k8", "tf32"), "0x44444484", "0x444444e4"),
    ],
)
def test_invalid_sparse_metadata(product, bug, mend):
    assert verdicts(f"mov.b32 %r1, ?; {product} mov.b32 %r0, %r10;" + KEEP, bug, mend, 32) == CAUGHT


@pytest.mark.parametrize(("sums", "spoilt", "sound"), [("f32", "%r12", "%r11"), ("f16", "%r11", "%r10")])
def test_invalid_metadata_spoils_only_its_row(sums, spoilt, sound):
    """The high half of lane 4's is for row 9. That of lane 1 is not selected."""
    body = "setp.eq.u32 %p0, %t, 4; selp.b32 %r1, 0x4444, 0x44444444, %p0; setp.eq.u32 %p0, %t, 1; @%p0 mov.b32 %r1, 0;"
    body += sparse("sp", "m16n8k16", "f16", sums) + "mov.b32 %r0, ?;" + KEEP
    assert verdicts(body, spoilt, sound, 32) == CAUGHT
    assert list(finding(body.replace("?", spoilt), 32).lanes) == [4, 5, 6, 7]


def test_invalid_metadata_of_a_wgmma():
    body = """mad.lo.u32 %r2, %t, 16, %s; st.shared.v4.u32 [%r2], {0, 0, 0, 0}; fence.proxy.async; bar.sync 0;
        shr.u32 %r1, %s, 4; cvt.u64.u32 %d0, %r1; or.b64 %d0, %d0, 0x1000080000; mov.b32 %r1, ?;
        wgmma.fence.sync.aligned; wgmma.mma_async.sp.sync.aligned.m64n8k32.f16.f16.f16 {%r0, %r9}, {%t, %t, %t, %t},
        %d0, %r1, 0, 0, 1, 1, 0; wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"""
    assert verdicts(body.replace("\n", " ") + KEEP, "0", "0x44444444", 128) == CAUGHT


def test_printf_of_an_undefined_value():
    before = ".extern .func (.param .b32 r) vprintf(.param .b64 f, .param .b64 v);"
    before += f".global .b8 text[6] = {{{', '.join(map(str, b'%d %f'))}, 0}};"
    body = """.local .align 8 .b8 values[16]; st.local.u32 [values], ?; st.local.f64 [values+8], 1.0;
        cvta.global.u64 %d0, text; cvta.local.u64 %d1, values; call (%r1), vprintf, (%d0, %d1);"""
    assert verdicts(body, "%r9", "%t", 1, before=before) == CAUGHT


@pytest.mark.parametrize(
    ("switch", "expected"), [("%r2", None), ("%p1", None), ("%r3", "uninitialized"), ("!%p1", "uninitialized")]
)
def test_a_copy_that_reads_nothing_may_have_any_source(switch, expected):
    body = f"""mov.u32 %r2, %b; add.u32 %r3, %b, 4; setp.eq.u32 %p1, %b, 0;
        div.u32 %r1, %t, %b; and.b32 %r1, %r1, 4; mad.wide.u32 %mine, %r1, 1, %data;
        cp.async.ca.shared.global [%own], [%mine], 4, {switch}; cp.async.wait_all;"""
    fault = finding(body)
    assert (fault and fault.kind) == expected
