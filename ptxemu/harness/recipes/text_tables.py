"""Numbers in text: a table with commas, semicolons, tabs or spaces between its cells."""

import decimal
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptxemu.base.errors import LaunchError
from ptxemu.base.text import UNDECODABLE, decode
from ptxemu.harness.comparison.closeness import rounded_to
from ptxemu.harness.recipes.elements import converted, parse_number, type_name
from ptxemu.isa.dtypes import is_floating

_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,]\d{3})+")
# What begins as a number, or stands for a missing one.
_NO_NAME = re.compile(r"\W*\d|[-+\u2212]?(inf|infinity|nan)$|#|(n/?a|null|none|true|false|[-?])$", re.IGNORECASE)
# `#` begins a comment, but `#N/A` and `#DIV/0!` are a spreadsheet's cells.
_NO_CELLS = re.compile(r"[\s,;]*$|```|\s*#(?!N/A|[A-Z/0]+[!?])")
_LONGEST_SHOWN = 40


class _Line(NamedTuple):
    number: int
    text: str


def read_table(data: bytes, path: Path, dtype: np.dtype[Any], note: Callable[[str], None]) -> NDArray[Any]:
    """One row or one column is a flat array. Titles and headers above the numbers are passed over."""
    text = decode(data).text.rstrip("\0\x1a")
    if "\0" in text:
        hint = f"if it is raw data, write `{type_name(dtype)}:raw:FILE`; if it is text, save it as UTF-8"
        raise LaunchError(f"`{path}` holds NUL bytes, so it is not a table of numbers", hint=hint)
    numbered = enumerate(re.split(r"\r\n?|\n", text), 1)
    lines = [_Line(number, line) for number, line in numbered if not _NO_CELLS.match(line)]
    table = _Table(path, lines, dtype)
    if doubt := table.doubt():
        note(doubt)
    return np.atleast_1d(table.numbers().squeeze())


def table_text(array: NDArray[Any], delimiter: str) -> str:
    """A line for each row of the last axis. Every number reads back as it was."""
    rows = array.reshape(-1, array.shape[-1] if array.ndim > 1 and array.size else 1)
    if not issubclass(rows.dtype.type, np.floating | np.integer):
        rows = rows.astype(np.float32 if is_floating(rows.dtype) else np.uint8)
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


