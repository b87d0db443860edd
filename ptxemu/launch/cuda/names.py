"""The C++ names of compiled kernels and of their parameters."""

import re
from collections import Counter
from collections.abc import Callable

from ptxemu.base.demangling import Signature, kernel_names, signature_of
from ptxemu.base.inlining import numbered_files
from ptxemu.base.source import KernelNames

_ENTRY = re.compile(r"\.entry\s+([\w$]+)\s*\([^{]*\{[^}]*?\.loc\s+(\d+)\s+(\d+)|\.entry\s+([\w$]+)")
_TOKEN = re.compile(r"""//[^\n]*|/\*.*?\*/|("(?:\\.|[^"\\])*"|\w+|::|\.\.\.|\S)""", re.DOTALL)
NOT_CODE = re.compile(
    r"(?s://[^\n]*|/\*.*?\*/"  # Comments
    r'|R"(?P<delimiter>\w*)\(.*?\)(?P=delimiter)"'  # A raw string
    r"""|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])')"""
)
_MAIN = re.compile(r"\b(?:int|auto|signed|int32_t)\s+main\s*\(")
_QUALIFIERS = {"const", "volatile", "struct", "class", "enum", "union", "typename", "restrict"}
_QUALIFIERS |= {"__restrict", "__restrict__", "__grid_constant__"}
_TYPES = {"bool", "char", "short", "int", "long", "signed", "unsigned", "float", "double", "void", "auto"}
_OPENING, _CLOSING = {"(", "[", "{", "<"}, {")", "]", "}", ">"}
_LONGEST_HEADING_LINES = 200


def describe_kernels(ptx: str, read: Callable[[str], str]) -> tuple[list[Signature], list[KernelNames]]:
    """`read` gives the text of a file that the PTX names."""
    files, kernels = numbered_files(ptx), _ENTRY.findall(ptx)
    signatures = [signature_of(symbol or unlocated) for symbol, _, _, unlocated in kernels]
    names, entries = kernel_names(each.symbol for each in signatures), []
    for signature, (_, file, line, _) in zip(signatures, kernels, strict=True):
        # A kernel's first `.loc` is its own heading.
        lines = read(files[int(file)]).split("\n")[max(int(line) - 1, 0) :] if int(file or 0) in files else []
        parameters = parameter_names("\n".join(lines[:_LONGEST_HEADING_LINES]), signature.path.rpartition("::")[2])
        entries.append(KernelNames(signature.symbol, names[signature.symbol], parameters))
    return signatures, entries


def has_main(text: str) -> bool:
    return bool(_MAIN.search(code_of(text)))


def code_of(text: str) -> str:
    """Without its comments and strings."""
    return NOT_CODE.sub(" ", text)


def qualified_name(kernel: str, text: str) -> str | None:
    """With the namespaces around it, if the text declares it. An `extern "C"` symbol does not have them."""
    pattern = rf"\bnamespace\s+(?P<namespace>[\w:]+)\s*\{{|[{{}}]|\b__global__\b[^;{{}}]*\b{re.escape(kernel)}\s*\("
    scopes: list[str | None] = []
    for match in re.finditer(pattern, code_of(text)):
        if match[0].endswith("("):
            return "::".join([*filter(None, scopes), kernel])
        if match[0].endswith("{"):
            scopes.append(match["namespace"])
        elif scopes:
            scopes.pop()
    return None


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
