"""Tells one state of ptxemu's own files from any other, for caches of what its code makes."""

import functools
import hashlib
import os
from collections.abc import Iterator

from ptxemu.base.startup import IMPORTED_AT

# Some file systems keep times no finer than this.
_TICK_NANOSECONDS = 2 * 10**9


@functools.cache
def edition(package: str = os.path.dirname(os.path.dirname(__file__)), imported_at: int = IMPORTED_AT) -> str | None:
    """A digest of the files' sizes and times. None if they may differ from what was imported, or cannot be listed."""
    try:
        files = [(entry.path, entry.stat()) for entry in _files(package)]
    except OSError:
        return None
    stamps = sorted((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for path, status in files)
    if not stamps or max(max(times) for _, _, *times in stamps) > imported_at - _TICK_NANOSECONDS:
        return None
    return hashlib.sha256(ascii(stamps).encode()).hexdigest()


def _files(folder: str) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir():
                yield entry
            elif entry.name != "__pycache__":
                yield from _files(entry.path)
