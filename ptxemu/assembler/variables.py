"""Checks declarations of registers, variables and parameters, and lays parameters out."""

from collections.abc import Sequence

from ptxemu.assembler import qualifiers
from ptxemu.assembler.qualifiers import LINKAGES
from ptxemu.assembler.symbols import Prototype, VariableSymbol
from ptxemu.assembler.targets import MOST_PARAMETER_BYTES, Target
from ptxemu.base import limits
from ptxemu.base.errors import AssemblyError, UnsupportedError, did_you_mean
from ptxemu.isa.declaration import Since
from ptxemu.isa.types import DECLARABLE, TYPES
from ptxemu.jit import round_up
from ptxemu.model.spaces import Space
from ptxemu.syntax import nodes

_SPACES = {word: None if word == "reg" else Space(word) for word in qualifiers.SPACES}
_VECTORS = {"v2": 2, "v4": 4}
_ATTRIBUTES = {*LINKAGES, "managed", "unified"}
_REFERENCES = {"tex", "texref", "samplerref", "surfref"}
_C_TYPES = {"float": "f32", "double": "f64", "half": "f16", "int": "s32", "bool": "pred", "bf16": "b16"}


def describe(node: nodes.VariableDeclaration, target: Target) -> VariableSymbol:
    """What a declaration says, before the variable has an address or a value."""
    variable = _described(node)
    qualifiers.check_variable(node, target)
    if variable.space is Space.PARAM and variable.is_unsized:
        raise AssemblyError(f"`{node.name}` needs a size", node.at)
    return variable


def _described(node: nodes.VariableDeclaration) -> VariableSymbol:
    words = list(node.qualifiers)
    if "ptr" in words:
        # What follows `.ptr` is about the memory pointed to.
        pointer = words.index("ptr")
        words[pointer:] = [word for word in words[pointer + 1 :] if word not in _SPACES]
    if reference := _REFERENCES.intersection(words):
        raise UnsupportedError(f"texture and surface references (`.{reference.pop()}`)", node.at)
    known = DECLARABLE | _SPACES.keys() | _VECTORS.keys() | _ATTRIBUTES
    if unknown := next((word for word in words if word not in known), None):
        hint = did_you_mean(f".{_C_TYPES.get(unknown, unknown)}", (f".{word}" for word in known))
        raise AssemblyError(f"`.{unknown}` is not a type or a state space that can be declared", node.at, hint=hint)
    spaces, types, vectors = ([word for word in words if word in kind] for kind in (_SPACES, DECLARABLE, _VECTORS))
    if len(spaces) != 1 or len(types) != 1 or len(vectors) > 1:
        raise AssemblyError(f"`{node.name}` needs one state space and one type", node.at)

    space, type, vector = _SPACES[spaces[0]], TYPES[types[0]], _VECTORS[vectors[0]] if vectors else 1
    dimensions = tuple(extent or 0 for extent in node.dimensions)
    variable = VariableSymbol(node.name, node.at, space, type, vector, dimensions, is_managed="managed" in words)
    variable.linkage = next((word for word in words if word in LINKAGES), None)
    variable.is_unsized = bool(node.dimensions) and not node.dimensions[0]
    variable.alignment = max(node.align or 1, variable.element_size)
    if problem := _problem(node, variable):
        raise AssemblyError(problem, node.at)
    return variable


def lay_out(function: nodes.FunctionDeclaration, target: Target) -> Prototype:
    """A kernel's parameters go in the param window; a function's results and parameters on the stack."""
    is_kernel, size = function.kind == "entry", 0
    sides = function.results, function.parameters
    results, parameters = ([_parameter(node, function, target) for node in side] for side in sides)
    for position, variable in enumerate(results + parameters):
        variable.address = round_up(size, variable.alignment)
        variable.on_stack, variable.is_input = not is_kernel, position >= len(results)
        variable.is_formal, size = True, variable.address + variable.size
    if early := [each for each in results + parameters[:-1] if each.is_unsized]:
        raise AssemblyError(f"`{early[0].name}` has no size, so it must be the last parameter", early[0].at)
    if len(results) > 1 and any(each.space for each in results):
        raise AssemblyError("a function with several results must return them in `.reg`", function.at)
    if size > (limit := target.parameter_bytes if is_kernel else limits.MAX_LOCAL_BYTES):
        message = f"the parameters of `{function.name}` take {size} bytes; the limit is {limit}"
        hint = f"PTX 8.1 raised it to {MOST_PARAMETER_BYTES}, for sm_70 and later"
        raise AssemblyError(message, function.at, hint=hint if size <= MOST_PARAMETER_BYTES else None)
    return Prototype(tuple(results), tuple(parameters), size)


