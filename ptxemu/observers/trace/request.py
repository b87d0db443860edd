"""Where a trace goes, and which steps it keeps."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

from ptxemu.base.errors import LaunchError, did_you_mean
from ptxemu.base.options import whole_number
from ptxemu.model.source_map import source_map
from ptxemu.model.state import ALL_LANES, WARP_SIZE
from ptxemu.observers.steps import BlockLike, block_in, number_below

if TYPE_CHECKING:
    from ptxemu.model.program import Instruction, Program, Register
    from ptxemu.runtime.execution import Execution

Numbers = int | Iterable[int | range]
FILE_LINES = re.compile(r"(\d*\D.*):(\d{1,20})(?:-(\d{1,20}))?")


@dataclass(frozen=True)
class Trace:
    """A filtered trace, for a launch's `trace=`. Each filter is a value, a range, or a list of those.

    A block is its x, or a tuple of coordinates. `lanes` and `registers` keep the steps that involve them, and show
    only their values. After `limit` records the trace ends, and the launch goes on.
    """

    file: str | os.PathLike[str]
    _: KW_ONLY
    blocks: BlockLike | Iterable[BlockLike] | None = None
    warps: Numbers | None = None
    lanes: Numbers | None = None
    lines: Numbers | str | Iterable[int | range | str] | None = None
    registers: str | Iterable[str] | None = None
    limit: int | None = None


class Filter:
    """A request, checked against its launch. `warps` and `lanes` are bitmasks."""

    def __init__(self, request: Trace, execution: Execution) -> None:
        program = execution.program
        visible = [each for each in program.instructions if not each.hidden]
        grid = execution.configuration.grid
        blocks = [request.blocks] if isinstance(request.blocks, tuple) else request.blocks
        self.blocks = [block_in(grid, block, "trace") for block in _each(blocks, "blocks")]
        self.warps = _bitmask(request.warps, execution.plan.warps_per_block, "warp")
        self.lanes = _bitmask(request.lanes, WARP_SIZE, "lane")
        self.limit = None if request.limit is None else whole_number("the trace's limit", request.limit, 1)

        self._on_lines = None if request.lines is None else _on_lines(program, request.lines)
        written = {register.name for each in visible if self._has_line(each) for register in each.writes}
        self._registers = {name for each in _each(request.registers, "registers") for name in _named(each, written)}

    def keeps(self, instruction: Instruction) -> bool:
        if instruction.hidden or not self._has_line(instruction):
            return False
        return not self._registers or any(map(self.shows, instruction.writes))

    def shows(self, register: Register) -> bool:
        return not self._registers or register.name in self._registers

    def _has_line(self, instruction: Instruction) -> bool:
        return self._on_lines is None or instruction in self._on_lines


def _on_lines(program: Program, given: Any) -> set[Instruction]:
    """A number is a line of the kernel's PTX. `"k.cu:5-9"` are lines of source code, or of a linked file."""
    wanted = list(_each([given] if isinstance(given, range) and given else given, "lines"))
    numbers = [each for each in wanted if not isinstance(each, str)]
    spans, pcs = _ranges(numbers or None, "lines"), range(len(program.instructions))
    in_file = {pc: program.instructions[pc].at.line for pc in pcs if program.source_at(pc) is program.source}
    chosen = {pc for pc, line in in_file.items() if any(line in span for span in spans)}
    for text in (each for each in wanted if isinstance(each, str)):
        chosen |= _named_pcs(program, text)
    if not (instructions := {program.instructions[pc] for pc in chosen if not program.instructions[pc].hidden}):
        lines = [line for pc, line in in_file.items() if not program.instructions[pc].hidden]
        notes = [f"its instructions are on lines {min(lines)} to {max(lines)}"] if lines else []
        hint = "a bare number counts lines of PTX; for one of source code, give `FILE:LINE`"
        message = "the kernel has no instruction on the lines to trace"
        raise LaunchError(message, limit="trace", notes=notes, hint=hint if source_map(program).leads else None)
    return instructions


def _named_pcs(program: Program, text: str) -> set[int]:
    if not (match := FILE_LINES.fullmatch(text)):
        raise LaunchError(f"each of the lines must be an integer or `FILE:LINE`, not {text!r}", limit="trace")
    file, span, lines = match[1], range(int(match[2]), int(match[3] or match[2]) + 1), source_map(program)
    if sources := program.sources_named(file):
        numbered = enumerate(program.instructions)
        pcs = {pc for pc, each in numbered if each.at.line in span and program.source_at(pc) in sources}
    else:
        pcs = lines.with_callees(lines.pcs_at(file, span))
    if not pcs:
        raise LaunchError(f"the kernel has no instruction on `{text}`", limit="trace")
    return pcs


def _each(given: Any, plural: str) -> Iterable[Any]:
    if given is None:
        return
    empty = True
    for value in given if isinstance(given, Iterable) and not isinstance(given, str) else [given]:
        empty = False
        yield value
    if empty:
        raise LaunchError(f"the list of {plural} to trace is empty", limit="trace")


def _ranges(given: Any, plural: str) -> list[range]:
    def as_range(each: Any) -> range:
        return each if isinstance(each, range) else range(whole_number(f"each of the {plural}", each, 0), each + 1)

    return [as_range(each) for each in _each([given] if isinstance(given, range) and given else given, plural)]


def _bitmask(given: Any, count: int, noun: str) -> int:
    numbers = itertools.chain(*_ranges(given, f"{noun}s"))
    return ALL_LANES if given is None else sum({1 << number_below(count, each, noun, "trace") for each in numbers})


def _named(name: object, written: set[str]) -> list[str]:
    """The % may be left out, and a vector stands for its elements."""
    found = [each for each in written if {name, f"%{name}"} & {each, each.partition(".")[0]}]
    if not found:
        message = f"no instruction to be traced writes a register named `{name}`"
        raise LaunchError(message, limit="trace", hint=did_you_mean(str(name), written))
    return found
