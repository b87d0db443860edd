"""A captured launch's options and arguments, as launch comments."""

from __future__ import annotations

import math
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ptxemu.base.source import printable
from ptxemu.isa.types import TYPES
from ptxemu.launch.arguments import ADDRESS_BYTES, Parameter
from ptxemu.launch.naming import label_of
from ptxemu.observers.sanitizer.options import KINDS, Checks
from ptxemu.runtime.execution import Configuration
from ptxemu.runtime.snapshots import SavedArray

_WIDTH = 100


class LaunchWords(NamedTuple):
    """`options` are the launch's keywords, and `window` the bytes of its parameters."""

    configuration: Configuration
    options: Mapping[str, object]
    parameters: Sequence[Parameter]
    window: bytes

    def comments(self, first: Sequence[str], arrays: Mapping[str, SavedArray], files: Mapping[str, str]) -> str:
        """`files` has the new name of each file of PTX."""
        lines = [" ".join([*first, *self._shape()]), *_wrapped([*self._settings(files)])]
        return "".join(f"// ptxemu: {line}\n" for line in [*lines, *_wrapped([*self._arguments(arrays)])])

    def _shape(self) -> Iterator[str]:
        configuration = self.configuration
        shapes = {"grid": self.options["grid"], "block": configuration.block, "cluster": self.options["cluster"]}
        for name, shape in shapes.items():
            if shape is not None:
                yield f"--{name} {','.join(str(int(side)) for side in np.atleast_1d(shape))}"  # type: ignore[call-overload]

    def _settings(self, files: Mapping[str, str]) -> Iterator[str]:
        configuration, options = self.configuration, self.options
        yield f"--chip {configuration.chip.name}"
        numbers = {
            "shared-mem": configuration.dynamic_shared_bytes or None,
            "threads": options["threads"] and configuration.threads,
            "seed": configuration.seed,
            "max-steps": configuration.max_steps,
        }
        yield from (f"--{name} {number}" for name, number in numbers.items() if number is not None)
        yield from ["--cooperative"] * bool(options["cooperative"]) + ["--no-fmad"] * (not options["fmad"])
        checks = Checks() if options["sanitize"] is True else options["sanitize"]
        if isinstance(checks, Checks) and checks.kinds:
            yield from ["--sanitize"] if checks.kinds == KINDS else (f"--check {kind}" for kind in checks.kinds)
            yield from ["--keep-going"] * checks.keep_going
            for line in checks.ignore_lines:
                file, colon, number = str(line).rpartition(":")
                name = printable(files.get(os.path.basename(file), file)).replace("\n", " ")
                yield f"--ignore-line {shlex.quote(name + colon + number)}"

    def _arguments(self, arrays: Mapping[str, SavedArray]) -> Iterator[str]:
        labels: list[str] = []
        for parameter in self.parameters:
            labels.append(label := label_of(parameter.name, labels))
            raw = self.window[parameter.offset :][: parameter.size]
            number = int.from_bytes(raw, "little")
            pointed_to = [name for name, each in arrays.items() if each.address == number]
            if pointed_to and len(raw) == ADDRESS_BYTES and not TYPES[parameter.type].is_float:
                yield f"--arg {label}=@{label if label in pointed_to else pointed_to[0]}"
            else:
                yield f"--arg {label}={_as_number(parameter, raw) or f'bytes:{raw.hex()}'}"


def _as_number(parameter: Parameter, raw: bytes) -> str | None:
    """None if no number would give these very bytes."""
    type = TYPES[parameter.type]
    if parameter.is_array or type.size > ADDRESS_BYTES:
        return None
    if type.is_float:
        number = float(np.frombuffer(raw, f"f{type.size}")[0]) if type.name in ("f32", "f64") else math.nan
        return None if math.isnan(number) else repr(number)
    # Compilers declare every integer as unsigned, and a small negative one is likelier than a huge one.
    whole = int.from_bytes(raw, "little", signed=type.is_signed or type.size >= 4)
    return hex(whole) if whole >= (1 << 32) else str(whole)


def _wrapped(options: Sequence[str]) -> list[str]:
    lines: list[str] = []
    for option in options:
        if lines and len(lines[-1]) + len(option) < _WIDTH:
            lines[-1] += f" {option}"
        else:
            lines.append(option)
    return lines
