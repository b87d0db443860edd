import pytest

from tests.observers.sanitizer.verdicts import outcome

PLACES = "mad.lo.u32 %r0, %t, 16, %s; mad.wide.u32 %d0, %t, 16, %out;"
TAG, VALUE = "st.shared.u8 [%r0], 1;", "st.shared.u64 [%r0+8], 2;"
LOAD = "ld.shared.v4.u32 {%r1, %r2, %r3, %r4}, [%r0];"
COPY = LOAD + "st.global.v4.u32 [%d0], {%r1, %r2, %r3, %r4};"
COPY_BY_WORDS = "".join(f"ld.shared.u32 %r1, [%r0+{at}]; st.global.u32 [%d0+{at}], %r1;" for at in range(0, 16, 4))


def judge(body):
    return outcome(PLACES + body, keeps_loads=False)


@pytest.mark.parametrize("copy", [COPY, COPY_BY_WORDS])
def test_a_copy_of_a_struct_may_take_its_padding_but_not_a_field_that_is_unset(copy):
    assert "as a struct's padding does" in judge(TAG + VALUE + copy)
    assert judge(TAG + copy) == judge(VALUE + copy) == "uninitialized"


def test_padding_may_not_be_computed_with():
    assert judge(TAG + VALUE + LOAD + "add.u32 %r2, %r2, 1; st.global.u32 [%d0], %r2;") == "uninitialized"
    moved = LOAD + "st.shared.v4.u32 [%r0+1024], {%r1, %r2, %r3, %r4}; ld.shared.u32 %r5, [%r0+1028];"
    assert judge(TAG + VALUE + moved + "st.global.u32 [%d0], %r5;") == "uninitialized"


def test_the_unwritten_end_of_a_tile_is_no_padding():
    fill = f"{VALUE} st.shared.u32 [%r0], 1; setp.ne.u32 %p0, %t, 63; @%p0 st.shared.u32 [%r0+4], 1;"
    assert judge(fill + COPY) == "uninitialized"


def test_a_field_may_be_packed_with_its_padding():
    body = "mov.b64 %d1, {?}; st.global.u64 [%d0], %d1;"
    assert "as a struct's padding does" in judge(body.replace("?", "%t, %r9"))
    assert judge(body.replace("?", "%r9, %t")) == "uninitialized"
    assert judge("setp.eq.u32 %p0, %t, 0; @%p0 mov.u32 %r9, 1;" + body.replace("?", "%t, %r9")) == "uninitialized"
