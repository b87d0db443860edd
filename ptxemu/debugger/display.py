"""How the debugger words what it finds."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptxemu.base.errors import LaunchError
from ptxemu.base.source import Source
from ptxemu.debugger.focus import Focus, Held
from ptxemu.debugger.inspector import Inspector
from ptxemu.debugger.matrices import HeldMatrix, collect, fragments_of
from ptxemu.debugger.session import Stop
from ptxemu.debugger.triggers import Who
from ptxemu.debugger.warps import Path, WarpView, resident_warps
from ptxemu.model.conduct import Act
from ptxemu.model.spaces import SLOT_BITS, WINDOW_BASES, Space
from ptxemu.model.state import ALL_LANES, WARP_SIZE
from ptxemu.observers.listing import Listing
from ptxemu.observers.values import LARGEST_DECIMAL_BITS, as_list, fold, spell
from ptxemu.runtime.faults import lanes_in, spell_numbers

_ASYNCHRONOUS_WORDS = "reduce", "async", "bulk", "tensor", "mbarrier", "arrive"
_WIDTH = 120
_CHANGES_SHOWN = 8
_CALLS_SHOWN = 40


class Display:
    """Each method yields lines."""

    def __init__(self, inspector: Inspector) -> None:
        self._inspector, self._program = inspector, inspector.execution.program
        self._listing = Listing(self._program)

    @property
    def _focus(self) -> Focus:
        return self._inspector.focus

    def stop(self, stop: Stop, previous: Stop | None = None) -> Iterator[str]:
        """The warp is named unless a step has left it as it was."""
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
        if stop.lanes:
            if self._focus.path.waits:
                yield f"It waits {self._focus.path.waits}."
            yield from self.location()

    def location(self) -> Iterator[str]:
        yield f"{self._program.line_at(self._focus.pc)!s:<5} {self._with_origin(self._focus.pc)}"

    def source(self, source: Source, lines: range) -> Iterator[str]:
        program, focus = self._program, self._focus
        numbers = {pc: each.at.line for pc, each in enumerate(program.instructions) if program.source_at(pc) is source}
        here = numbers.get(focus.pc) if focus.view and focus.view.state.live else None
        marked = {numbers.get(pc) for point in self._inspector.points.values() for pc in point.trigger.pcs}
        first_pcs, shown = {number: pc for pc, number in reversed(numbers.items())}, None
        if len(program.sources) > 1:
            yield f"{source.name}:"
        for number in lines:
            if number in first_pcs and (origin := self._listing.origin(first_pcs[number])) and origin != shown:
                yield f"{'':9}// {(shown := origin)}"
            mark = "=>" if number == here else "*" if number in marked else ""
            yield f"{mark:<2} {number:<5} {source.line(number).expandtabs(4)[: 2 * _WIDTH]}".rstrip()

    def register(self, held: Held, lane: int | None = None, *, hexadecimal: bool = False) -> Iterator[str]:
        """Folded onto one line if that fits, and else as a table by lane."""
        values = as_list(held.values)
        hexadecimal |= held.type.kind == "b" and held.values.max() > LARGEST_DECIMAL_BITS
        lanes = lanes_in(held.lanes)
        if lane is not None:
            if lane not in lanes:
                raise LaunchError(f"lane {lane} has no `{held.name}` now: only {spell_numbers('lane', lanes)} do")
            yield f"{held.name}[{lane}] = {spell([values[lane]], hexadecimal=hexadecimal)[0]}"
            return
        line = f"{held.name} = {fold([values[lane] for lane in lanes], hexadecimal=hexadecimal)}"
        if len(line) <= _WIDTH:
            yield line + (f"  ({spell_numbers('lane', lanes)})" if held.lanes != ALL_LANES else "")
            return
        words = spell(values, hexadecimal=hexadecimal)
        yield f"{held.name} ="
        yield from _rows(
            [words[lane] if lane in lanes else "-" for lane in range(WARP_SIZE)], lambda at: f"  lane {at:>2}:"
        )

    def memory(self, address: int, values: NDArray[Any], *, hexadecimal: bool = False) -> Iterator[str]:
        shown = values.view(f"u{values.itemsize}") if hexadecimal else values
        words = spell(as_list(shown), hexadecimal=hexadecimal)
        yield from _rows(words, lambda at: f"{_address(address + at * values.itemsize)}:")

    def matrix(self, fragment: HeldMatrix, values: NDArray[Any]) -> Iterator[str]:
        names = [each.register.name if each.register else str(each.number) for each in fragment.operands]
        registers = ", ".join(names if len(names) <= 8 else [names[0], "...", names[-1]])
        height, width = values.shape
        form = fragment.instruction.form
        line = self._program.spell_line(self._program.instructions.index(fragment.instruction))
        yield f"{fragment.name} of the `{form.opcode}` on {line}: {height} x {width}, in {{{registers}}}"
        if (
            Act.ASYNC in form.acts
            and fragment.is_result
            and any("product" in what for _, what in self._focus.warp.in_flight())
        ):
            yield "Products are in flight, and are not in it until `wgmma.wait_group`."
        cells = [list(map(_cell, row)) for row in as_list(values)]
        size = max(len(str(width - 1)), *(len(cell) for row in cells for cell in row))
        for label, row in ("", map(str, range(width))), *((f"{at}:", row) for at, row in enumerate(cells)):
            yield f"{label:>4} " + " ".join(cell.rjust(size) for cell in row)

    def results(self, pc: int, frame: int, lanes: int) -> Iterator[str]:
        """What an instruction has just written. A product reads better as a matrix."""
        written, instruction = self._focus.results_of(pc, frame, lanes), self._program.instructions[pc]
        if written and Act.MULTIPLIES in instruction.form.acts:
            fragment = next(each for each in fragments_of(instruction) if each.is_result)
            yield from self.matrix(fragment, collect(self._focus.warp, frame, fragment))
            return
        for held in written:
            yield from self.register(held)

    def backtrace(self) -> Iterator[str]:
        calls, warp = self._focus.calls, self._focus.warp
        for level, (pc, _) in enumerate(calls):
            if level < _CALLS_SHOWN or level == len(calls) - 1:
                name = self._program.function_at(pc).name
                yield f"#{level:<2} {name}, {self._program.spell_line(pc)}: {self._with_origin(pc)}"
            elif level == _CALLS_SHOWN:
                yield "..."
        if joins := warp.joins():
            yield "Divergence stack, innermost first:"
        for join in joins:
            arrived = f"; {_lanes(join.arrived)} came first" if join.arrived else ""
            yield f"  {_lanes(join.lanes)} meet again at {self._program.spell_line(join.pc)}{arrived}"
        if len(paths := warp.paths()) > 1:
            yield "Paths:"
            yield from (f"  {self._path(path)}" for path in paths)

    def warps(self) -> Iterator[str]:
        """Neighbours that are alike share a row."""

        def state_of(view: WarpView) -> tuple[Any, ...]:
            rows = [self._path(path) for path in view.paths()] or ["exited"]
            for (pc, what), pieces in itertools.groupby(view.in_flight()):
                times = f"{count} x " if (count := len(list(pieces))) > 1 else ""
                name = self._program.instructions[pc].form.shortened(_ASYNCHRONOUS_WORDS)
                rows.append(f"in flight from {self._program.spell_line(pc)} ({name}): {times}{what}")
            return view.who == self._selected(), view.block, rows

        if not (resident := resident_warps(self._inspector.execution)):
            yield "No warp is running."
        for (is_selected, block, rows), views in itertools.groupby(resident, state_of):
            heading = (
                f"{'*' if is_selected else ' '} block {block}, {spell_numbers('warp', (v.who.warp for v in views))}:"
            )
            yield from [f"{heading} {rows[0]}"] if len(rows) == 1 else [heading, *(f"    {row}" for row in rows)]

    def _watch_hit(self, stop: Stop) -> Iterator[str]:
        hit, (description, trigger, _) = self._inspector.watch_hit, self._inspector.points[stop.number or 0]
        assert hit
        by = f"{'read' if trigger.on_reads else 'written'} by {_lanes(hit.lanes)}"
        what = by if hit.lanes else "changed by asynchronous work that landed"
        yield f"Watch {stop.number} ({description}): {what} on {self._program.spell_line(hit.pc)}: {self._text(hit.pc)}"
        # A block's own memory is gone if that was its last step.
        if trigger.on_reads or not trigger.who.covers(self._selected()):
            return
        _, new = self._focus.memory(str(trigger.address), hit.old.dtype, len(hit.old))
        changed = np.flatnonzero(new.view(f"u{new.itemsize}") != hit.old.view(f"u{new.itemsize}"))
        if not changed.size:
            yield "  It holds what it held before."
        for index in changed[:_CHANGES_SHOWN]:
            pair = np.array([hit.old[index], new[index]])
            was, now = spell(as_list(pair), hexadecimal=looks_like_bits(pair))
            yield f"  {f'[{index}] ' * (len(new) > 1)}{was} -> {now}"
        if changed.size > _CHANGES_SHOWN:
            yield f"  ... and {changed.size - _CHANGES_SHOWN} more, up to [{changed[-1]}]"

    def _selected(self) -> Who:
        return self._focus.view.who if self._focus.view else Who()

    def _path(self, path: Path) -> str:
        return f"{_lanes(path.lanes)} at {self._program.spell_line(path.pc)}" + (
            f" wait {path.waits}" if path.waits else ""
        )

    def _text(self, pc: int) -> str:
        instruction = self._program.instructions[pc]
        if instruction.hidden:
            return self._program.source_at(pc).line(instruction.at.line).strip().removesuffix(";")[:_WIDTH]
        return self._listing.instruction(pc)

    def _with_origin(self, pc: int) -> str:
        origin = self._listing.origin(pc)
        return f"{self._text(pc)}  // {origin}" if origin else self._text(pc)


def _cell(value: float | str) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e7 else f"{value:.4g}"
    return str(value)


def looks_like_bits(values: NDArray[Any]) -> bool:
    """Memory of no declared type is read as words, and large ones are seldom counts."""
    return values.dtype == np.uint32 and bool(values.max() >> 24)


def _lanes(mask: int) -> str:
    return spell_numbers("lane", lanes_in(mask))


def _address(generic: int) -> str:
    """As the kernel would give it, and as `x` takes it."""
    for space in Space.SHARED, Space.LOCAL, Space.CONST, Space.PARAM:
        if (generic >> SLOT_BITS) == (WINDOW_BASES[space] >> SLOT_BITS):
            return f"{space}:{generic - WINDOW_BASES[space]:#x}"
    return f"{generic:#x}"


def _rows(words: Sequence[str], label: Callable[[int], str]) -> Iterator[str]:
    size = max(map(len, words))
    columns = 8 if 8 * (size + 2) <= _WIDTH else 4
    for at in range(0, len(words), columns):
        yield label(at) + "".join(word.rjust(size + 2) for word in words[at : at + columns])
