"""Asks ptxas and ptxemu which of many lines are valid, and shows each kind of disagreement.

A line that ptxemu calls unsupported counts as accepted. docs/verification.md lists the disagreements that remain.
"""

import re
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import click

import ptxemu
from ptxemu.assembler.targets import FIRST_VERSIONS, NEWEST_KNOWN_VERSION
from ptxemu.base import limits
from tools.legality import variations

_BATCH = 2000
_FIRST_LINE = 2
# With an error in it, ptxas checks the text and stops short of compiling it.
_SPOILER = "mov.b32 %undeclared, 0;"
_UP_TO_HOPPER = ["50", "53", "60", "61", "70", "72", "75", "80", "86", "89", "90", "90a"]
_TARGETS = [*_UP_TO_HOPPER, "100", "100a", "100f", "103a", "110a", "120", "120a", "120f"]
_VERSIONS = 6.0, 6.1, 6.2, 6.3, 6.4, 6.5, *(tenths / 10 for tenths in range(70, 95) if tenths not in (79, 89))


def _text(version, target, lines):
    prelude = variations.prelude(int(target.rstrip("af")), version)
    return "\n".join([f".version {version} .target sm_{target} .address_size 64 {prelude}", *lines, _SPOILER, "}"])


def ptxas_errors(version, target, lines):
    """By index. A syntax error ends a run of ptxas, so the next one starts after it."""
    errors, start = {}, 0
    architecture = target if int(target.rstrip("af")) >= 90 else "90"
    with tempfile.TemporaryDirectory() as folder:
        while start < len(lines):
            Path(folder, "k.ptx").write_text(_text(version, target, lines[start:]))
            run = subprocess.run(["ptxas", f"-arch=sm_{architecture}", "k.ptx"], cwd=folder, capture_output=True)
            reports = re.findall(r"line (\d+); (error|fatal) *: (.*)", run.stderr.decode(errors="replace"))
            for line, _, message in reports:
                errors.setdefault(start + int(line) - _FIRST_LINE, message)
            fatal = [int(line) - _FIRST_LINE for line, kind, _ in reports if kind == "fatal"]
            if run.returncode < 0 and len(lines) - start > 1:
                middle = (start + len(lines)) // 2
                for offset, part in (start, lines[start:middle]), (middle, lines[middle:]):
                    errors |= {offset + index: each for index, each in ptxas_errors(version, target, part).items()}
            elif run.returncode < 0:
                errors[start] = "ptxas crashes"
            start = start + max(fatal[0], 0) + 1 if fatal and run.returncode > 0 else len(lines)
    return {index: message for index, message in errors.items() if 0 <= index < len(lines)}


def ptxemu_errors(version, target, lines):
    limits.MAX_ERRORS = 10 * len(lines) + 1
    try:
        ptxemu.assemble(_text(version, target, lines))
    except ptxemu.AssemblyError as first:
        return {error.line - _FIRST_LINE: error.message for error in reversed([first, *first.others])}
    return {}


def module_disagreements():
    """Declarations and directives, each as a module of its own."""
    for line in Path(__file__).with_name("modules.txt").read_text().splitlines():
        text = f".version {NEWEST_KNOWN_VERSION} .target sm_90a .address_size 64\n{line}\n"
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "k.ptx").write_text(text)
            command = ["ptxas", *["-c"] * (".extern" in line or ".unified" in line), "-arch=sm_90a", "k.ptx"]
            run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        try:
            ptxemu.assemble(text)
        except ptxemu.AssemblyError as error:
            if not run.returncode:
                yield "ptxemu", line, error.message
        else:
            if run.returncode:
                yield "ptxas", line, re.findall(r"(?:error|fatal) *: (.*)|$", run.stderr)[0]


def _valid(target, lines):
    refused = set()
    for start in range(0, len(lines), _BATCH):
        for errors in ptxas_errors, ptxemu_errors:
            refused |= {start + each for each in errors(NEWEST_KNOWN_VERSION, target, lines[start : start + _BATCH])}
    return [line for index, line in enumerate(lines) if index not in refused]


def _jobs(kind, size, target, only):
    """Each is a version, a target and lines. For `targets` and `versions`, they are those valid on `target`."""
    varies_header = kind in ("targets", "versions")
    lines = getattr(variations, "forms" if varies_header else kind)(size)
    lines = [line for line in dict.fromkeys(lines) if re.match(only, line)]
    if not varies_header:
        return [(NEWEST_KNOWN_VERSION, target, lines)]
    lines = _valid(target, [*lines, *variations.special_registers()])
    if kind == "targets":
        return [(NEWEST_KNOWN_VERSION, each, lines) for each in _TARGETS]
    ancestry = [*_UP_TO_HOPPER, target]
    newest = {version: [each for each in ancestry if FIRST_VERSIONS[each] <= version][-1] for version in _VERSIONS}
    return [(version, each, lines) for version, each in newest.items() if each == target or target == "90a"]


@click.command(help=__doc__)
@click.argument(
    "kind", type=click.Choice(["forms", "modifiers", "orders", "operands", "targets", "versions", "modules"])
)
@click.option("--size", default=40, help="Lines for each declaration.")
@click.option("--target", type=click.Choice(["90a", "100a", "120a"]), default="90a", help="Whose lines they are.")
@click.option("--only", default="", help="A regular expression for how the lines start.")
def main(kind, size, target, only):
    if ptxas_errors(NEWEST_KNOWN_VERSION, target, ["mov.b32 %undeclared_too, 0;"]).keys() != {0}:
        raise click.ClickException(f"this needs a ptxas that knows PTX {NEWEST_KNOWN_VERSION}")
    if kind == "modules":
        for refuser, line, message in module_disagreements():
            click.echo(f"only {refuser} refuses {line}  {message}")
        return
    kinds, total = defaultdict(list), 0
    for version, sm, everything in _jobs(kind, size, target, only):
        if version < 8.3 or int(sm.rstrip("af")) < 70:
            # There the prelude has no such registers, and ptxemu reports a missing name only once.
            everything = [line for line in everything if "%b128" not in line]
        total += len(everything)
        for lines in (everything[start : start + _BATCH] for start in range(0, len(everything), _BATCH)):
            theirs, ours = ptxas_errors(version, sm, lines), ptxemu_errors(version, sm, lines)
            for index in sorted((theirs.keys() ^ ours.keys()) & set(range(len(lines)))):
                refuser, message = ("ptxas", theirs[index]) if index in theirs else ("ptxemu", ours[index])
                gist = re.sub(r"`[^`]*`|'[^']*'|\d+", "", message)
                key = refuser, re.match(r"\w+", lines[index])[0], gist
                kinds[key].append((lines[index], message, f"{version} sm_{sm}"))
    counts = dict.fromkeys(["ptxas", "ptxemu"], 0)
    for (refuser, _, _), cases in sorted(kinds.items()):
        counts[refuser] += len(cases)
        line, message, header = cases[0]
        click.echo(
            f"only {refuser} refuses {len(cases)} like ({header}) {re.sub(r', %[^{}]*}', ' ...}', line)}  {message}"
        )
    click.echo(f"Of {total} lines, only ptxas refuses {counts['ptxas']}, and only ptxemu {counts['ptxemu']}.")


if __name__ == "__main__":
    main()
