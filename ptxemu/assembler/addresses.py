"""Which state space an address operand is in, and whether its instruction may use it so."""

from ptxemu.assembler.matching import Candidate
from ptxemu.assembler.operands import Term
from ptxemu.assembler.symbols import VariableSymbol
from ptxemu.base.errors import AssemblyError
from ptxemu.model.spaces import Space


def space_of(term: Term, space: Space, candidate: Candidate, *, in_kernel: bool) -> Space:
    """A variable's own space decides; the `.param` variables of calls are in local memory."""
    variable, name = term.symbol, candidate.name
    opcode = candidate.declaration.opcode
    is_store, must_name_space = opcode == "st", opcode != "cp"
    if in_kernel and space is Space.PARAM:
        _check_kind_of_parameter(term, candidate)
    if variable is None:
        of_kernel = in_kernel or "param::entry" in candidate.words
        return Space.LOCAL if space is Space.PARAM and not of_kernel else space
    if not isinstance(variable, VariableSymbol) or not variable.space:
        raise AssemblyError(f"`{variable.name}` is not a variable", term.at)
    actual = Space.LOCAL if variable.on_stack else variable.space
    if space not in (Space.GENERIC, variable.space, actual) and (space, actual) != (Space.CLUSTER, Space.SHARED):
        raise AssemblyError(f"`{variable.name}` is in `.{variable.space}` memory, which `{name}` does not use", term.at)
    if space is Space.GENERIC and variable.space in (Space.CONST, Space.PARAM) and must_name_space:
        raise AssemblyError(f"`{variable.name}` is in `.{variable.space}` memory, which `{name}` must name", term.at)
    if is_store and variable.is_input and space is Space.PARAM:
        raise AssemblyError(f"the parameter `{variable.name}` is read-only", term.at)
    if opcode == "ld" and variable.is_formal and not variable.is_input and space is Space.PARAM:
        raise AssemblyError(f"the result `{variable.name}` can only be written", term.at)
    return actual


def _check_kind_of_parameter(term: Term, candidate: Candidate) -> None:
    """In a kernel, only its name leads to the variable of a call. Any other address is among the kernel's own."""
    is_passed = isinstance(term.symbol, VariableSymbol) and term.symbol.on_stack
    if is_passed and "param::entry" in candidate.words:
        raise AssemblyError("`.param::entry` is for a kernel's parameters, and this one is passed in a call", term.at)
    is_store_by_pointer = candidate.declaration.opcode == "st" and term.symbol is None
    if not is_passed and (is_store_by_pointer or "param::func" in candidate.words):
        raise AssemblyError(f"in a kernel, `{candidate.name}` takes only a variable that is passed in a call", term.at)
