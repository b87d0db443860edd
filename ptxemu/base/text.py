"""Bytes to text, however a file was saved."""

import codecs
import math
from collections.abc import Sequence
from typing import NamedTuple

import charset_normalizer

# Latin-1 takes any bytes, so there is always a reading. `utf_16` and `utf_32` need a byte-order mark.
ENCODINGS = "ascii", "utf_8", "utf_16", "utf_32", "cp1252", "latin_1"
UNMARKED_UTF_16 = "utf_16_le", "utf_16_be"

# Before text that is not UTF-8 after all, UTF-8's mark reads as three letters.
_MARKS = "\ufeff", codecs.BOM_UTF8.decode("latin-1")


class Decoded(NamedTuple):
    """`text` has no byte-order mark. `encoding` is one of those that were offered."""

    text: str
    encoding: str


def decode(data: bytes, encodings: Sequence[str] = ENCODINGS) -> Decoded:
    # Code and tables are not prose, so no reading is too messy, and no language counts in its favour.
    readings = charset_normalizer.from_bytes(
        data, cp_isolation=[*encodings], threshold=math.inf, language_threshold=math.inf, preemptive_behaviour=False
    )
    # They are mostly ASCII, which a reading of the wrong width or byte order turns into ideographs or pads with NULs.
    best = max(readings, key=lambda reading: _plainness(str(reading)))
    return Decoded(str(best).removeprefix(_MARKS[0]).removeprefix(_MARKS[1]), best.encoding)


def _plainness(text: str) -> int:
    return len(text.encode("ascii", "ignore")) - 2 * text.count("\0")
