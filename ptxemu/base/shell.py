"""Command lines as the user's shell reads them. On Windows that is PowerShell, and for ordinary words cmd too."""

import re
import shlex
import sys
from collections.abc import Iterable

_IS_WINDOWS = sys.platform == "win32"
_PLAIN_ON_WINDOWS = re.compile(r"[\w./\\][\w+=:./\\-]*|-[\w-]*")
# PowerShell takes typographic quotes for plain ones.
_ACTIVE_IN_QUOTES = re.compile("[$`\u201c\u201d\u201e]")


def quoted(word: str) -> str:
    if not _IS_WINDOWS:
        return shlex.quote(word)
    if _PLAIN_ON_WINDOWS.fullmatch(word):
        return word
    return '"' + _ACTIVE_IN_QUOTES.sub(r"`\g<0>", word).replace('"', '""') + '"'


def joined(words: Iterable[str]) -> str:
    return " ".join(map(quoted, words))


def split(line: str, *, escapes: bool = not _IS_WINDOWS) -> list[str]:
    """Without `escapes`, a backslash is as any other character. It is a `ValueError` if a quote is not closed."""
    words = shlex.shlex(line, posix=True)
    words.whitespace_split, words.commenters, words.escape = True, "", "\\" * escapes
    return list(words)
