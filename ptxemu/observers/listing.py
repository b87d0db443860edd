"""The text that goes with an instruction: its own, and the CUDA or Python line that it was compiled from."""

import re

from ptxemu.base.source import Source, printable
from ptxemu.model.program import Instruction
from ptxemu.runtime.quoting import OriginalFiles

_COMMENT_OR_END = re.compile(r"//[^\n]*|/\*.*?\*/|;", re.DOTALL)


class Listing:
    """All that it returns is safe to print."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", source.text))]
        self.origin = OriginalFiles(source).quote

    def instruction(self, instruction: Instruction) -> str:
        """As it is written, on one line, with no comments and no semicolon."""
        text, pieces = self._source.text, []
        start = self._line_starts[instruction.at.line - 1] + instruction.at.column - 1
        if instruction.guard:
            pieces.append(f"@{'!' * instruction.guard_inverted}{instruction.guard.name}")
        for match in _COMMENT_OR_END.finditer(text, start):
            pieces += text[start : match.start()].split()
            start = match.end()
            if match[0] == ";":
                break
        return printable(" ".join(pieces))
