"""What the trace, the profile and the debugger all mean by a step, and by a block."""

import operator
from collections.abc import Sequence
from typing import Any

from ptxemu.base.errors import KernelFault, LaunchError
from ptxemu.jit import Value
from ptxemu.machine.hooks import WatchedWarp
from ptxemu.model.program import Flow
from ptxemu.model.state import Shape

BlockLike = int | Sequence[int]


def lanes_taking_part(warp: WatchedWarp) -> Value:
    """Before a step: the lanes whose guard is true. A branch's guard is its condition, so there it is the path."""
    return warp.state.active if warp.form.flow is Flow.BRANCH else warp.mask


def is_within_a_step(fault: KernelFault) -> bool:
    """Such a step has been counted, but has not run."""
    return fault.kind not in ("deadlock", "step-limit")


def block_in(grid: Shape, block: Any, option: str) -> Shape:
    """A block of the grid, from its x or up to three coordinates."""
    try:
        given = [operator.index(each) for each in (block if isinstance(block, tuple | list) else [block])]
    except TypeError:
        given = []
    if not 1 <= len(given) <= 3:
        raise LaunchError(f"a block is one to three integers, not {block!r}", limit=option)
    x, y, z, *_ = *given, 0, 0
    if not all(0 <= index < size for index, size in zip((x, y, z), grid, strict=True)):
        raise LaunchError(f"there is no block {x, y, z} in a grid of {grid}", limit=option)
    return x, y, z


def number_below(limit: int, number: Any, noun: str, option: str) -> int:
    """The number of a warp or a lane."""
    if not hasattr(number, "__index__") or not 0 <= number < limit:
        known = f"they are numbered 0 to {limit - 1}" if limit > 1 else f"there is only {noun} 0"
        raise LaunchError(f"there is no {noun} {number!r}: {known}", limit=option)
    return operator.index(number)
