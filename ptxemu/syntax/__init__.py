"""From the bytes of a PTX file to statements with positions."""

from ptxemu.syntax.decoding import decode_source, read_source
from ptxemu.syntax.parser import parse

__all__ = ["decode_source", "parse", "read_source"]
