"""The fewest registers and the least stack that any compilation of a function could get by with.

Counting live registers would say too much: ptxas moves arithmetic up or down, and computes values again. But it cannot
move a load of memory that may change, or a store, across a barrier, a call or the head of a loop. So whatever leads
from such a load before that point to such an access after it must be held there, in one form or another.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ptxemu.jit import round_up
from ptxemu.model.conduct import Act, Formula
from ptxemu.model.flow import FlowGraph, postorder
from ptxemu.model.program import Flow, Function, Instruction, Program, Register
from ptxemu.model.spaces import Space

_WORD_BITS = 32
_POINTS_EXAMINED = 4
_RETURN_ADDRESS_BYTES = 8
_TOUCHES_MEMORY = Act.LOADS | Act.STORES | Act.UPDATES | Act.COPIES | Act.ACCESSES | Act.ASYNC
_MOVABLE_SPACES = Space.CONST, Space.PARAM, Space.LOCAL


class Pressure(NamedTuple):
    """So many 32-bit registers are needed at `pc`."""

    registers: int
    pc: int


class _Point(NamedTuple):
    """`after` is the code that follows it, and `carried` what that writes for the next trip, if it is a loop."""

    live: int
    after: range
    carried: frozenset[Register] = frozenset()


def fewest_registers(program: Program) -> Pressure:
    return max(_Values(program, function, _is_fixed_load).peak(_is_fence, loops=True) for function in program.functions)


def ceiling_of_registers(program: Program) -> int:
    """What `fewest_registers` cannot exceed. It is much quicker, and settles the matter for most kernels."""
    sources = (each for each in program.instructions if each.form.acts and _is_fixed_load(each))
    loaded = {register for each in sources for register in each.writes}
    writes = Counter(register for each in program.instructions for register in each.writes)
    rewritten = {register for register, count in writes.items() if count > 1}
    return sum(register.type.bits for register in loaded | rewritten) // _WORD_BITS


def recursive_functions(program: Program) -> list[Function]:
    """Those that ptxas cannot inline away. One that makes an indirect call is taken to reach itself."""
    numbers = {each.index: number for number, each in enumerate(program.functions)}
    callees: list[list[int]] = []
    for function in program.functions:
        calls = filter(_is_call, program.instructions[function.pcs.start : function.pcs.stop])
        callees.append([numbers[(program.callee_of(call) or function).index] for call in calls])
    return [
        function
        for number, function in enumerate(program.functions)
        if any(number in postorder(callee, callees, set()) for callee in set(callees[number]))
    ]


def least_frames(program: Program) -> list[int]:
    """For each function, the bytes of stack that a call of it takes on a GPU. Arguments go in registers there."""
    recursive = {function.pcs for function in recursive_functions(program)}
    frames = []
    for function in program.functions:
        size = sum(variable.size for variable in function.local_variables)
        if function.pcs in recursive and function is not program.functions[0]:
            saved = _Values(program, function, _is_load).peak(_is_call, loops=False).registers
            size = round_up(size + _RETURN_ADDRESS_BYTES + saved * _WORD_BITS // 8, _RETURN_ADDRESS_BYTES)
        frames.append(size)
    return frames


class _Values:
    """How values flow through one function, from the loads that `is_source` picks."""

    def __init__(self, program: Program, function: Function, is_source: Callable[[Instruction], bool]) -> None:
        self._instructions, self._pcs, self._is_source = program.instructions, function.pcs, is_source
        self._graph = FlowGraph(program.instructions[function.pcs.start : function.pcs.stop], function.pcs.start)
        self._writers: dict[Register, list[Instruction]] = defaultdict(list)
        for instruction in map(self._graph.instruction, function.pcs):
            for register in instruction.writes:
                self._writers[register].append(instruction)

    def peak(self, is_point: Callable[[Instruction], bool], *, loops: bool) -> Pressure:
        points = [*self._points(is_point), *(self._loop_heads() if loops else ())]
        busiest = heapq.nlargest(_POINTS_EXAMINED, points, key=lambda point: point.live.bit_count())
        return max((Pressure(self._held(each), each.after.start) for each in busiest), default=Pressure(0, 0))

    def _points(self, is_point: Callable[[Instruction], bool]) -> Iterator[_Point]:
        for block, pcs in enumerate(self._graph.blocks):
            if points := {pc for pc in pcs if is_point(self._instructions[pc])}:
                for pc, live in self._graph.live_within(block):
                    if pc in points:
                        yield _Point(live, range(pc, self._pcs.stop))

    def _loop_heads(self) -> Iterator[_Point]:
        graph = self._graph
        ends = {head: block.stop for block in graph.blocks for head in graph.instruction(block[-1]).targets}
        loops = [_Point(graph.live_in[graph.block_at[head]], range(head, end)) for head, end in ends.items()]
        loops = [loop for loop in loops if loop.after]
        for loop in heapq.nlargest(_POINTS_EXAMINED, loops, key=lambda loop: loop.live.bit_count()):
            written = (register for pc in loop.after for register in self._instructions[pc].writes)
            yield loop._replace(carried=frozenset(written))

    def _held(self, point: _Point) -> int:
        """Each register that is counted has a path of its own from a source, so no two can be folded into one."""
        claimed: set[Register] = set()
        needed = self._needed(point).items()
        return sum(min(bits, self._claim(register, point, claimed)) for register, bits in needed) // _WORD_BITS

    def _needed(self, point: _Point) -> dict[Register, int]:
        """The live registers that meet something which cannot be done before the point, and how many of their bits."""
        bits = self._graph.register_bits
        live = [register for register, bit in bits.items() if (point.live >> bit) & 1]
        early = {register: (register, register.type.bits) for register in live}
        late, needed = set(point.carried), dict[Register, int]()
        for pc in point.after:
            instruction = self._instructions[pc]
            reads, writes = instruction.reads, instruction.writes
            origins = [early[register] for register in reads if register in early]
            for register in writes:
                early.pop(register, None)
            if instruction.form.acts & _TOUCHES_MEMORY or not late.isdisjoint(reads):
                needed.update(origins)
                late.update(writes)
                continue
            late.difference_update(writes)
            unused = (each for each in origins if each[0] not in needed)
            for register, (origin, width) in zip(writes, unused, strict=False):
                early[register] = origin, min(width, register.type.bits)
        return needed

    def _claim(self, register: Register, point: _Point, claimed: set[Register]) -> int:
        """Follow it back to a load or an accumulator that no other has claimed. Returns the path's narrowest width."""
        pending = [(register, register.type.bits)]
        while pending:
            register, width = pending.pop()
            if register in claimed:
                continue
            claimed.add(register)
            width, writers = min(width, register.type.bits), self._writers[register]
            is_carried = register in point.carried and len(writers) > 1
            if any(self._is_source(each) or (is_carried and _accumulates(each, register)) for each in writers):
                return width
            computed = (each for each in writers if not each.form.acts & _TOUCHES_MEMORY)
            pending += ((source, width) for each in computed for source in each.reads)
        return 0


def _accumulates(instruction: Instruction, register: Register) -> bool:
    """Counters and pointers that only step do not count, since one of them can stand for all."""
    form = instruction.form
    has_floats = any("f" in (each.type_name or "") for each in form.outputs)
    is_product = form.formula is Formula.MULTIPLY_ADD and register in instruction.reads
    return Act.MULTIPLIES in form.acts or has_floats or is_product


def _is_load(instruction: Instruction) -> bool:
    return bool(instruction.form.acts & (Act.LOADS | Act.UPDATES))


def _is_fixed_load(instruction: Instruction) -> bool:
    form = instruction.form
    is_movable = "nc" in form.modifiers or any(each.space in _MOVABLE_SPACES for each in form.inputs)
    return _is_load(instruction) and not is_movable and form.opcode != "ldu"


def _is_fence(instruction: Instruction) -> bool:
    form = instruction.form
    return Act.BLOCK_BARRIER in form.acts or (Act.STORES in form.acts and "volatile" in form.modifiers)


def _is_call(instruction: Instruction) -> bool:
    return instruction.form.flow is Flow.CALL
