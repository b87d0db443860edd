"""The parser that Lark builds from grammar/ptx.lark. Building it is slow, so it is kept on disk."""

import functools
import io
import sys

import lark

from ptxemu.base import cache
from ptxemu.base.resources import shipped_folder
from ptxemu.syntax import plain_lines
from ptxemu.syntax.builder import Builder
from ptxemu.syntax.lexer import Lexer

_OPTIONS = {"parser": "lalr", "lexer": "basic", "start": "module", "keep_all_tokens": True}


@functools.cache
def load(*, with_plain_lines: bool = False) -> tuple[lark.Lark, Lexer]:
    parser = _parser()
    return parser, Lexer(parser.terminals, parser.lexer_conf.ignore, plain_lines.PATTERN if with_plain_lines else None)


@functools.cache
def _parser() -> lark.Lark:
    grammar = (shipped_folder("grammar") / "ptx.lark").read_text(encoding="utf-8")

    def build() -> bytes:
        saved = io.BytesIO()
        lark.Lark(grammar, transformer=Builder(), **_OPTIONS).save(saved)
        return saved.getvalue()

    recipe = f"lark {lark.__version__}, Python {sys.version_info[:2]}, {Builder}, {_OPTIONS}\n{grammar}"
    return lark.Lark.load(io.BytesIO(cache.cached(recipe, build)))
