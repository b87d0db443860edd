"""Writing the user's files without ever losing one."""

import os
import stat
import tempfile
from pathlib import Path

from ptxemu.base.errors import LaunchError


def check_writable(path: Path) -> None:
    """So that a long launch is not wasted on a mistyped folder."""
    if os.path.isdir(path):
        raise LaunchError(f"cannot write `{path}`: it is a folder")
    if not os.path.isdir(path.parent):
        raise LaunchError(f"cannot write `{path}`: there is no folder `{path.parent}`")
    if not os.access(path if os.path.exists(path) else path.parent, os.W_OK):
        raise LaunchError(f"cannot write `{path}`: permission denied")


def replace_file(path: Path, contents: bytes | memoryview) -> None:
    """An existing file stays whole until the new one is."""
    try:
        if not path.is_file():
            path.write_bytes(contents)
            return
        real = path.resolve()
        with tempfile.TemporaryDirectory(dir=real.parent) as folder:
            draft = Path(folder, real.name)
            draft.write_bytes(contents)
            draft.chmod(stat.S_IMODE(real.stat().st_mode))
            draft.replace(real)
    except OSError as error:
        raise LaunchError(f"cannot write `{path}`: {reason_for(error)}") from None


def reason_for(error: Exception) -> str:
    """Worded to follow a colon."""
    reason = str(getattr(error, "strerror", None) or error)
    return reason[:1].lower() + reason[1:]
