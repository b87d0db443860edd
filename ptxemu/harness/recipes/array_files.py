"""Arrays in files: NumPy's format, or raw bytes."""

import io
import tokenize
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptxemu.base.errors import LaunchError
from ptxemu.base.files import reason_for, replace_file
from ptxemu.harness.recipes.elements import type_name
from ptxemu.isa.dtypes import is_floating


def is_npy(path: str | Path) -> bool:
    return str(path).lower().endswith(".npy")


def read_array(path: Path, dtype: np.dtype[Any] | None, note: Callable[[str], None]) -> NDArray[Any]:
    """A writable, row-major array in the host's byte order. `dtype` says how to read the bits."""
    try:
        if path.is_char_device():
            raise LaunchError(f"`{path}` is a device, not a file")
        data = path.read_bytes()
    except (OSError, ValueError) as error:
        raise LaunchError(f"cannot read `{path}`: {reason_for(error)}") from None
    if dtype is not None and not is_npy(path):
        if len(data) % dtype.itemsize:
            raise LaunchError(f"`{path}` has {len(data)} bytes, which is not a whole number of {type_name(dtype)}")
        return np.frombuffer(data, dtype).copy()
    array = _parse_npy(data, path)
    if array.dtype.kind == "U":
        raise LaunchError(f"`{path}` holds text, not numbers", hint="convert it with `astype`, then save it again")
    if not array.flags.c_contiguous:
        note(f"`{path}` is in Fortran order; the kernel sees it laid out row by row")
    array = array.astype(array.dtype.newbyteorder("="), order="C")
    if dtype is not None and (array.itemsize != dtype.itemsize):
        raise LaunchError(f"`{path}` holds {type_name(array.dtype)}, whose bits cannot be read as {type_name(dtype)}")
    return array if dtype is None else array.view(dtype)


def write_array(path: Path, array: NDArray[Any]) -> None:
    contents = io.BytesIO()
    if not is_npy(path):
        contents.write(array.tobytes())
    elif is_floating(array.dtype) and not issubclass(array.dtype.type, np.floating):
        np.save(contents, array.view(f"V{array.itemsize}"))  # The format has no name for bf16 or fp8.
    else:
        np.save(contents, array)
    replace_file(path, contents.getbuffer())


def _parse_npy(data: bytes, path: Path) -> NDArray[Any]:
    if not data.startswith(np.lib.format.MAGIC_PREFIX):
        if data.startswith(b"\x80"):
            raise LaunchError(f"`{path}` is a pickle, and loading one could run code", hint="save it with `np.save`")
        raise LaunchError(f"`{path}` is not in NumPy's .npy format", hint="raw bytes are TYPE:FILE, under another name")
    try:
        return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except (ValueError, TypeError, SyntaxError, OverflowError, MemoryError, tokenize.TokenError) as error:
        if "allow_pickle" in str(error):
            message = f"`{path}` holds pickled Python objects, and loading them could run code"
            raise LaunchError(message, hint="save an array of numbers") from None
        raise LaunchError(f"`{path}` is damaged: {error}") from None
