"""Writes an x86-64 shared library around finished machine code.

The file is an image of memory: the loader's tables, the code, and on the next page the data. The data starts with the
address of each import, which the loader fills in, so the code needs no other relocation.
"""

import itertools
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

PAGE = 4096

_FILE_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SEGMENT = struct.Struct("<IIQQQQQQ")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_RELOCATION = struct.Struct("<QIIq")
_VERSION = struct.Struct("<HHHHIIIII")

_PT_LOAD, _PT_DYNAMIC, _PT_GNU_EH_FRAME, _PT_GNU_STACK = 1, 2, 0x6474E550, 0x6474E551
_EXECUTE, _WRITE, _READ = 1, 2, 4
_DT_NEEDED, _DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_RELA, _DT_RELASZ, _DT_RELAENT = 1, 4, 5, 6, 7, 8, 9
_DT_STRSZ, _DT_SYMENT, _DT_INIT, _DT_SONAME, _DT_RUNPATH = 10, 11, 12, 14, 29
_DT_VERSYM, _DT_VERDEF, _DT_VERDEFNUM = 0x6FFFFFF0, 0x6FFFFFFC, 0x6FFFFFFD
_GLOBAL_SYMBOL, _GLOBAL_FUNCTION, _R_X86_64_GLOB_DAT = 0x10, 0x12, 6


class _Kind(NamedTuple):
    """A section's header, without its place. The loader reads no sections, but a linker does."""

    type: int
    flags: int = 2
    link: str = ""
    info: int = 0
    entry_bytes: int = 0


_SECTIONS = {
    ".hash": _Kind(5, link=".dynsym", entry_bytes=4),
    ".dynsym": _Kind(11, link=".dynstr", info=1, entry_bytes=_SYMBOL.size),
    ".dynstr": _Kind(3),
    ".gnu.version": _Kind(0x6FFFFFFF, link=".dynsym", entry_bytes=2),
    ".gnu.version_d": _Kind(0x6FFFFFFD, link=".dynstr", info=2),
    ".rela.dyn": _Kind(4, link=".dynsym", entry_bytes=_RELOCATION.size),
    ".text": _Kind(1, flags=6),
    ".data": _Kind(1, flags=3),
    ".dynamic": _Kind(6, flags=3, link=".dynstr", entry_bytes=16),
}
_INDEX = {name: index for index, name in enumerate(["", *_SECTIONS])}
_MOST_SEGMENTS = 5


