"""Text to tokens, by the terminals of the grammar.

Lark's own lexer takes longer than the rest of the parser together, stops at a stray character, and cannot start in
the middle of a file, which recovery from an error needs.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from lark.lexer import TerminalDef

from ptxemu.base.source import Position, Source

END = "$END"
STRAY = "STRAY"
PLAIN_LINE = "PLAIN_LINE"
UNCLOSED_COMMENT = "UNCLOSED_COMMENT"

_BLANK = r"[ \t\r\f\x1a]*+"  # Ctrl-Z ends a file from DOS.
_MAY_SPAN_LINES = frozenset({"NEWLINE", "COMMENT", "DEBUG_SECTION", "SOURCE_TEXT", "NUMBER_LIST", UNCLOSED_COMMENT})


@dataclass(slots=True)
class Token:
    """`type` is the name of a terminal, or END, or else UNCLOSED_COMMENT or STRAY where none matches."""

    type: str
    text: str
    line: int
    column: int

    @property
    def at(self) -> Position:
        return Position(self.line, self.column)

    @property
    def quoted(self) -> str:
        """The token as a message names it."""
        if self.type == END:
            return "the end of the file"
        shown = self.text.split("\n")[0][:40]
        return f"`{shown}`" if shown == self.text else f"`{shown}...`"

    @property
    def end(self) -> Position:
        """The position just after the token."""
        *earlier_lines, last_line = self.text.split("\n")
        return Position(self.line + len(earlier_lines), len(last_line) + (1 if earlier_lines else self.column))


class Lexer:
    """With a pattern for a `plain_line`, what matches that at the start of a line is one token."""

    def __init__(self, terminals: Iterable[TerminalDef], ignored: Iterable[str], plain_line: str | None = None) -> None:
        by_priority = sorted(terminals, key=lambda terminal: -terminal.priority)
        self.literals = {each.pattern.value: each.name for each in by_priority if each.pattern.type == "str"}
        self._ignored = frozenset({"NEWLINE", *ignored})
        self._unusual = self._ignored | _MAY_SPAN_LINES

        # A keyword matches as a NAME or a WORD, and one character as STRAY. Looking up the text then tells them apart.
        operators = [re.escape(text) for text in self.literals if len(text) == 2]
        patterns = {"SEPARATOR": "[,;]", "NEWLINE": r"\n[\n \t]*+"}
        patterns |= {each.name: each.pattern.to_regexp() for each in by_priority if each.pattern.type == "re"}
        patterns[UNCLOSED_COMMENT] = r"/\*(?s:.*)"
        patterns[STRAY] = "|".join([*operators, "."])
        patterns["EOF"] = r"\Z"
        alternatives = "|".join(f"(?P<{name}>{pattern})" for name, pattern in patterns.items())
        if plain_line:
            alternatives = rf"\n[\n \t]*+(?P<{PLAIN_LINE}>{plain_line})|{alternatives}"
        self._pattern = re.compile(f"{_BLANK}(?:{alternatives})", re.ASCII)

    def tokens(self, source: Source, start: Position | None = None) -> Iterator[Token]:
        """The tokens from a position on. The last is END."""
        line, column = start or (1, 1)
        before_line = sum(len(text) + 1 for text in source.lines[: line - 1]) - 1 if start else -1
        literals, unusual = self.literals, self._unusual
        for match in self._pattern.finditer(source.text, before_line + column):
            kind: str = match.lastgroup  # type: ignore[assignment]
            text = match[kind]
            offset = match.start(kind)
            if not text:
                yield Token(END, "", line, offset - before_line)
                return
            if kind == PLAIN_LINE:
                line += source.text.count("\n", match.start(), offset)
                before_line = source.text.rindex("\n", 0, offset)
                yield Token(kind, text, line, offset - before_line)
                continue
            if kind not in unusual:
                yield Token(literals.get(text, kind), text, line, offset - before_line)
                continue
            if kind not in self._ignored:
                yield Token(kind, text, line, offset - before_line)
            if newlines := text.count("\n"):
                line += newlines
                before_line = offset + text.rindex("\n")
