"""What is known where the parser fails, and what can be done about it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ptxemu.base.errors import AssemblyError
from ptxemu.base.forks import lazy
from ptxemu.base.source import Position, Source
from ptxemu.syntax import nodes
from ptxemu.syntax.lexer import END, Token

CLOSER_OF = {"(": ")", "[": "]", "{": "}"}


@dataclass
class Failure:
    source: Source
    before: list[Token]  # The statement so far.
    token: Token  # The one that cannot follow.
    expected: frozenset[str]  # The terminals that might have.
    literals: Mapping[str, str]  # The grammar's keywords and punctuation, and their terminals.
    earlier: Sequence[nodes.Statement] | None  # The finished statements of this block or module; None in the header.
    open_block: Token | None  # The innermost `{`; None outside functions.

    @property
    def in_statements(self) -> bool:
        return self.earlier is not None

    @property
    def first(self) -> Token:
        return self.before[0] if self.before else self.token

    @property
    def previous(self) -> Token:
        """The token before the offending one; a blank one if the statement has none."""
        return self.before[-1] if self.before else Token("", "", self.token.line, self.token.column)

    @property
    def is_instruction(self) -> bool:
        return not self.first.text.startswith(".")

    @property
    def is_heading(self) -> bool:
        return any(token.text in (".entry", ".func") for token in self.before)

    @lazy
    def open_brackets(self) -> list[Token]:
        brackets = []
        for token in self.before:
            if token.text in CLOSER_OF:
                brackets.append(token)
            elif brackets and token.text in CLOSER_OF.values():
                brackets.pop()
        return brackets


@dataclass
class Diagnosis:
    """An error, and the way on.

    With `resume`, the parser reads `replacement` in place of the statement and then goes on from there. Without, it
    skips an instruction, and stops at anything else.
    """

    error: AssemblyError
    fatal: bool = False
    replacement: Sequence[Token] = ()
    resume: Position | None = None


def rest_of_line(source: Source, at: Position) -> str:
    """Enough of the line from a position on to guess what it is, without its comment."""
    return source.line(at.line)[at.column - 1 : at.column + 200].partition("//")[0].strip()


def starts_statement(token: Token, source: Source) -> bool:
    """Whether a token at the start of a line looks more like a new statement than like one more operand."""
    rest = rest_of_line(source, token.end)
    if token.type in ("NAME", "DOTTED_NAME"):
        return not token.text.startswith("%") and not re.match(r"[,)\]}]", rest)
    if token.text == "{":
        return not re.match(r"[%\w$]+\s*[,}]", rest)
    if token.text == "}":
        return not rest.startswith((";", ","))
    return token.type == END or token.text == "@" or (token.text.startswith(".") and token.type != "NUMBER")


def surely_starts_statement(token: Token, source: Source) -> bool:
    """The same without the benefit of the doubt: a bare name, unless it is a label, may be an operand."""
    if token.type == "NAME":
        return rest_of_line(source, token.end).startswith(":")
    return starts_statement(token, source)
