"""A kernel around one form, in which each thread has its own operands and its own piece of memory."""

import numpy as np

import ptxemu
from ptxemu.isa.signature import Syntax
from ptxemu.isa.types import TYPES
from ptxemu.model.spaces import Space
from tools.forms.values import Dice, elements, near

THREADS = 128
PIECE = 32


class Trial:
    """Subclasses supply the operands that cannot be just any bits, and the instructions that must surround a form.

    `%t` is the thread and `%block` its block. Global memory is seeded, and shared and local memory start as copies.
    """

    blocks = 32
    memory_bytes = THREADS * PIECE
    cluster = None
    for_sums = False
    parameters = ""

    def __init__(self, form):
        self.form, self.details, self.dice = form, form.details, Dice(form.name)
        self.before, self.after = [], []
        self.inputs, self._declarations, self._loads, self._stores = [], [], [], []
        self._latest = {}
        self._memory_type = None

    # What subclasses change.

    def given(self, slot):
        """The text of an operand, if it is not to be seeded."""
        if slot.name == "policy":
            self.before.append(".reg .b64 %policy; createpolicy.fractional.L2::evict_last.b64 %policy;")
            return "%policy"
        return None

    def element(self, slot):
        """The type of what an operand or an address holds."""
        return slot.type or self.details.get("type") or TYPES["b32"]

    def seeded(self, slot, values):
        return values

    def offset(self, slot):
        """Instructions that leave in %offset where the thread's address points."""
        return f"mul.lo.u32 %offset, %t, {PIECE};"

    def surround(self):
        """Add to `before` and `after`."""

    def plant(self, memory):
        """Change the seeded memory."""

    def extra_arguments(self, memory):
        return []

    # What they use.

    def input(self, type, values):
        """A register that holds one of the values in each thread."""
        name, row = self._register(type), len(self.inputs)
        self.inputs.append(values.astype(np.uint64))
        place = f"[%inputs+{8 * row * self.count}]"
        if type.kind == "pred":
            self._loads.append(f"ld.global.u32 %word, {place}; and.b32 %word, %word, 1; setp.ne.u32 {name}, %word, 0;")
        else:
            self._loads.append(f"ld.global.b{type.bits} {name}, {place};")
        return name

    def result(self, type, name=None):
        """A register whose last value goes into the digest."""
        name = name or self._register(type)
        if type.bits == 128:
            self.after.append(f"mov.b128 {{{self.result(TYPES['b64'])}, {self.result(TYPES['b64'])}}}, {name};")
            return name
        place = f"[%results+{8 * len(self._stores) * self.count}]"
        if type.kind == "pred":
            self._stores.append(f"selp.u32 %word, 1, 0, {name}; st.global.u32 {place}, %word;")
        else:
            self._stores.append(f"st.global.b{type.bits} {place}, {name};")
        return name

    def use_memory(self, type):
        self._memory_type = type

    @property
    def count(self):
        return self.blocks * THREADS

    def run(self, launch):
        """The results by register and thread, then global memory, then what shared or local memory ended as.

        `launch(kernel, grid, block, args, **options)` runs the kernel, on the emulator or on a GPU.
        """
        text = self._text()
        results = np.zeros((max(len(self._stores), 1), self.count), np.uint64)
        memory = np.zeros(16, np.uint8)
        if self._memory_type:
            size = self.blocks * self.memory_bytes
            count = size // elements(self.dice, self._memory_type, 1).itemsize
            memory = elements(self.dice, self._memory_type, count, for_sums=self.for_sums).view(np.uint8)
            self.plant(memory)
        self.initial, copy = memory.copy(), np.zeros_like(memory)
        arguments = [np.array(self.inputs, np.uint64), results, memory, copy, *self.extra_arguments(memory)]
        launch(ptxemu.assemble(text).kernel(), self.blocks, THREADS, arguments, cluster=self.cluster)
        return results, memory, copy

    def _text(self):
        form = self.form
        present = [slot for slot in form.signature if self.details.get(slot.name, True) is not None]
        operands = [self._operand(slot) for slot in present if slot.syntax is not Syntax.IMPLICIT]
        self.instruction = f"{'.'.join((form.opcode, *form.words))} {', '.join(operands)};"
        self.surround()
        opening, closing = self._mirror() if self._memory_type else ("", "")
        pointers = ("inputs", "results", "memory", "copy")
        lines = [
            f".version {form.target.version} .target sm_{form.target.name} .address_size 64",
            f".visible .entry trial({', '.join(f'.param .u64 {each}' for each in pointers)}{self.parameters}) {{",
            ".reg .b32 %t, %block, %word, %offset; .reg .b64 %wide; .reg .pred %p;",
            *(f".reg .b64 %{each}; ld.param.u64 %{each}, [{each}];" for each in pointers),
            f"mov.u32 %t, %tid.x; mov.u32 %block, %ctaid.x; mad.lo.u32 %word, %block, {THREADS}, %t;",
            *(f"mad.wide.u32 %{each}, %word, 8, %{each};" for each in pointers[:2]),
            *(f"mad.wide.u32 %{each}, %block, {self.memory_bytes}, %{each};" for each in pointers[2:]),
            *self._declarations,
            *self._loads,
            opening,
            *self.before,
            self.instruction,
            *self.after,
            *self._stores,
            closing,
            "}",
        ]
        return "\n".join(lines)

    def _mirror(self):
        """Copy the block's memory in before the form, and out after it."""
        if self.details.get("space") is Space.LOCAL:
            place = f"mad.wide.u32 %memory, %t, {PIECE}, %memory; mad.wide.u32 %copy, %t, {PIECE}, %copy;"
            steps = range(0, PIECE, 8)
            return (
                place + "".join(f"ld.u64 %wide, [%memory+{at}]; st.local.u64 [own+{at}], %wide;" for at in steps),
                "".join(f"ld.local.u64 %wide, [own+{at}]; st.u64 [%copy+{at}], %wide;" for at in steps),
            )

        def loop(pointer, move):
            return (
                f"{{ .reg .b64 %there; .reg .b32 %here; shl.b32 %offset, %t, 3; next: cvt.u64.u32 %there, %offset; "
                f"add.u64 %there, %there, {pointer}; mov.u32 %here, tile; add.u32 %here, %here, %offset; {move} "
                f"add.u32 %offset, %offset, {8 * THREADS}; setp.lt.u32 %p, %offset, {self.memory_bytes}; "
                "@%p bra next; }"
            )

        fence = "fence.proxy.async;" * (self.form.target.architecture >= 90)
        return (
            f".shared .align 1024 .b8 tile[{self.memory_bytes}]; "
            f"{loop('%memory', 'ld.u64 %wide, [%there]; st.shared.u64 [%here], %wide;')} {fence} bar.sync 0;",
            f"bar.sync 0; {loop('%copy', 'ld.shared.u64 %wide, [%here]; st.u64 [%there], %wide;')}",
        )

    def _register(self, type):
        name = f"%v{len(self._declarations)}"
        self._declarations.append(f".reg .{'pred' if type.kind == 'pred' else f'b{type.bits}'} {name};")
        return name

    def _operand(self, slot):
        if (text := self.given(slot)) is not None:
            return text
        if slot.syntax is Syntax.CONSTANT:
            return str(self.details[slot.name])
        if slot.syntax is Syntax.PAIR:
            return "|".join(map(self._operand, slot.parts))
        if slot.syntax is Syntax.ADDRESS:
            return f"[{self._address(slot)}]"
        # Where the register may be wider than the type, it is, to see how it is filled or cut.
        widened = slot.wider and slot.type.bits < 32 and not slot.type.is_float
        type = TYPES["b32"] if widened else slot.type
        names = [self._value(slot, type) for _ in range(slot.length)]
        if slot.syntax is not Syntax.SCALAR and type.bits != 128:
            return f"{{{', '.join(names)}}}"
        selector = self.details.get(f"{slot.name}_selector")
        return "-" * self.details.get(f"{slot.name}_negated", False) + names[0] + f".{selector}" * bool(selector)

    def _value(self, slot, type):
        if slot.is_result and slot.syntax is not Syntax.INDEXABLE:
            return self.result(type)
        if type.bits == 128:
            name, halves = (
                self._register(type),
                [self._value(slot._replace(type=TYPES["b64"]), TYPES["b64"]) for _ in "lh"],
            )
            self._loads.append(f"mov.b128 {name}, {{{', '.join(halves)}}};")
            return name
        element = self.element(slot) if type is slot.type else type
        size, element_size = max(type.size, 1), elements(self.dice, element, 1).itemsize
        values = elements(self.dice, element, self.count * size // element_size, for_sums=self.for_sums)
        if element in self._latest and len(self._latest[element]) == len(values) and not self.for_sums:
            values = near(self.dice, values, self._latest[element])
        self._latest[element] = values
        name = self.input(type, self.seeded(slot, values.view(f"u{size}")))
        return self.result(type, name) if slot.is_result else name

    def _address(self, slot):
        """A generic address is global in even blocks and shared in odd ones, as far as the form allows both."""
        self.use_memory(self.element(slot))
        name = self._register(TYPES["b64"])
        if slot.space is Space.LOCAL:
            self._declarations.append(f".local .align {PIECE} .b8 own[{PIECE}];")
            return "own"
        spaces = " ".join(
            word for each in self.form.declaration.modifiers if each.name == "space" for word in each.choices
        )
        hinted = any(word.startswith(("L1::", "L2::")) for word in self.form.words)
        is_wide = self.form.opcode in ("ld", "st") and self.element(slot).bits * self.details.get("vec", 1) > 128
        if slot.space is not Space.GENERIC:
            base = f"mov.u64 {name}, {'%memory' if slot.space is Space.GLOBAL else 'tile'};"
        elif "shared" not in spaces or hinted or is_wide:
            base = f"mov.u64 {name}, %memory;"
        else:
            base = f"cvta.shared.u64 {name}, tile;"
            base += f"and.b32 %word, %block, 1; setp.eq.u32 %p, %word, 0; @%p mov.u64 {name}, %memory;" * (
                "global" in spaces
            )
        self.before.append(f"{base} {self.offset(slot)} mad.wide.u32 {name}, %offset, 1, {name};")
        return name
