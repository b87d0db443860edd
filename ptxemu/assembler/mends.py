"""Explains why an opcode and its modifiers mean no instruction. What it suggests is whole, and valid for the target."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence

from ptxemu.assembler.matching import Candidate, candidates, misordered
from ptxemu.assembler.targets import NEWEST_KNOWN_VERSION, Target
from ptxemu.base.errors import AssemblyError, Error, UnsupportedError, did_you_mean, near_words
from ptxemu.base.source import Position
from ptxemu.isa.declaration import DECLARATIONS, UNSUPPORTED, Declaration, Match
from ptxemu.isa.types import TYPES

# What people who know CUDA C or another assembly language write first.
_FOREIGN_WORDS = {
    "load": "ld", "store": "st", "jmp": "bra", "jump": "bra", "br": "bra", "cmp": "setp", "return": "ret",
    "syncthreads": "bar.sync", "__syncthreads": "bar.sync", "syncwarp": "bar.warp.sync", "move": "mov",
    "i16": "s16", "i32": "s32", "i64": "s64", "float": "f32", "double": "f64", "gte": "ge", "lte": "le",
    "xor": "bfly", "exp2": "ex2", "log2": "lg2",
}  # fmt: skip
# Adding these changes nothing of what was meant.
_FORMALITIES = "sync", "aligned"
_CHOICES_SHOWN = 14

_Words = tuple[str, ...]
TakesOperands = Callable[[Sequence[Candidate]], bool]


def no_candidate(opcode: str, words: _Words, target: Target, at: Position, takes_operands: TakesOperands) -> Error:
    name = ".".join((opcode, *words))
    if demand := misordered(opcode, words):
        return AssemblyError(f"`{name}` must {demand}", at)
    if opcode in DECLARATIONS:
        error = _Mender(opcode, target, takes_operands).explain(words, at)
    else:
        known = [each for each in (*DECLARATIONS, *UNSUPPORTED) if not each.startswith("<")]
        hint = f"did you mean `{_FOREIGN_WORDS[opcode]}`?" if opcode in _FOREIGN_WORDS else did_you_mean(opcode, known)
        error = AssemblyError(f"there is no instruction `{opcode}`", at, hint=hint)
    if target.version > NEWEST_KNOWN_VERSION:
        return UnsupportedError(f"`{name}`, which is not in PTX {NEWEST_KNOWN_VERSION}", at, hint=error.hint)
    return error


class _Mender:
    def __init__(self, opcode: str, target: Target, takes_operands: TakesOperands) -> None:
        self._opcode, self._target, self._takes_operands = opcode, target, takes_operands
        self._declarations = DECLARATIONS[opcode]
        choices = (word for each in self._declarations for modifier in each.modifiers for word in modifier.choices)
        self._vocabulary = list(dict.fromkeys(choices))

    def explain(self, words: _Words, at: Position) -> AssemblyError:
        matches = {each: each.match(words) for each in self._declarations}
        nearest = min(matches, key=lambda each: (*_distance(matches[each]), not self._is_available(each, ())))
        match, name = matches[nearest], self._name(words)
        if not match.unknown:
            return self._lacking(words, matches, nearest, at)
        word = match.unknown[0]
        place = max(index for index, each in enumerate(words) if each == word)
        if word in self._vocabulary:
            message = f"`.{word}` does not go with the other modifiers of `{name}`"
        else:
            message = f"`{self._opcode}` has no modifier `.{word}`"
        edits = ((*words[:place], *others, *words[place + 1 :]) for others in self._replacements(word))
        mends = self._valid(whole for each in edits for whole in self._completed(each, _FORMALITIES))
        if mends:
            hint, notes = f"did you mean `{self._name(mends[0])}`?", []
        else:
            hint, notes = None, [f"the nearest form is {nearest.pattern}"]
            notes += [f"it needs {_one_of(each.choices)}" for each in match.missing[:1]]
        column = at.column + len(self._name(words[:place]))
        return AssemblyError(message, Position(at.line, column), hint=hint, notes=notes)

    def _lacking(
        self, words: _Words, matches: dict[Declaration, Match], nearest: Declaration, at: Position
    ) -> AssemblyError:
        """Each declaration that is as near adds its choices, as `rcp.approx` does to `rcp.rn`."""
        tied = {each: match for each, match in matches.items() if _distance(match) == _distance(matches[nearest])}
        added = {
            _with_words(each, words, {match.missing[0].name: choice}): choice
            for each, match in tied.items()
            for choice in match.missing[0].choices
        }
        wanted = [added[each] for each in self._valid(added)] or matches[nearest].missing[0].choices
        mends = self._valid(self._completed(words, {*_FORMALITIES, *wanted})) if len(set(wanted)) == 1 else []
        return AssemblyError(
            f"`{self._name(words)}` lacks {_one_of(list(dict.fromkeys(wanted)))}",
            at,
            hint=f"did you mean `{self._name(mends[0])}`?" if mends else None,
            notes=[f"the nearest form is {nearest.pattern}"],
        )

    def _replacements(self, word: str) -> Iterator[_Words]:
        """Best first. A float never becomes an integer, with which the instruction would compute something else."""
        if word in _FOREIGN_WORDS:
            yield (_FOREIGN_WORDS[word],)
        if word in TYPES:
            kinds = "b" if TYPES[word].is_float else "bus"
            yield from ((f"{kind}{TYPES[word].bits}",) for kind in kinds)
        elif word in self._vocabulary:
            yield ()  # It is spelled right, so it may be one too many.
        else:
            yield from ((each,) for each in near_words(word, self._vocabulary, most=3))

    def _completed(self, words: _Words, allowed: Container[str]) -> Iterator[_Words]:
        """For each declaration that lacks no words but those that are `allowed`."""
        for declaration in self._declarations:
            match = declaration.match(words)
            can_fill = all(len(each.choices) == 1 and each.choices[0] in allowed for each in match.missing)
            if can_fill and not match.unknown:
                yield _with_words(declaration, words, {each.name: each.choices[0] for each in match.missing})

    def _valid(self, spellings: Iterable[_Words]) -> list[_Words]:
        """Those that take the operands as they stand, or else those that no operands could make invalid."""
        found = {
            words: [each for each in candidates(self._opcode, words) if self._is_available(each.declaration, words)]
            for words in spellings
        }
        fitting = [words for words in found if found[words] and self._takes_operands(found[words])]
        return fitting or [words for words in found if any(not each.declaration.check for each in found[words])]

    def _is_available(self, declaration: Declaration, words: _Words) -> bool:
        needs = declaration.since, *(declaration.newer[word] for word in words if word in declaration.newer)
        is_gone = declaration.removed is not None and self._target.allows(declaration.removed)
        return all(map(self._target.allows, needs)) and not is_gone

    def _name(self, words: _Words) -> str:
        return ".".join((self._opcode, *words))


def _distance(match: Match) -> tuple[int, int]:
    return len(match.unknown) + len(match.missing), len(match.unknown)


def _with_words(declaration: Declaration, words: _Words, added: dict[str, str]) -> _Words:
    """In the order of the pattern. `added` goes by the modifiers' names."""
    left, ordered = list(words), []
    for modifier in declaration.modifiers:
        if modifier.name in added:
            ordered.append(added[modifier.name])
        elif word := next((each for each in left if each in modifier.choices), None):
            left.remove(word)
            ordered.append(word)
    return (*ordered, *left)


def _one_of(choices: Sequence[str]) -> str:
    listed = " ".join(f".{choice}" for choice in choices[:_CHOICES_SHOWN])
    if len(choices) > _CHOICES_SHOWN:
        listed += " ..."
    return f"`{listed}`" if len(choices) == 1 else f"one of {listed}"
