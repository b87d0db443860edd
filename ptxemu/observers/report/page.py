"""Works out what the page shows. `page.html` lays it out, with all text escaped."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from importlib import resources
from typing import TYPE_CHECKING, NamedTuple

import jinja2

from ptxemu.base.demangling import plain_name
from ptxemu.base.source import printable
from ptxemu.model.state import WARP_SIZE
from ptxemu.observers.banks import BANK_BYTES, BANKS
from ptxemu.observers.profile.counting import Profiler
from ptxemu.observers.profile.table import BankConflict, Profile, description_of, key_of, summary, title_of
from ptxemu.observers.report import listings
from ptxemu.observers.report.timeline import Timeline, WarpHistory
from ptxemu.runtime.faults import lanes_in, spell_numbers

if TYPE_CHECKING:
    from ptxemu.base.errors import KernelFault
    from ptxemu.runtime.execution import Execution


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
    anchor: str
    caption: str


def render(execution: Execution, timeline: Timeline, fault: KernelFault | None = None) -> str:
    """The page for a profiled launch that has ended, with a fault or without."""
    profile = execution.attached(Profiler).profile
    written = profile.as_written
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(grouped="{:,}".format, key=key_of, title=title_of, description=description_of)
    environment.filters.update(anchor=listings.anchor_of, figure=listings.figure_of)
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    program, histories = execution.program, timeline.histories
    drawn = [each for each in histories if len(each.stretches) > 1 or each.warp == timeline.warp]
    together = [each.warp for each in histories if len(each.stretches) == 1]
    busiest = max(histories, key=lambda each: len(each.stretches))
    return template.render(
        kernel=printable(plain_name(program.functions[0].name)),
        file=printable(program.source.written.name),
        launch=execution.configuration,
        fault=fault,
        summary=list(summary(profile.counters)),
        wasteful=[line for line in written.values() if line.waste],
        source_listings=listings.of_source(program, written) if written is not profile else [],
        ptx_listings=listings.of_ptx(program, profile),
        conflicts=[(line, line.conflict, _cells(line.conflict)) for line in written.values() if line.conflict],
        block=timeline.block,
        together=spell_numbers("warp", together) if together else None,
        histories=[(history, list(_bands(history, profile))) for history in drawn],
        chosen_warp=timeline.warp if timeline.warp is not None else busiest.warp,
        WARP_SIZE=WARP_SIZE,
        BANKS=BANKS,
    )


def _cells(conflict: BankConflict) -> list[BankCell]:
    return [
        BankCell(lane, bank, word * BANK_BYTES, turn)
        for (_, bank), words in conflict.banks().items()
        for turn, (word, lanes) in enumerate(words.items(), 1)
        for lane in lanes
    ]


def _bands(history: WarpHistory, profile: Profile) -> Iterator[Band]:
    start = 0
    for steps, active, live, first_line, last_line in history.stretches:
        (first, anchor), (last, _) = listings.link_to(first_line, profile), listings.link_to(last_line, profile)
        lines = first + f" to {last}" * (first != last)
        caption = f"{spell_numbers('lane', lanes_in(active))}: {steps:,} step{'s' * (steps > 1)}, {lines}"
        yield Band(start, steps, _runs(active), _runs(live & ~active), anchor, caption)
        start += steps


def _runs(mask: int) -> list[tuple[int, int]]:
    groups = itertools.groupby(range(WARP_SIZE), lambda lane: (mask >> lane) & 1)
    return [(run[0], len(run)) for run in (list(lanes) for present, lanes in groups if present)]
