"""Tells a file that has a format from raw data, which has none.

Each signature is long enough that numbers hardly ever begin so by chance.
"""

import re
from pathlib import Path

from ptxemu.base.text import UNDECODABLE, decode

PICKLE = "a pickle"

_SIGNATURES = {
    "a PyTorch file": rb"\x80\x02\x8a\x0a\x6c\xfc|PK\x03\x04.{26}[^/]{0,200}/data\.pkl",
    "a safetensors file": rb'.{4}\0{4} *\{\s*"',
    "a GGUF file": rb"GGUF",
    "an HDF5 or netCDF file": rb"\x89HDF\r\n|CDF[\x01\x02\x05]",
    "a MATLAB file": rb"MATLAB \d",
    "a Parquet or Arrow file": rb"PAR1|ARROW1",
    "an SQLite database": rb"SQLite format",
    "a spreadsheet or document": rb"\xd0\xcf\x11\xe0|%PDF-|PK\x03\x04.{26}(\[Content_Types|_rels/|docProps/|mimetype)",
    "a compressed file": rb"\x1f\x8b\x08[\0-\x1f]|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|\x04\x22\x4d\x18",
    "an archive": rb"PK\x03\x04|PK\x05\x06|7z\xbc\xaf|Rar!\x1a|.{257}ustar",
    "a PNG image": rb"\x89PNG",
    "a JPEG image": rb"\xff\xd8\xff[\xdb\xe0-\xef\xfe]",
    "a GIF image": rb"GIF8[79]a",
    "a BMP image": rb"BM.{4}\0{4}..\0\0.\0\0\0",
    "a TIFF image": rb"II[*+]\0|MM\0[*+]",
    "a Netpbm image": rb"P[1-6fF]\s+(#|\d+\s+\d)",
    "an OpenEXR image": rb"v/1\x01",
    "a sound, an image or a video": rb"RIFF.{4}(WAVE|WEBP|AVI )|\0\0..ftyp|fLaC|OggS",
    "a program": rb"\x7fELF",
}
# These have no signature.
_SUFFIXES = {".onnx": "an ONNX model", ".pb": "a protocol buffer", ".pkl": PICKLE, ".pickle": PICKLE}

_HEAD_BYTES = 4096
_SHORTEST_PROSE = 32


def format_of(data: bytes, path: Path) -> str | None:
    """What the file is, as in "a PNG image", if it is binary and not raw."""
    for name, signature in _SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            return name
    if re.match(rb"\x80[\x02\x03][]}()cCBXG]|\x80[\x04\x05]\x95", data) and data.endswith(b"."):
        return PICKLE
    return _SUFFIXES.get(path.suffix.lower())


def looks_like_text(data: bytes) -> bool:
    """The head is tried first, so that a large array is never decoded."""
    return _is_text(data[:_HEAD_BYTES]) and _is_text(data)


def _is_text(data: bytes) -> bool:
    text, encoding = decode(data)
    if encoding in ("utf-32-le", "utf-32-be"):  # With no mark, that is an array of small integers.
        return False
    if re.search(r"[\x00-\x08\x0e-\x19\x1c-\x1f\x7f]", text.removesuffix("\0")):
        return False
    is_utf_8 = encoding.startswith("utf-8") and UNDECODABLE not in text
    if not is_utf_8 and len(text.encode("ascii", "ignore")) < 0.8 * len(text):
        return False
    # A few numbers, or one number many times, may well be printable by chance.
    if len(characters := set(text)) < 2:
        return False
    is_numbers = characters <= set("0123456789+-.eE,; \t[]") and re.search(r"\d", text)
    is_prose = len(text) >= _SHORTEST_PROSE and len(characters) > 8
    return bool(characters & set("\r\n") or is_numbers or is_prose)
