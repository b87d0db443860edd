"""One step back from memory: to the store, atomic or copy that wrote it, or to what the launch was given."""

from __future__ import annotations

from ptxemu.model.conduct import Act
from ptxemu.observers.why import fragments, tensor_memory
from ptxemu.observers.why.atlas import Atlas
from ptxemu.observers.why.epochs import PastRow, PastStep
from ptxemu.observers.why.history import LaunchHistory
from ptxemu.observers.why.operands import PastOperands, cut, type_of
from ptxemu.observers.why.records import IN_CLUSTER, RowRole
from ptxemu.observers.why.terms import AtKey, Cause, Datum, How, Part, element_type, meant


def memory_cause(history: LaunchHistory, atlas: Atlas, datum: Datum, key: int) -> Cause:
    time = datum.time
    while found := history.write_before(key, datum.size, time):
        step, row = found
        low, high = max(row.key - key, 0), min(row.key + row.size - key, datum.size)
        if high - low < datum.size:
            parts = [datum.part(start, stop - start) for start, stop in ((0, low), (low, high), (high, datum.size))]
            return Cause(How.PIECED, None, tuple(each for each in parts if each.size))
        cause = _written_by(history, atlas, step, row, datum, key - row.key)
        if not cause.how.is_move or datum.bits is None or cause.inputs[0].bits in (None, datum.bits):
            return cause
        # Memory that is freed and used again is unwritten again. Under a seed, a load may see an older write.
        if datum.is_unwritten or history.execution.configuration.seed is None:
            return Cause(How.UNWRITTEN if datum.is_unwritten else How.UNKNOWN)
        time = row.time
    if key >= IN_CLUSTER:
        return Cause(How.UNKNOWN if datum.bits and datum.size > 1 and not datum.is_unwritten else How.UNWRITTEN)
    first = datum if datum.bits is not None else datum._replace(bits=history.first_bits(key, datum.size))
    return Cause(How.UNWRITTEN if first.is_unwritten else How.GIVEN)


def _written_by(history: LaunchHistory, atlas: Atlas, step: PastStep, row: PastRow, datum: Datum, offset: int) -> Cause:
    past, event = PastOperands(history, step, row.lane), step.event(row.lane)
    source = datum._replace(home=AtKey(row.source + offset), time=step.row_time)
    match row.role:
        case RowRole.FILL:
            return Cause(How.FILLED, event)
        case RowRole.COPY | RowRole.ROUND:
            return Cause(How.COPIED, event, (source if row.role == RowRole.COPY else source._replace(bits=None),))
        case RowRole.COMBINE:
            added = source._replace(bits=step.epoch.bits_at(row.data + row.size + offset, datum.size))
            inputs = added, _found(step, row, datum)
            return Cause(How.COMPUTED, event, inputs, (Part.OPERAND, Part.ADDEND), datum.type)
    if Act.TENSOR_MEMORY in past.form.acts:
        return tensor_memory.cause_of_write(past, atlas, row, datum, offset)
    if step.is_landing:
        issues = history.runs_before(step.actor(row.lane), (step.pc,), step.detail)
        past = PastOperands(history, next(each for each in issues if not each.is_landing), row.lane)
    acts = past.form.acts
    if row.role == RowRole.UPDATE:
        return _updated(past, step, row, datum)
    if Act.COPIES in acts:
        read = next(each for each in step.rows if each.lane == row.lane and each.role == RowRole.READ)
        return past.passing(How.COPIED, datum, [source._replace(home=AtKey(read.key + offset))])
    if Act.CONVERGES in acts:
        held = fragments.stored_from(past, (row.time - step.row_time) * row.size + offset, datum.size)
        return past.in_lane(held[0][0]).passing(How.STORED, datum, [each for _, each in held])
    values = past.every(past.bindings[-1:])
    if sum(each.size for each in values) != row.size:
        return Cause(How.UNKNOWN, event)
    return past.passing(How.STORED, datum, cut(values, offset, datum.size), type_of(past.bindings[-1]))


def _found(step: PastStep, row: PastRow, datum: Datum) -> Datum:
    """What was there before the step."""
    assert isinstance(datum.home, AtKey)
    return datum._replace(time=step.row_time, bits=step.epoch.bits_at(row.data + datum.home.key - row.key, datum.size))


def _updated(past: PastOperands, step: PastStep, last: PastRow, datum: Datum) -> Cause:
    """All the lanes that have updated it in this step, up to the last, are one cause."""
    assert isinstance(datum.home, AtKey)
    binding, offset = past.bindings[-1], datum.home.key - last.key
    lanes = [past.in_lane(row.lane) for row in step.rows if row.key == last.key and row.time <= last.time]
    given = [cut(each.every([binding]), offset, datum.size) for each in lanes]
    type = element_type(type_of(binding))
    old = _found(step, last, datum)._replace(type=meant(type, datum.size) or datum.type)
    if Act.REPLACES in past.form.acts:
        return lanes[-1].passing(How.STORED, datum, given[-1], type)
    if len(past.bindings) > 1:
        # It compares and swaps: the last lane to find what it expected has stored, if any has.
        whole = step.epoch.bits_at(last.data, last.size)
        cause = Cause(How.MOVED, step.event(last.lane), (old,))
        for each, values in zip(lanes, given, strict=True):
            expected, new = (_joined(each.every([one])) for one in past.bindings)
            if expected == whole:
                whole, cause = new, each.passing(How.STORED, datum, values, type)
        return cause
    operands = [each._replace(type=each.type or old.type) for values in given for each in values]
    parts = (*[Part.OPERAND] * len(operands), Part.ADDEND)
    return Cause(How.COMPUTED, step.event(last.lane), (*operands, old), parts, type, repeats=len(lanes))


def _joined(data: list[Datum]) -> int:
    return sum((each.bits or 0) << (64 * index) for index, each in enumerate(data))
