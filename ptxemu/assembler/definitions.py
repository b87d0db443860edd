"""Which definition a public name stands for when several units mention it. The rules are nvlink's."""

from collections.abc import Iterator, Sequence

from ptxemu.assembler import variables
from ptxemu.assembler.assembly import Unit
from ptxemu.assembler.symbols import FunctionSymbol, Linkable, Prototype, VariableSymbol
from ptxemu.base.errors import AssemblyError, located


def choose(mentions: Sequence[Linkable]) -> Linkable | None:
    """A `.visible` one, else the first `.weak` one, else the largest `.common` one, else what ptxemu supplies."""
    definitions = [each for each in mentions if not each.is_extern]
    commons = [each for each in definitions if _is_common(each)]
    ranked = [
        *filter(_is_strong, definitions),
        *(each for each in definitions if each.linkage == "weak"),
        *sorted(commons, key=lambda each: -_size(each)),
        *(each for each in mentions if isinstance(each, FunctionSymbol) and each.body),
    ]
    return ranked[0] if ranked else None


def conflicts(mentions: Sequence[Linkable], chosen: Linkable, units: Sequence[Unit]) -> Iterator[AssemblyError]:
    """Each error lies at one mention, and names the place of the chosen one."""
    place = f"{units[chosen.unit].source.name}:{chosen.at.line}"
    for each in mentions:
        if each is chosen:
            continue
        hint = None
        if _is_strong(each) or _comes_too_late(each, chosen):
            message = f"`{each.name}` is defined twice: here, and at {place}"
            hint = "declare it `.extern` in one file, or leave out `.visible` to keep it private"
        elif difference := _difference(each, chosen):
            message = f"`{each.name}` {difference[0]} here, but {difference[1]} at {place}"
        else:
            continue
        yield located(AssemblyError(message, each.at, hint=hint), units[each.unit].source)


def _is_common(symbol: Linkable) -> bool:
    """With an initial value, a `.common` variable is an ordinary definition."""
    return isinstance(symbol, VariableSymbol) and symbol.linkage == "common" and not symbol.initial


def _is_strong(symbol: Linkable) -> bool:
    return symbol.linkage in ("visible", "common") and not _is_common(symbol)


def _comes_too_late(mention: Linkable, chosen: Linkable) -> bool:
    """nvlink takes a `.common` variable before a `.visible` one that has no initial value, but not after it."""
    is_blank = isinstance(chosen, VariableSymbol) and chosen.linkage == "visible" and not chosen.initial
    return _is_common(mention) and is_blank and chosen.unit < mention.unit


def _size(symbol: Linkable) -> int:
    return symbol.size if isinstance(symbol, VariableSymbol) else 0


def _difference(mention: Linkable, chosen: Linkable) -> tuple[str, str] | None:
    """What each of the two is, if they cannot be the same thing. A variable's type does not matter."""
    if _kind(mention) != _kind(chosen):
        return f"is {_kind(mention)}", _kind(chosen)
    if isinstance(mention, FunctionSymbol) and isinstance(chosen, FunctionSymbol):
        ours, theirs = _spelled(mention.prototype), _spelled(chosen.prototype)
        if ours != theirs and not chosen.is_extern:
            return f"has the prototype `{ours}`", f"`{theirs}`"
        if not variables.same_layout(mention.prototype, chosen.prototype):
            return "aligns its parameters in one way", "in another"
    elif isinstance(mention, VariableSymbol) and not mention.is_unsized:
        fits = mention.size <= _size(chosen) if _is_common(mention) else mention.size == _size(chosen)
        if not fits:
            return f"is {mention.size} bytes", str(_size(chosen))
    return None


def _kind(symbol: Linkable) -> str:
    if isinstance(symbol, FunctionSymbol):
        return "a kernel" if symbol.is_kernel else "a function"
    return f"a {'managed ' * symbol.is_managed}`.{symbol.space}` variable"


def _spelled(prototype: Prototype) -> str:
    """As nvlink sees it: signs do not matter, and only 32 and 64 bits can be a float."""

    def type_of(formal: VariableSymbol) -> str:
        name = formal.type.name if formal.type.name in ("f32", "f64") else f"b{formal.type.bits}"
        return name + f"[{formal.size // formal.type.size}]" if formal.dimensions or formal.vector > 1 else name

    results, parameters = (", ".join(map(type_of, side)) for side in (prototype.results, prototype.parameters))
    return f"({parameters}) -> {results}" if results else f"({parameters})"