class _Table:
    """`_cells` has a row of strings for each of `_lines`."""

    def __init__(self, path: Path, lines: list[_Line], dtype: np.dtype[Any]) -> None:
        self._path, self._dtype = path, dtype
        self._as_bytes = f"for the file's bytes as they are, write `{type_name(dtype)}:raw:FILE`"
        last = re.sub(r'"[^"]*"', "", lines[-1].text.partition(" #")[0]).strip() if lines else ""
        self._delimiter = next((mark for mark in ";\t," if mark in last), None)
        width = len(self._split(lines[-1])) if lines else 0
        if (first := self._count_headings(lines, width)) == len(lines):
            raise LaunchError(f"`{path}` holds no numbers", hint=self._as_bytes)
        self._header, self._lines = self._split(lines[first - 1]) if first else [], lines[first:]
        self._cells = self._read_rows()
        if self._delimiter and 1 < len(self._header) != width:
            raise self._error(lines[first - 1], f"it names {len(self._header)} columns, but the numbers fill {width}")
        top = self._header or self._cells[0].tolist()
        if len(top) == width > 1 and len(lines) > 1 and not top[0] and all(top[1:]):
            hint = "if it numbers the rows, save the table without it, as with pandas' `index=False`"
            raise self._error(lines[max(first - 1, 0)], "the first column has no name or no value", hint)

    def numbers(self) -> NDArray[Any]:
        comma, floating = self._decimal_mark() == ",", is_floating(self._dtype)
        wide = np.dtype(np.float64) if floating else self._dtype
        if (values := self._all_at_once(wide)) is None:
            values = self._one_by_one(wide, comma)
        if not floating:
            return values
        with np.errstate(all="ignore"):
            rounded = rounded_to(values, self._dtype)
        if len(lost := np.argwhere(~np.isfinite(rounded) & ~np.isnan(values) & (rounded != values))):
            row, column = lost[0]
            raise self._error(self._lines[row], f"{self._cells[row, column]} does not fit in {type_name(self._dtype)}")
        return rounded

    def doubt(self) -> str | None:
        """A second meaning that the table could have. If that is as likely as the first, the table is refused."""
        cells, width = self._cells, self._cells.shape[1]
        if width == 1 and any(parse_number(word) is not None for word in self._header):
            return f"the line `{' '.join(self._header)[:_LONGEST_SHOWN]}` of `{self._path}` is passed over as a title"
        if not is_floating(self._dtype) or len(self._header) == width:
            return None
        if self._delimiter == "," and all(re.fullmatch(r"[-+]?\d+,\d+", line.text.strip()) for line in self._lines):
            both = f"`{self._lines[0].text.strip()}` could be two numbers, or one with a decimal comma"
            way_out = "write decimal points, or name both columns in a header"
            if len(self._header) == 1 or any(re.match(r"0\d", cell) for cell in cells[:, 1]):
                raise self._error(self._lines[0], both, way_out)
            return f"in `{self._path}`, {both}; it is read as two. To be clear, {way_out}"
        counts_columns = len(cells) > 1 and cells[0].tolist() == [*map(str, range(width))]
        if counts_columns and all("." in cell for cell in cells[1:].flat):
            return f"the first row of `{self._path}` is read as data, though it may be the header that pandas writes"
        return None

    def _all_at_once(self, dtype: np.dtype[Any]) -> NDArray[Any] | None:
        """Most tables hold nothing but plain numbers that fit."""
        if dtype.kind == "b" or re.search(r"[^-+.0-9eE]", "".join(self._cells.flat)):
            return None
        try:
            values = self._cells.astype(dtype)
        except (ValueError, OverflowError):
            return None
        return values if np.isfinite(values).all() else None

    def _one_by_one(self, dtype: np.dtype[Any], decimal_comma: bool) -> NDArray[Any]:
        parse, rows = _real if is_floating(dtype) else _whole, []
        for line, cells in zip(self._lines, self._cells.tolist(), strict=True):
            try:
                rows.append([parse(cell, decimal_comma, self._dtype) for cell in cells])
            except LaunchError as error:
                hint = "a byte of it is not UTF-8: save it as that" if UNDECODABLE in error.message else error.hint
                raise self._error(line, error.message, hint or self._as_bytes) from None
        return np.array(rows, dtype)

    def _read(self, lines: list[_Line]) -> NDArray[Any]:
        texts = [line.text.partition(" #")[0].rstrip(f"{self._delimiter or ''} \t") or '""' for line in lines]
        cells = np.loadtxt(texts, object, comments=None, delimiter=self._delimiter, quotechar='"', ndmin=2)
        stripped: NDArray[Any] = np.frompyfunc(str.strip, 1, 1)(cells)
        return stripped

    def _split(self, line: _Line) -> list[str]:
        return list(self._read([line]).flat)

    def _read_rows(self) -> NDArray[Any]:
        if unclosed := [line for line in self._lines if line.text.count('"') % 2]:
            raise self._error(unclosed[0], "a quote is not closed", self._as_bytes)
        try:
            return self._read(self._lines)
        except ValueError:
            first, width = self._lines[0], len(self._split(self._lines[0]))
            odd = next((line for line in self._lines if len(self._split(line)) != width), first)
            problem = f"it has {len(self._split(odd))} cells, but line {first.number} has {width}"
            hint = "if the commas are decimal, write points instead" if self._delimiter != ";" else None
            raise self._error(odd, problem, hint if "," in first.text + odd.text else None) from None

    def _count_headings(self, lines: list[_Line], width: int) -> int:
        """A row with a mistyped or missing number is no heading, or it would be lost without a word."""
        count = 0
        for index, cells in enumerate(map(self._split, lines)):
            if not (is_name := [not _NO_NAME.match(cell) for cell in cells if cell]):
                continue
            if not is_name[0] or (len(cells) == width and not all(is_name)):
                break
            count = index + 1
        return count

    def _decimal_mark(self) -> str:
        """Where commas are decimal, points group thousands, and the other way round. So 1,234 alone tells nothing."""
        mark = "," if any("," in cell for cell in self._cells.flat) else "."
        if mark == "," or self._delimiter == ";":
            marked = [(line, cell) for line, row in zip(self._lines, self._cells, strict=True) for cell in row]
            marked = [(line, cell) for line, cell in marked if mark in cell]
            if marked and all(_GROUPED.fullmatch(cell) for _, cell in marked):
                line, cell = marked[0]
                hint = "save it with commas between cells, decimal points, and no separator of thousands"
                raise self._error(line, f"the `{mark}` of `{cell}` could be decimal, or separate thousands", hint)
        return mark

    def _error(self, line: _Line, problem: str, hint: str | None = None) -> LaunchError:
        return LaunchError(f"line {line.number} of `{self._path}`: {problem}", hint=hint)


def _plain(cell: str, decimal_comma: bool) -> tuple[str, int | float]:
    """The cell as a value would spell it, and its number."""
    if decimal_comma and "." in cell:
        hint = "use one decimal mark throughout, and no separator of thousands"
        raise LaunchError(f"`{cell[:_LONGEST_SHOWN]}` has a point, but the table has numbers with commas", hint=hint)
    text = cell.replace(",", ".").replace("\u2212", "-")
    if (number := parse_number(text)) is None:
        if not cell:
            raise LaunchError("a cell is empty", hint="write a number there, or `nan`")
        raise LaunchError(f"`{cell[:_LONGEST_SHOWN]}` is not a number")
    return text, number


def _real(cell: str, decimal_comma: bool, dtype: np.dtype[Any]) -> float:
    _, number = _plain(cell, decimal_comma)
    return number if abs(number) < 1e308 else float(converted([number], dtype)[0])


def _whole(cell: str, decimal_comma: bool, dtype: np.dtype[Any]) -> int:
    """`np.savetxt` writes integers as 1.0e+00. They must not pass through a float, which has only 53 bits."""
    text, number = _plain(cell, decimal_comma)
    lowest, highest = _range_of(dtype)
    try:
        exact = number if isinstance(number, int) else decimal.Decimal(text)
        if lowest <= exact <= highest and exact == int(exact):
            return int(exact)
    except decimal.InvalidOperation:
        pass
    raise LaunchError(f"{cell[:_LONGEST_SHOWN]} does not fit in {type_name(dtype)}", hint="give a type that holds it")


def _range_of(dtype: np.dtype[Any]) -> tuple[int, int]:
    bits = 1 if dtype.kind == "b" else 8 * dtype.itemsize
    return (-(1 << (bits - 1)), (1 << (bits - 1)) - 1) if dtype.kind == "i" else (0, (1 << bits) - 1)
