"""The `ptxemu` command. Each subcommand is the function of its name in the module of its name."""

import importlib
import itertools
import sys
import traceback
from typing import Any

import click

from ptxemu.base import startup
from ptxemu.base.errors import Error, LaunchError, did_you_mean
from ptxemu.base.version import __version__
from ptxemu.cli import terminal
from ptxemu.runtime.device import Device, using

GROUPS = {
    "Run and test": ["run", "exec", "test", "compare"],
    "Find a bug": ["debug", "why", "diff"],
    "Read a file without running it": ["check", "disasm"],
    "Look things up": ["examples", "isa", "layout"],
}
_COMMANDS = [name for names in GROUPS.values() for name in names]


def _load(name: str) -> click.Command:
    command: click.Command = getattr(importlib.import_module(f"{__name__}.{name}"), name)
    return command


def summary(name: str) -> str:
    """The first sentence of a command's help, however long."""
    return _load(name).get_short_help_str(sys.maxsize)


class _Commands(click.Group):
    """Imports only the command that is asked for, and turns errors into exit statuses."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in _COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _COMMANDS))
        for title, names in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary(name)) for name in names])

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            hint = did_you_mean(args[0], [*_COMMANDS, "--help", "--version"])
            ctx.fail(f"there is no command `{args[0]}`; {hint or 'to launch a kernel, use `ptxemu run FILE`'}")
        # Until the words are parsed this is a guess, for an error that comes first. A program's follow `--`.
        ctx.meta["json"] = args[0] in ("run", "test", "exec") and "--json" in itertools.takewhile("--".__ne__, args)
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            # Its addresses do not depend on what else the process has run.
            with startup.interrupts_raised(), using(Device()):
                return super().invoke(ctx)
        except (click.exceptions.Exit, click.Abort):
            raise
        except KeyboardInterrupt:
            terminal.tell("interrupted")
            ctx.exit(startup.INTERRUPTED)
        except click.UsageError as misuse:
            error: Error = LaunchError(misuse.format_message(), hint=f"see `{(misuse.ctx or ctx).command_path} --help`")
        except Error as raised:
            error = raised
        except MemoryError:
            error = LaunchError("there is not enough memory")
        except Exception:
            terminal.tell(traceback.format_exc().rstrip())
            error = Error("this is a bug in ptxemu, not in your kernel")
        terminal.tell_error(error)
        if ctx.meta.get("json"):
            from ptxemu.cli.findings import LaunchSummary

            LaunchSummary(status=error.exit_status, errors=[error]).show()
        ctx.exit(error.exit_status)


_EPILOG = """\b
Exit status:
  1  the kernel faulted, or an expectation failed
  2  the launch or the command line is wrong
  3  the PTX is invalid
  4  the PTX is valid, but not supported
  5  a bug in ptxemu"""


@click.group(
    cls=_Commands, epilog=_EPILOG, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120}
)
@click.version_option(__version__, message="%(prog)s %(version)s")
def main() -> None:
    """Run NVIDIA PTX on the CPU, with an H100's results.

    To start, copy the example programs with `ptxemu examples demo`, and try `ptxemu run demo/saxpy.ptx`.
    """
