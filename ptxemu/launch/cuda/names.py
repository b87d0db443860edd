"""The C++ names of compiled kernels and of their parameters."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ptxemu.base.source import KernelNames, file_name

_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"(.*?)"', re.MULTILINE)
_ENTRY = re.compile(r"\.entry\s+([\w$]+)\s*\([^{]*\{[^}]*?\.loc\s+(\d+)\s+(\d+)|\.entry\s+([\w$]+)")
_TOKEN = re.compile(r"""//[^\n]*|/\*.*?\*/|("(?:\\.|[^"\\])*"|\w+|::|\.\.\.|\S)""", re.DOTALL)
_NOT_CODE = re.compile(r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'""", re.DOTALL)
_MAIN = re.compile(r"\b(?:int|auto|signed|int32_t)\s+main\s*\(")
_QUALIFIERS = {"const", "volatile", "struct", "class", "enum", "union", "typename", "restrict"}
_QUALIFIERS |= {"__restrict", "__restrict__", "__grid_constant__"}
_TYPES = {"bool", "char", "short", "int", "long", "signed", "unsigned", "float", "double", "void", "auto"}
_OPENING, _CLOSING = {"(", "[", "{", "<"}, {")", "]", "}", ">"}
_LONGEST_HEADING_LINES = 200


class Signature(NamedTuple):
    """`void ns::scale<float>(float*)` has the path `ns::scale`, the arguments `<float>` and the types `(float*)`."""

    symbol: str
    path: str
    arguments: str
    types: str

    @classmethod
    def of(cls, symbol: str) -> "Signature":
        import pycxxfilt

        try:
            text = pycxxfilt.demangle(symbol) if symbol.startswith("_Z") else None
        except ValueError:
            text = None
        rest, types = _split_group((text or symbol).replace("(anonymous namespace)::", "").removesuffix(" const"), "()")
        rest, arguments = _split_group(rest, "<>")
        return cls(symbol, rest.rpartition(" ")[2], arguments, types)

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


def describe_kernels(ptx: str, read: Callable[[str], str]) -> tuple[list[Signature], list[KernelNames]]:
    """`read` gives the text of a file that the PTX names. Only an overloaded kernel's name includes its types."""
    files, kernels = dict(_FILE.findall(ptx)), _ENTRY.findall(ptx)
    signatures = [Signature.of(symbol or unlocated) for symbol, _, _, unlocated in kernels]
    uses, entries = Counter(each.path + each.arguments for each in signatures), []
    for signature, (_, file, line, _) in zip(signatures, kernels, strict=True):
        name = signature.path + signature.arguments
        # A kernel's first `.loc` is its own heading.
        lines = read(file_name(files[file])).split("\n")[max(int(line) - 1, 0) :] if file in files else []
        parameters = parameter_names("\n".join(lines[:_LONGEST_HEADING_LINES]), signature.path.rpartition("::")[2])
        entries.append(KernelNames(signature.symbol, name if uses[name] == 1 else str(signature), parameters))
    return signatures, entries


def has_main(text: str) -> bool:
    return bool(_MAIN.search(_NOT_CODE.sub(" ", text)))


def parameter_names(heading: str, function: str) -> tuple[str, ...]:
    """From a definition that begins the text. Nothing is guessed: a macro, `#if` or a pack means no names at all."""
    heading = re.sub(r"\A[^\n/]*?(?=\b__global__\b)", "", heading)
    tokens = [token for token in _TOKEN.findall(heading) if token]
    tokens = tokens[: tokens.index("{")] if "{" in tokens else []
    if function not in tokens or {"#", "...", ";"} & set(tokens):
        return ()
    declarations: list[list[str]] = []
    depth = 0
    for token in tokens[tokens.index(function) + 1 :]:
        depth -= token in _CLOSING
        if (depth, token) == (0, "(") or (declarations and (depth, token) == (1, ",")):
            declarations.append([])
        elif (depth, token) == (0, ")"):
            names = tuple(map(_declared_name, declarations))
            return names if all(count == 1 for name, count in Counter(names).items() if name) else ()
        elif declarations:
            declarations[-1].append(token)
        depth += token in _OPENING
    return ()


def _declared_name(declaration: list[str]) -> str:
    """Empty if the parameter has no name."""
    text = " ".join(token for token in declaration if token not in _QUALIFIERS).partition("=")[0]
    match = re.fullmatch(r"[^(]*\( \* (\w+) \).*", text) or re.fullmatch(r".*[\w>*&] (\w+)(?: \[.*\])? ?", text)
    return match[1] if match and match[1] not in _TYPES else ""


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
