"""Feeds tokens to the LALR parser, and gets it going again after an error."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from lark import Tree, UnexpectedToken

from ptxemu.base.errors import AssemblyError, located
from ptxemu.base.limits import MAX_ERRORS, MAX_NESTING
from ptxemu.base.source import Position, Source
from ptxemu.syntax import grammar, nodes
from ptxemu.syntax.builder import Heading, LabelWithoutColonError, Statements
from ptxemu.syntax.diagnosis import diagnose
from ptxemu.syntax.failure import Diagnosis, Failure, surely_starts_statement
from ptxemu.syntax.lexer import END, PLAIN_LINE, UNCLOSED_COMMENT, Token

_OPENS_A_LEVEL = frozenset("{[(?+-!~")
_BROKEN = Token("BROKEN", "", 0, 0)


def parse(source: Source) -> tuple[nodes.Module, list[AssemblyError]]:
    """The module, and the syntax errors that the parser got past.

    An error is raised instead when going on would only breed false ones, as after a declaration that is lost.
    """
    if module := _Parser(source, with_plain_lines=True).parse():
        return module, []
    parser = _Parser(source)
    module = parser.parse()
    errors = [located(error, source) for error in parser.errors]
    if module is None:
        errors[0].others = errors[1:]
        raise errors[0]
    return module, errors


class _Parser:
    """`with_plain_lines` it is quicker, and gives up at the first error."""

    def __init__(self, source: Source, *, with_plain_lines: bool = False) -> None:
        lark, self._lexer = grammar.load(with_plain_lines=with_plain_lines)
        self._recovers = not with_plain_lines
        self._source = source
        self._state: Any = lark.parse_interactive("").parser_state
        # The tokens and nodes of every rule that has begun and not yet ended.
        self._stack: list[Any] = self._state.value_stack
        self._last_repaired: Position | None = None
        self.errors: list[AssemblyError] = []

    def parse(self) -> nodes.Module | None:
        tokens: Iterable[Token] | None = self._lexer.tokens(self._source)
        feed, stack = self._state.feed_token, self._stack
        while tokens is not None and len(self.errors) < MAX_ERRORS:
            try:
                for token in tokens:
                    if token.type == END:
                        module: nodes.Module = feed(token, is_end=True)
                        return module
                    feed(token)
                    if len(stack) > MAX_NESTING and self._is_too_deep(token):
                        self.errors.append(
                            AssemblyError(f"nesting is deeper than the limit of {MAX_NESTING}", token.at)
                        )
                        return None
            except UnexpectedToken as refusal:
                tokens = self._after_refusal(token, set(refusal.expected) - {PLAIN_LINE})
            except LabelWithoutColonError as refusal:
                tokens = self._after_refusal(token, (), start=refusal.at)
            except AssemblyError as error:
                tokens = self._after_bad_value(token, error)
        return None

    def _is_too_deep(self, token: Token) -> bool:
        if token.type == PLAIN_LINE:
            return True  # It may open levels of its own, which the second attempt will count.
        opens = (value for value in self._stack if isinstance(value, Token) and value.text in _OPENS_A_LEVEL)
        return token.text in _OPENS_A_LEVEL and sum(1 for _ in opens) > MAX_NESTING

    def _after_refusal(
        self, token: Token, expected: Iterable[str], start: Position | None = None
    ) -> Iterable[Token] | None:
        """Report a token that the grammar does not allow. Returns the tokens to go on with, if any."""
        if not self._recovers:
            return None
        failure = self._abandon_statement(token, expected, start)
        if failure.first.at == self._last_repaired:
            return None
        return self._go_on(failure, diagnose(failure))

    def _after_bad_value(self, token: Token, error: AssemblyError) -> Iterable[Token] | None:
        """Report what the builder refused, such as a malformed number. The token is the one after it."""
        if not self._recovers:
            return None
        failure = self._abandon_statement(token, ())
        return self._go_on(failure, Diagnosis(error, fatal=not failure.before))

    def _go_on(self, failure: Failure, diagnosis: Diagnosis) -> Iterable[Token] | None:
        self.errors.append(diagnosis.error)
        if diagnosis.fatal or not failure.in_statements:
            return None
        if diagnosis.resume:
            self._last_repaired = failure.first.at
            return itertools.chain(diagnosis.replacement, self._lexer.tokens(self._source, diagnosis.resume))
        if failure.open_block and failure.is_instruction:
            return self._after_instruction(failure)
        return None

    def _abandon_statement(self, token: Token, expected: Iterable[str], start: Position | None = None) -> Failure:
        """Take the unfinished statement off the stack, and say what was known when it failed."""
        lists = [index for index, value in enumerate(self._stack) if isinstance(value, Statements)]
        unfinished = self._stack[lists[-1] + 1 :] if lists else self._stack[:]
        in_header = not lists and not self._accepts(_BROKEN)
        if in_header or _is_heading(unfinished):
            start = _position(unfinished)
        else:
            # The top of the stack may be a whole statement that only waits for the next to begin. It is kept.
            while not self._accepts(_BROKEN):
                self._state.state_stack.pop()
                start = _position(self._stack.pop()) or start

        tokens = self._lexer.tokens(self._source, start or token.at)
        blocks = [value for value in self._stack if isinstance(value, Token) and value.text == "{"]
        statement_lists = [value for value in self._stack if isinstance(value, Statements)]
        return Failure(
            self._source,
            before=list(itertools.takewhile(lambda each: each.at < token.at, tokens)),
            token=token,
            expected=frozenset(expected),
            literals=self._lexer.literals,
            earlier=statement_lists[-1] if statement_lists else None,
            open_block=blocks[-1] if blocks else None,
        )

    def _accepts(self, token: Token) -> bool:
        try:
            self._state.feed_token(token)
        except (UnexpectedToken, LabelWithoutColonError, AssemblyError):
            return False
        return True

    def _after_instruction(self, failure: Failure) -> Iterator[Token]:
        """The tokens from the end of the broken instruction on, whether or not it has its semicolon."""
        tokens = self._lexer.tokens(self._source, failure.token.at)
        open_braces = sum(token.text == "{" for token in failure.open_brackets)
        line = failure.previous.line
        for token in tokens:
            is_vector_end = token.text == "}" and open_braces > 0
            may_begin = token.line > line or token.text == "}"
            is_next = may_begin and not is_vector_end and surely_starts_statement(token, self._source)
            if is_next or token.type in (END, UNCLOSED_COMMENT):
                return itertools.chain([token], tokens)
            if token.text == ";":
                break
            open_braces += (token.text == "{") - is_vector_end
            line = token.line
        return tokens


def _is_heading(values: list[Any]) -> bool:
    """Whether the values are the start of a function, short of its body or semicolon."""
    has_keyword = any(isinstance(value, Token) and value.text in (".entry", ".func") for value in values)
    return has_keyword or (len(values) == 1 and isinstance(values[0], Heading))


def _position(value: Any) -> Position | None:
    """Where a value of the stack, or the first of several, begins."""
    if isinstance(value, list | Tree):
        return next(filter(None, map(_position, value if isinstance(value, list) else value.children)), None)
    return getattr(value, "at", None)
