"""Barriers among the warps of a block, and memory fences."""

from ptxemu.isa.declaration import Since, instruction
from ptxemu.isa.load_store import SCOPES
from ptxemu.machine.control import barriers
from ptxemu.machine.lanes import Lanes
from ptxemu.machine.warp import Warp
from ptxemu.model.conduct import Act, Fence
from ptxemu.model.memory_model import Ordering
from ptxemu.model.state import BARRIERS_PER_BLOCK, WARP_SIZE
from ptxemu.model.traits import Trait

_CTA = {"cta": Since(0, 7.8)}
_OPERANDS = "number:u32, threads:u32?"


def _acts(aligned: bool = True) -> Act:
    """`bar` is `barrier.aligned`."""
    return Act.BLOCK_BARRIER | Act.ALIGNED if aligned else Act.BLOCK_BARRIER


def _check(number_literal: int | None, threads_literal: int | None = None) -> str | None:
    if number_literal is not None and number_literal >= BARRIERS_PER_BLOCK:
        return f"barriers are numbered 0 to {BARRIERS_PER_BLOCK - 1}"
    if threads_literal is not None and threads_literal % WARP_SIZE:
        return f"the count of threads must be a multiple of {WARP_SIZE}"
    return None


@instruction("bar{.cta}.sync", _OPERANDS, check=_check, newer=_CTA, acts=_acts)
@instruction("barrier{.cta}.sync{.aligned}", _OPERANDS, check=_check, sm=30, ptx=6.0, newer=_CTA, acts=_acts)
def sync(warp: Warp, number: Lanes, threads: Lanes | None) -> None:
    barriers.arrive(warp, number, threads, wait=True)


def _check_arrival(number_literal: int | None, threads_literal: int | None) -> str | None:
    return "the count of threads cannot be 0" if threads_literal == 0 else _check(number_literal, threads_literal)


@instruction(
    "bar{.cta}.arrive", "number:u32, threads:u32", check=_check_arrival, sm=20, ptx=2.0, newer=_CTA, acts=_acts
)
@instruction(
    "barrier{.cta}.arrive{.aligned}", "number:u32, threads:u32",
    check=_check_arrival, sm=30, ptx=6.0, newer=_CTA, acts=_acts,
)  # fmt: skip
def arrive(warp: Warp, number: Lanes, threads: Lanes) -> None:
    barriers.arrive(warp, number, threads, wait=False)


@instruction(
    "bar{.cta}.red.op.u32", f"d = {_OPERANDS}, c:pred", op="popc", check=_check, sm=20, ptx=2.0, newer=_CTA, acts=_acts
)
@instruction(
    "bar{.cta}.red.op.pred", f"d = {_OPERANDS}, c", op="and or", check=_check, sm=20, ptx=2.0, newer=_CTA, acts=_acts
)
@instruction(
    "barrier{.cta}.red.op{.aligned}.u32", f"d = {_OPERANDS}, c:pred",
    op="popc", check=_check, sm=30, ptx=6.0, newer=_CTA, acts=_acts,
)  # fmt: skip
@instruction(
    "barrier{.cta}.red.op{.aligned}.pred", f"d = {_OPERANDS}, c",
    op="and or", check=_check, sm=30, ptx=6.0, newer=_CTA, acts=_acts,
)  # fmt: skip
def reduce(warp: Warp, number: Lanes, threads: Lanes | None, c: Lanes, op: str) -> Lanes:
    yes, voters = barriers.vote(warp, number, threads, c)
    return {"popc": yes, "and": yes == voters, "or": yes != 0}[op]


def _fence(semantics: str | None, scope: str) -> Fence:
    return Fence(Ordering(semantics or "acq_rel", scope))


def _membar(scope: str) -> Fence:
    return _fence("sc", "gpu" if scope == "gl" else scope)


@instruction("membar.scope", scope="cta gl sys", ptx=1.4, newer={"sys": Since(20, 2.0)}, acts=Act.FENCES, fence=_membar)
@instruction(
    "fence{.semantics}.scope", semantics="sc acq_rel acquire release", scope=SCOPES, sm=70, ptx=6.0,
    newer={"cluster": Since(90, 7.8)}, acts=Act.FENCES, fence=_fence,
)  # fmt: skip
def fence(warp: Warp, scope: str) -> None:
    """Accesses take effect at once and in order here, so there is nothing to wait for."""
    if scope not in ("cta", "cluster"):
        warp.traits.add(Trait.ORDERED)
