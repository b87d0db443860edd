"""`ptxemu diff`"""

import sys
import textwrap

import click

from ptxemu.base.errors import LaunchError
from ptxemu.cli import terminal
from ptxemu.observers.trace.files import header_and_records
from ptxemu.observers.trace.parting import Parting, compare
from ptxemu.observers.trace.text import to_text

_DIFFERENT = 1
_CONTEXT_WIDTH = 118


@click.command()
@click.argument("first")
@click.argument("second")
def diff(first: str, second: str) -> None:
    """Show the first step at which two traces part.

    They are compared by what each step does, not by its line or its names. They may be in different formats.
    The exit status is 0 if they are alike, and 1 if not.
    """
    try:
        parting = compare(header_and_records(first), header_and_records(second))
    except (LookupError, TypeError, AttributeError):
        raise LaunchError("a record of one of the traces is malformed") from None
    if not parting.first and not parting.second:
        terminal.show(f"the traces are alike: {parting.agreed:,} records")
        return
    try:
        terminal.show("\n".join(_describe(parting, first, second)))
    except (LookupError, TypeError, ValueError, AttributeError):
        raise LaunchError(f"the traces part at record {parting.agreed + 1}, which is malformed in one") from None
    sys.exit(_DIFFERENT)


def _describe(parting: Parting, first: str, second: str) -> list[str]:
    record = parting.first or parting.second or {}
    other = (parting.second or record)["line"]
    place = f"line {record['line']}" + f" of {first} and line {other} of {second}" * (other != record["line"])
    lines = [f"the traces part at step {record['step']}, on {place}, after {parting.agreed:,} alike records"]
    lines += [f"  {textwrap.shorten(to_text(each), _CONTEXT_WIDTH, placeholder=' ...')}" for each in parting.before]
    for sign, name, each in ("-", first, parting.first), ("+", second, parting.second):
        lines.append(f"{sign} {to_text(each) if each else f'({name} ends here)'}")
    return lines + list(parting.differences() if parting.first and parting.second else ())
