"""`ptxemu exec`"""

import contextlib
import sys
import tempfile
from collections.abc import Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any

import click

from ptxemu.base.options import whole_number
from ptxemu.cli import program_tools, terminal
from ptxemu.cli.findings import LaunchSummary
from ptxemu.harness.recipes import options
from ptxemu.host.system import check_system
from ptxemu.launch.preparation import Options
from ptxemu.model.chips import chip_named

if TYPE_CHECKING:
    from ptxemu.host.tools.toolkit import Toolkit

_FOR_EVERY_LAUNCH = [each for each in options.KEYWORDS if each.name in options.SETTINGS]
_MOST_OUTPUT_BYTES = 16 << 20


@click.command(params=[*_FOR_EVERY_LAUNCH, *program_tools.OPTIONS], context_settings={"allow_interspersed_args": False})
@click.option("--json", "as_json", is_flag=True, help="Print the verdict, faults and output as JSON.")
@click.option("--list", "lists", is_flag=True, help="List the functions of CUDA that are implemented, as Markdown.")
@click.argument("program", nargs=-1)
def exec(program: tuple[str, ...], lists: bool, **flags: Any) -> None:
    """Run PROGRAM and its children, with ptxemu as their GPU.

    It stands in for libcudart and libcuda. The program's host code runs as it is, and is not confined.
    It needs Linux or WSL, on x86-64.
    The exit status is the program's, or 1 if that is 0 and a fault was reported.
    """
    check_system()
    if lists:
        from ptxemu.host.listing import markdown

        terminal.show(markdown())
    elif not program:
        raise click.UsageError("name a program, as in `ptxemu exec -- ./app`")
    else:
        run_program(program, flags)


def run_program(program: Sequence[str], flags: Mapping[str, Any], environment: Mapping[str, str] | None = None) -> None:
    """Ends the command as the program ends."""
    from ptxemu.host.child import die_by, run_child
    from ptxemu.host.server import Server

    as_json = click.get_current_context().meta["json"] = flags["as_json"]
    given = options.given(dict(flags))
    keywords = {each.name: given[each.name] for each in _FOR_EVERY_LAUNCH if each.name and each.name in given}
    toolkit = program_tools.toolkit_for(given)
    settings = toolkit.settings(Options(**keywords))
    _check(settings.options)
    with contextlib.ExitStack() as stack:
        # With `--json`, nothing that the program prints may be taken for the verdict.
        output = stack.enter_context(tempfile.TemporaryFile()) if as_json else None
        with contextlib.redirect_stdout(sys.stderr):  # Standard output is the program's, even with `--trace -`.
            status = run_child(program, lambda listening: Server(listening, settings), environment, output)
        toolkit.conclude(status)
        if output:
            _show_verdict(toolkit, status, output)
    if status < 0:
        click.get_current_context().close()
        die_by(-status)
    sys.exit(status or settings.reporter.status)


def _show_verdict(toolkit: "Toolkit", status: int, output: IO[bytes]) -> None:
    """A signal's status is the one that a shell gives it."""
    reporter, inspection = toolkit.reporter, toolkit.inspection
    ending = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
    refusal = f"ptxemu could not run all its code: {reporter.refusals[0].message}" if reporter.refusals else None
    output.seek(0)
    summary = LaunchSummary(
        status=128 - status if status < 0 else status or reporter.status,
        errors=[*reporter.errors, *reporter.refusals],
        expectations={"exit": f"the program {ending}" if status else None, "runnable": refusal},
        warnings=reporter.warnings,
        stdout=output.read(_MOST_OUTPUT_BYTES).decode(errors="replace"),
        profiles=inspection.profiles if inspection and inspection.profile else None,
    )
    if output.read(1):
        summary.warnings.append(f"warning: `stdout` holds only the first {_MOST_OUTPUT_BYTES >> 20} MiB of the output")
    summary.show()


def _check(launch: Options) -> None:
    """Now, and not at the program's first launch."""
    chip_named(launch.chip)
    for name, least in ("threads", 1), ("seed", 0), ("max_steps", 1):
        if getattr(launch, name) is not None:
            whole_number(name, getattr(launch, name), least)
