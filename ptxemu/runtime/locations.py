"""Says where an instruction is: by its line of CUDA C++ or Triton if the user wrote that, and else of PTX."""

from collections.abc import Hashable, Sequence

from ptxemu.base.demangling import plain_name
from ptxemu.base.errors import KernelFault, located
from ptxemu.base.places import SourcePlace, call_notes
from ptxemu.model.program import Program
from ptxemu.model.source_map import source_map

_CALLERS_SHOWN = 8
_LONGEST_STATEMENT = 100


def known_place(program: Program, pc: int) -> SourcePlace | None:
    """For an instruction whose calls in progress are not known, such as the earlier access of a race."""
    lines = source_map(program)
    return lines.place_of(lines.stack_at(pc)) if lines.leads else lines.place_at(pc)


def spell_line(program: Program, pc: int) -> str:
    """For a sentence: "k.cu:5", or "line 12"."""
    lines = source_map(program)
    if not lines.leads:
        return program.spell_line(pc)
    if place := known_place(program, pc):
        return str(place)
    return f"line {program.instructions[pc].at.line} of the PTX, in `{plain_name(program.function_at(pc).name)}`"


def quote(program: Program, pc: int) -> str:
    """To follow a verb: "on line 12:", and beneath it that line and where it came from."""
    lines = source_map(program)
    if not (place := known_place(program, pc)):
        beneath = [statement_at(program, pc)]
    elif lines.leads:
        beneath = [place.code or statement_at(program, pc), *call_notes(place)]
    else:
        beneath = [statement_at(program, pc), f"compiled from {place.quoted}", *call_notes(place)]
    return "\n".join([f"on {spell_line(program, pc)}:", *beneath])


def site_of(program: Program, stack: Sequence[int]) -> Hashable:
    """It is the same for all that the user would call one place, however often a compiler has repeated that."""
    lines = source_map(program)
    place = lines.place_of(_completed(program, stack)) if lines.leads else None
    return place.site if place else program.line_at(stack[0])


def placed(fault: KernelFault, program: Program, stack: Sequence[int]) -> KernelFault:
    """Tell a fault where it is. `stack` is its pc, and then that of each call that led there."""
    (pc, *callers), lines = stack, source_map(program)
    fault.line, fault.column = program.instructions[pc].at
    fault.source = lines.place_of(_completed(program, stack))
    if fault.source and program.source_at(pc).is_generated:
        ptx = f"the PTX is `{statement_at(program, pc)}`, on its line {fault.line}"
        fault.notes = [*call_notes(fault.source), *fault.notes, ptx]
        return located(fault, program.source_at(pc))
    if place := lines.place_at(pc):
        fault.notes += [f"compiled from {place.quoted}", *call_notes(place)]
    elif lines.leads:
        fault.notes.append(_why_no_line(program, pc))
    for caller in callers[:_CALLERS_SHOWN]:
        function = plain_name(program.function_at(caller).name)
        fault.notes.append(f"called from {program.spell_line(caller)} in {function}")
    if len(callers) > _CALLERS_SHOWN:
        fault.notes.append(f"and {len(callers) - _CALLERS_SHOWN} more calls")
    return located(fault, program.source_at(pc))


def set_other(fault: KernelFault, program: Program, pc: int) -> None:
    """Tell a fault of the second instruction that it involves."""
    fault.other_file, fault.other_line = program.source_at(pc).name, program.instructions[pc].at.line
    fault.other_source = known_place(program, pc)


def _completed(program: Program, stack: Sequence[int]) -> list[int]:
    return [*stack[:-1], *source_map(program).stack_at(stack[-1])]


def _why_no_line(program: Program, pc: int) -> str:
    function = program.function_at(pc)
    earlier = map(source_map(program).place_at, reversed(range(function.pcs.start, pc)))
    if place := next(filter(None, earlier), None):
        return f"the compiler gives this no one line of source, but it follows {place.quoted}"
    return f"this is in `{plain_name(function.name)}`" + ", and `-lineinfo` would give its line" * (not function.files)


def statement_at(program: Program, pc: int) -> str:
    line, column = program.instructions[pc].at
    statement = " ".join(program.source_at(pc).line(line)[column - 1 :].partition(";")[0].split())
    return statement if len(statement) <= _LONGEST_STATEMENT else statement[: _LONGEST_STATEMENT - 3] + "..."
