"""The names that a module has declared so far, and the errors found on the way."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from types import TracebackType

from ptxemu.assembler import initializers, variables
from ptxemu.assembler.directives import check_directive, check_linkage, check_redeclaration
from ptxemu.assembler.symbols import AlreadyReported, FunctionSymbol, Opaque, Scope, VariableSymbol
from ptxemu.assembler.targets import Target
from ptxemu.base import limits
from ptxemu.base.errors import AssemblyError, UnsupportedError
from ptxemu.isa.special_registers import SPECIAL_REGISTERS
from ptxemu.jit import round_up
from ptxemu.model.spaces import Space
from ptxemu.syntax import nodes


class TooManyErrors(Exception):
    pass


class Reporting:
    """A `with` block whose error is noted, after which assembly goes on."""

    def __init__(self, errors: list[AssemblyError]) -> None:
        self.errors = errors

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> bool:
        if isinstance(error, AssemblyError):
            self.errors.append(error)
            if len(self.errors) >= limits.MAX_ERRORS:
                raise TooManyErrors from None
        return isinstance(error, AssemblyError | AlreadyReported)


class Declarations:
    """`files` are the names that `.file` has given to numbers. A function with several results turns the ABI off."""

    def __init__(self, target: Target, files: Mapping[int, str], reporting: Reporting) -> None:
        self.target, self.files, self.reporting = target, files, reporting
        self.scope = Scope()
        self.functions: list[FunctionSymbol] = []
        self.variables: list[VariableSymbol] = []
        self.has_abi = True
        self.places: set[tuple[int, ...]] = set()  # that a `.loc` has named
        self._headings: dict[str, nodes.FunctionDeclaration] = {}
        self._const_bytes = self._global_bytes = self._ranged_variables = 0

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
        described = variables.describe(node, self.target)
        if described.space not in (Space.GLOBAL, Space.CONST, Space.SHARED):
            what = f"a `.{described.space or 'reg'}` variable"
            if self.target.version < 3.0:
                raise UnsupportedError(f"{what} outside a function", node.at)
            raise AssemblyError(f"{what} belongs inside a function", node.at)
        if node.name in SPECIAL_REGISTERS and scope is self.scope:
            raise AssemblyError(f"`{node.name}` is a special register", node.at)
        initializers.complete_size(described, node.initializer)
        for variable in self.expand_range(node, described):
            earlier = scope.names.get(variable.name)
            if isinstance(earlier, VariableSymbol) and (earlier.is_extern or variable.is_extern):
                variables.check_redeclaration(earlier, variable)
            if isinstance(earlier, VariableSymbol) and earlier.space is variable.space and variable.is_extern:
                continue
            self._count_bytes(variable)
            if isinstance(earlier, VariableSymbol) and earlier.space is variable.space and earlier.is_extern:
                # Code that is already assembled names the declaration, so that becomes the definition.
                vars(earlier).update(vars(variable))
                defined = earlier
            else:
                scope.declare(variable.name, variable, variable.at)
                self.variables.append(defined := variable)
            if node.initializer:
                initializers.initialize(defined, node.initializer, scope, self.target)
                if defined is not earlier and any(each.symbol is defined for each in defined.relocations):
                    raise AssemblyError(f"`{node.name}` holds its own address, so declare it first", node.at)

    def declare_function(self, node: nodes.FunctionDeclaration) -> FunctionSymbol:
        is_kernel, prototype = node.kind == "entry", variables.lay_out(node, self.target)
        function = self.scope.names.get(node.name)
        if not isinstance(function, FunctionSymbol):
            function = FunctionSymbol(node.name, node.at, is_kernel, prototype, {})
            self.scope.declare(node.name, function, node.at)
            self.functions.append(function)
        elif function.body and node.body:
            raise AssemblyError(f"`{node.name}` is defined twice", node.at)
        elif function.body:
            raise AssemblyError(f"`{node.name}` is declared again after its definition", node.at)
        elif function.is_kernel != is_kernel or not variables.same_prototype(function.prototype, prototype):
            raise AssemblyError(f"`{node.name}` does not match its declaration on line {function.at.line}", node.at)
        if node.body:
            function.prototype, function.at = prototype, node.at
        if function.linkage is None:
            function.linkage = next(iter(node.linkage), None)
        for directive in node.directives:
            with self.reporting:
                check_directive(node, directive, self.target)
                function.directives[directive.name] = directive.arguments
        with self.reporting:
            check_linkage(node, self.target)
            check_redeclaration(self._headings.setdefault(node.name, node), node)
        return function

    def _count_ranged_variables(self, count: int, node: nodes.VariableDeclaration) -> None:
        if self._ranged_variables + count > limits.MAX_RANGED_VARIABLES:
            raise AssemblyError(
                f"the ranges of a module declare at most {limits.MAX_RANGED_VARIABLES} variables", node.at
            )
        self._ranged_variables += count

    def _count_bytes(self, variable: VariableSymbol) -> None:
        if variable.space is Space.GLOBAL:
            self._global_bytes += variable.size
            used, limit = self._global_bytes, limits.MAX_GLOBAL_BYTES
        elif variable.space is Space.CONST:
            self._const_bytes = round_up(self._const_bytes, variable.alignment) + variable.size
            used, limit = self._const_bytes, limits.MAX_CONST_BYTES
        else:
            return  # Shared variables are counted for each kernel.
        if used > limit >= used - variable.size:  # Only the variable that crosses the limit is blamed.
            message = f"with `{variable.name}`, `.{variable.space}` variables take {used} bytes; the limit is {limit}"
            raise AssemblyError(message, variable.at)
