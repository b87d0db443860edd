"""`--json`: how a launch went, as one line of JSON for a program to read."""

import json
from typing import Any

import click

from ptxemu.base.errors import KernelFault
from ptxemu.harness.recipes.launch import WrittenLaunch
from ptxemu.runtime.execution import Execution


def show(launch: WrittenLaunch, execution: Execution, fault: KernelFault | None) -> None:
    record = {
        "kernel": launch.kernel.name,
        "faults": [_describe(each) for each in ([fault, *fault.others] if fault else [])],
        "warnings": execution.warnings,
        "stdout": execution.printed,
    }
    click.echo(json.dumps(record))


def _describe(fault: KernelFault) -> dict[str, Any]:
    places = "file", "line", "column", "other_file", "other_line"
    names = "kind", "message", *places, "block", "warp", "lanes", "notes", "hint"
    return {name: getattr(fault, name) for name in names}
