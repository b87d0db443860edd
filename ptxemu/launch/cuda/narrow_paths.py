"""On Windows, NVRTC knows folders only in the system's old code page, and the file that it compiles only in ASCII."""

import contextlib
import ctypes
import os
import re
import sys
import urllib.parse
from pathlib import Path

from ptxemu.base.errors import LaunchError
from ptxemu.base.source import file_name

_LONGEST_PATH = 32768
_FILE = re.compile(r'(?m)^(\s*\.file\s+\d+\s+")(.*?)"')


class NarrowPaths:
    """Gives NVRTC aliases for other names, and puts those back in its output. Elsewhere, every name stays."""

    def __init__(self) -> None:
        self._meant: dict[str, str] = {}

    def file(self, path: Path) -> bytes:
        """An alias is in no real folder, so headers must not be looked for beside it."""
        if not needs_alias(path):
            return os.fsencode(path)
        return self._alias(path, urllib.parse.quote(os.fsencode(path), safe=":\\ "))

    def folder(self, path: Path) -> bytes:
        if not needs_alias(path):
            return os.fsencode(path)
        if (short := _short_name(path)).isascii():
            return self._alias(path, short)
        with contextlib.suppress(UnicodeEncodeError):
            return str(path).encode("mbcs")
        raise LaunchError(f"NVRTC cannot read headers in `{path}`", hint="on this drive, it needs a path in ASCII")

    def restored(self, text: str) -> str:
        for alias in sorted(self._meant, key=len, reverse=True):
            text = text.replace(alias, self._meant[alias])
        return text

    def restored_ptx(self, ptx: str) -> str:
        def restore(match: re.Match[str]) -> str:
            name = os.fsencode(self.restored(file_name(match[2])))
            return match[1] + re.sub(rb"[^ -~]|\\", lambda byte: b"\\%03o" % ord(byte[0]), name).decode() + '"'

        return _FILE.sub(restore, ptx) if self._meant else ptx

    def _alias(self, path: Path, alias: str) -> bytes:
        self._meant[alias] = str(path)
        return alias.encode()


def needs_alias(path: Path) -> bool:
    return sys.platform == "win32" and not str(path).isascii()


def _short_name(path: Path) -> str:
    """The name for MS-DOS, which not every drive keeps."""
    buffer = ctypes.create_unicode_buffer(_LONGEST_PATH)
    if sys.platform == "win32":
        ctypes.windll.kernel32.GetShortPathNameW(str(path), buffer, len(buffer))
    return buffer.value or str(path)
