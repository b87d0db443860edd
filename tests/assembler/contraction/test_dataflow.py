import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ptxemu.assembler.contraction.dataflow import Merge, find_definitions
from ptxemu.assembler.contraction.rule import find_contractions
from ptxemu.launch.kernel import executable_of
from ptxemu.model.flow import FlowGraph
from tests.kernels import kernel


def instructions_of(body):
    return executable_of(kernel(body)).link(fmad=False).instructions


def random_body(random):
    """Any graph at all, tangled loops too."""
    count, lines = random.randint(1, 9), []
    for block in range(count):
        lines.append(f"L{block}:")
        for _ in range(random.randint(0, 2)):
            lines.append(f"{random.choice(['', '', '@%p1'])} mov.u32 %r{random.randrange(3)}, %r{random.randrange(3)};")
        lines.append(f"{random.choice(['', *['@%p1'] * 5])} bra L{random.randrange(count + 1)};")
    return " ".join(lines) + f" L{count}: st.global.v2.u32 [%out], {{%r0, %r1}};"


def writers_by_search(graph, pc, register, reached):
    found, seen, pending = set(), set(), [pc]
    while pending:
        block = graph.block_at.get(pc := pending.pop())
        for before in [pc - 1] if block is None else [graph.blocks[each][-1] for each in graph.predecessors[block]]:
            if before not in seen and (instruction := graph.instruction(before)) in reached:
                seen.add(before)
                found |= {instruction} if register in instruction.writes else set()
                pending += [before] * bool(register not in instruction.writes or instruction.guard)
    return found


def writers_of(definition):
    seen, pending = set(), [definition]
    while pending:
        if (each := pending.pop()) not in seen:
            seen.add(each)
            pending += each.sources if isinstance(each, Merge) else []
    return {each for each in seen if not isinstance(each, Merge)}


@settings(max_examples=100)
@given(st.randoms(use_true_random=True), st.booleans())
def test_a_definition_stands_for_the_writers_that_reach_it(random, follows):
    graph = FlowGraph(instructions := instructions_of(random_body(random)))
    definitions = find_definitions(graph, graph.register_bits if follows else ())
    for pc, instruction in enumerate(instructions):
        for register, definition in definitions.get(instruction, {}).items():
            expected, found = writers_by_search(graph, pc, register, definitions), writers_of(definition)
            is_exact = follows and sum(register in each.writes for each in instructions) > 1
            assert found == expected if is_exact else found >= expected


UPDATE = "add.f32 %f0, %f0, %f1;"
SHAPES = {
    "conditional updates": (f"@%p1 bra L#; {UPDATE} L#:", ""),
    "guarded updates": (f"@%p1 {UPDATE}", ""),
    "many live registers": ("mov.f32 %x#, %f1; @%p1 bra L#; neg.f32 %x#, %x#; L#:", "add.f32 %f0, %f0, %x#;"),
    "many ways to one label": ("@%p1 bra middle; mov.f32 %x#, %f1; neg.f32 %x#, %x#;", "add.f32 %f0, %f0, %x#;"),
    "nested loops": (f"mov.b32 %x#, 0; L#: {UPDATE}", "add.u32 %x#, %x#, 1; setp.eq.u32 %p1, %x#, %t; @%p1 bra L#;"),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_memory_grows_in_step_with_the_kernel(shape):
    def peak(count):
        opening, closing = ([part.replace("#", str(index)) for index in range(count)] for part in SHAPES[shape])
        end = "mul.f32 %f2, %f0, %f0; add.f32 %f0, %f0, %f2; st.global.f32 [%out], %f0;"
        instructions = instructions_of(" ".join([f".reg .b32 %x<{count}>;", *opening, "middle:", *closing[::-1], end]))
        tracemalloc.start()
        found, most = find_contractions(instructions), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert len(found) == 1
        return most

    assert peak(500) < 20 * peak(50)
