"""Skipping the tests of what an operating system lacks."""

import ctypes
import os
import platform
import signal
import sys
import tempfile
from pathlib import Path

import pytest

IS_WINDOWS = sys.platform == "win32"
_IS_WINE = IS_WINDOWS and hasattr(ctypes.CDLL("ntdll"), "wine_get_version")


def _lacking(what, is_there):
    return pytest.mark.skipif(not is_there, reason=f"this system has no {what}")


def _makes_symlinks():
    """On Windows that takes a privilege, and Wine only pretends to."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            (link := Path(folder, "link")).symlink_to("target")
        except OSError:
            return False
        return link.is_symlink()


needs_fork = _lacking("fork", hasattr(os, "fork"))
needs_fifos = _lacking("named pipes among its files", hasattr(os, "mkfifo"))
needs_terminals = _lacking("pseudo-terminals", hasattr(os, "openpty"))
needs_modes = _lacking("file modes", not IS_WINDOWS)
needs_change_times = _lacking("time of a file's last change that cannot be set", not IS_WINDOWS)
needs_descriptors = _lacking("standard streams that can be closed or named", not IS_WINDOWS)
needs_limits = _lacking("limits on a process's resources", not IS_WINDOWS)
needs_mprotect = _lacking("`mprotect`", not IS_WINDOWS)
needs_any_file_name = _lacking("file names with quotes or backslashes", not IS_WINDOWS)
needs_any_header_name = _lacking("NVRTC that opens headers whose names are not ASCII", not IS_WINDOWS)
needs_symlinks = _lacking("symbolic links", _makes_symlinks())
needs_whole_programs = _lacking("ELF programs for x86-64", (sys.platform, platform.machine()) == ("linux", "x86_64"))
needs_real_clock = _lacking("clock that ticks as Dask expects of Windows", not _IS_WINE)
needs_jupyter = _lacking("bcryptprimitives.dll, which Jupyter loads", not _IS_WINE)
needs_windows = _lacking("drives, code pages or PowerShell", IS_WINDOWS)


def require(mark):
    """For part of a test, or a module before its imports."""
    if mark.args[0]:
        pytest.skip(mark.kwargs["reason"], allow_module_level=True)


def native(text):
    """With this system's separator in its paths."""
    return text.replace("/", os.sep)


def press_ctrl_c():
    # On Windows, `kill` does just that, whatever the signal.
    if IS_WINDOWS:
        signal.raise_signal(signal.SIGINT)
    else:
        os.kill(os.getpid(), signal.SIGINT)
