"""Launches of many epochs, whose loops are too long to walk."""

import numpy as np
import pytest

from ptxemu.observers.why.history import LaunchHistory
from tests.kernels import kernel
from tests.observers.why.asking import inputs_in, why

TURNS = 100_000


@pytest.fixture(autouse=True)
def few_replays(monkeypatch):
    """A search that went through every epoch would take hundreds."""
    replays, replay = [], LaunchHistory._replay
    monkeypatch.setattr(LaunchHistory, "_replay", lambda *given, **more: replays.append(1) or replay(*given, **more))
    yield
    assert len(replays) <= 16


def looping(step, *, start="ld.f32 %f0, [%first];"):
    """%f1 is x[turn], and %f0 is what is stored in the end."""
    body = f"""{start} mov.u32 %r0, 0; TURN: mad.wide.u32 %d0, %r0, 4, %x; ld.f32 %f1, [%d0]; {step}
        add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, {TURNS}; @%p0 bra TURN; st.f32 [%out], %f0;"""
    return kernel(body, "x first out")


def ask(k, x, first=5.0, **options):
    return why(k, "out[0]", [x, np.full(1, first, np.float32), np.zeros(1, np.float32)], **options)


ONES = np.ones(TURNS, np.float32)


def test_a_sum_is_counted_to_its_start():
    text = ask(looping("add.f32 %f2, %f0, %f1; mov.f32 %f0, %f2;"), ONES)
    assert "100005.0 = 100,000 steps of add" in text and "first[0] = 5.0, an input" in text and ":100000]" in text
    assert text.count("\n") < 8


def test_a_sum_that_starts_again_is_counted_from_there():
    text = ask(looping("setp.eq.u32 %p1, %r0, 40000; @%p1 mov.f32 %f0, 0.0; add.f32 %f0, %f0, %f1;"), ONES)
    assert "60,000 steps of add" in text and "first[0]" not in text


def test_a_value_from_before_a_loop_is_found():
    assert inputs_in(ask(looping("add.f32 %f2, %f1, %f1;"), ONES)) == ["first[0]"]
    swaps = "mov.f32 %f2, %f0; mov.f32 %f0, %f3; mov.f32 %f3, %f2;"
    assert inputs_in(ask(looping(swaps), ONES)) == ["first[0]"]


def test_the_largest_so_far_leads_to_where_it_was_met():
    x = ONES.copy()
    x[1234] = 9
    assert inputs_in(ask(looping("setp.gt.f32 %p1, %f1, %f0; selp.f32 %f0, %f1, %f0, %p1;"), x)) == ["x[1234]"]


@pytest.mark.parametrize(
    "step",
    [
        "fma.rn.f32 %f0, %f1, %f2, %f0;",
        "ld.f32 %f0, [%out]; fma.rn.f32 %f0, %f1, %f2, %f0; st.f32 [%out], %f0;",
        "mul.f32 %f1, %f1, %f2; red.add.f32 [%out], %f1; ld.f32 %f0, [%out];",
    ],
)
def test_a_nan_is_followed_to_the_turn_that_made_it(step):
    x = ONES.copy()
    x[777] = np.inf
    text = ask(looping(step, start="mov.f32 %f2, 0.0; mov.f32 %f0, 0.0;"), x)
    assert "the NaN is made here" in text and "x[777] = inf, an input" in text and text.count("\n") < 10


def test_atomics_of_many_blocks_are_counted():
    k = kernel(
        "mov.u32 %r0, %ctaid.x; mad.wide.u32 %d0, %r0, 4, %x; ld.f32 %f1, [%d0]; red.add.f32 [%out], %f1;",
        "x first out",
    )
    text = ask(k, ONES, grid=20_000, block=32)
    assert "640,000 steps of red.add" in text and "out[0] = 0.0, an input" in text


def test_what_an_early_block_wrote_is_found():
    body = """mov.u32 %r0, %ctaid.x; mad.wide.u32 %d0, %r0, 4, %x; ld.f32 %f0, [%first]; setp.eq.u32 %p0, %r0, 29999;
        @%p0 ld.f32 %f0, [%x+12]; st.f32 [%d0], %f0; st.f32 [%out], %f0;"""
    text = ask(kernel(body, "x first out"), ONES.copy(), grid=30_000, block=32)
    assert inputs_in(text) == ["first[0]"] and "of block 3 " in text
