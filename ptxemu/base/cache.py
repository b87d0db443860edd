"""A disk cache for whatever is slow to build. It is only ever an optimisation: no failure of it is an error.

Entries are machine code and pickles, so one that another user could have written is never loaded.
"""

import contextlib
import hashlib
import os
import re
import stat
from collections.abc import Callable
from pathlib import Path

from ptxemu.base import limits

_DIGEST_BYTES = 32
_ENTRY_NAME = re.compile(r"[0-9a-f]{64}(\.[0-9a-f]{16})?")
_BINARY = getattr(os, "O_BINARY", 0)
_TRIMS_PER_FILLING = 16


def folder() -> Path:
    if chosen := os.environ.get("PTXEMU_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "ptxemu")


def cached(recipe: str, build: Callable[[], bytes]) -> bytes:
    """What `build` returns, from disk if possible. The recipe must hold everything that the result depends on."""
    data = lookup(recipe)
    if data is None:
        data = build()
        store(recipe, data)
    return data


def lookup(recipe: str) -> bytes | None:
    path = _path(recipe)
    try:
        with open(os.open(path, os.O_RDONLY | _BINARY | getattr(os, "O_NONBLOCK", 0)), "rb") as file:
            entry = file.read() if _is_private(os.fstat(file.fileno())) else b""
    except OSError:
        return None
    checksum, data = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
    if checksum != _checksum(path, data):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # The entries used longest ago are the first to go.
    return data


def store(recipe: str, data: bytes) -> None:
    path = _path(recipe)
    draft = path.with_suffix(f".{os.urandom(8).hex()}")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL | _BINARY, 0o600), "wb") as file:
            file.write(_checksum(path, data) + data)
        draft.replace(path)
        # Listing the folder is slow, and processes share no tally, so each write takes its chance by its size.
        if int.from_bytes(os.urandom(4)) % (limits.MAX_CACHE_BYTES // _TRIMS_PER_FILLING) < len(data):
            _trim(path.parent)
    except OSError:
        with contextlib.suppress(OSError):
            draft.unlink()


def _trim(directory: Path) -> None:
    """The folder may be the user's own, so only files that are named as entries are counted and removed."""
    entries = []
    for entry in os.scandir(directory):
        with contextlib.suppress(OSError):
            if _ENTRY_NAME.fullmatch(entry.name):
                entries.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
    room = limits.MAX_CACHE_BYTES * 3 // 4
    for _, size, path in sorted(entries, reverse=True):
        if (room := room - size) < 0:
            with contextlib.suppress(OSError):
                os.unlink(path)


def _is_private(status: os.stat_result) -> bool:
    if not hasattr(os, "geteuid"):
        return True
    others_can_write = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return stat.S_ISREG(status.st_mode) and status.st_uid == os.geteuid() and not others_can_write


def _path(recipe: str) -> Path:
    return folder() / hashlib.sha256(recipe.encode(errors="surrogatepass")).hexdigest()


def _checksum(path: Path, data: bytes) -> bytes:
    # Corrupt machine code would run silently. The name is covered so that a misplaced entry is refused too.
    return hashlib.sha256(path.name.encode() + data).digest()
