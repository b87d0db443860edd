"""What an executable or a library says of an address in its code: the function and, if built with `-g`, the line."""

from __future__ import annotations

import bisect
import contextlib
import functools
import io
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from elftools.elf.elffile import ELFFile

from ptxemu.base.forks import lazy
from ptxemu.base.places import SourceLine


class _Row(NamedTuple):
    start: int
    stop: int
    file: int
    line: int


class Binary:
    """Addresses are given as offsets into the file."""

    def __init__(self, contents: bytes) -> None:
        self._elf: Any = ELFFile(io.BytesIO(contents))
        self._tables: dict[int, tuple[list[_Row], list[str]]] = {}

    def places_at(self, offset: int) -> Iterator[tuple[str | None, SourceLine | None]]:
        """Its function and line, and if that was inlined, those of each call around it."""
        address, line = self._address(offset), None
        ranges = self._dwarf.get_aranges() if self._dwarf else None
        if ranges and (unit_offset := ranges.cu_offset_at_addr(address)) is not None:
            unit = self._dwarf.get_CU_at(unit_offset)
            rows, files = self._table_of(unit)
            index = bisect.bisect_right(rows, address, key=lambda row: row.start)
            if index and address < (row := rows[index - 1]).stop:
                line = SourceLine(files[row.file], row.line)
            for call in reversed(list(self._inlined_calls(unit, unit.get_top_DIE(), address))):
                yield _symbol_of(call), line
                file, number = (call.attributes[f"DW_AT_call_{each}"].value for each in ("file", "line"))
                line = SourceLine(files[file], number)
        yield self._symbol_at(address), line

    def _symbol_at(self, address: int) -> str | None:
        index = bisect.bisect_right(self._functions, address, key=lambda each: each[0])
        return self._functions[index - 1][2] if index and address < self._functions[index - 1][1] else None

    def _address(self, offset: int) -> int:
        for segment in self._elf.iter_segments("PT_LOAD"):
            if 0 <= offset - segment["p_offset"] < segment["p_filesz"]:
                return int(offset - segment["p_offset"] + segment["p_vaddr"])
        return -1

    @lazy
    def _functions(self) -> list[tuple[int, int, str]]:
        table = self._elf.get_section_by_name(".symtab") or self._elf.get_section_by_name(".dynsym")
        symbols = [each for each in table.iter_symbols() if each["st_info"]["type"] == "STT_FUNC"] if table else []
        return sorted((each["st_value"], each["st_value"] + each["st_size"], each.name) for each in symbols)

    @lazy
    def _dwarf(self) -> Any:
        return self._elf.get_dwarf_info(follow_links=False) if self._elf.get_section_by_name(".debug_line") else None

    def _table_of(self, unit: Any) -> tuple[list[_Row], list[str]]:
        if unit.cu_offset not in self._tables:
            program = self._dwarf.line_program_for_CU(unit)
            states = [entry.state for entry in program.get_entries() if entry.state]
            rows = [
                _Row(state.address, following.address, state.file, state.line)
                for state, following in itertools.pairwise(states)
                if not state.end_sequence and state.address < following.address
            ]
            # Before DWARF 5, folders and files are numbered from 1.
            unlisted = [b""] * (program["version"] < 5)
            folders = unlisted + list(program["include_directory"])
            files = unlisted + [os.path.join(folders[each.dir_index], each.name) for each in program["file_entry"]]
            self._tables[unit.cu_offset] = sorted(rows), [os.fsdecode(each) for each in files]
        return self._tables[unit.cu_offset]

    def _inlined_calls(self, unit: Any, parent: Any, address: int) -> Iterator[Any]:
        """Outermost first."""
        for entry in parent.iter_children():
            if entry.tag == "DW_TAG_namespace" or self._covers(unit, entry.attributes, address):
                if "DW_AT_call_file" in entry.attributes:
                    yield entry
                yield from self._inlined_calls(unit, entry, address)

    def _covers(self, unit: Any, attributes: Any, address: int) -> bool:
        if "DW_AT_high_pc" in attributes:
            low, high = attributes["DW_AT_low_pc"].value, attributes["DW_AT_high_pc"]
            return bool(low <= address < high.value + (0 if high.form == "DW_FORM_addr" else low))
        if "DW_AT_ranges" not in attributes:
            return False
        low = unit.get_top_DIE().attributes.get("DW_AT_low_pc")
        base = low.value if low else 0
        for each in self._dwarf.range_lists().get_range_list_at_offset(attributes["DW_AT_ranges"].value, unit):
            if hasattr(each, "base_address"):
                base = each.base_address
            elif each.begin_offset <= address - (0 if each.is_absolute else base) < each.end_offset:
                return True
        return False


def _symbol_of(entry: Any) -> str | None:
    for name in "DW_AT_linkage_name", "DW_AT_name":
        if name in entry.attributes:
            return os.fsdecode(entry.attributes[name].value)
    links = (each for each in ("DW_AT_abstract_origin", "DW_AT_specification") if each in entry.attributes)
    return next((_symbol_of(entry.get_DIE_from_attribute(each)) for each in links), None)


@functools.lru_cache(maxsize=16)
def binary_at(path: str, inode: int) -> Binary | None:
    """None if the file has since been removed or replaced."""
    with contextlib.suppress(OSError):
        if os.stat(path).st_ino == inode:
            return Binary(Path(path).read_bytes())
    return None
