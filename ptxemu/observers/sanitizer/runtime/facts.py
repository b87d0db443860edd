"""What the memory model needs to know of each instruction. It is worked out once for a program."""

import ctypes
from collections import defaultdict

from ptxemu.isa.types import TYPES
from ptxemu.jit import Host
from ptxemu.model.conduct import Act, Formula
from ptxemu.model.program import Form, Program, Register, Style
from ptxemu.model.spaces import Space
from ptxemu.model.state import WARP_SIZE
from ptxemu.observers.sanitizer.runtime.usage import Routes
from ptxemu.observers.sanitizer.site_records import Site

MATRIX_STORE = Act.STORES | Act.CONVERGES


def of_sites(program: Program) -> ctypes.Array[Host[Site]]:
    """The records that each launch starts from. Get them by `Program.derived`."""
    instructions, routes = program.instructions, program.derived(Routes)
    sites = (Site.ctype * len(instructions))()
    for pc, columns in routes.columns.items():
        site, form = sites[pc], instructions[pc].form
        site.columns[:], site.grain, site.compares = columns, _grain(form), _compares(form)
        site.is_noncoherent, site.initializes = Act.NONCOHERENT in form.acts, Act.INITIALIZES in form.acts
    _mark_atomics(program, routes, sites)
    for site, instruction in zip(sites, instructions, strict=True):
        if acts := instruction.form.acts:
            site.is_volatile, site.stores_matrix = Act.VOLATILE in acts, MATRIX_STORE in acts
            site.needs_no_proxy_fence = Act.TENSOR_MEMORY in acts
    for pc, lane_bits in program.derived(pooled_lanes).items():
        sites[pc].pooled_lanes = lane_bits
    _mark_copies(program, routes, sites)
    return sites


def discards(program: Program) -> bool:
    return any(Act.DISCARDS in each.form.acts for each in program.instructions)


def stores_padded_word(program: Program, store: int, pack: int) -> bool:
    """Whether a store takes its word from a pack with no upper half, as nvcc writes a field and its padding."""
    instruction = program.instructions[pack]
    if instruction.form.formula is not Formula.MOVE or [each.type.bits for each in instruction.reads] != [32, 32]:
        return False
    written = {register for each in program.instructions for register in each.writes}
    is_stored = not set(instruction.writes).isdisjoint(program.instructions[store].reads)
    return is_stored and [each in written for each in instruction.reads] == [True, False]


def _mark_atomics(program: Program, routes: Routes, sites: ctypes.Array[Host[Site]]) -> None:
    """Which have their result used, and which loads may give a compare-and-swap the value to expect."""
    instructions = program.instructions
    if not (atomics := [pc for pc in routes.columns if Act.UPDATES in instructions[pc].form.acts]):
        return
    used = {register for each in instructions for register in each.reads}
    for pc in atomics:
        sites[pc].result_is_used = not used.isdisjoint(instructions[pc].writes)
    if not any(sites[pc].compares for pc in atomics):
        return
    for pc in (pc for pc in routes.columns if Act.LOADS in instructions[pc].form.acts):
        for user, operand in routes.destinations(pc):
            sites[pc].is_expected |= _compares(user.form) and operand.name == "expected"
            on_stack = Act.STORES in user.form.acts and user.form.inputs[0].space is Space.LOCAL
            sites[pc].is_passed |= on_stack and operand.style is not Style.ADDRESS and not user.operands[0].register


def _mark_copies(program: Program, routes: Routes, sites: ctypes.Array[Host[Site]]) -> None:
    """A struct is copied by a vector load, or by loads in a row, whose values go nowhere but to global memory."""
    instructions = program.instructions
    for block in routes.blocks:
        loads: dict[Space | None, list[int]] = defaultdict(list)
        for pc in block:
            if Act.LOADS in instructions[pc].form.acts and Act.CONVERGES not in instructions[pc].form.acts:
                loads[instructions[pc].form.inputs[0].space].append(pc)
        for space in Space.LOCAL, Space.SHARED, Space.CLUSTER, Space.GENERIC:
            copied = {pc: _values_copied(routes, pc) for pc in loads[space]}
            for pc, count in copied.items():
                sites[pc].copies_fields = count > 0 and sum(copied.values()) > 1


def _values_copied(routes: Routes, load: int) -> int:
    """How many of a load's values are stored, or 0 if they have any other use."""
    count = 0
    for user, operand in routes.destinations(load):
        is_data = Act.STORES in user.form.acts and operand.style is not Style.ADDRESS
        if is_data and user.form.inputs[0].space in (Space.GLOBAL, Space.GENERIC):
            count += 1
        elif user.form.formula is not Formula.MOVE:
            return 0
    return count


def pooled_lanes(program: Program) -> dict[int, int]:
    """After a butterfly, the lanes that took part hold one total, but may each have rounded it in their own way.

    For each store to shared memory, by pc, this gives the bits in which the numbers of such lanes differ.
    """
    found: dict[int, int] = {}
    if not any(Act.BUTTERFLY in form.acts for form in {each.form for each in program.instructions}):
        return found
    pooled: dict[Register, int] = {}
    for pc, instruction in enumerate(program.instructions):
        form, lane_bits = instruction.form, 0
        for register in instruction.reads:
            lane_bits |= pooled.get(register, 0)
        if Act.BUTTERFLY in form.acts:
            lane_bits |= instruction.operands[form.inputs[1].operands[0]].number % WARP_SIZE
        elif form.takes_warp:
            if Act.STORES in form.acts and form.inputs[0].space is Space.SHARED:
                found[pc] = lane_bits
            lane_bits = 0
        pooled |= dict.fromkeys(instruction.writes, lane_bits)
    return found


def _compares(form: Form) -> bool:
    return Act.UPDATES in form.acts and any(each.name == "expected" for each in form.inputs)


def _grain(form: Form) -> int:
    """The elements of a vector are scalars of their own, and so are the halves of a packed pair."""
    if not (form.acts & (Act.LOADS | Act.STORES | Act.UPDATES)) or Act.CONVERGES in form.acts:
        return 0
    data = form.outputs[0] if Act.LOADS in form.acts else form.inputs[1]
    assert data.type_name
    return TYPES[data.type_name].element.size
