"""A kernel while it runs. It holds no lock, and may be waiting for the host or for another stream."""

import time

from ptxemu.base.errors import KernelFault
from ptxemu.engine.runner import Runner
from ptxemu.host.core.limits import HEAP_SIZE, PRINTF_FIFO_SIZE
from ptxemu.host.core.mirrors import Mirrors
from ptxemu.host.core.process import Process
from ptxemu.host.core.streams import Operation
from ptxemu.host.link.channel import Disconnected

_NAP_SECONDS = 0.005
_SECONDS_ALONE = 2.0
_LIMIT_OF_CALL = {"malloc": HEAP_SIZE, "vprintf": PRINTF_FIFO_SIZE}


class RunningKernel:
    def __init__(self, process: Process, operation: Operation, runner: Runner) -> None:
        self._process, self._operation, self._runner = process, operation, runner
        self._mirrors = Mirrors(process.memory)
        self._alone_until = time.monotonic() + _SECONDS_ALONE

    def run(self) -> KernelFault | None:
        execution, fault = self._runner.execution, None
        execution.may_be_released = self._may_be_released
        execution.memory.on_map.append(lambda slot, _: self._mirrors.fetch(slot))
        try:
            with self._process.client.unlocked(), self._runner:
                self._runner.run(self._between_slices)
        except KernelFault as raised:
            fault = raised
        self._mirrors.store()
        self._process.printed += execution.stdout
        in_use = self._operation.stream.context.limits_in_use
        in_use.update(limit for name, limit in _LIMIT_OF_CALL.items() if execution.system_calls[name])
        return fault

    def _may_be_released(self, fingerprint: bytes) -> bool:
        process = self._process
        time.sleep(_NAP_SECONDS)
        self._mirrors.exchange()
        with process.client.lock:
            return process.scheduler.may_be_released(self._operation, fingerprint, process.has_other_threads)

    def _between_slices(self, started: int, clusters: int) -> None:
        if self._process.client.memory.is_gone:
            raise Disconnected
        # One that counts or reads the clock as it waits never repeats a state, so it only looks slow.
        if time.monotonic() > self._alone_until and self._runner.could_poll:
            self._alone_until = time.monotonic() + _SECONDS_ALONE
            self._mirrors.exchange()
            with self._process.client.lock:
                self._process.scheduler.start_what_is_ready()
