"""Bytes to text, however a file was saved."""

import json
from typing import NamedTuple

UNDECODABLE = "\ufffd"
"""What stands for the bytes of an older encoding. Nothing that has a meaning is written in those."""


class Decoded(NamedTuple):
    """`text` has no byte-order mark. `encoding` is UTF-8, UTF-16 or UTF-32, as Python names it."""

    text: str
    encoding: str


def decode(data: bytes) -> Decoded:
    # Like JSON, code and tables begin with a byte-order mark or with ASCII.
    encoding = json.detect_encoding(data)
    return Decoded(data.decode(encoding, "replace"), encoding)
