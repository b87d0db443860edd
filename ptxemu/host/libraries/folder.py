"""Puts the libraries where a program will load them. They are code, so only a folder that is ours alone will do."""

import contextlib
import functools
import hashlib
import os
import re
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ptxemu.base import cache
from ptxemu.base.errors import LaunchError
from ptxemu.host.libraries import builds, forwarder
from ptxemu.host.libraries.catalogue import LIBRARIES

# The loader splits its variables at these, or expands them, and has no way to quote.
_SEPARATORS = re.compile(r"[\s:;$]")


@contextlib.contextmanager
def installed() -> Iterator[dict[str, str]]:
    """Yields the environment variables that make a program use them."""
    with private_folder() as folder:
        # LD_LIBRARY_PATH alone would lose to a program's RPATH.
        names = [builds.DETOUR, *(library.soname for library in LIBRARIES)]
        changes = builds.extended("LD_PRELOAD", last=":".join(str(folder / name) for name in names))
        changes |= builds.extended("LD_LIBRARY_PATH", first=folder)
        # AddressSanitizer insists on being loaded first, lest another library replace `malloc`. These do not.
        changes |= builds.extended("ASAN_OPTIONS", first="verify_asan_link_order=0")
        yield builds.variables(folder) | changes


@contextlib.contextmanager
def private_folder() -> Iterator[Path]:
    """It holds the libraries, and the scripts for builds."""
    files = _files()
    digest = hashlib.sha256(b"".join(files.values())).hexdigest()[:16]
    with contextlib.ExitStack() as stack:
        folder = Path(os.path.realpath(cache.folder())) / f"libraries-{digest}"
        if not _fill(folder, files):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ptxemu-"))).resolve()
            if not _fill(folder, files):
                hint = "set PTXEMU_CACHE_DIR to a folder that only you can write, with no space or colon in its path"
                raise LaunchError("there is nowhere to put the libraries that stand in for CUDA's", hint=hint)
        yield folder


def _files() -> dict[str, bytes]:
    here = Path(__file__).parent
    recipe = "".join(path.read_text("utf-8") for path in sorted([*here.glob("*.py"), *here.glob("*.s")]))
    files = {forwarder.SONAME: cache.cached(recipe, forwarder.forwarder)}
    files |= {builds.DETOUR: cache.cached(recipe + builds.DETOUR, builds.detour), **builds.files()}
    for library in LIBRARIES:
        particulars = repr((library.soname, list(library.exports)))
        files[library.soname] = cache.cached(recipe + particulars, functools.partial(forwarder.stand_in, library))
    return files


def _fill(folder: Path, files: dict[str, bytes]) -> bool:
    """Whether the folder now holds the files, each also under its name without a version."""
    try:
        if _SEPARATORS.search(str(folder)):
            return False
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        if not _is_private(folder) or os.statvfs(folder).f_flag & os.ST_NOEXEC:
            return False
        for name, content in files.items():
            if not (folder / name).exists() or (folder / name).read_bytes() != content:
                with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
                    draft.write(content)
                os.chmod(draft.name, 0o700)
                os.replace(draft.name, folder / name)
            with contextlib.suppress(FileExistsError):
                (folder / name.rstrip(".0123456789")).symlink_to(name)
    except OSError:
        return False
    return True


def _is_private(folder: Path) -> bool:
    """Nobody else can enter it, or put another in its place."""
    own = folder.lstat()
    if own.st_uid != os.geteuid() or not stat.S_ISDIR(own.st_mode) or own.st_mode & 0o077:
        return False
    for status in map(Path.stat, folder.parents):
        is_shared = status.st_mode & stat.S_IWOTH or (status.st_mode & stat.S_IWGRP and status.st_gid != os.getegid())
        if status.st_uid not in (0, os.geteuid()) or (is_shared and not status.st_mode & stat.S_ISVTX):
            return False
    return True
