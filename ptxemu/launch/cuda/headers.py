"""The user's headers that a `.cu` file may include."""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from ptxemu.base.errors import AssemblyError
from ptxemu.base.limits import MAX_SOURCE_BYTES
from ptxemu.launch.cuda.job import CompileJob

_MENTION = re.compile(r'(?:#(?:\s|/\*.*?\*/)*include(?:_next)?\b|__has_include\s*\()\s*(?:"([^"\n]*)"|<([^>\n]*)>)?')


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
            if not (name := mention[1] or mention[2]):
                return None
            if mention[1] and not os.path.isfile(folder / name):
                _refuse_if_shadowed(name, searched)
            for header in (each / name for each in (folder, *searched)):
                if os.path.isfile(header) and (real := os.path.realpath(header)) not in digests:
                    if not os.access(header, os.R_OK) or header.stat().st_size > MAX_SOURCE_BYTES:
                        return None
                    contents = header.read_bytes()
                    digests[real] = hashlib.sha256(contents).hexdigest()
                    pending.append((contents.decode(errors="replace"), header.parent))
    return digests


def _refuse_if_shadowed(name: str, searched: Sequence[Path]) -> None:
    """The compilers get the `.cu` file's folder ahead of the others, where `nvcc` would not look in it at all."""
    beside, *others = (each / name for each in searched)
    meant = next(filter(os.path.isfile, others), None)
    if meant and os.path.isfile(beside) and not os.path.samefile(meant, beside):
        hint = "rename one of them, or include it by a longer path"
        raise AssemblyError(f"an `#include` of `{name}` means {meant}, but {beside} would be taken for it", hint=hint)
