"""The text that goes with an instruction: its own, and the CUDA or Python line that it was compiled from."""

import functools
import re

from ptxemu.base.source import Source, printable
from ptxemu.model.program import Program
from ptxemu.model.source_map import source_map

_COMMENT_OR_END = re.compile(r"//[^\n]*|/\*.*?\*/|;", re.DOTALL)


class Listing:
    """All that it returns is safe to print."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._line_starts = functools.cache(_line_starts)

    def origin(self, pc: int) -> str | None:
        place = source_map(self._program).place_at(pc)
        return place.quoted if place else None

    def instruction(self, pc: int) -> str:
        """As it is written, on one line, with no comments and no semicolon."""
        instruction, source = self._program.instructions[pc], self._program.source_at(pc)
        text, pieces = source.text, []
        start = self._line_starts(source)[instruction.at.line - 1] + instruction.at.column - 1
        if text.startswith("}", start):  # The end of a kernel is a step, if no other is sure to be.
            return "}"
        if instruction.guard:
            pieces.append(f"@{'!' * instruction.guard_inverted}{instruction.guard.name}")
        for match in _COMMENT_OR_END.finditer(text, start):
            pieces += text[start : match.start()].split()
            start = match.end()
            if match[0] == ";":
                break
        return printable(" ".join(pieces))


def _line_starts(source: Source) -> list[int]:
    return [0, *(match.end() for match in re.finditer("\n", source.text))]
