"""A launch's options, read from a file's comments and overridden by flags."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import click

from ptxemu.base import shell
from ptxemu.base.errors import LaunchError, located
from ptxemu.base.source import Position, Source
from ptxemu.harness.recipes import options
from ptxemu.harness.recipes.near_misses import near_misses
from ptxemu.launch.compile_options import CompileOptions
from ptxemu.syntax.diagnosis import foreign_character

_COMMENT = re.compile(r"^[ \t]*(//+[ \t]*ptxemu:)(.*)$", re.MULTILINE)


@dataclass(frozen=True)
class Recipe:
    """Options by click's names. `written` are the comments', whose paths start at `folder`; `flags` override them."""

    written: Mapping[str, Any] = field(default_factory=dict)
    flags: Mapping[str, Any] = field(default_factory=dict)
    folder: Path = Path()
    at: Position | None = None
    number: int | None = None
    """Among the file's launches, if there are several."""

    def get(self, name: str, default: Any = None) -> Any:
        return self.flags.get(name, self.written.get(name, default))

    def layers(self, name: str) -> list[tuple[tuple[options.Assignment, ...], Path]]:
        """A repeatable option's values and the folder of their paths: the comments' first, then the flags'."""
        return [(self.written.get(name, ()), self.folder), (self.flags.get(name, ()), Path())]

    def named(self, name: str) -> dict[str, tuple[str, Path]]:
        return {each.name: (each.text, folder) for values, folder in self.layers(name) for each in values}

    @property
    def links(self) -> tuple[Path, ...]:
        """The files to link with."""
        return tuple((Path() if "link" in self.flags else self.folder) / name for name in self.get("link", ()))

    @property
    def manifest(self) -> Path | None:
        """That of the capture which it is."""
        name = self.get("captured")
        return None if name is None else (Path() if "captured" in self.flags else self.folder) / name

    @property
    def compile_options(self) -> CompileOptions:
        """Flags add to the comments' macros and folders, and take precedence."""
        words = [word.partition("=") for layer in (self.written, self.flags) for word in layer.get("define", ())]
        defines = {name: text if equals else None for name, equals, text in words}
        include = [*self.flags.get("include", ()), *(self.folder / each for each in self.written.get("include", ()))]
        return CompileOptions.of(defines, include, self.get("debug", False))

    @property
    def is_test(self) -> bool:
        return bool(self.get("expect") or self.get("expect_fault"))

    def without(self, *names: str) -> Recipe:
        return replace(self, written={name: value for name, value in self.written.items() if name not in names})


def read_recipes(source: Source, folder: Path) -> list[Recipe]:
    """A launch may take several comments. One that repeats an option or an argument begins the next launch."""
    paragraphs: list[list[Recipe]] = []
    previous_line, comments = -1, dict(_comment_lines(source, folder))
    is_captured = any(each.manifest for each in comments.values())
    if not is_captured and (miss := next(near_misses(source, comments), None)):
        hint = "it must begin its line with `// ptxemu:`; to switch it off, put another `// ` in front of that"
        error = LaunchError("this looks like a launch comment, but is not one", hint=hint)
        error.line, error.column = miss
        raise located(error, source)
    for line, recipe in comments.items():
        if line != previous_line + 1:
            paragraphs.append([])
        paragraphs[-1].append(recipe)
        previous_line = line
    # Adjacent lines are joined first, so that a paragraph is not torn between two launches.
    recipes = _joined(recipe for paragraph in paragraphs for recipe in _joined(paragraph))
    return [replace(each, number=number) for number, each in enumerate(recipes, 1)] if recipes[1:] else recipes


def choose_recipes(recipes: list[Recipe], flags: Mapping[str, Any], number: int | None = None) -> list[Recipe]:
    """The launches that the flags ask for, with the flags applied."""
    if number is not None:
        if not 1 <= number <= len(recipes):
            raise LaunchError(f"there is no launch {number}: the file's comments hold {len(recipes)}")
        recipes = [recipes[number - 1]]
    elif "kernel" in flags:
        recipes = [each for each in recipes if each.get("kernel") in (None, flags["kernel"])]
    return [replace(recipe, flags=flags) for recipe in recipes or [Recipe()]]


def _comment_lines(source: Source, folder: Path) -> Iterator[tuple[int, Recipe]]:
    command = click.Command("ptxemu", params=list(options.ALL), add_help_option=False)
    line, counted = 1, 0
    for match in _COMMENT.finditer(source.text):
        line, counted = line + source.text.count("\n", counted, match.start()), match.start()
        at = Position(line, match.start(1) - match.start() + 1)
        try:
            values = _parse(command, match[2])
        except LaunchError as error:
            error.line, error.column = at
            raise located(error, source) from None
        yield line, Recipe(values, folder=folder, at=at)


def _parse(command: click.Command, text: str) -> dict[str, Any]:
    try:
        words = shell.split(text.rstrip().removesuffix("\\"), escapes=False)
        values = options.given(command.make_context("ptxemu", words).params)
    except click.UsageError as error:
        if isinstance(error, click.NoSuchOption) and (name := error.option_name.removeprefix("--")) in options.WRITING:
            raise _writes_a_file(name) from None
        message, hint = error.format_message(), None
        if pasted := re.search(r"[^\w\x00-\x7f]", text):
            message, hint = foreign_character(pasted[0])
        raise LaunchError(f"in a launch comment: {message}", hint=hint) from None
    except ValueError:
        raise LaunchError("in a launch comment: a quote is not closed") from None
    if writing := sorted(options.WRITING & values.keys()):
        raise _writes_a_file(writing[0])
    return values


def _writes_a_file(name: str) -> LaunchError:
    message = f"a launch comment cannot use `{options.flag(name)}`, which writes a file"
    return LaunchError(message, hint="give it on the command line")


def _joined(recipes: Iterable[Recipe]) -> list[Recipe]:
    joined: list[Recipe] = []
    for recipe in recipes:
        if not joined or _claims(joined[-1]) & _claims(recipe):
            joined.append(recipe)
            continue
        values = dict(joined[-1].written)
        for name, value in recipe.written.items():
            values[name] = values[name] + value if name in values else value
        joined[-1] = replace(joined[-1], written=values)
    return joined


def _claims(recipe: Recipe) -> set[str]:
    """What a launch can say only once."""
    once = {each.name for each in options.ALL if not each.multiple and each.name in recipe.written}
    macros = {f"define {each.partition('=')[0]}" for each in recipe.written.get("define", ())}
    return once | macros | {f"arg {each.name}" for each in recipe.written.get("arg", ()) if each.name}
