"""Finds the declarations that an opcode and its modifiers can mean, or explains why there are none."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ptxemu.assembler.targets import NEWEST_KNOWN_VERSION, Target
from ptxemu.base.errors import AssemblyError, Error, UnsupportedError, did_you_mean
from ptxemu.base.source import Position
from ptxemu.isa.declaration import DECLARATIONS, UNSUPPORTED, Declaration, Match, Since
from ptxemu.isa.signature import Slot
from ptxemu.model.program import parameter_names
from ptxemu.syntax import nodes

# What people who know CUDA C or another assembly language write first.
_FOREIGN_WORDS = {
    "load": "ld", "store": "st", "jmp": "bra", "jump": "bra", "br": "bra", "cmp": "setp", "return": "ret",
    "syncthreads": "bar.sync", "__syncthreads": "bar.sync", "syncwarp": "bar.warp.sync", "move": "mov",
    "i16": "s16", "i32": "s32", "i64": "s64", "float": "f32", "double": "f64", "gte": "ge", "lte": "le",
}  # fmt: skip
_CHOICES_SHOWN = 14
# ptxas lets these be written twice, and no others.
_REPEATABLE = {"sat", "satfinite", "relu", "cc", "approx", "NaN", "shiftamt", "sync", "uni"}
# To ptxas each of these is one name, so nothing may come between its words. Other modifiers go in any order.
_COMPOUNDS = """
    bar.cta bar.red bar.cta.red bar.warp barrier.cta barrier.arrive barrier.red barrier.cta.arrive barrier.cta.red
    barrier.cluster.arrive barrier.cluster.wait cp.async cp.async.commit_group cp.async.wait_group cp.async.wait_all
    cp.async.mbarrier.arrive cp.async.bulk cp.async.bulk.commit_group cp.async.bulk.wait_group cp.async.bulk.tensor
    cp.async.bulk.prefetch cp.async.bulk.prefetch.tensor cp.reduce.async.bulk cp.reduce.async.bulk.tensor
    createpolicy.cvt createpolicy.fractional createpolicy.range cvt.pack cvta.to div.full dp2a.hi dp2a.lo fence.proxy
    mad.hi mad.lo mad.wide mad24.hi mad24.lo madc.hi madc.lo mul.hi mul.lo mul.wide mul24.hi mul24.lo membar.proxy
    mbarrier.init mbarrier.inval mbarrier.expect_tx mbarrier.complete_tx mbarrier.pending_count mbarrier.arrive
    mbarrier.arrive.expect_tx mbarrier.arrive_drop mbarrier.arrive_drop.expect_tx mbarrier.test_wait mbarrier.try_wait
    mbarrier.test_wait.parity mbarrier.try_wait.parity red.async st.async setmaxnreg.dec setmaxnreg.inc shf.l shf.r
    suld.b sust.b tensormap.replace tex.base tex.level txq.level wgmma.commit_group wgmma.fence wgmma.mma_async
    wgmma.wait_group wmma.load.a wmma.load.b wmma.load.c wmma.mma wmma.store.d
