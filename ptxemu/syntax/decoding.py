"""From a file as people save it to clean text, with its line numbers kept."""

import os
import re

from ptxemu.base.errors import AssemblyError, LaunchError, did_you_mean, located
from ptxemu.base.limits import MAX_SOURCE_BYTES
from ptxemu.base.options import check_type
from ptxemu.base.source import Source
from ptxemu.base.text import decode

_WHICH_TAKES_WHAT = "`ptxemu.load` takes a path; `ptxemu.assemble` takes text"
_MARKED = "the file starts with a byte-order mark"
_FROM_BINARY = "`cuobjdump -ptx FILE` prints the PTX inside, if it has any; or compile the source with `nvcc -ptx`"
_NOT_PTX = {
    b"\x7fELF": ("a cubin or another ELF binary", _FROM_BINARY),
    b"\x50\xed\x55\xba": ("a fatbin", _FROM_BINARY),
    b"\xb1\x43\x62\x46": ("a fatbin", _FROM_BINARY),
    b"BC\xc0\xde": ("LLVM bitcode", "`llc -march=nvptx64 FILE` compiles it to PTX"),
    b"\x93NUMPY": ("a NumPy array", "arrays are arguments of a launch; the module is a `.ptx` file"),
    b"\x1f\x8b": ("a gzip archive", "unpack it first"),
    b"PK\x03\x04": ("a zip archive", "unpack it first"),
}

# cuobjdump puts a heading, a rule and `key = value` lines before each part of a binary.
_BANNER = re.compile(
    r"^(?:member [^\n]*:\n\s*+)?Fatbin \w+ code:[ \t]*\n=+[ \t]*$(?:\n(?:[A-Za-z][\w ]*+(?:=.*)?)?$)*+", re.MULTILINE
)


def read_source(path: str | os.PathLike[str]) -> Source:
    check_type("path", path, str | bytes | os.PathLike, "the path of a file", _WHICH_TAKES_WHAT)
    name = os.fsdecode(path)
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_SOURCE_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
        if ".version" in name and "\n" in name:
            raise LaunchError("this is PTX text, not the path of a file", hint=_WHICH_TAKES_WHAT) from None
        hint = _similar_file(name) if isinstance(error, FileNotFoundError) else None
        raise LaunchError(f"cannot read `{name}`: {reason.lower()}", hint=hint) from None
    return decode_source(data, name)


def _similar_file(missing: str) -> str | None:
    folder, name = os.path.split(missing)
    try:
        return did_you_mean(name, [each for each in os.listdir(folder or ".") if each.endswith((".ptx", ".cu"))])
    except OSError:
        return None


def decode_source(data: bytes | str, name: str) -> Source:
    """The text of a module. Its warnings say what ptxas would refuse about the way that it was saved."""
    check_type("text", data, str | bytes | bytearray, "PTX text", _WHICH_TAKES_WHAT)
    if isinstance(data, str) and re.fullmatch(r"[^\n;]*\.ptx", data):
        raise LaunchError("this is the path of a file, not PTX text", hint=_WHICH_TAKES_WHAT)
    try:
        text, flaws = _clean_text(data)
    except AssemblyError as error:
        raise located(error, Source(name, "")) from None
    return Source(name, text, tuple(f"{flaw}, which ptxas would refuse" for flaw in flaws))


def _clean_text(data: bytes | str) -> tuple[str, list[str]]:
    if len(data) > MAX_SOURCE_BYTES:
        raise AssemblyError(f"the module is larger than the limit of {MAX_SOURCE_BYTES >> 20} MiB")
    text, flaws = (data, []) if isinstance(data, str) else _decode(bytes(data))
    if text.startswith("\ufeff"):
        flaws.append(_MARKED)
    # To ptxas, a comment goes on until a line feed.
    if "//" in text and "\r" in text and "\n" not in text.rstrip():
        flaws.append("the file's lines end with CR alone")
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")

    # NVRTC hands over PTX as a C string, and its terminator is often saved with it.
    if "\0" in text[len(text.rstrip("\0\n")) :]:
        flaws.append("the file ends with a NUL byte")
        text = text.rstrip("\0\n") + "\n"

    if _BANNER.search(text):
        flaws.append("the file holds cuobjdump's banner")
        text = _BANNER.sub(lambda banner: "\n" * banner[0].count("\n"), text)

    if first := re.search(r"[^\x01-\x7f]", text):
        line = text.count("\n", 0, first.start()) + 1
        flaws.append(f"line {line} holds {'a NUL byte' if ord(first[0]) == 0 else 'a character that is not ASCII'}")
    return text, flaws


def _decode(data: bytes) -> tuple[str, list[str]]:
    """The text, and what is wrong with its encoding."""
    for magic, (kind, hint) in _NOT_PTX.items():
        if data.startswith(magic):
            raise AssemblyError(f"this is {kind}, not PTX text", hint=hint)
    # A C string's terminator is one byte, even after characters of two.
    text, encoding = decode(data + b"\0" if len(data) % 2 and data.endswith(b"\0") else data)
    if encoding == "utf-8":
        return text, []
    return text, [_MARKED if encoding == "utf-8-sig" else f"the file is saved as {encoding.upper()}"]
