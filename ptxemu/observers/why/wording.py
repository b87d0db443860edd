"""The lines of an answer: values, threads and places as the user knows them, and their layout as a tree."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ptxemu.base.places import SourcePlace
from ptxemu.base.source import printable
from ptxemu.isa.dtypes import dtype_of, is_floating
from ptxemu.model.source_map import Language, source_map
from ptxemu.model.state import WARP_SIZE, Shape
from ptxemu.observers import values
from ptxemu.observers.registers import element_of
from ptxemu.observers.why.elements import spell_indices
from ptxemu.observers.why.folds import Sources
from ptxemu.observers.why.terms import Datum, How, Occasion
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.locations import statement_at

_WIDEST_COLUMN, _LONGEST_CODE = 56, 72
_SLICES_SHOWN, _ARRAYS_SHOWN = 3, 5
_OTHERS = {How.UNWRITTEN: "what was never written", How.FILLED: "a copy's fill", How.ABSENT: "an absent lane"}
_WRAPPER = re.compile(r"\b(asm|__asm__|__device__)\b")
_CUDA_NAMES = {"%tid": "threadIdx", "%ctaid": "blockIdx", "%ntid": "blockDim", "%nctaid": "gridDim"}
# The modifiers that stay in an operation's name.
_TELLING = "eq ne lt le gt ge equ neu ltu leu gtu geu num nan add min max and or xor inc dec ballot any all hi mma"


@dataclass
class Entry:
    """One line. An only child goes beneath it, and several to its right."""

    text: str
    event: Occasion | None = None
    place: SourcePlace | None = None
    children: list[Entry] = field(default_factory=list)

    @property
    def size(self) -> int:
        return 1 + sum(each.size for each in self.children)


def spell_value(datum: Datum, dtype: np.dtype[Any] | None = None) -> str:
    """`dtype` is that of the array which holds it."""
    if datum.bits is None:
        return "?"
    if dtype is None or datum.size % dtype.itemsize or not (dtype.kind in "biu" or is_floating(dtype)):
        if not datum.type or datum.type.kind == "b":
            return str(datum.bits) if datum.bits <= values.LARGEST_DECIMAL_BITS else hex(datum.bits)
        dtype = dtype_of(element_of(datum.type))
    numbers = np.frombuffer(datum.bits.to_bytes(datum.size, "little"), dtype)
    if numbers.dtype.kind == "b":
        return str(bool(numbers[0])).lower()
    words = [word.partition(":")[0] for word in values.spell(values.as_list(numbers))]
    return words[0] if len(words) == 1 else f"({', '.join(words)})"


class Wording:
    def __init__(self, execution: Execution) -> None:
        self._program, self._configuration = execution.program, execution.configuration
        self._lines, self._warps_per_block = source_map(self._program), execution.plan.warps_per_block

    def operation(self, pc: int) -> str:
        return self._program.instructions[pc].form.shortened(_TELLING.split()).strip("<>")

    def special(self, name: str) -> str:
        base, dot, axis = name.partition(".")
        return _CUDA_NAMES.get(base, base) + dot + axis if self._lines.language is Language.CUDA else name

    def sources(self, sources: Sources, *, has_more: bool = False) -> str:
        """To follow "from". It is empty if there is nothing to tell."""
        names = sorted(sources.elements, key=lambda name: (-len(sources.elements[name]), name))
        words = [
            spell_indices(name, sources.elements[name], _SLICES_SHOWN, is_whole=sources.is_whole)
            for name in sorted(names[:_ARRAYS_SHOWN])
        ]
        words += [text for how, text in _OTHERS.items() if how in sources.others]
        # Beside data, they are only what a mask or an index was made of.
        if all(each == {()} for each in sources.elements.values()):
            words += map(self.special, sorted(sources.specials))
        is_whole = sources.is_whole and not has_more and len(names) <= _ARRAYS_SHOWN
        return ", ".join(words) + " and more" * bool(words and not is_whole)

    def thread(self, event: Occasion) -> str:
        number = event.actor.warp % self._warps_per_block * WARP_SIZE + event.actor.lane
        index = np.unravel_index(number, self._configuration.block, order="F")
        return f"thread {_coordinates(tuple(map(int, index)), self._configuration.block)}"

    def render(self, root: Entry) -> str:
        """A block is named where it changes, and a line's code where it first comes."""
        rows, quoted, block = [], set(), None
        for margin, entry in _walk(root, "", ""):
            who = where = ""
            if event := entry.event:
                who, (line, code, caller) = self.thread(event), self._line_of(event, entry.place)
                if event.block != block and math.prod(self._configuration.grid) > 1:
                    noun = "program" if self._lines.language is Language.TRITON else "block"
                    who += f" of {noun} {_coordinates(event.block, self._configuration.grid)}"
                code = code if len(code) <= _LONGEST_CODE else code[: _LONGEST_CODE - 3] + "..."
                where, block = f"{line}: {code}" if code and line not in quoted else line, event.block
                where += caller
                quoted.add(line)
            rows.append((margin + entry.text, who, where))
        width = min(max((len(text) for text, who, _ in rows if who), default=0), _WIDEST_COLUMN)
        who_width = max(len(who) for _, who, _ in rows)
        lines = (f"{text:<{width}}  {who:<{who_width}}  {where}".rstrip() for text, who, where in rows)
        return printable("\n".join(lines))

    def _line_of(self, event: Occasion, place: SourcePlace | None) -> tuple[str, str, str]:
        """The line, its code, and where it was called from. A mere wrapper says less than its call does."""
        program = self._program
        if not place or not self._lines.leads:
            line = program.spell_line(event.pc) + " of the PTX" * self._lines.leads
            return line, statement_at(program, event.pc), f" ({place})" if place else ""
        telling, *callers = [*itertools.dropwhile(lambda each: _WRAPPER.search(each.text), place.chain)] or place.chain
        if telling is not place:
            return f"{place} from {telling}", telling.code, ""
        return str(place), place.code, f" (from {callers[-1]})" if callers else ""


def _coordinates(index: tuple[int, ...], shape: Shape) -> str:
    used = index[: max((axis + 1 for axis, side in enumerate(shape) if side > 1), default=1)]
    return str(used[0]) if len(used) == 1 else f"({','.join(map(str, used))})"


def _walk(entry: Entry, first: str, later: str) -> Iterator[tuple[str, Entry]]:
    yield first, entry
    while len(entry.children) == 1:
        yield later, (entry := entry.children[0])
    for child in entry.children:
        is_last = child is entry.children[-1]
        yield from _walk(child, later + ("`- " if is_last else "|- "), later + ("   " if is_last else "|  "))
