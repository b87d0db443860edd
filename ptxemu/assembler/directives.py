"""Checks a function's linkage and tuning directives, that its declarations agree, and pragmas."""

import re
from collections.abc import Sequence

from ptxemu.assembler.qualifiers import LINKAGES, require_word
from ptxemu.assembler.targets import Target
from ptxemu.base.errors import AssemblyError, did_you_mean
from ptxemu.isa.declaration import Since
from ptxemu.syntax import nodes

_CLUSTERS = Since(90, 7.8)
_POSITIVE = range(1, 1 << 32)

# The most numbers that each takes, what they may be, and since when.
_OF_KERNELS = {
    "maxntid": (3, _POSITIVE, Since()),
    "reqntid": (3, _POSITIVE, Since(ptx=2.1)),
    "maxnreg": (1, _POSITIVE, Since()),
    "minnctapersm": (1, _POSITIVE, Since(ptx=2.0)),
    "maxnctapersm": (1, _POSITIVE, Since()),
    "reqnctapercluster": (3, _POSITIVE, _CLUSTERS),
    "maxclusterrank": (1, _POSITIVE, _CLUSTERS),
    "explicitcluster": (0, _POSITIVE, _CLUSTERS),
    "blocksareclusters": (0, _POSITIVE, Since(90, 9.0)),
    "minperctamemory": (1, range(1 << 32), Since(80, 9.4)),
}
_OF_FUNCTIONS = {
    "noreturn": (0, _POSITIVE, Since(30, 6.4)),
    "abi_preserve": (1, range(238), Since(80, 9.0)),
    "abi_preserve_control": (1, range(12), Since(80, 9.0)),
}
_RIVALS = ({"maxntid", "reqntid"}, {"reqnctapercluster", "maxclusterrank"})

_LANGUAGES = "unknown", "ptx", "nvvm", "cuda c++", "cuda c++ tile", "tile ir", "python-cutile", "fortran", "optix"
_LANGUAGE_CODES = range(11)

# Those that belong among instructions. ptxas lets any that it does not know pass.
_PRAGMAS = {"used_bytes_mask": Since(50, 8.3), "frequency": Since(ptx=9.0), "enable_smem_spilling": Since(75)}


def check_linkage(function: nodes.FunctionDeclaration, target: Target) -> None:
    if len(function.linkage) > 1 or not LINKAGES.issuperset(function.linkage):
        raise AssemblyError("only one of `.extern`, `.visible` and `.weak` may come before a function", function.at)
    if "extern" in function.linkage and function.body:
        raise AssemblyError(f"`{function.name}` is `.extern`, so it cannot have a body here", function.at)
    if "common" in function.linkage:
        raise AssemblyError("`.common` is only for `.global` variables", function.at)
    for word in (*function.linkage, *function.attributes):
        require_word(word, target, function.at)


def check_redeclaration(first: nodes.FunctionDeclaration, again: nodes.FunctionDeclaration) -> None:
    """A later one may leave the linkage out, unless that is `.extern`."""

    def promises(function: nodes.FunctionDeclaration) -> dict[str, Sequence[int | str]]:
        return {each.name: each.arguments for each in function.directives if each.name in _OF_FUNCTIONS}

    if again.linkage != first.linkage and (again.linkage or "extern" in first.linkage):
        raise AssemblyError(f"`{again.name}` has another linkage than on line {first.at.line}", again.at)
    if promises(first) != promises(again):
        raise AssemblyError(f"`{again.name}` has other directives than on line {first.at.line}", again.at)


def check_directive(function: nodes.FunctionDeclaration, directive: nodes.Directive, target: Target) -> None:
    name, is_kernel = directive.name, function.kind == "entry"
    allowed = _OF_KERNELS if is_kernel else _OF_FUNCTIONS
    if name == "language":
        _check_languages(directive, target)
    elif name == "pragma" and is_kernel:
        check_pragma(directive, target, in_body=False)
    elif name in allowed:
        _check_numbers(directive, target, *allowed[name])
    else:
        raise AssemblyError(f"`.{name}` does not apply to a {'kernel' if is_kernel else 'function'}", directive.at)
    if not function.body and name not in _OF_FUNCTIONS:
        raise AssemblyError(f"`.{name}` belongs where `{function.name}` is defined", directive.at)
    if problem := _conflict(function, directive, target):
        raise AssemblyError(problem, directive.at)


def forbids_unrolling(directive: nodes.Directive) -> bool:
    return directive.name == "pragma" and "nounroll" in directive.arguments


def used_bytes(directive: nodes.Directive) -> int:
    """Those of the load that follows, with a bit for each, or 0 if the pragma does not say."""
    masks = (
        re.fullmatch(r"used_bytes_mask +(0[xX][\da-fA-F]{1,8}|[1-9]\d{0,9}) *", str(each))
        for each in directive.arguments
    )
    return next((int(mask[1], 0) for mask in masks if mask), 0)


def check_pragma(directive: nodes.Directive, target: Target, *, in_body: bool) -> None:
    for text in map(str, directive.arguments):
        name, _, value = text.partition(" ")
        if name not in _PRAGMAS:
            continue
        if not in_body:
            raise AssemblyError(f"the pragma `{name}` belongs inside a function", directive.at)
        if name != "enable_smem_spilling" and not re.match(r"\s*\d", value):
            raise AssemblyError(f"the pragma `{name}` takes a number", directive.at)
        target.require(_PRAGMAS[name], f"the pragma `{name}`", directive.at)


def _check_numbers(directive: nodes.Directive, target: Target, most: int, values: range, since: Since) -> None:
    name, arguments = directive.name, directive.arguments
    if not min(most, 1) <= len(arguments) <= most or not all(isinstance(n, int) and n in values for n in arguments):
        count = f"up to {most} numbers" if most > 1 else "one number"
        raise AssemblyError(f"`.{name}` takes {count} from {values[0]} to {values[-1]}", directive.at)
    target.require(since, f"`.{name}`", directive.at)


def _check_languages(directive: nodes.Directive, target: Target) -> None:
    for each in directive.arguments:
        is_known = each in _LANGUAGE_CODES if isinstance(each, int) else each.lower() in _LANGUAGES
        if not is_known:
            hint = did_you_mean(str(each), _LANGUAGES)
            raise AssemblyError(f"{each!r} is not the name or the code of a language", directive.at, hint=hint)
    target.require(Since(ptx=9.2), "`.language`", directive.at)


def _conflict(function: nodes.FunctionDeclaration, directive: nodes.Directive, target: Target) -> str | None:
    name = directive.name
    for earlier in (each.name for each in function.directives if each.at < directive.at):
        if {earlier, name} in _RIVALS:
            return f"`.{earlier}` and `.{name}` exclude each other"
        if name in _OF_FUNCTIONS and earlier == name:
            return f"`.{name}` is given twice"
        if name == "noreturn" or (name in _OF_FUNCTIONS and earlier == "language"):
            return f"`.{name}` must come before `.{earlier}`"
    if name == "blocksareclusters" and {"reqntid", "reqnctapercluster"} - {each.name for each in function.directives}:
        return "`.blocksareclusters` needs `.reqntid` and `.reqnctapercluster`"
    if name == "maxnctapersm" and target.version >= 2.1:
        return "`.maxnctapersm` became `.minnctapersm` in PTX 2.1"
    return "a `.noreturn` function cannot have results" if name == "noreturn" and function.results else None
