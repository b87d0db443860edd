"""One step back from a register, by what the instruction that wrote it declares."""

from __future__ import annotations

from collections.abc import Callable

from ptxemu.base.forks import lazy
from ptxemu.isa.tensor.tcgen05.moves import move_of
from ptxemu.model.conduct import Act, Formula, Spread
from ptxemu.model.program import Binding, Flow, Form
from ptxemu.model.state import WARP_SIZE
from ptxemu.observers.why import fragments, tensor_memory
from ptxemu.observers.why.atlas import Atlas
from ptxemu.observers.why.history import LaunchHistory
from ptxemu.observers.why.memory_causes import memory_cause
from ptxemu.observers.why.operands import PastOperands, cut, type_of
from ptxemu.observers.why.plans import lands_in_registers
from ptxemu.observers.why.probe import copied_bytes
from ptxemu.observers.why.records import RowRole
from ptxemu.observers.why.terms import AtKey, Cause, Datum, How, InRegister, Occasion, Part, element_type, meant
from ptxemu.runtime.faults import lanes_in


class Causes:
    def __init__(self, history: LaunchHistory, atlas: Atlas) -> None:
        self.history, self.atlas, self.program = history, atlas, history.program

    def of(self, datum: Datum) -> Cause:
        home = datum.home
        if isinstance(home, AtKey):
            return memory_cause(self.history, self.atlas, datum, home.key)
        if not isinstance(home, InRegister):
            return Cause(How.CONSTANT)
        actor, writers = home.actor, self.history.plans.writers[home.register]
        for step in self.history.runs_before(actor, writers + self._calls if actor.depth else writers, datum.time):
            instruction = self.program.instructions[step.pc]
            if instruction.form.flow is Flow.CALL:
                if step.depth < actor.depth:
                    break  # The register's life began there.
            elif step.depth == actor.depth and step.is_landing == lands_in_registers(instruction):
                return self._result(PastOperands(self.history, step, actor.lane), datum, home)
        return Cause(How.UNWRITTEN)

    def stack_of(self, event: Occasion) -> list[int]:
        """Its pc, and then that of each call that led there."""
        stack, depth = [event.pc], event.actor.depth
        for step in self.history.runs_before(event.actor, self._calls if depth else (), event.time):
            if step.depth < depth:
                stack.append(step.pc)
                if not (depth := step.depth):
                    break
        return stack

    @lazy
    def _calls(self) -> tuple[int, ...]:
        return self._pcs(lambda form: form.flow is Flow.CALL)

    @lazy
    def _shuffles(self) -> tuple[int, ...]:
        return self._pcs(lambda form: form.spread is Spread.SHUFFLE)

    def _pcs(self, is_wanted: Callable[[Form], bool]) -> tuple[int, ...]:
        return tuple(pc for pc, each in enumerate(self.program.instructions) if is_wanted(each.form))

    def _result(self, past: PastOperands, datum: Datum, home: InRegister) -> Cause:
        form, operands = past.form, past.instruction.operands
        results = [(each, index) for each in form.outputs for index in each.operands]
        binding, index = next(each for each in reversed(results) if operands[each[1]].register is home.register)
        # A result that is narrower than its register is extended, which makes it no other number.
        width, number = max(form.kinds[index].type.bits // 8, 1), index - binding.operands.start
        start = min(home.byte, width - 1)
        size = min(datum.size, width - start)
        datum = datum if start == home.byte and size == datum.size else _narrowed(datum, home, start, size)
        offset, acts = number * width + start, form.acts

        if Act.MULTIPLIES in acts:
            return fragments.product_cause(past, self.atlas, datum, number, start)
        if move := move_of(form):
            cells = tensor_memory.loaded_from(past, move, number, start, size)
            return past.passing(How.LOADED, datum, _with_bits_of(datum, cells))
        if (Act.LOADS | Act.CONVERGES) in acts:
            if cause := fragments.widened_from(past, number, start, size):
                return cause
            sources = fragments.loaded_from(past, number, start, size)
            return past.passing(How.LOADED, datum, _with_bits_of(datum, sources))
        if acts & (Act.LOADS | Act.UPDATES):
            row = next(each for each in past.step.rows if each.lane == past.lane)
            return past.passing(How.LOADED, datum, [Datum(AtKey(row.key + offset), size, row.time, None)])
        if Act.TENSOR_CORE in acts:
            return past.passing(How.SHUFFLED, datum, [each for _, each in fragments.transposed_from(past, start, size)])
        if form.spread is Spread.SHUFFLE and binding is form.outputs[0]:
            return self._shuffled(past, datum, start)
        is_altered = any(each.register and each.number for each in operands) or any(x.inverted for x in form.kinds)
        if form.formula is Formula.MOVE and not is_altered:
            return past.passing(How.MOVED, datum, cut(past.every(past.bindings), offset, size), type_of(binding))
        if form.formula is Formula.CHOICE:
            first, second, condition = past.every(past.bindings)
            chosen = first if bool(condition.bits) != form.kinds[past.bindings[-1].operands[0]].inverted else second
            cause = past.passing(How.CHOSEN, datum, [chosen.part(start, size)], type_of(binding))
            return cause._replace(condition=condition, is_fixed=False)
        return _rearranged(past, datum, binding, index, start) or _computed(past, binding, offset, size)

    def _shuffled(self, past: PastOperands, datum: Datum, start: int) -> Cause:
        """A lane on another path made its offer at its own last shuffle."""
        step, lane = past.step, past.step.bits_at(past.extra + past.lane, 1)
        if lane == WARP_SIZE:
            return Cause(How.ABSENT, step.event(past.lane))
        if not (step.mask >> lane) & 1:
            step = next(self.history.runs_before(step.actor(lane), self._shuffles, step.time))
        giver = PastOperands(self.history, step, lane)
        return past.passing(How.SHUFFLED, datum, cut(giver.every(giver.bindings[:1]), start, datum.size))


def _narrowed(datum: Datum, home: InRegister, start: int, size: int) -> Datum:
    bits = datum.part(0, size).bits if start == home.byte else None
    return Datum(home._replace(byte=start), size, datum.time, bits)


def _with_bits_of(datum: Datum, sources: list[Datum]) -> list[Datum]:
    start, known = 0, []
    for source in sources:
        known.append(source._replace(bits=datum.part(start, source.size).bits))
        start += source.size
    return known


def _rearranged(past: PastOperands, datum: Datum, binding: Binding, result: int, start: int) -> Cause | None:
    """If a shift, a mask or a permutation has only moved whole bytes, perhaps beside constant ones."""
    form, type = past.form, type_of(binding)
    is_on_bits = type is not None and type.kind in "bus" and type is element_type(type)
    if form.spread is not Spread.PROBE or form.takes_warp or not is_on_bits or any(each.special for each in form.kinds):
        return None
    indices = [index for each in past.bindings for index in each.operands]
    inputs = dict(zip(indices, past.every(past.bindings), strict=True))
    in_registers = {index: each.bits or 0 for index, each in inputs.items() if isinstance(each.home, InRegister)}
    followed = copied_bytes(past.instruction, in_registers, result)[start : start + datum.size]
    # Where a byte could be either of two, as when both are zero, its neighbours may tell.
    options = [{(index, byte - at) for index, byte in each or ()} for at, each in enumerate(followed)]
    if len(whole := set.intersection(*options)) == 1:
        [(index, byte)] = whole
        return past.passing(How.MOVED, datum, [inputs[index].part(byte, datum.size)])._replace(is_fixed=False)
    if not any(options) or any(each is None or len(each) > 1 for each in followed):
        return None
    runs: dict[tuple[int, int], list[int]] = {}
    for at, each in enumerate(options):
        for key in each:
            runs.setdefault(key, []).append(key[1] + at)
    parts = (inputs[index].part(taken[0], taken[-1] + 1 - taken[0]) for (index, _), taken in runs.items())
    return Cause(How.PIECED, past.step.event(past.lane), tuple(parts), is_fixed=False)


def _computed(past: PastOperands, binding: Binding, offset: int, size: int) -> Cause:
    form, step, type = past.form, past.step, type_of(binding)
    inputs, element = past.every(past.bindings), element_type(type)
    if Act.MEETS in form.acts and form.spread is Spread.PROBE:
        members = (inputs[-1].bits or 0) if len(inputs) > 1 else step.mask
        lanes = map(past.in_lane, lanes_in(members & step.mask))
        inputs = [each for lane in lanes for each in lane.every(past.bindings[:1])]
    elif form.takes_warp and form.acts:
        # All else that the machine gives comes from memory, or from no value in particular.
        rows = [row for row in step.rows if row.lane == past.lane and row.role == RowRole.READ]
        inputs = [
            Datum(AtKey(key), length, time, step.epoch.bits_at(data, length), meant(type, length))
            for time, key, _, length, _, data, *_ in rows
        ]
    elif element and element is not type and size <= element.size:
        inputs = _of_one_half(inputs, offset // element.size)
    # A running total comes by either of two inputs, or by the last of three.
    totals = {2: (0, 1), 3: (2,)}.get(len(inputs), ())
    parts = tuple(
        Part.ADDEND if form.formula is Formula.LOGIC or (at in totals and each.type is element) else Part.OPERAND
        for at, each in enumerate(inputs)
    )
    return Cause(How.COMPUTED, step.event(past.lane), tuple(inputs), parts, element, past.guard)


def _of_one_half(inputs: list[Datum], half: int) -> list[Datum]:
    """Pairs are computed half by half. Of two numbers that are converted to a pair, the first is its upper half."""
    pairs = [each.type is not None and element_type(each.type) is not each.type for each in inputs]
    if not any(pairs):
        return inputs[1 - half : 2 - half] if len(inputs) == 2 else inputs
    return [_half_of(each, half) if is_pair else each for each, is_pair in zip(inputs, pairs, strict=True)]


def _half_of(pair: Datum, half: int) -> Datum:
    size = pair.size // 2
    return pair.part(half * size, size)._replace(type=meant(pair.type, size))
