"""A matrix with a label in each cell, as text and as a drawing."""

import itertools
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from xml.etree import ElementTree

_TEXT_WIDTH = 120

# The drawing, in pixels.
_UNIT, _MARGIN, _LINE, _AXIS, _CHARACTER, _PAGE_WIDTH = 30, 24, 18, 44, 7.3, 1500
_COLORS = "#bcd8f5", "#c4ebc0", "#fdf0b0", "#f9c9c0", "#dccdf3", "#b9ebe6", "#fcd9ae", "#e2e2e2"


class Cell(NamedTuple):
    """`parts` are joined by colons in text, and stacked in a drawing. Cells with equal `color` mod 8 look alike."""

    parts: tuple[str, ...]
    color: int


class Chart(NamedTuple):
    """A cell stands for `span` rows and columns of the matrix. `axes` says what those count."""

    title: str
    notes: list[str]
    axes: tuple[str, str]
    span: tuple[int, int]
    cells: list[list[Cell]]

    def headings(self, axis: int) -> list[str]:
        count, span = len(self.cells[0] if axis else self.cells), self.span[axis]
        return [f"{at}-{at + span - 1}" if span > 1 else str(at) for at in range(0, count * span, span)]


def as_text(heading: Sequence[str], charts: Sequence[Chart]) -> str:
    return "\n\n".join(["\n".join(heading), *(paragraph for chart in charts for paragraph in _paragraphs(chart))])


def _paragraphs(chart: Chart) -> Iterator[str]:
    """A table that is too wide continues below."""
    yield "\n".join(line for note in (chart.title, *chart.notes) for line in textwrap.wrap(note, _TEXT_WIDTH))
    margin = [" \\ ".join(chart.axes), *chart.headings(0)]
    rows = [chart.headings(1), *([":".join(cell.parts) for cell in row] for row in chart.cells)]
    indent, width = max(map(len, margin)), max(len(text) for row in rows for text in row) + 2
    fitting = 1 << (((_TEXT_WIDTH - indent) // width).bit_length() - 1)
    for start in range(0, len(rows[0]), fitting):
        band = ("".join(text.rjust(width) for text in row[start : start + fitting]) for row in rows)
        yield "\n".join(label.rjust(indent) + line for label, line in zip(margin, band, strict=True))


def as_svg(heading: Sequence[str], charts: Sequence[Chart]) -> bytes:
    """The charts stand side by side, as many as fit."""
    page = ElementTree.Element("svg", {"xmlns": "http://www.w3.org/2000/svg", "font-family": "monospace"})
    _add(page, "title").text = heading[0]
    _add(page, "rect", width="100%", height="100%", fill="white")
    right, top = _write(page, heading, _MARGIN, _MARGIN)
    left, bottom = _MARGIN, top
    for chart in charts:
        group = _add(page, "g")
        width, height = _draw(group, chart)
        if left > _MARGIN and left + width > _PAGE_WIDTH:
            left, top = _MARGIN, bottom
        group.set("transform", f"translate({left} {top + _MARGIN})")
        right, bottom = max(right, left + width), max(bottom, top + _MARGIN + height)
        left += width + 2 * _MARGIN
    width, height = right + _MARGIN, bottom + _MARGIN
    page.attrib |= {"width": str(width), "height": str(height), "viewBox": f"0 0 {width} {height}"}
    return bytes(ElementTree.tostring(page, encoding="utf-8")) + b"\n"


def as_html(heading: Sequence[str], charts: Sequence[Chart]) -> str:
    from ptxemu.base.markup import inline

    return inline("charts.html", heading=heading, charts=charts, colors=_COLORS)


def _draw(group: ElementTree.Element, chart: Chart) -> tuple[int, int]:
    """Returns its width and height. A cell that spans several elements is drawn longer that way."""
    parts = [part for row in chart.cells for cell in row for part in cell.parts]
    height, width = (_UNIT * min(span, 2) for span in chart.span)
    width = max(width, _width_of(max([*parts, *chart.headings(1)], key=len)) + 6)
    height = max(height, 12 * len(chart.cells[0][0].parts) + 6)
    right = _AXIS + width * len(chart.cells[0])

    columns = max(int(right / _CHARACTER), len(chart.title))
    notes = [*chart.notes, "Down: {}. Across: {}.".format(*chart.axes)]
    text_right, top = _write(group, [chart.title, *textwrap.wrap(" ".join(notes), columns)], 0, 0)
    top += _LINE + 6
    labels = _add(group, "g", font_size=10, fill="#555")
    for index, text in enumerate(chart.headings(0)):
        _add(labels, "text", x=_AXIS - 5, y=top + (index + 0.5) * height + 4, text_anchor="end").text = text
    for index, text in enumerate(chart.headings(1)):
        _add(labels, "text", x=_AXIS + (index + 0.5) * width, y=top - 6, text_anchor="middle").text = text

    boxes, texts = _add(group, "g", stroke="white"), _add(group, "g", font_size=11, text_anchor="middle")
    for row, column in itertools.product(range(len(chart.cells)), range(len(chart.cells[0]))):
        cell, x, y = chart.cells[row][column], _AXIS + column * width, top + row * height
        _add(boxes, "rect", x=x, y=y, width=width, height=height, fill=_COLORS[cell.color % len(_COLORS)])
        for line, part in enumerate(cell.parts):
            baseline = y + height / 2 + 12 * line - 6 * len(cell.parts) + 10
            _add(texts, "text", x=x + width / 2, y=baseline).text = part
    return max(right, text_right), top + height * len(chart.cells)


def _write(parent: ElementTree.Element, lines: Sequence[str], left: int, top: int) -> tuple[int, int]:
    """The first line is bold. Returns the right and bottom edges."""
    group = _add(parent, "g", font_size=12)
    for index, line in enumerate(lines):
        weight = "normal" if index else "bold"
        baseline = top + 12 + index * _LINE
        _add(group, "text", x=left, y=baseline, font_weight=weight, style="white-space: pre").text = line
    return left + _width_of(max(lines, key=len)), top + len(lines) * _LINE


def _width_of(text: str) -> int:
    return round(len(text) * _CHARACTER)


def _add(parent: ElementTree.Element, tag: str, **attributes: object) -> ElementTree.Element:
    return ElementTree.SubElement(parent, tag, {key.replace("_", "-"): str(each) for key, each in attributes.items()})
