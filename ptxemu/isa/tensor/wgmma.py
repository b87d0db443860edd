"""`wgmma`: the four warps of a warpgroup multiply asynchronously, 16 rows each, with B in shared memory.

An instruction only fills in an entry of the queue in `machine/asynchronous/warpgroups.py`. `_land` does the work, at
the wait.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from ptxemu import jit
from ptxemu.isa.declaration import Since, instruction
from ptxemu.isa.tensor import notation, shared_tiles, tiles
from ptxemu.isa.tensor.factors import COLUMNS, ROWS
from ptxemu.isa.tensor.multiplier import Arithmetic, arithmetic_of, multiply
from ptxemu.isa.tensor.notation import ON_FRAGMENTS
from ptxemu.isa.tensor.products import FAMILIES, WIDEST_N, Family, Product, dimensions
from ptxemu.isa.tensor.shared_tiles import SharedMatrix
from ptxemu.isa.tensor.sparsity import invalid_metadata
from ptxemu.isa.types import PtxType
from ptxemu.jit import U32, Value, where
from ptxemu.machine.asynchronous import warpgroups
from ptxemu.machine.control import rendezvous
from ptxemu.machine.handlers import Indexable, read_register, write_register
from ptxemu.machine.hooks import HookSet, following_landings
from ptxemu.machine.lanes import Lanes
from ptxemu.machine.warp import Warp
from ptxemu.model.chips import H100
from ptxemu.model.conduct import Act, Spread
from ptxemu.model.memory_model import Queue
from ptxemu.model.state import Multiplication, WarpState
from ptxemu.model.traits import Trait


class _Plan(NamedTuple):
    """What the code that lands a product depends on. `part` is one warp's share of 8 columns."""

    part: Product
    arithmetic: Arithmetic
    a: SharedMatrix | None
    b: SharedMatrix
    hooks: HookSet


def mma_async(
    warp: Warp,
    product: Product,
    d: Indexable,
    a: list[Lanes] | Lanes,
    b: Lanes,
    scale_d: Lanes,
    scale_a: int = 1,
    scale_b: int = 1,
    trans_a: int = 0,
    trans_b: int = 0,
    metadata: Lanes | None = None,
    selector: int = 0,
    option: str | None = None,
) -> None:
    rendezvous.converge(warp)
    part = replace(product, m=ROWS, n=COLUMNS)
    arithmetic = arithmetic_of(part, H100, option)  # No other chip has this instruction.
    a_source = None if isinstance(a, list) else SharedMatrix(arithmetic.words, bool(trans_a))
    plan = _Plan(
        part, arithmetic, a_source, SharedMatrix(arithmetic.b_words, bool(trans_b)), following_landings(warp.hooks)
    )

    with warpgroups.issuing(warp, _landing(plan), d.indices.start) as entry:  # type: ignore[arg-type]
        if isinstance(a, list):
            entry.a = tiles.a_tiles(part.a, tiles.joined(a))
        else:
            assert plan.a
            entry.a_descriptor = a[0]
            shared_tiles.check(warp, plan.a, a[0], _first_row(warp.state), ROWS)
        entry.b_descriptor = b[0]
        shared_tiles.check(warp, plan.b, b[0], jit.constant(0, U32), product.n)
        if metadata is not None:
            entry.metadata = tiles.metadata_tile(part.metadata, metadata, selector)
        entry.columns, entry.accumulates = product.n, scale_d[0]
        signs = sum(1 << bit for bit in range(31, 0, -product.atype.bits))
        entry.negation = signs if scale_a != scale_b else 0


@functools.cache
def _landing(plan: _Plan) -> jit.Compiled:
    return jit.draft(functools.partial(_land, plan), [WarpState, Multiplication], optimize=True).compile()


def _land(plan: _Plan, state: WarpState, entry: Multiplication) -> None:
    layout, columns = plan.part.d, entry.columns
    a = shared_tiles.a_tile(state, plan.a, entry.a_descriptor, _first_row(state)) if plan.a else entry.a
    b, sums = jit.scratch(WIDEST_N * plan.b.words * 4), jit.scratch(WIDEST_N * ROWS * 4)
    shared_tiles.read_lines(state, plan.b, entry.b_descriptor, jit.constant(0, U32), columns, b)
    for hook in plan.hooks:
        hook.product_landing(state, entry, a, b, columns * (plan.b.words * 4), plan.part.atype)

    def registers(column: Value) -> list[Value]:
        first = column // COLUMNS * layout.registers
        return [entry.frame.pointer + entry.accumulators[first + index].register for index in range(layout.registers)]

    with jit.for_range(columns, step=COLUMNS) as column:
        c = tiles.joined([read_register(register, U32) for register in registers(column)])
        jit.store(sums + column * (ROWS * 4), tiles.sum_tiles(layout, where(entry.accumulates, c, 0)))
    metadata = entry.metadata if plan.part.is_sparse else None
    multiply(plan.arithmetic, jit.spill(a ^ entry.negation), b, sums, columns, metadata)
    with jit.for_range(columns, step=COLUMNS) as column:
        d = tiles.sum_fragments(layout, jit.load(sums + column * (ROWS * 4), U32, COLUMNS * ROWS))
        for register, value in zip(registers(column), tiles.split(d), strict=True):
            write_register(register, value)


