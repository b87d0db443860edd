import numpy as np

from tests.kernels import fault_of, kernel, refusal_of

SOURCE = np.arange(1, 9, dtype=np.uint32)
SHOW = "ld.shared.v4.u32 {%r0, %r1, %r2, %r3}, [s]; st.global.v4.u32 [%out], {%r0, %r1, %r2, %r3};"


def shared_after(body):
    out = np.zeros(4, np.uint32)
    start = ".shared .align 16 .u32 s[4]; st.shared.v4.u32 [s], {9, 9, 9, 9};"
    kernel(f"{start} {body} {SHOW}", "source out")(1, 1, [SOURCE, out])
    return out.tolist()


def test_a_copy_lands_only_when_its_group_is_waited_for():
    copies = "".join(
        f"cp.async.ca.shared.global [s+{at}], [%source+{at}], 4; {'cp.async.commit_group;' * (at < 8)}"
        for at in (0, 4, 8)
    )
    assert shared_after(copies) == [9, 9, 9, 9]
    assert shared_after(f"{copies} cp.async.wait_group 1;") == [1, 9, 9, 9]
    assert shared_after(f"{copies} cp.async.wait_group 0;") == [1, 2, 9, 9]
    assert shared_after(f"{copies} cp.async.wait_all;") == [1, 2, 3, 9]


def test_what_is_not_read_becomes_zeros():
    assert shared_after("cp.async.cg.shared.global [s], [%source+16], 16, 5; cp.async.wait_all;") == [5, 6, 0, 0]
    ignored = "setp.eq.u32 %p0, %t, 0; cp.async.ca.shared.global [s], [%d0], 8, %p0; cp.async.wait_all;"
    assert shared_after(ignored) == [0, 0, 9, 9]


def test_more_copies_than_the_queue_holds_all_land():
    out = np.zeros(1, np.uint32)
    kernel(
        """.shared .u32 s[1000]; mov.u32 %r0, s; add.u32 %r1, %r0, 4000;
        issue: cp.async.ca.shared.global [%r0], [%source+4], 4; add.u32 %r0, %r0, 4;
        setp.lt.u32 %p0, %r0, %r1; @%p0 bra issue;
        cp.async.wait_all; mov.u32 %r0, s; mov.u32 %r3, 0;
        sum: ld.shared.u32 %r2, [%r0]; add.u32 %r3, %r3, %r2; add.u32 %r0, %r0, 4;
        setp.lt.u32 %p0, %r0, %r1; @%p0 bra sum;
        st.global.u32 [%out], %r3;""",
        "source out",
    )(1, 1, [SOURCE, out])
    assert out[0] == 2000


def test_bad_copies():
    assert fault_of(shared_after, "cp.async.cg.shared.global [s], [%source+32], 16;").kind == "out-of-bounds"
    assert fault_of(shared_after, "cp.async.cg.shared.global [s], [%source+4], 16;").kind == "misaligned"
    too_much = "mov.u32 %r0, 5; cp.async.ca.shared.global [s], [%source], 4, %r0;"
    assert fault_of(shared_after, too_much).kind == "invalid-operand"
    assert "16 bytes, not 4" in refusal_of("cp.async.cg.shared.global [%t], [%out], 4;")
