"""Where a program's shared variables lie in a block's memory, and its registers in their frames."""

from collections.abc import Sequence
from typing import NamedTuple

from ptxemu.assembler.assembly import Assembly
from ptxemu.assembler.call_graph import Bodies, named_in
from ptxemu.assembler.symbols import VariableSymbol
from ptxemu.jit import round_up
from ptxemu.model.flow import FlowGraph
from ptxemu.model.program import Register
from ptxemu.model.spaces import RESERVED_SHARED_BYTES, Space
from ptxemu.model.state import HOST_CACHE_LINE, Frame

_DYNAMIC_ALIGNMENT = 16


class SharedLayout(NamedTuple):
    offsets: dict[VariableSymbol, int]
    static_bytes: int
    dynamic_offset: int


class FrameLayout(NamedTuple):
    registers: list[Register]
    size: int
    unwritten_bytes: int


def lay_out_shared(assembly: Assembly, bodies: Bodies) -> SharedLayout:
    """Only the variables in use take room. All that are `.extern` name the start of dynamic memory."""
    used = named_in(bodies)
    variables = [variable for variable in assembly.variables_in(Space.SHARED) if variable in used]
    offsets, size = {}, RESERVED_SHARED_BYTES
    for variable in variables:
        if not variable.is_extern:
            offsets[variable] = round_up(size, variable.alignment)
            size = offsets[variable] + variable.size
    dynamic = [variable for variable in variables if variable.is_extern]
    start = round_up(size, max((max(variable.alignment, _DYNAMIC_ALIGNMENT) for variable in dynamic), default=1))
    return SharedLayout(offsets | dict.fromkeys(dynamic, start), size, start)


def lay_out_frame(graph: FlowGraph) -> FrameLayout:
    """Sets each register's offset. Those that may be read unwritten go first, as a call fills only them."""
    is_live = {register: (graph.live_in[0] >> bit) & 1 for register, bit in graph.register_bits.items()}
    unwritten_end = _place([register for register in is_live if is_live[register]], Frame.SIZE)
    end = _place([register for register in is_live if not is_live[register]], unwritten_end)
    return FrameLayout(list(graph.register_bits), end, unwritten_end - Frame.SIZE)


def _place(registers: Sequence[Register], offset: int) -> int:
    """Widest first, which keeps each aligned. Returns where the next may start."""
    for register in sorted(registers, key=lambda register: -register.type.bits):
        register.offset = offset
        offset += register.frame_bytes
    return round_up(offset, HOST_CACHE_LINE)
