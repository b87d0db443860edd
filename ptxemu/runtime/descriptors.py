"""Decodes the instruction descriptor of a `tcgen05.mma`, which is in a register, so that only a launch knows it."""

from __future__ import annotations

import ctypes
from typing import Protocol

from ptxemu import jit
from ptxemu.base.forks import LOCK
from ptxemu.jit import Host
from ptxemu.model.state import WarpState
from ptxemu.model.tensor_memory import (
    TensorWork,
)
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.faults import make_fault, refuse


class IllegalDescriptor(Exception):
    """Its text says why. If `is_unsupported`, a GPU may take it, and the text names the feature."""

    def __init__(self, why: str, *, is_unsupported: bool = False) -> None:
        super().__init__(why)
        self.is_unsupported = is_unsupported


class DescriptorReader(Protocol):
    def recipe(self, descriptor: int) -> Host[TensorWork]:
        """The work that an instruction descriptor asks for, less the other operands. It is never freed."""


@jit.callback
def decode(execution: Execution, warp: Host[WarpState], lanes: int, reader: DescriptorReader, descriptor: int) -> int:
    try:
        with LOCK:
            return ctypes.addressof(reader.recipe(descriptor))
    except IllegalDescriptor as error:
        if error.is_unsupported:
            refuse(execution, warp, lanes, str(error))
        message = f"the instruction descriptor {descriptor:#010x} {error}"
        hint = f"`ptxemu layout {execution.program.instructions[warp.pc].form.name} {descriptor:#x}` shows its fields"
        raise make_fault(execution, warp, lanes, "invalid-operand", message, hint=hint) from None
