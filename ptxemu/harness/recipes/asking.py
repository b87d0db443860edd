"""The command that asks why an element of a written launch has its value."""

import os
from collections.abc import Iterator
from typing import Any

from ptxemu.base import shell
from ptxemu.base.files import as_word
from ptxemu.harness.recipes import options
from ptxemu.harness.recipes.recipe import Recipe


def why_command(file: str, recipe: Recipe, element: str) -> str | None:
    """None if the launch is in no file, as in a notebook."""
    if file != "<stdin>" and not os.path.isfile(file):
        return None
    words = [element, *(["--launch", str(recipe.number)] if recipe.number else []), *_flags_of(recipe)]
    return f"ptxemu why {'-' if file == '<stdin>' else as_word(file)} {shell.joined(words)}"


def _flags_of(recipe: Recipe) -> Iterator[str]:
    for option in options.FOR_REPLAYS:
        if (value := recipe.flags.get(option.name or "")) is None:
            continue
        if option.is_flag:
            yield from option.opts[-1:] if value else option.secondary_opts[-1:]
        else:
            for each in value if option.multiple else [value]:
                yield from (option.opts[-1], _as_text(each))


def _as_text(value: Any) -> str:
    if isinstance(value, options.Assignment):
        return f"{value.name}={value.text}" if value.name else value.text
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
