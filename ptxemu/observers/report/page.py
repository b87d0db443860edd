"""Works out what the page shows. `templates/report.html` lays it out."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ptxemu.base import markup
from ptxemu.base.demangling import plain_name
from ptxemu.base.files import replace_file
from ptxemu.base.options import check_type
from ptxemu.base.source import printable
from ptxemu.model.state import WARP_SIZE
from ptxemu.observers.profile.counting import Profiler
from ptxemu.observers.profile.table import TEMPLATE_NAMES, Profile, summary
from ptxemu.observers.report import listings
from ptxemu.observers.report.timeline import Timeline, WarpHistory
from ptxemu.runtime.faults import lanes_in, spell_numbers

if TYPE_CHECKING:
    from ptxemu.base.errors import KernelFault
    from ptxemu.runtime.execution import Execution

_HELPERS = TEMPLATE_NAMES | {"anchor_of": listings.anchor_of, "figure_of": listings.figure_of}


class Band(NamedTuple):
    """A stretch of a warp's history, from step `start` on. Lanes are given as (first, count)."""

    start: int
    steps: int
    running: list[tuple[int, int]]
    waiting: list[tuple[int, int]]
    anchor: str
    caption: str


class Report:
    """The page that `--report` writes."""

    def __init__(self, contents: dict[str, Any]) -> None:
        self._contents = contents

    @property
    def html(self) -> str:
        """A whole page, with no scripts and no outside files."""
        return markup.page("page.html", **self._contents, **_HELPERS)

    def save(self, path: str | os.PathLike[str]) -> None:
        check_type("path", path, str | os.PathLike, "the path of a file")
        replace_file(Path(path), self.html.encode())

    def _repr_html_(self) -> str:
        return markup.inline("report.html", **self._contents, **_HELPERS)

    def __repr__(self) -> str:
        return f"<ptxemu report on {self._contents['kernel']}>"


def report_of(execution: Execution, fault: KernelFault | None = None) -> Report:
    """For a launch with a `Profiler` and a `Timeline` that has ended, with a fault or without."""
    profile, timeline = execution.attached(Profiler).profile, execution.attached(Timeline)
    written = profile.as_written
    program, histories = execution.program, timeline.histories
    drawn = [each for each in histories if len(each.stretches) > 1 or each.warp == timeline.warp]
    together = [each.warp for each in histories if len(each.stretches) == 1]
    busiest = max(histories, key=lambda each: len(each.stretches))
    contents = dict(  # noqa: C408
        kernel=printable(plain_name(program.functions[0].name)),
        file=printable(program.source.written.name),
        launch=execution.configuration,
        fault=fault,
        summary=list(summary(profile.counters)),
        wasteful=[line for line in written.values() if line.waste],
        source_listings=listings.of_source(program, written) if written is not profile else [],
        ptx_listings=listings.of_ptx(program, profile),
        conflicts=[line for line in written.values() if line.conflict],
        block=timeline.block,
        together=spell_numbers("warp", together) if together else None,
        histories=[(history, list(_bands(history, profile))) for history in drawn],
        chosen_warp=timeline.warp if timeline.warp is not None else busiest.warp,
    )
    return Report(contents)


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
