"""Chooses what of a value's history is worth a line."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ptxemu.model.spaces import Space
from ptxemu.observers.why.atlas import Atlas
from ptxemu.observers.why.causes import Causes
from ptxemu.observers.why.folds import Fold, Folder, FoldInput
from ptxemu.observers.why.history import LaunchHistory, OutOfReach
from ptxemu.observers.why.terms import AtKey, Datum, How, InRegister, InText, Occasion, Oddity, Part
from ptxemu.observers.why.trails import Hop, ValueTrail, follow, way_back
from ptxemu.observers.why.wording import Entry, Wording, spell_value

_LINES, _LINES_FOR_A_CHOICE = 32, 2
_MOST_HOPS, _MOST_LEGS = 8, 20
_LISTED_APART, _MOST_GROUPS, _OPERATIONS_SHOWN = 4, 5, 4
_NAMED_SPACES = Space.GLOBAL, Space.SHARED, Space.TENSOR
_PART_NAMES = {Part.ROW: "factors of A", Part.COLUMN: "factors of B", Part.SCALE: "scales"}


class Explainer:
    def __init__(self, history: LaunchHistory, atlas: Atlas) -> None:
        self._atlas, self._causes = atlas, Causes(history, atlas)
        self._folder, self._wording = Folder(self._causes), Wording(history.execution)
        self._explained: set[Hashable] = set()

    def answer(self, name: str, datum: Datum) -> str:
        trail = self._follow(datum)
        value = datum if datum.type or not trail or trail.end.size != datum.size else trail.value
        root = Entry(f"{name} = {spell_value(value)}")
        if trail and trail.hops and trail.hops[0].cause.how is How.STORED:
            root = self._entry(f"{root.text}, stored", trail.hops[0].cause.event)
            trail = trail._replace(hops=trail.hops[1:]) if trail.hops[1:] or trail.cause.inputs else trail
        if trail and not trail.hops and trail.cause.how in (How.GIVEN, How.UNWRITTEN) and not root.event:
            root.text += ", which nothing in this launch has written"
        else:
            root.children = [self._explain(datum, _LINES, trail)]
        return self._wording.render(root)

    def _follow(self, datum: Datum) -> ValueTrail | None:
        try:
            return follow(self._causes, datum)
        except OutOfReach:
            return None

    def _explain(self, datum: Datum, room: int, trail: ValueTrail | None = None) -> Entry:
        """In about `room` lines."""
        if not (trail := trail or self._follow(datum)):
            return Entry(f"{spell_value(datum)}, from too far back to follow")
        if (oddity := Oddity.of(trail.value)) and trail.cause.inputs:
            return self._odd(trail, oddity, room)
        hops = self._hops(trail, max(room - 2, 0))
        return _chained([*hops, self._origin(trail, room - len(hops))])

    # Moves

    def _hops(self, trail: ValueTrail, room: int) -> list[Entry]:
        """Those that take a value to another thread or through memory. Of one line's, the last tells enough."""
        value = spell_value(trail.value, self._dtype_at(trail.end))
        entries: list[Entry] = []
        for hop in trail.hops[: -1 if self._first_read(trail) else None]:
            if (text := self._hop_text(hop)) and (event := hop.cause.event):
                if entries and (last := entries[-1].event) and self._is_one_place(last, event):
                    entries[-1].text += f", {text}"
                else:
                    entries.append(self._entry(f"{value} {text}", event))
        if len(entries) > (most := min(room, _MOST_HOPS)):
            gap = [Entry(f"({len(entries) - most + 1} more moves)")] * (most > 2)
            return [*entries[: most - most // 2 - len(gap)], *gap, *entries[len(entries) - most // 2 :]]
        return entries

    def _first_read(self, trail: ValueTrail) -> Occasion | None:
        """The load of an input needs no line beside the input's own."""
        is_read = trail.hops and trail.cause.how in (How.GIVEN, How.UNWRITTEN) and self._name_in_memory(trail.end)
        return trail.hops[-1].cause.event if is_read else None

    def _hop_text(self, hop: Hop) -> str | None:
        how, (target, source) = hop.cause.how, (self._name_in_memory(each) for each in (hop.datum, hop.source))
        if how is How.SHUFFLED and isinstance(home := hop.source.home, InRegister):
            return f"shuffled from lane {home.actor.lane}"
        if how is How.STORED and target:
            return f"stored to {target}"
        if how in (How.LOADED, How.COPIED) and source:
            return f"{how.value} from {source}"
        return None

    def _name_in_memory(self, datum: Datum) -> str | None:
        """A thread's own memory is as good as a register, and a parameter needs no line for its load."""
        if isinstance(datum.home, AtKey) and self._atlas.space_of(datum.home.key) in _NAMED_SPACES:
            return self._atlas.name_of(datum.home.key, datum.size)
        return None

    # Where a trail ends

    def _origin(self, trail: ValueTrail, room: int) -> Entry:
        cause, end, value = trail.cause, trail.end, spell_value(trail.value, self._dtype_at(trail.end))
        if cause.inputs:
            if (key := (cause.event, end.home, end.size, cause.event or end.time)) in self._explained:
                return self._entry(f"{value}, as above", cause.event)
            self._explained.add(key)
            if cause.how is How.PIECED:
                children = self._children([FoldInput(each, Part.OPERAND, 0) for each in cause.inputs], room - 1)
                how = "pieced together" if len(children) > 1 else "widened"
                return self._entry(f"{value}, {how}", cause.event, children)
            return self._folded(value, trail, self._folder.fold(trail), room)
        if cause.how is How.CONSTANT:
            return self._constant(trail, value, room)
        if cause.how is How.COMPUTED and cause.event:
            return self._entry(f"{value} = {self._wording.operation(cause.event.pc)}", cause.event)
        if cause.event:
            return self._entry(f"{value}, {cause.how.value}", cause.event)
        if isinstance(end.home, AtKey):
            name = self._atlas.name_of(end.home.key, end.size)
            text = f"{name} = {value}, an input" if cause.how is How.GIVEN else f"{name}, {cause.how.value}"
            is_local = self._atlas.space_of(end.home.key) is Space.LOCAL
            return self._entry(text, trail.hops[-1].cause.event if trail.hops and is_local else self._first_read(trail))
        assert isinstance(end.home, InRegister)
        return Entry(f"the register {end.home.register.name}, {cause.how.value}")

    def _constant(self, trail: ValueTrail, value: str, room: int) -> Entry:
        """If it was chosen, the choice is what there is to explain."""
        assert isinstance(trail.end.home, InText)
        name, last = self._wording.special(trail.end.home.name), trail.hops[-1].cause if trail.hops else None
        text = f"{name} = {value}" if name else f"{value}, a constant"
        choice = next((hop.cause for hop in reversed(trail.hops) if hop.cause.condition), None)
        if choice and choice.condition and room > 1:
            reason = self._explain(choice.condition, min(room - 1, _LINES_FOR_A_CHOICE))
            return self._entry(f"{text}, chosen because of", choice.event, [reason])
        return self._entry(text, last.event if last and not name else None)

    def _folded(self, value: str, trail: ValueTrail, fold: Fold, room: int, ending: str = "") -> Entry:
        steps, data = fold.steps.total() + fold.skipped, [term.datum for term in fold.terms]
        counts: Counter[str] = Counter()
        for pc, count in fold.steps.items():
            counts[self._wording.operation(pc)] += count
        names = [*counts][:_OPERATIONS_SHOWN] + ["..."] * (len(counts) > _OPERATIONS_SHOWN)
        if steps > 1:
            text = f"{'over ' * fold.is_open}{steps:,} steps of {', '.join(names)}"
        else:
            text = f"{names[0]}({', '.join(map(self._operand_text, data))})" if len(data) <= _LISTED_APART else names[0]
        terms = [each for each in fold.terms if self._is_telling(each, fold)]
        entry = self._entry(f"{value} = {text}{ending}", trail.cause.event)
        if room <= 1 and terms:
            sources = self._wording.sources(self._folder.sources(data), has_more=fold.start is not None)
            entry.children = [Entry(f"... from {sources}" if sources else "...")]
        else:
            start = [self._explain(fold.start.datum, max(room // 3, 2))] if fold.start else []
            for each in start:
                each.text = f"{'before those' if fold.is_open else 'at first'}, {each.text}"
            left = room - 1 - sum(each.size for each in start)
            entry.children = self._children(terms, left, fold) + start
        return entry

    def _operand_text(self, datum: Datum) -> str:
        if isinstance(datum.home, InText) and datum.home.name:
            return self._wording.special(datum.home.name)
        return spell_value(datum)

    @staticmethod
    def _is_telling(term: FoldInput, fold: Fold) -> bool:
        """A constant is in the line's text. But what an accumulation starts from is worth a line."""
        if isinstance(term.datum.home, InText):
            return False
        if not (trail := term.trail) or trail.cause.how is not How.CONSTANT or trail.end.home != InText():
            return True
        return any(hop.cause.condition for hop in trail.hops) or (term.part is Part.ADDEND and fold.accumulated > 0)

    # Inputs

    def _children(self, terms: Sequence[FoldInput], room: int, fold: Fold | None = None) -> list[Entry]:
        """Each has an equal share of the room that those before it have left."""
        distinct = [*{self._identity(each): each for each in terms}.values()]
        groups: dict[Hashable, list[FoldInput]] = {}
        has_more = bool(fold and fold.start)
        is_apart = len(distinct) <= _LISTED_APART and not (has_more or (fold and fold.accumulated))
        for number, term in enumerate(distinct):
            groups.setdefault(number if is_apart else self._kind_of(term), []).append(term)
        shown = [*groups.values()]
        if len(shown) > _MOST_GROUPS:
            shown[_MOST_GROUPS - 1 :] = [[term for group in shown[_MOST_GROUPS - 1 :] for term in group]]
        entries: dict[int, Entry] = {}
        # Those that lead nowhere further go first, since they leave most of their share to the others.
        for at in sorted(range(len(shown)), key=lambda at: any(map(_leads_further, shown[at]))):
            entries[at] = self._group(shown[at], room // (len(shown) - len(entries)), has_more=has_more)
            room -= entries[at].size
        return [entries[at] for at in range(len(shown))]

    def _group(self, terms: list[FoldInput], room: int, *, has_more: bool) -> Entry:
        if len(terms) == 1:
            return self._explain(terms[0].datum, room, terms[0].trail)
        noun = _PART_NAMES.get(terms[0].part, "values") if terms[0].part is terms[-1].part else "values"
        text = f"the last {len(terms):,} {noun}" if has_more else f"{len(terms):,} {noun}"
        if sources := self._wording.sources(self._folder.sources(each.datum for each in terms)):
            text += f", from {sources}"
        if room <= 2:
            return Entry(text)
        largest = max(terms, key=lambda term: term.weight)
        return Entry(f"{text}; for one", children=[self._explain(largest.datum, room - 1, largest.trail)])

    @staticmethod
    def _identity(term: FoldInput) -> Hashable:
        if not (trail := term.trail) or term.part in _PART_NAMES:
            return term.datum.identity, term.part
        if isinstance(trail.end.home, InText):
            return trail.end.home, trail.end.bits
        return trail.cause.event, trail.end.home, trail.end.size

    def _kind_of(self, term: FoldInput) -> Hashable:
        if term.part in _PART_NAMES or not (trail := term.trail):
            return term.part
        if trail.cause.event:
            return self._folder.site_of(trail.cause.event)
        home = trail.end.home
        name = next(self._atlas.elements_at(home.key, trail.end.size)).name if isinstance(home, AtKey) else None
        return trail.cause.how, name and name.partition("+")[0]

    # NaNs and infinities

    def _odd(self, trail: ValueTrail, oddity: Oddity, room: int) -> Entry:
        """A place that it comes by again, as in a loop, is listed once and counted."""
        entries: dict[Hashable, Entry] = {}
        counts: Counter[Hashable] = Counter()
        last = None
        try:
            for leg in way_back(self._causes, trail, oddity):
                if last and (event := last.trail.cause.event):
                    counts[site := self._folder.site_of(event)] += last.trail.cause.repeats + last.skipped
                    entries.setdefault(site, self._passed_on(last.trail, event, oddity))
                for each in self._hops(leg.trail, _MOST_HOPS):
                    entries.setdefault((each.event and self._folder.site_of(each.event), "moved"), each)
                last = leg
            assert last
            ending = self._made(last.trail, oddity, max(room - len(entries), room // 2))
        except OutOfReach:
            ending = Entry(f"the {oddity.value} is from too far back to follow")
        if ending.event and counts[site := self._folder.site_of(ending.event)] < _LISTED_APART:
            entries.pop(site, None)
        for site, count in counts.items():
            if count > 1 and site in entries:
                entries[site].text += f", last of {count:,} steps"
        listed = [*entries.values()]
        if len(listed) > _MOST_LEGS:
            listed[_MOST_LEGS // 2 : -_MOST_LEGS // 2] = [Entry(f"({len(listed) - _MOST_LEGS} more lines pass it on)")]
        return _chained([*listed, ending])

    def _passed_on(self, trail: ValueTrail, event: Occasion, oddity: Oddity) -> Entry:
        inputs, operation = trail.cause.inputs, self._wording.operation(event.pc)
        listed = f"({', '.join(map(self._operand_text, inputs))})" * (len(inputs) <= _LISTED_APART)
        return self._entry(f"{_odd_value(trail, oddity)} = {operation}{listed}", event)

    def _made(self, trail: ValueTrail, oddity: Oddity, room: int) -> Entry:
        if trail.cause.how is not How.COMPUTED or not trail.cause.inputs:
            return self._origin(trail, room)
        fold = self._folder.single(trail)
        # Of a product's many pairs of factors, those that are infinite or overflow are the reason.
        if heaviest := max((term.weight for term in fold.terms if term.part is Part.ROW), default=0):
            kept = Part.ADDEND, Part.SCALE
            fold.terms = [term for term in fold.terms if term.part in kept or term.weight == heaviest]
        fold.terms = [term._replace(trail=self._follow(term.datum)) for term in fold.terms]
        return self._folded(_odd_value(trail, oddity), trail, fold, room, f": the {oddity.value} is made here")

    # Helpers

    def _entry(self, text: str, event: Occasion | None, children: Sequence[Entry] = ()) -> Entry:
        return Entry(text, event, event and self._folder.place_of(event), [*children])

    def _is_one_place(self, first: Occasion, second: Occasion) -> bool:
        return first.actor == second.actor and self._folder.site_of(first) == self._folder.site_of(second)

    def _dtype_at(self, datum: Datum) -> np.dtype[Any] | None:
        if not isinstance(datum.home, AtKey):
            return None
        return next(self._atlas.elements_at(datum.home.key, datum.size)).dtype


def _leads_further(term: FoldInput) -> bool:
    return not term.trail or bool(term.trail.cause.inputs)


def _odd_value(trail: ValueTrail, oddity: Oddity) -> str:
    """After a skip, only what it is like is known."""
    return oddity.value[:3].lower() if trail.end.bits is None else spell_value(trail.value)


def _chained(entries: Sequence[Entry]) -> Entry:
    for entry, following in itertools.pairwise(entries):
        entry.children = [following]
    return entries[0]
