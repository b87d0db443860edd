"""The warp program: what the assembler makes of a kernel, and the machine runs."""

from __future__ import annotations

import enum
import functools
import os
from bisect import bisect_right
from collections.abc import Callable, Container, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ptxemu.base.analysed import Analysed
from ptxemu.base.forks import lazy
from ptxemu.base.places import Loc
from ptxemu.base.source import Position, Source, printable
from ptxemu.jit import Type, Value
from ptxemu.model.chips import H100, Chip
from ptxemu.model.conduct import Act, Fence, Formula, Spread, Unspecified
from ptxemu.model.memory_model import Queue
from ptxemu.model.spaces import Space, function_address
from ptxemu.model.state import WARP_SIZE


@dataclass(eq=False, slots=True)
class Register:
    """`declared` is the PTX type's name, `type` how the frame holds it, and `offset` where."""

    name: str
    declared: str
    type: Type
    offset: int = 0

    @property
    def frame_bytes(self) -> int:
        """What all its lanes take in a frame. A predicate is one bit for each."""
        return self.type.bits * WARP_SIZE // 8


class OperandKind(NamedTuple):
    """What a handler must know of an operand. It is worth `register * scale + special + number`, as present."""

    type: Type
    register: Type | None = None
    special: Callable[..., Value] | None = None  # it takes the warp
    has_number: bool = False
    scale: int = 1
    inverted: bool = False


class NamedVariable(NamedTuple):
    """A shared, local or constant variable whose address an operand takes. A size of None is dynamic memory's."""

    space: Space
    name: str
    offset: int
    size: int | None


class Operand(NamedTuple):
    """What differs between instructions of one form. Until linking, `symbol`'s address is missing from `number`."""

    register: Register | None = None
    number: int = 0
    symbol: Hashable = None
    variable: NamedVariable | None = None


class Style(enum.Enum):
    """How operands are handed to an instruction's function."""

    VALUE = enum.auto()
    LIST = enum.auto()
    ADDRESS = enum.auto()
    INDEXABLE = enum.auto()


class Binding(NamedTuple):
    """An argument or a result of an instruction's function, and which operands make it up."""

    name: str
    style: Style
    operands: range
    space: Space | None = None
    type_name: str | None = None
    """PTX's name for the type, which tells an f16 from a u16."""


class Flow(enum.Enum):
    """Where lanes go after an instruction."""

    NEXT = enum.auto()
    BRANCH = enum.auto()
    JOIN = enum.auto()
    CALL = enum.auto()
    RETURN = enum.auto()
    EXIT = enum.auto()
    TRAP = enum.auto()


@dataclass(frozen=True, eq=False)
class Form:
    """An opcode with its modifiers and kinds of operand. It has one handler, whatever kernel it is in.

    The fields from `acts` on are for those who watch or analyse it. `isa/declaration.py` explains them.
    """

    opcode: str
    modifiers: tuple[str, ...]
    meaning: Callable[..., Any]
    constants: tuple[tuple[str, Hashable], ...]
    inputs: tuple[Binding, ...]
    outputs: tuple[Binding, ...]
    kinds: tuple[OperandKind, ...]
    takes_warp: bool
    flow: Flow
    acts: Act
    queue: Queue | None
    fence: Fence | None
    formula: Formula
    spread: Spread
    unspecified: Unspecified | None

    @property
    def name(self) -> str:
        return ".".join((self.opcode, *self.modifiers))

    def shortened(self, kept: Container[str]) -> str:
        """Its name with only some of its modifiers."""
        return ".".join((self.opcode, *(word for word in self.modifiers if word in kept)))

    @property
    def depends_on_chip(self) -> bool:
        return "chip" in parameter_names(self.meaning)


def parameter_names(function: Callable[..., Any]) -> tuple[str, ...]:
    code = function.__code__
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


@functools.cache
def _form_on(form: Form, chip: Chip) -> Form:
    return replace(form, constants=(*form.constants, ("chip", chip))) if form.depends_on_chip else form


@dataclass(eq=False, slots=True)
class Instruction:
    """`hidden` marks the steps that the assembler adds: joins, and moves of arguments or factors."""

    form: Form
    operands: tuple[Operand, ...]
    at: Position
    guard: Register | None = None
    guard_inverted: bool = False
    origin: Loc | None = None
    hidden: bool = False
    nounroll: bool = False
    """A pragma forbids ptxas to unroll a loop that starts here."""
    join: int | None = None
    is_contracted: bool = False
    """It runs as an `fma`, but was written as a sum."""
    leads_on: bool = False
    """It is the branch of an unrolled loop, which all lanes follow to the next instruction."""

    @property
    def reads(self) -> list[Register]:
        return self._registers(self.form.inputs) + ([self.guard] if self.guard else [])

    @property
    def writes(self) -> list[Register]:
        return self._registers(self.form.outputs)

    @property
    def targets(self) -> list[int]:
        """Where a linked branch may go."""
        if self.form.flow is not Flow.BRANCH:
            return []
        return [self.operands[index].number for index in self.form.inputs[-1].operands]

    @targets.setter
    def targets(self, pcs: list[int]) -> None:
        if pcs:  # They are its last operands.
            self.operands = (*self.operands[: -len(pcs)], *(Operand(number=pc) for pc in pcs))

    def _registers(self, bindings: tuple[Binding, ...]) -> list[Register]:
        operands = self.operands
        return [register for each in bindings for index in each.operands if (register := operands[index].register)]


