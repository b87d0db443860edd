"""Takes many steps for one: those of one source line, and those of an accumulation."""

from __future__ import annotations

import contextlib
import heapq
import itertools
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ptxemu.base.places import SourcePlace
from ptxemu.model.conduct import Act
from ptxemu.model.source_map import source_map
from ptxemu.observers.why.causes import Causes
from ptxemu.observers.why.elements import Index
from ptxemu.observers.why.history import OutOfReach
from ptxemu.observers.why.records import EPOCH_SHIFT
from ptxemu.observers.why.terms import AtKey, Cause, Datum, How, InText, Occasion, Oddity, Part
from ptxemu.observers.why.trails import Hop, ValueTrail, follow, skip_loop

_MOST_STEPS, _MOST_TERMS = 1100, 4200
_LONGEST_CYCLE = 150
_FEWEST_ACCUMULATED = 2
_WITHIN_EPOCH = (1 << EPOCH_SHIFT) - 1
_STEPS_FOR_SUMMARIES, _FEWEST_FOR_ONE = 24_000, 600


class FoldInput(NamedTuple):
    """An input of a fold. `weight` is how much it counts towards the result; `trail` is None if it is yet to follow."""

    datum: Datum
    part: Part
    weight: float
    trail: ValueTrail | None = None


@dataclass
class Fold:
    """`steps` counts by pc. `skipped` more are counted but not listed, and `is_open` if not even that is all."""

    steps: Counter[int] = field(default_factory=Counter)
    terms: list[FoldInput] = field(default_factory=list)
    accumulated: int = 0
    skipped: int = 0
    is_open: bool = False
    start: FoldInput | None = None
    """What a skipped loop began with."""


@dataclass
class Sources:
    """The inputs that some values came from. Unless it `is_whole`, there are more."""

    elements: dict[str, set[Index]] = field(default_factory=dict)
    specials: set[str] = field(default_factory=set)
    others: set[How] = field(default_factory=set)
    is_whole: bool = True


class _Member(NamedTuple):
    trail: ValueTrail
    parent: _Member | None
    is_total: bool = True
    """It is a step of the accumulation itself, and not only of the same line."""