@dataclass
class SharedObject:
    """`exports`, `on_load` and `unwinding` are offsets into `code`."""

    soname: str
    code: bytes
    exports: Mapping[str, int]
    imports: Sequence[str]
    needs: Sequence[str]
    has_symbol_versions: bool = False
    """If so, each export has the soname as its version, as NVIDIA's have."""
    on_load: int | None = None
    unwinding: int | None = None
    _strings: dict[str, int] = field(default_factory=dict)

    def image(self) -> bytes:
        names = ["", self.soname, "$ORIGIN", *self.needs, *self.imports, *self.exports, *_SECTIONS]
        strings = [name.encode(errors="surrogateescape") + b"\0" for name in names]
        self._strings = dict(zip(names, itertools.accumulate(map(len, strings), initial=0), strict=False))

        # No table's size depends on an address, so a first draft says where each will lie.
        places = _lay_out(self._contents(dict.fromkeys(_SECTIONS, 0), b"".join(strings)))
        contents = self._contents(places, b"".join(strings))
        image = bytearray()
        for name, content in contents.items():
            image += bytes(places[name] - len(image)) + content

        end, segments = len(image), self._segments(places, len(image))
        image += bytes(_SECTION.size)
        for name, (type, flags, link, info, entry_bytes) in _SECTIONS.items():
            place = places[name], places[name], len(contents[name])
            image += _SECTION.pack(self._strings[name], type, flags, *place, _INDEX[link], info, 8, entry_bytes)
        kind = b"\x7fELF\2\1\1", 3, 62, 1  # 64 bits, little-endian, shared, x86-64
        tables = _SEGMENT.size, len(segments), _SECTION.size, len(_INDEX), _INDEX[".dynstr"]
        header = _FILE_HEADER.pack(*kind, 0, _FILE_HEADER.size, end, 0, _FILE_HEADER.size, *tables) + b"".join(segments)
        return header + image[len(header) :]

    def _contents(self, places: Mapping[str, int], strings: bytes) -> dict[str, bytes]:
        symbols = [bytes(_SYMBOL.size)]
        symbols += [_SYMBOL.pack(self._strings[name], _GLOBAL_SYMBOL, 0, 0, 0, 0) for name in self.imports]
        for name, offset in self.exports.items():
            address = places[".text"] + offset
            symbols.append(_SYMBOL.pack(self._strings[name], _GLOBAL_FUNCTION, 0, _INDEX[".text"], address, 0))
        versions = [0] + [1] * len(self.imports) + [2 if self.has_symbol_versions else 1] * len(self.exports)
        name_hash, name_at = _hash(self.soname), self._strings[self.soname]
        relocations = (
            _RELOCATION.pack(places[".data"] + 8 * index, _R_X86_64_GLOB_DAT, index + 1, 0)
            for index in range(len(self.imports))
        )
        return {
            ".hash": _hash_table([*self.imports, *self.exports]),
            ".dynsym": b"".join(symbols),
            ".dynstr": strings,
            ".gnu.version": struct.pack(f"<{len(versions)}H", *versions),
            ".gnu.version_d": _VERSION.pack(1, 1, 1, 1, name_hash, 20, _VERSION.size, name_at, 0)
            + _VERSION.pack(1, 0, 2, 1, name_hash, 20, 0, name_at, 0),
            ".rela.dyn": b"".join(relocations),
            ".text": self.code,
            ".data": bytes(PAGE // 2),
            ".dynamic": self._dynamic(places, len(strings)),
        }

    def _dynamic(self, places: Mapping[str, int], string_bytes: int) -> bytes:
        entries = [(_DT_NEEDED, self._strings[name]) for name in self.needs]
        entries += {
            _DT_SONAME: self._strings[self.soname],
            _DT_RUNPATH: self._strings["$ORIGIN"],
            _DT_HASH: places[".hash"],
            _DT_SYMTAB: places[".dynsym"],
            _DT_SYMENT: _SYMBOL.size,
            _DT_STRTAB: places[".dynstr"],
            _DT_STRSZ: string_bytes,
            _DT_VERSYM: places[".gnu.version"],
            _DT_VERDEF: places[".gnu.version_d"],
            _DT_VERDEFNUM: 2,
            _DT_RELA: places[".rela.dyn"],
            _DT_RELASZ: _RELOCATION.size * len(self.imports),
            _DT_RELAENT: _RELOCATION.size,
        }.items()
        if self.on_load is not None:
            entries.append((_DT_INIT, places[".text"] + self.on_load))
        return b"".join(struct.pack("<QQ", *entry) for entry in [*entries, (0, 0)])

    def _segments(self, places: Mapping[str, int], end: int) -> list[bytes]:
        def segment(type: int, flags: int, start: int, stop: int) -> bytes:
            alignment = PAGE if type == _PT_LOAD else 8
            return _SEGMENT.pack(type, flags, start, start, start, stop - start, stop - start, alignment)

        segments = [
            segment(_PT_LOAD, _READ | _EXECUTE, 0, places[".data"]),
            segment(_PT_LOAD, _READ | _WRITE, places[".data"], end),
            segment(_PT_DYNAMIC, _READ | _WRITE, places[".dynamic"], end),
            segment(_PT_GNU_STACK, _READ | _WRITE, 0, 0),
        ]
        if self.unwinding is not None:
            start = places[".text"] + self.unwinding
            segments.append(segment(_PT_GNU_EH_FRAME, _READ, start, start + 8))
        return segments


def _lay_out(contents: Mapping[str, bytes]) -> dict[str, int]:
    places, end = {}, _FILE_HEADER.size + _MOST_SEGMENTS * _SEGMENT.size
    for name, content in contents.items():
        places[name] = end + -end % (PAGE if name in (".text", ".data") else 8)
        end = places[name] + len(content)
    return places


def _hash_table(names: Sequence[str]) -> bytes:
    """Each bucket has its first symbol, and each symbol the next in its bucket."""
    buckets, chains = [0] * len(names), [0]
    for index, name in enumerate(names, 1):
        bucket = _hash(name) % len(buckets)
        chains.append(buckets[bucket])
        buckets[bucket] = index
    words = [len(buckets), len(chains), *buckets, *chains]
    return struct.pack(f"<{len(words)}I", *words)


def _hash(name: str) -> int:
    value = 0
    for byte in name.encode():
        value = (value << 4) + byte
        value = (value ^ ((value >> 24) & 0xF0)) & 0x0FFF_FFFF
    return value
