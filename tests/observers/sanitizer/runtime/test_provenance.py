import pytest

from tests.observers.sanitizer.order.test_asynchronous import GROUP, PRODUCT, TILE, WAIT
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


@pytest.mark.parametrize(
    "choice",
    [
        "selp.u32 %r1, %r1, %r2, %p0;",
        "@!%p0 mov.u32 %r1, %r2;",
        "@%p0 bra L; mov.u32 %r1, %r2; L:",
        "L: mov.u32 %r3, %r1; mov.u32 %r1, %r2; mov.u32 %r2, %r3; not.pred %p0, %p0; @!%p0 bra L;",
    ],
)
@pytest.mark.parametrize(("chosen", "bug"), [("eq", "16"), ("ne", "-4")])
def test_a_chosen_pointer_keeps_to_its_variable(choice, chosen, bug):
    start = f"mov.u32 %r1, first; mov.u32 %r2, second; setp.{chosen}.u32 %p0, %t, 0;"
    body = f"{two('shared')} {start} {choice} add.u32 %r4, %r1, ?; st.shared.u32 [%r4], 1;"
    assert verdicts(body, bug, "12", 1) == OVERRUN


def test_a_root_that_has_changed_says_nothing():
    body = "setp.eq.u32 %p0, %t, 0; mov.u32 %r1, first; mov.u32 %r2, second; selp.u32 %r3, %r1, %r2, %p0;"
    body += "add.u32 %r4, %r3, 4; selp.u32 %r3, %r2, %r1, %p0; st.shared.u32 [%r4], 1;"
    assert verdict(two("shared") + body, 1) is None


def stored(variable):
    return f"{two('shared')} cvta.shared.u64 %d0, {variable}; st.global.u64 [%out], %d0; ld.global.u64 %d1, [%out];"


def test_a_stored_pointer_keeps_to_its_variable():
    assert verdicts(stored("first") + "mad.wide.u32 %d2, %t, 4, %d1; st.u32 [%d2+?], 1;", "16", "12", 1) == OVERRUN


def test_a_stored_pointer_may_be_the_end_of_a_variable():
    assert verdict(stored("first+16") + "st.u32 [%d1+-4], 1;", 1) is None


def test_a_loaded_index_hides_no_variable():
    body = "ld.global.u64 %d1, [%out]; mov.u64 %d0, first; add.u64 %d0, %d0, %d1; st.shared.u32 [%d0+?], 1;"
    assert verdicts(two("shared") + body, "16", "12", 1) == OVERRUN


def test_a_pointer_is_followed_through_an_indirect_call():
    body = f"{two('shared')} cvta.shared.u64 %d1, first; mov.u64 %d2, put; P: .callprototype _ (.param .b64 _);"
    body += "call %d2, (%d1), P;"
    found = tuple(verdict(body, 1, before=FUNCTIONS.replace("x+12", f"x+{offset}")) for offset in (16, 12))
    assert found == (("out-of-bounds", 2), None)


def test_an_overrun_between_constants():
    body = "mov.u64 %d0, first; mad.wide.u32 %d0, %t, 4, %d0; ld.const.u32 %r0, [%d0+?]; ld.const.u32 %r1, [second];"
    assert verdicts(body, "4", "0", 4, before=".const .align 4 .b8 first[16], second[16];") == OVERRUN


def test_a_tile_keeps_to_the_variable_that_it_starts_in():
    body = f".shared .b8 next[1024]; st.shared.u8 [next], 0; {TILE} add.u64 %d0, %d0, ?; {PRODUCT} {GROUP} {WAIT}"
    assert verdicts(body, "120", "112", 128) == OVERRUN
