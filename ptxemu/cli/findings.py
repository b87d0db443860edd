"""`--json`: how a launch went, as one line of JSON for a program to read."""

import json
from dataclasses import dataclass, field
from typing import Any

import click

from ptxemu.base.errors import AssemblyError, Error, KernelFault, LaunchError, UnsupportedError, with_others

_KINDS = {LaunchError: "bad-launch", AssemblyError: "invalid-ptx", UnsupportedError: "unsupported"}
_FIELDS = "message", "file", "line", "column", "other_file", "other_line", "block", "warp", "lanes", "notes", "hint"


@dataclass
class LaunchSummary:
    """Filled in as a launch goes. `expectations` has None for one that is met, and else the reason why not."""

    kernel: str | None = None
    status: int = 0
    errors: list[Error] = field(default_factory=list)
    expectations: dict[str, str | None] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    stdout: str = ""

    def fail(self, error: Error) -> None:
        self.errors.append(error)
        self.status = max(self.status, error.exit_status)

    def show(self) -> None:
        record = {
            "kernel": self.kernel,
            "passed": not self.status,
            "status": self.status,
            # Errors are among the faults, so that a reader who looks only there takes no invalid file for a pass.
            "faults": [_describe(each) for error in self.errors for each in with_others(error)],
            "expectations": [
                {"name": name, "passed": failure is None, "message": failure}
                for name, failure in self.expectations.items()
            ],
            "warnings": self.warnings,
            "stdout": self.stdout,
        }
        click.echo(json.dumps(record))


def _describe(error: Error) -> dict[str, Any]:
    kind = next((name for type, name in _KINDS.items() if isinstance(error, type)), "bug")
    fields = {name: getattr(error, name, () if name == "lanes" else None) for name in _FIELDS}
    return {"kind": error.kind if isinstance(error, KernelFault) else kind, **fields}
