"""A function of the program's that runs in a stream."""

from dataclasses import dataclass

from ptxemu.host.core.process import Process
from ptxemu.host.core.streams import Operation, Work


@dataclass(eq=False)
class HostFunction(Work):
    process: Process
    address: int
    data: int

    def run(self, operation: Operation) -> None:
        self._call(self.data)

    def _call(self, *arguments: int) -> None:
        with self.process.lent_thread.borrowed() as caller:
            self.process.show_printed(caller)
        self.process.lent_thread.call(self.address, *arguments)


@dataclass(eq=False)
class StreamCallback(HostFunction):
    """The older kind. It is told its stream and how things stand, and runs even after a fault."""

    stream_number: int

    def run(self, operation: Operation) -> None:
        self._call(self.stream_number, operation.stream.context.ruin, self.data)

    skip = run
