"""Makes one assembly of several units, by resolving each one's `.extern` names against the others."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import cast

from ptxemu.assembler import definitions, externs, resources
from ptxemu.assembler.assembly import Assembly, Unit
from ptxemu.assembler.modules import assemble_module
from ptxemu.assembler.symbols import FunctionSymbol, Linkable, VariableSymbol
from ptxemu.assembler.targets import Target
from ptxemu.base import limits
from ptxemu.base.errors import AssemblyError, did_you_mean, first_of, located
from ptxemu.base.linked_source import LinkedSource
from ptxemu.base.source import Source
from ptxemu.jit import round_up
from ptxemu.model.spaces import Space

_Mentions = Mapping[str, Sequence[Linkable]]
_IN_DEVICE_RUNTIME = "cudaCGGetIntrinsicHandle", "cudaCGSynchronize"


def assemble_whole(source: Source) -> Assembly:
    """A lone file as ptxas takes it, or a `LinkedSource` as nvlink does."""
    parts = [assemble_module(each) for each in (source.units if isinstance(source, LinkedSource) else [source])]
    if any(symbol.name in _IN_DEVICE_RUNTIME for part in parts for symbol in externs.needed(part)):
        text = Path(__file__).with_name("device_runtime.ptx").read_text("ascii")
        parts.append(assemble_module(Source("<device runtime>", text)))
        units = tuple(part.source for part in parts)
        source = LinkedSource(source.name, source.text, source.warnings, source.original, source.entries, units=units)
    return _link(source, parts) if isinstance(source, LinkedSource) else externs.standing_alone(parts[0])


def _link(source: LinkedSource, parts: Sequence[Assembly]) -> Assembly:
    """The parts were made for this, so their symbols are changed in place."""
    for number, part in enumerate(parts):
        for symbol in part.symbols:
            symbol.unit = number
    units = [part.units[0] for part in parts]
    refusals = [located(part.unsupported, part.source) for part in parts if part.unsupported]
    mentions = _public_names(parts)
    chosen = {name: each for name in mentions if (each := definitions.choose(mentions[name]))}

    errors = [error for name in chosen for error in definitions.conflicts(mentions[name], chosen[name], units)]
    if not refusals:  # What is unsupported may be the missing definition.
        errors += _undefined(parts, mentions, chosen)
    if first := first_of(errors):
        raise first

    replaced = {
        each: definition
        for name, definition in chosen.items()
        for each in mentions[name]
        if each is not definition and not externs.is_dynamic_shared(each)
    }
    defined = (each for part in parts for each in part.functions if not each.is_extern or chosen.get(each.name) is each)
    functions = tuple(each for each in defined if each not in replaced)
    variables = tuple(each for part in parts for each in part.variables if each not in replaced)
    _redirect(functions, variables, replaced)
    _check_constants(variables, units)
    symbols: list[Linkable] = [*functions, *variables]
    kept = {each: each for each in symbols} | replaced
    units = [unit._replace(names={name: kept[x] for name, x in unit.names.items() if x in kept}) for unit in units]
    _tell_apart(symbols, units[0])
    whole = Assembly(source, _common_target(units), functions, variables, tuple(units), next(iter(refusals), None))
    if first := first_of(list(resources.excesses(whole))):
        raise first
    return whole


def _public_names(parts: Sequence[Assembly]) -> _Mentions:
    mentions = defaultdict(list)
    for part in parts:
        for symbol in *(each for each in part.symbols if each.linkage and not each.is_extern), *externs.needed(part):
            mentions[symbol.name].append(symbol)
    return mentions


def _undefined(parts: Sequence[Assembly], mentions: _Mentions, chosen: Mapping[str, object]) -> Iterator[AssemblyError]:
    """A function that only dead code calls may stay undefined. A variable may not, even if it is never used."""
    live = _live_functions(parts, mentions)
    private = {name: part.source for part in parts for name, each in part.units[0].names.items() if not each.linkage}
    for name in (name for name in mentions if name not in chosen):
        for symbol in mentions[name]:
            if symbol in live or (isinstance(symbol, VariableSymbol) and not externs.is_dynamic_shared(symbol)):
                hint = did_you_mean(name, chosen) or "link the file that defines it too"
                if name in private:
                    hint = f"the `{name}` of {private[name].name} is private; make it `.visible`"
                yield externs.undefined(symbol, parts[symbol.unit].source, hint)
                break


def _live_functions(parts: Sequence[Assembly], mentions: _Mentions) -> set[FunctionSymbol]:
    pending = [each for part in parts for each in part.functions if each.address_taken]
    pending += [kernel for part in parts for kernel in part.kernels]
    live = set()
    while pending:
        if (function := pending.pop()) not in live:
            live.add(function)
            pending += function.body.callees if function.body else []
            if function.linkage:
                pending += [each for each in mentions[function.name] if isinstance(each, FunctionSymbol)]
    return live


def _redirect(
    functions: Iterable[FunctionSymbol], variables: Iterable[VariableSymbol], replaced: Mapping[Linkable, Linkable]
) -> None:
    """Make code and initial values name the definitions."""
    for mention, definition in replaced.items():
        if isinstance(mention, FunctionSymbol) and isinstance(definition, FunctionSymbol):
            definition.address_taken |= mention.address_taken
        elif isinstance(mention, VariableSymbol) and isinstance(definition, VariableSymbol):
            definition.alignment = max(definition.alignment, mention.alignment)
    for body in {function.body for function in functions if function.body}:
        body.callees = [cast(FunctionSymbol, replaced.get(each, each)) for each in body.callees]
        for instruction in body.instructions:
            instruction.operands = tuple(
                each._replace(symbol=replaced[each.symbol]) if each.symbol in replaced else each  # type: ignore[index]
                for each in instruction.operands
            )
    for variable in variables:
        variable.relocations = tuple(
            each._replace(symbol=replaced.get(each.symbol, each.symbol)) for each in variable.relocations
        )


def _check_constants(variables: Iterable[VariableSymbol], units: Sequence[Unit]) -> None:
    """All units share one window of constant memory."""
    used, limit = 0, limits.MAX_CONST_BYTES
    for variable in (each for each in variables if each.space is Space.CONST):
        if (used := round_up(used, variable.alignment) + variable.size) > limit:
            message = f"with `{variable.name}`, the files' `.const` variables take {used} bytes; the limit is {limit}"
            raise located(AssemblyError(message, variable.at), units[variable.unit].source)


def _tell_apart(symbols: Iterable[Linkable], first: Unit) -> None:
    """Of symbols with one name, the first file's keeps it, or else the public one. The Nth file's becomes `NAME.N`."""
    namesakes = defaultdict(list)
    for symbol in symbols:
        namesakes[symbol.name].append(symbol)
    for name, alike in namesakes.items():
        keeper = min(alike, key=lambda each: (each is not first.names.get(name), not each.linkage, each.unit))
        for symbol in (each for each in alike if each.unit != keeper.unit):
            symbol.name = f"{name}.{symbol.unit + 1}"


def _common_target(units: Sequence[Unit]) -> Target:
    """The one that asks the most of a chip."""
    most = max(units, key=lambda unit: (unit.target.architecture, unit.target.name[-1] == "a", unit.target.name))
    for source, target, *_ in units:
        if not target.runs_on(most.target.architecture):
            message = f"no chip runs both sm_{target.name} and the sm_{most.target.name} of {most.source.name}"
            raise located(AssemblyError(message, target.at), source)
    return most.target
