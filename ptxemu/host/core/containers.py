"""Looks into the files that compilers wrap code in: ELF, for cubins and the host's objects, and archives of them."""

import itertools
import os
import struct
from collections.abc import Callable, Iterator

from ptxemu.host.status import Status, require

ELF_MAGIC, ARCHIVE_MAGIC = b"\x7fELF", b"!<arch>\n"

_FILE_HEADER = struct.Struct("<18xH12xQQ6xHHHHH")
_SECTION = struct.Struct("<II16xQQ24x")
_MEMBER = struct.Struct("16s32x10s2x")
_DYNAMIC = struct.Struct("<QQ")
_CUDA, _NO_BYTES = 190, 8
_RUN_PATH_TAGS = 15, 29

Reader = Callable[[int, int], bytes]
"""Gives so many bytes from an offset."""


def reader_of(data: bytes) -> Reader:
    def read(offset: int, size: int) -> bytes:
        require(offset + size <= len(data), "the image is cut short", Status.INVALID_IMAGE)
        return data[offset : offset + size]

    return read


def is_cubin(read: Reader) -> bool:
    machine: int = _FILE_HEADER.unpack(read(0, _FILE_HEADER.size))[0]
    return machine == _CUDA


def sections(read: Reader, *prefixes: bytes) -> Iterator[bytes]:
    """The contents of those whose names start so. A program gives no size with a cubin, so only these are read."""
    _, _, table_at, _, _, entry_bytes, count, names_index = _FILE_HEADER.unpack(read(0, _FILE_HEADER.size))
    require(entry_bytes == _SECTION.size and names_index < count, "the ELF file is damaged", Status.INVALID_IMAGE)
    table = list(_SECTION.iter_unpack(read(table_at, count * entry_bytes)))
    names = read(*table[names_index][2:])
    wanted = [(at, size) for name, kind, at, size in table if kind != _NO_BYTES and names.startswith(prefixes, name)]
    is_apart = all(at + size <= following for (at, size), (following, _) in itertools.pairwise(sorted(wanted)))
    require(is_apart, "the sections of the ELF file overlap", Status.INVALID_IMAGE)
    return (read(*each) for each in wanted)


def run_paths(read: Reader) -> Iterator[str]:
    """The folders that a program tells the loader to look in."""
    for strings, entries in zip(sections(read, b".dynstr\0"), sections(read, b".dynamic\0"), strict=False):
        for tag, at in _DYNAMIC.iter_unpack(entries[: len(entries) - len(entries) % _DYNAMIC.size]):
            if tag in _RUN_PATH_TAGS:
                yield from os.fsdecode(strings[at:].partition(b"\0")[0]).split(":")


def members(archive: bytes) -> Iterator[tuple[str, bytes]]:
    """Its objects, each with its name if that is short."""
    read, at = reader_of(archive), len(ARCHIVE_MAGIC)
    while at < len(archive):
        name, size = _MEMBER.unpack(read(at, _MEMBER.size))
        require(size.strip().isdigit(), "the archive is damaged", Status.INVALID_IMAGE)
        content = read(at + _MEMBER.size, int(size))
        if content.startswith(ELF_MAGIC):
            yield name.rstrip(b"/ ").decode(errors="replace"), content
        at += _MEMBER.size + len(content) + len(content) % 2
