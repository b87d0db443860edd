"""How an instruction is declared. Checking, error hints and the list of supported instructions all derive from this.

    @instruction("add{.sat}.type", "d = a, b", type="s32")
    def add(a: Lanes, b: Lanes, sat: bool) -> Lanes: ...

The pattern is the opcode and its modifiers, optional ones in braces; PTX may write them in any order. A modifier is a
word, unnamed choices (`.ca|cg`), or a name whose choices a keyword gives. `signature.py` explains the operands.

The function takes by name whichever operands and modifiers it needs, and `warp` if it needs the machine. A word is a
bool and a choice its text, or None. But a name that ends in `type` is a `PtxType`, one that ends in `space` is a
`Space`, and `vec` is a count. Naming `a_selector` or `a_negated` lets operand `a` be written `%r1.b0` or `-%r1`.
If its results depend on the GPU, it takes `chip: Chip = H100`.
With `a_is_constant=False` it learns whether ptxas would know the value of `a`. `a_sinks` has a bit for each `_` in the
list `a`, and allows them even in a source. It returns its results in order.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

from ptxemu.base.forks import lazy
from ptxemu.isa.signature import Slot, parse_signature
from ptxemu.isa.types import TYPES, PtxType
from ptxemu.model.conduct import Act, Fence, Formula, Spread, Unspecified
from ptxemu.model.memory_model import Queue
from ptxemu.model.program import Flow, parameter_names
from ptxemu.model.spaces import Space

Meaning = TypeVar("Meaning", bound=Callable[..., Any])
_Fact = TypeVar("_Fact")
_Stated: TypeAlias = _Fact | Callable[..., _Fact]
"""A fact, or a function of the modifiers that gives it."""

_MODIFIER = re.compile(r"(\{?)\.([\w:|]+)\}?")
_BIT_FOR_BIT = Formula.MOVE, Formula.MASK, Formula.LOGIC, Formula.CHOICE


class Since(NamedTuple):
    """The oldest target and `.version` that have a feature.

    A text lists targets, separated by spaces. "90a" means that one alone, and "90a+" adds all later ones that end in a
    letter. "100f" adds those of them that are in its family, such as sm_100a and sm_103f.
    """

    sm: int | str = 0
    ptx: float = 1.0

    @property
    def targets(self) -> list[str]:
        return [f"sm_{name}" for name in str(self.sm).split()]


BLACKWELL = "100f 110f 120f"
"""Each target from sm_100 on that ends in a letter."""


class Modifier(NamedTuple):
    name: str
    choices: tuple[str, ...]
    optional: bool

    def value(self, word: str | None) -> Any:
        """What an instruction's function gets, given the word that was written for it, if any."""
        if self.name.endswith("type"):
            return TYPES[word] if word else None
        if self.name.endswith("space"):
            return Space(word if word == Space.CLUSTER else (word or "generic").partition("::")[0])
        if self.name == "vec":
            return int(word[1:]) if word else 1
        is_flag = self.choices == (self.name.replace("__", "::"),)
        return (word is not None) if is_flag else word


class Match(NamedTuple):
    """How written modifiers fit a declaration."""

    values: dict[str, Any]
    unknown: list[str]
    missing: list[Modifier]


@dataclass(frozen=True, eq=False)
class Declaration:
    """What `instruction` was told, which explains the fields."""

    pattern: str
    operands: str | Callable[..., str]
    choices: Mapping[str, str | Sequence[str]]
    meaning: Callable[..., Any]
    since: Since
    newer: Mapping[str, Since]
    removed: Since | None
    check: Callable[..., str | Since | Unsupported | None] | None
    flow: Flow
    takes_names: bool
    takes_sink: bool
    derived: Mapping[str, Callable[..., Hashable]]
    acts: _Stated[Act] | None
    queue: Queue | None
    fence: _Stated[Fence] | None
    formula: Formula
    spread: _Stated[Spread] | None
    unspecified: _Stated[Unspecified | None]

    @lazy
    def opcode(self) -> str:
        return re.split(r"[.{]", self.pattern, maxsplit=1)[0]

    @lazy
    def modifiers(self) -> tuple[Modifier, ...]:
        modifiers: list[Modifier] = []
        for brace, word in _MODIFIER.findall(self.pattern):
            choices = self.choices.get(word, word.split("|"))
            has_type = "type" in self.choices or any(modifier.name == "type" for modifier in modifiers)
            name = "type" if word in TYPES and not has_type else word.replace("::", "__")
            modifiers.append(
                Modifier(name, tuple(choices.split() if isinstance(choices, str) else choices), bool(brace))
            )
        return tuple(modifiers)

    def match(self, words: Sequence[str]) -> Match:
        """Each word fills the first free modifier that allows it. Only types must come in the pattern's order."""
        free, chosen, unknown, after_last_type = list(self.modifiers), {}, [], 0
        for word in words:
            eligible = self.modifiers[after_last_type if word in TYPES else 0 :]
            if modifier := next((each for each in eligible if word in each.choices and each in free), None):
                free.remove(modifier)
                if word in TYPES:
                    after_last_type = self.modifiers.index(modifier) + 1
                chosen[modifier.name] = word
            else:
                unknown.append(word)
        values = {modifier.name: modifier.value(chosen.get(modifier.name)) for modifier in self.modifiers}
        missing = [modifier for modifier in free if not modifier.optional]
        if not unknown and not missing:
            values |= {name: call_by_name(derive, values) for name, derive in self.derived.items()}
        return Match(values, unknown, missing)

    def signature(self, modifiers: Mapping[str, Any]) -> tuple[Slot, ...]:
        text = self.operands if isinstance(self.operands, str) else call_by_name(self.operands, modifiers)
        return parse_signature(text, modifiers)

    def conduct(
        self, modifiers: Mapping[str, Any]
    ) -> tuple[Act, Queue | None, Fence | None, Formula, Spread, Unspecified | None]:
        """What a `Form` with these modifiers tells its observers."""

        def stated(fact: Any) -> Any:
            return call_by_name(fact, modifiers) if callable(fact) else fact

        acts, fence, spread = stated(self.acts), stated(self.fence), stated(self.spread)
        if spread is None:
            is_packed = any(isinstance(each, PtxType) and each.count > 1 for each in modifiers.values())
            spread = Spread.PROBE if is_packed or self.formula in _BIT_FOR_BIT else Spread.SMEAR
        return acts or Act.NOTHING, self.queue, fence, self.formula, spread, stated(self.unspecified)


