"""`ldmatrix`, `stmatrix` and `movmatrix`: 8 x 8 matrices of 16-bit elements, each one register wide.

In memory a matrix is 8 rows of 16 bytes, anywhere. Lane 8 i + r gives the address of row r of matrix i.
"""

from ptxemu import jit
from ptxemu.isa.declaration import Since, instruction, unsupported
from ptxemu.isa.tensor.layouts import MOVED_MATRIX, Layout
from ptxemu.isa.tensor.notation import ON_FRAGMENTS
from ptxemu.isa.tensor.tiles import joined, shuffle
from ptxemu.jit import U32, Value
from ptxemu.machine.control import rendezvous
from ptxemu.machine.lanes import LANE, Lanes
from ptxemu.machine.memory import access
from ptxemu.machine.warp import Warp
from ptxemu.model.conduct import Act, Spread
from ptxemu.model.memory_model import Use
from ptxemu.model.spaces import SHARED_SLOT, SLOT_BITS, Address, Space
from ptxemu.runtime import faults

_ROWS, _ROW_BYTES = 8, 16
_MODIFIERS = ".sync.aligned.m8n8.count{.trans}{.space}.b16"
_COUNTS, _SPACES = "x1 x2 x4", "shared shared::cta"


def _layout(trans: bool) -> Layout:
    return MOVED_MATRIX.transposed() if trans else MOVED_MATRIX


def _rows(warp: Warp, address: Address, count: int, use: Use, data: Lanes | None = None) -> jit.Array:
    """The host pointer of each row."""
    rendezvous.converge(warp)
    if address.space is Space.GENERIC:
        elsewhere = ((address.value >> SLOT_BITS) != SHARED_SLOT) & (count * _ROWS > LANE)
        message = f"`{warp.form.opcode}` needs an address in shared memory, not {{:#x}}"
        warp.fault_if(elsewhere, faults.invalid_operand, message, address.value)
    mask = jit.constant((1 << (count * _ROWS)) - 1, U32)
    return jit.Array.of(access.locate(warp, address, _ROW_BYTES, use, mask=mask, data=data))


@instruction(
    f"ldmatrix{_MODIFIERS}", lambda count: f"{{d:b32*{count[1]}}} = [a]",
    count=_COUNTS, space=_SPACES, sm=75, ptx=6.5, newer={"shared::cta": Since(75, 7.8)}, acts=Act.LOADS | Act.CONVERGES,
)  # fmt: skip
def ldmatrix(warp: Warp, a: Address, count: str, trans: bool) -> list[Lanes]:
    rows = _rows(warp, a, int(count[1]), Use.LOAD)

    def matrix(index: int) -> Value:
        return jit.concatenate([jit.load(rows[index * _ROWS + row], U32, _ROW_BYTES // 4) for row in range(_ROWS)])

    return [shuffle(matrix(index), 16, _layout(trans).places) for index in range(int(count[1]))]


@instruction(
    f"stmatrix{_MODIFIERS}", lambda count: f"[a], {{b:b32*{count[1]}}}",
    count=_COUNTS, space=_SPACES, sm=90, ptx=7.8, acts=Act.STORES | Act.CONVERGES,
)  # fmt: skip
def stmatrix(warp: Warp, a: Address, b: list[Lanes], trans: bool) -> None:
    matrices = [shuffle(joined([register]), 16, _layout(trans).holders()) for register in b]
    data = jit.spill(jit.concatenate(matrices)) + LANE * _ROW_BYTES if warp.is_observed else None
    rows = _rows(warp, a, len(b), Use.STORE, data)
    for index, matrix in enumerate(matrices):
        for row in range(_ROWS):
            jit.store(rows[index * _ROWS + row], matrix[4 * row : 4 * row + 4])


@instruction(
    "movmatrix.sync.aligned.m8n8.trans.b16", "d:b32 = a:b32", sm=75, ptx=7.8, acts=ON_FRAGMENTS, spread=Spread.PROBE
)
def movmatrix(warp: Warp, a: Lanes) -> Lanes:
    rendezvous.converge(warp)
    return shuffle(joined([a]), 16, MOVED_MATRIX.distribute(MOVED_MATRIX.holders().T))


for _name in "ldmatrix.m16n16", "ldmatrix.m8n16", "stmatrix.m16n8":
    unsupported(_name, f"`{_name}`, of sm_100a")
