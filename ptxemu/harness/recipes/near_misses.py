"""Finds a line that was meant as a launch comment and is none, since its test would be lost in silence."""

import difflib
import re
from collections.abc import Container, Iterator

from ptxemu.base.source import Position, Source
from ptxemu.harness.recipes import options

_NAMES = "|".join(spelling.lstrip("-") for each in options.ALL for spelling in each.opts + each.secondary_opts)
_OPTION = re.compile(rf"[-\u2013\u2014](?:{_NAMES})\b")
_ONLY_OPTIONS = re.compile(r"\s*//+(\s*(?:--[\w-]+|-[DIG]\S*)([ =]+[^\s-]\S*)?)++[\s\\]*")
_LIKENESS = 0.8
_LONGEST_LEAD = 40


def near_misses(source: Source, good_lines: Container[int]) -> Iterator[Position]:
    """`good_lines` are the launch comments."""
    if not _OPTION.search(source.text):
        return
    for number, line in enumerate(source.lines, 1):
        if number in good_lines or not (option := _OPTION.search(line)):
            continue
        opening = re.search(r"/[/*]+", line[: option.start()])
        lead = line[opening.end() if opening else 0 : option.start()].strip()
        is_beside_one = number - 1 in good_lines or number + 1 in good_lines
        if _is_nearly_ptxemu(lead) or (is_beside_one and _ONLY_OPTIONS.fullmatch(line)):
            yield Position(number, opening.start() + 1 if opening else 1)


def _is_nearly_ptxemu(lead: str) -> bool:
    """A comment that is commented out, or that quotes a command, is meant as it is."""
    if len(lead) > _LONGEST_LEAD or re.search(r"//|[`$\"]", lead):
        return False
    return difflib.SequenceMatcher(None, re.sub(r"\W", "", lead).lower(), "ptxemu").ratio() > _LIKENESS
