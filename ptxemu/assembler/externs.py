"""The names that a unit leaves to others, and what becomes of them if it stands alone."""

from dataclasses import replace

from ptxemu.assembler.assembly import Assembly
from ptxemu.assembler.symbols import Linkable, VariableSymbol
from ptxemu.base.errors import AssemblyError, first_of, located
from ptxemu.base.source import Source
from ptxemu.model.spaces import Space

_HOW_TO_LINK = "link the file that defines it, with `--link FILE` or `ptxemu.link`"


def needed(assembly: Assembly) -> list[Linkable]:
    """Its `.extern` variables, used or not, and the `.extern` functions that it mentions anywhere."""
    called = {callee for function in assembly.functions if function.body for callee in function.body.callees}
    return [
        *(each for each in assembly.variables if each.is_extern),
        *(each for each in assembly.functions if each.is_extern and (each.address_taken or each in called)),
    ]


def is_dynamic_shared(symbol: Linkable) -> bool:
    return isinstance(symbol, VariableSymbol) and symbol.space is Space.SHARED and symbol.is_unsized


def undefined(symbol: Linkable, source: Source, hint: str = _HOW_TO_LINK) -> AssemblyError:
    return located(AssemblyError(f"`{symbol.name}` is `.extern`, and nothing defines it", symbol.at, hint=hint), source)


def standing_alone(assembly: Assembly) -> Assembly:
    """As ptxas and the driver take a whole program: a variable with a size is defined here, and the rest are errors.

    The errors wait for a launch, since the module may yet be linked. It takes over the symbols of `assembly`.
    """
    errors, warnings = [], []
    for symbol in needed(assembly):
        if isinstance(symbol, VariableSymbol) and not symbol.is_unsized:
            symbol.linkage = None
            problem = f"`{symbol.name}` is `.extern` and nothing defines it, so it becomes this file's own variable"
            warnings.append(f"line {symbol.at.line}: {problem}; {_HOW_TO_LINK}")
        elif not (is_dynamic_shared(symbol) if isinstance(symbol, VariableSymbol) else symbol.body):
            errors.append(undefined(symbol, assembly.source))
    return replace(assembly, unresolved=first_of(errors), warnings=tuple(warnings))
