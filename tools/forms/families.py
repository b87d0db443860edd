"""What the trials of some families of instruction need besides seeded operands."""

import numpy as np

import ptxemu
from ptxemu.isa.signature import Syntax
from ptxemu.isa.types import TYPES
from ptxemu.machine.asynchronous.clipping import Walk
from ptxemu.model.spaces import Space
from tools.forms.tensor_memory import TensorMemory, TensorProduct
from tools.forms.trial import PIECE, THREADS, Trial

_B32, _B64, _PRED = (TYPES[name] for name in ("b32", "b64", "pred"))
_WARP = 32
_PIXELS = 21


def trial_of(form):
    words = {form.opcode, *form.words}
    syntaxes = {slot.syntax for slot in form.signature}
    kinds = (
        (TensorProduct, {"tcgen05", "mma"} <= words),
        (TensorMemory, "tcgen05" in words),
        (Wgmma, "wgmma" in words),
        (Matrices, words & {"mma", "wmma"}),
        (TensorCopy, "tensor" in words),
        (Copy, "async" in words and "release" not in words),
        (Clearing, "bulk" in words),
        (Mbarrier, "mbarrier" in words),
        (Memory, Syntax.ADDRESS in syntaxes),
        (Carry, Syntax.IMPLICIT in syntaxes),
        (Collective, words & {"shfl", "vote", "match", "redux", "elect", "bar", "barrier"}),
    )
    return next((kind for kind, fits in kinds if fits), Trial)(form)


class Carry(Trial):
    def surround(self):
        self.before.append(f"add.cc.u32 %word, {self.input(_B32, self.dice.below(2, self.count))}, -1;")
        if "cc" in self.form.words:
            self.after.append(f"addc.u32 {self.result(_B32)}, 0, 0;")


