"""Kernels, functions and variables by the names that their authors gave them."""

import functools
import os
import re
import sys
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

# Compilers put private names into a namespace of their own making. The linker adds `.2` to tell namesakes apart.
_MADE_UP_NAMESPACE = re.compile(r"\(anonymous namespace\)::|\b_INTERNAL_\w+::")
_MANGLED = re.compile(r"(?:__nv_static_\w{1,300}?_)?(_Z[\w$]+)(\.\d+)?", re.ASCII)
_REFERENCE = re.compile(r"[ST][0-9A-Z]{0,4}_")
_PACKS = re.compile(r"(Dp|sp).*(Dp|sp)")
_LONGEST_TAME, _MOST_TAME_REFERENCES, _LONGEST_NAME = 4000, 24, 1 << 20
_SECONDS_TO_DEMANGLE = 5
_DEMANGLER = f"""
import sys
if sys.platform == "linux":
    import resource
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 26, 1 << 26))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
sys.path.append(sys.argv[1])
import pycxxfilt
sys.stdout.write(pycxxfilt.demangle(input())[: {_LONGEST_NAME} + 1])
"""


class Signature(NamedTuple):
    """`void ns::scale<float>(float*)` has the path `ns::scale`, the arguments `<float>` and the types `(float*)`."""

    symbol: str
    path: str
    arguments: str
    types: str

    def __str__(self) -> str:
        return self.path + self.arguments + self.types


def matching(name: str, signatures: Iterable[Signature]) -> list[Signature]:
    """A name may leave out its namespaces, its template's arguments and its parameters' types."""
    rest, types = _split_group(name.strip(), "()")
    path, arguments = _split_group(rest, "<>")
    found = [
        each
        for each in signatures
        if f"::{each.path}".endswith(f"::{path.removeprefix('::')}")
        and _words(arguments) in ([], _words(each.arguments))
        and _words(types) in ([], _words(each.types))
    ]
    return [each for each in found if each.path == path.removeprefix("::")] or found


@functools.lru_cache(4096)
def signature_of(symbol: str) -> Signature:
    rest, types = _split_group(re.sub(r"(?<=\))( const| volatile| &+)+$", "", _demangled(symbol)), "()")
    rest, arguments = _split_group(rest, "<>")
    return Signature(symbol, _without_result(rest), arguments, types)


def plain_name(symbol: str) -> str:
    """Of a function: `ns::scale<float>`. What is not mangled stays as it is."""
    signature = signature_of(symbol)
    return signature.path + signature.arguments


def variable_name(symbol: str) -> str:
    """One that is declared in a function goes without that function's name."""
    name = _demangled(symbol)
    return name.rpartition("::")[2] if symbol.startswith("_ZZ") else name


@functools.lru_cache(4096)
def is_named(symbol: str, name: str) -> bool:
    """The name may leave out namespaces and a template's arguments, or be the symbol."""
    return name == symbol or bool(matching(name, [signature_of(symbol)]))


def kernel_names(symbols: Iterable[str]) -> dict[str, str]:
    """What to call each kernel of a module. Only an overloaded one's name includes its types."""
    signatures = [signature_of(symbol) for symbol in symbols]
    uses = Counter(name for each in signatures for name in {each.path + each.arguments, str(each)})
    spellings = {each.symbol: (each.path + each.arguments, str(each)) for each in signatures}
    return {symbol: next((name for name in names if uses[name] == 1), symbol) for symbol, names in spellings.items()}


def listed_types(group: str) -> tuple[str, ...]:
    """Each of `(float*, Pair<int, 2>)`."""
    types, depth, start = [], 0, 1
    for index, character in enumerate(group):
        depth += (character in "(<[{") - (character in ")>]}")
        if depth == 0 or (depth, character) == (1, ","):
            types.append(group[start:index].strip())
            start = index + 1
    return tuple(filter(None, types))


def _demangled(symbol: str) -> str:
    if not (mangled := _MANGLED.fullmatch(symbol)):
        return symbol
    name = mangled[1]
    is_tame = len(name) <= _LONGEST_TAME and len(_REFERENCE.findall(name)) <= _MOST_TAME_REFERENCES
    text = _demangled_here(name) if is_tame and not _PACKS.search(name) else _demangled_apart(name)
    return _MADE_UP_NAMESPACE.sub("", text) if text else symbol


def _demangled_here(symbol: str) -> str | None:
    import pycxxfilt

    try:
        text: str | None = pycxxfilt.demangle(symbol)
    except ValueError:
        return None
    return text if text and len(text) <= _LONGEST_NAME else None


@functools.lru_cache(4096)
def _demangled_apart(symbol: str) -> str | None:
    """In a process that may die. Each reference can double a name, so 400 bytes can ask for all the memory there is."""
    import subprocess

    import pycxxfilt

    command = [sys.executable, "-I", "-S", "-c", _DEMANGLER, os.path.dirname(pycxxfilt.__path__[0])]
    try:
        done = subprocess.run(command, input=symbol, capture_output=True, text=True, timeout=_SECONDS_TO_DEMANGLE)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout if done.returncode == 0 and len(done.stdout) <= _LONGEST_NAME else None


def _without_result(heading: str) -> str:
    """An instance of a template has its result's type before its name, up to the last space outside any brackets."""
    depth = start = 0
    for index, character in enumerate(heading.partition("operator")[0]):
        depth += (character in "<(") - (character in ">)")
        if (depth, character) == (0, " ") and not heading[:index].endswith(")"):
            start = index + 1
    return heading[start:]


def _split_group(text: str, brackets: str) -> tuple[str, str]:
    """The text before the bracketed group that ends it, and that group."""
    depth = 0
    for index in reversed(range(len(text))) if text.endswith(brackets[1]) else ():
        depth += (text[index] == brackets[1]) - (text[index] == brackets[0])
        if depth == 0:
            return text[:index].rstrip(), text[index:]
    return text, ""


def _words(text: str) -> list[str]:
    """So that spaces do not count, and `const float` is the demangler's `float const`."""
    return re.findall(r"\w+|\S", re.sub(r"(?<=[(<,])\s*const\s+([\w: ]+)", r"\1 const", text))
