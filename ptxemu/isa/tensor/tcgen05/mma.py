"""`tcgen05.mma`: one thread has the Tensor Core of its block, or those of a pair, add a whole product to tensor memory.

It only fills in an entry of the queue in `machine/asynchronous/tensor_work.py`. `landing.py` does the work.
"""

import zlib
from collections.abc import Callable
from typing import Any

from ptxemu import jit
from ptxemu.isa.declaration import Since, instruction, unsupported
from ptxemu.isa.tensor.tcgen05 import operands, shared_operands
from ptxemu.isa.tensor.tcgen05.instruction_descriptors import SCALE_COUNTS, ProductVariant
from ptxemu.isa.tensor.tcgen05.management import IN_GROUPS, TCGEN05, block_count
from ptxemu.isa.tensor.tcgen05.recipes import RecipeReader
from ptxemu.jit import POINTER, U32, U64, Value, when, where
from ptxemu.machine.asynchronous import tensor_work
from ptxemu.machine.lanes import Lanes
from ptxemu.machine.tensor_memory.cells import unit_of
from ptxemu.machine.warp import Warp, fault
from ptxemu.model.conduct import Act
from ptxemu.model.spaces import Address
from ptxemu.model.state import WarpState
from ptxemu.model.tensor_memory import COLLECTORS, QUARTERS, RECIPES_REMEMBERED, PatchRole
from ptxemu.runtime import descriptors, faults

_COLLECTOR_BUFFERS = "a", "b0", "b1", "b2", "b3"
_COLLECTOR_USES = "fill", "use", "lastuse", "discard"
_MOST_INPUT_SHIFT = 15
_MASKS_OR_SHIFTS = (1 << 39) | (63 << 56)
_WHOLE_CHIPS = "100a 103a 107a 110a"

unsupported("tcgen05.mma.ashift", "`tcgen05.mma.ashift`", sm=TCGEN05["sm"])
for _word in "kind::ti16", "decompress::lut::b", *(f"collector::b::{use}" for use in _COLLECTOR_USES):
    unsupported(f"tcgen05.mma.{_word}", f"`tcgen05.mma.{_word}`", sm="107f")


def mma(
    warp: Warp,
    variant: ProductVariant,
    d: Address,
    a: Address | Lanes,
    b: Lanes,
    description: Lanes,
    accumulates: Lanes,
    collector: str | None,
    metadata: Address | None = None,
    a_scales: Address | None = None,
    b_scales: Address | None = None,
    disabled: list[Lanes] | None = None,
    input_shift: int | None = None,
    zero_columns: Lanes | None = None,
) -> None:
    blocks = operands.live_group(warp, variant.block_count)
    if zero_columns is not None:
        # The manual's table and its examples disagree on which span is of zeros.
        feature = "a `tcgen05.mma.ws` that masks or shifts the columns of B"
        warp.fault_if((zero_columns & _MASKS_OR_SHIFTS) != 0, faults.refuse, feature)
    in_cells = d, a if isinstance(a, Address) else None, metadata, a_scales, b_scales
    with jit.for_each_bit(warp.mask) as lane:
        recipe = _recipe(warp.state, 1 << lane, RecipeReader(variant), description[lane])
        work = tensor_work.draft(warp, lane, blocks, variant.block_count, recipe)
        work.accumulates, work.input_shift = accumulates[lane], input_shift or 0
        for role, address in zip(PatchRole, in_cells, strict=True):
            if address:
                operands.place(work, role, address.value[lane])
        left = a.value[lane].to(U64) if isinstance(a, Address) else a[lane]
        work.a.descriptor, work.b.descriptor = left, b[lane]
        for name, tile in ("A", work.a), ("B", work.b):
            shared_operands.check(warp.state, 1 << lane, tile, name)
        for index, word in enumerate(disabled or ()):
            jit.Array(work.address_of("disabled"), U32)[index] = word[lane]
        default = "collector::b0::discard" if variant.is_stationary else "collector::a::discard"
        _collect(warp, lane, collector or default, b[lane] if variant.is_stationary else left)
        tensor_work.issue(warp, work)


@jit.routine
def _recipe(state: WarpState, lanes: Value, reader: RecipeReader, descriptor: Value) -> Value:
    """Python decodes each descriptor once for a block."""
    unit, key = unit_of(state.block), descriptor.to(U64) | (zlib.crc32(repr(reader).encode()) << 32)
    keys, recipes = jit.Array(unit.address_of("recipe_keys"), U64), jit.Array(unit.address_of("recipes"), POINTER)
    with jit.for_range(jit.minimum(unit.recipe_count, RECIPES_REMEMBERED)) as index, when(keys[index] == key):
        jit.leave(recipes[index])
    recipe: Value = jit.call_python(descriptors.decode, state, lanes, reader, descriptor, returns=POINTER)
    slot = unit.recipe_count % RECIPES_REMEMBERED
    keys[slot], recipes[slot] = key, recipe
    unit.recipe_count += 1
    return recipe


