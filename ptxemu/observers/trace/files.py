"""Writes and reads trace files."""

from __future__ import annotations

import contextlib
import gzip
import itertools
import os
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

import orjson

from ptxemu.base.errors import LaunchError
from ptxemu.base.files import reason_for
from ptxemu.base.options import check_type
from ptxemu.model.state import ALL_LANES
from ptxemu.observers.trace.records import Record, TypedRecord
from ptxemu.observers.trace.text import from_text, to_text

FORMAT, VERSION = "ptxemu-trace", 1

_TEXT_HEADER = b"# "
_GZIP_MAGIC = b"\x1f\x8b"
_LONGEST_LINE = 1 << 24
_REQUIRED = {"block": list, "warp": int, "line": int, "mask": int}


class TraceWriter:
    """The file's name picks the format. It will not write over `spare`. Leaving a `with` block closes it."""

    def __init__(self, file: str | os.PathLike[str], header: Record, *, spare: Sequence[str]) -> None:
        self._name = name = os.fspath(file)
        self._lanes = header.get("lanes", ALL_LANES)
        self._is_json = name.lower().removesuffix(".gz").endswith(".jsonl")
        self._closing = contextlib.ExitStack()
        self._file: IO[bytes] | gzip.GzipFile | None = None
        if name != "-":
            if os.path.exists(name) and any(os.path.exists(each) and os.path.samefile(name, each) for each in spare):
                raise LaunchError(f"cannot write the trace to `{name}`: it is the kernel's own file", limit="trace")
            with self._reporting():
                self._file = self._closing.enter_context(open(name, "wb"))  # noqa: SIM115
            if name.lower().endswith(".gz"):
                self._file = self._closing.enter_context(gzip.GzipFile("", "wb", 1, self._file, mtime=0))
        first = orjson.dumps({"format": FORMAT, "version": VERSION} | header, option=orjson.OPT_APPEND_NEWLINE)
        self._put(first if self._is_json else _TEXT_HEADER + first)

    def write(self, entries: Iterable[TypedRecord]) -> None:
        if self._is_json:
            self._put(b"".join([orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE) for record, _ in entries]))
        else:
            self._put("".join([to_text(record, self._lanes, bits) + "\n" for record, bits in entries]).encode())

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        with self._reporting():
            self._closing.close()

    def _put(self, data: bytes) -> None:
        with self._reporting():
            if self._file:
                self._file.write(data)
            else:
                print(data.decode(), end="", file=sys.stdout, flush=True)

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            raise LaunchError(f"cannot write the trace to `{self._name}`: {reason_for(error)}", limit="trace") from None


def read_trace(file: str | os.PathLike[str]) -> Iterator[dict[str, Any]]:
    """The records of a trace, one dict for each step, whether it is text or JSON Lines, compressed or not."""
    yield from itertools.islice(header_and_records(file), 1, None)


def header_and_records(file: str | os.PathLike[str]) -> Iterator[dict[str, Any]]:
    check_type("file", file, str | os.PathLike, "the path of a trace")
    name, number = os.fspath(file), 1
    try:
        with open(name, "rb") as raw:
            stream = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP_MAGIC) else raw
            lines = iter(lambda: stream.readline(_LONGEST_LINE), b"")
            first = next(lines, b"")
            yield (header := _header(first.removeprefix(_TEXT_HEADER), name))
            lanes = header.get("lanes", ALL_LANES)
            for line in lines:
                number += 1
                if not first.startswith(_TEXT_HEADER):
                    yield _checked(orjson.loads(line))
                elif line.endswith(b"\n"):
                    yield from_text(line.decode().rstrip("\r\n"), lanes)
                else:
                    raise ValueError(line)
    except (OSError, EOFError, zlib.error) as error:
        raise LaunchError(f"cannot read `{name}`: {reason_for(error)}") from None
    except (ValueError, TypeError, OverflowError, ZeroDivisionError, RecursionError):
        raise LaunchError(f"line {number} of `{name}` is not a whole trace record") from None


def _header(line: bytes, name: str) -> Record:
    try:
        header = orjson.loads(line)
    except ValueError:
        header = None
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise LaunchError(f"`{name}` is not a trace", hint="`--trace FILE` writes one")
    if header.get("version") != VERSION:
        raise LaunchError(
            f"`{name}` is a trace of version {header.get('version')}; this ptxemu reads version {VERSION}"
        )
    return header


def _checked(record: Any) -> Record:
    if not isinstance(record, dict) or not all(isinstance(record.get(key), type) for key, type in _REQUIRED.items()):
        raise ValueError(record)
    return record
