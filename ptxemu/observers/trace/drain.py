"""Empties the trace's buffer into its file, during a launch."""

from __future__ import annotations

from dataclasses import dataclass

from ptxemu import jit
from ptxemu.jit import Host
from ptxemu.observers.trace.files import TraceWriter
from ptxemu.observers.trace.items import Buffer
from ptxemu.observers.trace.records import Decoder
from ptxemu.runtime.execution import Execution


@dataclass(frozen=True)
class Drain:
    """`items` is the memory that `buffer` points to."""

    buffer: Host[Buffer]
    items: memoryview
    decoder: Decoder
    writer: TraceWriter

    def empty(self) -> None:
        used, self.buffer.used = self.buffer.used, 0
        self.writer.write(self.decoder.decode(self.items[:used]))

    def close(self) -> None:
        with self.writer:
            self.empty()
            if self.buffer.current.kept:
                self.writer.write([self.decoder.unfinished(self.buffer.current)])


@jit.callback
def drain(execution: Execution) -> None:
    execution.attached(Drain).empty()
