"""Which call an `inlined_at` means.

It names only a line and a column. If that lies in a function which is itself inlined twice, a compiler spells out the
whole chain the first time that it comes to each, and after that leaves open which is meant. So for later rounds of an
unrolled loop, this goes by the pointer that an access uses, or else by the instruction before it.
"""

from collections import defaultdict
from collections.abc import Hashable

from ptxemu.base.places import Loc
from ptxemu.model.conduct import Formula
from ptxemu.model.program import Instruction, Operand, Register, Style

_Place = tuple[int, ...]
_CALLS_COMPARED = 100


class _Pointers:
    """Each register as a base and a constant offset. Those that are computed alike have one base, which is a number."""

    def __init__(self) -> None:
        self._bases: dict[Hashable, int] = {}
        self._values: dict[Register, tuple[int, int]] = {}

    def used_by(self, instruction: Instruction) -> list[tuple[int, int]]:
        addresses = (each for each in instruction.form.inputs if each.style is Style.ADDRESS)
        return [self._value(instruction.operands[each.operands[0]]) for each in addresses]

    def follow(self, instruction: Instruction) -> None:
        if len(results := instruction.writes) != 1:
            return
        form = instruction.form
        inputs = [self._value(instruction.operands[index]) for each in form.inputs for index in each.operands]
        if form.formula in (Formula.MOVE, Formula.ADDRESS, Formula.CONVERSION, Formula.SUM):
            bases, offset = sorted(base for base, _ in inputs if base), sum(offset for _, offset in inputs)
            self._values[results[0]] = bases[0] if len(bases) == 1 else self._base(tuple(bases)), offset
        else:
            self._values[results[0]] = self._base((form, *inputs)), 0

    def _value(self, operand: Operand) -> tuple[int, int]:
        """A constant's base is 0."""
        if operand.register in self._values:
            base, offset = self._values[operand.register]
            return base, offset + operand.number
        return self._base(name) if (name := operand.register or operand.symbol) else 0, operand.number

    def _base(self, computation: Hashable) -> int:
        return self._bases.setdefault(computation, len(self._bases) + 1)


class InlinedCalls:
    """Follows the `.loc` directives and the instructions of one function."""

    def __init__(self) -> None:
        self._known: dict[_Place, dict[Loc | None, Loc]] = defaultdict(dict)  # by caller, with the latest last
        self._unused: Loc | None = None  # the last `.loc`, until an instruction follows it
        self._previous: Loc | None = None
        self._is_sure = True
        self._pointers = _Pointers()
        # For a place and a base: the offset at which each caller first surely used it.
        self._sure_uses: dict[tuple[_Place, int], dict[Loc, int]] = defaultdict(dict)

    def follow(self, place: _Place, call: _Place, function: str | None) -> Loc:
        caller, self._is_sure = self._caller_at(call) if call else (None, True)
        self._unused = self._loc(place, function, caller)
        return self._unused

    def settle(self, instruction: Instruction) -> None:
        """Give it another `origin` if its address says so."""
        if not (loc := instruction.origin):
            return
        if caller := loc.caller:
            for base, offset in self._pointers.used_by(instruction):
                uses = self._sure_uses[_place_of(loc), base]
                if self._is_sure:
                    uses.setdefault(caller, offset)
                elif (meant := _nearest(uses, offset)) and _place_of(meant) == _place_of(caller):
                    instruction.origin = self._loc(_place_of(loc), loc.function, meant)
        self._pointers.follow(instruction)
        self._unused, self._previous = None, instruction.origin

    def _caller_at(self, call: _Place) -> tuple[Loc, bool]:
        """And whether that is sure."""
        if self._unused and _place_of(self._unused) == call:
            return self._unused, True
        candidates = list(self._known[call].values())[-_CALLS_COMPARED:] or [self._loc(call, None, None)]
        if len(candidates) == 1:
            return candidates[0], True
        previous = _outermost_first(self._previous)
        return max(reversed(candidates), key=lambda each: _shared(_outermost_first(each), previous)), False

    def _loc(self, place: _Place, function: str | None, caller: Loc | None) -> Loc:
        known = self._known[place]
        known[caller] = known.pop(caller) if caller in known else Loc(place[0], place[1], place[2], function, caller)
        return known[caller]


def _place_of(loc: Loc) -> _Place:
    return loc.file, loc.line, loc.column


def _nearest(uses: dict[Loc, int], offset: int) -> Loc | None:
    """Callers that share a base, as the tiles of one array do, are told apart only if each keeps to its own part."""
    if not uses:
        return None
    caller = max(uses, key=lambda each: (uses[each] <= offset, -abs(offset - uses[each])))
    gaps = (abs(uses[caller] - uses[each]) for each in uses if each is not caller)
    return caller if all(abs(offset - uses[caller]) < gap for gap in gaps) else None


def _outermost_first(loc: Loc | None) -> list[_Place]:
    places: list[_Place] = []
    while loc and len(places) < _CALLS_COMPARED:
        places.append(_place_of(loc))
        loc = loc.caller
    return places[::-1]


def _shared(first: list[_Place], second: list[_Place]) -> int:
    """How many calls two chains begin with alike."""
    pairs = list(zip(first, second, strict=False))
    return next((depth for depth, (one, other) in enumerate(pairs) if one != other), len(pairs))
