"""The wording of undefined values that matter."""

from ptxemu import jit
from ptxemu.jit import Host
from ptxemu.model.program import Flow, Form, Instruction, Program
from ptxemu.model.source_map import source_map
from ptxemu.model.spaces import Space
from ptxemu.model.state import WarpState
from ptxemu.observers.sanitizer import origins
from ptxemu.observers.sanitizer.runtime import facts, provenance
from ptxemu.observers.sanitizer.runtime.findings import submit
from ptxemu.observers.sanitizer.terms import Sink
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.locations import quote
from ptxemu.runtime.whereabouts import spell_variable

_NOT_WRITTEN = "that was never written, read"
_SOURCES = {
    origins.NO_RESULT: "a function that did not set its result,",
    origins.DISCARDED: "memory that was discarded,",
    origins.COPIED: f"memory {_NOT_WRITTEN}",
    origins.ABSENT_LANE: "a lane that takes no part in the shuffle, read",
    origins.CELL: f"tensor memory {_NOT_WRITTEN}",
    origins.TILE: f"shared memory {_NOT_WRITTEN}",
    origins.UPPER_HALF: "the upper half of a cell of tensor memory that was given only 16 bits,",
    origins.METADATA: "a product with invalid sparse metadata,",
}
_LEFT_OPEN = origins.UNSPECIFIED, origins.NO_RESULT, origins.DISCARDED


@jit.callback
def undefined(execution: Execution, warp: Host[WarpState], lanes: int, origin: int, sink: int) -> None:
    program, (pc, cause) = execution.program, origins.unpack(origin)
    if sink == Sink.STORE and (cause == origins.PADDING or facts.stores_padded_word(program, warp.pc, pc)):
        message = "bytes that were never written are copied to global memory"
        notes = [f"they lie as a struct's padding does, and are read {quote(program, pc)}"]
        hint = "if they are a field, set it; if they are padding, this does no harm"
        submit(execution, warp, lanes, "uninitialized", message, notes, hint, other_pc=pc, warning=True)
        return
    value = "an unspecified value" if cause in _LEFT_OPEN else "an uninitialised value"
    message = _use(program.instructions[warp.pc].form, Sink(sink), value)
    notes = [f"it comes from {_source(program, pc, cause)} {quote(program, pc)}"]
    submit(execution, warp, lanes, "uninitialized", message, notes, other_pc=pc, in_doubt=cause == origins.MEMORY)


def register_name(instruction: Instruction, index: int) -> str:
    register = instruction.guard if index == origins.GUARD else instruction.operands[index].register
    return f"`{register.name}`" if register and register.name else "a register"


def _use(form: Form, sink: Sink, value: str) -> str:
    match sink:
        case Sink.STORE:
            return f"{value} is stored to global memory"
        case Sink.PRINT:
            return f"{value} is printed"
        case Sink.ADDRESS:
            return f"an address depends on {value}"
        case _ if form.flow is not Flow.NEXT:
            return f"a branch depends on {value}"
        case Sink.GUARD:
            return f"whether this runs depends on {value}"
        case Sink.OPERAND:
            return f"what `{form.opcode}` does depends on {value}"


def _source(program: Program, pc: int, cause: int) -> str:
    """To be followed by its line."""
    instruction = program.instructions[pc]
    if cause in _SOURCES:
        return _SOURCES[cause]
    if cause == origins.UNSPECIFIED:
        assert instruction.form.unspecified
        return f"{instruction.form.unspecified.what},"
    if cause in (origins.MEMORY, origins.PADDING):
        if variable := provenance.variable_addressed(program, pc):
            return f"a part of {spell_variable(variable.name)} {_NOT_WRITTEN}"
        spaces = (each.space for each in instruction.form.inputs if each.space in (Space.SHARED, Space.LOCAL))
        return f"{next(spaces, '')} memory {_NOT_WRITTEN}".lstrip()
    if source_map(program).leads:
        return "a variable that was never set, read"
    return f"{register_name(instruction, cause)}, which was never written, read"
