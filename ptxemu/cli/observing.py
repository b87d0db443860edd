"""The flags that look inside a launch: `--trace` and its filters, `--profile` and `--report`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from ptxemu.base.errors import KernelFault, LaunchError
from ptxemu.cli import terminal
from ptxemu.engine.observer import Observer
from ptxemu.harness.recipes.launch import WrittenLaunch
from ptxemu.harness.recipes.options import flag, option
from ptxemu.observers.trace.request import FILE_LINES, Trace
from ptxemu.runtime.execution import Execution

if TYPE_CHECKING:
    from ptxemu.observers.report.timeline import Timeline


class NumbersType(click.ParamType[list[range]]):
    name = "N[-M][,...]"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> list[range]:
        spans = [re.fullmatch(r"(\d{1,20})(?:(?:-|\.\.|:)(\d{1,20}))?", part) for part in value.split(",")]
        ranges = [range(int(span[1]), int(span[2] or span[1]) + 1) for span in spans if span]
        if len(ranges) < len(spans) or not all(ranges):
            self.fail(f"`{value}` is not a list of numbers and rising ranges, such as 3 or 0-7,12", param, ctx)
        return ranges


class _LinesType(click.ParamType[list[range | str]]):
    name = "[FILE:]N[-M][,...]"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> list[range | str]:
        """A number that follows a `FILE:N` is in that file too."""
        lines, file = list[range | str](), None
        for part in value.split(","):
            if not re.fullmatch(r"[\d.:-]*", part) and FILE_LINES.fullmatch(part):
                file, _, part = part.rpartition(":")
            (span,) = NumbersType().convert(part, param, ctx)
            lines.append(f"{file}:{span[0]}" + f"-{span[-1]}" * (span[-1] > span[0]) if file else span)
        return lines


class _Coordinates(click.ParamType[tuple[int, ...]]):
    name = "X[,Y[,Z]]"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[int, ...]:
        if not re.fullmatch(r"\d{1,20}(,\d{1,20}){0,2}", value):
            self.fail(f"`{value}` is not one to three coordinates, such as 3 or 1,2", param, ctx)
        return tuple(map(int, value.split(",")))


OPTIONS = [
    option("--trace", "Record every step: - for the terminal, .jsonl for JSON Lines, .gz to compress.", metavar="FILE"),
    option("--trace-block", "Trace only this block; may be repeated.", type=_Coordinates(), multiple=True),
    option("--trace-warp", "Trace only these warps of each block.", type=NumbersType()),
    option("--trace-lane", "Trace only what these lanes do.", type=NumbersType()),
    option("--trace-line", "Trace only these lines: of PTX, or of source code after FILE:.", type=_LinesType()),
    option("--trace-register", "Trace only the steps that write these.", multiple=True, metavar="NAME[,...]"),
    option("--trace-limit", "End the trace after this many records.", type=click.IntRange(1), metavar="N"),
    option("--report", "Write the profile as a web page, with pictures.", metavar="FILE.html"),
    option("--report-block", "The block whose divergence the report draws; 0 by default.", type=_Coordinates()),
    option("--report-warp", "The warp that it shows first; by default the most divergent.", type=int, metavar="N"),
]


def check_needs(flags: Mapping[str, Any]) -> None:
    for name in flags:
        if (needed := name.partition("_")[0]) in ("trace", "report") and needed not in flags:
            raise LaunchError(f"`{flag(name)}` needs `{flag(needed)} FILE`")


def trace_for(flags: Mapping[str, Any]) -> Trace | None:
    if "trace" not in flags:
        return None
    return Trace(
        flags["trace"],
        blocks=list(flags.get("trace_block", ())) or None,
        warps=flags.get("trace_warp"),
        lanes=flags.get("trace_lane"),
        lines=flags.get("trace_line"),
        registers=[name for names in flags.get("trace_register", ()) for name in names.split(",")] or None,
        limit=flags.get("trace_limit"),
    )


class Observation:
    """What the flags ask to see of one launch. Launch with `keywords` and `observers`, then call `present`."""

    def __init__(self, launch: WrittenLaunch) -> None:
        self._recipe = recipe = launch.recipe
        self.keywords: dict[str, Any] = {}
        self.observers: list[Observer] = []
        self._timeline: Timeline | None = None
        check_needs(recipe.flags)
        if trace := trace_for(recipe.flags):
            self.keywords["trace"] = trace
        if "report" in recipe.flags:
            from ptxemu.observers.report.timeline import Timeline

            self._timeline = Timeline(recipe.get("report_block", 0), recipe.get("report_warp"))
            self.keywords["profile"], self.observers = True, [self._timeline]

    def present(self, execution: Execution, fault: KernelFault | None = None, *, show_profile: bool = True) -> None:
        if show_profile and self._recipe.get("profile"):
            from ptxemu.observers.profile.counting import Profiler

            terminal.show(str(execution.attached(Profiler).profile))
        if self._timeline:
            from ptxemu.observers.report.page import report_of

            report_of(execution, fault).save(self._recipe.get("report"))
