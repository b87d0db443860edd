"""Tables as plain text."""

from collections.abc import Sequence


def in_columns(rows: Sequence[Sequence[str]], sides: str) -> str:
    """`sides` has a `<` for each column that is aligned left, and a `>` for each that is aligned right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    template = "  ".join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
    return "\n".join(template.format(*row).rstrip() for row in rows)
