"""What the compilers leave out of their DWARF, and where else it is found. Where there is any doubt, it is not."""

import re
from collections.abc import Sequence

from ptxemu.base.errors import Error
from ptxemu.base.source import Source
from ptxemu.debugger.variables.c_types import CType
from ptxemu.debugger.variables.entries import DwarfUnit

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_HEADING = re.compile(r"\btemplate\s*<([^;{}#]*)\Z")
_LONGEST_HEADING_LINES = 40


def static_types(source: Source) -> dict[str, CType]:
    """NVRTC tells of no `__shared__` or `static` variable in a function. nvcc does, so it compiles the file as well."""
    if not source.original:
        return {}
    from ptxemu.launch.cuda.source import CudaSource

    try:
        return DwarfUnit(source.as_nvcc_makes_it()).static_types if isinstance(source, CudaSource) else {}
    except Error:
        return {}


def constant_definition(name: str, lines: Sequence[str], defines: Sequence[str]) -> str | None:
    """The text of a macro, or of a `constexpr` outside any function, if the file or `-D` defines it just once."""
    text, name = _COMMENT.sub(" ", "\n".join(lines)), re.escape(name)
    given = [each.partition("=")[2] for each in defines if re.match(f"{name}=", each)]
    text, defaults = _without(rf"#\s*ifndef\s+{name}\s*#\s*define\s+{name}[ \t]+(.*)\s*#\s*endif", text)
    macro = rf"(?m)^\s*#\s*define\s+{name}[ \t]+(.*)"
    constant = rf"(?m)^(?:static |inline )*const(?:expr)? ([\w ]+?) (?:[^;(){{}}]*, *)?{name} *= *([^;,]*)[;,]"
    written = [*re.finditer(macro, text), *re.finditer(constant, text)]
    is_conditional = any(_open_conditions(text[: each.start()]) for each in written)
    if is_conditional or re.search(rf"#\s*undef\s+{name}\b", text):
        return None
    found = [each[1] if each.lastindex == 1 else f"(({each[1]})({each[2]}))" for each in written]
    found += given[-1:] or defaults
    return found[0].replace("(auto)", "").strip() if len(found) == 1 else None


def _without(pattern: str, text: str) -> tuple[str, list[str]]:
    return re.sub(pattern, "", text), re.findall(pattern, text)


def _open_conditions(text: str) -> int:
    return len(re.findall(r"(?m)^\s*#\s*if", text)) - len(re.findall(r"(?m)^\s*#\s*endif", text))


def template_arguments(function: str, lines: Sequence[str], line: int) -> dict[str, str]:
    """The names are in the source, and the arguments in `function`, as in `attend<64, float>`, which is on `line`."""
    if not function.endswith(">") or not 0 < line <= len(lines):
        return {}
    opening = _last_group(function)
    name = function[:opening].rpartition("::")[2]
    before = _COMMENT.sub(" ", "\n".join(lines[max(line - _LONGEST_HEADING_LINES, 0) : line]))
    for mention in re.finditer(rf"\b{re.escape(name)}\s*\(", before):
        if mention.start() > before.rfind("\n") and (heading := _HEADING.search(before, 0, mention.start())):
            parameters, arguments = _items(heading[1]), _items(function[opening + 1 :])
            names = [re.fullmatch(r".*[\w>*&]\s+(\w+)\s*", each.partition("=")[0], re.DOTALL) for each in parameters]
            if len(names) == len(arguments) and "..." not in "".join(parameters):
                return {found[1]: argument.strip() for found, argument in zip(names, arguments, strict=True) if found}
    return {}


def _last_group(text: str) -> int:
    """Where the `<` is that the text's last character closes."""
    depth = 0
    for index in reversed(range(len(text))):
        if not (depth := depth + (text[index] == ">") - (text[index] == "<")):
            return index
    return 0


def _items(text: str) -> list[str]:
    """Those of a list whose `<` has been read, up to its `>`. There are none if that never comes."""
    items, depth = [""], 0
    for character in text:
        if (depth, character) == (0, ">"):
            return items
        depth += (character in "<(") - (character in ">)")
        if (depth, character) == (0, ","):
            items.append("")
        else:
            items[-1] += character
    return []
