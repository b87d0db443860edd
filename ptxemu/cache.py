"""A disk cache for whatever is slow to build. It is only ever an optimisation: no failure of it is an error."""

import contextlib
import hashlib
import os
import threading
from collections.abc import Callable
from pathlib import Path

_DIGEST_BYTES = 32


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
        entry = path.read_bytes()
    except OSError:
        return None
    checksum, data = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
    return data if checksum == _checksum(path, data) else None


def store(recipe: str, data: bytes) -> None:
    path = _path(recipe)
    draft = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft.write_bytes(_checksum(path, data) + data)
        draft.replace(path)


def _path(recipe: str) -> Path:
    return folder() / hashlib.sha256(recipe.encode(errors="surrogatepass")).hexdigest()


def _checksum(path: Path, data: bytes) -> bytes:
    # Corrupt machine code would run silently. The name is covered so that a misplaced entry is refused too.
    return hashlib.sha256(path.name.encode() + data).digest()
