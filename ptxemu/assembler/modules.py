"""Assembles a whole module, and gathers all its independent errors."""

import contextlib

from ptxemu.assembler import calling, resources, variables
from ptxemu.assembler.assembly import Assembly, Unit
from ptxemu.assembler.bodies import assemble_body
from ptxemu.assembler.declarations import Declarations, Reporting, TooManyErrors
from ptxemu.assembler.directives import check_pragma, forbids_unrolling
from ptxemu.assembler.draft import BodyDraft
from ptxemu.assembler.symbols import FunctionSymbol, Linkable, Opaque, Scope
from ptxemu.assembler.targets import read_target
from ptxemu.base.errors import AssemblyError, UnsupportedError, first_of, located
from ptxemu.base.source import Source, file_name
from ptxemu.isa.declaration import Since
from ptxemu.syntax import nodes, parse


def assemble_module(source: Source) -> Assembly:
    """If the text is invalid, this raises its first error, which carries the others."""
    tree, errors = parse(source)
    reporting = Reporting(errors)
    with contextlib.suppress(TooManyErrors), reporting:
        assembly = _assemble(source, tree, reporting)
        for error in resources.excesses(assembly):
            with reporting:
                raise error
    if first := first_of(sorted((located(each, source) for each in errors), key=lambda each: each.line or 0)):
        raise first
    return assembly


def _assemble(source: Source, tree: nodes.Module, reporting: Reporting) -> Assembly:
    directives = [node for node in tree.statements if isinstance(node, nodes.Directive)]
    target = read_target(tree)
    files = {int(each.arguments[0]): file_name(str(each.arguments[1])) for each in directives if each.name == "file"}
    module = Declarations(target, files, reporting)
    functions = (node for node in tree.statements if isinstance(node, nodes.FunctionDeclaration))
    module.has_abi = target.version >= 2.0 and all(len(each.results) <= 1 for each in functions)
    nounroll, unsupported = any(map(forbids_unrolling, directives)), None
    if tree.address_size == 32:
        unsupported = UnsupportedError("32-bit addresses (`.address_size 32`)", tree.target_at)

    for node in tree.statements:
        with reporting:
            if isinstance(node, nodes.VariableDeclaration):
                with module.declaring(node, module.scope):
                    module.declare_variable(node, module.scope)
            elif isinstance(node, nodes.FunctionDeclaration):
                refusal = _define(module, node, nounroll)
                unsupported = unsupported or refusal
    numbered: set[int | str] = set()
    for directive in directives:
        with reporting:
            _follow(module, directive, numbered)
    is_complete = not reporting.errors  # Otherwise a definition may have been lost to an error.
    for function in (each for each in module.functions if not each.body):
        with reporting:
            _supply(module, function)
            if is_complete and not (function.body or function.is_extern):
                hint = "if another file defines it, declare it `.extern`"
                raise AssemblyError(f"`{function.name}` is declared but never defined", function.at, hint=hint)
    names = {name: each for name, each in module.scope.names.items() if isinstance(each, Linkable)}
    units = (Unit(source, target, names, files),)
    return Assembly(source, target, tuple(module.functions), tuple(module.variables), units, unsupported)


def _supply(module: Declarations, function: FunctionSymbol) -> None:
    if not function.is_kernel:
        function.body = calling.supply(BodyDraft(module, function))
    if function.body:
        function.linkage = "extern"


def _define(module: Declarations, node: nodes.FunctionDeclaration, nounroll: bool) -> UnsupportedError | None:
    """Returns why the function's heading is unsupported, if it is."""
    try:
        function = module.declare_function(node)
    except UnsupportedError as error:
        module.scope.names.setdefault(node.name, Opaque(error.feature))
        return error
    except AssemblyError:
        module.scope.names.setdefault(node.name, Opaque(None))
        raise
    if node.body:
        function.body = assemble_body(BodyDraft(module, function), node.body)
        if nounroll or any(map(forbids_unrolling, node.directives)):
            for instruction in function.body.instructions:
                instruction.nounroll = True
    return None


def _follow(module: Declarations, directive: nodes.Directive, numbered: set[int | str]) -> None:
    """`numbered` gathers the files that have been named so far."""
    target, at = module.target, directive.at
    match directive.name, directive.arguments:
        case "alias", _:
            target.require(Since(30, 6.3), "`.alias`", at)
            _alias(module.scope, directive)
        case "pragma", _:
            check_pragma(directive, target, in_body=False)
        case "file", (number, _, *details):
            if number in numbered:
                raise AssemblyError(f"there is already a `.file` {number}", at)
            numbered.add(number)
            target.require(Since(ptx=3.2 if details else 1.0), "a time and a size in `.file`", at)
        case "nv_intermediate_source_section", files:
            target.require(Since(ptx=9.4), f"`.{directive.name}`", at)
            if missing := [each for each in files if each not in module.files]:
                raise AssemblyError(f"there is no `.file` {missing[0]}", at)


def _alias(scope: Scope, directive: nodes.Directive) -> None:
    alias, original = (scope.find(str(name)) for name in directive.arguments)
    if (
        not isinstance(alias, FunctionSymbol)
        or not isinstance(original, FunctionSymbol)
        or alias.body
        or alias.is_kernel
        or alias.at > directive.at
        or not original.body
    ):
        raise AssemblyError("`.alias` takes a function that is only declared, then a defined one", directive.at)
    if original.is_kernel or not variables.same_prototype(alias.prototype, original.prototype):
        raise AssemblyError(f"`{alias.name}` and `{original.name}` have different prototypes", directive.at)
    if original.linkage == "weak":
        raise AssemblyError(f"`{original.name}` is `.weak`, so it cannot have an alias", directive.at)
    alias.body, alias.linkage = original.body, original.linkage
