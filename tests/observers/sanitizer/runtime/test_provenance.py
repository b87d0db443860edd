import pytest

from tests.observers.sanitizer.verdicts import finding, verdict, verdicts

LOOP = """mov.u32 %r1, first; mov.u32 %r2, ?; L: st.{}.u32 [%r1], 1; add.u32 %r1, %r1, 4;
    sub.u32 %r2, %r2, 1; setp.ne.u32 %p0, %r2, 0; @%p0 bra L;"""
OVERRUN = ("out-of-bounds", 1), None


def two(space):
    return f".{space} .align 4 .b8 first[16], second[16]; st.{space}.u32 [first], 0; st.{space}.u32 [second], 0;"


@pytest.mark.parametrize("space", ["shared", "local"])
@pytest.mark.parametrize(
    ("body", "bug", "mend"),
    [
        ("st.{}.u32 [first+?], 1;", "16", "12"),
        ("mov.u32 %r1, second; mad.lo.u32 %r1, %t, 4, %r1; sub.u32 %r1, %r1, ?; st.{}.u32 [%r1], 1;", "4", "0"),
        ("cvta.{}.u64 %d0, first; st.u32 [%d0+?], 1;", "16", "12"),
        (LOOP, "5", "4"),
    ],
)
def test_an_overrun_into_a_neighbour(space, body, bug, mend):
    assert verdicts(two(space) + body.format(space), bug, mend, 1) == OVERRUN


@pytest.mark.parametrize(
    "pointer",
    [
        "selp.u32 %r1, %r1, %r2, %p0;",
        "@!%p0 mov.u32 %r1, %r2;",
        "@%p0 bra L; mov.u32 %r1, %r2; L:",
        "sub.u32 %r3, %r2, %r1; add.u32 %r1, %r1, %r3;",
    ],
)
def test_a_pointer_may_be_to_either_variable(pointer):
    start = "mov.u32 %r1, first; mov.u32 %r2, second; setp.ne.u32 %p0, %t, 0;"
    assert verdict(f"{two('shared')} {start} {pointer} st.shared.u32 [%r1], 1;", 1) is None


def test_a_functions_variables_are_in_its_own_frame():
    function = f".func f() {{ {two('local')} st.local.u32 [first+?], 1; }}"
    body = ".local .b8 v[64]; st.local.u8 [v], 0; call f;"
    assert tuple(verdict(body, before=function.replace("?", offset)) for offset in ("16", "12")) == OVERRUN


def test_the_report_names_the_variable():
    fault = finding("st.shared.u32 [%own+1800], 1;")
    assert fault.lanes == (30, 31)
    assert "lane 30 is at offset 2048 of `tile` (2048 bytes), reaching 4 bytes past its end" in fault.notes


FUNCTIONS = """
.func put(.param .b64 p) { .reg .b64 x; ld.param.b64 x, [p]; st.u32 [x+12], 1; }
.func relay(.reg .b64 p) { .local .b8 own[32]; st.local.u8 [own], 0; call put, (p); }
.func (.reg .b64 q) next(.reg .b64 p) { add.u64 q, p, 4; }
"""


@pytest.mark.parametrize("space", ["shared", "local"])
@pytest.mark.parametrize(
    ("call", "line"),
    [
        ("{ .param .b64 a; st.param.b64 [a], %d1; call put, (a); }", 2),
        ("call relay, (%d1);", 2),
        ("call (%d2), next, (%d1); st.u32 [%d2+8], 1;", 5),
    ],
)
def test_a_pointer_is_followed_through_calls(space, call, line):
    body = f"{two(space)} cvta.{space}.u64 %d0, second; call relay, (%d0);"
    body += f"cvta.{space}.u64 %d1, first; add.u64 %d1, %d1, ?; {call}"
    assert verdicts(body, "4", "0", 1, before=FUNCTIONS) == (("out-of-bounds", line), None)


def test_a_function_may_change_its_parameter_through_its_address():
    function = """.func f(.param .b64 p, .reg .b64 q) { .reg .b64 x; mov.u64 x, p; st.local.u64 [x], q;
        ld.param.b64 x, [p]; st.u32 [x], 1; }"""
    body = f"{two('shared')} cvta.shared.u64 %d0, first; cvta.shared.u64 %d1, second; call f, (%d0, %d1);"
    assert verdict(body, 1, before=function) is None
