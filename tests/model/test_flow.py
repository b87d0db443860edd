from hypothesis import assume, given, settings
from hypothesis import strategies as st

from ptxemu.model.flow import _immediate_post_dominators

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


@settings(max_examples=400)
@given(graphs)
def test_the_reconvergence_point_is_the_first_node_on_every_way_out(successors):
    nodes = range(len(successors))
    assume(all(can_exit(successors, node) for node in nodes))
    unavoidable = [{each for each in nodes if each != node and not can_exit(successors, node, each)} for node in nodes]
    first = [max(found, key=lambda each: len(unavoidable[each]), default=len(nodes)) for found in unavoidable]
    assert _immediate_post_dominators(successors) == first


def test_the_arms_of_a_branch_in_an_endless_loop_still_meet():
    assert _immediate_post_dominators([[1, 2], [3], [3], [0]])[0] == 3
