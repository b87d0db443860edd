"""Finds the declarations that an opcode and its modifiers can mean."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ptxemu.assembler.targets import Target
from ptxemu.base.errors import UnsupportedError
from ptxemu.isa.declaration import DECLARATIONS, UNSUPPORTED, Declaration, Since
from ptxemu.isa.signature import Slot
from ptxemu.model.program import parameter_names
from ptxemu.syntax import nodes

# ptxas lets these be written twice, and no others.
_REPEATABLE = {"sat", "satfinite", "relu", "cc", "approx", "NaN", "shiftamt", "sync", "uni"}
# To ptxas each of these is one name, so nothing may come between its words. Other modifiers go in any order.
_COMPOUNDS = """
    bar.cta bar.red bar.cta.red bar.warp barrier.cta barrier.arrive barrier.red barrier.cta.arrive barrier.cta.red
    barrier.cluster.arrive barrier.cluster.wait cp.async cp.async.commit_group cp.async.wait_group cp.async.wait_all
    cp.async.mbarrier.arrive cp.async.bulk cp.async.bulk.commit_group cp.async.bulk.wait_group cp.async.bulk.tensor
    clusterlaunchcontrol.try_cancel.async clusterlaunchcontrol.query_cancel mbarrier.check_layout st.bulk
    cp.async.bulk.prefetch cp.async.bulk.prefetch.tensor cp.reduce.async.bulk cp.reduce.async.bulk.tensor
    createpolicy.cvt createpolicy.fractional createpolicy.range cvt.pack cvta.to div.full dp2a.hi dp2a.lo fence.proxy
    clmad.hi clmad.lo mad.hi mad.lo mad.wide mad24.hi mad24.lo madc.hi madc.lo mul.hi mul.lo mul.wide mul24.hi mul24.lo
    mbarrier.init mbarrier.inval mbarrier.expect_tx mbarrier.complete_tx mbarrier.pending_count mbarrier.arrive
    mbarrier.arrive.expect_tx mbarrier.arrive_drop mbarrier.arrive_drop.expect_tx mbarrier.test_wait mbarrier.try_wait
    mbarrier.test_wait.parity mbarrier.try_wait.parity red.async st.async setmaxnreg.dec setmaxnreg.inc shf.l shf.r
    suld.b sust.b tcgen05.alloc tcgen05.commit tcgen05.cp tcgen05.dealloc tcgen05.ld tcgen05.mma tcgen05.mma.ws
    tcgen05.relinquish_alloc_permit tcgen05.st tcgen05.wait::ld tcgen05.wait::st membar.proxy
    tensormap.replace tex.base tex.level txq.level wgmma.commit_group wgmma.fence wgmma.mma_async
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
    if misordered(opcode, words):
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
    for refusal in sorted(UNSUPPORTED.get(node.opcode, ()), key=lambda each: each.sm == 0):
        if refusal.modifiers.issubset(node.modifiers) and refusal.operands in (count, len(node.operands)):
            target.require(Since(refusal.sm), refusal.feature, node.at)
            raise UnsupportedError(refusal.feature, node.at)


def misordered(opcode: str, words: Sequence[str]) -> str | None:
    if "popc" in words and {"and", "xor"} & set(words[words.index("popc") :]):
        return "have `.popc` after the operation that it counts"
    family = (each.split(".")[1:] for each in _COMPOUNDS if each.startswith(f"{opcode}."))
    longest = max((each for each in family if set(each) <= set(words)), key=len, default=[])
    return None if list(words[: len(longest)]) == longest else f"start with `{'.'.join((opcode, *longest))}`"
