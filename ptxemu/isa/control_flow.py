"""Branches, calls and exits. An opcode in angle brackets cannot be written in PTX: the assembler adds it."""

from ptxemu import jit
from ptxemu.isa.declaration import instruction
from ptxemu.jit import U32, Variable, where
from ptxemu.machine.control import calls, divergence, lifecycle
from ptxemu.machine.handlers import Indexable
from ptxemu.machine.lanes import Lanes
from ptxemu.machine.memory import access
from ptxemu.machine.warp import Warp
from ptxemu.model.conduct import Act
from ptxemu.model.program import Flow
from ptxemu.model.spaces import Address
from ptxemu.model.state import WARP_SIZE
from ptxemu.runtime import faults


@instruction("bra{.uni}", "target:label", flow=Flow.BRANCH)
def bra(warp: Warp, target: Lanes) -> None:
    divergence.branch(warp, target)


@instruction("brx.idx{.uni}", "index:u32, <targets:label*0>", flow=Flow.BRANCH, sm=30, ptx=6.0)
def brx(warp: Warp, index: Lanes, targets: Indexable) -> None:
    message = f"index {{}} is past the end of a list of {len(targets)} targets"
    warp.fault_if(index >= len(targets), faults.invalid_operand, message, index)
    chosen = Variable(jit.constant(0, U32, WARP_SIZE))
    with jit.for_each_bit(warp.mask) as lane:
        chosen.value = where(index == index[lane], targets[index[lane]], chosen.value)
    divergence.branch_each(warp, chosen.value)


@instruction("<join>", flow=Flow.JOIN)
def join(warp: Warp) -> None:
    divergence.join(warp)


@instruction("call{.uni}", "target:u64", flow=Flow.CALL, names=True)
def call(warp: Warp, target: Lanes) -> None:
    """The assembler surrounds it with the moves that put arguments on the stack and take results off."""
    calls.call(warp, target)


@instruction("<pass>", "[destination:local], [source:local], size:u32", acts=Act.COPIES | Act.PASSES)
def pass_parameter(warp: Warp, destination: Address, source: Address, size: Lanes) -> None:
    access.copy_locals(warp, destination, source, size)


@instruction("<return>", flow=Flow.RETURN)
def return_to_caller(warp: Warp) -> None:
    """In a function, every `ret` is a branch to its end, where its lanes meet and then run this."""
    calls.return_to_caller(warp)


@instruction("exit", flow=Flow.EXIT)
@instruction("ret{.uni}", flow=Flow.EXIT)
def exit_thread(warp: Warp) -> None:
    lifecycle.exit_lanes(warp)
