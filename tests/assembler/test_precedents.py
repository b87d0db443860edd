import pytest

from tests.kernels import per_thread, refusal_of


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ("add.u32 %r0, %r1, 1;", "add.u32 %r0, %d1, 1;"),
        ("add.u32 %r0, %r1, 1;", "add.u32 %r0, %r1, 1.0;"),
        ("add.u32 %r0, %r1, 1;", "add.u32 %r0+1, %r1, 1;"),
        ("add.u32 %r0, %r1, %r2;", "add.u32 %r0, %r1, -%r2;"),
        ("mov.b32 %r0, 0f3F800000;", "mov.b32 %r0, 0d3FF0000000000000;"),
        ("bar.sync 15;", "bar.sync 16;"),
        ("bfe.u32 %r0, %r1, 4, 4;", "bfe.u32 %r0, %r1, 0x100000000, 4;"),
        ("ld.global.u32 %r0, [%d0];", "ld.global.u32 %r0, %d0;"),
    ],
)
def test_an_instruction_is_refused_though_one_like_it_was_not(good, bad):
    assert refusal_of(f"{good} {bad}") == refusal_of(bad)


def test_the_numbers_of_a_list_are_checked_again():
    four = "{%r0, %r1, %r2, %r3}"
    opcode = "mma.sync.aligned.m16n8k64.row.col.kind::mxf4.block_scale.scale_vec::2X.f32.e2m1.e2m1.f32.ue8m0"
    good, bad = (f"{opcode} {four}, {four}, {{%r0, %r1}}, {four}, %r4, {{{n}, 0}}, %r5, {{0, 0}};" for n in (2, 1))
    assert refusal_of(good + bad, target="sm_120a").endswith("byte-id-a must be 0 or 2, not 1")


def test_instructions_that_are_alike_keep_their_own_numbers():
    body = """.local .u32 cells[2]; st.local.u32 [0], 5; st.local.u32 [4], 6; ld.local.u32 %r1, [0];
        lop3.b32 %r2, %r1, 3, 0, 0xC0; lop3.b32 %r3, %r1, 3, 0, 0xFC; mad.lo.u32 %r0, %r2, 100, %r3;
        mad.lo.u32 %r0, %r0, -1, %r1;"""
    assert per_thread(body, 1) == [(5 - (100 * (5 & 3) + (5 | 3))) % 2**32]
