"""Feeds tokens to the LALR parser."""

from typing import Any

from lark import UnexpectedToken

from ptxemu.errors import AssemblyError
from ptxemu.source import Source
from ptxemu.syntax import grammar, nodes
from ptxemu.syntax.lexer import END


def parse(source: Source) -> tuple[nodes.Module, list[AssemblyError]]:
    parser, lexer = grammar.load()
    state: Any = parser.parse_interactive("").parser_state
    try:
        for token in lexer.tokens(source):
            module = state.feed_token(token, token.type == END)
    except UnexpectedToken:
        raise AssemblyError(f"unexpected `{token.text[:40]}`", token.at)._locate(source) from None
    except AssemblyError as error:
        raise error._locate(source) from None
    return module, []
