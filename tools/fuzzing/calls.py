"""Calls the runtime, the driver and cuBLAS with wild arguments: `python -m tools.fuzzing.calls`.

Each mutant is a run of `wild_program.py`, with this process as its server. A call may return any code, but an exception
of the server's that is no `ptxemu.Error` is a bug.
"""

import ctypes
import functools
import inspect
import itertools
import json
import os
import struct
import sys
import tempfile
import types
import typing
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any
from unittest import mock

import click

import ptxemu
from ptxemu.base import limits
from ptxemu.host import declaration
from ptxemu.host.arguments import Out, decoders_for
from ptxemu.host.child import run_child
from ptxemu.host.core import handles, process
from ptxemu.host.core.handles import Handle
from ptxemu.host.core.listeners import Reporter
from ptxemu.host.libraries.catalogue import COMPILERS, LIBRARIES, OWN
from ptxemu.host.link.channel import INTEGER_REGISTERS, STACK_WORDS
from ptxemu.host.server import Server
from ptxemu.host.status import ApiError
from ptxemu.host.tools.toolkit import Toolkit
from ptxemu.launch.preparation import Options
from ptxemu.observers.sanitizer.options import PROGRAM_KINDS
from tools.fuzzing import campaign

# To fill all of a real GPU's memory, or to do a million products, would be no bug and would look like one.
_MEMORY_BYTES, _LARGEST_BATCH = 64 << 20, 4096
_PLACES = [*INTEGER_REGISTERS, *STACK_WORDS]
_ARRAY_LENGTH = 5
_HOST_NODE = {"name": "Host", "fields": [[0, 8, "callback", "number", None]]}

Field = tuple[int, int, str, str, list["Field"] | None]
"""Its offset, width and name; `number`, `string`, `pointer` or a class of handle; and what it points to."""


def _fields(declared: Any, name: str, at: int) -> Iterator[Field]:
    origin, parts = typing.get_origin(declared), typing.get_args(declared)
    if origin in (typing.Union, types.UnionType):
        yield from _fields(parts[0], name, at)
    elif origin is Out or (origin is Annotated and parts[-1] == "*"):
        target = list(_fields(parts[0], name, 0))
        as_array = [(index * target[0][1], *target[0][1:]) for index in range(_ARRAY_LENGTH)]
        yield at, 8, name, "pointer", target if target[1:] else as_array
    elif origin is Annotated:
        yield at, struct.calcsize(parts[1]), name, "number", None
    elif declared is str or issubclass(declared, Handle):
        kind = "string" if declared is str else declared.__name__.replace("DriverModule", "DeviceModule")
        yield at, 8, name, kind, None
    elif issubclass(declared, ctypes.Structure):
        for member, type in declared._fields_:
            yield from _fields(type, member, at + getattr(declared, member).offset)
    elif issubclass(declared, ctypes.Array):
        for index in range(min(declared._length_, _ARRAY_LENGTH)):
            yield from _fields(declared._type_, name, at + index * ctypes.sizeof(declared._type_))
    else:
        yield at, ctypes.sizeof(declared), name, "number", None


def _parameters(meaning: Any) -> list[Field]:
    hints = typing.get_type_hints(meaning, include_extras=True)
    _, *parameters = (x for x in inspect.signature(meaning).parameters.values() if x.kind is not x.KEYWORD_ONLY)
    typed = [pair for each in parameters for pair in _flattened(each.name, hints[each.name])]
    places = (8 * _PLACES.index(place) for _, place in decoders_for([type for _, type in typed]))
    return [field for (name, type), at in zip(typed, places, strict=True) for field in _fields(type, name, at)]


def _flattened(name: str, declared: Any) -> list[tuple[str, Any]]:
    if typing.get_origin(declared) is not tuple:
        return [(name, declared)]
    names = {
        "place": ["result", "graph", "nodes", "flags"],
        "grid": ["x", "y", "z"],
        "block": ["x", "y", "z"],
        "given": ["target", "source", "size", "", ""],
        "target": ["address", "", ""],
        "source": ["address", "", ""],
    }.get(name, [name] * 6)
    return list(zip(names, typing.get_args(declared), strict=False))


@functools.cache
def described_api() -> dict[str, Any]:
    """The compilers are left out, since NVIDIA's own libraries get their arguments."""
    functions, fields_of = {}, functools.cache(_parameters)
    for library in (each for each in LIBRARIES if each not in (OWN, *COMPILERS)):
        for name in (each for each in library.exports if "_pt" not in each):
            if function := declaration.export_of(library, name).function:
                described = {"library": library.soname, "name": name, "fields": fields_of(function.meaning)}
                functions.setdefault((name, function), described)
    structs = [each for each in ctypes.Structure.__subclasses__() if each.__module__.startswith("ptxemu.host.")]
    layouts = [{"name": each.__name__, "fields": list(_fields(each, "", 0))} for each in structs]
    return {"functions": list(functions.values()), "structs": [*sorted(layouts, key=str), _HOST_NODE]}


def check(seed: int, accepted: set[str] | None = None) -> Iterator[str]:
    """`accepted` gets the functions that have succeeded."""
    errors, as_api_error = [], process.Process.as_api_error

    def noting(self: process.Process, error: Exception) -> ApiError:
        if not isinstance(error, ApiError | ptxemu.Error):
            errors.append(error)
        return as_api_error(self, error)

    toolkit = Toolkit(Reporter(lambda told: None), () if seed % 3 else PROGRAM_KINDS, (), keep_going=True)
    settings = replace(toolkit.settings(Options(max_steps=2000, threads=1)), faults_are_sticky=False)
    with (
        tempfile.TemporaryDirectory() as folder,
        open(os.devnull, "wb") as nowhere,
        mock.patch.object(process.Process, "as_api_error", noting),
        mock.patch.object(process, "memory_bytes", lambda chip: _MEMORY_BYTES),
        mock.patch.object(limits, "MAX_BATCH", _LARGEST_BATCH),
        # Handles are also passed as sizes, so they must not depend on earlier mutants.
        mock.patch.object(handles, "new_number", itertools.count((0x7F << 48) + 16 * (seed % 30_000), 16).__next__),
    ):
        Path(folder, "api.json").write_text(json.dumps(described_api()))
        command = [sys.executable, "-S", "-m", "tools.fuzzing.wild_program", folder, str(seed)]
        variables = {"PYTHONPATH": str(Path(__file__).parents[2])}
        status = run_child(command, lambda listening: Server(listening, settings), variables, nowhere)
        calls = [line.split() for line in Path(folder, "statuses.txt").read_text().splitlines()]
    if errors:
        raise errors[0]
    assert status <= 0, "the program has failed"
    if accepted is not None:
        accepted.update(name for name, *code in calls if code == ["0"])
    yield from ("accepted" if code == ["0"] else "refused" for _, *code in calls)
    yield from ["the program killed itself"] * bool(status)


@click.command(help=__doc__)
@campaign.options
def main(**bounds: Any) -> None:
    accepted: set[str] = set()
    try:
        campaign.run(lambda rng: rng.getrandbits(32), lambda seed: check(seed, accepted), Path("mutant.txt"), **bounds)
    finally:
        never = sorted({each["name"] for each in described_api()["functions"]} - accepted)
        click.echo(f"{len(accepted)} functions succeeded at times, and {len(never)} never: {' '.join(never)}")


if __name__ == "__main__":
    main()
