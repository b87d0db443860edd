"""`ptxemu isa`"""

import itertools
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import click

from ptxemu.assembler.matching import candidates
from ptxemu.base.errors import LaunchError, did_you_mean
from ptxemu.cli import terminal
from ptxemu.isa.declaration import DECLARATIONS, UNSUPPORTED, Declaration, Since, call_by_name
from ptxemu.isa.special_registers import SPECIAL_REGISTERS
from ptxemu.isa.types import TYPES
from ptxemu.model.program import parameter_names

_WIDTH = 116
_INTRODUCTION = """\
# Instructions

`ptxemu isa --markdown` writes this page from the declarations in `ptxemu/isa/`. `ptxemu isa WORD` searches it.

Modifiers in braces are optional, and a bar separates choices. Indented lines give the operands, the choices for a named
modifier, and the oldest target and `.version` that have the form. An operand with `?` may be left out, one with `#`
is a constant, and `{a...}` is a list. Its type is the instruction's unless it has its own, as in `members:b32`. Where
modifiers do not go together, `ptxemu check` says why."""


class _Section(NamedTuple):
    title: str
    lines: list[str]


@click.command()
@click.argument("word", default="")
@click.option("--markdown", is_flag=True, help="Write the list as a Markdown page.")
def isa(word: str, markdown: bool) -> None:
    """List the supported instructions.

    With WORD, show the forms of that opcode (`ld`, `ld.shared`), or else all that have it as a modifier (`bf16`).
    """
    words = [each for each in word.lower().split(".") if each]
    sections = [each for each in _sections(words, in_full=markdown or bool(words)) if each.lines]
    if not sections:
        known = [name for name in (*DECLARATIONS, *UNSUPPORTED, *SPECIAL_REGISTERS) if not name.startswith("<")]
        raise LaunchError(f"no instruction matches `{word}`", hint=did_you_mean(word, known))
    if markdown:
        blocks = ("\n".join([f"## {title}", "", "```text", *lines, "```"]) for title, lines in sections)
        terminal.show("\n\n".join([_INTRODUCTION, *blocks]))
    else:
        terminal.show("\n\n".join("\n  ".join([f"{title}:", *lines]) for title, lines in sections))


def _sections(words: list[str], *, in_full: bool) -> Iterator[_Section]:
    declared = [each for opcode in sorted(DECLARATIONS) if opcode[0] != "<" for each in DECLARATIONS[opcode]]
    is_opcode = bool(words) and words[0] in (*DECLARATIONS, *UNSUPPORTED)
    opcode, modifiers = (words[0], words[1:]) if is_opcode else (None, words)
    chapters = defaultdict(list)
    for each in declared:
        vocabulary = {word.lower() for modifier in each.modifiers for word in modifier.choices}
        if opcode in (None, each.opcode) and vocabulary.issuperset(modifiers):
            chapters[each.meaning.__module__.split(".")[2]].append(each)
    for chapter, members in sorted(chapters.items()):
        lines = _forms(members) if in_full else _wrapped(each.opcode for each in members)
        yield _Section(chapter.replace("_", " ").capitalize(), lines)

    def matching(names: Iterable[str]) -> list[str]:
        return [name for name in names if set(re.split(r"[.%]", name.lower())) >= {each.lstrip("%") for each in words}]

    supplied = [opcode.removeprefix("<extern ")[:-1] for opcode in DECLARATIONS if opcode.startswith("<extern ")]
    yield _Section("Functions that a module may declare and call", _wrapped(matching(sorted(supplied))))
    yield _Section("Special registers", _wrapped(name.partition(".")[0] for name in matching(SPECIAL_REGISTERS)))
    refused = [".".join([opcode, *sorted(each.modifiers)]) for opcode in UNSUPPORTED for each in UNSUPPORTED[opcode]]
    yield _Section("Valid PTX that is not supported", _wrapped(matching(sorted(refused))))


def _forms(declarations: list[Declaration]) -> list[str]:
    """Declarations that differ only in their operands are shown as one."""
    operands: dict[tuple[str, ...], dict[str, None]] = defaultdict(dict)
    for each in declarations:
        operands[tuple(_form(each))] |= dict.fromkeys(_operand_lists(each))
    lines = []
    for (pattern, *details), lists in operands.items():
        lines += [pattern, *(line for each in lists if each for line in _indented(f"operands: {each}")), *details]
    return lines


def _operand_lists(declaration: Declaration) -> Iterator[str]:
    """Each way that its modifiers can have them, with the lengths of lists left out."""
    operands = declaration.operands
    if isinstance(operands, str):
        yield _readable(operands)
        return
    needed = {*parameter_names(operands), *(name for x in declaration.derived.values() for name in parameter_names(x))}
    choices: list[list[str | None]] = []
    for modifier in declaration.modifiers:
        ways: list[str | None] = [None, *modifier.choices] if modifier.optional else [*modifier.choices]
        choices.append(ways if modifier.name in needed else ways[:1])
    for words in itertools.product(*choices):
        found = candidates(declaration.opcode, tuple(filter(None, words)))
        yield from (_readable(call_by_name(operands, x.modifiers)) for x in found if x.declaration is declaration)


def _readable(operands: str) -> str:
    """From the notation of `isa/signature.py`."""
    text = re.sub(r"[{<](\w+)[^}>]*[}>]", r"{\1...}", operands.replace("=", ","))
    text = re.sub(r":(\w+)\+?", lambda match: f":{match[1]}" * (match[1] in TYPES), text)
    return ", ".join(each for item in text.split(",") if (each := item.strip()) and not each.startswith("%"))


def _indented(detail: str) -> list[str]:
    return textwrap.wrap(detail, _WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 8)


def _form(declaration: Declaration) -> Iterator[str]:
    yield declaration.pattern
    modifiers = declaration.modifiers
    details = [f"{each.name}: {' '.join(each.choices)}" for each in modifiers if each.name in declaration.choices]
    if needs := _since(declaration.since):
        details.append(f"needs {needs}")
    dated = {word: declaration.newer[word] for each in modifiers for word in each.choices if word in declaration.newer}
    for since in dict.fromkeys(dated.values()):
        newer = " ".join(f".{word}" for word, each in dated.items() if each == since)
        details.append(f"{newer}: needs {_since(since)}")
    if declaration.removed:
        details.append(f"removed from {_since(declaration.removed)} on")
    for detail in details:
        yield from _indented(detail)


def _since(since: Since) -> str:
    return ", ".join([" or ".join(since.targets)] * bool(since.sm) + [f"PTX {since.ptx}"] * (since.ptx > Since().ptx))


def _wrapped(names: Iterable[str]) -> list[str]:
    return textwrap.wrap(" ".join(dict.fromkeys(names)), _WIDTH)
