"""Follows garbage through a kernel's registers, as a set of lanes for each. `runtime/garbage.py` says where."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

from ptxemu import jit
from ptxemu.jit import BOOL, U32, Value, when, where
from ptxemu.machine.hooks import WatchedWarp
from ptxemu.machine.lanes import Lanes, lane_set
from ptxemu.model.conduct import Formula, Spread
from ptxemu.model.state import ALL_LANES, Cluster, Frame
from ptxemu.observers.filter import clocks
from ptxemu.observers.filter.doubt import suspect_if
from ptxemu.observers.filter.runtime.garbage import GarbageRoute
from ptxemu.observers.filter.state import Ledger


def start_block(ledger: Ledger, cluster: Cluster) -> None:
    """Each warp's sets lie as the registers do in its frame, where those that may be read unwritten come first."""
    kernel = cluster.launch.kernel
    with when(kernel.unwritten_bytes != 0), jit.for_range(cluster.warp_count) as index:
        jit.clear(ledger.garbage + index * kernel.frame_bytes + Frame.SIZE, kernel.unwritten_bytes, 0xFF)


def check_inputs(warp: WatchedWarp, route: GarbageRoute, arguments: Mapping[str, Any]) -> None:
    form, refused = warp.form, _lanes_in(warp, route.refused)
    if form.spread is Spread.ACCUMULATE:
        # With scale-d off, a `wgmma` does not read its accumulators.
        others = _lanes_in(warp, [index for index in route.refused if index not in form.outputs[0].operands])
        refused = where(jit.any_of(arguments["scale_d"]), refused, others)
    elif form.spread is Spread.SHUFFLE:
        # The lanes that take it may be at another instruction.
        refused |= where(warp.mask == ALL_LANES, 0, _lanes_in(warp, route.passed))
    if route.refused or form.takes_warp:
        suspect_if((refused & warp.mask) != 0, "a use of a register that was never written")


def set_results(warp: WatchedWarp, route: GarbageRoute, arguments: Mapping[str, Any]) -> None:
    form, spoilt = warp.form, _lanes_in(warp, route.passed)
    if form.formula is Formula.CHOICE and form.kinds[-1].type is BOOL:
        first, second, choice = (
            _lanes_in(warp, [index for index in route.passed if index in each.operands]) for each in form.inputs
        )
        takes_first = lane_set(arguments[form.inputs[-1].name])
        spoilt = choice | (first & takes_first) | (second & ~takes_first)
    _set(warp, route.results, spoilt)


def shuffle(warp: WatchedWarp, route: GarbageRoute, sources: Lanes) -> None:
    _set(warp, route.results, lane_set((((_lanes_in(warp, route.passed) & warp.mask) >> sources) & 1) != 0))


def _lanes_in(warp: WatchedWarp, indices: Sequence[int]) -> Value:
    return functools.reduce(operator.or_, (jit.load(_place(warp, each), U32) for each in indices), jit.constant(0, U32))


def _set(warp: WatchedWarp, indices: Sequence[int], spoilt: Value) -> None:
    for place in (_place(warp, index) for index in indices):
        jit.store(place, (jit.load(place, U32) & ~warp.mask) | (spoilt & warp.mask))


def _place(warp: WatchedWarp, index: int) -> Value:
    sets = clocks.ledger_of(warp.state).garbage + warp.state.index * warp.launch.kernel.frame_bytes
    return sets + warp.step.operands[index].register