class Collective(Trial):
    blocks = 4

    def given(self, slot):
        if slot.name == "members":
            # What a shuffle reads outside its group is undefined, so it always has the whole warp.
            groups = [0xFFFFFFFF] if self.form.opcode == "shfl" else [0xFFFFFFFF, 0x0000FFFF, 0x55555555, 0x80000001]
            group = np.repeat(self.dice.pick(groups, self.count // _WARP), _WARP)
            is_in = group >> np.arange(self.count, dtype=np.uint64) % np.uint64(_WARP) & np.uint64(1)
            return self.input(_B32, np.where(is_in, group, ~group))
        return {"number": "1", "threads": str(THREADS)}.get(slot.name)

    def seeded(self, slot, values):
        """The first two blocks are unanimous, one each way."""
        values[:THREADS], values[THREADS : 2 * THREADS] = 0, 1
        return values


class Memory(Trial):
    blocks = 8

    def plant(self, memory):
        """Half the compare-and-swaps find what they expect."""
        if "cas" in self.form.words:
            size = self.details["type"].size
            expected = np.stack(self.inputs[: max(size // 8, 1)], axis=1).view(np.uint8)
            memory.reshape(-1, PIECE)[::2, :size] = expected[::2, :size]


class Clearing(Memory):
    def given(self, slot):
        return self.input(slot.type, 8 * self.dice.below(5, self.count)) if slot.name == "size" else None

    def element(self, slot):
        return _B32


class Copy(Trial):
    """Each thread copies from the upper half of memory to the lower, and has an mbarrier of its own."""

    blocks, cluster, memory_bytes = 4, 2, 2 * THREADS * PIECE

    def given(self, slot):
        if slot.name == "barrier":
            self.before.append(_own_barrier(slot.space))
            return "[%barrier]"
        if slot.name == "multicast":
            self.before.append(".reg .b16 %mask; mov.u32 %word, %cluster_ctarank; shl.b16 %mask, 1, %word;")
            return "%mask"
        if slot.name == "byte_mask":
            return self.input(slot.type, self.dice.bits(self.count))
        if slot.name == "present":
            return self.input(_B32, self.dice.below(self.details["size"] + 1, self.count))
        return str(PIECE) if slot.name == "size" and slot.syntax is Syntax.SCALAR else super().given(slot)

    def offset(self, slot):
        return f"mad.lo.u32 %offset, %t, {PIECE}, {THREADS * PIECE * (slot.name == 'source')};"

    def transferred(self):
        return PIECE if self.form.opcode == "cp" else self.details["type"].size * self.details.get("vec", 1)

    def surround(self):
        if "bulk_group" in self.form.words:
            self.after.append("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;")
        elif any(slot.name == "barrier" for slot in self.form.signature):
            self.before.append("mbarrier.init.shared.b64 [%own], 1; fence.proxy.async;")
            self.before.append(f"mbarrier.arrive.expect_tx.shared.b64 _, [%own], {self.transferred()};")
            self.after.append("wait: mbarrier.try_wait.parity.shared.b64 %p, [%own], 0; @!%p bra wait;")
        else:
            self.after.append("cp.async.wait_all;")


class TensorCopy(Copy):
    """One thread moves one box, which hangs over the tensor's edge. Its map has element strides."""

    blocks, cluster = 1, 1
    parameters = ", .param .align 64 .b8 map[128]"

    def __init__(self, form):
        super().__init__(form)
        self.rank, self.walk = int(self.details["dim"][0]), self.details["walk"]
        self.cluster = self.blocks = 2 if self.details.get("group") == "cta_group::2" else 1
        extremes = ["u32", "s32", "u64", "f16", "bf16"]
        allowed = {"add": [*extremes, "f32"], "min": extremes, "max": extremes, None: ["f16", "f32", "f64"]}
        names = allowed.get(self.details.get("op"), ["u32"])
        self.type = TYPES[names[int(self.dice.below(len(names), 1)[0])]]
        self.row = 32 // self.type.size
        self.steps = (1 + self.dice.below(2, self.rank)).tolist()
        two_rows = [1 + step for step in self.steps[1:]]
        self.sides = {Walk.TILE: two_rows, Walk.FOUR_ROWS: [1], Walk.IM2COL: [_PIXELS]}[self.walk]
        self.corners = None
        if self.walk is Walk.IM2COL:
            reach = 1 if "im2col" in form.words else 0  # A store's corners stay inside the tensor.
            lower, upper = (self.dice.below(1 + reach, self.rank - 2).tolist() for _ in "lu")
            self.corners = [-each for each in lower], [each - reach for each in upper]

    def element(self, slot):
        return self.type

    def given(self, slot):
        if slot.parts:
            self.before.append(".reg .b64 %map; cvta.param.u64 %map, map;")
            outer = {Walk.TILE: [1, 2, 0, 1], Walk.FOUR_ROWS: [2, 0, 5, 1], Walk.IM2COL: [1, 0, 0, 1]}[self.walk]
            return f"[%map, {{{', '.join(map(str, [self.row, *outer][: slot.parts[0].length]))}}}]"
        if slot.name == "offsets":
            return f"{{{', '.join(map(str, self.dice.below(3, slot.length)))}}}"
        return super().given(slot)

    def transferred(self):
        return 32 * {Walk.TILE: 1 << self.rank - 1, Walk.FOUR_ROWS: 4, Walk.IM2COL: _PIXELS}[self.walk]

    def extra_arguments(self, memory):
        dims, box = [self.row * 3 // 2] + [3] * (self.rank - 1), [self.row, *self.sides]
        options = {"element": self.type.name, "element_strides": self.steps, "im2col": self.corners}
        return [ptxemu.TensorMap(memory.reshape(-1, 1, 1, 1, 1, 1), dims=dims, box=box, **options)]

    def surround(self):
        self.before.append("setp.ne.u32 %p, %t, 0; @%p bra done;")
        super().surround()
        self.after.append("done:")


class Mbarrier(Trial):
    """A barrier's bits are opaque, so what is kept is when its phases end as more arrivals come."""

    blocks, cluster = 2, 2

    def given(self, slot):
        if slot.name == "state":
            return "_" if slot.is_result and self.details["space"] is Space.CLUSTER else "%state"
        if slot.name == "count" and not slot.is_result:
            return self.input(_B32, 1 + self.dice.below(2, self.count))
        if slot.name == "phase":
            return self.input(_B32, self.dice.below(2, self.count))
        return {"barrier": "[%barrier]", "size": "48", "patience": "100"}.get(slot.name)

    def surround(self):
        words, arrivals = self.form.words, self.input(_B32, 4 + self.dice.below(3, self.count))
        self.before.append(f"{_own_barrier(self.details.get('space', Space.SHARED))} .reg .b64 %state;")
        if "init" not in words:
            self.before.append(f"mbarrier.init.shared.b64 [%own], {arrivals};")
            self.before.append("mbarrier.arrive.noComplete.shared.b64 %state, [%own], 1;")
        if "test_wait" in words or "try_wait" in words:
            finishes = self.input(_PRED, self.dice.bits(self.count))
            self.before.append(
                f"sub.u32 %word, {arrivals}, 1; @{finishes} mbarrier.arrive.shared.b64 _, [%own], %word;"
            )
        if "complete_tx" in words:
            self.before.append("mbarrier.expect_tx.shared.b64 [%own], 48;")
        if "expect_tx" in words:
            self.after.append("mbarrier.complete_tx.shared.b64 [%own], 48;")
        for _ in range(12):
            self.after.append("mbarrier.arrive.shared.b64 _, [%own];")
            self.after.append(f"mbarrier.test_wait.parity.shared.b64 {self.result(_PRED)}, [%own], 0;")


class Matrices(Trial):
    blocks, for_sums, memory_bytes = 8, True, 4 * 4096

    def element(self, slot):
        if product := self.details.get("product"):
            return {"a": product.atype, "b": product.btype, "c": product.ctype, "d": product.dtype}[slot.name]
        return self.details["type"]

    def given(self, slot):
        if slot.name == "metadata":
            pairs = [0x4, 0xE] if self.details["atype"].name == "tf32" else [0x4, 0x8, 0x9, 0xC, 0xD, 0xE]
            return self.input(_B32, sum(self.dice.pick(pairs, self.count) << np.uint64(4 * n) for n in range(8)))
        if slot.name.endswith("_scales"):
            lowest = 0x28 if self.details["stype"].name == "ue4m3" else 116
            return self.input(_B32, (lowest + self.dice.below(24, 4 * self.count)).astype(np.uint8).view(np.uint32))
        if slot.name.endswith("_choice"):
            byte = self.dice.pick(range(0, 4, self.details["product"].scaling.blocks), 1)[0]
            return f"{{{byte}, {self.dice.below(2 if slot.name == 'a_choice' else 4, 1)[0]}}}"
        if slot.name == "stride":
            layout = self.details["moved"].layout
            return str(2 * layout.shape[self.details["order"] == "row"])
        return None

    def offset(self, slot):
        return f"shr.u32 %offset, %t, 5; mul.lo.u32 %offset, %offset, {self.memory_bytes // 4};"


class Wgmma(Matrices):
    blocks, memory_bytes = 4, 20 * 1024

    def given(self, slot):
        if slot.type is _B64:
            self.use_memory(self.details["btype"])
            swizzle = int(self.dice.below(4, 1)[0])
            start, leading, stride = 1024 * (slot.name == "a"), 1024 if swizzle else 128, 512
            fields = swizzle << 62 | stride // 16 << 32 | leading // 16 << 16 | start // 16
            name = f"%descriptor_{slot.name}"
            self.before.append(f".reg .b64 {name}; mov.u64 {name}, tile; shr.u64 {name}, {name}, 4;")
            self.before.append(f"add.u64 {name}, {name}, {fields:#x};")
            return name
        if slot.name == "scale_d":
            self.before.append(".reg .pred %accumulates; setp.ne.u32 %accumulates, %block, 1;")
            return "%accumulates"
        return super().given(slot)

    def surround(self):
        self.before.append("wgmma.fence.sync.aligned;")
        self.after.append("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;")


def _own_barrier(space):
    """Leaves the thread's mbarrier in %own as a shared address, and in %barrier as one of `space`."""
    text = f".shared .align 8 .b64 barriers[{THREADS}]; .reg .b64 %own, %barrier; "
    text += "mov.u64 %own, barriers; mad.wide.u32 %own, %t, 8, %own; "
    return text + f"{'cvta.shared' if space is Space.GENERIC else 'mov'}.u64 %barrier, %own;"