def _first_row(state: WarpState) -> Value:
    return state.index % warpgroups.WARPS * ROWS


def _product(shape: str, dtype: PtxType, atype: PtxType, btype: PtxType, sp: bool = False) -> Product:
    return Product("wgmma.sp" if sp else "wgmma", *dimensions(shape), atype, btype, dtype, dtype)


def _operands(a_in_registers: bool) -> Callable[[Product], str]:
    def operands(product: Product) -> str:
        d = f"<d:{notation.register_type(product.dtype)}*{product.n * product.dtype.bits // 64}>"
        listed = ["{a:b32*4}" if a_in_registers else "a:b64", "b:b64"]
        if product.is_sparse:
            listed += ["metadata:b32", "#selector"]
        listed += ["scale_d:pred", "#scale_a", "#scale_b"] if product.atype.is_float else ["scale_d:pred"]
        if product.atype.bits == 16:
            listed += ["#trans_b"] if a_in_registers else ["#trans_a", "#trans_b"]
        return f"{d} = {', '.join(listed)}"

    return operands


def _check(
    product: Product, scale_a: int = 1, scale_b: int = 1, trans_a: int = 0, trans_b: int = 0, selector: int = 0
) -> str | Since | None:
    if not {scale_a, scale_b} <= {1, -1}:
        return "A and B can only be scaled by 1 or -1"
    if not {trans_a, trans_b} <= {0, 1}:
        return "whether to transpose is 0 or 1"
    if product.is_sparse and (complaint := notation.check_selector(replace(product, m=ROWS, n=COLUMNS), selector)):
        return complaint
    return Since(ptx=8.4) if product.atype.kind != product.btype.kind else None


def _declare(family: Family) -> None:
    sparsity = family.opcode.removeprefix("wgmma")
    pattern = f"wgmma.mma_async{sparsity}.sync{{.aligned}}.shape.dtype.atype.btype{notation.options(family)}"
    choices = notation.choices(family)
    if family.factors == "b1":
        choices["option"] = "and"
    for a_in_registers in False, True:
        instruction(
            pattern, _operands(a_in_registers), derived={"product": _product}, check=_check,
            acts=ON_FRAGMENTS | Act.MULTIPLIES | Act.ASYNC | Act.ASYNC_PROXY, queue=Queue.MULTIPLICATIONS,
            spread=Spread.ACCUMULATE, unspecified=invalid_metadata, **choices,
        )(mma_async)  # fmt: skip


for _family in FAMILIES:
    if _family.opcode.startswith("wgmma"):
        _declare(_family)


@instruction("wgmma.fence.sync{.aligned}", sm="90a", ptx=8.0, acts=ON_FRAGMENTS | Act.TRACKS | Act.FENCES)
def fence(warp: Warp) -> None:
    """It orders register accesses, which are always in order here."""
    rendezvous.converge(warp)


@instruction("wgmma.commit_group.sync{.aligned}", sm="90a", ptx=8.0, acts=ON_FRAGMENTS | Act.TRACKS)
def commit_group(warp: Warp) -> None:
    rendezvous.converge(warp)
    warpgroups.commit_group(warp)


def _check_pending(pending: int) -> str | None:
    return None if 0 <= pending <= jit.S32.highest else "expected a count of groups"


@instruction(
    "wgmma.wait_group.sync{.aligned}", "#pending",
    sm="90a", ptx=8.0, check=_check_pending, acts=ON_FRAGMENTS | Act.TRACKS,
)  # fmt: skip
def wait_group(warp: Warp, pending: int) -> None:
    rendezvous.converge(warp)
    for hook in warp.hooks:
        hook.groups_awaited(warp, Queue.MULTIPLICATIONS, pending)
    warpgroups.wait_groups(warp, pending)
    warp.traits.add(Trait.SCHEDULES)  # It writes registers that are not its operands, so fused code must end here.


@instruction("<land>")
def land(warp: Warp) -> None:
    """The assembler puts this before a move of an accumulator in flight, which must copy the finished sum."""
    warpgroups.land_all(warp.state)
    warp.traits.add(Trait.SCHEDULES)
