"""The trials of `tcgen05`. All 512 columns are allocated and filled, and what they hold afterwards is the result."""

import numpy as np

from ptxemu.isa.signature import Syntax
from ptxemu.isa.tensor.tcgen05.instruction_descriptors import KINDS
from ptxemu.isa.types import TYPES
from tools.forms.trial import THREADS, Trial
from tools.forms.values import elements

_B32 = TYPES["b32"]
_COLUMNS, _COLUMNS_PER_RESULT, _WIDTH = 512, 32, 64
_FIRST_COLUMNS = {"d": 0, "a": 64, "metadata": 96, "a_scales": 128, "b_scales": 160}
_VALID_NIBBLES = [0x4, 0x8, 0x9, 0xC, 0xD, 0xE]


class TensorMemory(Trial):
    """`%base` is the allocation, and `%own` the same in the warp's quarter."""

    blocks, memory_bytes = 2, 24 * 1024

    def __init__(self, form):
        super().__init__(form)
        self.group = self.details.get("cta_group", "cta_group::1")
        self.is_paired, self.is_issued = self.group == "cta_group::2", form.words[0] in ("mma", "cp")
        self.cluster = 1 + self.is_paired
        meet = "barrier.cluster.arrive; barrier.cluster.wait;"
        self.meet = f"tcgen05.fence::before_thread_sync; {meet} tcgen05.fence::after_thread_sync;"
        self.before.append(f""".shared .b32 slot; .shared .align 8 .b64 done; .reg .b32 %base, %own, %cell, %at;
            .reg .pred %leads, %issues; setp.lt.u32 %leads, %t, 32; setp.eq.u32 %issues, %t, 0; {meet}
            @%leads tcgen05.alloc.{self.group}.sync.aligned.shared::cta.b32 [slot], {_COLUMNS};
            @%issues mbarrier.init.shared.b64 [done], 1; fence.mbarrier_init.release.cluster; {self.meet}
            ld.shared.b32 %base, [slot]; and.b32 %own, %t, 96; shl.b32 %own, %own, 16; add.u32 %own, %own, %base;""")
        value = f"mad.lo.u32 %cell, %t, {_COLUMNS}, %offset; mul.lo.u32 %cell, %cell, 0x9E3779B1;"
        self.before.append(
            _for_columns(0, _COLUMNS, f"{value} tcgen05.st.sync.aligned.32x32b.x1.b32 [%at], {{%cell}};")
        )
        self.before.append("tcgen05.wait::st.sync.aligned;")

    def given(self, slot):
        if slot.syntax is Syntax.ADDRESS:
            return f"[%base + {_FIRST_COLUMNS.get(slot.name, 0)}]" if self.is_issued else "[%own]"
        if slot.syntax is Syntax.CONSTANT:
            return None if self.is_issued else str(_COLUMNS // 2)
        if slot.type.bits == 64:
            return self.tile(16 * 1024 * (slot.name == "b"), TYPES["b32"])
        return None

    def tile(self, start, type):
        """The descriptor of a matrix with rows of 128 bytes, swizzled."""
        self.use_memory(type)
        name, fields = f"%tile_{start}", (2 << 61) | (1 << 46) | ((1024 // 16) << 32) | (1 << 16) | (start // 16)
        self.before.append(f".reg .b64 {name}; mov.u64 {name}, tile; and.b64 {name}, {name}, 0x3FFFF;")
        self.before.append(f"shr.u64 {name}, {name}, 4; add.u64 {name}, {name}, {fields:#x};")
        return name

    def surround(self):
        if self.is_issued:
            target = ".multicast::cluster.b64 [done], %both" if self.is_paired else ".b64 [done]"
            self.before.append(f"tcgen05.wait::st.sync.aligned; {self.meet} mov.u32 %word, %cluster_ctarank;")
            self.before.append(".reg .b16 %both; mov.b16 %both, 3;")
            self.before.append("setp.eq.and.u32 %issues, %word, 0, %issues; @!%issues bra issued;")
            self.after.append(f"tcgen05.commit.{self.group}.mbarrier::arrive::one.shared::cluster{target};")
            self.after.append("issued: mbarrier.try_wait.parity.shared.b64 %p, [done], 0; @!%p bra issued;")
        self.after.append(f"tcgen05.wait::ld.sync.aligned; tcgen05.wait::st.sync.aligned; {self.meet}")
        load = "tcgen05.ld.sync.aligned.32x32b.x1.b32 {%cell}, [%at]; tcgen05.wait::ld.sync.aligned;"
        for first in range(0, _COLUMNS, _COLUMNS_PER_RESULT):
            total = self.result(_B32)
            fold = f"{load} mad.lo.u32 {total}, {total}, 0x01000193, %cell;"
            self.after.append(f"mov.u32 {total}, 0; {_for_columns(first, first + _COLUMNS_PER_RESULT, fold)}")
        self.after.append(f"{self.meet} @%leads tcgen05.dealloc.{self.group}.sync.aligned.b32 %base, {_COLUMNS};")


class TensorProduct(TensorMemory):
    """The tallest product, 64 wide, on types that are drawn. A in tensor memory has whole bytes or packed nibbles."""

    for_sums = True

    def __init__(self, form):
        super().__init__(form)
        self.variant = variant = self.details["variant"]
        kind = KINDS[variant.kind]
        factors = [code for code in kind.factors if not variant.a_in_cells or code <= 2]
        factor, fields = int(self.dice.pick(factors, 1)[0]), {"sparse": variant.is_sparse}
        fields |= {"A's type": factor, "B's type": factor, "N / 8": _WIDTH // 8, "M / 16": variant.heights[-1] // 16}
        self.factor, total = TYPES[kind.factors[factor]], TYPES["f32"]
        if variant.scale_count:
            fields["scales' type"] = is_power = variant.scale_count != 4
            for name in "a_scales", "b_scales":
                self.fill(name, 8, lambda is_power=is_power: self.scales(124 if is_power else 0x30))
        else:
            sums = [code for code, name in kind.sums.items() if (name, self.factor.name) != ("f16", "bf16")]
            fields["D's type"] = int(self.dice.pick(sums, 1)[0])
            total = TYPES[kind.sums[fields["D's type"]]]
        self.description = sum(int(value) << variant.fields[name][0] for name, value in fields.items())
        self.fill("d", _WIDTH, lambda: elements(self.dice, total, self.count, for_sums=True))
        self.fill("a", 8, lambda: self.words_of(self.factor))
        nibbles = [0x4, 0xE] if variant.kind == "tf32" else _VALID_NIBBLES
        self.fill("metadata", 4, lambda: sum(self.dice.pick(nibbles, self.count) << np.uint64(4 * n) for n in range(8)))

    def words_of(self, type):
        return elements(self.dice, type, self.count * 32 // max(type.bits, 8), for_sums=True).view(np.uint32)

    def scales(self, lowest):
        """The same in every quarter and block."""
        return np.tile((lowest + self.dice.below(8, 128)).astype(np.uint8).view(np.uint32), self.count // 32)

    def fill(self, name, count, values):
        for column in range(_FIRST_COLUMNS[name], _FIRST_COLUMNS[name] + count):
            word = self.input(_B32, values())
            self.before.append(f"tcgen05.st.sync.aligned.32x32b.x1.b32 [%own + {column}], {{{word}}};")

    def given(self, slot):
        if slot.name == "disabled":
            return f"{{{', '.join(self.uniform(_B32, self.dice.bits(1)[0]) for _ in range(slot.length))}}}"
        if slot.name in ("description", "accumulates", "zero_columns"):
            return self.uniform(slot.type, {"description": self.description, "accumulates": 1}.get(slot.name, 0))
        if slot.syntax is Syntax.SCALAR:
            return self.tile(16 * 1024 * (slot.name == "b"), self.factor)
        return super().given(slot)

    def uniform(self, type, value):
        return self.input(type, np.full(self.blocks * THREADS, value, np.uint64))


def _for_columns(first, stop, body):
    """`%offset` is the column, and `%at` its address in the warp's quarter."""
    return (
        f"{{ mov.u32 %offset, {first}; next: add.u32 %at, %own, %offset; {body} "
        f"add.u32 %offset, %offset, 1; setp.lt.u32 %p, %offset, {stop}; @%p bra next; }}"
    )
