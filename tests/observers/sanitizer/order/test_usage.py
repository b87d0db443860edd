"""A race on a load is a fault only if the value matters."""

import pytest

import ptxemu
from tests.observers.sanitizer.verdicts import by_block, finding, outcome

WRITE, READ = "st.global.u32 [%out+516], 7;", "ld.global.u32 %r1, [%out+516];"
KEEP = "st.global.u32 [%mine], %r1;"


@pytest.mark.parametrize("seed", [None, 1])
@pytest.mark.parametrize("writer_first", [True, False])
@pytest.mark.parametrize(
    ("used", "dropped"),
    [
        (KEEP, ""),
        (f"add.u32 %r1, %r1, 1; {KEEP}", f"add.u32 %r2, %r1, 1; mov.u32 %r1, 0; {KEEP}"),
        (f"@%p0 {KEEP}", f"@!%p0 {KEEP}"),
        (f"@!%p0 bra E; {KEEP} E:", f"@%p0 bra E; {KEEP} E:"),
        (f"selp.b32 %r1, %r1, 0, %p0; {KEEP}", f"selp.b32 %r1, 0, %r1, %p0; {KEEP}"),
        ("setp.eq.u32 %p1, %r1, 99; @%p1 trap;", "setp.eq.u32 %p1, %r1, 99; and.pred %p2, %p1, !%p0; @%p2 trap;"),
        ("mad.wide.u32 %d0, %r1, 4, %data; ld.global.u32 %r2, [%d0];", "mad.wide.u32 %d0, %r1, 4, %data;"),
        ("st.shared.u32 [%own], %r1;", "shfl.sync.idx.b32 %r2, %r1, 0, 31, 1;"),
    ],
)
def test_the_verdict_goes_by_the_use_whichever_comes_first(used, dropped, writer_first, seed):
    def judge(use):
        parts = [WRITE, f"setp.eq.u32 %p0, %t, 0; {READ} {use}"]
        return outcome(by_block(*(parts if writer_first else parts[::-1])), 1, 2, keeps_loads=False, seed=seed)

    assert (judge(used), judge(dropped)) == ("race", "")


@pytest.mark.parametrize("seed", [None, 1, 2, 3])
@pytest.mark.parametrize("elements", [16, 32])
def test_spare_threads_may_load_what_others_update(elements, seed):
    body = f"""bar.sync 0; rem.u32 %r0, %t, {elements}; mad.wide.u32 %d0, %r0, 4, %data; ld.global.u32 %r1, [%d0];
        add.u32 %r1, %r1, %t; setp.lt.u32 %p0, %t, {elements}; @%p0 st.global.u32 [%d0], %r1; ?"""
    both = (outcome(body.replace("?", each), 128, keeps_loads=False, seed=seed) for each in (KEEP, ""))
    assert tuple(both) == ("race", "")


def test_only_the_element_that_races_counts():
    body = by_block(WRITE, "ld.global.v2.u32 {%r1, %r2}, [%out+512]; st.global.u32 [%out], ?;")
    assert [outcome(body.replace("?", each), 1, 2, keeps_loads=False) for each in ("%r2", "%r1")] == ["race", ""]


def test_a_value_may_matter_in_another_lane():
    reader = f"mov.u32 %r1, 0; setp.eq.u32 %p0, %t, 5; @%p0 {READ} ? @!%p0 {KEEP}"
    body = by_block(f"setp.eq.u32 %p0, %t, 0; @%p0 {WRITE}", reader)
    shuffle = "shfl.sync.idx.b32 %r1, %r1, 5, 31, -1;"
    assert [outcome(body.replace("?", each), 32, 2, keeps_loads=False) for each in (shuffle, "")] == ["race", ""]


def test_a_dropped_load_does_not_hide_one_that_is_used():
    assert outcome(by_block(f"{READ} {KEEP} {READ}", WRITE), 1, 2, keeps_loads=False) == "race"


def test_a_race_is_reported_before_its_value_is_used():
    body = by_block(
        WRITE, f"{READ} setp.eq.u32 %p0, %t, 0;\n@%p0 bra USE; ret;\nUSE: st.global.u32 [%out+0x10000], %r1;"
    )
    fault = finding(body, 1, 2, keeps_loads=False)
    assert (fault.kind, fault.line, fault.other_line, fault.block, fault.others) == ("race", 2, 1, (1, 0, 0), ())
    assert "the value that is read matters on line 4" in fault.notes
    assert finding(body, 1, 2, keeps_loads=False, sanitize=ptxemu.Checks(ignore_lines=[2])).kind == "out-of-bounds"
