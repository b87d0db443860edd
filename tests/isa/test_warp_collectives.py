import functools
import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ptxemu
from tests.integers import read_as
from tests.kernels import per_thread

FEW = st.sampled_from([0, 1, 7, 2**31, 2**32 - 1])
VALUES = st.lists(FEW, min_size=32, max_size=32) | FEW.map(lambda value: [value] * 32)
# Each lane's group. All groups run the instruction at once, each with its own member mask.
GROUPS = st.just([0] * 32) | st.lists(st.integers(0, 3), min_size=32, max_size=32)


def mask_of(lanes):
    return sum(1 << lane for lane in lanes)


def assert_collective(code, reference, values, groups):
    members = [[other for other in range(32) if groups[other] == group] for group in groups]
    got = ptxemu.evaluate(code, a=np.array(values, np.uint32), m=np.array([*map(mask_of, members)], np.uint32))
    assert got.astype(np.uint32).tolist() == [reference(lane, members[lane]) % 2**32 for lane in range(32)]


@pytest.mark.parametrize("mode", ["up", "down", "bfly", "idx"])
@given(distances=st.lists(st.integers(0, 40), min_size=32, max_size=32), size=st.sampled_from([2, 8, 32]))
def test_shuffles_as_cuda_defines_them(mode, distances, size):
    sources = []
    for lane, distance in enumerate(distance % 32 for distance in distances):
        first = lane - lane % size
        source = {"up": lane - distance, "down": lane + distance, "bfly": lane ^ distance}
        source = source.get(mode, first + distance % size)
        sources.append(source if (0 if mode == "bfly" else first) <= source < first + size else None)
    control = 32 - size << 8 | (0 if mode == "up" else 31)
    got = ptxemu.evaluate(f"shfl.sync.{mode}.b32 d|p, a, b, c, -1;", a=range(100, 132), b=distances, c=control)
    assert got["d"].tolist() == [100 + (lane if source is None else source) for lane, source in enumerate(sources)]
    assert got["p"].tolist() == [source is not None for source in sources]


@pytest.mark.parametrize(("mode", "decide"), [("all", all), ("any", any), ("uni", lambda votes: len(set(votes)) == 1)])
@given(values=VALUES, groups=GROUPS)
def test_votes(mode, decide, values, groups):
    code = f"setp.eq.u32 p, a, 0; vote.sync.{mode}.pred d, !p, m;"
    assert_collective(code, lambda _, members: decide([values[each] != 0 for each in members]), values, groups)


@given(VALUES, GROUPS)
def test_ballot_and_match(values, groups):
    def with_value(value, members):
        return mask_of(each for each in members if values[each] == value)

    def unanimous(lane, members):
        return mask_of(members) * (with_value(values[lane], members) == mask_of(members))

    ballot = "setp.eq.u32 p, a, 7; vote.sync.ballot.b32 d, p, m;"
    assert_collective(ballot, lambda _, members: with_value(7, members), values, groups)
    assert_collective("match.any.sync.b32 d, a, m;", lambda lane, all: with_value(values[lane], all), values, groups)
    assert_collective("match.all.sync.b32 d, a, m;", unanimous, values, groups)


@pytest.mark.parametrize(
    ("name", "fold"),
    [
        ("add.u32", operator.add),
        ("min.s32", min),
        ("max.u32", max),
        ("and.b32", operator.and_),
        ("xor.b32", operator.xor),
    ],
)
@given(values=VALUES, groups=GROUPS)
def test_redux(name, fold, values, groups):
    def reference(_, members):
        return functools.reduce(fold, (read_as(name[-3:], values[each]) for each in members))

    assert_collective(f"redux.sync.{name} d, a, m;", reference, values, groups)


def test_exited_lanes_leave_the_member_mask():
    body = "setp.lt.u32 %p0, %t, 3; @%p0 exit; elect.sync %r1|%p1, -1; redux.sync.add.u32 %r0, %r1, -1;"
    assert per_thread(body, 8) == [0] * 3 + [3 * 5] * 5
