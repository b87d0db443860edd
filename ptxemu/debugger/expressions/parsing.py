"""From text to trees, by grammar/expression.lark."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import lark

from ptxemu.base.errors import LaunchError
from ptxemu.base.limits import MAX_EXPRESSION_LENGTH
from ptxemu.base.resources import shipped_folder

Node = lark.Tree[lark.Token]

_QUALIFIERS = {"const", "volatile", "struct", "class", "enum", "union", "__restrict__"}


class Expression(NamedTuple):
    """`tree` is a part of `line`, which may hold several expressions."""

    line: str
    tree: Node

    @property
    def text(self) -> str:
        return self.text_of(self.tree)

    def text_of(self, node: Node) -> str:
        return self.line[node.meta.start_pos : node.meta.end_pos]


@functools.cache
def _parser() -> lark.Lark:
    grammar = (shipped_folder("grammar") / "expression.lark").read_text(encoding="utf-8")
    return lark.Lark(grammar, parser="lalr", lexer="basic", propagate_positions=True)


def parse_expressions(line: str, is_type: Callable[[str], bool]) -> list[Expression]:
    """Commas part them."""
    if len(line) > MAX_EXPRESSION_LENGTH:
        raise LaunchError(f"an expression may have at most {MAX_EXPRESSION_LENGTH} characters")
    parser: Any = _parser().parse_interactive()
    try:
        for token in _parser().lex(line):
            if token.type == "NAME" and is_type(token) and "TYPE" in parser.choices():
                parser.feed_token(token.update(type="TYPE"))
            elif token not in _QUALIFIERS:
                parser.feed_token(token)
        return [Expression(line, tree) for tree in parser.feed_eof().children]
    except lark.UnexpectedInput as error:
        has_ended = isinstance(error, lark.UnexpectedToken) and error.token.type == "$END"
        rest = "" if has_ended else line[error.pos_in_stream or 0 :]
        hint = "values cannot be changed; `==` compares them" if rest.startswith("=") else None
        trouble = f"it goes wrong at `{rest}`" if rest else "it ends too soon"
        raise LaunchError(f"`{line}` is not an expression: {trouble}", hint=hint) from None
