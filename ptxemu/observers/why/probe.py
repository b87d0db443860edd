"""Asks an instruction which bytes of its result are bytes of its inputs, by running it with each of those changed."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence

import numpy as np

from ptxemu import jit
from ptxemu.jit import BOOL, U32, Link, Struct, Value
from ptxemu.machine.handlers import handler
from ptxemu.model.program import Instruction
from ptxemu.model.state import ALL_LANES, WARP_SIZE, Frame, OperandRecord, Step, WarpState
from ptxemu.runtime.pages import host_address

_REGISTER_BYTES = WARP_SIZE * 8
_CHANGES = 0xA5, 0x5A

ByteOf = tuple[int, int]
"""An operand's index, and which of its bytes."""


class _Trial(Struct):
    state = Link(lambda: WarpState)
    step = Link(lambda: Step)


@functools.cache
def _runner() -> jit.EntryPoint:
    return jit.EntryPoint(_run, _Trial, optimize=False)


def _run(trial: _Trial) -> Value:
    jit.call_pointer(trial.step.handler, Step, trial.state, trial.step)
    return jit.constant(0, U32)


def copied_bytes(instruction: Instruction, inputs: dict[int, int], result: int) -> list[list[ByteOf] | None]:
    """For each byte of operand `result`, the bytes that it follows. None if it changes, but follows none.

    `inputs` has the bits of each register that the instruction reads. It must compute, and do nothing else.
    """
    kinds, operands = instruction.form.kinds, instruction.operands
    sizes = {
        index: kind.register.size for index, kind in enumerate(kinds) if kind.register and kind.register is not BOOL
    }
    varied = [(index, byte) for index in inputs if index in sizes for byte in range(sizes[index])][: WARP_SIZE - 1]
    frame = np.zeros(Frame.SIZE + len(operands) * _REGISTER_BYTES, np.uint8)

    def lanes_of(index: int) -> np.ndarray[tuple[int, ...], np.dtype[np.uint8]]:
        size = sizes.get(index, 1)
        return frame[Frame.SIZE + index * _REGISTER_BYTES :][: WARP_SIZE * size].reshape(WARP_SIZE, size)

    outcomes = []
    for change in _CHANGES:
        for index, bits in inputs.items():
            lanes_of(index)[:] = [*bits.to_bytes(sizes[index], "little")] if index in sizes else 0xFF * bits
        for lane, (index, byte) in enumerate(varied, 1):
            lanes_of(index)[lane, byte] ^= change
        _execute(instruction, host_address(frame))
        outcomes.append(lanes_of(result)[: len(varied) + 1].T.tolist())
    return [_followed(inputs, varied, columns) for columns in zip(*outcomes, strict=True)]


def _followed(inputs: dict[int, int], varied: Sequence[ByteOf], outcomes: Sequence[list[int]]) -> list[ByteOf] | None:
    usual = outcomes[0][0]
    followed = [
        (index, byte)
        for lane, (index, byte) in enumerate(varied, 1)
        if ((inputs[index] >> (8 * byte)) & 0xFF) == usual
        and all(each[lane] == (usual ^ change) for each, change in zip(outcomes, _CHANGES, strict=True))
    ]
    return followed if followed or all(each == usual for outcome in outcomes for each in outcome) else None


def _execute(instruction: Instruction, frame: int) -> None:
    places = [(Frame.SIZE + index * _REGISTER_BYTES, each.number) for index, each in enumerate(instruction.operands)]
    operands = (OperandRecord.ctype * len(places))(*(OperandRecord.ctype(*each) for each in places))
    step = Step.ctype(handler(instruction.form, ()).address, operands=ctypes.addressof(operands), guard_flip=ALL_LANES)
    state = WarpState.ctype(active=ALL_LANES, live=ALL_LANES, frame=frame)
    trial = _Trial.ctype(ctypes.addressof(state), ctypes.addressof(step))
    _runner()(None, ctypes.addressof(trial))
