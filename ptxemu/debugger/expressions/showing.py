"""A value as text, in C's braces for one lane and folded across the others, or as arrays for Python."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ptxemu.base.errors import LaunchError
from ptxemu.base.source import printable
from ptxemu.debugger.expressions.values import Copied, CValue
from ptxemu.debugger.expressions.vantage import Vantage
from ptxemu.debugger.tables import WIDTH, lane_table, rows
from ptxemu.debugger.variables import c_types
from ptxemu.debugger.variables.c_types import CArray, CNumber, CPointer, CRecord, CType, CWideInteger, array_of
from ptxemu.debugger.variables.locations import Gap
from ptxemu.model.state import WARP_SIZE
from ptxemu.observers.values import as_list, fold, spell
from ptxemu.runtime.faults import spell_numbers

_NUMBERS_IN_FULL, _NUMBERS_IN_BRIEF = 256, 8
_PARTS_ACROSS_LANES = 8
_BYTES_READ = 1 << 16


class Presenter:
    """`lane` is the one whose value comes first. `view` gives the type to show a number's bits as, from its size."""

    def __init__(
        self, vantage: Vantage, lane: int, view: Callable[[int], np.dtype[Any]] | None = None, hexadecimal: bool = False
    ) -> None:
        self._vantage, self._lane, self._view, self._hexadecimal = vantage, lane, view, hexadecimal
        self._lanes = vantage.lanes
        self._numbers_left = 0

    def in_full(self, name: str, value: CValue) -> Iterator[str]:
        copy, self._numbers_left = self._read(value), _NUMBERS_IN_FULL
        cast = f"({copy.type.name}) " if isinstance(copy.type, CPointer) else ""
        first, *rest = self._laid_out(f"{name} = {cast}", copy)
        differs = self._differs(copy)
        yield from map(printable, [first + f"  (lane {self._lane})" * differs, *rest])
        parts = list(itertools.islice(self._differing("", copy), _PARTS_ACROSS_LANES + 1))
        if len(parts) > _PARTS_ACROSS_LANES:
            yield "  It differs by lane: print one element to see them all, or select another with `lane N`."
            return
        for path, part in parts:
            label = printable(f"  {path}{' in ' * bool(path)}{spell_numbers('lane', self._lanes)}:")
            if len(line := f"{label} {self._across(part)}") <= WIDTH:
                yield line
            else:
                yield from (label, *lane_table({lane: self._word(part, lane) for lane in self._lanes}))

    def in_brief(self, name: str, value: CValue) -> str:
        copy = self._read(value)
        for most in _NUMBERS_IN_BRIEF, _NUMBERS_IN_BRIEF // 4:
            self._numbers_left = most
            if len(line := f"{name} = {self._braced(copy)}") <= WIDTH:
                break
        if self._differs(copy):
            across = "" if _parts(copy) else f"  ({spell_numbers('lane', self._lanes)}: {self._across(copy)})"
            line += across if across and len(line + across) <= WIDTH else "  (differs by lane)"
        return printable(line)

    def _read(self, value: CValue) -> Copied:
        if isinstance(type := value.type, CArray) and type.size > _BYTES_READ:
            value = value.part(array_of(type.element, _BYTES_READ // type.element.size or 1), 0)
        return self._vantage.read(replace(value, type=_viewed(value.type, self._view)) if self._view else value)

    def _differs(self, copy: Copied) -> bool:
        data, gaps = copy.data[self._lanes], copy.gaps[self._lanes]
        return bool(((gaps != gaps[0]) | ((data != data[0]) & (gaps == 0))).any())

    def _differing(self, path: str, copy: Copied) -> Iterator[tuple[str, Copied]]:
        if not self._differs(copy):
            return
        if not (parts := _parts(copy)):
            yield path, copy
        for step, part in parts or ():
            yield from self._differing(path + step, part)

    def _laid_out(self, label: str, copy: Copied) -> Iterator[str]:
        """On one line if that fits, and else with a line for each member or row."""
        numbers_left, line = self._numbers_left, label + self._braced(copy)
        if len(line) <= WIDTH or not (parts := _parts(copy)):
            yield line
            return
        self._numbers_left = numbers_left
        yield label.rstrip()
        if isinstance(copy.type, CArray) and isinstance(copy.type.element, CNumber):
            words = [self._word(part, self._lane) for _, part in itertools.islice(parts, numbers_left)]
            self._numbers_left -= len(words)
            yield from rows(words, lambda at: f"  {f'[{at}]':>5}")
            yield from ["  ..."] * (len(words) < copy.type.count)
            return
        for step, part in parts:
            if self._numbers_left <= 0:
                yield "  ..."
                return
            yield from (f"  {line}" for line in self._laid_out(f"{step.removeprefix('.')} = ", part))

    def _braced(self, copy: Copied) -> str:
        gaps = copy.gaps[self._lane]
        if not (parts := _parts(copy)) or (gaps.size and gaps.min() == gaps.max() != Gap.NONE):
            self._numbers_left -= 1
            return self._word(copy, self._lane) + self._landmark(copy)
        words = []
        for step, part in parts:
            if self._numbers_left <= 0:
                words.append("...")
                break
            words.append(f"{step[1:]} = " * step.startswith(".") + self._braced(part))
        return f"{{{', '.join(words)}}}"

    def _word(self, copy: Copied, lane: int) -> str:
        type = copy.type
        if gap := _gaps_of(copy)[lane]:
            return f"<{Gap(gap)}>"
        if isinstance(type, CWideInteger):
            number = int.from_bytes(copy.data[lane], "little", signed=type.is_signed and not self._hexadecimal)
            return hex(number) if self._hexadecimal else str(number)
        if not isinstance(type, CNumber | CPointer):
            return f"<{type.name}>"
        (number,) = as_list(copy.scalars().numbers[lane : lane + 1])
        if isinstance(type, CPointer) or self._hexadecimal:
            return hex(number)
        if type.dtype == bool:
            return "true" if number else "false"
        names = (name for name, each in type.enumerators.items() if each == number)
        return next(names, str(number) if isinstance(number, int) else spell([number])[0])

    def _across(self, copy: Copied) -> str:
        """In the order of the lanes, with what repeats or counts folded."""
        gaps, type, pieces = _gaps_of(copy), copy.type, []
        is_number = isinstance(type, CNumber) and type.dtype != bool and not type.enumerators

        def word_unless_foldable(lane: int) -> str | None:
            return None if (is_number or isinstance(type, CPointer)) and not gaps[lane] else self._word(copy, lane)

        for word, group in itertools.groupby(self._lanes, word_unless_foldable):
            lanes = list(group)
            if word is None:
                is_hexadecimal = self._hexadecimal or isinstance(type, CPointer)
                word = fold(as_list(copy.scalars().numbers[lanes]), hexadecimal=is_hexadecimal)
            is_one_value = word.startswith("<") or not any(mark in word for mark in (",", " ", ".."))
            pieces.append(f"{word} x{len(lanes)}" if is_one_value and len(lanes) > 1 else word)
        return ", ".join(pieces)

    def _landmark(self, copy: Copied) -> str:
        """What a pointer points into, and how many bytes, as in ` <tile+128>`."""
        if not isinstance(copy.type, CPointer) or copy.gaps[self._lane].any():
            return ""
        address = int(copy.scalars().numbers[self._lane])
        offsets = {
            name: address - place.address
            for name, place in self._vantage.places.items()
            if 0 <= address - place.address < (place.size or 0) and not name.startswith("__local_depot")
        }
        name = min(offsets, key=lambda name: (offsets[name], len(name)), default=None)
        return f" <{name}{f'+{offsets[name]}' * bool(offsets[name])}>" if name else ""


def as_arrays(vantage: Vantage, value: CValue) -> Any:
    """A masked array whose first axis is the lanes, or for a struct a dictionary of those."""
    copy = vantage.read(value)
    is_absent = np.ones((WARP_SIZE, 1), np.uint8)
    is_absent[vantage.lanes] = 0
    return _as_arrays(replace(copy, gaps=np.maximum(copy.gaps, is_absent)))


def _as_arrays(copy: Copied) -> Any:
    shape, type = [WARP_SIZE], copy.type
    while isinstance(type, CArray):
        shape, type = [*shape, type.count], type.element
    if isinstance(type, CNumber | CPointer):
        numbers, gaps = copy.elements(type)
        return np.ma.masked_array(numbers.reshape(shape).copy(), gaps.reshape(shape) != Gap.NONE)
    if isinstance(type, CWideInteger) and type is copy.type:
        wide = [int.from_bytes(row, "little", signed=type.is_signed) for row in copy.data]
        return np.ma.masked_array(wide, copy.gaps.any(axis=1), dtype=object)
    if isinstance(copy.type, CArray):
        return [_as_arrays(part) for _, part in _parts(copy) or ()]
    return {step[1:]: _as_arrays(part) for step, part in _parts(copy) or ()}


def _parts(copy: Copied) -> Iterator[tuple[str, Copied]] | None:
    """Its elements or members, each with the way to it, such as `[2]` or `.x`."""
    type = copy.type
    if isinstance(type, CArray) and type.element.size:
        return ((f"[{at}]", copy.part(type.element, at * type.element.size)) for at in range(type.count))
    if isinstance(type, CRecord):
        members = sorted(type.fields().values(), key=lambda each: each.offset)
        return ((f".{each.name}", copy.member(each)) for each in members)
    return None


def _gaps_of(copy: Copied) -> Sequence[int]:
    is_scalar = isinstance(copy.type, CNumber | CPointer)
    gaps: list[int] = (copy.scalars().gaps if is_scalar else copy.gaps.max(axis=1, initial=0)).tolist()
    return gaps


def _viewed(type: CType, view: Callable[[int], np.dtype[Any]]) -> CType:
    """The same layout, with the bits of each number taken as another type."""
    if isinstance(type, CArray):
        return replace(type, element=_viewed(type.element, view))
    if isinstance(type, CRecord):
        return replace(type, members=[each._replace(type=_viewed(each.type, view)) for each in type.members])
    if not isinstance(type, CNumber | CPointer):
        return type
    number = c_types.number_type(view(type.size))
    if number.size > type.size:
        raise LaunchError(f"a `{type.name}` is {8 * type.size} bits wide, so it is not a {number.dtype}")
    return number if number.size == type.size else array_of(number, type.size // number.size)
