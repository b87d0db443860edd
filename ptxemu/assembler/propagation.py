"""Tells instructions what ptxas would know: which operands are constant, and which bytes of a load are used."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Sequence

from ptxemu.model.program import Binding, Form, Instruction, Register, parameter_names


def mark_constants(instructions: Sequence[Instruction]) -> None:
    """Set `a_is_constant` for each instruction that asks about its operand `a`.

    A constant is a literal, the address of a function or of a global or const variable, or a register whose only
    definition is an unguarded `mov` of a constant.
    """
    if not (asking := [each for each in instructions if _asked_about(each.form)]):
        return
    definitions = Counter(register for each in instructions for register in each.writes)
    known: set[Register] = set()

    def is_constant(instruction: Instruction, binding: Binding) -> bool:
        operands = ((instruction.operands[index], instruction.form.kinds[index]) for index in binding.operands)
        return all(
            (not operand.register or operand.register in known) and not kind.special for operand, kind in operands
        )

    for each in instructions:
        if each.form.opcode == "mov" and not each.guard and is_constant(each, each.form.inputs[0]):
            known.update(register for register in each.writes if definitions[register] == 1)
    for each in asking:
        names = tuple(binding.name for binding in _asked_about(each.form) if is_constant(each, binding))
        each.form = _with_constants(each.form, names)


@functools.cache
def _asked_about(form: Form) -> tuple[Binding, ...]:
    wanted = parameter_names(form.meaning)
    return tuple(binding for binding in form.inputs if f"{binding.name}_is_constant" in wanted)


@functools.cache
def _with_constants(form: Form, names: tuple[str, ...]) -> Form:
    flags = tuple((f"{name}_is_constant", True) for name in names)
    return dataclasses.replace(form, constants=form.constants + flags) if flags else form


@functools.cache
def using_bytes(form: Form, mask: int) -> Form:
    """The form of a load that a pragma stands before. Any other instruction ignores it."""
    if "used_bytes" not in parameter_names(form.meaning):
        return form
    return dataclasses.replace(form, constants=(*form.constants, ("used_bytes", mask)))
