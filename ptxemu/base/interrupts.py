"""Holding Ctrl-C back from code that an exception must not strike in the middle of."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass
class HeldInterrupt:
    """`would_raise` is false under a handler of the program's own, which may want the work to go on."""

    arrived: bool = False
    would_raise: bool = False


@contextlib.contextmanager
def interrupts_held(*, deliver: bool = True) -> Iterator[HeldInterrupt]:
    """An interrupt is only noted. With `deliver`, its handler gets it when the block ends."""
    held, handler = HeldInterrupt(), signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield held
        return

    def note(number: int, frame: object) -> None:
        held.arrived, held.would_raise = True, handler is signal.default_int_handler

    signal.signal(signal.SIGINT, note)
    try:
        yield held
    finally:
        signal.signal(signal.SIGINT, handler)
        if held.arrived and deliver:
            signal.raise_signal(signal.SIGINT)
