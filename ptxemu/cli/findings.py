"""`--json`: how a launch, a test or a program went, as one line of JSON for a program to read."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import click

from ptxemu.base.errors import AssemblyError, Caution, Error, KernelFault, LaunchError, UnsupportedError, with_others
from ptxemu.base.places import SourcePlace

if TYPE_CHECKING:
    from ptxemu.observers.profile.table import KernelProfile, LineProfile

_KINDS = {LaunchError: "bad-launch", AssemblyError: "invalid-ptx", UnsupportedError: "unsupported"}
_FIELDS = "message", "file", "line", "column", "other_file", "other_line", "block", "warp", "lanes", "notes", "hint"
_MEASURES = "executions occupancy divergent_branches wavefronts ideal_wavefronts sectors ideal_sectors waste counters"


@dataclass
class LaunchSummary:
    """Filled in as a launch goes. `expectations` has None for one that is met, and else the reason why not."""

    kernel: str | None = None
    status: int = 0
    errors: list[Error] = field(default_factory=list)
    expectations: dict[str, str | None] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    stdout: str = ""
    profiles: Sequence[KernelProfile] | None = None

    def fail(self, error: Error) -> None:
        self.errors.append(error)
        self.status = max(self.status, error.exit_status)

    def show(self, **more: Any) -> None:
        """`more` are the keys that only one command has."""
        errors = dict.fromkeys(each for error in self.errors for each in with_others(error))
        record = {
            **more,
            "kernel": self.kernel,
            "passed": not (self.status or any(self.expectations.values())),
            "status": self.status,
            # Errors are among the faults, so that a reader who looks only there takes no invalid file for a pass.
            "faults": [_describe(each) for each in errors],
            "expectations": [
                {"name": name, "passed": failure is None, "message": failure}
                for name, failure in self.expectations.items()
            ],
            "warnings": self.warnings,
            "warning_details": [_describe_warning(each) for each in self.warnings],
            "profile": None if self.profiles is None else _describe_profiles(self.profiles),
            "stdout": self.stdout,
        }
        click.echo(json.dumps(record))


def _describe(error: Error) -> dict[str, Any]:
    kind = next((name for type, name in _KINDS.items() if isinstance(error, type)), "bug")
    fields = {name: getattr(error, name, () if name == "lanes" else None) for name in _FIELDS}
    fields |= {name: _describe_place(getattr(error, name, None)) for name in ("source", "other_source")}
    return {"kind": error.kind if isinstance(error, KernelFault) else kind, **fields}


def _describe_warning(warning: str) -> dict[str, Any]:
    """Only the sanitizer's have a kind and a place."""
    if isinstance(warning, Caution):
        return _describe(warning.finding)
    return _describe(Error(warning.removeprefix("warning: "))) | {"kind": None}


def _describe_place(place: SourcePlace | None) -> dict[str, Any] | None:
    if place is None:
        return None
    own, *calls = ({name: value for name, value in each._asdict().items() if name != "calls"} for each in place.chain)
    return own | {"calls": calls}


def _describe_profiles(profiles: Sequence[KernelProfile]) -> dict[str, Any]:
    totals: Counter[str] = Counter()
    for each in profiles:
        totals.update(each.profile.counters)
    return {
        "counters": totals,
        "kernels": [{"name": x.name, "launches": x.launches, "counters": x.profile.counters} for x in profiles],
        "lines": [_describe_line(each, line) for each in profiles for line in each.profile.as_written.values()],
    }


def _describe_line(kernel: KernelProfile, line: LineProfile) -> dict[str, Any]:
    return {
        "kernel": kernel.name,
        "file": line.file if line.label else line.file or kernel.file,
        "line": line.line or None,
        "text": (line.place.code if line.place else "") if line.label else line.instruction,
        "source": _describe_place(line.place),
        **{name: getattr(line, name) for name in _MEASURES.split()},
    }