class Folder:
    def __init__(self, causes: Causes) -> None:
        self._causes, self._history, self._program = causes, causes.history, causes.program
        self._lines = source_map(self._program)
        self._places: dict[Hashable, SourcePlace | None] = {}
        self._steps_left = _STEPS_FOR_SUMMARIES

    def place_of(self, event: Occasion) -> SourcePlace | None:
        stack = [event.pc]
        with contextlib.suppress(OutOfReach):
            stack = self._causes.stack_of(event) if event.actor.depth else stack
        if (key := tuple(stack)) not in self._places:
            self._places[key] = self._lines.place_of(stack)
        return self._places[key]

    def site_of(self, event: Occasion) -> Hashable:
        place = self.place_of(event) if self._lines.leads else None
        return place.site if place else self._program.line_at(event.pc)

    def fold(self, trail: ValueTrail) -> Fold:
        """Two sums in a row read better as two."""
        fold = self._grow(trail, self._cycle(trail))
        is_product = any(term.part is Part.ROW for term in fold.terms)
        return fold if is_product or not 0 < fold.accumulated < _FEWEST_ACCUMULATED else self._grow(trail, None)

    def single(self, trail: ValueTrail) -> Fold:
        assert trail.cause.event
        return Fold(Counter({trail.cause.event.pc: trail.cause.repeats}), [*_terms(trail.cause)])

    def _grow(self, root: ValueTrail, cycle: set[tuple[int, int]] | None) -> Fold:
        """The latest step is taken first, so that no epoch is needed twice. With no `cycle`, nothing accumulates."""
        fold, order, seen = Fold(), itertools.count(), set[Hashable]()
        pending = [(0, next(order), _Member(root, None))]
        while pending and len(seen) < _MOST_STEPS and len(fold.terms) < _MOST_TERMS:
            member = heapq.heappop(pending)[2]
            cause = member.trail.cause
            assert cause.event
            fold.steps[cause.event.pc] += cause.repeats
            for term in _terms(cause):
                if term.part is Part.ADDEND and not member.is_total:
                    term = term._replace(part=Part.OPERAND)
                child = self._try(term.datum) if term.part in (Part.OPERAND, Part.ADDEND) else None
                if not child or not (event := child.cause.event) or not child.cause.inputs or Oddity.of(child.value):
                    fold.terms.append(term._replace(trail=child))
                    continue
                accumulates = cycle is not None and self._accumulates(root, cause.event, term.part, event, cycle)
                if not accumulates and not self._is_same_line(cause.event, event):
                    fold.terms.append(term._replace(trail=child))
                elif (key := (event, child.end.home)) not in seen:
                    seen.add(key)
                    fold.accumulated += accumulates
                    heapq.heappush(pending, (-event.time, next(order), _Member(child, member, accumulates)))
        if pending:
            self._skip_rest(fold, [each for *_, each in pending])
        return fold

    def _skip_rest(self, fold: Fold, rest: list[_Member]) -> None:
        """The longest chain is counted natively, to its start."""
        last = max(rest, key=lambda each: sum(1 for _ in _ancestry(each)))
        hops = []
        for member in _ancestry(last):
            if member.parent:
                parent = member.parent.trail
                hops += [*reversed(member.trail.hops), Hop(parent.end, parent.cause, member.trail.start)]
        fold.is_open = True
        with contextlib.suppress(OutOfReach):
            start, fold.skipped = skip_loop(self._history, last.trail.end, hops[::-1])
            fold.start, fold.is_open = FoldInput(start, Part.ADDEND, 0), len(rest) > 1 or not fold.skipped
        fold.start = fold.start or FoldInput(last.trail.start, Part.ADDEND, 0)

    def _try(self, datum: Datum) -> ValueTrail | None:
        with contextlib.suppress(OutOfReach), self._history.for_detail():
            return follow(self._causes, datum)
        return None

    def _is_same_line(self, parent: Occasion, child: Occasion) -> bool:
        """What the assembler or the compiler has added goes with what uses it."""
        if self._program.instructions[child.pc].hidden:
            return True
        if not self._lines.leads or not self.place_of(parent):
            return False
        return not self.place_of(child) or self.site_of(parent) == self.site_of(child)

    def _accumulates(
        self, root: ValueTrail, parent: Occasion, part: Part, child: Occasion, cycle: set[tuple[int, int]]
    ) -> bool:
        assert root.cause.event
        ours, theirs = (self._program.instructions[each.pc].form for each in (root.cause.event, child))
        is_alike = ours.meaning is theirs.meaning or Act.UPDATES in (ours.acts & theirs.acts)
        return (part is Part.ADDEND and is_alike) or (parent.pc, child.pc) in cycle

    def _cycle(self, root: ValueTrail) -> set[tuple[int, int]]:
        """If a step's result feeds its own next turn: the pcs on the way, each with the one before it."""
        first, budget = root.cause.event, _LONGEST_CYCLE
        assert first
        pending = [(root.cause, [first.pc])]
        while pending and budget > 0:
            cause, pcs = pending.pop()
            terms = [each for each in _terms(cause) if each.part in (Part.OPERAND, Part.ADDEND)][-3:]
            for child in filter(None, (self._try(each.datum) for each in terms)):
                budget -= 1
                if (event := child.cause.event) and child.cause.inputs and event.actor == first.actor:
                    if event.pc == first.pc:
                        return set(itertools.pairwise([*pcs, first.pc]))
                    if event.pc not in pcs:
                        pending.append((child.cause, [*pcs, event.pc]))
        return set()

    def sources(self, data: Iterable[Datum]) -> Sources:
        """As far as a bounded search finds them."""
        found, order, seen = Sources(), itertools.count(), set[Hashable]()
        pending = [(-(each.time | _WITHIN_EPOCH), next(order), each) for each in data]
        heapq.heapify(pending)
        budget = max(self._steps_left // 2, _FEWEST_FOR_ONE)
        while pending and len(seen) < budget:
            datum = heapq.heappop(pending)[2]
            if isinstance(datum.home, InText):
                found.specials.update([datum.home.name] if datum.home.name.startswith("%") else [])
                continue
            if datum.identity in seen:
                continue
            seen.add(datum.identity)
            try:
                with self._history.for_detail():
                    cause = self._causes.of(datum)
            except OutOfReach:
                found.is_whole = False
                continue
            # Within an epoch it goes deep first, so that it has reached some inputs if it must give up.
            for each in cause.inputs:
                heapq.heappush(pending, (-(each.time | _WITHIN_EPOCH), -next(order), each))
            if cause.how is How.GIVEN and isinstance(datum.home, AtKey):
                for name, index, _ in self._causes.atlas.elements_at(datum.home.key, datum.size):
                    found.elements.setdefault(name, set()).add(index)
            elif not cause.inputs:
                found.others.add(cause.how)
        # Where one search has had to give up, the next is likely to.
        self._steps_left = self._steps_left // 8 if pending else self._steps_left - len(seen)
        found.is_whole &= not pending
        return found


def _ancestry(member: _Member | None) -> Iterator[_Member]:
    while member:
        yield member
        member = member.parent


def _terms(cause: Cause) -> Iterator[FoldInput]:
    """The two factors of a pair weigh what their product does."""
    parts = cause.parts or [Part.OPERAND] * len(cause.inputs)
    weights = [_magnitude(each) for each in cause.inputs]
    if depth := parts.count(Part.ROW):
        products = [a * b for a, b in zip(weights[:depth], weights[depth : 2 * depth], strict=True)]
        if blocks := parts.count(Part.SCALE) // 2:
            scales = [a * b for a, b in zip(weights[-2 * blocks : -blocks], weights[-blocks:], strict=True)]
            products = [each * scales[at * blocks // depth] for at, each in enumerate(products)]
        weights[: 2 * depth] = [np.inf if np.isnan(each) else each for each in products] * 2
    return (FoldInput(*each) for each in zip(cause.inputs, parts, weights, strict=True))


def _magnitude(datum: Datum) -> float:
    number = datum.number
    magnitude = float(bool(datum.bits)) if number is None else abs(float(number))
    return np.inf if np.isnan(magnitude) else magnitude
