"""What the manual leaves open is undefined, as what was never written is. It is no fault until it matters."""

import functools
import inspect
import operator

from ptxemu import jit
from ptxemu.jit import U32, U64, Value, when
from ptxemu.machine import handlers
from ptxemu.machine.hooks import WatchedWarp
from ptxemu.machine.lanes import Lanes, lane_set
from ptxemu.model.conduct import Unspecified
from ptxemu.model.program import Style
from ptxemu.model.state import WARP_SIZE, Callee, Frame
from ptxemu.observers.sanitizer import origins
from ptxemu.observers.sanitizer.runtime.plans import Role
from ptxemu.observers.sanitizer.state import WarpWatch, watch_of
from ptxemu.observers.sanitizer.values import registers

_PERIOD = 4
"""A rule may give its lanes for up to this many results in turn."""


def check(warp: WatchedWarp, rule: Unspecified) -> None:
    """The instruction's results have been marked by what its operands hold."""
    form, operands, arguments = warp.form, handlers.FrameOperands(warp), dict[str, object]()
    for name in inspect.signature(rule.where).parameters:
        binding = next((each for each in form.inputs if each.name == name), None)
        if binding:
            values = [handlers.fetch(warp, operands, index) for index in binding.operands]
            arguments[name] = values if binding.style is Style.LIST else values[0]
        else:
            arguments[name] = dict(form.constants)[name]
    found = rule.where(**arguments)
    in_turn = [warp.mask & lane_set(each) for each in (found if isinstance(found, list) else [found])]
    with when(functools.reduce(operator.or_, in_turn) != 0, unlikely=True):
        _spoil(watch_of(warp.state), jit.concatenate([in_turn[index % len(in_turn)] for index in range(_PERIOD)]))


@jit.routine
def start_results(watch: WarpWatch, lanes: Value, frame: Frame, callee: Callee) -> None:
    """A function is called, and has not set its results yet."""
    state, size = watch.state, watch.common.sites[callee.entry].result_bytes
    with when(size != 0), jit.for_each_bit(lanes) as lane:
        start = state.local + lane * state.launch.local_bytes + frame.locals[lane]
        jit.clear(start + watch.cluster.to_undefined, size, 0xFF)
        with jit.for_range(size, step=U32.size) as offset:
            jit.store(start + offset + watch.cluster.to_origins, origins.at(state.pc, origins.NO_RESULT))


@jit.routine
def _spoil(watch: WarpWatch, in_turn: Lanes) -> None:
    state, everything = watch.state, jit.constant(-1, U64, WARP_SIZE)
    with registers.for_each_register(registers.plan_of(watch, state.pc), Role.RESULT) as operand:
        lanes = in_turn[operand.index % _PERIOD]
        registers.set_undefined(state, operand, lanes, everything, origins.at(state.pc, origins.UNSPECIFIED))
