"""A line's list of the locations through which threads synchronize: flags, counters, locks and mbarriers."""

from ptxemu import jit
from ptxemu.jit import U64, Value, Variable, when
from ptxemu.observers.sanitizer import pools
from ptxemu.observers.sanitizer.state import Common, Line, Signal, exists


@jit.routine
def signal_at(common: Common, line: Line, offset: Value) -> Signal:
    """It is made if there is none."""
    with pools.for_each_linked(line.signals) as signal, when(signal.offset == offset):
        jit.leave(signal)
    signal = Signal(pools.take(common.signals, Signal))
    jit.clear(signal.pointer, Signal.SIZE)
    signal.next, signal.offset, line.signals = line.signals, offset, signal
    return signal


@jit.routine
def erase(common: Common, line: Line, overwritten: Value) -> None:
    """Drop the signals in some bytes of a line."""
    link = Variable(line.address_of("signals"))
    with jit.forever() as walk:
        signal = Signal(jit.load(link.value, jit.POINTER))
        walk.exit_if(~exists(signal))
        with when(((overwritten >> signal.offset) & jit.constant(1, U64)) == 0):
            link.value = signal.address_of("next")
        with jit.otherwise():
            jit.store(link.value, signal.next.pointer)
            jit.clear(signal.pointer, Signal.SIZE)
            pools.give_back(common.signals, signal)
