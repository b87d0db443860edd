"""Settles whether a NaN in global memory was made in this launch, and words the fault."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Set
from typing import Any

import numpy as np

from ptxemu import jit
from ptxemu.base.errors import LaunchError
from ptxemu.engine.loaded import Loaded
from ptxemu.isa.dtypes import is_floating
from ptxemu.model.spaces import SLOT_BITS
from ptxemu.observers.why import questions
from ptxemu.observers.why.atlas import Atlas, Names
from ptxemu.observers.why.causes import Causes
from ptxemu.observers.why.folds import Folder
from ptxemu.observers.why.history import LaunchHistory, OutOfReach
from ptxemu.observers.why.terms import Actor, AtKey, Datum, How, Occasion, Oddity
from ptxemu.observers.why.trails import ValueTrail, follow, way_back
from ptxemu.observers.why.wording import Wording, spell_value
from ptxemu.runtime import faults
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.locations import quote, set_other, site_of
from ptxemu.runtime.outset import outset_of
from ptxemu.runtime.pages import Bytes, host_bytes

# A NaN that came in as input takes as long to clear as one that was made takes to blame.
_MOST_CASES, _MOST_REPLAYED_STEPS = 20_000, 400_000_000
_OPERANDS_SHOWN = 4


class NanCases:
    """Nothing is reported that involves an `ignored` pc. `stop` is called when there is no use in bringing more."""

    def __init__(
        self,
        execution: Execution,
        loaded: Loaded,
        names: Callable[[], Names],
        ignored: Set[int],
        stop: Callable[[], None],
        *,
        keeps_going: bool,
    ) -> None:
        self._loaded, self._names, self._outset = loaded, names, outset_of(execution.memory)
        self._ignored, self._stop, self._keeps_going = ignored, stop, keeps_going
        self._history: LaunchHistory | None = None
        self._mapped = self._cases = self._earlier_steps = 0
        self._reported: set[Hashable] = set()
        self._has_given_up = False

    def settle(self, execution: Execution, position: int, pc: int, pointer: int, size: int) -> None:
        """Some bytes that the step at `pc` has just written to global memory look like a NaN."""
        slot, allocation = next(x for x in execution.memory.allocations.items() if 0 <= pointer - x[1].host < x[1].size)
        offset, dtype = pointer - allocation.host, allocation.dtype
        is_number = dtype is not None and is_floating(dtype) and not _is_nan(allocation.contents, offset, dtype)
        if is_number or pc in self._ignored or self._has_given_up:
            return
        history = self._history_of(execution)
        self._cases += 1
        if self._cases > _MOST_CASES or self._earlier_steps + history.replayed_steps > _MOST_REPLAYED_STEPS:
            self._give_up(execution, pc, f"after {self._cases - 1:,} NaNs, there are too many to follow each")
            return
        try:
            instant, atlas = history.instant(position), Atlas(history, self._copied_names)
            key, causes = atlas.key_at((slot << SLOT_BITS) + offset, Actor(0, 0, 0)), Causes(history, atlas)
            bits = int.from_bytes(host_bytes(pointer, size).data, "little")
            *_, last = way_back(causes, follow(causes, Datum(AtKey(key), size, instant.rows, bits)), Oddity.NAN)
            if maker := _maker_of(last.trail):
                self._blame(execution, causes, last.trail, maker, atlas.name_of(key, size), pc)
        except OutOfReach:
            self._give_up(execution, pc, "a NaN comes from too far back to follow")

    def _give_up(self, execution: Execution, store: int, reason: str) -> None:
        """The launch must not pass for checked. It goes on only if it has a fault to end with."""
        if not execution.deferred_faults:
            hint = "check a smaller launch or one with fewer NaNs among its inputs, or ignore a line that means them"
            notes = [f"the last is written {quote(execution.program, store)}"]
            raise LaunchError(f"the check `nan` cannot finish: {reason}", limit="sanitize", notes=notes, hint=hint)
        self._has_given_up = True
        self._stop()
        execution.warnings.append(f"the check `nan` has stopped early: {reason}")

    def _history_of(self, execution: Execution) -> LaunchHistory:
        """A new one is needed only when the launch has found more memory."""
        if not self._history or self._mapped != len(self._outset.allocations):
            self._earlier_steps += self._history.replayed_steps if self._history else 0
            self._history, self._copied_names = questions.on_a_copy(
                self._loaded, execution, self._outset, self._names()
            )
            self._mapped = len(self._outset.allocations)
        return self._history

    def _blame(
        self, execution: Execution, causes: Causes, trail: ValueTrail, maker: Occasion, name: str, store: int
    ) -> None:
        program, stack = execution.program, causes.stack_of(maker)
        if not self._ignored.isdisjoint(stack) or (site := site_of(program, stack)) in self._reported:
            return
        self._reported.add(site)
        wording, inputs = Wording(execution), trail.cause.inputs
        if not inputs:
            how = "a constant"
        else:
            listed = [*map(spell_value, inputs)] if len(inputs) <= _OPERANDS_SHOWN else []
            inputs = tuple(each for each in inputs if listed or Oddity.INFINITY.is_in(each))
            how = wording.operation(maker.pc) + (f"({', '.join(listed)})" if listed else " of an infinity")
            sources = wording.sources(Folder(causes).sources(inputs))
            how += f", from {sources}" if sources else ""
        notes = [f"it is {how}", f"it is written to {name} {quote(program, store)}"]
        warp = maker.actor.warp % execution.plan.warps_per_block
        message, hint = "a NaN is made here, and reaches global memory", "`ptxemu why` shows each step of its way"
        fault = faults.fault_of_lanes(
            execution, maker.block, warp, [maker.actor.lane], "nan", message, notes, hint, stack
        )
        set_other(fault, program, store)
        if not self._keeps_going:
            raise fault
        execution.deferred_faults.append(fault)


def _is_nan(contents: Bytes, offset: int, dtype: np.dtype[Any]) -> bool:
    element = contents[offset - offset % dtype.itemsize :][: dtype.itemsize]
    return element.size < dtype.itemsize or bool(np.isnan(element.view(dtype)[0]))


def _maker_of(trail: ValueTrail) -> Occasion | None:
    """None if it came in, or is only an integer with the same bits."""
    cause = trail.hops[-1].cause if trail.cause.how is How.CONSTANT and trail.hops else trail.cause
    is_made = trail.cause.how is How.CONSTANT or (cause.how is How.COMPUTED and bool(cause.inputs))
    is_float = cause.type is not None and cause.type.is_float
    return cause.event if is_made and is_float and trail._replace(cause=cause).is_truly(Oddity.NAN) else None


@jit.callback
def nan_written(execution: Execution, position: int, pc: int, pointer: int, size: int) -> None:
    execution.attached(NanCases).settle(execution, position, pc, pointer, size)
