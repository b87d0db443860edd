"""The `.section` blocks of a PTX file as bytes, and the DWARF that they hold."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ptxemu.base.forks import lazy
from ptxemu.base.source import Source

_SECTION = re.compile(r"\.section\s+\.(\w+)\s*\{((?:[^{}/]++|//.*+|/\*(?s:.*?)\*/)*+)\}")
_COMMENT = re.compile(r"//.*|/\*(?s:.*?)\*/")
_ITEM = re.compile(r"(?<![\w$%])([\w$%]++)\s*+:|\.b(8|16|32|64)\s++((?:[-+,]\s*+|[\w$%.]++\s*+(?=[-+,]))*+[\w$%.]++)")
_TERM = re.compile(r"([-+]?)\s*([\w$%.]+)")
_SYMBOL_SHIFT = 32
_ABSENT_SECTIONS = "aranges frame str_offsets line pubtypes pubnames addr line_str loclists rnglists sup types"


class InlinedCall(NamedTuple):
    """The code between two labels is that of `function`, called at `line` of the `.file` with the number `file`."""

    start: str
    stop: str
    function: str | None
    file: int
    line: int


class DebugSections:
    """Nothing is read until it is asked for. A symbol from outside the sections gets an address that is made up."""

    def __init__(self, text: str) -> None:
        self._texts: dict[str, str] = {}
        for name, body in _SECTION.findall(text):
            self._texts[name] = f"{self._texts.get(name, '')}\n{_COMMENT.sub(' ', body)}"
        self._symbols: dict[str, int] = {}

    @lazy
    def info(self) -> Any:
        """The `DWARFInfo` of pyelftools, or None."""
        if not {"debug_info", "debug_abbrev"} <= self._texts.keys():
            return None
        from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DwarfConfig, DWARFInfo

        sections: dict[str, Any] = {f"debug_{name}_sec": None for name in _ABSENT_SECTIONS.split()}
        for name in "debug_info", "debug_abbrev", "debug_str", "debug_loc", "debug_ranges":
            data = self._contents(name)
            sections[f"{name}_sec"] = DebugSectionDescriptor(io.BytesIO(data), f".{name}", 0, len(data), 0)
        config = DwarfConfig(little_endian=True, machine_arch="x64", default_address_size=8)
        return DWARFInfo(config, eh_frame_sec=None, gnu_debugaltlink_sec=None, **sections)

    def symbol_at(self, address: int) -> tuple[str, int] | None:
        """The label or variable that an address of `info` stands for, and the offset from it."""
        number, offset = divmod(address, 1 << _SYMBOL_SHIFT)
        return (self._symbol_names[number - 1], offset) if 0 < number <= len(self._symbol_names) else None

    def string(self, label: str) -> str | None:
        """What a label of `.debug_str` marks. `label` may have an offset, as in `.debug_str+16`."""
        name, _, offset = label.partition("+")
        start = self._offsets.get(name)
        if start is None:
            return None
        start += int(offset or 0)
        return self._strings[start : max(self._strings.find(b"\0", start), start)].decode(errors="replace")

    @lazy
    def inlined_calls(self) -> list[InlinedCall]:
        """Each comes before those inside it. Damaged DWARF must not keep a fault from being told, so it gives none."""
        try:
            units = self.info.iter_CUs() if self.info else ()
            entries = (each for unit in units for each in unit.iter_DIEs() if each.tag == "DW_TAG_inlined_subroutine")
            return [call for entry in entries for call in self._calls_of(entry)]
        except Exception:
            return []

    def _calls_of(self, entry: Any) -> Iterator[InlinedCall]:
        values = {name.removeprefix("DW_AT_"): each.value for name, each in entry.attributes.items()}
        names = entry.get_DIE_from_attribute("DW_AT_abstract_origin").attributes
        name = names.get("DW_AT_MIPS_linkage_name") or names.get("DW_AT_name")
        start, stop = self.symbol_at(values.get("low_pc", 0)), self.symbol_at(values.get("high_pc", 0))
        if start and stop:
            function = name.value.decode(errors="replace") if name else None
            yield InlinedCall(start[0], stop[0], function, values["call_file"], values["call_line"])

    @lazy
    def _strings(self) -> bytes:
        return self._contents("debug_str")

    @lazy
    def _symbol_names(self) -> list[str]:
        return list(self._symbols) if self.info else []

    @lazy
    def _offsets(self) -> dict[str, int]:
        """Of each label within its section. A section's own name stands for its start."""
        offsets = {f".{name}": 0 for name in self._texts}
        for text in self._texts.values():
            offset = 0
            for label, bits, values in _ITEM.findall(text) if ":" in text else ():
                if label:
                    offsets[label] = offset
                else:
                    offset += int(bits) // 8 * (values.count(",") + 1)
        return offsets

    def _contents(self, section: str) -> bytes:
        data = bytearray()
        for _, bits, values in _ITEM.findall(self._texts.get(section, "")):
            for value in values.split(",") if bits else ():
                data += (self._value(value) % (1 << int(bits))).to_bytes(int(bits) // 8, "little")
        return bytes(data)

    def _value(self, expression: str) -> int:
        return sum(-self._term(word) if sign == "-" else self._term(word) for sign, word in _TERM.findall(expression))

    def _term(self, word: str) -> int:
        if re.fullmatch(r"0[xX][0-9a-fA-F]{1,16}|\d{1,20}", word, re.ASCII):
            return int(word, 16 if "x" in word.lower() else 10)
        if word in self._offsets:
            return self._offsets[word]
        return self._symbols.setdefault(word, len(self._symbols) + 1) << _SYMBOL_SHIFT


def debug_sections(source: Source) -> DebugSections:
    return source.derived(_read)


def _read(source: Source) -> DebugSections:
    return DebugSections(source.text)
