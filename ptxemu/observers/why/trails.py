"""Many steps back along one line: through all that only moves a value, or along a NaN to where it was made."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ptxemu.isa.types import PtxType
from ptxemu.observers.why.causes import Causes
from ptxemu.observers.why.history import LaunchHistory, OutOfReach
from ptxemu.observers.why.plans import Passage, RegisterField
from ptxemu.observers.why.terms import AtKey, BitRange, Cause, Datum, How, InRegister, InText, Oddity

# A line that has passed through one place so often is in a loop, which native code follows faster.
_VISITS_BEFORE_SKIPPING = 200
_LINKS_REMEMBERED = 2000
_LONGEST_LINE = 30_000
_HOPS_AT_EACH_END = 64
_HOPS_OF_A_TURN = 20


class Hop(NamedTuple):
    """`datum` came from `source`."""

    datum: Datum
    cause: Cause
    source: Datum


class ValueTrail(NamedTuple):
    """The value of `start` came by these moves from `end`, which has the `cause` that is no move."""

    start: Datum
    hops: list[Hop]
    end: Datum
    cause: Cause

    @property
    def type(self) -> PtxType | None:
        """Compilers move floats as integers, so an instruction that computes knows better."""
        made = self.cause.type
        fits = made and made.kind != "b" and max(made.size, 1) == self.end.size
        return made if made and fits and (made.is_float or not self.end.type) else self.end.type

    @property
    def value(self) -> Datum:
        return self.end._replace(type=self.type)

    def is_truly(self, oddity: Oddity) -> bool:
        """Part of a float may look odd when the float is not."""
        made, end = self.cause.type, self.end
        if end.bits is None or not (made and made.is_float):
            return True
        home = end.home
        byte = home.byte if isinstance(home, InRegister) else home.key if isinstance(home, AtKey) else 0
        below = byte % made.size
        return below + end.size == made.size and oddity.band(made, made.size).holds(end.bits << (8 * below))


def skip_loop(
    history: LaunchHistory, datum: Datum, hops: Iterable[Hop], oddity: Oddity | None = None
) -> tuple[Datum, int]:
    """Where the chain that these hops go round begins, and how many computing steps lie between.

    With an oddity, the chain lasts only as long as its values are that. If all its hops are moves, it lasts as long as
    the value is the same.
    """
    hops = list(hops)

    def band_of(source: Datum) -> BitRange | None:
        if oddity:
            return oddity.band(source.type, source.size)
        is_unchanged = source.bits is not None and all(hop.cause.how.is_move for hop in hops[-_HOPS_OF_A_TURN:])
        return BitRange((1 << (8 * source.size)) - 1, source.bits or 0, source.bits or 0) if is_unchanged else None

    if isinstance(datum.home, AtKey):
        band = band_of(datum)
        return history.chase_memory(datum, band or BitRange(), follows_stores=band is not None)
    assert isinstance(datum.home, InRegister)
    actor, passages = datum.home.actor, {}
    for (target, *_), cause, source in hops:
        ends = [each for each in (target, source.home) if isinstance(each, InRegister) and each.actor == actor]
        if len(ends) == 2 and cause.event and ((band := band_of(source)) or cause.is_fixed):
            written, read = (RegisterField(each.register, each.byte) for each in ends)
            weight = 0 if cause.how.is_move else 1
            passages[cause.event.pc, written] = Passage(read, source.size, band or BitRange(), weight)
    return history.chase_registers(datum, passages)


class _Line:
    """Notices that a walk is in a loop, and skips that."""

    def __init__(self, history: LaunchHistory, oddity: Oddity | None = None) -> None:
        self._history, self._oddity = history, oddity
        self._hops: deque[Hop] = deque(maxlen=_LINKS_REMEMBERED)
        self._visits: Counter[object] = Counter()
        self._length = 0

    def go(self, hop: Hop) -> tuple[Datum, int]:
        """Where to go on from, and how many steps of a loop that has skipped."""
        self._hops.append(hop)
        self._length += 1
        if self._length > _LONGEST_LINE:
            raise OutOfReach
        home = hop.source.home
        self._visits[home] += 1
        if self._visits[home] < _VISITS_BEFORE_SKIPPING or isinstance(home, InText):
            return hop.source, 0
        self._visits.subtract({each: count for each, count in self._visits.items() if type(each) is type(home)})
        start, length = skip_loop(self._history, hop.source, self._hops, self._oddity)
        return start if self._oddity else start._replace(bits=hop.source.bits), length


def follow(causes: Causes, start: Datum) -> ValueTrail:
    datum, hops, line = start, list[Hop](), None
    while (cause := causes.of(datum)).how.is_move:
        hops.append(hop := Hop(datum, cause, cause.inputs[0]))
        if len(hops) <= 2 * _HOPS_AT_EACH_END:
            datum = hop.source
        else:
            del hops[_HOPS_AT_EACH_END]
            line = line or _Line(causes.history)
            datum, _ = line.go(hop)
    if datum.bits is None and cause.how is How.GIVEN and isinstance(datum.home, AtKey):
        datum = datum._replace(bits=causes.history.first_bits(datum.home.key, datum.size))
    return ValueTrail(start, hops, datum, cause)


class Leg(NamedTuple):
    """A part of an odd value's way, and how many steps of a loop were skipped on the way to the next."""

    trail: ValueTrail
    skipped: int = 0


def odd_inputs(trail: ValueTrail, oddity: Oddity) -> list[Datum]:
    """The one that has been odd for longest is likely to be the running total, which comes last."""
    odd = [each for each in reversed(trail.cause.inputs) if oddity.is_in(each)] if trail.is_truly(oddity) else []
    return sorted(odd, key=lambda each: isinstance(each.home, InText))


def way_back(causes: Causes, trail: ValueTrail, oddity: Oddity) -> Iterator[Leg]:
    """The last leg ends where the odd value was made, or came in."""
    line = _Line(causes.history, oddity)
    while odd := odd_inputs(trail, oddity):
        onwards = map(line.go, [*trail.hops, Hop(trail.end, trail.cause, odd[0])])
        # A skip from one of the moves must get further than this step does by itself.
        source, skipped = next((each for each in onwards if each[1] > 1), (odd[0], 0))
        yield Leg(trail, skipped)
        trail = follow(causes, source)
    yield Leg(trail)
