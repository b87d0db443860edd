"""Works out what the page shows. `page.html` lays it out, with all text escaped."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from importlib import resources
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote

import jinja2

from ptxemu.base.source import Source, printable
from ptxemu.model.program import Program, PtxLine
from ptxemu.model.state import WARP_SIZE
from ptxemu.observers.banks import BANK_BYTES, BANKS
from ptxemu.observers.profile.counting import Profiler
from ptxemu.observers.profile.table import BankConflict, LineProfile, Profile, line_of, summary
from ptxemu.observers.report.timeline import Timeline, WarpHistory
from ptxemu.runtime.faults import lanes_in, spell_numbers

if TYPE_CHECKING:
    from ptxemu.base.errors import KernelFault
    from ptxemu.runtime.execution import Execution

_WHOLE_FILE_UP_TO = 2000
_LINES_AROUND = 3
_LONGEST_LINE = 400


class SourceRow(NamedTuple):
    """A line of the source. `heat` is its executions, from 0 to 1 for the most; `origin` is given where it changes."""

    line: PtxLine
    text: str
    counts: LineProfile | None
    heat: float
    origin: str | None
    follows_gap: bool


class BankCell(NamedTuple):
    """A lane's word in a bank. `turn` counts from 1: the wavefront of its phase that serves it."""

    lane: int
    bank: int
    address: int
    turn: int


class Band(NamedTuple):
    """A stretch of a warp's history, from step `start` on. Lanes are given as (first, count)."""

    start: int
    steps: int
    running: list[tuple[int, int]]
    waiting: list[tuple[int, int]]
    line: PtxLine
    caption: str


def render(execution: Execution, timeline: Timeline, fault: KernelFault | None = None) -> str:
    """The page for a profiled launch that has ended, with a fault or without."""
    profile = execution.attached(Profiler).profile
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(grouped="{:,}".format, place=line_of, anchor=_anchor)
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    program, histories = execution.program, timeline.histories
    drawn = [each for each in histories if len(each.stretches) > 1 or each.warp == timeline.warp]
    together = [each.warp for each in histories if len(each.stretches) == 1]
    busiest = max(histories, key=lambda each: len(each.stretches))
    return template.render(
        kernel=printable(program.functions[0].name),
        file=printable(program.source.name),
        launch=execution.configuration,
        fault=fault,
        summary=list(summary(profile.counters)),
        wasteful=[line for line in profile.values() if line.waste],
        listings=[(printable(each.name), list(_rows(program, each, profile))) for each in program.sources],
        conflicts=[(line, line.conflict, _cells(line.conflict)) for line in profile.values() if line.conflict],
        block=timeline.block,
        together=spell_numbers("warp", together) if together else None,
        histories=[(history, list(_bands(history))) for history in drawn],
        chosen_warp=timeline.warp if timeline.warp is not None else busiest.warp,
        WARP_SIZE=WARP_SIZE,
        BANKS=BANKS,
    )


def _rows(program: Program, source: Source, profile: Profile) -> Iterator[SourceRow]:
    numbers = range(1, len(source.text.rstrip().split("\n")) + 1)
    ran = [each.line for each in profile.values() if line_of(each) == program.line_in(source, each.line)]
    near = {line + offset for line in ran for offset in range(-_LINES_AROUND, _LINES_AROUND + 1)}
    most = max((line.executions for line in profile.values()), default=1)
    previous, last_origin = 0, None
    for number in numbers if len(numbers) <= _WHOLE_FILE_UP_TO else filter(near.__contains__, numbers):
        line = program.line_in(source, number)
        text, counts = source.line(number), profile.get(line.key)
        text = text if len(text) <= _LONGEST_LINE else text[:_LONGEST_LINE] + "..."
        origin = counts.source if counts and counts.source != last_origin else None
        heat = counts.executions / most if counts else 0
        yield SourceRow(line, printable(text).expandtabs(4), counts, heat, origin, number > previous + 1)
        previous, last_origin = number, origin or last_origin


def _anchor(line: PtxLine) -> str:
    return quote(str(line), safe="").replace("%", "-")


def _cells(conflict: BankConflict) -> list[BankCell]:
    return [
        BankCell(lane, bank, word * BANK_BYTES, turn)
        for (_, bank), words in conflict.banks().items()
        for turn, (word, lanes) in enumerate(words.items(), 1)
        for lane in lanes
    ]


def _bands(history: WarpHistory) -> Iterator[Band]:
    start = 0
    for steps, active, live, first_line, last_line in history.stretches:
        lines = f"line {first_line}" + f" to line {last_line}" * (steps > 1)
        caption = f"{spell_numbers('lane', lanes_in(active))}: {steps:,} step{'s' * (steps > 1)}, {lines}"
        yield Band(start, steps, _runs(active), _runs(live & ~active), first_line, caption)
        start += steps


def _runs(mask: int) -> list[tuple[int, int]]:
    groups = itertools.groupby(range(WARP_SIZE), lambda lane: (mask >> lane) & 1)
    return [(run[0], len(run)) for run in (list(lanes) for present, lanes in groups if present)]
