"""Where the launch is, in words: its stops, its text, its calls and its warps."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ptxemu.base.places import SourcePlace
from ptxemu.base.source import Source, printable
from ptxemu.debugger import contents, matrices
from ptxemu.debugger.focus import Focus
from ptxemu.debugger.inspector import Inspector
from ptxemu.debugger.matrices import fragments_of
from ptxemu.debugger.stop import Stop
from ptxemu.debugger.tables import WIDTH
from ptxemu.debugger.triggers import Who
from ptxemu.debugger.warps import Path, WarpView, resident_warps
from ptxemu.model.conduct import Act
from ptxemu.observers.listing import Listing
from ptxemu.observers.values import as_list, spell
from ptxemu.runtime.faults import call_stack, lanes_in, spell_numbers

_ASYNCHRONOUS_WORDS = "reduce", "async", "bulk", "tensor", "mbarrier", "arrive", "mma", "cp", "st", "commit"
_CHANGES_SHOWN = 8
_CALLS_SHOWN = 40


class Display:
    """Each method yields lines."""

    def __init__(self, inspector: Inspector) -> None:
        self._inspector, self._program = inspector, inspector.execution.program
        self._listing, self._info = Listing(self._program), inspector.info

    @property
    def _focus(self) -> Focus:
        return self._inspector.focus

    def stop(self, stop: Stop, previous: Stop | None = None, *, as_ptx: bool = False) -> Iterator[str]:
        """The warp is named unless a step has left it as it was, and so is the function."""
        if stop.reason == "watch":
            yield from self._watch_hit(stop)
        elif stop.reason == "exit" and previous:
            yield f"Warp {previous.warp} of block {previous.block} has exited."
        elif stop.reason == "start" and previous:
            yield f"This is the start of the {'warp' if stop.steps else 'launch'}."
        if stop.warp is None:
            yield f"The launch finished after {stop.steps:,} steps."
            return
        same = previous and (stop.block, stop.warp, stop.lanes) == (previous.block, previous.warp, previous.lanes)
        if stop.reason != "step" or not same:
            heading = {"breakpoint": f"Breakpoint {stop.number} ", "interrupt": "Interrupted "}.get(stop.reason, "")
            lanes = spell_numbers("lane", stop.lanes) if stop.lanes else "exited"
            yield f"{heading}[step {stop.steps + 1}, block {stop.block}, warp {stop.warp}, {lanes}]"
        if stop.reason == "breakpoint":
            yield from self._condition(stop)
        if stop.lanes:
            if self._focus.path.waits:
                yield f"It waits {self._focus.path.waits}."
            is_known = stop.reason == "step" and previous and _functions(previous.source) == _functions(stop.source)
            yield from self.location(as_ptx=as_ptx, with_function=not is_known)

    def location(self, *, as_ptx: bool = False, with_function: bool = True) -> Iterator[str]:
        """Under `-G` it is the selected frame's source line, unless that is not wanted."""
        focus, frame = self._focus, self._focus.source_frame
        if as_ptx or not (self._info.has_variables and frame.place):
            yield f"{self._program.line_at(frame.pc)!s:<5} {self._with_origin(frame.pc)}"
            yield from self._inlined_calls(frame.pc)
            return
        if with_function:
            caller = next((each.place for each in focus.frames[focus.level + 1 :] if each.is_users), None)
            yield printable(f"In {frame.function} at {frame.place}") + (f", called at {caller}" if caller else "")
        yield f"{frame.place.line:<5} {_as_shown(frame.place.text.strip())}".rstrip()

    def source_lines(self, file: str, text: Sequence[str], lines: range) -> Iterator[str]:
        """Of CUDA C++ or Python."""

        def numbers(places: Iterable[SourcePlace | None]) -> set[int]:
            return {each.line for each in places if each and each.file == file}

        focus, points = self._focus, self._inspector.points.values()
        here = numbers([focus.source_frame.place]) if focus.is_running else set()
        marked = numbers(frame.place for point in points for frame in point.frames)
        for number in lines:
            yield _listed(number, text[number - 1], "=>" if number in here else "*" if number in marked else "")

    def source(self, source: Source, lines: range) -> Iterator[str]:
        program, focus = self._program, self._focus
        numbers = {pc: each.at.line for pc, each in enumerate(program.instructions) if program.source_at(pc) is source}
        here = numbers.get(focus.pc) if focus.is_running else None
        marked = {numbers.get(pc) for point in self._inspector.points.values() for pc in point.trigger.pcs}
        first_pcs, shown = {number: pc for pc, number in reversed(numbers.items())}, None
        if len(program.sources) > 1:
            yield f"{source.name}:"
        for number in lines:
            if number in first_pcs and (origin := self._listing.origin(first_pcs[number])) and origin != shown:
                yield f"{'':9}// {(shown := origin)}"
            mark = "=>" if number == here else "*" if number in marked else ""
            yield _listed(number, source.line(number), mark)

    def results(self, pc: int, frame: int, lanes: int) -> Iterator[str]:
        """What an instruction has just written. A product reads better as a matrix."""
        written, instruction = self._focus.results_of(pc, frame, lanes), self._program.instructions[pc]
        if written and Act.MULTIPLIES in instruction.form.acts:
            fragment = next(each for each in fragments_of(instruction) if each.is_result)
            yield from contents.of_matrix(matrices.shown(self._focus.warp, frame, fragment), self._program)
            return
        for held in written:
            yield from contents.of_register(held)

    def backtrace(self) -> Iterator[str]:
        frames, warp = self._focus.frames, self._focus.warp
        for level, frame in enumerate(frames):
            if level < _CALLS_SHOWN or level == len(frames) - 1:
                heading = printable(f"#{level:<2} {frame.function}{' (inlined)' * bool(frame.inlining)}")
                if self._info.has_variables and frame.place:
                    yield f"{heading}, {frame.place.quoted}"
                else:
                    yield f"{heading}, {self._program.spell_line(frame.pc)}: {self._with_origin(frame.pc)}"
                    yield from () if self._info.has_variables else self._inlined_calls(frame.pc)
            elif level == _CALLS_SHOWN:
                yield "..."
        if joins := warp.joins():
            yield "Divergence stack, innermost first:"
        for join in joins:
            arrived = f"; {_lanes(join.arrived)} came first" if join.arrived else ""
            yield f"  {_lanes(join.lanes)} meet again at {self._line(join.pc, join.frame)}{arrived}"
        if len(paths := warp.paths()) > 1:
            yield "Paths:"
            yield from (f"  {self._path(path)}" for path in paths)

    def warps(self) -> Iterator[str]:
        """Neighbours that are alike share a row."""

        def state_of(view: WarpView) -> tuple[Any, ...]:
            lines = [self._path(path) for path in view.paths()] or ["exited"]
            for (pc, what), pieces in itertools.groupby(view.in_flight()):
                times = f"{count} x " if (count := len(list(pieces))) > 1 else ""
                name = self._program.instructions[pc].form.shortened(_ASYNCHRONOUS_WORDS)
                lines.append(f"in flight from {self._line(pc)} ({name}): {times}{what}")
            return view.who == self._selected(), view.block, lines

        if not (resident := resident_warps(self._inspector.execution)):
            yield "No warp is running."
        for (is_selected, block, lines), views in itertools.groupby(resident, state_of):
            numbers = spell_numbers("warp", (view.who.warp for view in views))
            heading = f"{'*' if is_selected else ' '} block {block}, {numbers}:"
            yield from [f"{heading} {lines[0]}"] if len(lines) == 1 else [heading, *(f"    {each}" for each in lines)]

    def _watch_hit(self, stop: Stop) -> Iterator[str]:
        description, trigger, *_ = self._inspector.points[stop.number or 0]
        hit = self._inspector.watch_hit
        assert hit
        by = f"{'read' if trigger.on_reads else 'written'} by {_lanes(hit.lanes)}"
        what = by if hit.lanes else "changed by asynchronous work that landed"
        place = self._info.source_map.place_at(hit.pc) if self._info.has_variables else None
        line = place.quoted if place else f"{self._program.spell_line(hit.pc)}: {self._text(hit.pc)}"
        yield f"Watch {stop.number} ({description}): {what} on {line}"
        # A block's own memory is gone if that was its last step.
        if trigger.on_reads or not trigger.who.covers(self._selected()):
            return
        _, new = self._focus.memory(str(trigger.address), hit.old.dtype, len(hit.old))
        changed = np.flatnonzero(new.view(f"u{new.itemsize}") != hit.old.view(f"u{new.itemsize}"))
        if not changed.size:
            yield "  It holds what it held before."
        for index in changed[:_CHANGES_SHOWN]:
            pair = np.array([hit.old[index], new[index]])
            was, now = spell(as_list(pair), hexadecimal=contents.looks_like_bits(pair))
            yield f"  {f'[{index}] ' * (len(new) > 1)}{was} -> {now}"
        if changed.size > _CHANGES_SHOWN:
            yield f"  ... and {changed.size - _CHANGES_SHOWN} more, up to [{changed[-1]}]"

    def _condition(self, stop: Stop) -> Iterator[str]:
        if condition := self._inspector.points[stop.number or 0].condition:
            (true, unknown, reason), text = condition.latest, printable(condition.text)
            if true:
                yield f"`{text}` holds in {spell_numbers('lane', true)}."
            if unknown:
                yield f"`{text}` has no value in {spell_numbers('lane', unknown)}: {printable(reason)}."

    def _inlined_calls(self, pc: int) -> Iterator[str]:
        place = self._info.source_map.place_at(pc)
        return (f"{'':6}inlined at {call.quoted}" for call in (place.calls if place else ()))

    def _line(self, pc: int, frame: int | None = None) -> str:
        stack = call_stack(pc, frame) if frame else [pc]
        place = self._info.source_map.place_of(stack) if self._info.has_variables else None
        return str(place) if place else self._program.spell_line(pc)

    def _selected(self) -> Who:
        return self._focus.view.who if self._focus.view else Who()

    def _path(self, path: Path) -> str:
        place = f"{_lanes(path.lanes)} at {self._line(path.pc, path.frame)}"
        return f"{place} wait {path.waits}" if path.waits else place

    def _text(self, pc: int) -> str:
        instruction = self._program.instructions[pc]
        if instruction.hidden:
            return self._program.source_at(pc).line(instruction.at.line).strip().removesuffix(";")[:WIDTH]
        return self._listing.instruction(pc)

    def _with_origin(self, pc: int) -> str:
        origin = self._listing.origin(pc)
        return f"{self._text(pc)}  // {origin}" if origin else self._text(pc)


def _functions(place: SourcePlace | None) -> list[str | None]:
    return [each.function for each in place.chain] if place else []


def _listed(number: int, text: str, mark: str) -> str:
    return f"{mark:<2} {number:<5} {_as_shown(text)}".rstrip()


def _as_shown(text: str) -> str:
    return printable(text.rstrip().expandtabs(4)[: 2 * WIDTH])


def _lanes(mask: int) -> str:
    return spell_numbers("lane", lanes_in(mask))
