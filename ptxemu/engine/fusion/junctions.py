"""Where ways through a region meet, and how they bring their registers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from ptxemu import jit
from ptxemu.engine.fusion.regions import Departure, Scene
from ptxemu.engine.fusion.registers import Registers
from ptxemu.engine.fusion.regularity import Regular
from ptxemu.jit import BOOL, U32, Label, Variable
from ptxemu.machine.lanes import Lanes, lane_set
from ptxemu.model.program import Instruction, Register
from ptxemu.model.state import WARP_SIZE

_Key = TypeVar("_Key")

# More vectors than this would not stay in the CPU's registers anyway, so they pass through the frame.
_VECTORS_CARRIED = 10


class Edge(NamedTuple):
    """A way to somewhere, whose code is completed once all the ways there are known."""

    label: Label
    registers: Registers

    @staticmethod
    def from_here(registers: Registers) -> Edge:
        jit.jump(label := jit.label("edge"))
        return Edge(label, registers)


@dataclass
class _Junction:
    """The start of a segment: the values that all ways in share, and the variables in which they bring the others."""

    label: Label
    shared: Registers
    carried: dict[Register, tuple[Variable, Regular | None]]


class Route:
    """Takes one path through those of a function's segments that are `allowed`, and emits each of them once."""

    def __init__(self, scene: Scene, allowed: Collection[int]) -> None:
        self._scene, self._allowed = scene, allowed
        self._edges: dict[int, list[Edge]] = defaultdict(list)
        self._junctions: dict[int, _Junction] = {}
        self._passed: set[int] = set()
        self._loops: dict[int, list[Instruction]] = {}

    def go(self, pc: int, registers: Registers) -> None:
        """Jump back to a loop's head, on to a segment that is yet to be emitted, or out of the region."""
        registers, live = registers.copy(), self._scene.outline.live_before(pc)
        registers.drop(lambda register: not live(register))
        # A loop may have been entered from the side, without the values that its head counts on.
        if (junction := self._junctions.get(pc)) and _has_all_of(registers, junction.shared):
            self._connect(pc, registers, junction)
        elif pc in self._allowed and pc not in self._passed:
            self._edges[pc].append(Edge.from_here(registers))
        else:
            self._scene.leave(pc, registers, Departure.TO_SCHEDULER)

    def starts(self) -> Iterator[int]:
        """Where segments are to be entered, in order. All ways in from outside must be known."""
        order = self._scene.outline.order(list(self._edges), self._allowed)
        self._loops, self._allowed = self._scene.outline.loops(order), set(order)
        return iter(order)

    def enter(self, start: int) -> Registers | None:
        """Begin a segment, unless nothing leads to it. Returns the registers that it has in hand."""
        self._passed.add(start)
        if not (edges := self._edges.get(start)):
            return None
        if len(edges) == 1:
            jit.place(edges[0].label)
            registers = edges[0].registers
        else:
            registers = self._merge(start, edges, None)
        if loop := self._loops.get(start):
            self._check_predictions(start, loop, registers)
            live, registers.locals = self._scene.outline.live_before(start), {}
            written = dict.fromkeys(register for each in loop for register in each.writes if live(register))
            registers = self._merge(start, [Edge.from_here(registers)], written)
        return registers

    def _check_predictions(self, pc: int, code: Iterable[Instruction], registers: Registers) -> None:
        """Those that a loop will rely on, once, before it."""
        live, assume = self._scene.outline.live_before(pc), self._scene.guess(pc, registers)
        for register in dict.fromkeys(register for instruction in code for register in instruction.reads):
            if assume and register in registers.predictions and live(register):
                registers.read(register, assume)

    def _merge(self, start: int, edges: Sequence[Edge], changing: Collection[Register] | None) -> Registers:
        """Bring ways in together. A loop's back edges, which change the `changing` registers, connect later."""
        shared = _shared_by([edge.registers for edge in edges])
        shared.drop(lambda register: register in (changing or ()))
        differing = [register for edge in edges for register in edge.registers.unsaved if register not in shared.values]
        forms = {
            each: self._form(start, each, None if changing is not None else edges)
            for each in [*differing, *(changing or ())]
        }
        if sum(form is None for form in forms.values()) > _VECTORS_CARRIED:
            forms = {register: form for register, form in forms.items() if form}
        carried = {register: (_carrier(register, form), form) for register, form in forms.items()}

        junction = _Junction(jit.label("junction"), shared, carried)
        for edge in edges:
            jit.place(edge.label)
            self._connect(start, edge.registers, junction)
        jit.place(junction.label)
        if changing is not None:
            self._junctions[start] = junction
        registers = shared.copy()
        for register, (variable, form) in carried.items():
            value = jit.from_bitmask(variable.value) if register.type is BOOL and not form else variable.value
            registers.write(register, form.around(value) if form else value)
        return registers

    def _form(self, start: int, register: Register, edges: Sequence[Edge] | None) -> Regular | None:
        """The one that it has on all ways in, if they are known. Or else the one that is predicted."""
        values = [edge.registers.values.get(register) for edge in edges or ()]
        forms = [None if value is None else Regular.of(value) for value in values]
        form = forms[0] if forms else None
        for other in forms[1:]:
            form = form and form.merged(other)
        if not form and start not in self._scene.region.planner.lessons.let_downs:
            form = self._scene.predictions.get(register)
        return form and Regular(form.offsets, form.zero_bits)

    def _connect(self, start: int, registers: Registers, junction: _Junction) -> None:
        registers.save(lambda register: register not in junction.carried and register not in junction.shared.unsaved)
        registers.save_outer(but=junction.shared.outer)
        assume = self._scene.precondition(start, registers, Departure.AFTER_LET_DOWN)
        for register, (variable, form) in junction.carried.items():
            value = registers.read(register, assume if form else None)
            if form:
                variable.value = registers.base_of(value, form, assume)
            else:
                variable.value = lane_set(value) if register.type is BOOL else value
        jit.jump(junction.label)


def bring_together(edges: Sequence[Edge]) -> Registers:
    """Join ways that have saved their own registers."""
    shared, together = _shared_by([edge.registers for edge in edges]), jit.label("together")
    for edge in edges:
        jit.place(edge.label)
        edge.registers.save_outer(but=shared.outer)
        jit.jump(together)
    jit.place(together)
    return shared


def _shared_by(ways: Sequence[Registers]) -> Registers:
    """What is in hand whichever way the path has come."""
    shared = ways[0].copy()
    shared.values, shared.locals = _common([way.values for way in ways]), _common([way.locals for way in ways])
    shared.outer = tuple(map(_shared_by, zip(*(way.outer for way in ways), strict=True)))
    shared.unsaved = {each: exits for way in ways for each, exits in way.unsaved.items() if each in shared.values}
    return shared


def _common(ways: Sequence[Mapping[_Key, Lanes]]) -> dict[_Key, Lanes]:
    return {key: value for key, value in ways[0].items() if all(way.get(key) is value for way in ways)}


def _has_all_of(registers: Registers, wanted: Registers) -> bool:
    pairs = zip((wanted, *wanted.outer), (registers, *registers.outer), strict=True)
    return all(own.values.get(register) is value for each, own in pairs for register, value in each.values.items())


def _carrier(register: Register, form: Regular | None) -> Variable:
    """A regular register passes a junction as its base alone, and any other predicate as a bitmask."""
    if form:
        return Variable(jit.constant(0, register.type))
    return Variable(jit.constant(0, U32) if register.type is BOOL else jit.constant(0, register.type, WARP_SIZE))
