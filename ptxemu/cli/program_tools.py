"""The flags that turn tools on for a whole program."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from ptxemu.base.errors import LaunchError
from ptxemu.cli import observing, terminal
from ptxemu.harness.recipes.options import IGNORE_LINE, flag, option
from ptxemu.observers.sanitizer.options import ONLY_WHEN_NAMED, PROGRAM_KINDS, kinds_meant

if TYPE_CHECKING:
    from ptxemu.host.tools.inspection import Inspection
    from ptxemu.host.tools.toolkit import Toolkit
    from ptxemu.launch.capture.keeping import FaultKeeper

_KIND = {"type": click.Choice((*PROGRAM_KINDS, *ONLY_WHEN_NAMED)), "multiple": True}

OPTIONS = [
    option("--sanitize/--no-sanitize", "Find the bugs of kernels, races between streams, and misuse of memory."),
    option("--check", "Sanitize for only this kind; may be repeated.", **_KIND),
    option("--no-check", "Sanitize, but not for this kind, such as leak; may be repeated.", metavar="KIND", **_KIND),
    IGNORE_LINE,
    option("--keep-going", "Go on after a fault, as if the kernel had ended there.", is_flag=True),
    option("--profile", "Count executions, divergence, bank conflicts and sectors, for each kernel.", is_flag=True),
    *observing.OPTIONS,
    option("--capture", "Keep each launch that faults in this folder, for `debug` and `why`.", metavar="FOLDER"),
    option("--kernel", "Profile, trace and report only this kernel; may be repeated.", multiple=True, metavar="NAME"),
    option(
        "--launch",
        "Profile, trace and report only these launches of each kernel, from 1.",
        type=observing.NumbersType(),
    ),
]


def toolkit_for(flags: Mapping[str, Any]) -> "Toolkit":
    """`flags` are those that were given."""
    from ptxemu.host.core.listeners import Reporter
    from ptxemu.host.tools.toolkit import Toolkit

    sanitizes = flags.get("sanitize", any(name in flags for name in ("check", "no_check", "ignore_line")))
    meant = kinds_meant(flags.get("check", ()), PROGRAM_KINDS, sanitizes=flags.get("sanitize", False))
    kinds = [each for each in meant if each not in flags.get("no_check", ())]
    if sanitizes and not kinds:
        raise LaunchError("`--no-check` leaves nothing to check")
    return Toolkit(
        Reporter(terminal.tell),
        kinds if sanitizes else (),
        flags.get("ignore_line", ()),
        flags.get("keep_going", False),
        _inspection(flags),
        _keeper(flags["capture"]) if "capture" in flags else None,
    )


def _keeper(folder: str) -> "FaultKeeper":
    from ptxemu.launch.capture.keeping import FaultKeeper

    return FaultKeeper(folder)


def _inspection(flags: Mapping[str, Any]) -> "Inspection | None":
    observing.check_needs(flags)
    if not flags.keys() & {"profile", "trace", "report"}:
        for name in flags.keys() & {"kernel", "launch"}:
            raise LaunchError(f"in a whole program, `{flag(name)}` needs `--profile`, `--trace` or `--report`")
        return None
    from ptxemu.host.tools.inspection import Inspection

    return Inspection(
        flags.get("kernel", ()),
        flags.get("launch", ()),
        flags.get("profile", False),
        observing.trace_for(flags),
        flags.get("report"),
        flags.get("report_block", 0),
        flags.get("report_warp"),
    )
