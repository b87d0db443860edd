"""Assembles a whole module, and gathers all its independent errors."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from types import TracebackType

from ptxemu.assembler import calling, initializers, variables
from ptxemu.assembler.bodies import BodyAssembler
from ptxemu.assembler.directives import check_directive, check_linkage
from ptxemu.assembler.symbols import AlreadyReported, FunctionSymbol, Opaque, Scope, VariableSymbol
from ptxemu.assembler.targets import read_target
from ptxemu.base import limits
from ptxemu.base.errors import AssemblyError, UnsupportedError, located
from ptxemu.base.source import Source, file_name
from ptxemu.jit import round_up
from ptxemu.model.spaces import FIRST_GLOBAL_SLOT, SLOT_BITS, Space
from ptxemu.syntax import nodes, parse


class ModuleAssembler:
    """Once made, it holds the module's functions and variables. If the text is invalid, making it raises."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.scope = Scope()
        self.functions: list[FunctionSymbol] = []
        self.variables: list[VariableSymbol] = []
        self.const_bytes = 0
        self.unsupported: UnsupportedError | None = None
        self._global_count = self._global_bytes = self._ranged_variables = 0
        tree, self._errors = parse(source)
        self._reporting = _Reporting(self._errors)
        with contextlib.suppress(_TooManyErrors), self.reporting():
            self.target = read_target(tree)
            self._assemble(tree)
        if self._errors:
            first, *others = sorted((located(error, source) for error in self._errors), key=lambda each: each.line or 0)
            first.others = others
            raise first

    def reporting(self) -> _Reporting:
        """A `with` block whose error is noted, after which assembly goes on."""
        return self._reporting

    @contextlib.contextmanager
    def declaring(self, node: nodes.VariableDeclaration, scope: Scope) -> Iterator[None]:
        """If a declaration fails, the uses of its name must not fail again."""
        try:
            yield
        except (AssemblyError, UnsupportedError) as error:
            opaque = Opaque(error.feature if isinstance(error, UnsupportedError) else None)
            count = min(node.range_size or 0, limits.MAX_VARIABLE_RANGE)
            if isinstance(error, UnsupportedError):
                self._count_ranged_variables(count, node)
            for name in [node.name, *(f"{node.name}{number}" for number in range(count))]:
                scope.names.setdefault(name, opaque)
            if isinstance(error, AssemblyError):
                raise

    def expand_range(self, node: nodes.VariableDeclaration, variable: VariableSymbol) -> list[VariableSymbol]:
        """`.global .u32 n<3>` is three variables."""
        if node.range_size is None:
            return [variable]
        self._count_ranged_variables(node.range_size, node)
        return [replace(variable, name=f"{variable.name}{number}") for number in range(node.range_size)]

    def declare_variable(self, node: nodes.VariableDeclaration, scope: Scope) -> None:
        """One that lasts longer than a call: global, const or shared."""
        described = variables.describe(node)
        if described.space not in (Space.GLOBAL, Space.CONST, Space.SHARED):
            what = f"a `.{described.space or 'reg'}` variable"
            if self.target.version < 3.0:
                raise UnsupportedError(f"{what} outside a function", node.at)
            raise AssemblyError(f"{what} belongs inside a function", node.at)
        initializers.complete_size(described, node.initializer)
        for variable in self.expand_range(node, described):
            earlier = scope.names.get(variable.name)
            if (
                isinstance(earlier, VariableSymbol)
                and earlier.element_size != variable.element_size
                and earlier.is_extern
            ):
                raise AssemblyError(f"`{node.name}` does not match its declaration on line {earlier.at.line}", node.at)
            if isinstance(earlier, VariableSymbol) and earlier.space is variable.space and variable.is_extern:
                continue
            self._place(variable)
            if isinstance(earlier, VariableSymbol) and earlier.space is variable.space and earlier.is_extern:
                # Code that is already assembled holds the address of the declaration.
                if variable.space is not Space.CONST or earlier.size == variable.size:
                    variable.address = earlier.address
                    self.variables.remove(earlier)
                del scope.names[variable.name]
            scope.declare(variable.name, variable, variable.at)
            self.variables.append(variable)
            if node.initializer:
                variable.initial = initializers.initial_bytes(variable, node.initializer, scope)

    def declare_function(self, node: nodes.FunctionDeclaration) -> FunctionSymbol:
        is_kernel, prototype = node.kind == "entry", variables.lay_out(node)
        function = self.scope.names.get(node.name)
        if not isinstance(function, FunctionSymbol):
            function = FunctionSymbol(node.name, node.at, len(self.functions), is_kernel, prototype, {})
            self.scope.declare(node.name, function, node.at)
            self.functions.append(function)
        elif function.body and node.body:
            raise AssemblyError(f"`{node.name}` is defined twice", node.at)
        elif function.is_kernel != is_kernel or not variables.same_layout(function.prototype, prototype):
            raise AssemblyError(f"`{node.name}` does not match its declaration on line {function.at.line}", node.at)
        if node.body:
            function.prototype, function.at = prototype, node.at
        for directive in node.directives:
            if directive.name != "pragma":
                with self.reporting():
                    check_directive(node, directive, self.target)
                    function.directives[directive.name] = directive.arguments
        with self.reporting():
            check_linkage(node)
        return function

    def _assemble(self, tree: nodes.Module) -> None:
        if tree.address_size == 32:
            self.unsupported = UnsupportedError("32-bit addresses (`.address_size 32`)", tree.target_at)
        directives = [node for node in tree.statements if isinstance(node, nodes.Directive)]
        self.files = {
            each.arguments[0]: file_name(str(each.arguments[1])) for each in directives if each.name == "file"
        }
        for node in tree.statements:
            with self.reporting():
                if isinstance(node, nodes.VariableDeclaration):
                    with self.declaring(node, self.scope):
                        self.declare_variable(node, self.scope)
                elif isinstance(node, nodes.FunctionDeclaration):
                    self._define(node)
        for directive in directives:
            with self.reporting():
                if directive.name == "alias":
                    self._alias(directive)
                elif directive.name not in ("file", "pragma", "loc"):
                    raise AssemblyError(f"`.{directive.name}` does not belong outside a function", directive.at)
        for function in self.functions:
            if not function.body and not function.is_kernel:
                with self.reporting():
                    function.body = calling.supply(BodyAssembler(self, function))

    def _define(self, node: nodes.FunctionDeclaration) -> None:
        try:
            function = self.declare_function(node)
        except (AssemblyError, UnsupportedError) as error:
            self.scope.names.setdefault(node.name, Opaque(getattr(error, "feature", None)))
            if isinstance(error, AssemblyError):
                raise
            self.unsupported = self.unsupported or error
            return
        if node.body:
            function.body = BodyAssembler(self, function).assemble(node.body)

    def _alias(self, directive: nodes.Directive) -> None:
        alias, original = (*(self.scope.find(str(name)) for name in directive.arguments), None, None)[:2]
        if (
            not isinstance(alias, FunctionSymbol)
            or not isinstance(original, FunctionSymbol)
            or alias.body
            or not original.body
        ):
            raise AssemblyError("`.alias` takes a function that is only declared, then a defined one", directive.at)
        if original.is_kernel or not variables.same_layout(alias.prototype, original.prototype):
            raise AssemblyError(f"`{alias.name}` and `{original.name}` have different prototypes", directive.at)
        alias.body = original.body

    def _count_ranged_variables(self, count: int, node: nodes.VariableDeclaration) -> None:
        if self._ranged_variables + count > limits.MAX_RANGED_VARIABLES:
            raise AssemblyError(
                f"the ranges of a module declare at most {limits.MAX_RANGED_VARIABLES} variables", node.at
            )
        self._ranged_variables += count

    def _place(self, variable: VariableSymbol) -> None:
        if variable.space is Space.GLOBAL:
            variable.address = (FIRST_GLOBAL_SLOT + self._global_count) << SLOT_BITS
            self._global_count += 1
            self._global_bytes += variable.size
            used, limit = self._global_bytes, limits.MAX_GLOBAL_BYTES
        elif variable.space is Space.CONST:
            variable.address = round_up(self.const_bytes, variable.alignment)
            self.const_bytes = variable.address + variable.size
            used, limit = self.const_bytes, limits.MAX_CONST_BYTES
        else:
            used, limit = variable.size, limits.MAX_STATIC_SHARED_BYTES
        if used > limit >= used - variable.size:  # Only the variable that crosses the limit is blamed.
            message = f"with `{variable.name}`, `.{variable.space}` variables take {used} bytes; the limit is {limit}"
            raise AssemblyError(message, variable.at)


class _TooManyErrors(Exception):
    pass


class _Reporting:
    def __init__(self, errors: list[AssemblyError]) -> None:
        self._errors = errors

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> bool:
        if isinstance(error, AssemblyError):
            self._errors.append(error)
            if len(self._errors) >= limits.MAX_ERRORS:
                raise _TooManyErrors from None
        return isinstance(error, AssemblyError | AlreadyReported)
