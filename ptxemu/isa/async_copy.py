"""`cp.async`: copies from global to shared memory that go on behind a thread's back."""

from typing import Any

from ptxemu import jit
from ptxemu.isa.declaration import instruction
from ptxemu.isa.load_store import NEWER, PREFETCHES, with_policy
from ptxemu.jit import U32, where
from ptxemu.machine.asynchronous import copies, queues
from ptxemu.machine.lanes import Lanes, lane_set
from ptxemu.machine.memory import access
from ptxemu.machine.warp import Warp
from ptxemu.model.conduct import Act
from ptxemu.model.memory_model import Queue, Use
from ptxemu.model.spaces import Address
from ptxemu.runtime import faults

_PATTERN = "cp.async.level.space.global{.L2::cache_hint}{.prefetch}"
_NEWER = {words: since for words, since in NEWER.items() if words != "shared::cta"}
_COPY = "[destination], [source:global], #size"
_GROUPS: dict[str, Any] = {"sm": 80, "ptx": 7.0, "acts": Act.TRACKS, "queue": Queue.COPIES}


def _check(
    words: tuple[str, ...], level: str, size: int, present_literal: int | None = None, ignore_literal: int | None = None
) -> str | None:
    if not any(word.startswith("shared") for word in words[: words.index("global")]):
        return "the destination's space comes first, and is `.shared`"
    if size not in (sizes := (16,) if level == "cg" else (4, 8, 16)):
        return f"it copies {' or '.join(map(str, sizes))} bytes, not {size}"
    if (present_literal or 0) > size:
        return f"it cannot read {present_literal} bytes to copy {size}"
    return None if ignore_literal is None else "whether to ignore the source must be in a register"


@instruction(
    _PATTERN, lambda L2__cache_hint: with_policy(f"{_COPY}, ignore:pred", L2__cache_hint),
    level="ca cg", space="shared shared::cta", prefetch=PREFETCHES, check=_check, sm=80, ptx=7.5, newer=_NEWER,
    acts=Act.COPIES | Act.ASYNC, queue=Queue.COPIES,
)  # fmt: skip
@instruction(
    _PATTERN, lambda L2__cache_hint: with_policy(f"{_COPY}, present:u32?", L2__cache_hint),
    level="ca cg", space="shared shared::cta", prefetch=PREFETCHES, check=_check, sm=80, ptx=7.0, newer=_NEWER,
    acts=Act.COPIES | Act.ASYNC, queue=Queue.COPIES,
)  # fmt: skip
def cp_async(
    warp: Warp,
    destination: Address,
    source: Address,
    size: int,
    present: Lanes | None = None,
    ignore: Lanes | None = None,
) -> None:
    """Only the first `present` bytes are read, and the rest are zeros. With none, the source may be anywhere."""
    if present is None:
        present = jit.constant(size, U32) if ignore is None else where(ignore, 0, jit.constant(size, U32))
    warp.fault_if(present > size, faults.invalid_operand, f"a copy of {size} bytes cannot read {{}}", present)
    sources = access.locate(warp, source, present, Use.LOAD, alignment=size, mask=warp.mask & lane_set(present != 0))
    data = copies.preview(sources, warp.mask, size, present) if warp.is_observed else None
    copies.issue(warp, access.locate(warp, destination, size, Use.STORE, data=data), sources, size, present)


@instruction("cp.async.commit_group", **_GROUPS)
def commit_group(warp: Warp) -> None:
    copies.commit_group(warp)
    for hook in warp.hooks:
        hook.group_committed(warp, Queue.COPIES)


def check_pending(pending: int) -> str | None:
    return "the count is negative" if pending < 0 else None


@instruction("cp.async.wait_group", "#pending", check=check_pending, **_GROUPS)
def wait_group(warp: Warp, pending: int) -> None:
    for hook in warp.hooks:
        hook.awaiting_copies(warp, queues.group_count(pending))
    copies.wait_groups(warp, queues.group_count(pending))
    for hook in warp.hooks:
        hook.groups_awaited(warp, Queue.COPIES, pending)


@instruction("cp.async.wait_all", **_GROUPS)
def wait_all(warp: Warp) -> None:
    commit_group(warp)
    wait_group(warp, 0)