""".split()  # noqa: SIM905


@dataclass(frozen=True, eq=False)
class Candidate:
    """A declaration with its modifiers filled in. The operands decide between candidates."""

    declaration: Declaration
    words: tuple[str, ...]
    modifiers: dict[str, Any]
    signature: tuple[Slot, ...]
    wanted: frozenset[str]

    @property
    def name(self) -> str:
        return ".".join((self.declaration.opcode, *self.words))


@functools.lru_cache(maxsize=1 << 14)
def candidates(opcode: str, words: tuple[str, ...]) -> tuple[Candidate, ...]:
    words = tuple(word for index, word in enumerate(words) if word not in _REPEATABLE or word not in words[:index])
    if _misordered(opcode, words):
        return ()
    matches = ((declaration, declaration.match(words)) for declaration in DECLARATIONS.get(opcode, ()))
    return tuple(
        Candidate(each, words, match.values, each.signature(match.values), frozenset(parameter_names(each.meaning)))
        for each, match in matches
        if not match.unknown and not match.missing
    )


def refuse_unsupported(node: nodes.Instruction, target: Target, *, has_candidates: bool) -> None:
    """Raises if it is valid PTX that ptxemu lacks, or would be on a newer target."""
    count = len(node.operands) if has_candidates else None
    for refusal in sorted(UNSUPPORTED.get(node.opcode, ()), key=lambda each: -each.sm):
        if refusal.modifiers.issubset(node.modifiers) and refusal.operands in (count, len(node.operands)):
            target.require(Since(refusal.sm), refusal.feature, node.at)
            raise UnsupportedError(refusal.feature, node.at)


def no_candidate(opcode: str, words: Sequence[str], target: Target, at: Position) -> Error:
    name = ".".join((opcode, *words))
    if demand := _misordered(opcode, words):
        return AssemblyError(f"`{name}` must {demand}", at)
    error = _explain(opcode, words, at) if opcode in DECLARATIONS else _unknown_opcode(opcode, at)
    if target.version > NEWEST_KNOWN_VERSION:
        return UnsupportedError(f"`{name}`, which is not in PTX {NEWEST_KNOWN_VERSION}", at, hint=error.hint)
    return error


def _misordered(opcode: str, words: Sequence[str]) -> str | None:
    if "popc" in words and {"and", "xor"} & set(words[words.index("popc") :]):
        return "have `.popc` after the operation that it counts"
    family = (each.split(".")[1:] for each in _COMPOUNDS if each.startswith(f"{opcode}."))
    longest = max((each for each in family if set(each) <= set(words)), key=len, default=[])
    return None if list(words[: len(longest)]) == longest else f"start with `{'.'.join((opcode, *longest))}`"


def _unknown_opcode(opcode: str, at: Position) -> AssemblyError:
    known = [name for name in (*DECLARATIONS, *UNSUPPORTED) if not name.startswith("<")]
    hint = f"did you mean `{_FOREIGN_WORDS[opcode]}`?" if opcode in _FOREIGN_WORDS else did_you_mean(opcode, known)
    return AssemblyError(f"there is no instruction `{opcode}`", at, hint=hint)


def _explain(opcode: str, words: Sequence[str], at: Position) -> AssemblyError:
    def distance(pair: tuple[Declaration, Match]) -> tuple[int, int]:
        return len(pair[1].unknown) + len(pair[1].missing), len(pair[1].unknown)

    declarations = DECLARATIONS[opcode]
    matches = [(each, each.match(words)) for each in declarations]
    nearest, match = min(matches, key=distance)
    name, notes = ".".join((opcode, *words)), [f"the nearest form is {nearest.pattern}"]
    if not match.unknown:
        lacking = [other.missing[0] for each, other in matches if distance((each, other)) == distance((nearest, match))]
        wanted = dict.fromkeys(word for each in lacking if each.name == match.missing[0].name for word in each.choices)
        return AssemblyError(f"`{name}` lacks {_one_of(list(wanted))}", at, notes=notes)

    word = match.unknown[0]
    if any(word in modifier.choices for each in declarations for modifier in each.modifiers):
        message = f"`.{word}` does not go with the other modifiers of `{name}`"
    else:
        message = f"`{opcode}` has no modifier `.{word}`"
    open_modifiers = match.missing or [each for each in nearest.modifiers if not set(each.choices) & set(words)]
    choices = [choice for modifier in open_modifiers for choice in modifier.choices]
    if hint := did_you_mean(_FOREIGN_WORDS.get(word, word), choices):
        hint = hint.replace("`", f"`{opcode}.", 1)
    if match.missing:
        notes.append(f"it needs {_one_of(match.missing[0].choices)}")
    place = max(index for index, each in enumerate(words) if each == word)
    column = at.column + len(".".join((opcode, *words[:place])))
    return AssemblyError(message, Position(at.line, column), hint=hint, notes=notes)


def _one_of(choices: Sequence[str]) -> str:
    listed = " ".join(f".{choice}" for choice in choices[:_CHOICES_SHOWN])
    if len(choices) > _CHOICES_SHOWN:
        listed += " ..."
    return f"`{listed}`" if len(choices) == 1 else f"one of {listed}"
