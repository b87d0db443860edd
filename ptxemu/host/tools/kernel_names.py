"""Kernels and functions by the names that their authors gave them."""

import functools

from ptxemu.launch.cuda.names import Signature, matching


@functools.cache
def signature_of(symbol: str) -> Signature:
    return Signature.of(symbol)


def plain_name(symbol: str) -> str:
    signature = signature_of(symbol)
    return signature.path + signature.arguments


@functools.cache
def is_named(symbol: str, name: str) -> bool:
    """The name may leave out namespaces and a template's arguments, or be the symbol."""
    return name == symbol or bool(matching(name, [signature_of(symbol)]))
