"""NumPy's own formats: .npy, and .npz, which is a zip archive of those."""

import io
import re
import tokenize
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptxemu.base.errors import LaunchError, did_you_mean
from ptxemu.base.limits import MAX_GLOBAL_BYTES
from ptxemu.harness.recipes.elements import dtype_named

# `np.save` writes these names for ml_dtypes' e5m2 and complex32, and then cannot read them. Its other types are void.
_UNREADABLE_TYPE = re.compile(rb"(?<='[<|=])(?:f(?=1')|c(?=4'))")
_E5M2 = re.compile(rb"'descr': '.f1'")


def is_npy(data: bytes) -> bool:
    return data.startswith(np.lib.format.MAGIC_PREFIX)


def is_npz(data: bytes) -> bool:
    """A zip archive begins with its first member, whose name is at byte 30."""
    name = data[30 : 30 + int.from_bytes(data[26:28], "little")]
    return data.startswith(b"PK\x03\x04") and name.endswith(b".npy")


def parse_npy(data: bytes, path: Path) -> NDArray[Any]:
    header = data[: data.find(b"\n", len(np.lib.format.MAGIC_PREFIX) + 6) + 1]
    if _UNREADABLE_TYPE.search(header):
        data = _UNREADABLE_TYPE.sub(b"V", header) + data[len(header) :]
    try:
        array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except (ValueError, TypeError, SyntaxError, OverflowError, MemoryError, tokenize.TokenError) as error:
        if "allow_pickle" in str(error):
            message = f"`{path}` holds pickled Python objects, and loading them could run code"
            raise LaunchError(message, hint="save an array of numbers") from None
        raise LaunchError(f"`{path}` is damaged: {error}") from None
    return array.view(dtype_named("e5m2")) if _E5M2.search(header) else array


def parse_npz(data: bytes, path: Path, name: str | None) -> NDArray[Any]:
    """The array of that name, or else the only one."""
    import zipfile
    import zlib

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = {each.filename.removesuffix(".npy"): each for each in archive.infolist()}
            if name is None and len(members) == 1:
                [name] = members
            if name not in members:
                problem = f"has no array `{name}`" if name else f"holds {len(members)} arrays"
                hint = did_you_mean(name or "", members) or f"name one, as in `{path.name}:{min(members, default='')}`"
                raise LaunchError(f"`{path}` {problem}", notes=[f"its arrays are {', '.join(members)}"], hint=hint)
            if members[name].file_size > MAX_GLOBAL_BYTES:
                raise LaunchError(f"an array can have at most {MAX_GLOBAL_BYTES >> 30} GiB")
            return parse_npy(archive.read(members[name]), path)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError) as error:
        raise LaunchError(f"`{path}` is damaged: {error}") from None
