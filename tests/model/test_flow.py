import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from ptxemu.model.flow import _endless_loops, _immediate_post_dominators
from tests.kernels import kernel

graphs = st.integers(1, 9).flatmap(
    lambda size: st.lists(st.lists(st.integers(0, size - 1), max_size=2, unique=True), min_size=size, max_size=size)
)


def can_exit(successors, start, avoiding=None):
    seen, pending = {avoiding}, [start]
    while pending:
        if (node := pending.pop()) not in seen:
            if not successors[node]:
                return True
            seen.add(node)
            pending += successors[node]
    return False


@settings(max_examples=200)
@given(graphs)
def test_the_reconvergence_point_is_the_first_node_on_every_way_out(successors):
    nodes = range(len(successors))
    assume(all(can_exit(successors, node) for node in nodes))
    unavoidable = [{each for each in nodes if each != node and not can_exit(successors, node, each)} for node in nodes]
    first = [max(found, key=lambda each: len(unavoidable[each]), default=len(nodes)) for found in unavoidable]
    assert _immediate_post_dominators(successors) == first


def reached_from(successors, start):
    seen, pending = set(), list(successors[start])
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            pending += successors[node]
    return frozenset(seen)


@settings(max_examples=200)
@given(graphs)
def test_an_endless_loop_is_what_leads_only_back_to_itself(successors):
    reach = [reached_from(successors, node) for node in range(len(successors))]
    expected = {nodes for nodes in reach if nodes and all(reach[each] == nodes for each in nodes)}
    assert sorted(map(sorted, _endless_loops(successors))) == sorted(map(sorted, expected))


# Odd and even lanes part in each of three rounds. MEET notes the lanes that were there in all of them.
WORDS = {
    "ROUND": "add.u32 %r1, %r1, 1;",
    "DONE": "setp.ge.u32 %p1, %r1, 3;",
    "MEET": "activemask.b32 %r2; red.and.b32 [%out], %r2;",
    "EVERY_OTHER": "and.pred %p2, %p0, %p3; not.pred %p3, %p3;",
    "WORK": "add.u32 %r3, %r1, 1;",
}


@pytest.mark.parametrize("fuse", ["never", "always"])
@pytest.mark.parametrize(
    "loop",
    [
        "head: DONE @%p1 bra end; ROUND @%p0 bra odd; WORK both: MEET bra head; odd: WORK bra both;",
        "head: DONE @%p1 ret; ROUND MEET @%p0 bra odd; WORK bra head; odd: WORK bra head;",
        "bra head; odd: WORK bra head; head: DONE @%p1 bra end; ROUND MEET @%p0 bra odd; WORK bra head;",
        "head: ROUND @%p0 bra odd; WORK both: MEET DONE @%p1 bra end; bra head; odd: WORK bra both;",
        "head: ROUND MEET DONE @%p0 bra odd; @%p1 ret; WORK bra head; odd: @%p1 ret; WORK bra head;",
        # ptxas takes the first way back for an inner loop, and has the lanes meet after it.
        "head: EVERY_OTHER @%p2 bra head; ROUND MEET DONE @!%p1 bra head;",
        "head: EVERY_OTHER @%p2 bra head; ROUND MEET DONE @%p1 ret; bra head;",
    ],
)
def test_lanes_meet_in_a_loop_that_they_leave_only_to_exit(loop, fuse, monkeypatch):
    monkeypatch.setenv("PTXEMU_FUSE", fuse)
    for word, code in WORDS.items():
        loop = loop.replace(word, code)
    start = "and.b32 %r0, %t, 1; setp.eq.u32 %p0, %r0, 1; mov.pred %p3, 1;"
    kernel(f"{start} {loop} end: ret;", zeroed="%r1")(1, 32, [lanes := np.array([2**32 - 1], np.uint32)])
    assert lanes[0] == 2**32 - 1
