"""What ptxas checks of a kernel together with all that it calls: shared memory, `setmaxnreg` and `.cta_group`."""

from collections.abc import Iterator, Sequence

from ptxemu.assembler.assembly import Assembly
from ptxemu.assembler.call_graph import Bodies, named_in, reachable
from ptxemu.assembler.symbols import FunctionSymbol, VariableSymbol
from ptxemu.base.errors import AssemblyError, located
from ptxemu.jit import round_up
from ptxemu.model import register_budget
from ptxemu.model.chips import MOST_REGISTERS
from ptxemu.model.conduct import Act
from ptxemu.model.program import Form
from ptxemu.model.spaces import Space


def excesses(assembly: Assembly) -> Iterator[AssemblyError]:
    """At most one for each kernel."""
    shared = [each for each in assembly.variables_in(Space.SHARED) if not each.is_extern]
    may_overflow = sum(each.size + each.alignment for each in shared) > assembly.target.static_shared_bytes
    instructions = [each for function in assembly.functions if function.body for each in function.body.instructions]
    has_groups = assembly.target.is_specific and any(map(_group_of, {each.form for each in instructions}))
    reallocates = assembly.target.is_specific and bool(register_budget.reallocations(instructions))
    if not (may_overflow or reallocates or has_groups):
        return
    for kernel in assembly.kernels:
        bodies = reachable(assembly, kernel)
        error = _of_shared_memory(assembly, kernel, bodies, shared) or _of_registers(assembly, kernel, bodies)
        if error := error or _of_groups(assembly, kernel, bodies):
            yield error


def _of_shared_memory(
    assembly: Assembly, kernel: FunctionSymbol, bodies: Bodies, shared: Sequence[VariableSymbol]
) -> AssemblyError | None:
    """What the kernel declares itself counts even if it is never used."""
    counted = named_in(bodies).union(bodies[kernel].shared_variables)
    size, target = 0, assembly.target
    for variable in (each for each in shared if each in counted):
        size = round_up(size, variable.alignment) + variable.size
        if size > target.static_shared_bytes:
            message = (
                f"with `{variable.name}`, the `.shared` variables of `{kernel.name}` take {size} bytes; "
                f"the limit is {target.static_shared_bytes} for sm_{target.name}"
            )
            error = AssemblyError(message, variable.at, hint="dynamic shared memory has the chip's limit instead")
            return located(error, assembly.units[variable.unit].source)
    return None


def _group_of(form: Form) -> str | None:
    words = form.modifiers if Act.TENSOR_MEMORY in form.acts else ()
    return next((word for word in words if word.startswith("cta_group")), None)


def _of_groups(assembly: Assembly, kernel: FunctionSymbol, bodies: Bodies) -> AssemblyError | None:
    first = None
    for function, body in bodies.items():
        for instruction in body.instructions:
            if (group := _group_of(instruction.form)) and group != (first := first or group):
                message = f"`{kernel.name}` has `.{first}`, so none of its `tcgen05` instructions can have `.{group}`"
                return located(AssemblyError(message, instruction.at), assembly.units[function.unit].source)
    return None


def _of_registers(assembly: Assembly, kernel: FunctionSymbol, bodies: Bodies) -> AssemblyError | None:
    changes = {function: register_budget.reallocations(body.instructions) for function, body in bodies.items()}
    most = register_budget.at_most(kernel.directives, [each for own in changes.values() for each in own])
    for function, own in changes.items():
        for instruction, _, registers in own:
            if min(registers, MOST_REGISTERS) > most:
                message = f"`setmaxnreg.dec` to {registers} registers, but `{kernel.name}` has at most {most}"
                return located(AssemblyError(message, instruction.at), assembly.units[function.unit].source)
    return None
