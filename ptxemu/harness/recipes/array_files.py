"""Arrays in files: NumPy's formats, tables of text, or raw bytes."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptxemu.base.errors import LaunchError
from ptxemu.base.files import reason_for, replace_file
from ptxemu.harness.recipes import formats, numpy_files
from ptxemu.harness.recipes.elements import type_name
from ptxemu.isa.dtypes import is_floating

NUMPY_SUFFIXES = ".npy", ".npz"
DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": " "}


class ArrayFile(NamedTuple):
    """`reading` is "raw" or "text" if the user has said what the file is. `member` is an array of an .npz."""

    path: Path
    reading: str | None = None
    member: str | None = None


def read_array(file: ArrayFile, dtype: np.dtype[Any] | None, note: Callable[[str], None]) -> NDArray[Any]:
    """A writable, row-major array in the host's byte order. The file's contents count for more than its name."""
    path, data = file.path, _contents(file.path)
    if file.reading != "raw":
        if numpy_files.is_npy(data) and not file.member:
            return _as_type(numpy_files.parse_npy(data, path), path, dtype, note)
        if numpy_files.is_npz(data):
            return _as_type(numpy_files.parse_npz(data, path, file.member), path, dtype, note)
    if not file.reading:
        _refuse_other_formats(data, path, dtype)
    assert dtype is not None
    if file.reading == "text" or (not file.reading and path.suffix.lower() in DELIMITERS):
        from ptxemu.harness.recipes.text_tables import read_table

        return read_table(data, path, dtype, note)
    if not file.reading and formats.looks_like_text(data):
        hint = f"write `{type_name(dtype)}:text:FILE` for its numbers, or `{type_name(dtype)}:raw:FILE` for its bytes"
        raise LaunchError(f"`{path}` looks like text, not raw data", hint=hint)
    if len(data) % dtype.itemsize:
        raise LaunchError(f"`{path}` has {len(data)} bytes, which is not a whole number of {type_name(dtype)}")
    return np.frombuffer(data, dtype).copy()


def check_savable(path: Path, array: NDArray[Any]) -> None:
    if path.suffix.lower() in DELIMITERS and array.dtype.kind not in "biuf" and not is_floating(array.dtype):
        raise LaunchError(f"cannot write `{path}`: text cannot hold {array.dtype}", hint="save it as .npy")


def write_array(path: Path, array: NDArray[Any]) -> None:
    """In the format that the name's ending stands for."""
    contents, suffix = io.BytesIO(), path.suffix.lower()
    if suffix in DELIMITERS:
        from ptxemu.harness.recipes.text_tables import table_text

        contents.write(table_text(array, DELIMITERS[suffix]).encode())
    elif suffix in NUMPY_SUFFIXES:
        if is_floating(array.dtype) and not issubclass(array.dtype.type, np.floating):
            array = array.view(f"V{array.itemsize}")  # The format has no name for bf16 or fp8.
        (np.save if suffix == ".npy" else np.savez)(contents, array)
    else:
        contents.write(array.tobytes())
    replace_file(path, contents.getbuffer())


def _contents(path: Path) -> bytes:
    try:
        if path.is_char_device():
            raise LaunchError(f"`{path}` is a device, not a file")
        return path.read_bytes()
    except (OSError, ValueError) as error:
        raise LaunchError(f"cannot read `{path}`: {reason_for(error)}") from None


def _refuse_other_formats(data: bytes, path: Path, dtype: np.dtype[Any] | None) -> None:
    as_bytes = f"for its bytes as they are, write `{'TYPE' if dtype is None else type_name(dtype)}:raw:FILE`"
    if format := formats.format_of(data, path):
        why = "and loading one could run code" if format == formats.PICKLE else "not an array"
        raise LaunchError(f"`{path}` is {format}, {why}", hint=f"save its numbers with `np.save`; {as_bytes}")
    if (suffix := path.suffix.lower()) in NUMPY_SUFFIXES or dtype is None:
        raise LaunchError(f"`{path}` is not in NumPy's {suffix} format", hint=as_bytes)


def _as_type(array: NDArray[Any], path: Path, dtype: np.dtype[Any] | None, note: Callable[[str], None]) -> NDArray[Any]:
    """`dtype` says how to read the bits."""
    if array.dtype.kind == "U":
        raise LaunchError(f"`{path}` holds text, not numbers", hint="convert it with `astype`, then save it again")
    if not array.flags.c_contiguous:
        note(f"`{path}` is in Fortran order; the kernel sees it laid out row by row")
    array = array.astype(array.dtype.newbyteorder("="), order="C")
    if dtype == np.uint8 and array.itemsize > 1:
        return array.reshape(-1).view(dtype)
    if dtype is not None and (array.itemsize != dtype.itemsize):
        raise LaunchError(f"`{path}` holds {type_name(array.dtype)}, whose bits cannot be read as {type_name(dtype)}")
    return array if dtype is None else array.view(dtype)
