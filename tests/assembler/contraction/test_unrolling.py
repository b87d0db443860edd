import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from ptxemu.launch.kernel import executable_of
from tests.kernels import kernel


def counting(start, step, test, type="s32", body="add.f32 %f0, %f0, %f2;"):
    """Adds a product of 1, from before the loop, in each round."""
    return kernel(
        f"""ld.global.v2.f32 {{%f0, %f1}}, [%out]; mul.f32 %f2, %f1, %f1; .reg .b{type[1:]} %i; mov.{type} %i, {start};
        again: {body} {step} {test} bra again; st.global.f32 [%out], %f0;"""
    )


def size(compiled, fmad):
    return sum(not each.hidden for each in executable_of(compiled).link(fmad=fmad).instructions)


@settings(max_examples=30)
@given(st.randoms(use_true_random=True))
def test_an_unrolled_loop_makes_as_many_rounds(random):
    type = random.choice(["s16", "u16", "s32", "u32", "s64", "u64"])
    relation = random.choice(["eq", "ne", "lt", "le", "gt", "ge", *["lo", "ls", "hi", "hs"] * (type[0] == "u")])
    centre = random.choice([0, (1 << (int(type[1:]) - 1)) - 1])
    start, bound = (centre + random.randint(-8, 8) for _ in range(2))
    step = f"{random.choice(['add', 'sub'])}.{type} %i, %i, {random.choice([1, -1, 3])};"
    compiled = counting(start, step, f"setp.{relation}.{type} %p1, %i, {bound}; @{random.choice(['', '!'])}%p1", type)
    assume(size(compiled, True) > size(compiled, False))
    results = [np.array([0, 1], "f4") for _ in range(2)]
    for fmad, result in zip((True, False), results, strict=True):
        compiled(1, 1, [result], fmad=fmad, max_steps=10_000)
    assert results[0][0] == results[1][0] > 1


def test_a_loop_is_unrolled_only_if_that_changes_what_contracts():
    count = 0, "add.s32 %i, %i, 1;", "setp.lt.s32 %p1, %i, 8; @%p1"
    crossing, local = counting(*count), counting(*count, body="mul.f32 %f3, %f0, %f1; add.f32 %f0, %f3, %f1;")
    assert size(crossing, True) == size(crossing, False) + 7 * 4
    assert size(local, True) == size(local, False)


def test_a_counter_that_depends_on_the_thread_is_not_taken_for_a_constant():
    for step in "@%p2 add.s32 %i, %i, 1;", "add.s32 %i, %i, %t;", "add.s32 %i, %i, 1; mov.u32 %i, %laneid;":
        compiled = counting(0, step, "setp.lt.s32 %p1, %i, 8; @%p1")
        assert size(compiled, True) == size(compiled, False)


def test_fused_code_runs_every_round(monkeypatch):
    monkeypatch.setenv("PTXEMU_FUSE", "always")
    compiled = counting(0, "add.s32 %i, %i, 1;", "setp.lt.s32 %p1, %i, 150; @%p1")
    compiled(1, 32, [data := np.array([0, 1], "f4")])
    assert data[0] == 150
