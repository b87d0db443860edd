"""The registers that a region holds as values, and when they go back to the frame."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ptxemu import jit
from ptxemu.engine.fusion.regularity import Regular
from ptxemu.jit import Value
from ptxemu.machine.handlers import read_register, write_register
from ptxemu.machine.lanes import Lanes
from ptxemu.model.program import Register
from ptxemu.model.state import ALL_LANES, Frame

IsLive = Callable[[Register], bool]

# Each way out of a region must store what the frame lacks. Past this many, storing it once on the way is less code.
# A regular value is held longer: it takes one scalar register, and often dies before anything needs it spread out.
_EXITS_BEFORE_STORING, _EXITS_BEFORE_SPREADING = 4, 24


@dataclass
class Registers:
    """`values` are right in the lanes of `active`. `unsaved` counts the exits that have had to store each newer one.

    `outer` is what each enclosing call or split had in hand, and will have again afterwards.
    `locals` are the values known to be in local memory.
    """

    frame: Frame
    lanes: Callable[[], Value]
    predictions: Mapping[Register, Regular]
    values: dict[Register, Lanes] = field(default_factory=dict)
    unsaved: dict[Register, int] = field(default_factory=dict)
    outer: tuple[Registers, ...] = ()
    locals: Mapping[int, Lanes] = field(default_factory=dict)

    @property
    def active(self) -> Value:
        return self.lanes()

    def copy(self) -> Registers:
        return replace(self, values=dict(self.values), unsaved=dict(self.unsaved))

    def read(self, register: Register, assume: Callable[[Value], None] | None) -> Lanes:
        """With a way to check it, a predicted register comes back in its regular form."""
        if register not in self.values:
            form = self.predictions.get(register)
            if form and form.is_certain:
                assert form.literal is not None
                value = form.around(jit.constant(form.literal, register.type))
            else:
                value = read_register(self._pointer(register), register.type)
                if form and assume:
                    value = form.around(self.base_of(value, form, assume))
            self.values[register] = value
        return self.values[register]

    def base_of(self, value: Lanes, form: Regular, assume: Callable[[Value], None]) -> Value:
        base, condition = form.find_base(value, self.active)
        if condition is not None:
            assume(condition)
        if form.literal is None or base.literal is not None:
            return base
        assume(base.unsigned == (literal := jit.constant(form.literal, base.type)).unsigned)
        return literal

    def write(self, register: Register, value: Lanes) -> None:
        self.values[register] = value
        self.unsaved[register] = 0

    def save(self, wanted: IsLive) -> None:
        for register in [register for register in self.unsaved if wanted(register)]:
            mask = None if (active := self.active).literal == ALL_LANES else active
            write_register(self._pointer(register), self.values[register], mask)
            del self.unsaved[register]

    def save_outer(self, but: Sequence[Registers]) -> None:
        """All that is unsaved there, unless it may stay so."""
        for own, others in zip(self.outer, but, strict=True):
            own.copy().save((own.unsaved.keys() - others.unsaved.keys()).__contains__)

    def drop(self, unwanted: IsLive) -> None:
        """Forget values that are dead, or that the frame has."""
        self.values = {register: value for register, value in self.values.items() if not unwanted(register)}
        self.unsaved = {register: exits for register, exits in self.unsaved.items() if register in self.values}

    def note_exit(self) -> None:
        self.unsaved = {register: exits + 1 for register, exits in self.unsaved.items()}

    def tidy(self, live: IsLive) -> None:
        """Between two instructions."""
        self.drop(lambda register: not live(register))
        self.save(self._is_overdue)

    def _is_overdue(self, register: Register) -> bool:
        value = self.values[register]
        is_regular = value.count == 1 or isinstance(value, jit.Affine)
        return self.unsaved[register] > (_EXITS_BEFORE_SPREADING if is_regular else _EXITS_BEFORE_STORING)

    def _pointer(self, register: Register) -> Value:
        return self.frame.pointer + register.offset


def save_all(outer: Sequence[Registers]) -> None:
    """On a way out of the region: what the enclosing calls and splits still have in hand."""
    for registers in outer:
        registers.copy().save(lambda register: True)