@dataclass(frozen=True)
class Placed:
    """A variable or parameter, and where it lies in its space."""

    name: str
    offset: int
    size: int


@dataclass(frozen=True)
class Function:
    """A function's place in a program. A `supplied` one has no text: it is the emulator's."""

    name: str
    source: Source
    index: int
    pcs: range
    labels: dict[str, int]
    registers: list[Register]
    frame_bytes: int
    unwritten_bytes: int
    result_bytes: int
    argument_bytes: int
    variable_bytes: int
    local_bytes: int
    local_variables: list[Placed]
    supplied: bool
    files: Mapping[int, str]
    """The names that `.file` has given to numbers."""


class PtxLine(NamedTuple):
    """A line of PTX. Its `file` is None if that is the kernel's own, for which a number is enough."""

    number: int
    file: str | None = None

    @property
    def key(self) -> int | str:
        """How a user names it: `12`, or `"lib.ptx:12"`."""
        return self.number if self.file is None else f"{self.file}:{self.number}"

    def __str__(self) -> str:
        return printable(str(self.key))


@dataclass(eq=False)
class Program(Analysed):
    """A kernel, which is `functions[0]`, and all that it can call. An instruction's index is its pc."""

    instructions: list[Instruction]
    functions: list[Function]
    shared_variables: list[Placed]
    static_shared_bytes: int
    dynamic_shared_offset: int
    local_bytes: int
    stack_limit: int
    stack_alignment: int
    architecture: int
    """Of the kernel's `.target`: 90 for sm_90a."""

    @property
    def source(self) -> Source:
        """The kernel's own file. The functions that it calls may be in others."""
        return self.functions[0].source

    @lazy
    def sources(self) -> list[Source]:
        """The files that it has code from, starting with the kernel's."""
        return list(dict.fromkeys(each.source for each in self.functions if not each.supplied))

    def on(self, chip: Chip) -> Program:
        """The program as a chip runs it. The assembler makes it for the H100, and few forms differ."""
        if chip is H100:
            return self
        return replace(self, instructions=[replace(each, form=_form_on(each.form, chip)) for each in self.instructions])

    @property
    def has_growing_stack(self) -> bool:
        """Whether it recurses or uses `alloca`."""
        return self.stack_limit > sum(function.local_bytes for function in self.functions)

    def shared_bytes(self, dynamic: int) -> int:
        """What a block takes if it is launched with so many dynamic bytes."""
        return self.dynamic_shared_offset + dynamic if dynamic else self.static_shared_bytes

    def function_at(self, pc: int) -> Function:
        return self.functions[bisect_right(self.functions, pc, key=lambda function: function.pcs.start) - 1]

    def callee_of(self, call: Instruction) -> Function | None:
        """None if the call goes through a register."""
        target = call.operands[0]
        return None if target.register else self._functions_by_address.get(target.number)

    @lazy
    def _functions_by_address(self) -> dict[int, Function]:
        return {function_address(function.index): function for function in self.functions}

    def source_at(self, pc: int) -> Source:
        return self.function_at(pc).source

    def line_at(self, pc: int) -> PtxLine:
        return self.line_in(self.source_at(pc), self.instructions[pc].at.line)

    def line_in(self, source: Source, number: int) -> PtxLine:
        return PtxLine(number, None if source is self.source else source.name)

    def sources_named(self, name: str) -> list[Source]:
        """A file is known by its name as messages give it, or by the last part of that."""
        exact = [each for each in self.sources if each.name == name]
        return exact or [each for each in self.sources if os.path.basename(each.name) == os.path.basename(name)]

    def lines_named(self, key: int | str) -> list[PtxLine]:
        """What a user means by `12` or `"lib.ptx:12"`."""
        if not isinstance(key, str):
            return [PtxLine(key)]
        file, _, number = key.rpartition(":")
        return [self.line_in(source, int(number)) for source in self.sources_named(file)]

    def spell_line(self, pc: int) -> str:
        """For a sentence: "line 12", or "line 12 of lib.ptx" if there are several files."""
        line = f"line {self.instructions[pc].at.line}"
        return f"{line} of {printable(self.source_at(pc).name)}" if len(self.sources) > 1 else line
