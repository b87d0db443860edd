"""The user's headers that a `.cu` file may include."""

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ptxemu.base.errors import AssemblyError
from ptxemu.base.limits import MAX_SOURCE_BYTES
from ptxemu.launch.cuda.job import CompileJob
from ptxemu.launch.cuda.names import NOT_CODE

_MENTION = re.compile(
    r"(?P<directive>#(?:\s|/\*.*?\*/)*include(?:_next)?\b|__has_include\s*\()"
    r'\s*(?:"(?P<quoted>[^"\n]*)"|<(?P<angled>[^>\n]*)>)?'
)
_MENTION_IN_CODE = re.compile(f"{NOT_CODE.pattern}|{_MENTION.pattern}")


class Relocated(NamedTuple):
    """A file's text, to be compiled in another folder."""

    text: str
    needs_its_folder: bool
    """Some header's path could not be written out, as when a macro names it."""


def local_headers(job: CompileJob) -> dict[str, str] | None:
    """The digest of each of the user's files that the text may include. None if a macro hides which they are.

    NVRTC does not tell what it read, so this errs towards too many: it ignores `#if` and comments.
    """
    digests: dict[str, str] = {}
    searched = [job.path.parent, *map(Path, job.options.include)]
    pending = [(job.text, job.path.parent)]
    while pending:
        text, folder = pending.pop()
        for mention in _MENTION.finditer(re.sub(r"\\\r?\n", "", text)):
            if not (name := mention["quoted"] or mention["angled"]):
                return None
            for header in (each / name for each in (folder, *searched)):
                if os.path.isfile(header) and (real := os.path.realpath(header)) not in digests:
                    if not os.access(header, os.R_OK) or header.stat().st_size > MAX_SOURCE_BYTES:
                        return None
                    contents = header.read_bytes()
                    digests[real] = hashlib.sha256(contents).hexdigest()
                    pending.append((contents.decode(errors="replace"), header.parent))
    return digests


def relocated(job: CompileJob) -> Relocated:
    """`#include "x.h"` looks beside the file that says so. So the headers that lie there get their whole paths.

    To search that folder instead would let every other header's `#include` find them too.
    """
    needs_its_folder = False

    def with_whole_path(mention: re.Match[str]) -> str:
        nonlocal needs_its_folder
        if not mention["directive"] or mention["angled"]:
            return mention[0]
        if not mention["quoted"] or re.search(r'["\r\n]', str(job.path.parent)):
            needs_its_folder = True
        elif os.path.isfile(path := job.path.parent / mention["quoted"]):
            return f'{mention[0][: mention.start("quoted") - mention.start()]}{path}"'
        return mention[0]

    text = _MENTION_IN_CODE.sub(with_whole_path, job.text)
    return Relocated(text, needs_its_folder)


def refuse_doubtful_headers(job: CompileJob, files_read: Iterable[str]) -> None:
    """The file's folder was searched for all. A header from there may then have hidden one that is to be included."""
    for taken in (path for path in map(Path, files_read) if path.is_relative_to(job.path.parent)):
        for other in (each / taken.relative_to(job.path.parent) for each in map(Path, job.options.include)):
            if other.is_file() and not other.samefile(taken):
                hint = f"rename one of them, or have `{job.path.name}` name each of its headers without a macro"
                raise AssemblyError(f"ptxemu cannot tell whether an `#include` means {taken} or {other}", hint=hint)
