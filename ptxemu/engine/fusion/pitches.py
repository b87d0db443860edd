"""Finds the parameters that a thread's index is multiplied by, as the width of an image is in `y * width + x`.

Addresses are affine only once those are known. So regions guess that they keep their values from launch to launch.
"""

from collections import defaultdict
from collections.abc import Mapping

from ptxemu.engine.fusion.regularity import Regular
from ptxemu.model.conduct import Act, Spread
from ptxemu.model.program import Instruction, Program, Register
from ptxemu.model.spaces import Space


def pitch_loads(program: Program, forms: Mapping[Register, Regular]) -> set[int]:
    """The pcs that load them. `forms` are the kernel's predictions without them."""
    instructions, kernel = program.instructions, program.functions[0]
    writers: dict[Register, list[int]] = defaultdict(list)
    for pc in kernel.pcs:
        for register in instructions[pc].writes:
            writers[register].append(pc)

    def sources(factor: Register) -> set[int]:
        """None unless it is computed from parameters and constants alone."""
        loads, seen = set[int](), {factor}
        for register in (queue := [factor]):
            if register not in forms or len(writers[register]) != 1:
                return set()
            writer = instructions[writers[register][0]]
            if _loads_parameter(writer):
                loads.update(writers[register])
            elif forms[register].literal is None and (writer.form.takes_warp or not writer.reads):
                return set()
            queue += set(writer.reads) - seen
            seen.update(writer.reads)
        return loads

    found = set[int]()
    for product in (instructions[pc] for pc in kernel.pcs if instructions[pc].form.spread is Spread.PRODUCT):
        factors = [product.operands[each.operands[0]].register for each in product.form.inputs[:2]]
        for index, factor in (factors, factors[::-1]):
            if index and factor and index in forms and not forms[index].is_uniform:
                found |= sources(factor)
    return found


def value_loaded(load: Instruction, parameters: bytes) -> int:
    start = load.operands[load.form.inputs[0].operands[0]].number
    return int.from_bytes(parameters[start : start + load.writes[0].type.size], "little")


def _loads_parameter(instruction: Instruction) -> bool:
    form, results = instruction.form, instruction.writes
    if form.acts != Act.LOADS or form.inputs[0].space is not Space.PARAM or instruction.reads or len(results) != 1:
        return False
    return results[0].type.is_integer and [kind.type.bits for kind in form.kinds[:-1]] == [results[0].type.bits]
