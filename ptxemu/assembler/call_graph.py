"""Which functions a kernel can call. An indirect call can reach any function whose address is taken."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter

from ptxemu.assembler.assembly import Assembly
from ptxemu.assembler.symbols import Body, FunctionSymbol

Bodies = Mapping[FunctionSymbol, Body]


def reachable(assembly: Assembly, kernel: FunctionSymbol) -> Bodies:
    """The kernel first."""
    found: dict[FunctionSymbol, Body] = {}
    pending = [kernel]
    while pending:
        function = pending.pop()
        if function.body and function not in found:
            found[function] = function.body
            pending += _callees(assembly, function.body)
    return found


def recurses(assembly: Assembly, bodies: Bodies) -> bool:
    try:
        TopologicalSorter({function: _callees(assembly, body) for function, body in bodies.items()}).prepare()
    except CycleError:
        return True
    return False


def named_in(bodies: Bodies) -> set[object]:
    """The symbols that their instructions name."""
    return {operand.symbol for body in bodies.values() for each in body.instructions for operand in each.operands}


def _callees(assembly: Assembly, body: Body) -> list[FunctionSymbol]:
    if not body.calls_indirectly:
        return body.callees
    return body.callees + [each for each in assembly.functions if each.address_taken and not each.is_kernel]
