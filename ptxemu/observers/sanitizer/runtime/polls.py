"""Tells a load that polls from one that reads data."""

from ptxemu.model.program import Program


def is_poll(program: Program, pc: int) -> bool:
    """Whether what it reads decides if the innermost loop around it goes on."""
    instructions, pcs = program.instructions, program.function_at(pc).pcs
    loops = [range(start, end + 1) for end in range(pc, pcs.stop) for start in instructions[end].targets if start <= pc]
    if not loops:
        return False
    loop, dependent, count = min(loops, key=len), set(instructions[pc].writes), 0
    while count != len(dependent):
        count = len(dependent)
        for each in instructions[loop.start : loop.stop]:
            if not dependent.isdisjoint(each.reads):
                dependent.update(each.writes)
    deciders = (each for each in loop if any(to <= loop.start or to >= loop.stop for to in instructions[each].targets))
    return any(instructions[each].guard in dependent for each in deciders)
