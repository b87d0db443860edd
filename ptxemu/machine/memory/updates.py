"""How memory carries out an atomic operation: for one lane after another, lowest first, with adders of its own."""

import contextlib
import functools
from collections.abc import Callable

from ptxemu import jit
from ptxemu.jit import BOOL, U32, Type, Value, Variable, where
from ptxemu.machine.floats import arithmetic
from ptxemu.machine.floats.formats import DOUBLE, SINGLE, Format, format_of, widen
from ptxemu.machine.floats.rounding import Rounding, narrow
from ptxemu.machine.lanes import Lanes
from ptxemu.machine.memory import float_sums
from ptxemu.machine.memory.ordered_sums import OrderedSums, unless_logged
from ptxemu.machine.memory.rows import from_rows, to_rows
from ptxemu.machine.warp import Warp
from ptxemu.model.spaces import Address
from ptxemu.model.state import WARP_SIZE, LoggedSum

AtomicValue = Lanes | list[Lanes]
"""A vector and a b128 are lists."""


def float_update(op: str, old: Value, b: Value, format: Format, *, in_shared: Value) -> Value:
    """Shared memory is updated by a loop of ordinary instructions, and global memory by the L2 cache's own adder."""
    if format == SINGLE:
        kept, flushed = (arithmetic.add(old, b, Rounding.NEAREST, ftz) for ftz in (False, True))
        return where(in_shared, kept, flushed)
    if format == DOUBLE:
        total = arithmetic.add(b, old, Rounding.NEAREST, False)
        # The cache passes a NaN on as it is, even a signalling one.
        return where(in_shared, total, where(jit.is_nan(b), b, where(jit.is_nan(old), old, total)))
    old, b = widen(old, format), widen(b, format)
    return narrow(old + b if op == "add" else arithmetic.extreme(old, b, larger=op == "max", keep_nan=False), format)


def by_lane(operand: AtomicValue) -> Callable[[Value], Value]:
    """Gives one lane's elements as a vector."""
    if not isinstance(operand, list):
        return (operand if operand.count == 1 else jit.Array.of(operand)).__getitem__
    rows, type = to_rows(operand), operand[0].type
    return lambda lane: jit.load(rows + lane * (type.size * len(operand)), type, len(operand))


def in_turn(
    pointers: Lanes, mask: Value, like: AtomicValue, update: Callable[[Value, Value], Value], *, contended: bool = False
) -> tuple[AtomicValue, Value]:
    """Replace each lane's memory with `update(old, lane)`.

    Returns the old values, shaped `like` an operand, and whether any has changed. Other host threads can be at
    the same word only if it is `contended`: otherwise blocks take turns.
    """
    type, count = (like[0].type, len(like)) if isinstance(like, list) else (like.type, 1)
    targets, rows = jit.Array.of(pointers), jit.spill(jit.constant(0, type, WARP_SIZE * count))
    changes = Variable(jit.constant(False, BOOL))
    with jit.for_each_bit(mask) as lane:
        old = Variable(jit.load(targets[lane], type, count))
        if contended:
            with jit.forever() as retry:
                expected = old.value
                old.value = jit.compare_and_swap(targets[lane], expected, update(expected, lane))
                retry.exit_if(old.value == expected)
        else:
            jit.store(targets[lane], new := update(old.value, lane))
            changes.value |= jit.any_of(new != old.value)
        jit.store(rows + lane * (type.size * count), old.value)
    olds = from_rows(rows, type, count)
    return olds if isinstance(like, list) else olds[0], changes.value


@jit.routine
def _add_floats(pointers: Lanes, mask: Value, addends: Lanes, shared_lanes: Value) -> tuple[AtomicValue, Value]:
    """As `in_turn`, for one f32 or f64 a lane."""
    with float_sums.added_plainly(pointers, mask, addends) as outcome:
        jit.leave(outcome)

    def update(old: Value, lane: Value) -> Value:
        return float_update("add", old, addends[lane], format_of(old), in_shared=((shared_lanes >> lane) & 1) != 0)

    return in_turn(pointers, mask, addends, update)


@functools.cache
def _logged_sum(type: Type) -> jit.Compiled:
    def carry_out(entry: LoggedSum) -> None:
        addends = jit.load(entry.address_of("addends"), type, WARP_SIZE)
        _add_floats(entry.pointers, entry.lanes, addends, jit.constant(0, U32))

    return jit.draft(carry_out, [LoggedSum]).compile()


def sum_floats(
    warp: Warp, address: Address, pointers: Lanes, addends: Lanes, shared_lanes: Value, *, can_wait: bool
) -> Lanes:
    """Returns the old values. A sum that `can_wait` is only logged, in a launch that reads none of those."""
    olds = Variable(jit.constant(0, addends.type, WARP_SIZE))
    with contextlib.ExitStack() as stack:
        if can_wait and OrderedSums in warp.hooks:
            stack.enter_context(unless_logged(warp, address, pointers, addends, _logged_sum(addends.type)))
        found, changes = _add_floats(pointers, warp.mask, addends.broadcast(WARP_SIZE), shared_lanes)
        assert isinstance(found, Value)
        olds.value = found
        warp.signal(address.space, changes)
    return olds.value
