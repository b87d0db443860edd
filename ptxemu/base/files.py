"""Writing the user's files without ever losing one."""

import contextlib
import os
import re
import stat
import tempfile
from pathlib import Path

from ptxemu.base import shell
from ptxemu.base.errors import LaunchError


def check_writable(path: Path) -> None:
    """So that a long launch is not wasted on a mistyped folder."""
    if os.path.isdir(path):
        raise LaunchError(f"cannot write `{path}`: it is a folder")
    if not os.path.isdir(path.parent):
        raise LaunchError(f"cannot write `{path}`: there is no folder `{path.parent}`")
    # A file is replaced by way of its folder, so that must be writable too.
    needed = [Path(os.path.realpath(path)).parent] if _is_replaceable(path) else []
    needed += [path] if os.path.exists(path) else []
    if _stream_named_by(path) is None and not all(os.access(each, os.W_OK) for each in needed):
        raise LaunchError(f"cannot write `{path}`: permission denied")


def replace_file(path: Path, contents: bytes | memoryview) -> None:
    """The file appears whole or not at all, and an old one stays until then. A link stays a link."""
    try:
        if (stream := _stream_named_by(path)) is not None:
            with open(stream, "wb", closefd=False) as file:
                file.write(contents)
        elif _is_replaceable(path):
            _replace(Path(os.path.realpath(path)), contents)
        else:
            path.write_bytes(contents)
    except OSError as error:
        raise LaunchError(f"cannot write `{path}`: {reason_for(error)}") from None


def _replace(real: Path, contents: bytes | memoryview) -> None:
    with tempfile.TemporaryDirectory(prefix=".ptxemu-", dir=real.parent) as folder:
        with (draft := Path(folder, real.name)).open("wb") as file:
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())  # Some file systems admit only now that they are full.
        if real.exists():
            draft.chmod(stat.S_IMODE(real.stat().st_mode))
        draft.replace(real)


def _is_replaceable(path: Path) -> bool:
    """Not a pipe or a device, nor a file that another program has opened for us, such as /dev/fd/3."""
    if re.fullmatch(r"/(dev|proc/\d+)/fd", os.path.realpath(path.parent)):
        return False
    return os.path.isfile(path) or not (os.path.exists(path) or os.path.islink(os.path.realpath(path)))


def _stream_named_by(path: Path) -> int | None:
    """Standard output or error. Were it opened again, what has been written to it would be lost."""
    for descriptor in 1, 2:
        with contextlib.suppress(OSError):
            # To Windows, pipes, consoles and NUL are all the file 0.
            if (status := os.stat(path)).st_ino and os.path.samestat(status, os.fstat(descriptor)):
                return descriptor
    return None


def identity(path: str | os.PathLike[str]) -> object:
    """Equal for all names of one file, even where `K.ptx` is `k.ptx`. It need not exist."""
    with contextlib.suppress(OSError):
        if (status := os.stat(path)).st_ino:
            return status.st_dev, status.st_ino
    return os.path.normcase(os.path.realpath(path))


def as_word(path: str | os.PathLike[str]) -> str:
    """For a command line, where it must not pass for an option."""
    name = os.fsdecode(path)
    return shell.quoted(os.path.join(os.curdir, name) if name.startswith("-") else name)


def with_number(name: str, number: int) -> str:
    """The second of `t.jsonl.gz` is `t-2.jsonl.gz`."""
    path = Path(name)
    suffix = "".join(path.suffixes[-2 if path.suffix.lower() == ".gz" else -1 :])
    return f"{name.removesuffix(suffix)}-{number}{suffix}"


def reason_for(error: Exception) -> str:
    """Worded to follow a colon."""
    reason = str(getattr(error, "strerror", None) or error)
    return reason[:1].lower() + reason[1:]
