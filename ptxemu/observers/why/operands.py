"""The operands that a past step had, each as a datum."""

from __future__ import annotations

from collections.abc import Sequence

from ptxemu.base.demangling import variable_name
from ptxemu.isa.special_registers import SPECIAL_REGISTERS
from ptxemu.isa.tensor.products import Product
from ptxemu.isa.types import TYPES, PtxType
from ptxemu.jit import BOOL
from ptxemu.model.program import Binding, Form, Instruction
from ptxemu.observers.why.epochs import PastStep
from ptxemu.observers.why.history import LaunchHistory
from ptxemu.observers.why.plans import data_inputs
from ptxemu.observers.why.terms import Cause, Datum, How, InRegister, InText, meant

_SPECIAL_NAMES = {each.read: name for name, each in SPECIAL_REGISTERS.items()}


def type_of(binding: Binding) -> PtxType | None:
    return TYPES[binding.type_name] if binding.type_name else None


def product_of(form: Form) -> Product:
    """Of an instruction that multiplies matrices in registers."""
    product = dict(form.constants)["product"]
    assert isinstance(product, Product)
    return product


class PastOperands:
    """As one lane had them just before the step."""

    def __init__(self, history: LaunchHistory, step: PastStep, lane: int) -> None:
        self.history, self.step, self.lane = history, step, lane
        self.instruction: Instruction = history.program.instructions[step.pc]
        self.form = self.instruction.form
        self._offsets = history.plans.offsets[2 * step.pc + step.is_landing]

    @property
    def bindings(self) -> list[Binding]:
        return data_inputs(self.instruction)

    @property
    def extra(self) -> int:
        """Where in the step's data that which a hook has added begins."""
        size: int = self.history.plans.records[2 * self.step.pc + self.step.is_landing].data_bytes
        return size

    @property
    def guard(self) -> Datum | None:
        if not (register := self.instruction.guard):
            return None
        home = InRegister(self.step.actor(self.lane), register)
        return Datum(home, 1, self.step.time, int(not self.instruction.guard_inverted), TYPES["pred"])

    def in_lane(self, lane: int) -> PastOperands:
        return self if lane == self.lane else PastOperands(self.history, self.step, lane)

    def every(self, bindings: Sequence[Binding]) -> list[Datum]:
        return [self.one(binding, index) for binding in bindings for index in binding.operands]

    def one(self, binding: Binding, index: int) -> Datum:
        operand, kind, step = self.instruction.operands[index], self.form.kinds[index], self.step
        size, bits = max(kind.type.bits // 8, 1), None
        if register := operand.register:
            home: InRegister | InText = InRegister(step.actor(self.lane), register)
            if register.type is BOOL:
                bits = (step.bits_at(self._offsets[index], 4) >> self.lane) & 1
            else:
                size = min(size, register.type.size)
                bits = step.bits_at(self._offsets[index] + self.lane * register.type.size, size)
        elif operand.variable:
            home = InText(f"the address of {variable_name(operand.variable.name)}")
        elif kind.special:
            home = InText(_SPECIAL_NAMES.get(kind.special, "an address"))
        else:
            home, bits = InText(), operand.number % (1 << kind.type.bits)
        return Datum(home, size, step.time, bits, meant(type_of(binding), size))

    def passing(self, how: How, datum: Datum, sources: Sequence[Datum], type: PtxType | None = None) -> Cause:
        """The cause of a datum that is these others, end to end."""
        event = self.step.event(self.lane)
        if len(sources) > 1:
            return Cause(How.PIECED, event, tuple(sources))
        source = sources[0]
        if source.size == datum.size:
            source = source._replace(
                bits=datum.bits if source.bits is None else source.bits, type=datum.type or source.type
            )
        return Cause(how, event, (source,), type=type, condition=self.guard)


def cut(data: Sequence[Datum], start: int, size: int) -> list[Datum]:
    """Some of the bytes of these, which lie end to end."""
    parts = []
    for datum in data:
        if (low := max(start, 0)) < (high := min(start + size, datum.size)):
            parts.append(datum.part(low, high - low))
        start -= datum.size
    return parts