def same_layout(first: Prototype, second: Prototype) -> bool:
    def places(variables: Sequence[VariableSymbol]) -> list[tuple[int, int]]:
        return [(each.address, each.size) for each in variables]

    return places(first.results) == places(second.results) and places(first.parameters) == places(second.parameters)


def check_redeclaration(first: VariableSymbol, again: VariableSymbol) -> None:
    """One of the two is `.extern`."""
    start = 1 if first.is_unsized or again.is_unsized else 0
    same_shape = first.vector == again.vector and first.dimensions[start:] == again.dimensions[start:]
    if first.type is not again.type or not same_shape:
        raise AssemblyError(f"`{again.name}` does not match its declaration on line {first.at.line}", again.at)
    if again.linkage is None:
        raise AssemblyError(f"`{again.name}` is `.extern` on line {first.at.line}, so it must be `.visible`", again.at)


def same_prototype(first: Prototype, second: Prototype) -> bool:
    """Within one module, types must agree as well."""

    def kinds(prototype: Prototype) -> list[tuple[object, ...]]:
        formals = prototype.results + prototype.parameters
        return [(each.space, each.type, each.vector, each.dimensions, each.alignment) for each in formals]

    return same_layout(first, second) and kinds(first) == kinds(second)


def _parameter(node: nodes.VariableDeclaration, function: nodes.FunctionDeclaration, target: Target) -> VariableSymbol:
    variable, is_kernel = _described(node), function.kind == "entry"
    if variable.space is not Space.PARAM and (is_kernel or variable.space is not None):
        allowed = "`.param`" if is_kernel else "`.param` or `.reg`"
        raise AssemblyError(f"the parameter `{variable.name}` must be {allowed}", variable.at)
    if len(variable.dimensions) > 1 or (is_kernel and variable.vector > 1):
        raise AssemblyError(f"the parameter `{variable.name}` must be a scalar or a flat array", variable.at)
    if variable.is_unsized and is_kernel:
        raise AssemblyError(f"the parameter `{variable.name}` needs a size", variable.at)
    if node.range_size is not None or (node.name == "_" and function.kind != "callprototype"):
        raise AssemblyError("a parameter needs a name of its own", node.at)
    if variable.is_unsized:
        target.require(Since(30, 6.0), "a parameter array of no fixed size", node.at)
    qualifiers.check_parameter(node, target, of_kernel=is_kernel)
    return variable


def _problem(node: nodes.VariableDeclaration, variable: VariableSymbol) -> str | None:
    name, space = f"`{node.name}`", variable.space
    if variable.alignment > limits.MAX_ALIGNMENT:
        return f"the largest alignment is {limits.MAX_ALIGNMENT}"
    if variable.type.kind == "pred" and (space or variable.vector > 1):
        return f"{name} is a predicate, which can only be a single register"
    if variable.element_size > 16:
        return f"{name} is a vector of more than 128 bits"
    if space is Space.PARAM and not node.dimensions and (variable.vector > 1 or variable.type.name == "f16x2"):
        return f"{name} cannot be a vector or a pair in `.param`; make it an array of bytes"
    if len(LINKAGES.intersection(node.qualifiers)) > 1:
        return f"{name} can have only one of `.extern`, `.visible`, `.weak` and `.common`"
    if space is not Space.GLOBAL and (only := {"common", "managed", "unified"}.intersection(node.qualifiers)):
        return f"`.{only.pop()}` is only for `.global` variables"
    if len(node.dimensions) > limits.MAX_DIMENSIONS:
        return f"an array has at most {limits.MAX_DIMENSIONS} dimensions"
    if node.dimensions and not space:
        return f"{name} is an array, which cannot be in registers"
    if not all(node.dimensions[1:]) or any(extent < 0 for extent in variable.dimensions):
        return f"the dimensions of {name} must be positive; only the first may be left out"
    if node.initializer and (space not in (Space.GLOBAL, Space.CONST) or variable.is_extern):
        return f"{name} cannot have an initialiser: only `.global` and `.const` variables defined here can"
    if variable.is_unsized and not (variable.is_extern or node.initializer or space is Space.PARAM):
        return f"{name} has no size, so it must be `.extern`"
    limit = limits.MAX_VARIABLE_RANGE if space else limits.MAX_REGISTER_RANGE
    if node.range_size is not None and node.range_size > limit:
        return f"a range declares at most {limit} names, not {node.range_size}"
    return None
