from tests.integers import assert_agrees
from tests.kernels import per_thread


def test_packing_puts_the_first_part_at_the_low_end():
    assert_agrees("mov.b64 d, {a, b};", lambda a, b: b << 32 | a, a="b32", b="b32")
    assert_agrees("mov.b64 {w, x, y, z}, a;", lambda a: {name: a >> 16 * i for i, name in enumerate("wxyz")}, a="b64")


def test_a_b128_is_cut_as_it_was_packed():
    code = ".reg .b128 q; mov.b128 q, {a, b}; mov.b128 {w, x, y, z}, q;"
    assert_agrees(code, lambda a, b: {"w": a, "x": a >> 32, "y": b, "z": b >> 32}, a="b64", b="b64")


def test_a_vector_move_reads_everything_before_it_writes():
    body = "mov.u32 %r0, 100; mov.u32 %r1, %t; mov.v2.b32 {%r0, %r1}, {%r1, %r0}; sub.u32 %r0, %r1, %r0;"
    assert per_thread(body) == [100 - t for t in range(32)]


def test_a_false_guard_leaves_the_register_alone():
    body = "setp.lt.u32 %p0, %t, 3; mov.u32 %r0, 7; @%p0 mov.u32 %r0, %t; @!%p0 mov.u32 %r1, 1; add.u32 %r0, %r0, %r1;"
    assert per_thread(body, 5, zeroed="%r1") == [0, 1, 2, 8, 8]