def _collect(warp: Warp, lane: Value, collector: str, operand: Value) -> None:
    """A GPU may take a factor from its collector buffer or read it again, so the two must be the same."""
    _, buffer, use = collector.split("::")
    held = jit.Array(unit_of(warp.block).address_of("collected"), U64)
    index = warp.state.index * COLLECTORS + _COLLECTOR_BUFFERS.index(buffer)
    if use in ("use", "lastuse"):
        message = f"`.{collector}` needs an earlier `::fill` of the same matrix, with no `::discard` or default since"
        fault(faults.invalid_operand, warp.state, where(held[index] != ~operand, 1 << lane, 0), message)
    held[index] = ~operand if use in ("fill", "use") else 0


def _variant(a_in_cells: bool) -> Callable[..., ProductVariant]:
    def variant(
        kind: str, cta_group: str, sp: bool, ws: bool = False, scale_vector: str | None = None
    ) -> ProductVariant:
        kind = kind.removeprefix("kind::")
        scale_count = SCALE_COUNTS[kind][scale_vector] if kind in SCALE_COUNTS else 0
        return ProductVariant(kind, block_count(cta_group), sp, ws, scale_count, a_in_cells)

    return variant


def _operands(has_mask: bool) -> Callable[[ProductVariant], str]:
    def operands(variant: ProductVariant) -> str:
        listed = ["[d:tensor]", "[a:tensor]" if variant.a_in_cells else "a:b64", "b:b64"]
        listed += ["[metadata:tensor]"] * variant.is_sparse + ["description:b32"]
        listed += ["[a_scales:tensor]", "[b_scales:tensor]"] * bool(variant.scale_count)
        listed += [f"{{disabled:b32*{QUARTERS * variant.block_count}}}"] * has_mask + ["accumulates:pred"]
        if variant.is_stationary:
            listed += ["zero_columns:b64?"]
        elif variant.kind in ("f16", "tf32"):
            listed += ["#input_shift?"]
        return ", ".join(listed)

    return operands


def _check(variant: ProductVariant, input_shift: int | None = None) -> str | Since | None:
    if input_shift is not None:
        return Since("100f") if 0 <= input_shift <= _MOST_INPUT_SHIFT else "D's input can be scaled by 0 to 15 bits"
    return Since(_WHOLE_CHIPS) if variant.is_sparse and variant.kind.startswith("mxf4") else None


def _declare(pattern: str, buffers: tuple[str, ...], *, may_mask: bool = False, **choices: Any) -> None:
    newer = {
        "kind::i8": Since("100a 110a"),
        "kind::mxf4nvf4": Since(ptx=8.7),
        "block16 block32": Since(ptx=8.8),
        "scale_vec::1X scale_vec::2X scale_vec::4X": Since(_WHOLE_CHIPS),
    }
    collectors = [f"collector::{buffer}::{use}" for buffer in buffers for use in _COLLECTOR_USES]
    for a_in_cells in False, True:
        for has_mask in (False, True) if may_mask else (False,):
            instruction(
                f"{pattern}{{.collector}}", _operands(has_mask), derived={"variant": _variant(a_in_cells)},
                check=_check, newer=newer, collector=collectors, **IN_GROUPS | choices,
                acts=Act.TENSOR_MEMORY | Act.MULTIPLIES | Act.ASYNC | Act.ASYNC_PROXY,
            )(mma)  # fmt: skip


_UNSCALED = "kind::f16 kind::tf32 kind::f8f6f4 kind::i8"
_declare("tcgen05.mma{.sp}.cta_group.kind", _COLLECTOR_BUFFERS[:1], may_mask=True, kind=_UNSCALED)
_declare("tcgen05.mma.ws{.sp}.cta_group.kind", _COLLECTOR_BUFFERS[1:], kind=_UNSCALED, cta_group="cta_group::1")
for _kind, _counts in SCALE_COUNTS.items():
    _declare(
        "tcgen05.mma{.sp}.cta_group.kind.block_scale" + ("{.scale_vector}" if None in _counts else ".scale_vector"),
        _COLLECTOR_BUFFERS[:1],
        kind=f"kind::{_kind}",
        scale_vector=[word for word in _counts if word],
    )
