"""Refreshes the parts of the manual that are made from the code: `python -m tools.manual`.

Those are two whole pages, and each table between `<!-- generated: NAME -->` and `<!-- end -->`.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import click
from click.testing import CliRunner

from ptxemu import cli
from ptxemu.base.errors import UnsupportedError
from ptxemu.model.chips import CHIPS

_REFERENCE = Path(__file__).parents[1] / "docs" / "reference"
_PRINTED_BY = {"instructions.md": "isa --markdown", "functions.md": "exec --list"}
_GENERATED = re.compile(r"(<!-- generated: (\w+) -->\n).*?(?=<!-- end -->)", re.DOTALL)

Rows = Iterator[Iterable[object]]


def _commands() -> Rows:
    yield "Command", "What it does"
    for context in _contexts():
        arguments = context.command.collect_usage_pieces(context)[1:]
        yield f"`{' '.join(['ptxemu', context.command_path, *arguments])}`", cli.summary(context.command_path)


def _options() -> Rows:
    """An option has a row for each of its meanings, and those of one option lie together."""
    takers: dict[str, dict[tuple[str, str], list[str]]] = defaultdict(lambda: defaultdict(list))
    for context in _contexts():
        for option in context.command.params:
            if isinstance(option, click.Option) and (record := option.get_help_record(context)):
                takers[option.opts[-1]][record[0], option.help or ""].append(context.command_path)
    yield "Option", "Of", "Meaning"
    for meanings in takers.values():
        for (usage, meaning), commands in meanings.items():
            yield f"`{usage}`", ", ".join(commands), meaning


def _chips() -> Rows:
    yield "Chip", "Target", "Shared memory", "Block: 16-bit, tf32, fp8", "Kept bits: most types, fp8", "Floor: f32, f16"
    for chip in CHIPS.values():
        core = chip.tensor_core
        has_tf32, has_fp8 = chip.architecture >= 80, chip.architecture >= 89
        yield (
            f"`{chip.name}`",
            f"sm_{chip.architecture}",
            f"{chip.shared_bytes_per_block >> 10} KiB",
            f"{core.block}, {core.block // 2 if has_tf32 else 'none'}, {core.block * 2 if has_fp8 else 'none'}",
            f"{core.kept_bits}, {core.kept_bits_fp8 if has_fp8 else 'none'}",
            f"{core.lowest_exponent_f32}, {core.lowest_exponent_f16}",
        )


_TABLES: dict[str, Callable[[], Rows]] = {"commands": _commands, "options": _options, "chips": _chips}


def _contexts() -> Iterator[click.Context]:
    group = click.Context(cli.main)
    for name in cli.main.list_commands(group):
        yield click.Context(cli.main.get_command(group, name), info_name=name)


def _table(name: str) -> str:
    header, *rows = ([str(cell).replace("|", r"\|") for cell in row] for row in _TABLES[name]())
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def stale_pages() -> Iterator[tuple[Path, str]]:
    """Each page that the code has moved on from, with the text that it should have."""
    for page in sorted(_REFERENCE.glob("*.md")):
        text = page.read_text(encoding="utf-8")
        if page.name in _PRINTED_BY:
            printed = CliRunner().invoke(cli.main, _PRINTED_BY[page.name], catch_exceptions=False)
            if printed.exit_code == UnsupportedError.exit_status:  # `exec` does not run on every system.
                continue
            assert printed.exit_code == 0, printed.output
            fresh = printed.stdout
        else:
            fresh = _GENERATED.sub(lambda match: f"{match[1]}\n{_table(match[2])}\n", text)
        if fresh != text:
            yield page, fresh


if __name__ == "__main__":
    for page, text in stale_pages():
        page.write_text(text, encoding="utf-8", newline="\n")
        print(f"refreshed {page.name}")