class Unsupported(NamedTuple):
    """Valid PTX that ptxemu does not run: an opcode, with at least these modifiers, on a target from `sm` on.

    Where the modifiers alone do not tell it from a supported form, `operands` counts them.
    """

    modifiers: frozenset[str]
    feature: str
    sm: int | str = 0
    operands: int | None = None


DECLARATIONS: dict[str, list[Declaration]] = defaultdict(list)
UNSUPPORTED: dict[str, list[Unsupported]] = defaultdict(list)


def instruction(
    pattern: str,
    operands: str | Callable[..., str] = "",
    /,
    *,
    sm: int | str = 0,
    ptx: float = 1.0,
    newer: Mapping[str, Since] | None = None,
    removed: Since | None = None,
    check: Callable[..., str | Since | Unsupported | None] | None = None,
    flow: Flow = Flow.NEXT,
    names: bool = False,
    sink: bool = False,
    derived: Mapping[str, Callable[..., Hashable]] | None = None,
    acts: _Stated[Act] | None = None,
    queue: Queue | None = None,
    fence: _Stated[Fence] | None = None,
    formula: Formula = Formula.OTHER,
    spread: _Stated[Spread] | None = None,
    unspecified: _Stated[Unspecified | None] = None,
    **choices: str | Sequence[str],
) -> Callable[[Meaning], Meaning]:
    """Declare an instruction. Several declarations may share one function; the lowest that fits the operands wins.

    `operands` may be a function of the modifiers. `newer` dates the modifiers (separated by spaces) that came after
    `sm` and `ptx`. `check` takes by name modifiers, `#` operands, `a_literal` (the bits of operand `a` if it is a
    constant, else None), `a_length` and `a_literals` (of a list), `d_is_sink`, and `words` (the modifiers as
    written). It returns why they are invalid, a `Since` that they need, `Unsupported`, or None.

    With `names`, a source may be a special register or the address of a variable.
    With `sink`, the result may be `_`.
    `derived` gives functions of the modifiers, whose results can then be taken by name as modifiers are.

    The rest is all that observers know of it, in the words of `model/conduct.py`. `acts` must be given if there is an
    address operand. `queue` is where its asynchronous work waits to be committed. `spread` is by default `PROBE` for
    moves, logic and packed types, and otherwise `SMEAR`. `acts`, `fence`, `spread` and `unspecified` may be
    functions of modifiers.
    """

    def declare(meaning: Meaning) -> Meaning:
        dated = {word: since for words, since in (newer or {}).items() for word in words.split()}
        since = Since(sm, ptx)
        declaration = Declaration(
            pattern, operands, choices, meaning, since, dated, removed, check, flow, names, sink, derived or {},
            acts, queue, fence, formula, spread, unspecified,
        )  # fmt: skip
        DECLARATIONS[declaration.opcode].append(declaration)
        return meaning

    return declare


def unsupported(name: str, feature: str | None = None, *, sm: int | str = 0, operands: int | None = None) -> None:
    """Refuse an opcode by name, or, given `opcode.modifier...`, its forms that have those modifiers."""
    opcode, *modifiers = name.split(".")
    UNSUPPORTED[opcode].append(Unsupported(frozenset(modifiers), feature or f"`{name}`", sm, operands))


def call_by_name(function: Callable[..., Any], available: Mapping[str, Any]) -> Any:
    return function(**{name: available[name] for name in parameter_names(function) if name in available})
