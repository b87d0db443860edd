"""Checks what a function's heading says besides its parameters: its linkage and its tuning directives."""

from ptxemu.assembler.targets import Target
from ptxemu.base.errors import AssemblyError
from ptxemu.isa.declaration import Since
from ptxemu.syntax import nodes

_CLUSTERS = Since(90, 7.8)

# The most numbers that each takes, and since when.
_OF_KERNELS = {
    "maxntid": (3, Since()), "reqntid": (3, Since(ptx=2.1)), "maxnreg": (1, Since()),
    "minnctapersm": (1, Since(ptx=2.0)), "maxnctapersm": (1, Since()),
    "reqnctapercluster": (3, _CLUSTERS), "maxclusterrank": (1, _CLUSTERS), "explicitcluster": (0, _CLUSTERS),
    "blocksareclusters": (0, Since(90, 9.0)),
}  # fmt: skip
_OF_FUNCTIONS = {
    "noreturn": (0, Since(30, 6.4)),
    "abi_preserve": (1, Since(80, 9.0)),
    "abi_preserve_control": (1, Since(80, 9.0)),
}
_RIVALS = ({"maxntid", "reqntid"}, {"reqnctapercluster", "maxclusterrank"})


def check_linkage(function: nodes.FunctionDeclaration) -> None:
    if "extern" in function.linkage and function.body:
        raise AssemblyError(f"`{function.name}` is `.extern`, so it cannot have a body here", function.at)
    if "common" in function.linkage:
        raise AssemblyError("`.common` is only for `.global` variables", function.at)


def check_directive(function: nodes.FunctionDeclaration, directive: nodes.Directive, target: Target) -> None:
    name, is_kernel = directive.name, function.kind == "entry"
    if name not in (allowed := _OF_KERNELS if is_kernel else _OF_FUNCTIONS):
        raise AssemblyError(f"`.{name}` does not apply to a {'kernel' if is_kernel else 'function'}", directive.at)
    (most, since), arguments = allowed[name], directive.arguments
    if not min(most, 1) <= len(arguments) <= most or not all(isinstance(n, int) and n > 0 for n in arguments):
        raise AssemblyError(f"`.{name}` takes {'up to ' if most > 1 else ''}{most} positive numbers", directive.at)
    target.require(since, f"`.{name}`", directive.at)
    if problem := _conflict(function, directive, target):
        raise AssemblyError(problem, directive.at)


def _conflict(function: nodes.FunctionDeclaration, directive: nodes.Directive, target: Target) -> str | None:
    name = directive.name
    for earlier in function.directives:
        if earlier.at < directive.at and {earlier.name, name} in _RIVALS:
            return f"`.{earlier.name}` and `.{name}` exclude each other"
    if name == "blocksareclusters" and {"reqntid", "reqnctapercluster"} - {each.name for each in function.directives}:
        return "`.blocksareclusters` needs `.reqntid` and `.reqnctapercluster`"
    if name == "maxnctapersm" and target.version >= 2.1:
        return "`.maxnctapersm` became `.minnctapersm` in PTX 2.1"
    return "a `.noreturn` function cannot have results" if name == "noreturn" and function.results else None
